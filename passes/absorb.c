// The absorb pass moves work into a convolution or a matrix product, where it costs nothing at run time: zero padding
// before it, and constant scales and shifts for each channel after it. Inference BatchNorm is such a scale and shift.
//
// New weights are recipes, so the model's own are not read here, and stay as they are for any other reader.
#include "ir/builder.h"
#include "ir/ops/dequantize.h"
#include "passes/match.h"
#include "passes/passes.h"

enum {
    MAX_PAD = 1 << 12,
    MAX_DEPTH = 3, // of biases and reshapes between a product and what it absorbs
};

static Value *absorb_pad(Builder *b, const Node *conv) {
    const Value *padded = conv->inputs[0];
    if (!made_by(padded, &pad_primitive) || !is_number(padded->node->inputs[1], 0))
        return NULL;
    const PadAttrs *pad = padded->node->op.attrs;
    Value *image = padded->node->inputs[0];
    ConvAttrs attrs = *(const ConvAttrs *)conv->op.attrs;
    for (int axis = 0; axis < rank_of(image); axis++) {
        int64_t added = dim_of(padded, axis) - dim_of(image, axis), before = pad->begin.at[axis];
        if (pad->step.at[axis] != 1 || before < 0 || before > added || added > (axis < 2 ? 0 : MAX_PAD))
            return NULL;
        if (axis >= 2) {
            attrs.window.pads_begin.at[axis - 2] += before;
            attrs.window.pads_end.at[axis - 2] += added - before;
        }
    }
    return count_of(image) > 0 ? build_like(b, conv, &attrs, (Value *[]){image, conv->inputs[1]}) : NULL;
}

static bool is_convolution(const Value *value) {
    return made_by(value, &conv_primitive) || made_by(value, &conv_transpose_primitive);
}

// What a bias, a constant shift, or a reshape that keeps the last axis is applied to; NULL for any other value.
static Value *beneath(const Value *value) {
    Value *const *in = value->node->inputs;
    if (made_by(value, &add_bias_primitive))
        return in[1]->is_constant ? in[0] : NULL;
    if (made_by(value, &reshape_primitive))
        return rank_of(value) > 0 && dim_of(value, -1) == dim_of(in[0], -1) ? in[0] : NULL;
    return !is_map(value, OP_ADD) ? NULL : in[1]->is_constant ? in[0] : in[0]->is_constant ? in[1] : NULL;
}

// The axis of `value` that runs over the channels of the product beneath it, or -1 if it has no product to itself.
static int channel_axis(const Value *value) {
    bool only_last_axis = false, only_second_axis = false;
    const Value *below = value;
    for (int depth = 0; below && has_one_reader(below) && depth <= MAX_DEPTH; depth++, below = beneath(below)) {
        if (is_convolution(below))
            return only_last_axis ? -1 : 1;
        if (made_by(below, &matmul_primitive))
            return only_second_axis ? -1 : rank_of(value) - 1;
        only_last_axis |= made_by(below, &reshape_primitive);
        only_second_axis |= made_by(below, &add_bias_primitive);
    }
    return -1;
}

// `x` `op` a vector that runs along `axis`.
static Value *build_along(Builder *b, ScalarOp op, Value *x, Value *vector, int axis) {
    Dims line = dims_filled(rank_of(x), 1);
    line.at[axis] = count_of(vector);
    return build_binary(b, op, x, build_reshape(b, vector, line));
}

// A transposed convolution's weights are [groups x M, channels in a group, kernel...].
static Value *scale_transposed_weights(Builder *b, const Node *conv, ScalarOp op, Value *factors) {
    Value *weights = conv->inputs[1];
    int64_t groups = ((const ConvAttrs *)conv->op.attrs)->groups, channels = dim_of(weights, 1);
    Value *grouped = build_reshape(b, weights, DIMS(groups, dim_of(weights, 0) / groups, channels, -1));
    Value *scaled = build_binary(b, op, grouped, build_reshape(b, factors, DIMS(groups, 1, channels, 1)));
    return build_reshape(b, scaled, dims_of(weights));
}

// A shared or broadcast matrix, such as a tied embedding, may be far too large to store again. Scaled narrow weights
// would have to be stored as floats.
static bool takes_scale(const Value *value) {
    while (beneath(value))
        value = beneath(value);
    const Value *weights = value->node->inputs[1];
    return made_by(weights, &constant_primitive) && count_of(weights) > 0 && dtype_size(dtype_of(weights)) >= 4 &&
           !is_stored_narrow(weights) && (is_convolution(value) || has_one_reader(weights));
}

static Value *scale_product(Builder *b, const Node *product, ScalarOp op, Value *factors) {
    Value *weights = product->inputs[1];
    bool is_matmul = product->op.primitive == &matmul_primitive;
    Value *scaled = product->op.primitive == &conv_transpose_primitive
                        ? scale_transposed_weights(b, product, op, factors)
                        : build_along(b, op, weights, factors, is_matmul ? rank_of(weights) - 1 : 0);
    return build_like(b, product, NULL, (Value *[]){product->inputs[0], scaled});
}

