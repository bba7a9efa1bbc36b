// Two kinds of split compete on modelled cycles: one that follows an input's pieces, so that only halos move, and a
// fresh grid, which may also cut one summed axis.
#include "backend/tile/lower/by_regions.h"

#include "backend/tile/cost/cycles.h"
#include "ir/ops/reduce.h"

#include <math.h>
#include <string.h>

typedef struct {
    double score;
    int64_t bytes; // that the fullest tile works in
    Dims block;
    int follows; // the feed whose pieces give the tasks, or -1 for a grid of `block`
} Choice;

static Box output_region(const RegionSplit *g, const Box *task) {
    Box box = *task;
    box.rank = g->type->rank;
    return box;
}

Box region_task_reads(const Job *job, int feed, const Box *task) {
    const RegionSplit *g = (const RegionSplit *)job;
    Box region = output_region(g, task);
    if (task->rank > region.rank)
        return node_reads_terms(g->node, feed, &region, task->begin[region.rank], task->end[region.rank]);
    return g->node ? node_reads(g->node, feed, &region) : region;
}

Op region_task_op(const RegionSplit *g, const Box *task) {
    Op op = g->op;
    if (!g->node || op.primitive->attrs_size == 0)
        return op;
    op.attrs = memcpy(g->attrs, op.attrs, op.primitive->attrs_size);
    Box region = output_region(g, task);
    if (task->rank > region.rank)
        node_localize_terms(g->node, &region, task->begin[region.rank], task->end[region.rank], g->attrs);
    else if (op.primitive->localize)
        op.primitive->localize(g->node, &region, g->attrs);
    if (g->job.parts > 1 && g->job.partial_dtype != g->type->dtype)
        ((ReduceAttrs *)g->attrs)->to = g->job.partial_dtype;
    return op;
}

typedef struct {
    double cycles;
    int64_t bytes;
} TaskCost;

// A block of a constant table that has only one reader is stored with it, and takes no working memory.
static bool stays_in_place(const RegionSplit *g, int feed, const Box *task) {
    return g->job.pins_weights && feed == 0 && !g->m->strategy->streams &&
           task->end[1] - task->begin[1] == g->extents.at[1];
}

// What one task costs, if it already has `local` and must receive the rest.
static TaskCost task_cost(const RegionSplit *g, const unsigned *repeats, const Box *task, int follows,
                          const Box *local) {
    const Job *job = &g->job;
    const Device *device = g->m->device;
    TaskCost cost = {0};
    for (int feed = 0; feed < job->feed_count; feed++) {
        Box box = region_task_reads(job, feed, task);
        DType dtype = job->feeds[feed].mapping->type.dtype;
        g->views[feed].type = type_make(dtype, box_dims(&box));
        int64_t bytes = distinct_elements(&box, repeats[feed]) * dtype_size(dtype), at_hand = 0;
        if (feed == follows) {
            Box overlap = box_intersection(&box, local);
            at_hand = distinct_elements(&overlap, repeats[feed]) * dtype_size(dtype);
        }
        if (at_hand < bytes) {
            cost.cycles += receive_cycles(device, bytes - at_hand, 1) + local_copy_cycles(at_hand);
            cost.bytes += stays_in_place(g, feed, task) ? 0 : bytes;
        }
    }
    Box region = output_region(g, task);
    for (int i = 0; i < job->output_count; i++) {
        g->views[job->feed_count + i].type = type_make(job->outputs[i]->type.dtype, box_dims(&region));
        cost.bytes += type_bytes(&g->views[job->feed_count + i].type);
    }
    cost.cycles +=
        vertex_cycles(device, &(Kernel){task->rank > region.rank ? region_task_op(g, task) : g->op, g->views});
    return cost;
}

static Choice grid_choice(const RegionSplit *g, const unsigned *repeats, Dims block) {
    const Device *device = g->m->device;
    Box task = {block.count}; // one from the middle, which has halos on every side
    for (int axis = 0; axis < block.count; axis++) {
        task.begin[axis] = (ceil_div(g->extents.at[axis], block.at[axis]) - 1) / 2 * block.at[axis];
        task.end[axis] = MIN(task.begin[axis] + block.at[axis], g->extents.at[axis]);
    }
    TaskCost cost = task_cost(g, repeats, &task, -1, NULL);
    int rank = g->type->rank;
    int64_t parts = block.count > rank ? ceil_div(g->extents.at[rank], block.at[rank]) : 1;
    if (parts > 1) {
        Combining combining =
            plan_combining(device, dims_range(block, 0, rank), g->job.order, g->job.partial_dtype, parts);
        cost.cycles += combining.cycles;
        cost.bytes += 2 * combining.bytes * ceil_div(parts, device->tiles);
    }
    int64_t tasks = block_count(g->extents, block);
    double cycles =
        (cost.cycles + exchange_start_cycles(device) + COMPUTE_SET_CYCLES) * (double)ceil_div(tasks, device->tiles);
    return (Choice){plan_score(cycles, tasks, device), cost.bytes, block, -1};
}

