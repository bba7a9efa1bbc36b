// Ops whose result has a size that depends on the data: NonZero, Compress, Unique and NonMaxSuppression. They choose
// indices in plain C from their inputs' contents; what is then picked out is an ordinary gather.
#include "frontend/ops/common.h"
#include "ir/ops/walk.h"

#include <stdlib.h>
#include <string.h>

// The flat indices of the elements that are not zero, false or "".
static IntList set_elements(Builder *b, const Tensor *x) {
    int64_t total = type_count(&x->type), count = 0, *found = build_alloc(b, total, sizeof(int64_t));
    for (int64_t i = 0; i < total; i++)
        if (x->type.dtype == DT_STRING ? ((const uint32_t *)x->data)[i] != 0 : tensor_double(x, i) != 0)
            found[count++] = i;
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
    for (int64_t i = 0; i < found.count; i++) {
        int64_t rest = found.at[i];
        for (int axis = x->type.rank - 1; axis >= 0; rest /= x->type.dims[axis--])
            ((int64_t *)indices->data)[axis * found.count + i] = rest % x->type.dims[axis];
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

#define THREE_WAY(x, y) (((x) > (y)) - ((x) < (y)))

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
    float low[2], high[2], score;
    int64_t index;
} Candidate;

typedef struct {
    const Tensor *boxes, *scores;
    bool centred; // a box is a centre and a size, rather than two opposite corners
    int64_t limit;
    float max_overlap;
    bool has_min_score;
    float min_score;
} Suppression;

static Candidate read_candidate(const Suppression *s, int64_t example, int64_t index, float score) {
    Candidate box = {.score = score, .index = index};
    for (int axis = 0; axis < 2; axis++) {
        int64_t at = (example * s->boxes->type.dims[1] + index) * 4 + axis;
        float first = (float)tensor_double(s->boxes, at), second = (float)tensor_double(s->boxes, at + 2);
        box.low[axis] = s->centred ? first - second / 2 : MIN(first, second);
        box.high[axis] = s->centred ? first + second / 2 : MAX(first, second);
    }
    return box;
}

static float intersection_over_union(const Candidate *x, const Candidate *y) {
    float shared = 1, x_area = 1, y_area = 1;
    for (int axis = 0; axis < 2; axis++) {
        shared *= fmaxf(MIN(x->high[axis], y->high[axis]) - MAX(x->low[axis], y->low[axis]), 0);
        x_area *= x->high[axis] - x->low[axis];
        y_area *= y->high[axis] - y->low[axis];
    }
    return shared > 0 ? shared / (x_area + y_area - shared) : 0;
}

static int best_first(const void *first, const void *second) {
    const Candidate *x = first, *y = second;
    return x->score != y->score ? THREE_WAY(y->score, x->score) : THREE_WAY(x->index, y->index);
}

// Leaves the boxes that survive for one class of one example at the front of `boxes`, and returns how many they are.
static int64_t suppress(const Suppression *s, int64_t example, int64_t class, Candidate *boxes) {
    const int64_t *dims = s->scores->type.dims;
    int64_t count = 0, kept = 0;
    for (int64_t i = 0; i < dims[2]; i++) {
        float score = (float)tensor_double(s->scores, (example * dims[1] + class) * dims[2] + i);
        if (s->has_min_score ? score > s->min_score : !isnan(score))
            boxes[count++] = read_candidate(s, example, i, score);
    }
    qsort(boxes, count, sizeof *boxes, best_first);
    for (int64_t i = 0; i < count && kept < s->limit; i++) {
        bool covered = false;
        for (int64_t better = 0; better < kept && !covered; better++)
            covered = intersection_over_union(&boxes[better], &boxes[i]) > s->max_overlap;
        if (!covered)
            boxes[kept++] = boxes[i];
    }
    return kept;
}

static void import_suppression(OnnxCall *c) {
    Builder *b = c->b;
    int64_t examples = dim_of(c->in[1], 0), classes = dim_of(c->in[1], 1), count = dim_of(c->in[1], 2);
    with_dims(b, c->in[0], DIMS(examples, count, 4), "boxes");
    Suppression s = {.boxes = input_contents(c, 0),
                     .scores = input_contents(c, 1),
                     .centred = attr_int_within(c, "center_point_box", 0, 0, 1),
                     .limit = input_int(c, 2, 0),
                     .max_overlap = (float)input_float(c, 3, 0),
                     .has_min_score = c->in[4] != NULL,
                     .min_score = (float)input_float(c, 4, 0)};
    onnx_require(c, s.max_overlap >= 0 && s.max_overlap <= 1, "iou_threshold is %g, but must be in [0, 1]",
                 s.max_overlap);
    s.limit = CLAMP(s.limit, 0, count);
    Candidate *boxes = build_alloc(b, count, sizeof(Candidate));
    int64_t *rows = build_alloc(b, examples * classes * s.limit, 3 * sizeof(int64_t)), selected = 0;
    for (int64_t pair = 0; s.limit && pair < examples * classes; pair++) {
        int64_t kept = suppress(&s, pair / classes, pair % classes, boxes);
        for (int64_t i = 0; i < kept; i++)
            memcpy(&rows[3 * selected++], (int64_t[]){pair / classes, pair % classes, boxes[i].index},
                   3 * sizeof *rows);
    }
    c->out[0] = build_reshape(b, build_ints(b, rows, 3 * selected), DIMS(selected, 3));
}

ONNX_OPS({"NonZero", 9, ONNX_LATEST, "X:a!", import_nonzero, 0, ONNX_INTERPRETED | ONNX_NO_GRADIENT},
         {"Compress", 9, ONNX_LATEST, "input:a condition:b1!", import_compress},
         {"Unique", 11, ONNX_LATEST, "X:a!", import_unique, 0, ONNX_INTERPRETED | ONNX_NO_GRADIENT},
         {"NonMaxSuppression", 10, ONNX_LATEST,
          "boxes:f3! scores:f3! max_output_boxes_per_class:i!? iou_threshold:f!? score_threshold:f!?",
          import_suppression, 0, ONNX_INTERPRETED | ONNX_NO_GRADIENT})
