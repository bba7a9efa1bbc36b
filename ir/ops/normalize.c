// Softmax and normalisation. Each reads a line for its statistics, and then writes it, so both may run in place.
#include "ir/ops.h"
#include "ir/ops/common.h"
#include "ir/ops/map.h"
#include "ir/ops/reduce.h"
#include "ir/ops/views.h"
#include "ir/ops/walk.h"

#include <math.h>

static double row_get(Row row, int64_t i) {
    const char *element = row_from(row, i).data;
    return row.dtype == DT_F32 ? load_f32(element) : scalar_load(row.dtype, element).f;
}

static void row_set(Row row, int64_t i, double value) {
    row_store(row_from(row, i), 1, &(Scalar){.f = value});
}

static Row first_line(const View *view, int axis) {
    return (Row){view->type.dtype, view->data, view_steps(view).at[axis]};
}

static Row moved(Row row, int64_t offset) {
    row.data += offset;
    return row;
}

// ---- softmax

static int softmax_axis(const Op *op) {
    return (int)((const SoftmaxAttrs *)op->attrs)->axis;
}

static bool softmax_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    outputs[0] = inputs[0];
    return expect_kind(&inputs[0], KIND_FLOAT, "the input", error) &&
           expect_axis(((const SoftmaxAttrs *)op->attrs)->axis, inputs[0].rank, error);
}

static void softmax_line(Row x, Row y, int64_t length, bool logarithm) {
    double largest = -INFINITY, sum = 0;
    for (int64_t i = 0; i < length; i++)
        largest = fmax(largest, row_get(x, i));
    for (int64_t i = 0; i < length; i++)
        sum += exp(row_get(x, i) - largest);
    double log_sum = log(sum);
    for (int64_t i = 0; i < length; i++) {
        double shifted = row_get(x, i) - largest;
        row_set(y, i, logarithm ? shifted - log_sum : exp(shifted) / sum);
    }
}

static bool softmax_evaluate(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    int axis = softmax_axis(op);
    Row x = first_line(&inputs[0], axis), y = first_line(&outputs[0], axis);
    Walk lines = walk_lines(&inputs[0], &outputs[0], axis);
    for (Cursor at = walk_start(&lines); at.more; walk_next(&lines, &at))
        softmax_line(moved(x, at.offset[0]), moved(y, at.offset[1]), inputs[0].type.dims[axis],
                     ((const SoftmaxAttrs *)op->attrs)->log);
    return true;
}

static Box softmax_region(const Node *node, G_GNUC_UNUSED int input, const Box *region) {
    return box_across(whole_output(node), region, DIMS(softmax_axis(&node->op)));
}

static Dims softmax_grain(const Node *node) {
    return grain_keeping(node, DIMS(softmax_axis(&node->op)));
}

static Value *softmax_gradient(Builder *b, Node *node, Value *const *output_grads, G_GNUC_UNUSED int input) {
    const SoftmaxAttrs *softmax = node->op.attrs;
    Value *g = output_grads[0], *y = &node->outputs[0];
    Dims axes = DIMS(softmax->axis);
    if (softmax->log)
        return build_sub(b, g, build_mul(b, build_unary(b, OP_EXP, y), build_reduce(b, OP_ADD, g, axes)));
    return build_mul(b, y, build_sub(b, g, build_reduce(b, OP_ADD, build_mul(b, g, y), axes)));
}

static int softmax_inplace(G_GNUC_UNUSED const Node *node, InplaceVariant *variants) {
    variants[0] = (InplaceVariant){"SoftmaxInplace", 0, 0, INPLACE_PRIORITY};
    return 1;
}

static int softmax_row_axis(const Node *node) {
    return softmax_axis(&node->op);
}

static int softmax_inner_axis(const Node *node, G_GNUC_UNUSED int operand) {
    return softmax_axis(&node->op);
}

static Value *softmax_decompose(Builder *b, const Node *node) {
    const SoftmaxAttrs *softmax = node->op.attrs;
    Dims axes = DIMS(softmax->axis);
    Value *x = build_widened(b, node->inputs[0]);
    Value *shifted = build_sub(b, x, build_reduce(b, OP_MAX, x, axes)), *powers = build_unary(b, OP_EXP, shifted);
    Value *sum = build_reduce(b, OP_ADD, powers, axes);
    Value *y = softmax->log ? build_sub(b, shifted, build_unary(b, OP_LOG, sum)) : build_div(b, powers, sum);
    return build_cast(b, y, dtype_of(node->outputs));
}

