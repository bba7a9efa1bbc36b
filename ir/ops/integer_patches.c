// Writes an integer_conv's sums as a widening matmul, for a device that has only that.
#include "ir/constant.h"
#include "ir/ops.h"
#include "ir/ops/integer.h"

#include <float.h>

enum {
    MOST_SLICES = 1 << 12,                                            // along one axis
    MOST_FLOAT_TERMS = (1 << FLT_MANT_DIG) / (UINT8_MAX * UINT8_MAX), // whose sum f32 holds exactly
};

int integer_conv_row_axis(const Node *node) {
    const IntegerConvAttrs *conv = node->op.attrs;
    bool fits = conv->ending.result == DT_I32 && count_of(node->inputs[INTEGER_X]) > 0 && rank_of(node->outputs) > 2 &&
                rank_of(node->outputs) < MAX_RANK;
    for (int axis = 0; axis < conv->window.kernel.count; axis++)
        fits &= conv->window.kernel.at[axis] <= MOST_SLICES;
    return fits ? 1 : -1;
}

// From [batch, image..., groups, channels] to [batch, windows..., groups, taps * channels]: what each window reads.
// Taking one axis at a time needs a slice for each tap of an axis, rather than for each tap of the kernel.
static Value *patches(Builder *b, Value *x, const Window *window) {
    int rank = rank_of(x);
    for (int i = window->kernel.count - 1; i >= 0; i--) {
        int64_t taps = window->kernel.at[i], dilation = window->dilations.at[i];
        int64_t reach = (window->size.at[i] - 1) * window->strides.at[i] + (taps - 1) * dilation + 1;
        Dims before = dims_filled(rank, 0), after = before;
        before.at[i + 1] = window->pads_begin.at[i];
        after.at[i + 1] = reach - window->pads_begin.at[i] - dim_of(x, i + 1);
        x = build_pad(b, x, before, after, NULL);

        SliceAttrs slice = {dims_filled(rank, 0), dims_filled(rank, 1), dims_of(x)};
        slice.step.at[i + 1] = window->strides.at[i];
        slice.dims.at[i + 1] = window->size.at[i];
        Value **shifted = build_alloc(b, taps, sizeof(Value *));
        for (int64_t tap = 0; tap < taps; tap++, slice.begin.at[i + 1] += dilation)
            shifted[tap] = build_slice(b, x, &slice);
        x = build_concat(b, shifted, (int)taps, rank - 1);
    }
    return x;
}

static Value *matmul_of_patches(Builder *b, Value *x, Value *weights, const Window *window) {
    int64_t channels = dim_of(weights, 1), groups = dim_of(x, 1) / channels, filters = dim_of(weights, 0);
    int64_t depth = channels * dims_product(window->kernel);
    Dims windows = dims_insert(b, window->size, 0, dim_of(x, 0));
    x = build_reshape(b, build_move_axis(b, x, 1, -1),
                      dims_join(b, dims_remove(dims_of(x), 1), DIMS(groups, channels)));
    Value *rows = build_reshape(b, patches(b, x, window), DIMS(dims_product(windows), groups, depth));
    weights = build_reshape(b, build_move_axis(b, weights, 1, -1), DIMS(groups, filters / groups, depth));
    Value *sums = build_widening_matmul(b, build_move_axis(b, rows, 1, 0), build_move_axis(b, weights, -1, -2));
    return build_move_axis(b, build_reshape(b, build_move_axis(b, sums, 0, 1), dims_append(b, windows, filters)), -1,
                           1);
}

static Value *less(Builder *b, Value *bytes, Value *zero_points, DType dtype) {
    Dims column = dims_filled(rank_of(bytes), 1);
    column.at[0] = count_of(zero_points);
    return build_sub(b, build_cast(b, bytes, dtype), build_reshape(b, build_cast(b, zero_points, dtype), column));
}

// The sums of a depthwise convolution, or of a few filters over one channel, are too short or too few to make a matmul,
// and short enough to be exact in floats.
bool integer_conv_suits_floats(const Node *node) {
    enum { FEW_FILTERS = 4 };
    const IntegerConvAttrs *conv = node->op.attrs;
    const Value *w = node->inputs[INTEGER_W];
    return dim_of(w, 1) == 1 && (conv->groups > 1 || dim_of(w, 0) <= FEW_FILTERS) &&
           dims_product(conv->window.kernel) <= MOST_FLOAT_TERMS;
}

Value *integer_conv_decompose(Builder *b, const Node *node) {
    const IntegerConvAttrs *conv = node->op.attrs;
    Value *const *in = node->inputs;
    bool in_floats = integer_conv_suits_floats(node);
    Value *x = less(b, in[INTEGER_X], in[INTEGER_X_ZERO], in_floats ? DT_F32 : DT_I16);
    Value *w = less(b, in[INTEGER_W], in[INTEGER_W_ZERO], dtype_of(x));
    ConvAttrs plain = {conv->window, conv->groups};
    Value *sums = in_floats ? build_cast(b, BUILD(b, &conv_primitive, &plain, x, w), DT_I32)
                            : matmul_of_patches(b, x, w, &conv->window);
    double start;
    return constant_scalar(in[INTEGER_START], &start) && start == 0 ? sums : build_add_bias(b, sums, in[INTEGER_START]);
}
