// Sums, maxima and minima. Vectors run along whichever axis is contiguous: a kept one gives a vector of results at a
// time, and a reduced one is folded across its lanes at the end. Where neither is, or the reduced one is shorter than
// a vector, blocks are first turned so that a kept one is.
#include "ir/ops/reduce.h"

#include "backend/codelets/codelets.h"
#include "backend/codelets/elementwise/plane_copy.h"
#include "ir/ops/window.h"

// A sum is moved to a running total after this many terms, which keeps the rounding error small.
enum { VECTORS = 4, TERMS = 128, VECTOR_BYTES = sizeof(Vec), BLOCK_BYTES = VECTORS * VECTOR_BYTES };

// Vectors of every type are carried as their bits.
typedef double Doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t Longs __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t UnsignedLongs __attribute__((vector_size(VECTOR_BYTES)));
typedef int8_t Bytes __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t UnsignedBytes __attribute__((vector_size(VECTOR_BYTES)));

typedef struct {
    ScalarOp op;
    DType dtype;
    int size;
} Fold;

typedef struct ReduceState ReduceState;
// Computes `count` neighbours along the last kept axis, which take at most BLOCK_BYTES.
typedef void ReduceBlock(const ReduceState *s, char *results, const char *x, int64_t count, char *scratch);

struct ReduceState {
    View kept[2]; // x and y, over the kept axes
    View reduced; // x, over the others
    Type items;   // the kept axes, with the last in blocks
    int64_t block;
    bool along_kept;
    ReduceBlock *reduce_block;
    char identity[VECTOR_BYTES];
};

#define EXTREME(Lanes)                                                          \
    (mask = (IVec)(f.op == OP_MAX ? (Lanes)a > (Lanes)b : (Lanes)a < (Lanes)b), \
     (Vec)(((IVec)a & mask) | ((IVec)b & ~mask)))

INLINE Vec combine(Fold f, Vec a, Vec b) {
    IVec mask;
    bool adds = f.op == OP_ADD;
    switch (f.dtype) {
    case DT_F32: return adds ? a + b : f.op == OP_MAX ? maximum(a, b) : minimum(a, b);
    case DT_F64: // a NaN in b is chosen, and one in a sets every bit
        return adds ? (Vec)((Doubles)a + (Doubles)b)
                    : (Vec)((IVec)EXTREME(Doubles) |
                            (IVec)((Doubles)a != (Doubles)a)); // NOLINT(misc-redundant-expression)
    case DT_I32: return adds ? (Vec)((UVec)a + (UVec)b) : EXTREME(IVec);
    case DT_I64: return adds ? (Vec)((UnsignedLongs)a + (UnsignedLongs)b) : EXTREME(Longs);
    case DT_I8: return EXTREME(Bytes);
    default: return EXTREME(UnsignedBytes);
    }
}

INLINE Vec load_terms(Fold f, Vec identity, const char *x, int64_t bytes) {
    if (bytes >= VECTOR_BYTES)
        return load((const float *)x);
    if (f.size >= 4)
        return choose(lane_numbers() < (int32_t)(bytes / 4), load_some((const float *)x, bytes / 4), identity);
    copy_bytes((char *)&identity, x, bytes);
    return identity;
}

// Combines into `totals` the `terms` blocks of `bytes` that lie `step` apart.
INLINE void combine_blocks(Fold f, Vec identity, Vec *totals, const char *x, int64_t terms, int64_t step,
                           int64_t bytes) {
    for (int64_t first = 0; first < terms; first += TERMS) {
        Vec sums[VECTORS];
        UNROLL for (int v = 0; v < VECTORS; v++) sums[v] = identity;
        for (int64_t i = MIN(TERMS, terms - first); i > 0; i--, x += step)
            UNROLL for (int v = 0; v < VECTORS; v++) if (v * VECTOR_BYTES < bytes) sums[v] =
                combine(f, sums[v], load_terms(f, identity, x + v * VECTOR_BYTES, bytes - v * VECTOR_BYTES));
        UNROLL for (int v = 0; v < VECTORS; v++) totals[v] = combine(f, totals[v], sums[v]);
    }
}

