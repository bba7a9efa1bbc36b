// Softmax and normalisation, which each make a few passes over one contiguous row.
#include "backend/codelets/codelets.h"
#include "backend/codelets/elementwise/plane_copy.h"
#include "backend/codelets/lanes.h"
#include "backend/codelets/vector_math.h"
#include "ir/ops.h"

#include <math.h>

enum { ROWS = LANES, SHORT_ROW = 32, COLUMNS = TOGETHER * LANES };
enum { CACHED_FLOATS = 4096 }; // in the rows that are taken together
enum { NARROW_ROW = 256 };     // up to this length, one running sum is enough
enum { SUM_CHUNK = 1024 };     // elements summed in float before the sum moves to double

// Runs `body` with i and lanes over a row: first on whole vectors, for which `lanes` is a constant, then on the rest.
#define FOR_EACH_VECTOR(begin, end, body)                                   \
    do {                                                                    \
        int64_t i = (begin);                                                \
        for (const int64_t lanes = LANES; i + LANES <= (end); i += LANES) { \
            body;                                                           \
        }                                                                   \
        const int64_t lanes = (end)-i;                                      \
        if (lanes > 0) {                                                    \
            body;                                                           \
        }                                                                   \
    } while (0)

INLINE Vec some_exps(float *y, const float *x, float top, int64_t at, int count, int64_t lanes) {
    Vec e[TOGETHER];
    EACH e[v] = load_filled(x + at + v * LANES, lanes, -INFINITY) - top;
    exp_of_negative(e, count);
    Vec sum = e[0];
    EACH {
        sum = v ? sum + e[v] : sum;
        if (y)
            store_some(y + at + v * LANES, e[v], lanes);
    }
    return sum;
}

// Writes e^(x - top) to y, if there is one, and returns the sum.
INLINE double sum_of_exps(float *y, const float *x, float top, int64_t count) {
    double total = 0;
    for (int64_t first = 0; first < count; first += SUM_CHUNK) {
        Vec sum = splat(0);
        int64_t end = MIN(first + SUM_CHUNK, count), at = first;
        for (; at + TOGETHER * LANES <= end; at += TOGETHER * LANES)
            sum += some_exps(y, x, top, at, TOGETHER, LANES);
        FOR_EACH_VECTOR(at, end, sum += some_exps(y, x, top, i, 1, lanes));
        total += sum_of_lanes(sum);
    }
    return total;
}

// Returns the row's maximum. A NaN may be missed here; it comes back through its own exponential.
INLINE float largest(const float *x, int64_t count) {
    Vec top = splat(-INFINITY);
    FOR_EACH_VECTOR(0, count, top = at_least(load_filled(x + i, lanes, -INFINITY), top));
    return maximum_of_lanes(top);
}

static void softmax_row(float *y, const float *x, int64_t count) {
    float factor = 1 / (float)sum_of_exps(y, x, largest(x, count), count);
    FOR_EACH_VECTOR(0, count, store_some(y + i, load_some(y + i, lanes) * factor, lanes));
}

static void log_softmax_row(float *y, const float *x, int64_t count) {
    float top = largest(x, count), shift = (float)log(sum_of_exps(NULL, x, top, count));
    FOR_EACH_VECTOR(0, count, store_some(y + i, load_some(x + i, lanes) - top - shift, lanes));
}

// Narrow rows wait here between passes. A load of the next row would stall on the masked store at the end of the last.
typedef Vec HeldRows[ROWS][NARROW_ROW / LANES];

// A few rows at a time, pass by pass, so that none waits for its own sums.
static void softmax_narrow_rows(float *const *ys, const float *const *xs, int rows, int64_t count) {
    HeldRows exps;
    Vec sums[ROWS] = {0};
    float tops[ROWS];
    for (int row = 0; row < rows; row++)
        tops[row] = largest(xs[row], count);
    for (int row = 0; row < rows; row++) {
        Vec sum = splat(0);
        FOR_EACH_VECTOR(0, count, sum += exps[row][i / LANES] = some_exps(NULL, xs[row], tops[row], i, 1, lanes));
        sums[row] = sum;
    }
    Vec factors = 1 / sums_of_lanes(sums);
    for (int row = 0; row < rows; row++) {
        float *y = ys[row], factor = factors[row];
        FOR_EACH_VECTOR(0, count, store_some(y + i, exps[row][i / LANES] * factor, lanes));
    }
}

