// Runs a job's tasks in phases of at most one task a tile. A phase is an exchange that delivers operands and a compute
// set. Where tasks give partial results, each box of the output is then shared out among the tiles that worked on it,
// by a second exchange, and combined by a second compute set. Many small parts take two such rounds.
#include "backend/tile/lower/job.h"

#include "backend/tile/cost/cycles.h"
#include "ir/ops/reduce.h"

#include <math.h>
#include <string.h>

typedef struct {
    Mapper *m;
    const Job *job;
    const char *name; // of its steps
    int *tiles;       // for each task
    Piece *partials;  // for each task, if there are several parts
} Run;

Operand operand_as(const Operand *operand, Dims dims) {
    Type type = type_make(operand->view.type.dtype, dims);
    return (Operand){view_dense(&type, NULL), operand->buffer, operand->offset};
}

void emit_reduction(Assembler *assembler, int tile, ScalarOp op, Operand *operands) {
    static const DType bits_of_size[] = {[1] = DT_U8, [2] = DT_U16, [4] = DT_U32, [8] = DT_U64};
    operands[1] = operand_as(&operands[1], DIMS(1, operands[0].view.type.dims[1]));
    if (op == OP_OR)
        operands[0].view.type.dtype = operands[1].view.type.dtype =
            bits_of_size[dtype_size(operands[0].view.type.dtype)];
    DType from = operands[0].view.type.dtype, to = operands[1].view.type.dtype;
    ReduceAttrs attrs = {op, DIMS(0), to == from ? DT_NONE : to};
    assembler_vertex(assembler, tile, &(Op){&reduce_primitive, &attrs, 1, 1}, operands);
}

static const Box *task_at(const Job *job, int index) {
    return &g_array_index(job->tasks, Box, index);
}

// Outputs of another shape than the first occur only in jobs of one task.
static Box output_box(const Job *job, int output, const Box *task) {
    const Type *type = &job->outputs[output]->type;
    if (!type_same_shape(type, &job->outputs[0]->type))
        return box_whole(type);
    Box box = *task;
    box.rank = type->rank;
    return box;
}

// Delivers feeds [first_feed, end_feed) for each box, and returns the needs, feed by feed.
static Need *deliver_feeds(const Run *run, int first_feed, int end_feed, const Box *boxes, const int *tiles,
                           int count) {
    const Job *job = run->job;
    Need *needs = g_new(Need, (size_t)(end_feed - first_feed) * count + 1);
    for (int feed = first_feed; feed < end_feed; feed++) {
        Need *row = needs + (size_t)(feed - first_feed) * count;
        for (int i = 0; i < count; i++) {
            row[i].tile = tiles[i];
            row[i].box = job->reads(job, feed, &boxes[i]);
        }
        deliver(run->m, &job->feeds[feed], row, count, BUFFER_EXCHANGE);
    }
    return needs;
}

// `offered` is an operand that nothing else reads, or NULL.
static Operand place_output(const Run *run, int output, const Box *box, int tile, const Operand *offered) {
    Mapping *mapping = run->job->outputs[output];
    Dims order = box->rank == run->job->order.count ? run->job->order : NO_DIMS;
    Type type = type_make(mapping->type.dtype, box_dims(box));
    View dense = view_ordered(&type, order, NULL);
    Operand operand = offered && view_same_layout(&offered->view, &dense)
                          ? *offered
                          : allocate_box(run->m, tile, type.dtype, box, order, BUFFER_ACTIVATION, mapping->name);
    mapping_add(mapping, box, tile, &operand);
    return operand;
}

static Operand place_partial(const Run *run, int task) {
    const Job *job = run->job;
    Box box = output_box(job, 0, task_at(job, task));
    Operand operand = allocate_box(run->m, run->tiles[task], job->partial_dtype, &box, job->order, BUFFER_TEMPORARY,
                                   job->outputs[0]->name);
    run->partials[task] = piece_make(&box, run->tiles[task], &operand);
    return operand;
}