INLINE void reduce_along_kept(Fold f, const ReduceState *s, char *results, const char *x, int64_t count,
                              char *scratch) {
    int last = s->reduced.type.rank - 1;
    int64_t length = s->reduced.type.dims[last], step = s->reduced.strides[last] * f.size;
    int64_t kept_step = s->kept[0].strides[s->items.rank - 1] * f.size, bytes = count * f.size;
    Vec identity = load((const float *)s->identity), totals[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++) totals[v] = identity;
    FOR_EACH_INDEX (index, s->reduced.type.dims, last)
        for (int64_t first = 0; first < length; first += TERMS) {
            const char *row = x + view_offset(&s->reduced, index) * f.size + first * step;
            int64_t terms = MIN(TERMS, length - first);
            bool packs = kept_step != f.size || (f.size < 4 && bytes < BLOCK_BYTES);
            if (packs) // whatever the scratch holds beside the block only reaches lanes that are dropped
                copy_plane(&(Plane){f.size, terms, count, BLOCK_BYTES, f.size, step, kept_step}, scratch, row);
            if (bytes == BLOCK_BYTES || (packs && f.size < 4))
                combine_blocks(f, identity, totals, packs ? scratch : row, terms, packs ? BLOCK_BYTES : step,
                               BLOCK_BYTES);
            else
                combine_blocks(f, identity, totals, packs ? scratch : row, terms, packs ? BLOCK_BYTES : step, bytes);
        }
    memcpy(results, totals, BLOCK_BYTES);
}

// A row is at least a vector long. Its last vector overlaps the one before, which only a sum has to mind.
INLINE Vec fold_row(Fold f, Vec identity, Vec total, const char *row, int64_t bytes) {
    int64_t at = bytes / BLOCK_BYTES * BLOCK_BYTES;
    if (at > 0) {
        Vec totals[VECTORS] = {total, identity, identity, identity};
        combine_blocks(f, identity, totals, row, bytes / BLOCK_BYTES, BLOCK_BYTES, BLOCK_BYTES);
        total = combine(f, combine(f, totals[0], totals[1]), combine(f, totals[2], totals[3]));
    }
    for (; at + VECTOR_BYTES <= bytes; at += VECTOR_BYTES)
        total = combine(f, total, load((const float *)(row + at)));
    if (at == bytes)
        return total;
    IVec rest = (IVec)load((const float *)(row + bytes - VECTOR_BYTES));
    return combine(f, total,
                   (Vec)(f.op == OP_ADD ? rest & (lane_numbers() >= (int32_t)(LANES - (bytes - at) / 4)) : rest));
}

INLINE void reduce_along_rows(Fold f, const ReduceState *s, char *results, const char *x, int64_t count) {
    int last = s->reduced.type.rank - 1;
    int64_t bytes = s->reduced.type.dims[last] * f.size, kept_step = s->kept[0].strides[s->items.rank - 1] * f.size;
    Vec identity = load((const float *)s->identity);
    for (int64_t i = 0; i < count; i++, x += kept_step) {
        Vec total = identity;
        if (last == 0)
            total = fold_row(f, identity, total, x, bytes);
        else
            FOR_EACH_INDEX (index, s->reduced.type.dims, last)
                total = combine(f, total,
                                fold_row(f, identity, identity, x + view_offset(&s->reduced, index) * f.size, bytes));
        UNROLL for (int distance = LANES / 2; distance >= (f.size + 3) / 4; distance /= 2) total =
            combine(f, total, swap_lanes(total, distance));
        UNROLL for (int bits = 16; bits >= 8 * f.size; bits /= 2) total = combine(f, total, (Vec)((UVec)total >> bits));
        memcpy(results + i * f.size, &total, f.size);
    }
}

#define FOLD(name, op, dtype, size)                                                                      \
    static void name(const ReduceState *s, char *results, const char *x, int64_t count, char *scratch) { \
        if (s->along_kept)                                                                               \
            reduce_along_kept((Fold){op, dtype, size}, s, results, x, count, scratch);                   \
        else                                                                                             \
            reduce_along_rows((Fold){op, dtype, size}, s, results, x, count);                            \
    }
#define EXTREMES(suffix, dtype, size) FOLD(max_##suffix, OP_MAX, dtype, size) FOLD(min_##suffix, OP_MIN, dtype, size)
#define FOLDS(suffix, dtype, size) FOLD(sum_##suffix, OP_ADD, dtype, size) EXTREMES(suffix, dtype, size)

FOLDS(f32, DT_F32, 4)
FOLDS(f64, DT_F64, 8)
FOLDS(i32, DT_I32, 4)
FOLDS(i64, DT_I64, 8)
EXTREMES(u8, DT_U8, 1)
EXTREMES(i8, DT_I8, 1)

