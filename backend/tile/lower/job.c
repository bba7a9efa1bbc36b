// Runs a job's tasks in phases of at most one task a tile. A phase is an exchange that delivers operands and a compute
// set. Where tasks give partial results, each box of the output is then shared out among the tiles that worked on it,
// by a second exchange, and combined by a second compute set.
#include "backend/tile/lower/job.h"

#include "ir/ops/reduce.h"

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
    assembler_vertex(assembler, tile, &(Op){&reduce_primitive, &(ReduceAttrs){op, DIMS(0)}, 1, 1}, operands);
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

// Collects, on one tile, a share of the partial results of the tasks from `first_task` on.
static Operand collect_partials(const Run *run, int first_task, const Box *share, int tile) {
    const Job *job = run->job;
    Type type = type_make(job->partial_dtype, box_dims(share));
    Operand row = {view_ordered(&type, job->order, NULL),
                   assembler_buffer(run->m->assembler, tile, job->parts * type_bytes(&type), BUFFER_EXCHANGE,
                                    job->outputs[0]->name)};
    Operand first = piece_operand(&run->partials[first_task], type.dtype, share);
    assembler_copy(run->m->assembler, &first, &row);
    for (int part = 1; part < job->parts; part++)
        assembler_copy_alike(run->m->assembler, run->partials[first_task + part].buffer, type_bytes(&type));
    return operand_as(&row, DIMS(job->parts, type_count(&type)));
}

// Combines the partial results of tasks [first, end).
static void combine_phase(const Run *run, int first, int end) {
    const Job *job = run->job;
    Assembler *assembler = run->m->assembler;
    g_autofree Box *shares = g_new(Box, end - first);
    g_autofree int *tiles = g_new(int, end - first);
    g_autofree Operand *collected = g_new(Operand, end - first);
    int count = 0;
    assembler_step(assembler, STEP_EXCHANGE, run->name, job->origin, 0);
    for (int task = first; task < end; task += job->parts) {
        const Box *box = &run->partials[task].box;
        int64_t sharers = worthwhile_parts(box_count(box) * dtype_size(job->partial_dtype), job->parts);
        g_autoptr(GArray) blocks = list_blocks(box, linear_block(box_dims(box), job->order, sharers));
        for (int i = 0; i < (int)blocks->len; i++, count++) {
            shares[count] = g_array_index(blocks, Box, i);
            tiles[count] = run->tiles[task + i];
            collected[count] = collect_partials(run, task, &shares[count], tiles[count]);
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
