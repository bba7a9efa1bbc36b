// A transposed convolution of bytes is an ordinary one that gives each phase of the stride its own columns, and then a
// shuffle of those into pixels. Along an axis, result q * stride + r - pad is the sum over j of
// x[q - j] * w[j * stride + r].
#include "passes/integer/integer.h"

enum { MOST_PHASES = 64 };

// From [C, M, kernel...] to [phases... * M, C, taps...]. Taps past the kernel's end hold the zero point.
static Value *weights_by_phase(Builder *b, Centred w, const Window *window, Dims taps) {
    int rank = taps.count;
    Value *bytes = w.bytes;
    Dims split = dims_range(dims_of(bytes), 0, 2), order = NO_DIMS;
    for (int axis = 0; axis < rank; axis++) {
        Dims spare = dims_of(bytes);
        spare.at[2 + axis] = taps.at[axis] * window->strides.at[axis] - window->kernel.at[axis];
        Value *zero = w.zero_point ? build_cast(b, w.zero_point, dtype_of(bytes)) : build_scalar(b, dtype_of(bytes), 0);
        if (spare.at[2 + axis] > 0)
            bytes = build_concat(b, (Value *[]){bytes, build_broadcast(b, zero, spare)}, 2, 2 + axis);
        split = dims_join(b, split, DIMS(taps.at[axis], window->strides.at[axis]));
        order = dims_append(b, order, 3 + 2 * axis);
    }
    bytes = build_reshape(b, bytes, split);
    order = dims_join(b, order, DIMS(1, 0));
    for (int axis = 0; axis < rank; axis++) {
        bytes = build_flip(b, bytes, 2 + 2 * axis);
        order = dims_append(b, order, 2 + 2 * axis);
    }
    return build_reshape(b, build_transpose(b, bytes, order), dims_join(b, DIMS(-1, dim_of(bytes, 0)), taps));
}

// One number, or one for each of M channels, as a vector over the columns. NULL passes through.
static Value *for_each_phase(Builder *b, Value *parameter, int64_t phases, int64_t channels) {
    if (!parameter)
        return NULL;
    Value *row = build_reshape(b, parameter, DIMS(1, count_of(parameter)));
    return build_reshape(b, build_broadcast(b, row, DIMS(phases, channels)), DIMS(phases * channels));
}

// The channels go last meanwhile, so that the one copy moves whole pixels.
static Value *phases_as_pixels(Builder *b, Value *y, const Window *window, Dims result) {
    int rank = window->kernel.count;
    Dims windows = dims_remove(dims_of(y), 1), joined = windows, order = DIMS(0);
    SliceAttrs kept = {dims_filled(rank + 2, 0), dims_filled(rank + 2, 1),
                       dims_append(b, dims_remove(result, 1), result.at[1])};
    for (int axis = 0; axis < rank; axis++) {
        order = dims_join(b, order, DIMS(1 + axis, 1 + rank + axis));
        joined.at[1 + axis] *= window->strides.at[axis];
        kept.begin.at[1 + axis] = window->pads_begin.at[axis];
    }
    y = build_reshape(b, build_move_axis(b, y, 1, -1),
                      dims_append(b, dims_join(b, windows, window->strides), result.at[1]));
    y = build_reshape(b, build_transpose(b, y, dims_append(b, order, 1 + 2 * rank)),
                      dims_append(b, joined, result.at[1]));
    return build_move_axis(b, build_slice(b, y, &kept), -1, 1);
}

static Value *by_phases(Builder *b, const Node *node, Value *bias) {
    const ConvAttrs *conv = node->op.attrs;
    const Window *window = &conv->window;
    int rank = window->kernel.count;
    int64_t phases = dims_product(window->strides), channels = dim_of(node->outputs, 1);
    Window plain = {window->kernel, dims_filled(rank, 1), dims_filled(rank, 1),
                    window->kernel, dims_filled(rank, 0), window->size};
    bool applies = conv->groups == 1 && rank <= 3 && phases <= MOST_PHASES && dims_product(window->dilations) == 1 &&
                   dtype_of(node->outputs) == DT_F32;
    for (int axis = 0; axis < rank; axis++) {
        plain.kernel.at[axis] = ceil_div(window->kernel.at[axis], window->strides.at[axis]);
        plain.pads_begin.at[axis] = plain.kernel.at[axis] - 1;
        plain.size.at[axis] = ceil_div(window->pads_begin.at[axis] + window->size.at[axis], window->strides.at[axis]);
        applies &= window->pads_begin.at[axis] >= 0 && window->pads_begin.at[axis] <= window->kernel.at[axis];
    }
    Uniform x;
    Dequantized w;
    if (!applies || !match_uniform(b, node->inputs[0], &x) || !match_dequantized(b, node->inputs[1], &w) ||
        !varies_only_along(w.centred.zero_point, 1) || !varies_only_along(w.scale, 1) || !w.scale ||
        count_of(w.centred.bytes) / channels > MOST_EXACT_TERMS)
        return NULL;
    Centred weights = {weights_by_phase(b, w.centred, window, plain.kernel),
                       for_each_phase(b, w.centred.zero_point, phases, channels)};
    Value *sums = build_integer_conv(b, (Centred){x.bytes, build_scalar(b, DT_U8, x.zero_point)}, weights,
                                     &(ConvAttrs){plain, 1});
    Value *scale = for_each_phase(b, build_binary_number(b, OP_MUL, w.scale, x.scale), phases, channels);
    Value *y =
        scaled_sums(b, build_named(sums, "IntegerConvTranspose"), scale, for_each_phase(b, bias, phases, channels));
    return y ? phases_as_pixels(b, y, window, dims_of(node->outputs)) : NULL;
}

// The bias has to join before the shuffle, so a convolution that has one waits for it.
Value *transposed_conv_of_bytes(Builder *b, const Node *node, const bool *has_bias) {
    if (node->op.primitive == &add_bias_primitive && made_by(node->inputs[0], &conv_transpose_primitive) &&
        has_one_reader(node->inputs[0]))
        return by_phases(b, node->inputs[0]->node, node->inputs[1]);
    return node->op.primitive == &conv_transpose_primitive && !has_bias[node->outputs->id] ? by_phases(b, node, NULL)
                                                                                           : NULL;
}