static ReduceBlock *find_fold(ScalarOp op, DType dtype) {
    static ReduceBlock *const folds[DT_COUNT][3] = {
        [DT_F32] = {max_f32, min_f32, sum_f32},
        [DT_F64] = {max_f64, min_f64, sum_f64},
        [DT_I32] = {max_i32, min_i32, sum_i32},
        [DT_I64] = {max_i64, min_i64, sum_i64},
        [DT_U8] = {max_u8, min_u8},
        [DT_I8] = {max_i8, min_i8},
        [DT_BOOL] = {max_u8, min_u8},
    };
    if (dtype == DT_BOOL && (op == OP_OR || op == OP_AND))
        op = op == OP_OR ? OP_MAX : OP_MIN;
    return op == OP_MAX || op == OP_MIN || op == OP_ADD ? folds[dtype][op == OP_ADD ? 2 : op == OP_MIN] : NULL;
}

static void run_reduce(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const ReduceState *s = prepared->state;
    int last = s->items.rank - 1, size = dtype_size(s->reduced.type.dtype);
    Range range = range_of_part(type_count(&s->items), prepared->parts, part);
    int64_t item[MAX_RANK], x_step = s->kept[0].strides[last], y_step = s->kept[1].strides[last];
    index_of(range.begin, s->items.dims, s->items.rank, item);
    for (int64_t i = range.begin; i < range.end; i++, index_next(item, s->items.dims, s->items.rank)) {
        int64_t further = item[last] * (s->block - 1);
        int64_t count = MIN(s->block, s->kept[0].type.dims[last] - item[last] * s->block);
        char results[BLOCK_BYTES];
        s->reduce_block(s, results, operands[0] + (view_offset(&s->kept[0], item) + further * x_step) * size, count,
                        worker->scratch);
        unpack_plane(operands[1] + (view_offset(&s->kept[1], item) + further * y_step) * size, results, size, 1, count,
                     0, y_step * size);
    }
}

static bool prepare_fold(const Kernel *kernel, ScalarOp op, int threads, PreparedKernel *prepared) {
    enum { LONG_ROW = 1024, CACHE_LINE = 64 };
    const View *x = &kernel->operands[0], *y = kernel_result(kernel);
    DType dtype = x->type.dtype;
    ReduceState s = {{*x, *y}, *x, .reduce_block = find_fold(op, dtype)};
    if (!s.reduce_block || y->type.dtype != dtype || type_count(&x->type) == 0)
        return false;
    int size = dtype_size(dtype);
    for (int at = 0; at < VECTOR_BYTES; at += size)
        scalar_store(dtype, s.identity + at, scalar_op_identity(op, dtype));
    s.kept[0].type = y->type;
    for (int axis = 0; axis < x->type.rank; axis++)
        s.reduced.type.dims[axis] = x->type.dims[axis] / y->type.dims[axis];
    views_simplify(s.kept, 2);
    views_simplify(&s.reduced, 1);
    s.items = s.kept[0].type;
    int last = s.reduced.type.rank - 1;
    s.along_kept = s.reduced.strides[last] != 1 || s.reduced.type.dims[last] * size < VECTOR_BYTES;
    s.block = s.along_kept ? BLOCK_BYTES / size : CLAMP(LONG_ROW / type_count(&s.reduced.type), 1, BLOCK_BYTES / size);
    while (s.along_kept && s.block * size > CACHE_LINE && ceil_div(type_count(&s.items), s.block) < threads)
        s.block /= 2; // each lane sums alone, so the results are the same
    s.items.dims[s.items.rank - 1] = ceil_div(s.items.dims[s.items.rank - 1], s.block);
    prepared->parts = parts_for(type_count(&s.items), (double)type_bytes(&x->type) / 16, threads);
    prepared->scratch_bytes = s.along_kept ? TERMS * BLOCK_BYTES : 0;
    prepared->state = g_memdup2(&s, sizeof s);
    prepared->run = run_reduce;
    return true;
}

static bool prepare_reduce(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    return prepare_fold(kernel, ((const ReduceAttrs *)kernel->op.attrs)->op, threads, prepared);
}

static bool prepare_global_pool(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    return pool_is_global_maximum(kernel->op.attrs, &kernel->operands[0].type) &&
           prepare_fold(kernel, OP_MAX, threads, prepared);
}

const Codelet ISA(reduce_codelet) = {"reduce", &reduce_primitive, prepare_reduce};
const Codelet ISA(global_pool_codelet) = {"reduce", &pool_primitive, prepare_global_pool};
