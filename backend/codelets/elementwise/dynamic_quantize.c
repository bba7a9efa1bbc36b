// Dynamic quantisation, in two rounds: the threads find the range, and then quantise.
#include "ir/ops/dynamic_quantize.h"
#include "backend/codelets/elementwise/shortcuts.h"

#include <math.h>

enum { MOST_PARTS = 64, PIECE = 2048 };

// The work is cut into pieces of rows.
typedef struct {
    View x, y; // simplified
    int64_t pieces_a_row, pieces;
    int parts;
} Plan;

typedef struct {
    const Plan *plan;
    const float *x;
    uint8_t *y;
    float lowest[MOST_PARTS], highest[MOST_PARTS];
    DynamicRange range;
} Work;

typedef struct {
    const float *x; // adjacent
    uint8_t *y;
    int64_t count;
} Piece;

static Piece piece_at(const Work *w, int64_t number, float room[PIECE]) {
    const View *x = &w->plan->x, *y = &w->plan->y;
    int last = x->type.rank - 1;
    int64_t index[MAX_RANK];
    index_of(number / w->plan->pieces_a_row, x->type.dims, last, index);
    index[last] = number % w->plan->pieces_a_row * PIECE;
    Piece piece = {w->x, w->y, MIN(PIECE, x->type.dims[last] - index[last])};
    for (int axis = 0; axis <= last; axis++) {
        piece.x += index[axis] * x->strides[axis];
        piece.y += index[axis] * y->strides[axis];
    }
    if (is_contiguous(x, last))
        return piece;
    for (int64_t i = 0; i < piece.count; i++)
        room[i] = piece.x[i * x->strides[last]];
    return (Piece){room, piece.y, piece.count};
}

static void find_range(void *data, int part, G_GNUC_UNUSED int thread) {
    Work *w = data;
    Range pieces = range_of_part(w->plan->pieces, w->plan->parts, part);
    float room[PIECE];
    Vec low[2] = {0}, high[2] = {0};
    IVec nans = {0};
    for (int64_t number = pieces.begin; number < pieces.end; number++) {
        Piece piece = piece_at(w, number, room);
        for (int64_t i = 0; i < piece.count; i += 2 * LANES)
            UNROLL for (int v = 0; v < 2; v++) {
                Vec x = load_some(piece.x + i + v * LANES, MAX(piece.count - i - v * LANES, 0));
                low[v] = at_most(low[v], x);
                high[v] = at_least(high[v], x);
                nans |= nan_lanes(x);
            }
    }
    w->lowest[part] = -maximum_of_lanes(-minimum(low[0], low[1]));
    w->highest[part] = maximum_of_lanes(maximum(high[0], high[1]));
    for (int lane = 0; lane < LANES; lane++)
        w->highest[part] = nans[lane] ? NAN : w->highest[part];
}

static void quantize_part(void *data, int part, G_GNUC_UNUSED int thread) {
    const Work *w = data;
    Range pieces = range_of_part(w->plan->pieces, w->plan->parts, part);
    float room[PIECE];
    for (int64_t number = pieces.begin; number < pieces.end; number++) {
        Piece piece = piece_at(w, number, room);
        if (isnormal(w->range.scale))
            quantize_row(piece.y, piece.x, piece.count, true, w->range.scale, w->range.zero_point);
        for (int64_t i = 0; !isnormal(w->range.scale) && i < piece.count; i++)
            piece.y[i] = quantized_in_range(piece.x[i], w->range);
    }
}

static void run_dynamic_quantize(const PreparedKernel *prepared, char *const *operands, G_GNUC_UNUSED int part,
                                 Worker *worker) {
    char *const *outputs = operands + 1;
    Work w = {prepared->state, (const float *)operands[0], (uint8_t *)outputs[QUANTIZED_VALUES]};
    thread_pool_run(worker->pool, w.plan->parts, find_range, &w);
    float lowest = 0, highest = 0;
    for (int i = 0; i < w.plan->parts; i++) {
        lowest = MIN(lowest, w.lowest[i]);
        highest = w.highest[i] > highest || isnan(w.highest[i]) ? w.highest[i] : highest;
    }
    w.range = dynamic_range(lowest, highest);
    thread_pool_run(worker->pool, w.plan->parts, quantize_part, &w);
    *(float *)outputs[QUANTIZED_SCALE] = w.range.scale;
    *(uint8_t *)outputs[QUANTIZED_ZERO_POINT] = w.range.zero_point;
}

static bool prepare_dynamic_quantize(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    View views[] = {*kernel_result(kernel), kernel->operands[0]};
    views_simplify(views, 2);
    if (!is_contiguous(views, -1))
        return false;
    int64_t count = type_count(&views->type), row = views->type.dims[views->type.rank - 1];
    Plan plan = {views[1], views[0], ceil_div(row, PIECE), count / row * ceil_div(row, PIECE)};
    plan.parts = MIN(parts_for(plan.pieces, (double)count / 2, threads), MOST_PARTS);
    prepared->state = g_memdup2(&plan, sizeof plan);
    prepared->parts = 1;
    prepared->run = run_dynamic_quantize;
    return true;
}

const Codelet ISA(dynamic_quantize_codelet) = {"dynamic_quantize", &dynamic_quantize_primitive,
                                               prepare_dynamic_quantize};