static void compute_phase(const Run *run, int first, int count) {
    const Job *job = run->job;
    Assembler *assembler = run->m->assembler;
    int feeds = job->feed_count - (job->parts > 1 ? job->late_feeds : 0);
    assembler_step(assembler, STEP_EXCHANGE, run->name, job->origin, 0);
    g_autofree Need *needs = deliver_feeds(run, 0, feeds, task_at(job, first), run->tiles + first, count);

    assembler_step(assembler, STEP_COMPUTE, run->name, job->origin, job->flops * count / job->tasks->len);
    g_autofree Operand *operands = g_new(Operand, feeds + job->output_count);
    for (int task = first; task < first + count; task++) {
        for (int feed = 0; feed < feeds; feed++)
            operands[feed] = needs[(size_t)feed * count + task - first].operand;
        for (int output = 0; output < job->output_count; output++) {
            Box box = output_box(job, output, task_at(job, task));
            const Operand *offered =
                job->parts == 1 && output == 0 && job->overwrites >= 0 ? &operands[job->overwrites] : NULL;
            operands[feeds + output] =
                job->parts > 1 ? place_partial(run, task) : place_output(run, output, &box, run->tiles[task], offered);
        }
        job->emit(job, assembler, run->tiles[task], task_at(job, task), operands);
        run->m->tile_tasks[run->tiles[task]]++;
    }
    run->m->chip_tasks[run->m->chip] += count;
}

// The shape of the shares in which `tiles` tiles combine a box.
static Dims share_of(Dims extents, Dims order, DType dtype, int64_t tiles) {
    return linear_block(extents, order, worthwhile_parts(dims_product(extents) * dtype_size(dtype), tiles));
}

static Combining one_round(const Device *device, Dims share, DType dtype, int64_t parts) {
    int64_t elements = dims_product(share), bytes = elements * dtype_size(dtype);
    return (Combining){1,
                       exchange_start_cycles(device) + receive_cycles(device, (parts - 1) * bytes, parts) +
                           local_copy_cycles(bytes) + COMPUTE_SET_CYCLES + sum_cycles(device, dtype, parts, elements),
                       (parts + 1) * bytes};
}

Combining plan_combining(const Device *device, Dims extents, Dims order, DType dtype, int64_t parts) {
    Combining direct = one_round(device, share_of(extents, order, dtype, parts), dtype, parts);
    int runs = (int)sqrt((double)parts);
    if (runs < 2)
        return direct;
    Dims share = share_of(extents, order, dtype, parts / runs);
    Combining first = one_round(device, share, dtype, ceil_div(parts, runs));
    Combining second = one_round(device, share_of(share, order, dtype, runs), dtype, runs);
    Combining both = {runs, first.cycles + second.cycles, first.bytes + second.bytes};
    return both.cycles < direct.cycles ? both : direct;
}

// Collects, on one tile, a share of some partial results that have one box.
static Operand collect_partials(const Run *run, const Piece *partials, int count, const Box *share, int tile) {
    const Job *job = run->job;
    Type type = type_make(job->partial_dtype, box_dims(share));
    Operand row = {
        view_ordered(&type, job->order, NULL),
        assembler_buffer(run->m->assembler, tile, count * type_bytes(&type), BUFFER_EXCHANGE, job->outputs[0]->name)};
    Operand first = piece_operand(partials, type.dtype, share);
    assembler_copy(run->m->assembler, &first, &row);
    for (int part = 1; part < count; part++)
        assembler_copy_alike(run->m->assembler, partials[part].buffer, type_bytes(&type));
    return operand_as(&row, DIMS(count, type_count(&type)));
}

static GArray *list_shares(const Job *job, const Box *box, int tiles) {
    return list_blocks(box, share_of(box_dims(box), job->order, job->partial_dtype, tiles));
}

// The first of two rounds. It takes the job's `parts` for each box, and gives `runs` for each share of each box: Piece.
static GArray *combine_runs(const Run *run, const Piece *partials, int count, int runs) {
    const Job *job = run->job;
    Assembler *assembler = run->m->assembler;
    GArray *results = g_array_new(false, false, sizeof(Piece));
    g_autofree Operand *collected = g_new(Operand, count);
    assembler_step(assembler, STEP_EXCHANGE, run->name, job->origin, 0);
    for (const Piece *parts = partials; parts < partials + count; parts += job->parts) {
        g_autoptr(GArray) shares = list_shares(job, &parts->box, job->parts / runs);
        for (guint share = 0; share < shares->len; share++)
            for (int64_t i = 0; i < runs; i++) {
                int first = (int)(job->parts * i / runs), end = (int)(job->parts * (i + 1) / runs);
                Piece result = {g_array_index(shares, Box, share), parts[first + share].tile};
                collected[results->len] = collect_partials(run, parts + first, end - first, &result.box, result.tile);
                g_array_append_val(results, result);
            }
    }
    assembler_step(assembler, STEP_COMPUTE, run->name, job->origin, 0);
    for (guint i = 0; i < results->len; i++) {
        Piece *result = &g_array_index(results, Piece, i);
        Operand memory = allocate_box(run->m, result->tile, job->partial_dtype, &result->box, job->order,
                                      BUFFER_TEMPORARY, job->outputs[0]->name);
        *result = piece_make(&result->box, result->tile, &memory);
        emit_reduction(assembler, result->tile, job->combine, (Operand[]){collected[i], memory});
    }
    return results;
}