static bool fits(const RegionSplit *g, const Choice *choice) {
    return choice->bytes <= g->m->strategy->working_bytes;
}

// The faster of those that fit, or else the smaller.
static bool is_better(const RegionSplit *g, const Choice *a, const Choice *b) {
    return fits(g, a) && fits(g, b) ? a->score < b->score : a->bytes < b->bytes;
}

typedef double Measure(const Choice *choice);

static double score_of(const Choice *choice) {
    return choice->score;
}

static double bytes_of(const Choice *choice) {
    return (double)choice->bytes;
}

// Doubles the blocks, or as nearly as `most_tasks` allows, along the axis where that gains most for the tiles that it
// takes. False if no axis can be cut finer.
static bool refine(const RegionSplit *g, const unsigned *repeats, int64_t most_tasks, Measure *measure,
                   Choice *choice) {
    const Choice before = *choice;
    int64_t tasks = block_count(g->extents, before.block);
    double best_gain = -INFINITY;
    for (int axis = 0; axis < g->extents.count; axis++) {
        int64_t count = MAX(ceil_div(g->extents.at[axis], before.block.at[axis]), 1);
        Dims block = before.block;
        block.at[axis] =
            block_length(g->extents.at[axis], MIN(2 * count, most_tasks / (tasks / count)), g->grain.at[axis]);
        if (block_count(g->extents, block) <= tasks)
            continue;
        Choice trial = grid_choice(g, repeats, block);
        double gain =
            log(measure(&before) / measure(&trial)) / log((double)block_count(g->extents, block) / (double)tasks);
        if (gain > best_gain) {
            best_gain = gain;
            *choice = trial;
        }
    }
    return best_gain > -INFINITY;
}

static Choice choose_grid(const RegionSplit *g, const unsigned *repeats) {
    Dims whole = g->extents;
    int64_t bytes = type_bytes(g->type), tiles = g->m->device->tiles;
    for (int axis = 0; axis < whole.count; axis++)
        whole.at[axis] = MAX(whole.at[axis], 1);
    for (int feed = 0; feed < g->job.feed_count; feed++)
        bytes = MAX(bytes, type_bytes(&g->job.feeds[feed].mapping->type));
    Choice first = grid_choice(g, repeats, whole), best = first;
    for (Choice choice = first; refine(g, repeats, worthwhile_parts(bytes, tiles), score_of, &choice);)
        best = is_better(g, &choice, &best) ? choice : best;
    int64_t most_tasks = worthwhile_parts(bytes, tiles * g->m->strategy->max_phases);
    for (Choice choice = first; !fits(g, &best) && refine(g, repeats, most_tasks, bytes_of, &choice);)
        best = is_better(g, &choice, &best) ? choice : best;
    return best;
}

// Scales a piece of an input to the output. The same monotonic map moves every edge, so the images of the pieces
// partition the output.
static Box scaled_to_output(const RegionSplit *g, const Type *input, const Box *piece) {
    Box box = {piece->rank};
    for (int axis = 0; axis < box.rank; axis++) {
        int64_t from = input->dims[axis], to = g->type->dims[axis], grain = g->grain.at[axis];
        int64_t edges[] = {piece->begin[axis], piece->end[axis]};
        for (int i = 0; i < 2; i++)
            edges[i] = edges[i] == from ? to : (int64_t)((__int128)edges[i] * to / from) / grain * grain;
        box.begin[axis] = edges[0];
        box.end[axis] = edges[1];
    }
    return box;
}

static bool can_follow(const RegionSplit *g, int feed, unsigned repeats) {
    const Mapping *mapping = g->job.feeds[feed].mapping;
    int tiles = g->m->device->tiles;
    if (mapping->constant || repeats || mapping->type.rank != g->type->rank || mapping->pieces->len == 0)
        return false;
    for (guint i = 0; i < mapping->pieces->len; i++)
        if (mapping_piece(mapping, i)->tile / tiles != g->m->chip || is_crowded(g->m, mapping_piece(mapping, i)->tile))
            return false;
    return true;
}

