// Moves work across a convolution, to the side on which there is less of it.
#include "ir/constant.h"
#include "ir/ops/dequantize.h"
#include "passes/match.h"

// Weights that can be cut or reordered as they are packed.
static bool has_plain_weights(const Node *conv) {
    const Value *weights = conv->inputs[1];
    return weights->is_constant && count_of(weights) > 0 && dtype_of(weights) == DT_F32 && !is_stored_narrow(weights) &&
           ((const ConvAttrs *)conv->op.attrs)->groups == 1;
}

// Whether the windows of `small` tile `large` exactly.
static bool windows_tile(const Window *window, const Value *small, const Value *large) {
    for (int axis = 0; axis < window->kernel.count; axis++)
        if (window->kernel.at[axis] != window->strides.at[axis] || window->dilations.at[axis] != 1 ||
            window->pads_begin.at[axis] != 0 ||
            dim_of(small, 2 + axis) * window->kernel.at[axis] != dim_of(large, 2 + axis))
            return false;
    return true;
}

static Value *build_pointwise(Builder *b, const Node *like, Value *x, Value *weights) {
    Dims ones = dims_filled(rank_of(x) - 2, 1), zeros = dims_filled(ones.count, 0);
    ConvAttrs attrs = {{ones, ones, ones, zeros, zeros, type_spatial_dims(&x->type)}, 1};
    Value *y = build_named(BUILD(b, &conv_primitive, &attrs, x, weights), like->display);
    y->node->exact |= like->exact;
    return y;
}

// ---- Resizing is linear and treats all channels alike, so a pointwise convolution may come before it, where there are
// fewer pixels. Feature pyramids and segmentation heads concatenate enlarged maps just to feed one.

// Whether the convolution saves more than the resizing of its `columns` can cost.
static bool is_worth_enlarging_later(const Value *part, int64_t columns) {
    enum { FEWEST_CHANNELS = 32 };
    if (!made_by(part, &resample_primitive) || !has_one_reader(part))
        return false;
    const ResampleAttrs *attrs = part->node->op.attrs;
    return attrs->axes.count > 0 && attrs->axes.at[0] >= 2 && count_of(part) >= 2 * count_of(part->node->inputs[0]) &&
           dim_of(part, 1) >= MIN(columns, FEWEST_CHANNELS);
}

static Value *build_enlarged(Builder *b, const Node *resample, Value *x) {
    Value **inputs = build_alloc(b, resample->op.input_count, sizeof(Value *));
    for (int i = 0; i < resample->op.input_count; i++)
        inputs[i] = i ? resample->inputs[i] : x;
    return build_like(b, resample, NULL, inputs);
}

static Value *convolve_before_enlarging(Builder *b, Node *conv) {
    Value *x = conv->inputs[0], *weights = conv->inputs[1];
    const Window *window = &((const ConvAttrs *)conv->op.attrs)->window;
    if (conv->exact || !has_plain_weights(conv) || dims_product(window->kernel) != 1 ||
        !windows_tile(window, conv->outputs, x))
        return NULL;
    bool is_joined =
        made_by(x, &concat_primitive) && has_one_reader(x) && ((const ConcatAttrs *)x->node->op.attrs)->axis == 1;
    Value **parts = is_joined ? x->node->inputs : &x;
    int count = is_joined ? x->node->op.input_count : 1, moved = 0;
    for (int i = 0; i < count; i++)
        moved += is_worth_enlarging_later(parts[i], dim_of(weights, 0));
    if (moved == 0)
        return NULL;

    // The other parts stay together, and come last, so that their convolution takes the rest as its residual.
    Value **kept = build_alloc(b, count, sizeof(Value *)), **kept_weights = build_alloc(b, count, sizeof(Value *));
    Value *sum = NULL;
    int64_t channel = 0;
    for (int i = 0, next = 0; i < count; channel += dim_of(parts[i++], 1)) {
        Value *own = build_slice_axis(b, weights, 1, channel, channel + dim_of(parts[i], 1));
        if (!is_worth_enlarging_later(parts[i], dim_of(weights, 0))) {
            kept[next] = parts[i];
            kept_weights[next++] = own;
            continue;
        }
        Value *term = build_enlarged(b, parts[i]->node, build_pointwise(b, conv, parts[i]->node->inputs[0], own));
        sum = sum ? build_add(b, sum, term) : term;
    }
    if (moved == count)
        return sum;
    Value *rest = build_pointwise(b, conv, build_concat(b, kept, count - moved, 1),
                                  build_concat(b, kept_weights, count - moved, 1));
    return build_add(b, rest, sum);
}

// ---- A wide dilation puts many taps in the padding, as in the pyramid of a segmentation head. Each tap is then a
// pointwise convolution of the pixels that it does reach.

// The outputs at which a tap lies in the image, and in `inputs` the pixels that they read.
static Box reach_of_tap(const Node *conv, const int64_t *tap, Box *inputs) {
    const Window *window = &((const ConvAttrs *)conv->op.attrs)->window;
    Box outputs = box_whole(&conv->outputs->type);
    *inputs = box_whole(&conv->inputs[0]->type);
    for (int i = 0, axis = 2; i < window->kernel.count; i++, axis++) {
        int64_t shift = tap[i] * window->dilations.at[i] - window->pads_begin.at[i];
        outputs.begin[axis] = MAX(-shift, 0);
        outputs.end[axis] = MAX(MIN(outputs.end[axis], inputs->end[axis] - shift), outputs.begin[axis]);
        inputs->begin[axis] = outputs.begin[axis] + shift;
        inputs->end[axis] = outputs.end[axis] + shift;
    }
    return outputs;
}

