// Ops whose result has a size that depends on the data: NonZero, Compress, Unique and NonMaxSuppression. They choose
// indices in plain C from their inputs' contents; what is then picked out is an ordinary gather.
#include "frontend/ops/common.h"
#include "ir/ops/walk.h"

#include <stdlib.h>
#include <string.h>

// The flat indices of the elements that are not zero, false or "". Conditions are unpredictable, so nothing branches.
static IntList set_elements(Builder *b, const Tensor *x) {
    int64_t total = type_count(&x->type), count = 0, *found = build_alloc(b, total, sizeof(int64_t));
    DType dtype = x->type.dtype;
    for (int64_t i = 0; i < total; i++) {
        found[count] = i;
        count += dtype == DT_BOOL     ? ((const uint8_t *)x->data)[i] != 0
                 : dtype == DT_STRING ? ((const uint32_t *)x->data)[i] != 0
                                      : tensor_double(x, i) != 0;
    }
    return (IntList){count, found};
}

static Tensor *comparable_contents(OnnxCall *c) {
    onnx_require(c, dtype_kind(dtype_of(c->in[0])) != KIND_COMPLEX, "complex elements are not supported");
    return input_contents(c, 0);
}

static void import_nonzero(OnnxCall *c) {
    const Tensor *x = comparable_contents(c);
    IntList found = set_elements(c->b, x);
    Tensor *indices = build_tensor(c->b, DT_I64, DIMS(x->type.rank, found.count));
    int last = x->type.rank - 1;
    int64_t index[MAX_RANK], row_start = 0, row_end = 0;
    for (int64_t i = 0; i < found.count && last >= 0; i++) {
        if (found.at[i] >= row_end) {
            int64_t rest = found.at[i];
            for (int axis = last; axis >= 0; rest /= x->type.dims[axis--])
                index[axis] = rest % x->type.dims[axis];
            row_start = found.at[i] - index[last];
            row_end = row_start + x->type.dims[last];
        }
        index[last] = found.at[i] - row_start;
        for (int axis = 0; axis <= last; axis++)
            ((int64_t *)indices->data)[axis * found.count + i] = index[axis];
    }
    c->out[0] = build_constant(c->b, indices);
}

// The input and the axis to pick along. Without an `axis` attribute, the input is flattened.
static Value *picked_from(OnnxCall *c, int *axis) {
    Value *x = c->in[0];
    *axis = attr_given(c, "axis") ? attr_axis(c, "axis", 0, rank_of(x)) : 0;
    return attr_given(c, "axis") ? x : build_reshape(c->b, x, DIMS(count_of(x)));
}

static void import_compress(OnnxCall *c) {
    int axis = 0;
    Value *x = picked_from(c, &axis);
    IntList kept = set_elements(c->b, input_contents(c, 1));
    onnx_require(c, !kept.count || kept.at[kept.count - 1] < dim_of(x, axis),
                 "the condition selects entry %" PRId64 " of %" PRId64, kept.at[kept.count - 1], dim_of(x, axis));
    c->out[0] = build_take(c->b, x, build_ints(c->b, kept.at, kept.count), axis);
}

// NaN is the largest, and equals itself.
static int compare_elements(DType dtype, const char *first, const char *second) {
    if (dtype == DT_STRING)
        return strcmp(string_text(*(const uint32_t *)first), string_text(*(const uint32_t *)second));
    return scalar_order(dtype, scalar_load(dtype, first), scalar_load(dtype, second));
}

// Compares two rows of a matrix, given their numbers, as words are in a dictionary.
static int compare_rows(const void *first, const void *second, void *data) {
    const Tensor *matrix = data;
    int64_t size = dtype_size(matrix->type.dtype), pitch = matrix->type.dims[1] * size;
    const char *x = (const char *)matrix->data + *(const int64_t *)first * pitch;
    const char *y = (const char *)matrix->data + *(const int64_t *)second * pitch;
    int order = 0;
    for (int64_t at = 0; at < pitch && !order; at += size)
        order = compare_elements(matrix->type.dtype, x + at, y + at);
    return order;
}

