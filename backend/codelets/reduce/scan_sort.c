// Work that runs along each line of a tensor in order, and so gains from threads and tight loops but not from
// vectors: scans, sorting, and products.
#include "backend/codelets/codelets.h"
#include "ir/ops/reduce.h"

#include <math.h>

enum { RUN = 16 };

typedef struct Line Line;
typedef void LineFunction(const Line *line, char *y, const char *x, void *scratch);

struct Line {
    View starts[2]; // of the lines of y and x
    int64_t length, kept;
    int64_t x_step, y_step; // in elements
    bool descending;
    LineFunction *function;
};

static void run_lines(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const Line *line = prepared->state;
    const View *y = &line->starts[0], *x = &line->starts[1];
    int y_size = dtype_size(y->type.dtype), x_size = dtype_size(x->type.dtype);
    Range range = range_of_part(type_count(&y->type), prepared->parts, part);
    int64_t index[MAX_RANK];
    index_of(range.begin, y->type.dims, y->type.rank, index);
    for (int64_t i = range.begin; i < range.end; i++, index_next(index, y->type.dims, y->type.rank))
        line->function(line, operands[1] + view_offset(y, index) * y_size, operands[0] + view_offset(x, index) * x_size,
                       worker->scratch);
}

static bool prepare_lines(const Kernel *kernel, int axis, LineFunction *function, int cycles, int threads,
                          PreparedKernel *prepared) {
    const View *x = &kernel->operands[0], *y = kernel_result(kernel);
    if (!function || type_count(&x->type) == 0)
        return false;
    Line *line = prepared->state = g_new(Line, 1);
    *line = (Line){{*y, *x},         x->type.dims[axis], y->type.dims[axis],
                   x->strides[axis], y->strides[axis],   .function = function};
    line->starts[0].type.dims[axis] = line->starts[1].type.dims[axis] = 1;
    views_simplify(line->starts, 2);
    prepared->parts = parts_for(type_count(&line->starts[0].type), cycles * (double)type_count(&x->type), threads);
    prepared->run = run_lines;
    return true;
}

// A scan stores every running total, and a reduction the last. Sums of integers are unsigned, so that they wrap.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types
#define FOLD(name, Element, Total, formula)                                                   \
    static void name(const Line *line, char *y, const char *x, G_GNUC_UNUSED void *scratch) { \
        int64_t x_step = line->x_step, y_step = line->kept > 1 ? line->y_step : 0;            \
        Total total = *(const Element *)x;                                                    \
        *(Element *)y = (Element)total;                                                       \
        for (int64_t i = 1, length = line->length; i < length; i++) {                         \
            Element value = ((const Element *)x)[i * x_step];                                 \
            total = (formula);                                                                \
            ((Element *)y)[i * y_step] = (Element)total;                                      \
        }                                                                                     \
    }
// NOLINTEND(bugprone-macro-parentheses)

FOLD(sum_f32, float, double, total + value)
FOLD(sum_f64, double, double, total + value)
FOLD(product_f32, float, double, (total) * (value))
FOLD(product_f64, double, double, (total) * (value))
FOLD(product_32, uint32_t, uint32_t, (total) * (value))
FOLD(product_64, uint64_t, uint64_t, (total) * (value))
FOLD(sum_32, uint32_t, uint32_t, total + value)
FOLD(sum_64, uint64_t, uint64_t, total + value)

static LineFunction *const folds[SCALAR_OP_COUNT][DT_F64 + 1] = {
    [OP_ADD] = {[DT_F32] = sum_f32, [DT_I32] = sum_32, [DT_I64] = sum_64, [DT_F64] = sum_f64},
    [OP_MUL] = {[DT_F32] = product_f32, [DT_I32] = product_32, [DT_I64] = product_64, [DT_F64] = product_f64},
};

static LineFunction *find_fold(const Kernel *kernel, ScalarOp op) {
    DType dtype = kernel->operands[0].type.dtype;
    return dtype <= DT_F64 && kernel_result(kernel)->type.dtype == dtype ? folds[op][dtype] : NULL;
}

static bool prepare_scan(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const ScanAttrs *attrs = kernel->op.attrs;
    return prepare_lines(kernel, (int)attrs->axis, find_fold(kernel, attrs->op), 3, threads, prepared);
}

// Several axes make one line if each continues the next in memory.
static bool prepare_line_reduce(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const ReduceAttrs *attrs = kernel->op.attrs;
    if (attrs->axes.count == 0)
        return false;
    View views[] = {kernel->operands[0], kernel->operands[1]}, terms = views[0];
    for (int axis = 0; axis < terms.type.rank; axis++)
        terms.type.dims[axis] = views[1].type.dims[axis] == 1 ? terms.type.dims[axis] : 1;
    views_simplify(&terms, 1);
    int axis = (int)attrs->axes.at[0];
    views[0].type = views[1].type;
    views[0].type.dtype = terms.type.dtype;
    views[0].type.dims[axis] = terms.type.dims[0];
    views[0].strides[axis] = terms.strides[0];
    return terms.type.rank == 1 &&
           prepare_lines(&(Kernel){kernel->op, views}, axis, find_fold(kernel, attrs->op), 2, threads, prepared);
}

