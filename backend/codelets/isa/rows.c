// Softmax and normalisation, which each make a few passes over one contiguous row.
#include "backend/codelets/isa/codelets.h"
#include "backend/codelets/isa/vector_math.h"
#include "ir/ops/normalize.h"

#include <math.h>

INTERLEAVE_CHAINS

enum { SUM_CHUNK = 1024 }; // elements summed in float before the sum moves to double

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

// Writes e^(x - top) to y, if there is one, and returns the sum.
INLINE double sum_of_exps(float *y, const float *x, float top, int64_t count) {
    double total = 0;
    for (int64_t first = 0; first < count; first += SUM_CHUNK) {
        Vec sum = splat(0);
        int64_t end = MIN(first + SUM_CHUNK, count), at = first;
        for (; at + 4 * LANES <= end; at += 4 * LANES) {
            Vec e[4];
            UNROLL for (int v = 0; v < 4; v++) e[v] = exp_of_negative(load(x + at + v * LANES) - top);
            sum += e[0] + e[1] + (e[2] + e[3]);
            if (y)
                UNROLL for (int v = 0; v < 4; v++) store(y + at + v * LANES, e[v]);
        }
        FOR_EACH_VECTOR(at, end, {
            Vec e = exp_of_negative(load_filled(x + i, lanes, -INFINITY) - top);
            sum += e;
            if (y)
                store_some(y + i, e, lanes);
        });
        total += sum_of_lanes(sum);
    }
    return total;
}

// A NaN may be missed here; it comes back through its own exponential.
INLINE float scale_row(float *y, const float *x, float scale, const float *mask, int64_t count) {
    Vec top = splat(-INFINITY);
    FOR_EACH_VECTOR(0, count, {
        Vec score = load_some(x + i, lanes) * scale;
        if (mask)
            score += load_some(mask + i, lanes);
        store_some(y + i, score, lanes);
        top = at_least(lanes < LANES ? choose(lane_numbers() < (int32_t)lanes, score, top) : score, top);
    });
    return maximum_of_lanes(top);
}

// Each pass goes over all the rows before the next begins, so that no row waits for its own maximum.
void exponentiate_rows(const Scores *s, float *sums) {
    for (int64_t row = 0; row < s->rows; row++) {
        float *x = s->values + row * s->stride;
        sums[row] = s->mask ? scale_row(x, x, s->scale, s->mask + row * s->mask_stride, s->columns)
                            : scale_row(x, x, s->scale, NULL, s->columns);
    }
    for (int64_t row = 0; row < s->rows; row++)
        sums[row] = (float)sum_of_exps(s->values + row * s->stride, s->values + row * s->stride, sums[row], s->columns);
}

static void softmax_row(float *y, const float *x, int64_t count) {
    float factor = 1 / (float)sum_of_exps(y, y, scale_row(y, x, 1, NULL, count), count);
    FOR_EACH_VECTOR(0, count, store_some(y + i, load_some(y + i, lanes) * factor, lanes));
}

static void log_softmax_row(float *y, const float *x, int64_t count) {
    Vec tops = splat(-INFINITY);
    FOR_EACH_VECTOR(0, count, tops = at_least(load_filled(x + i, lanes, -INFINITY), tops));
    float top = maximum_of_lanes(tops), shift = (float)log(sum_of_exps(NULL, x, top, count));
    FOR_EACH_VECTOR(0, count, store_some(y + i, load_some(x + i, lanes) - top - shift, lanes));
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

static void normalize_row(float *y, const float *x, const float *scale, const float *bias, const NormalizeAttrs *attrs,
                          int64_t count) {
    // Summing about the first element keeps the mean accurate when it is large beside the spread.
    float mean = attrs->rms ? 0 : x[0] + mean_about(x, x[0], false, count);
    float factor = 1 / sqrtf(mean_about(x, mean, true, count) + (float)attrs->epsilon);
    FOR_EACH_VECTOR(0, count, {
        Vec value = (load_some(x + i, lanes) - mean) * factor;
        if (scale)
            value *= load_some(scale + i, lanes);
        store_some(y + i, bias ? value + load_some(bias + i, lanes) : value, lanes);
    });
}

typedef struct {
    View starts[2]; // of the rows of y and x
    int64_t length;
} RowsState;

static void run_rows(const Plan *plan, char *const *operands, int part, G_GNUC_UNUSED Worker *worker) {
    const RowsState *s = plan->state;
    const Op *op = &plan->kernel->op;
    const Type *rows = &s->starts[0].type;
    Range range = range_of_part(type_count(rows), plan->parts, part);
    int64_t index[MAX_RANK];
    index_of(range.begin, rows->dims, rows->rank, index);
    for (int64_t row = range.begin; row < range.end; row++, index_next(index, rows->dims, rows->rank)) {
        float *y = (float *)operands[op->input_count] + view_offset(&s->starts[0], index);
        const float *x = (const float *)operands[0] + view_offset(&s->starts[1], index);
        if (op->primitive == &normalize_primitive)
            normalize_row(y, x, op->input_count > 1 ? (const float *)operands[1] : NULL,
                          op->input_count > 2 ? (const float *)operands[2] : NULL, op->attrs, s->length);
        else if (((const SoftmaxAttrs *)op->attrs)->log)
            log_softmax_row(y, x, s->length);
        else
            softmax_row(y, x, s->length);
    }
}

static bool plan_rows(const Kernel *kernel, int axis, int threads, Plan *plan) {
    const View *x = &kernel->operands[0], *y = kernel_result(kernel);
    if (!is_contiguous(x, axis) || !is_contiguous(y, axis))
        return false;
    RowsState *s = g_new(RowsState, 1);
    *s = (RowsState){{*y, *x}, x->type.dims[axis]};
    s->starts[0].type.dims[axis] = s->starts[1].type.dims[axis] = 1;
    views_simplify(s->starts, 2);
    plan->parts = parts_for(type_count(&s->starts[0].type), (double)type_count(&x->type), threads);
    plan->state = s;
    plan->run = run_rows;
    return true;
}

static bool plan_softmax(const Kernel *kernel, int threads, Plan *plan) {
    return operands_are_floats(kernel, false) &&
           plan_rows(kernel, (int)((const SoftmaxAttrs *)kernel->op.attrs)->axis, threads, plan);
}

static bool plan_normalize(const Kernel *kernel, int threads, Plan *plan) {
    return operands_are_floats(kernel, true) && plan_rows(kernel, kernel->operands[0].type.rank - 1, threads, plan);
}

const Codelet ISA(softmax_codelet) = {"softmax", &softmax_primitive, plan_softmax};
const Codelet ISA(normalize_codelet) = {"normalize", &normalize_primitive, plan_normalize};