// The constant that `value`, a bias or a sum, adds to `base`, as a vector; NULL if it is not one.
static Value *shift_of(Builder *b, const Value *value, const Value *base, int axis) {
    Value *const *in = value->node->inputs;
    return made_by(value, &add_bias_primitive) ? in[1] : build_axis_vector(b, in[in[0] == base], axis);
}

static Value *build_shift(Builder *b, const Node *like, Value *base, Value *shift, int axis) {
    if (like->op.primitive == &add_bias_primitive)
        return build_like(b, like, NULL, (Value *[]){base, shift});
    return build_along(b, OP_ADD, base, shift, axis);
}

// Rebuilds what channel_axis walked through, with each channel multiplied or divided.
// Recurses at most MAX_DEPTH deep.
static Value *build_scaled(Builder *b, const Value *value, ScalarOp op, Value *factors, int axis) {
    Value *base = beneath(value);
    if (!base)
        return scale_product(b, value->node, op, factors);
    if (made_by(value, &reshape_primitive)) {
        Value *scaled = build_scaled(b, base, op, factors, rank_of(base) - 1);
        return scaled ? build_reshape(b, scaled, dims_of(value)) : NULL;
    }
    Value *shift = shift_of(b, value, base, axis), *scaled = shift ? build_scaled(b, base, op, factors, axis) : NULL;
    return scaled ? build_shift(b, value->node, scaled, build_binary(b, op, shift, factors), axis) : NULL;
}

// A shift joins a convolution as its bias, or an earlier shift.
static bool takes_shift(const Value *value) {
    return is_convolution(value) || (!made_by(value, &reshape_primitive) && beneath(value));
}

static Value *absorb_shift(Builder *b, Value *value, Value *shift, int axis) {
    if (is_convolution(value))
        return build_add_bias(b, value, shift);
    Value *base = beneath(value), *earlier = shift_of(b, value, base, axis);
    return earlier ? build_shift(b, value->node, base, build_add(b, earlier, shift), axis) : NULL;
}

static bool is_shift(ScalarOp op) {
    return op == OP_ADD || op == OP_SUB;
}

// The axis along which the product beneath `value` takes a constant, or -1.
static int absorbing_axis(ScalarOp op, const Value *value) {
    int axis = value->is_constant ? -1 : channel_axis(value);
    return axis >= 0 && (is_shift(op) ? takes_shift(value) : takes_scale(value)) ? axis : -1;
}

static Value *absorb_vector(Builder *b, ScalarOp op, Value *value, Value *vector, int axis) {
    if (is_shift(op))
        return absorb_shift(b, value, op == OP_SUB ? build_unary(b, OP_NEG, vector) : vector, axis);
    return build_scaled(b, value, op, vector, axis);
}

// The same for products whose channels are joined, each of which takes its share.
static int joined_absorbing_axis(ScalarOp op, const Node *concat) {
    int axis = (int)((const ConcatAttrs *)concat->op.attrs)->axis;
    for (int i = 0; i < concat->op.input_count; i++)
        if (absorbing_axis(op, concat->inputs[i]) != axis)
            return -1;
    return axis;
}

static Value *absorb_in_parts(Builder *b, ScalarOp op, const Node *concat, Value *vector, int axis) {
    Value **parts = build_alloc(b, concat->op.input_count, sizeof(Value *));
    for (int64_t i = 0, begin = 0, end; i < concat->op.input_count; i++, begin = end) {
        end = begin + dim_of(concat->inputs[i], axis);
        if (!(parts[i] = absorb_vector(b, op, concat->inputs[i], build_slice_axis(b, vector, 0, begin, end), axis)))
            return NULL;
    }
    return build_like(b, concat, NULL, parts);
}

static Value *absorb_map(Builder *b, ScalarOp op, Value *value, Value *constant) {
    if (!constant->is_constant)
        return NULL;
    bool is_joined = made_by(value, &concat_primitive) && has_one_reader(value);
    int axis = is_joined ? joined_absorbing_axis(op, value->node) : absorbing_axis(op, value);
    Value *vector = axis < 0 ? NULL : build_axis_vector(b, constant, axis);
    if (!vector || !is_moderate(vector, op == OP_DIV ? 0x1p-20 : 0, 0x1p20))
        return NULL;
    return is_joined ? absorb_in_parts(b, op, value->node, vector, axis) : absorb_vector(b, op, value, vector, axis);
}

static Value *absorb_node(Builder *b, Node *node, G_GNUC_UNUSED void *data) {
    if (node->op.primitive == &conv_primitive)
        return absorb_pad(b, node);
    if (node->op.primitive != &map_primitive || !dtype_is_float(dtype_of(node->outputs)))
        return NULL;
    ScalarOp op = ((const MapAttrs *)node->op.attrs)->op;
    if (op != OP_ADD && op != OP_SUB && op != OP_MUL && op != OP_DIV)
        return NULL;
    bool constant_first = (op == OP_ADD || op == OP_MUL) && node->inputs[0]->is_constant;
    return absorb_map(b, op, node->inputs[constant_first], node->inputs[!constant_first]);
}

bool absorb_pass(Graph *graph, G_GNUC_UNUSED const PassOptions *options, GError **error) {
    return graph_rewrite(graph, absorb_node, NULL, REWRITE_FOLD | REWRITE_MERGE, error);
}