// Short rows are turned into columns, so that each lane has one and nothing is folded across lanes.
static void softmax_columns(float (*block)[COLUMNS], int64_t length, bool takes_log) {
    const int count = TOGETHER;
    Vec top[TOGETHER], sum[TOGETHER] = {0}, e[TOGETHER];
    EACH top[v] = splat(-INFINITY);
    for (int64_t i = 0; i < length; i++)
        EACH top[v] = at_least(load(block[i] + v * LANES), top[v]);
    for (int64_t i = 0; i < length; i++) {
        EACH e[v] = load(block[i] + v * LANES) - top[v];
        EACH if (takes_log) store(block[i] + v * LANES, e[v]);
        exp_of_negative(e, count);
        EACH sum[v] += e[v];
        EACH if (!takes_log) store(block[i] + v * LANES, e[v]);
    }
    if (takes_log)
        vector_log(sum, count);
    else
        EACH sum[v] = 1 / sum[v];
    for (int64_t i = 0; i < length; i++)
        EACH store(block[i] + v * LANES,
                   takes_log ? load(block[i] + v * LANES) - sum[v] : load(block[i] + v * LANES) * sum[v]);
}

// The mean of x - centre, or of its square.
INLINE float mean_about(const float *x, float centre, bool squared, int64_t count) {
    double total = 0;
    for (int64_t first = 0; first < count; first += SUM_CHUNK) {
        Vec sums[4] = {0};
        int64_t end = MIN(first + SUM_CHUNK, count), at = first;
        for (; at + 4 * LANES <= end; at += 4 * LANES)
            UNROLL for (int v = 0; v < 4; v++) {
                Vec d = load(x + at + v * LANES) - centre;
                sums[v] = squared ? mul_add(d, d, sums[v]) : sums[v] + d;
            }
        for (; at < end; at += LANES) {
            Vec d = load_filled(x + at, end - at, centre) - centre;
            sums[0] += squared ? d * d : d;
        }
        total += sum_of_lanes(sums[0] + sums[1] + (sums[2] + sums[3]));
    }
    return (float)(total / (double)count);
}

// The same for each of some rows, in a lane of its own.
INLINE Vec means_about(const float *const *xs, int rows, Vec centres, bool squared, int64_t count) {
    Vec sums[LANES] = {0};
    if (count > NARROW_ROW) {
        for (int row = 0; row < rows; row++)
            centres[row] = mean_about(xs[row], centres[row], squared, count);
        return centres;
    }
    for (int row = 0; row < rows; row++) {
        const float *x = xs[row], centre = centres[row];
        Vec sum = splat(0);
        FOR_EACH_VECTOR(0, count, {
            Vec d = load_filled(x + i, lanes, centre) - centre;
            sum = squared ? mul_add(d, d, sum) : sum + d;
        });
        sums[row] = sum;
    }
    return sums_of_lanes(sums) / (float)count;
}

static void normalize_rows(const Op *op, char *const *operands, float *const *ys, const float *const *given, int rows,
                           int64_t count) {
    const NormalizeAttrs *attrs = op->attrs;
    const float *scale = op->input_count > 1 ? (const float *)operands[1] : NULL,
                *bias = op->input_count > 2 ? (const float *)operands[2] : NULL;
    HeldRows held;
    const float *xs[ROWS];
    memcpy(xs, given, rows * sizeof *xs);
    for (int row = 0; count <= NARROW_ROW && count % LANES != 0 && row < rows; row++) {
        FOR_EACH_VECTOR(0, count, held[row][i / LANES] = load_some(xs[row] + i, lanes));
        xs[row] = (const float *)held[row];
    }
    Vec means = splat(0);
    if (!attrs->rms) { // summing about the first element keeps a large mean accurate
        float firsts[ROWS] = {0};
        for (int row = 0; row < rows; row++)
            firsts[row] = xs[row][0];
        means = load(firsts) + means_about(xs, rows, load(firsts), false, count);
    }
    Vec factors = 1 / square_root(means_about(xs, rows, means, true, count) + (float)attrs->epsilon);
    for (int row = 0; row < rows; row++) {
        const float *x = xs[row], mean = means[row], factor = factors[row];
        float *y = ys[row];
        FOR_EACH_VECTOR(0, count, {
            Vec value = (load_some(x + i, lanes) - mean) * factor;
            if (scale)
                value *= load_some(scale + i, lanes);
            store_some(y + i, bias ? value + load_some(bias + i, lanes) : value, lanes);
        });
    }
}

typedef struct {
    View starts[2]; // of the rows of y and x
    int64_t length;
} RowsState;

