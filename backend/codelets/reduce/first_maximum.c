// A descending sort that keeps one element, as ArgMax is. A long contiguous line is searched for its maximum. Otherwise
// each lane takes a line, from blocks that are turned if need be.
#include "ir/ops/reduce.h"

#include "backend/codelets/codelets.h"
#include "backend/codelets/elementwise/plane_copy.h"

#include <math.h>

enum { VECTORS = 4, BLOCK = VECTORS * LANES, TERMS = 64, LONG_LINE = 4 * BLOCK, FEWEST_LINES = 8 };

typedef struct {
    View starts[2]; // of the lines of y and x
    int64_t length, step;
} FirstMaximum;

INLINE float largest_of_block(const float *x) {
    Vec top = load(x);
    UNROLL for (int v = 1; v < VECTORS; v++) top = maximum(top, load(x + v * LANES));
    return maximum_of_lanes(top);
}

// The first NaN counts as the largest. A last block that does not fit overlaps the one before it.
static int64_t search_line(const float *x, int64_t length) {
    int64_t at = 0;
    float best = -INFINITY;
    for (int64_t next = 0; next < length && !isnan(best); next += BLOCK) {
        int64_t first = MIN(next, length - BLOCK);
        float top = largest_of_block(x + first);
        if (!(top <= best)) {
            best = top;
            at = first;
        }
    }
    while (x[at] != best && !isnan(x[at]))
        at++;
    return at;
}

// `count` lines begin `apart` elements from one another.
static void search_lines(const FirstMaximum *s, int32_t *found, const float *x, int64_t count, int64_t apart,
                         float *block) {
    Vec best[VECTORS];
    IVec chosen[VECTORS] = {0};
    UNROLL for (int v = 0; v < VECTORS; v++) best[v] = splat(-INFINITY);
    bool packs = apart != 1 || count < BLOCK;
    for (int64_t first = 0; first < s->length; first += TERMS) {
        int64_t end = MIN(first + TERMS, s->length), step = packs ? BLOCK : s->step;
        const float *row = packs ? block : x + first * s->step;
        if (packs) // whatever the block holds beside these lines only reaches lanes that are dropped
            copy_plane(&(Plane){4, end - first, count, 4 * (int64_t)BLOCK, 4, 4 * s->step, 4 * apart}, (char *)block,
                       (const char *)(x + first * s->step));
        for (int64_t i = first; i < end; i++, row += step)
            UNROLL for (int v = 0; v < VECTORS; v++) {
                Vec value = load(row + v * LANES);
                IVec better = ~(value <= best[v]) & ~nan_lanes(best[v]);
                best[v] = choose(better, value, best[v]);
                chosen[v] = (IVec)choose(better, (Vec)((IVec){0} + (int32_t)i), (Vec)chosen[v]);
            }
    }
    memcpy(found, chosen, sizeof chosen);
}

static void run_first_maximum(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const FirstMaximum *s = prepared->state;
    const View *y = &s->starts[0], *x = &s->starts[1];
    int last = y->type.rank - 1;
    Range range = range_of_part(type_count(&y->type), prepared->parts, part);
    for (int64_t first = range.begin, count, index[MAX_RANK]; first < range.end; first += count) {
        index_of(first, y->type.dims, y->type.rank, index);
        count = MIN(BLOCK, MIN(range.end - first, y->type.dims[last] - index[last]));
        const float *lines = (const float *)operands[0] + view_offset(x, index);
        int32_t found[BLOCK];
        if (s->step == 1 && s->length >= LONG_LINE)
            for (int64_t i = 0; i < count; i++)
                found[i] = (int32_t)search_line(lines + i * x->strides[last], s->length);
        else
            search_lines(s, found, lines, count, x->strides[last], worker->scratch);
        int64_t *results = (int64_t *)operands[1] + view_offset(y, index);
        for (int64_t i = 0; i < count; i++)
            results[i * y->strides[last]] = found[i];
    }
}

static bool prepare_first_maximum(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const SortAttrs *attrs = kernel->op.attrs;
    const View *x = &kernel->operands[0];
    if (attrs->count != 1 || !attrs->descending || x->type.dtype != DT_F32 || x->type.dims[attrs->axis] > INT32_MAX)
        return false;
    FirstMaximum s = {{*kernel_result(kernel), *x}, x->type.dims[attrs->axis], x->strides[attrs->axis]};
    s.starts[1].type.dims[attrs->axis] = 1;
    views_simplify(s.starts, 2);
    const Type *lines = &s.starts[0].type;
    if (lines->dims[lines->rank - 1] < FEWEST_LINES && (s.step != 1 || s.length < LONG_LINE))
        return false; // so few lanes would be used that the plain sort is faster
    prepared->parts = parts_for(type_count(lines), (double)type_count(&x->type) / 2, threads);
    prepared->scratch_bytes = sizeof(float) * TERMS * BLOCK;
    prepared->state = g_memdup2(&s, sizeof s);
    prepared->run = run_first_maximum;
    return true;
}

const Codelet ISA(first_maximum_codelet) = {"first_maximum", &sort_primitive, prepare_first_maximum};