// Maximum, subtract, exponentiate, sum and scale.
static OpWork softmax_work(G_GNUC_UNUSED const Op *op, G_GNUC_UNUSED const View *inputs,
                           G_GNUC_UNUSED const View *outputs) {
    return (OpWork){.operations = 5, .dearest = OP_EXP};
}

const Primitive softmax_primitive = {
    .name = "softmax",
    .attrs_size = sizeof(SoftmaxAttrs),
    .fields = (const Field[]){FIELD(SoftmaxAttrs, axis, INT), FIELD(SoftmaxAttrs, log, BOOL), {0}},
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = softmax_infer,
    .evaluate = softmax_evaluate,
    .gradient = softmax_gradient,
    .reads = softmax_region,
    .affects = softmax_region,
    .grain = softmax_grain,
    .inplace = softmax_inplace,
    .inner_axis = softmax_inner_axis,
    .row_axis = softmax_row_axis,
    .decompose = softmax_decompose,
    .work = softmax_work,
};

Value *build_softmax(Builder *b, Value *x, int axis, bool log) {
    SoftmaxAttrs softmax = {checked_axis(b, axis, rank_of(x)), log};
    return BUILD(b, &softmax_primitive, &softmax, x);
}

// ---- normalize

enum { DATA, SCALE, BIAS };

static bool normalize_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const Type *x = &inputs[DATA];
    outputs[0] = *x;
    if (!expect_kind(x, KIND_FLOAT, "the input", error) || !expect_rank(x, 1, MAX_RANK, "the input", error))
        return false;
    for (int i = SCALE; i < op->input_count; i++)
        if (!expect_type(&inputs[i], x->dtype, DIMS(x->dims[x->rank - 1]), i == SCALE ? "the scale" : "the bias",
                         error))
            return false;
    return true;
}

// A scale or bias that is not given has no data.
static void normalize_line(const NormalizeAttrs *normalize, Row x, Row scale, Row bias, Row y, int64_t length) {
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < length && !normalize->rms; i++)
        sum += row_get(x, i);
    double mean = sum / (double)length;
    for (int64_t i = 0; i < length; i++) {
        double deviation = row_get(x, i) - mean;
        squares += deviation * deviation;
    }
    double spread = sqrt(squares / (double)length + normalize->epsilon);
    for (int64_t i = 0; i < length; i++) {
        double scaled = (row_get(x, i) - mean) / spread * (scale.data ? row_get(scale, i) : 1);
        row_set(y, i, bias.data ? scaled + row_get(bias, i) : scaled);
    }
}

static bool normalize_evaluate(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    int axis = inputs[DATA].type.rank - 1;
    Row x = first_line(&inputs[DATA], axis), y = first_line(&outputs[0], axis);
    Row scale = op->input_count > SCALE ? first_line(&inputs[SCALE], 0) : (Row){0};
    Row bias = op->input_count > BIAS ? first_line(&inputs[BIAS], 0) : (Row){0};
    Walk lines = walk_lines(&inputs[DATA], &outputs[0], axis);
    for (Cursor at = walk_start(&lines); at.more; walk_next(&lines, &at))
        normalize_line(op->attrs, moved(x, at.offset[0]), scale, bias, moved(y, at.offset[1]),
                       inputs[DATA].type.dims[axis]);
    return true;
}

static int last_axis(const Node *node) {
    return rank_of(&node->outputs[0]) - 1;
}

static Box normalize_reads(const Node *node, int input, const Box *output) {
    Box whole = whole_input(node, input);
    return input == DATA ? box_across(whole, output, DIMS(last_axis(node))) : whole;
}

static Box normalize_affects(const Node *node, int input, const Box *region) {
    if (input == DATA)
        return normalize_reads(node, input, region);
    Box box = whole_output(node);
    box_narrow(&box, last_axis(node), box_span(region, 0));
    return box;
}

static Dims normalize_grain(const Node *node) {
    return grain_keeping(node, DIMS(last_axis(node)));
}