static void import_unique(OnnxCall *c) {
    Builder *b = c->b;
    comparable_contents(c);
    int axis = 0;
    Value *x = picked_from(c, &axis);
    Tensor *rows = build_contents(b, flattened(b, build_move_axis(b, x, axis, 0), 1));
    int64_t count = dim_of(x, axis);
    int64_t *order = build_alloc(b, count, 5 * sizeof(int64_t));
    int64_t *first_equal = order + count, *firsts = order + 2 * count;
    int64_t *inverse = order + 3 * count, *counts = order + 4 * count;
    for (int64_t i = 0; i < count; i++)
        order[i] = i;
    g_qsort_with_data(order, (int)count, sizeof *order, (GCompareDataFunc)compare_rows, rows); // stable
    for (int64_t i = 0; i < count; i++)
        first_equal[order[i]] =
            i && !compare_rows(&order[i - 1], &order[i], rows) ? first_equal[order[i - 1]] : order[i];

    // In either order of visiting, a row comes before its repeats.
    bool sorted = attr_int(c, "sorted", 1);
    int64_t distinct = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t row = sorted ? order[i] : i;
        if (first_equal[row] == row)
            firsts[distinct++] = row;
        inverse[row] = first_equal[row] == row ? distinct - 1 : inverse[first_equal[row]];
        counts[inverse[row]]++;
    }
    c->out[1] = build_ints(b, firsts, distinct);
    c->out[2] = build_ints(b, inverse, count);
    c->out[3] = build_ints(b, counts, distinct);
    c->out[0] = build_take(b, x, c->out[1], axis);
}

// Arithmetic is in float, so that an overlap that is exactly at the threshold is seen to be so.
typedef struct {
    float low[2], high[2], area;
} Rectangle;

// So that the compiler tests a box against several with vectors.
enum { SIDE_BY_SIDE = 16 };
typedef struct {
    float low[2][SIDE_BY_SIDE], high[2][SIDE_BY_SIDE], area[SIDE_BY_SIDE];
} Rectangles;

typedef struct {
    float score;
    int64_t index;
} Candidate;

typedef struct {
    const float *boxes, *scores; // of one example, and one of its classes
    int64_t count, limit;
    bool centred; // a box is a centre and a size, rather than two opposite corners
    float max_overlap;
    bool has_min_score;
    float min_score;
    Candidate *heap;  // room for `count`
    Rectangles *kept; // room for `limit`
} Suppression;

static Rectangle read_box(const Suppression *s, int64_t index) {
    Rectangle box = {.area = 1};
    for (int axis = 0; axis < 2; axis++) {
        float first = s->boxes[4 * index + axis], second = s->boxes[4 * index + axis + 2];
        box.low[axis] = s->centred ? first - second / 2 : MIN(first, second);
        box.high[axis] = s->centred ? first + second / 2 : MAX(first, second);
        box.area *= box.high[axis] - box.low[axis];
    }
    return box;
}

static bool any_overlaps_too_much(const Rectangles *x, Rectangle y, float max_overlap) {
    int any = 0;
    for (int i = 0; i < SIDE_BY_SIDE; i++) {
        float height = MIN(x->high[0][i], y.high[0]) - MAX(x->low[0][i], y.low[0]);
        float width = MIN(x->high[1][i], y.high[1]) - MAX(x->low[1][i], y.low[1]), shared = height * width;
        any |= (height > 0) & (width > 0) & (shared / (x->area[i] + y.area - shared) > max_overlap);
    }
    return any;
}

static void keep_box(Rectangles *kept, int64_t count, Rectangle box) {
    Rectangles *last = &kept[count / SIDE_BY_SIDE];
    int64_t i = count % SIDE_BY_SIDE;
    if (i == 0)
        *last = (Rectangles){0}; // empty boxes overlap nothing
    for (int axis = 0; axis < 2; axis++) {
        last->low[axis][i] = box.low[axis];
        last->high[axis][i] = box.high[axis];
    }
    last->area[i] = box.area;
}

static bool is_better(Candidate x, Candidate y) {
    return (x.score > y.score) | ((x.score == y.score) & (x.index < y.index));
}