static void run_rows(const PreparedKernel *prepared, char *const *operands, int part, G_GNUC_UNUSED Worker *worker) {
    const RowsState *s = prepared->state;
    const Op *op = &prepared->kernel->op;
    const Type *rows = &s->starts[0].type;
    Range range = range_of_part(type_count(rows), prepared->parts, part);
    int last = rows->rank - 1;
    int64_t most = CLAMP(CACHED_FLOATS / s->length, 1, ROWS);
    for (int64_t first = range.begin, index[MAX_RANK]; first < range.end;) {
        index_of(first, rows->dims, rows->rank, index);
        int count = (int)MIN(most, MIN(range.end - first, rows->dims[last] - index[last]));
        first += count;
        float *ys[ROWS];
        const float *xs[ROWS];
        ys[0] = (float *)operands[op->input_count] + view_offset(&s->starts[0], index);
        xs[0] = (const float *)operands[0] + view_offset(&s->starts[1], index);
        for (int row = 1; row < count; row++) {
            ys[row] = ys[row - 1] + s->starts[0].strides[last];
            xs[row] = xs[row - 1] + s->starts[1].strides[last];
        }
        if (op->primitive == &normalize_primitive)
            normalize_rows(op, operands, ys, xs, count, s->length);
        else if (s->length <= NARROW_ROW && !((const SoftmaxAttrs *)op->attrs)->log)
            softmax_narrow_rows(ys, xs, count, s->length);
        else
            for (int row = 0; row < count; row++)
                (((const SoftmaxAttrs *)op->attrs)->log ? log_softmax_row : softmax_row)(ys[row], xs[row], s->length);
    }
}

static void run_short_rows(const PreparedKernel *prepared, char *const *operands, int part,
                           G_GNUC_UNUSED Worker *worker) {
    const RowsState *s = prepared->state;
    const View *y = &s->starts[0], *x = &s->starts[1];
    int last = y->type.rank - 1;
    float block[SHORT_ROW][COLUMNS];
    memset(block, 0, s->length * sizeof *block);
    Range range = range_of_part(type_count(&y->type), prepared->parts, part);
    for (int64_t first = range.begin, count, index[MAX_RANK]; first < range.end; first += count) {
        index_of(first, y->type.dims, y->type.rank, index);
        count = MIN(COLUMNS, MIN(range.end - first, y->type.dims[last] - index[last]));
        copy_plane(&(Plane){4, s->length, count, sizeof *block, 4, 4, 4 * x->strides[last]}, (char *)block,
                   operands[0] + 4 * view_offset(x, index));
        softmax_columns(block, s->length, ((const SoftmaxAttrs *)prepared->kernel->op.attrs)->log);
        copy_plane(&(Plane){4, count, s->length, 4 * y->strides[last], 4, 4, sizeof *block},
                   operands[1] + 4 * view_offset(y, index), (char *)block);
    }
}

static bool prepare_rows(const Kernel *kernel, int axis, int threads, PreparedKernel *prepared) {
    const View *x = &kernel->operands[0], *y = kernel_result(kernel);
    if (!is_contiguous(x, axis) || !is_contiguous(y, axis))
        return false;
    RowsState *s = g_new(RowsState, 1);
    *s = (RowsState){{*y, *x}, x->type.dims[axis]};
    s->starts[0].type.dims[axis] = s->starts[1].type.dims[axis] = 1;
    views_simplify(s->starts, 2);
    prepared->parts = parts_for(type_count(&s->starts[0].type), (double)type_count(&x->type), threads);
    prepared->state = s;
    bool are_short = kernel->op.primitive == &softmax_primitive && s->length < SHORT_ROW &&
                     s->starts[0].type.dims[s->starts[0].type.rank - 1] >= COLUMNS / 2;
    prepared->run = are_short ? run_short_rows : run_rows;
    return true;
}

static bool prepare_softmax(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    return operands_are_floats(kernel, false) &&
           prepare_rows(kernel, (int)((const SoftmaxAttrs *)kernel->op.attrs)->axis, threads, prepared);
}

static bool prepare_normalize(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    return operands_are_floats(kernel, true) &&
           prepare_rows(kernel, kernel->operands[0].type.rank - 1, threads, prepared);
}

const Codelet ISA(softmax_codelet) = {"softmax", &softmax_primitive, prepare_softmax};
const Codelet ISA(normalize_codelet) = {"normalize", &normalize_primitive, prepare_normalize};