static Value *centre(Builder *b, const NormalizeAttrs *normalize, Value *x) {
    return normalize->rms ? x : build_sub(b, x, build_mean(b, x, DIMS(-1)));
}

static Value *spread_of(Builder *b, const NormalizeAttrs *normalize, Value *centred) {
    Value *variance = build_mean(b, build_mul(b, centred, centred), DIMS(-1));
    return build_unary(b, OP_SQRT, build_binary_number(b, OP_ADD, variance, normalize->epsilon));
}

// With u = (x - mean) / spread and h = g * scale: dx = (h - mean(h) - u * mean(h * u)) / spread.
static Value *normalize_gradient(Builder *b, Node *node, Value *const *output_grads, int input) {
    const NormalizeAttrs *normalize = node->op.attrs;
    const Value *wanted = node->inputs[input];
    if (input == BIAS)
        return build_sum_to(b, output_grads[0], dims_of(wanted));
    Dims axes = DIMS(-1);
    Value *g = build_widened(b, output_grads[0]), *x = build_widened(b, node->inputs[DATA]);
    Value *centred = centre(b, normalize, x), *spread = spread_of(b, normalize, centred);
    Value *reciprocal = build_div(b, build_number(b, spread, 1), spread), *u = build_mul(b, centred, reciprocal);
    if (input == SCALE)
        return build_cast(b, build_sum_to(b, build_mul(b, g, u), dims_of(wanted)), dtype_of(wanted));
    Value *h = node->op.input_count > SCALE ? build_mul(b, g, build_widened(b, node->inputs[SCALE])) : g;
    Value *along_u = build_mul(b, u, build_mean(b, build_mul(b, h, u), axes));
    Value *h_centred = centre(b, normalize, h);
    return build_cast(b, build_mul(b, build_sub(b, h_centred, along_u), reciprocal), dtype_of(wanted));
}

static int normalize_inplace(G_GNUC_UNUSED const Node *node, InplaceVariant *variants) {
    variants[0] = (InplaceVariant){"NormalizeInplace", DATA, 0, INPLACE_PRIORITY};
    return 1;
}

static int normalize_inner_axis(const Node *node, int operand) {
    return operand == DATA || operand == node->op.input_count ? last_axis(node) : 0;
}

static Value *normalize_decompose(Builder *b, const Node *node) {
    Value *centred = centre(b, node->op.attrs, build_widened(b, node->inputs[DATA]));
    Value *y = build_div(b, centred, spread_of(b, node->op.attrs, centred));
    if (node->op.input_count > SCALE)
        y = build_mul(b, y, build_widened(b, node->inputs[SCALE]));
    if (node->op.input_count > BIAS)
        y = build_add(b, y, build_widened(b, node->inputs[BIAS]));
    return build_cast(b, y, dtype_of(node->outputs));
}

// Sum, subtract, square and sum, and then one operation for each input.
static OpWork normalize_work(const Op *op, G_GNUC_UNUSED const View *inputs, G_GNUC_UNUSED const View *outputs) {
    return (OpWork){.operations = 4 + op->input_count};
}

const Primitive normalize_primitive = {
    .name = "normalize",
    .attrs_size = sizeof(NormalizeAttrs),
    .fields = (const Field[]){FIELD(NormalizeAttrs, epsilon, FLOAT), FIELD(NormalizeAttrs, rms, BOOL), {0}},
    .min_inputs = 1,
    .max_inputs = 3,
    .infer = normalize_infer,
    .evaluate = normalize_evaluate,
    .gradient = normalize_gradient,
    .reads = normalize_reads,
    .affects = normalize_affects,
    .grain = normalize_grain,
    .inplace = normalize_inplace,
    .inner_axis = normalize_inner_axis,
    .row_axis = last_axis,
    .decompose = normalize_decompose,
    .work = normalize_work,
};

Value *build_normalize(Builder *b, Value *x, Value *scale, Value *bias, double epsilon, bool rms) {
    if (bias && !scale)
        scale = build_filled(b, &bias->type, 1);
    NormalizeAttrs normalize = {epsilon, rms};
    return build_one(b, &normalize_primitive, &normalize, 1 + (scale != NULL) + (bias != NULL),
                     (Value *[]){x, scale, bias});
}
