// Chooses a product's split by trying, for every axis, a ladder of block counts whose product fits the tiles, and
// costing each by the cycle model: receiving operands, multiplying, and exchanging and adding partial sums. If no
// split leaves a task small enough, there are more tasks than tiles, and they run in serial phases.
#include "backend/tile/lower/contraction.h"

#include "backend/tile/cost/cycles.h"
#include "backend/tile/lower/job.h"

#include <math.h>
#include <string.h>

enum { SHORTEST_CUT_KERNEL = 8 }; // shorter kernels stay whole

typedef struct {
    double score;
    int64_t bytes;
    int64_t block[CONTRACTION_AXES];
} Candidate;

typedef struct {
    const Device *device;
    const ContractionShape *shape;
    int64_t working_bytes;
    int64_t grain[CONTRACTION_AXES];
    int axes[CONTRACTION_AXES], axis_count; // those that can be cut
    double ladder_ratio;
    int64_t block[CONTRACTION_AXES], counts[CONTRACTION_AXES]; // the split being tried
    Candidate best;
} Search;

Dims contraction_order(const ContractionShape *shape) {
    switch (shape->form) {
    case FORM_MATMUL: return dims_iota(CONTRACTION_RANK);
    case FORM_DEPTHWISE: return order_with_inner(CONTRACTION_RANK, AXIS_GROUP);
    default: return DIMS(AXIS_BATCH, AXIS_SPACE, AXIS_SPACE + 1, AXIS_SPACE + 2, AXIS_GROUP, AXIS_COLUMN);
    }
}

DType partial_dtype(const ContractionShape *shape) {
    if (shape->dtype == DT_I16)
        return DT_I32;
    return shape->half_partials ? DT_F16 : DT_F32;
}

static int64_t product_of(const int64_t *numbers, int first, int end) {
    int64_t product = 1;
    for (int i = first; i < end; i++)
        product *= numbers[i];
    return product;
}

int64_t weight_readers(const ContractionShape *shape, const int64_t *block) {
    int64_t readers = ceil_div(shape->extents[AXIS_BATCH], block[AXIS_BATCH]);
    for (int axis = AXIS_SPACE; axis < AXIS_COLUMN; axis++)
        readers *= ceil_div(shape->extents[axis], block[axis]);
    return readers;
}

// The elements of x that a task reads, and about how many pieces they lie in.
static int64_t input_elements(const ContractionShape *shape, const int64_t *block, double *pieces) {
    int64_t elements = 1;
    *pieces = 1;
    for (int axis = 0; axis < CONTRACTION_RANK; axis++) {
        int64_t length = block[axis == AXIS_COLUMN ? AXIS_CHANNEL : axis];
        int i = axis - AXIS_SPACE;
        if (i >= 0 && i < 3)
            length = MIN(((length - 1) * shape->strides[i] + (block[AXIS_TAP + i] - 1) * shape->dilations[i]) /
                                 shape->spacing[i] +
                             1,
                         shape->image[i]);
        elements *= length;
        *pieces *= 1 + (double)(length - 1) / (double)shape->piece[axis];
    }
    return elements;
}

static void add_partial_sums(const Search *s, int64_t parts, double *cycles, int64_t *bytes) {
    const Device *device = s->device;
    Dims extents = {CONTRACTION_RANK};
    memcpy(extents.at, s->block, CONTRACTION_RANK * sizeof *s->block);
    DType dtype = partial_dtype(s->shape);
    Combining combining = plan_combining(device, extents, contraction_order(s->shape), dtype, parts);
    *cycles += combining.cycles;
    *bytes += (dims_product(extents) * dtype_size(dtype) + combining.bytes) * ceil_div(parts, device->tiles);
}

// Each tap meets the positions of one phase.
static double multiplying_cycles(const Search *s) {
    const ContractionShape *shape = s->shape;
    const int64_t *block = s->block;
    MatrixWork work = {.mode = matrix_mode(s->device, (DType)shape->dtype, shape->half_partials, shape->float8),
                       .groups = block[AXIS_GROUP],
                       .rows = block[AXIS_BATCH],
                       .taps = product_of(block, AXIS_TAP, AXIS_CHANNEL),
                       .channels = block[AXIS_CHANNEL],
                       .columns = block[AXIS_COLUMN],
                       .adjacent_taps = block[AXIS_GROUP] == 1 && shape->dilations[2] == 1 ? block[AXIS_TAP + 2] : 1};
    for (int i = 0; i < 3; i++)
        work.rows *= ceil_div(block[AXIS_SPACE + i], shape->spacing[i]);
    if (shape->form == FORM_DEPTHWISE)
        return depthwise_cycles(s->device, (DType)shape->dtype, work.rows, work.taps, work.groups);
    return matrix_cycles(s->device, &work);
}