static bool is_mostly_padding(const Node *conv) {
    enum { FEWEST_CHANNELS = 128, MOST_TAPS = 9 }; // which repay adding up the taps' results
    const Window *window = &((const ConvAttrs *)conv->op.attrs)->window;
    int64_t taps = dims_product(window->kernel);
    if (conv->exact || !has_plain_weights(conv) || dim_of(conv->inputs[0], 1) < FEWEST_CHANNELS || taps > MOST_TAPS ||
        dims_product(window->strides) > 1 || dims_product(window->dilations) == 1)
        return false;
    double reached = 0;
    Box inputs;
    FOR_EACH_INDEX (tap, window->kernel.at, window->kernel.count)
        reached += (double)dims_product(box_dims((Box[]){reach_of_tap(conv, tap, &inputs)}));
    return reached > 0 && reached < 0.55 * (double)taps * (double)count_of(conv->outputs);
}

static Value *convolve_tap_by_tap(Builder *b, Node *conv) {
    const Window *window = &((const ConvAttrs *)conv->op.attrs)->window;
    Value *sum = NULL;
    FOR_EACH_INDEX (tap, window->kernel.at, window->kernel.count) {
        Box inputs, outputs = reach_of_tap(conv, tap, &inputs);
        if (dims_product(box_dims(&outputs)) == 0)
            continue;
        Value *x = conv->inputs[0], *weights = conv->inputs[1];
        Dims before = dims_filled(outputs.rank, 0), after = before;
        for (int axis = 2; axis < outputs.rank; axis++) {
            x = build_slice_axis(b, x, axis, inputs.begin[axis], inputs.end[axis]);
            weights = build_slice_axis(b, weights, axis, tap[axis - 2], tap[axis - 2] + 1);
            before.at[axis] = outputs.begin[axis];
            after.at[axis] = dim_of(conv->outputs, axis) - outputs.end[axis];
        }
        Value *term = build_pad(b, build_pointwise(b, conv, x, weights), before, after, NULL);
        sum = sum ? build_add(b, sum, term) : term;
    }
    return sum;
}

// A squeeze-and-excitation gate has a number for each channel. Where a convolution's weights are far fewer than the
// gated image, it is cheaper to gate those, though they must then be packed in each run.
static Value *gate_the_weights(Builder *b, Node *conv) {
    enum { PACKING_COST = 16 }; // of a weight, in elements of a chain
    Value *gated = conv->inputs[0], *weights = conv->inputs[1];
    if (!is_map(gated, OP_MUL) || !has_one_reader(gated) || dim_of(gated, 0) != 1 || conv->exact ||
        !has_plain_weights(conv) || count_of(weights) * PACKING_COST > count_of(gated))
        return NULL;
    for (int side = 0; side < 2; side++) {
        Value *gate = unbroadcast(gated->node->inputs[side]);
        if (rank_of(gate) == rank_of(gated) && count_of(gate) == dim_of(gated, 1) && count_of(gate) == dim_of(gate, 1))
            return build_like(b, conv, NULL, (Value *[]){gated->node->inputs[!side], build_mul(b, weights, gate)});
    }
    return NULL;
}

// Where its windows do not overlap, a transposed convolution is a pointwise one with a channel for each tap, and a
// shuffle. That reads the input once, and not once for each tap, which matters when there are few results.
static Value *transposed_as_pointwise(Builder *b, Node *conv) {
    enum { FEW_COLUMNS = 8 };
    Value *x = conv->inputs[0], *weights = conv->inputs[1];
    const Window *window = &((const ConvAttrs *)conv->op.attrs)->window;
    int axes = window->kernel.count;
    if (!has_plain_weights(conv) || dim_of(weights, 1) >= FEW_COLUMNS || 2 + 2 * axes > MAX_RANK ||
        !windows_tile(window, x, conv->outputs))
        return NULL;
    Dims matrix = dims_join(b, DIMS(-1, dim_of(x, 1)), dims_filled(axes, 1));
    Value *y = build_pointwise(b, conv, x, build_reshape(b, build_move_axis(b, weights, 0, 1 + axes), matrix));
    Dims split = dims_join(b, DIMS(dim_of(x, 0), dim_of(weights, 1)), window->kernel), order = DIMS(0, 1);
    for (int axis = 0; axis < axes; axis++)
        order = dims_join(b, order, DIMS(2 + axes + axis, 2 + axis));
    y = build_reshape(b, y, dims_join(b, split, type_spatial_dims(&x->type)));
    return build_reshape(b, build_transpose(b, y, order), dims_of(conv->outputs));
}

Value *streamline_convolution(Builder *b, Node *conv) {
    if (conv->op.primitive == &conv_transpose_primitive)
        return transposed_as_pointwise(b, conv);
    if (is_mostly_padding(conv))
        return convolve_tap_by_tap(b, conv);
    return (is_map(conv->inputs[0], OP_MUL) ? gate_the_weights : convolve_before_enlarging)(b, conv);
}
