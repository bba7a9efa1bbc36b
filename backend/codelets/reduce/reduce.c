// Sums, maxima and minima. Vectors run along whichever axis is contiguous: a kept one gives a vector of results at a
// time, and a reduced one is folded across its lanes at the end.
#include "ir/ops/reduce.h"

#include "backend/codelets/codelets.h"

#include <math.h>

// A sum is moved to a running total after this many terms, which keeps the rounding error small.
enum { VECTORS = 4, TERMS = 128 };

// Vectors of i32 are carried as their bits.
typedef enum { SUM, GREATEST, LEAST, INTEGER_SUM, INTEGER_GREATEST, INTEGER_LEAST } Fold;

typedef struct {
    View kept[2]; // x and y, over the kept axes
    View reduced; // x, over the others
    Fold op;
    bool along_kept;
    Type items; // the kept axes, with the last in blocks if `along_kept`
} ReduceState;

INLINE Vec combine(Fold op, Vec a, Vec b) {
    switch (op) {
    case SUM: return a + b;
    case GREATEST: return maximum(a, b);
    case LEAST: return minimum(a, b);
    case INTEGER_SUM: return (Vec)((UVec)a + (UVec)b);
    default: return choose(op == INTEGER_GREATEST ? (IVec)a > (IVec)b : (IVec)a < (IVec)b, a, b);
    }
}

INLINE Vec identity(Fold op) {
    if (op == INTEGER_GREATEST || op == INTEGER_LEAST)
        return splat_bits(&(int32_t){op == INTEGER_GREATEST ? INT32_MIN : INT32_MAX});
    return splat(op == GREATEST ? -INFINITY : op == LEAST ? INFINITY : 0);
}

INLINE Vec load_terms(Fold op, const float *x, int64_t count) {
    return count >= LANES ? load(x) : choose(lane_numbers() < (int32_t)count, load_some(x, count), identity(op));
}

// Combines into `totals` the `terms` blocks of `width` elements that lie `step` apart.
INLINE void combine_blocks(Fold op, Vec *totals, const float *x, int64_t terms, int64_t step, int64_t width) {
    for (int64_t first = 0; first < terms; first += TERMS) {
        Vec sums[VECTORS];
        UNROLL for (int v = 0; v < VECTORS; v++) sums[v] = identity(op);
        for (int64_t i = MIN(TERMS, terms - first); i > 0; i--, x += step)
            UNROLL for (int v = 0; v < VECTORS; v++) if (v * LANES < width) sums[v] =
                combine(op, sums[v], load_terms(op, x + v * LANES, width - v * LANES));
        UNROLL for (int v = 0; v < VECTORS; v++) totals[v] = combine(op, totals[v], sums[v]);
    }
}

INLINE void reduce_item(Fold op, const ReduceState *s, float *y, const float *x, int64_t width) {
    enum { BLOCK = VECTORS * LANES };
    int last = s->reduced.type.rank - 1;
    int64_t length = s->reduced.type.dims[last];
    Vec totals[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++) totals[v] = identity(op);
    FOR_EACH_INDEX (index, s->reduced.type.dims, last) {
        const float *row = x + view_offset(&s->reduced, index);
        if (s->along_kept) {
            combine_blocks(op, totals, row, length, s->reduced.strides[last], width);
        } else {
            combine_blocks(op, totals, row, length / BLOCK, BLOCK, BLOCK);
            combine_blocks(op, totals, row + length / BLOCK * BLOCK, 1, 0, length % BLOCK);
        }
    }
    if (s->along_kept) {
        int64_t step = s->kept[1].strides[s->items.rank - 1];
        float results[BLOCK];
        memcpy(results, totals, sizeof results);
        for (int64_t i = 0; i < width; i++)
            y[i * step] = results[i];
        return;
    }
    Vec total = combine(op, combine(op, totals[0], totals[1]), combine(op, totals[2], totals[3]));
    UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) total =
        combine(op, total, swap_lanes(total, distance));
    store_some(y, total, 1);
}

static void run_reduce(const PreparedKernel *prepared, char *const *operands, int part, G_GNUC_UNUSED Worker *worker) {
    const ReduceState *s = prepared->state;
    int last = s->items.rank - 1;
    Range range = range_of_part(type_count(&s->items), prepared->parts, part);
    int64_t item[MAX_RANK], index[MAX_RANK];
    index_of(range.begin, s->items.dims, s->items.rank, item);
    for (int64_t i = range.begin; i < range.end; i++, index_next(item, s->items.dims, s->items.rank)) {
        memcpy(index, item, sizeof index);
        index[last] *= s->along_kept ? VECTORS * LANES : 1;
        const float *x = (const float *)operands[0] + view_offset(&s->kept[0], index);
        float *y = (float *)operands[1] + view_offset(&s->kept[1], index);
        int64_t width = MIN(VECTORS * LANES, s->kept[0].type.dims[last] - index[last]);
        switch (s->op) {
        case SUM: reduce_item(SUM, s, y, x, width); break;
        case GREATEST: reduce_item(GREATEST, s, y, x, width); break;
        case LEAST: reduce_item(LEAST, s, y, x, width); break;
        case INTEGER_SUM: reduce_item(INTEGER_SUM, s, y, x, width); break;
        case INTEGER_GREATEST: reduce_item(INTEGER_GREATEST, s, y, x, width); break;
        case INTEGER_LEAST: reduce_item(INTEGER_LEAST, s, y, x, width); break;
        }
    }
}

static bool prepare_reduce(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const ReduceAttrs *attrs = kernel->op.attrs;
    const View *x = &kernel->operands[0], *y = kernel_result(kernel);
    if ((x->type.dtype != DT_F32 && x->type.dtype != DT_I32) || y->type.dtype != x->type.dtype ||
        type_count(&x->type) == 0 || (attrs->op != OP_ADD && attrs->op != OP_MAX && attrs->op != OP_MIN))
        return false;
    ReduceState s = {{*x, *y},
                     *x,
                     (x->type.dtype == DT_I32 ? INTEGER_SUM : SUM) + (attrs->op == OP_MAX   ? GREATEST
                                                                      : attrs->op == OP_MIN ? LEAST
                                                                                            : SUM)};
    s.kept[0].type = y->type;
    for (int axis = 0; axis < x->type.rank; axis++)
        s.reduced.type.dims[axis] = x->type.dims[axis] / y->type.dims[axis];
    views_simplify(s.kept, 2);
    views_simplify(&s.reduced, 1);
    s.items = s.kept[0].type;
    s.along_kept = s.reduced.strides[s.reduced.type.rank - 1] != 1;
    if (s.along_kept && !is_contiguous(&s.kept[0], -1))
        return false;
    if (s.along_kept)
        s.items.dims[s.items.rank - 1] = ceil_div(s.items.dims[s.items.rank - 1], VECTORS * LANES);
    prepared->parts = parts_for(type_count(&s.items), (double)type_count(&x->type) / 4, threads);
    prepared->state = g_memdup2(&s, sizeof s);
    prepared->run = run_reduce;
    return true;
}

const Codelet ISA(reduce_codelet) = {"reduce", &reduce_primitive, prepare_reduce};