// Puts a candidate at `place`, or as far below it as it belongs.
static void sink(Candidate *heap, int64_t count, int64_t place, Candidate candidate) {
    for (int64_t child; (child = 2 * place + 1) < count; place = child) {
        child += child + 1 < count && is_better(heap[child + 1], heap[child]);
        if (is_better(candidate, heap[child]))
            break;
        heap[place] = heap[child];
    }
    heap[place] = candidate;
}

// Writes the index of each surviving box to every third of `indices`, and returns how many they are. The candidates
// wait in a heap, since the limit is often reached long before the last.
static int64_t suppress(const Suppression *s, int64_t *indices) {
    int64_t count = 0, kept = 0;
    for (int64_t i = 0; i < s->count; i++) {
        s->heap[count] = (Candidate){s->scores[i], i};
        count += s->has_min_score ? s->scores[i] > s->min_score : !isnan(s->scores[i]);
    }
    for (int64_t i = count / 2; i-- > 0;)
        sink(s->heap, count, i, s->heap[i]);
    while (count-- > 0 && kept < s->limit) {
        Rectangle box = read_box(s, s->heap->index);
        int64_t better = 0;
        while (better < kept && !any_overlaps_too_much(&s->kept[better / SIDE_BY_SIDE], box, s->max_overlap))
            better += SIDE_BY_SIDE;
        if (better >= kept) {
            indices[3 * kept] = s->heap->index;
            keep_box(s->kept, kept++, box);
        }
        sink(s->heap, count, 0, s->heap[count]);
    }
    return kept;
}

static const float *float_contents(OnnxCall *c, int input) {
    Tensor *given = input_contents(c, input);
    return (given->type.dtype == DT_F32 ? given
                                        : build_contents(c->b, build_cast(c->b, build_constant(c->b, given), DT_F32)))
        ->data;
}

static void import_suppression(OnnxCall *c) {
    Builder *b = c->b;
    int64_t examples = dim_of(c->in[1], 0), classes = dim_of(c->in[1], 1), count = dim_of(c->in[1], 2);
    with_dims(b, c->in[0], DIMS(examples, count, 4), "boxes");
    const float *boxes = float_contents(c, 0), *scores = float_contents(c, 1);
    Suppression s = {.count = count,
                     .centred = attr_int_within(c, "center_point_box", 0, 0, 1),
                     .limit = input_int(c, 2, 0),
                     .max_overlap = (float)input_float(c, 3, 0),
                     .has_min_score = c->in[4] != NULL,
                     .min_score = (float)input_float(c, 4, 0)};
    onnx_require(c, s.max_overlap >= 0 && s.max_overlap <= 1, "iou_threshold is %g, but must be in [0, 1]",
                 s.max_overlap);
    s.limit = CLAMP(s.limit, 0, count);
    s.heap = build_alloc(b, count, sizeof(Candidate));
    s.kept = build_alloc(b, ceil_div(s.limit, SIDE_BY_SIDE), sizeof(Rectangles));
    int64_t *rows = build_alloc(b, examples * classes * s.limit, 3 * sizeof(int64_t)), selected = 0;
    for (int64_t pair = 0; s.limit && pair < examples * classes; pair++) {
        s.boxes = boxes + pair / classes * count * 4;
        s.scores = scores + pair * count;
        for (int64_t left = suppress(&s, &rows[3 * selected + 2]); left > 0; left--, selected++) {
            rows[3 * selected] = pair / classes;
            rows[3 * selected + 1] = pair % classes;
        }
    }
    c->out[0] = build_reshape(b, build_ints(b, rows, 3 * selected), DIMS(selected, 3));
}

ONNX_OPS({"NonZero", 9, ONNX_LATEST, "X:a!", import_nonzero, 0, ONNX_INTERPRETED | ONNX_NO_GRADIENT},
         {"Compress", 9, ONNX_LATEST, "input:a condition:b1!", import_compress},
         {"Unique", 11, ONNX_LATEST, "X:a!", import_unique, 0, ONNX_INTERPRETED | ONNX_NO_GRADIENT},
         {"NonMaxSuppression", 10, ONNX_LATEST,
          "boxes:f3! scores:f3! max_output_boxes_per_class:i!? iou_threshold:f!? score_threshold:f!?",
          import_suppression, 0, ONNX_INTERPRETED | ONNX_NO_GRADIENT})