static Choice follow_choice(const RegionSplit *g, const unsigned *repeats, int feed) {
    const Mapping *mapping = g->job.feeds[feed].mapping;
    g_autoptr(GHashTable) costs = g_hash_table_new(NULL, NULL); // tile -> TaskCost *
    g_autofree TaskCost *totals = g_new0(TaskCost, mapping->pieces->len);
    TaskCost worst = {0};
    for (guint i = 0; i < mapping->pieces->len; i++) {
        const Piece *piece = mapping_piece(mapping, i);
        Box task = scaled_to_output(g, &mapping->type, &piece->box);
        if (box_is_empty(&task))
            continue;
        TaskCost *total = g_hash_table_lookup(costs, GINT_TO_POINTER(piece->tile));
        if (!total)
            g_hash_table_insert(costs, GINT_TO_POINTER(piece->tile), total = &totals[i]);
        TaskCost cost = task_cost(g, repeats, &task, feed, &piece->box);
        *total = (TaskCost){total->cycles + cost.cycles, total->bytes + cost.bytes};
        worst = (TaskCost){MAX(worst.cycles, total->cycles), MAX(worst.bytes, total->bytes)};
    }
    return (Choice){COMPUTE_SET_CYCLES + worst.cycles, worst.bytes, NO_DIMS, feed};
}

static Choice choose_split(RegionSplit *g) {
    enum { FEEDS_TRIED = 3 };
    const Job *job = &g->job;
    g_autofree unsigned *repeats = g_new(unsigned, job->feed_count + 1);
    for (int feed = 0; feed < job->feed_count; feed++)
        repeats[feed] = mapping_repeats(job->feeds[feed].mapping);
    // A result that is made anywhere else would have to be sent home.
    int home = job->overwrites >= 0 && job->feeds[job->overwrites].mapping->at_home ? job->overwrites : -1;
    if (home >= 0 && can_follow(g, home, repeats[home]))
        return (Choice){.follows = home};
    // Pieces have their edges wherever they have them; only a fresh grid keeps to whole vectors.
    Dims grain = g->grain;
    if (g->type->rank > 0 && grain.at[job->outputs[0]->inner] == 1)
        g->grain.at[job->outputs[0]->inner] = VECTOR_GRAIN;
    Choice best = choose_grid(g, repeats);
    g->grain = grain;
    if (!fits(g, &best)) {
        Choice finer = choose_grid(g, repeats);
        best = is_better(g, &finer, &best) ? finer : best;
    }
    for (int feed = 0, tried = 0; feed < job->feed_count && tried < FEEDS_TRIED; feed++) {
        if (!can_follow(g, feed, repeats[feed]))
            continue;
        tried++;
        Choice choice = follow_choice(g, repeats, feed);
        best = is_better(g, &choice, &best) ? choice : best;
    }
    return best;
}

static void list_tasks(RegionSplit *g, const Choice *choice) {
    Job *job = &g->job;
    int rank = g->type->rank;
    if (choice->follows < 0) {
        Box space = {g->extents.count};
        memcpy(space.end, g->extents.at, sizeof space.end);
        job->tasks = list_blocks(&space, choice->block);
        job->parts = space.rank > rank ? (int)ceil_div(space.end[rank], choice->block.at[rank]) : 1;
        return;
    }
    const Mapping *mapping = job->feeds[choice->follows].mapping;
    job->tasks = g_array_new(false, false, sizeof(Box));
    job->tiles = g_array_new(false, false, sizeof(int));
    for (guint i = 0; i < mapping->pieces->len; i++) {
        const Piece *piece = mapping_piece(mapping, i);
        Box task = scaled_to_output(g, &mapping->type, &piece->box);
        if (!box_is_empty(&task)) {
            g_array_append_val(job->tasks, task);
            g_array_append_val(job->tiles, piece->tile);
        }
    }
}

static bool partials_would_round(DType dtype, ScalarOp combine) {
    return dtype_is_float(dtype) && dtype_size(dtype) < 4 && (combine == OP_ADD || combine == OP_MUL);
}

static void describe_space(RegionSplit *g) {
    Job *job = &g->job;
    g->extents = type_dims(g->type);
    g->grain = g->node ? node_grain(g->node) : dims_filled(g->type->rank, 1);
    for (int i = 1; i < job->output_count; i++)
        if (!type_same_shape(g->type, &job->outputs[i]->type))
            for (int axis = 0; axis < g->grain.count; axis++)
                g->grain.at[axis] = MAX(g->extents.at[axis], 1);
    g->terms = g->node && g->type->rank < MAX_RANK ? node_terms(g->node) : (Terms){0};
    // A reduction can give its parts in f32, so that only the whole is rounded. Any other op that would round stays
    // whole.
    bool would_round = partials_would_round(g->type->dtype, g->terms.combine);
    job->partial_dtype = would_round ? DT_F32 : g->type->dtype;
    job->combine = g->terms.combine;
    if (g->terms.count > 1 && (!would_round || g->op.primitive == &reduce_primitive)) {
        g->extents.at[g->extents.count++] = g->terms.count;
        g->grain.at[g->grain.count++] = 1;
    }
}

void plan_by_regions(RegionSplit *g) {
    describe_space(g);
    Choice choice = choose_split(g);
    list_tasks(g, &choice);
}