// A number's place in the order. -0 counts as 0.
INLINE uint32_t place_of_f32(float value) {
    uint32_t bits;
    value += 0;
    memcpy(&bits, &value, sizeof bits);
    return (bits ^ (-(bits >> 31) | 1U << 31)) | -(uint32_t)(isnan(value) != 0);
}

INLINE uint64_t place_of_f64(double value) {
    uint64_t bits;
    value += 0;
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? UINT64_MAX : bits >> 63 ? ~bits : bits | 1ULL << 63;
}

INLINE uint32_t place_of_i32(int32_t value) {
    return (uint32_t)value ^ 1U << 31;
}

INLINE uint64_t place_of_i64(int64_t value) {
    return (uint64_t)value ^ 1ULL << 63;
}

#define place_of_i8 place_of_i32
#define place_of_u8 place_of_i32

// A key is a number's place above its index: so all keys differ, and sorting them is stable. The first `kept` so far
// wait in a max-heap, whose top turns most of the others away, a run at a time where they are contiguous.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types
#define SORT(suffix, Element, Place, Key)                                                          \
    INLINE Key key_##suffix(const Line *line, const char *x, int64_t i) {                          \
        Place place = place_of_##suffix(((const Element *)x)[i * line->x_step]);                   \
        return (Key)(line->descending ? ~place : place) << 8 * sizeof(Place) | (Key)i;             \
    }                                                                                              \
    INLINE bool any_before_##suffix(const Line *line, const Element *x, Key key) {                 \
        Place flip = -(Place)line->descending, bar = (Place)(key >> 8 * sizeof(Place)), found = 0; \
        for (int i = 0; i < RUN; i++)                                                              \
            found |= (place_of_##suffix(x[i]) ^ flip) < bar;                                       \
        return found;                                                                              \
    }                                                                                              \
    /* Puts `key` into the heap, starting from an empty place at `at`. */                          \
    static void sift_down_##suffix(Key *heap, int64_t count, int64_t at, Key key) {                \
        for (int64_t child; (child = 2 * at + 1) < count; at = child) {                            \
            child += child + 1 < count && heap[child + 1] > heap[child];                           \
            if (heap[child] < key)                                                                 \
                break;                                                                             \
            heap[at] = heap[child];                                                                \
        }                                                                                          \
        heap[at] = key;                                                                            \
    }                                                                                              \
    static void sort_##suffix(const Line *line, char *y, const char *x, void *scratch) {           \
        Key *heap = scratch;                                                                       \
        int64_t kept = line->kept;                                                                 \
        for (int64_t i = kept; i-- > 0;)                                                           \
            sift_down_##suffix(heap, kept, i, key_##suffix(line, x, i));                           \
        for (int64_t first = kept; first < line->length; first += RUN) {                           \
            int64_t end = MIN(first + RUN, line->length);                                          \
            if (line->x_step == 1 && end - first == RUN &&                                         \
                !any_before_##suffix(line, (const Element *)x + first, heap[0]))                   \
                continue;                                                                          \
            for (int64_t i = first; i < end; i++) {                                                \
                Key key = key_##suffix(line, x, i);                                                \
                if (key < heap[0])                                                                 \
                    sift_down_##suffix(heap, kept, 0, key);                                        \
            }                                                                                      \
        }                                                                                          \
        while (kept-- > 0) {                                                                       \
            ((int64_t *)y)[kept * line->y_step] = (uint32_t)heap[0];                               \
            sift_down_##suffix(heap, kept, 0, heap[kept]);                                         \
        }                                                                                          \
    }
// NOLINTEND(bugprone-macro-parentheses)

SORT(f32, float, uint32_t, uint64_t)
SORT(i8, int8_t, uint32_t, uint64_t)
SORT(u8, uint8_t, uint32_t, uint64_t)
SORT(i32, int32_t, uint32_t, uint64_t)
SORT(f64, double, uint64_t, __uint128_t)
SORT(i64, int64_t, uint64_t, __uint128_t)

static LineFunction *const sorts[] = {[DT_F32] = sort_f32, [DT_I8] = sort_i8,   [DT_U8] = sort_u8,
                                      [DT_I32] = sort_i32, [DT_I64] = sort_i64, [DT_F64] = sort_f64};

static bool prepare_sort(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const SortAttrs *attrs = kernel->op.attrs;
    const Type *x = &kernel->operands[0].type;
    if (x->dtype >= G_N_ELEMENTS(sorts) || x->dims[attrs->axis] > UINT32_MAX ||
        !prepare_lines(kernel, (int)attrs->axis, sorts[x->dtype], 20, threads, prepared))
        return false;
    ((Line *)prepared->state)->descending = attrs->descending;
    prepared->scratch_bytes = attrs->count * 2 * MAX(dtype_size(x->dtype), 4);
    return true;
}

const Codelet ISA(scan_codelet) = {"scan", &scan_primitive, prepare_scan};
const Codelet ISA(line_reduce_codelet) = {"line_reduce", &reduce_primitive, prepare_line_reduce};
const Codelet ISA(sort_codelet) = {"sort", &sort_primitive, prepare_sort};