// Makes the output of `total` partial results, of which each `parts` in a row have one box.
static void combine_last(const Run *run, const Piece *partials, int total, int parts) {
    const Job *job = run->job;
    Assembler *assembler = run->m->assembler;
    g_autofree Box *shares = g_new(Box, total);
    g_autofree int *tiles = g_new(int, total);
    g_autofree Operand *collected = g_new(Operand, total);
    int count = 0;
    assembler_step(assembler, STEP_EXCHANGE, run->name, job->origin, 0);
    for (const Piece *first = partials; first < partials + total; first += parts) {
        g_autoptr(GArray) blocks = list_shares(job, &first->box, parts);
        for (int i = 0; i < (int)blocks->len; i++, count++) {
            shares[count] = g_array_index(blocks, Box, i);
            tiles[count] = first[i].tile;
            collected[count] = collect_partials(run, first, parts, &shares[count], tiles[count]);
        }
    }
    int first_late = job->feed_count - job->late_feeds;
    g_autofree Need *needs = deliver_feeds(run, first_late, job->feed_count, shares, tiles, count);

    assembler_step(assembler, STEP_COMPUTE, run->name, job->origin, 0);
    g_autofree Operand *operands = g_new(Operand, job->late_feeds + 2);
    for (int i = 0; i < count; i++) {
        operands[0] = collected[i];
        for (int late = 0; late < job->late_feeds; late++)
            operands[1 + late] = needs[(size_t)late * count + i].operand;
        const Operand *offered = job->overwrites >= first_late ? &operands[1 + job->overwrites - first_late] : NULL;
        operands[1 + job->late_feeds] = place_output(run, 0, &shares[i], tiles[i], offered);
        job->emit_combine(job, assembler, tiles[i], operands);
    }
}

// Combines the partial results of tasks [first, end).
static void combine_phase(const Run *run, int first, int end) {
    const Job *job = run->job;
    const Piece *partials = run->partials + first;
    int runs =
        plan_combining(run->m->device, box_dims(&partials->box), job->order, job->partial_dtype, job->parts).runs;
    if (runs == 1) {
        combine_last(run, partials, end - first, job->parts);
        return;
    }
    g_autoptr(GArray) fewer = combine_runs(run, partials, end - first, runs);
    combine_last(run, (const Piece *)fewer->data, (int)fewer->len, runs);
}

void lower_job(Mapper *m, const Job *job) {
    int total = (int)job->tasks->len, tiles = m->device->tiles;
    g_autofree int *assigned = g_new(int, total);
    g_autofree Piece *partials = g_new(Piece, job->parts > 1 ? total : 0);
    // A phase holds whole boxes of the output, where it can.
    int per_phase = job->tiles ? total : job->parts <= tiles ? tiles - tiles % job->parts : tiles;
    int phases = (int)ceil_div(total, per_phase);
    g_autofree char *serial_name = phases > 1 ? g_strdup_printf("%s in %d" SERIAL_SUFFIX, job->name, phases) : NULL;
    Run run = {m, job, serial_name ? serial_name : job->name, assigned, partials};
    for (int first = 0, combined = 0; first < total; first += per_phase) {
        int count = MIN(per_phase, total - first);
        if (job->tiles)
            memcpy(assigned, job->tiles->data, total * sizeof *assigned);
        else
            choose_tiles(m, count, job->pins_weights, assigned + first);
        compute_phase(&run, first, count);
        int complete = (first + count) / job->parts * job->parts;
        if (job->parts > 1 && complete > combined) {
            combine_phase(&run, combined, complete);
            combined = complete;
        }
    }
}