static void consider(Search *s) {
    const ContractionShape *shape = s->shape;
    const int64_t *block = s->block;
    DType dtype = (DType)shape->dtype;
    int64_t size = dtype_size(dtype), groups = block[AXIS_GROUP], columns = block[AXIS_COLUMN];
    int64_t rows = block[AXIS_BATCH] * product_of(block, AXIS_SPACE, AXIS_COLUMN);
    int64_t taps = product_of(block, AXIS_TAP, AXIS_CHANNEL), parts = product_of(s->counts, AXIS_TAP, CONTRACTION_AXES);
    bool depthwise = shape->form == FORM_DEPTHWISE;
    double pieces;
    int64_t x = input_elements(shape, block, &pieces) * size,
            y = groups * rows * columns * (dtype == DT_I16 ? 4 : size);
    int64_t weights = groups * (depthwise ? 1 : round_up(columns, PANEL)) * taps * block[AXIS_CHANNEL] * size;
    bool weights_stay =
        shape->constant_weights && s->counts[AXIS_BATCH] * product_of(s->counts, AXIS_SPACE, AXIS_COLUMN) == 1;

    // The columns that fill up a panel take room, but are sent only from a home, which has them too.
    int64_t sent = shape->constant_weights ? weights : groups * columns * taps * block[AXIS_CHANNEL] * size;
    int64_t received = x + (weights_stay ? 0 : sent) + shape->residual * y / parts;
    int64_t bytes = x + weights + shape->residual * y / parts + (parts == 1 ? y : 0);
    double cycles = exchange_start_cycles(s->device) + receive_cycles(s->device, received, (int64_t)pieces + 1) +
                    COMPUTE_SET_CYCLES + multiplying_cycles(s);
    int64_t tasks = product_of(s->counts, 0, CONTRACTION_AXES);
    double phases = (double)ceil_div(tasks, s->device->tiles);
    bool best_fits = s->best.bytes <= s->working_bytes;
    if (best_fits && plan_score(cycles * phases, tasks, s->device) >= s->best.score)
        return;
    if (parts > 1)
        add_partial_sums(s, parts, &cycles, &bytes);
    double score = plan_score(cycles * phases, tasks, s->device);
    if (best_fits ? bytes <= s->working_bytes && score < s->best.score : bytes < s->best.bytes) {
        s->best = (Candidate){score, bytes};
        memcpy(s->best.block, block, sizeof s->block);
    }
}

// Tries the axes from `level` on, with at most `budget` tasks for each block of the earlier ones.
static void try_splits(Search *s, int level, int64_t budget) {
    if (level == s->axis_count) {
        consider(s);
        return;
    }
    int axis = s->axes[level];
    int64_t extent = s->shape->extents[axis];
    // A convolution's columns are cut only within one group, so that a block of them is one run of channels.
    bool stays_whole = axis == AXIS_COLUMN && s->shape->form != FORM_MATMUL && s->block[AXIS_GROUP] > 1;
    int64_t most = stays_whole ? 1 : MIN(budget, ceil_div(extent, s->grain[axis]));
    // The last axis takes the tiles that are left, or a half of them, and so on.
    double ratio = level == s->axis_count - 1 ? 2 : s->ladder_ratio;
    for (int64_t count = most; count >= 1; count = MIN(s->counts[axis] - 1, (int64_t)ceil((double)count / ratio))) {
        s->block[axis] = block_length(extent, count, s->grain[axis]);
        count = s->counts[axis] = ceil_div(extent, s->block[axis]);
        try_splits(s, level + 1, budget / count);
    }
}

// With `fine` grains, for when memory is short, the sum may be cut anywhere.
static void prepare(Search *s, bool fine) {
    static const int order[CONTRACTION_AXES] = {AXIS_GROUP,     AXIS_COLUMN,   AXIS_CHANNEL, AXIS_TAP,
                                                AXIS_TAP + 1,   AXIS_TAP + 2,  AXIS_BATCH,   AXIS_SPACE,
                                                AXIS_SPACE + 1, AXIS_SPACE + 2};
    const ContractionShape *shape = s->shape;
    for (int axis = 0; axis < CONTRACTION_AXES; axis++) {
        s->block[axis] = shape->extents[axis];
        s->counts[axis] = s->grain[axis] = 1;
        if (!fine && axis >= AXIS_TAP && axis < AXIS_CHANNEL && shape->extents[axis] < SHORTEST_CUT_KERNEL)
            s->grain[axis] = shape->extents[axis];
    }
    for (int i = 0; i < 3 && !fine; i++)
        s->grain[AXIS_SPACE + i] = shape->spacing[i];
    int64_t depth = round_up(s->device->matrix_depth_bytes / dtype_size((DType)shape->dtype), VECTOR_GRAIN);
    s->grain[AXIS_COLUMN] = fine ? PANEL : round_up(s->device->matrix_columns, PANEL);
    s->grain[AXIS_CHANNEL] = !fine ? MAX(depth, VECTOR_GRAIN) : shape->dtype == DT_I16 ? 2 : 1;
    s->axis_count = 0;
    s->grain[AXIS_GROUP] = shape->form == FORM_DEPTHWISE ? VECTOR_GRAIN : 1;
    for (int i = 0; i < CONTRACTION_AXES; i++)
        if (shape->extents[order[i]] > s->grain[order[i]])
            s->axes[s->axis_count++] = order[i];
}

static Dims search(const Mapper *m, const ContractionShape *shape) {
    Search s = {m->device, shape, m->strategy->working_bytes, .best = {INFINITY, INT64_MAX}};
    // With more axes or more tasks the ladders have fewer rungs, which keeps the search to a few milliseconds.
    for (int64_t phases = 1; phases <= m->strategy->max_phases && s.best.bytes > s.working_bytes; phases *= 4) {
        prepare(&s, phases > 1);
        s.ladder_ratio = s.axis_count <= 3 ? 1.05 : s.axis_count <= 5 && phases == 1 ? 1.2 : 2;
        try_splits(&s, 0, phases * m->device->tiles);
    }
    Dims block = {CONTRACTION_AXES};
    memcpy(block.at, s.best.block, sizeof s.best.block);
    return block;
}

Dims plan_contraction(Mapper *m, const ContractionShape *shape) {
    Key key = key_of_bytes(shape, sizeof *shape);
    const Dims *known = g_hash_table_lookup(m->plans, &key);
    if (known)
        return *known;
    Dims block = search(m, shape);
    g_hash_table_insert(m->plans, g_memdup2(&key, sizeof key), g_memdup2(&block, sizeof block));
    return block;
}
