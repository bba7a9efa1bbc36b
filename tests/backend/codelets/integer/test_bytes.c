// The codelets over bytes. Scales are powers of two, so every instruction set must give the reference's very bits.
#include "ir/ops/integer.h"
#include "tests/backend/codelets/sweep.h"

#include <math.h>

static Value *numbers(Sweep *s, DType dtype, Dims dims, int low, int high) {
    Tensor *tensor = build_tensor(s->b, dtype, dims);
    for (int64_t i = 0; i < dims_product(dims); i++)
        tensor_set_int(tensor, i, between(s, 0, 7) ? between(s, low, high) : ONE_OF(s, low, high));
    return build_constant(s->b, tensor);
}

static Value *any_bytes(Sweep *s, DType dtype, Dims dims) {
    return numbers(s, dtype, dims, (int)dtype_lowest(dtype).i, (int)dtype_highest(dtype).i);
}

static Value *quantized(Sweep *s, Value *steps, double zero_point, double high) {
    Builder *b = s->b;
    steps = build_binary_number(b, OP_ADD, build_unary(b, OP_ROUND, steps), zero_point);
    return build_cast(b, build_clamp(b, steps, build_number(b, steps, 0), build_number(b, steps, high)), DT_U8);
}

// Computed, in some layout, over the whole range and often at its ends.
static Value *activations(Sweep *s, Dims dims) {
    bool channels_last = between(s, 0, 1);
    Value *x = any_input(s, DT_F32, channels_last ? dims_append(s->b, dims_remove(dims, 1), dims.at[1]) : dims);
    x = quantized(s, build_binary_number(s->b, OP_MUL, x, 150), 128, UINT8_MAX);
    return channels_last ? build_move_axis(s->b, x, -1, 1) : x;
}

static Requantization any_ending(Sweep *s) {
    Requantization r = {(DType)ONE_OF(s, DT_I32, DT_F32, DT_U8, DT_U8), .last_scale = 1, .low = -INFINITY,
                        .high = INFINITY, .zero_point = ONE_OF(s, 0, 3, 128, 255)};
    if (between(s, 0, 2) == 0) {
        r.low = (double)between(s, -300, 40) / 2;
        r.high = (double)between(s, 40, 600) / 2;
    }
    if (between(s, 0, 2) == 0) {
        r.rounds_first = true;
        r.first_low = (double)between(s, -128, 0);
        r.first_high = r.first_low + UINT8_MAX;
        r.first_scale = 0.5;
    }
    r.last_scale = between(s, 0, 5) ? 1 : 0.25;
    r.residual_zero = (double)between(s, 0, UINT8_MAX);
    r.residual_scale = 0.25;
    if (r.result == DT_F32 && between(s, 0, 1)) {
        r.residual_zero = 0;
        r.residual_scale = 1;
    }
    return r;
}

static Value *convolved_bytes(Sweep *s, Centred x, int64_t columns, IntegerConvAttrs conv) {
    Builder *b = s->b;
    Dims image = dims_of(x.bytes);
    DType dtype = (DType)ONE_OF(s, DT_I8, DT_U8);
    Dims w = dims_join(b, DIMS(columns, image.at[1] / conv.groups), conv.window.kernel);
    int middle = dtype == DT_U8 ? 128 : 0, spread = (int)ONE_OF(s, 0, 0, 127), reach = (int)ONE_OF(s, 64, 128, 128);
    double scale = exp2(-8 - round(log2((double)dims_product(w) / (double)columns) / 2));
    Value *in[INTEGER_INPUT_COUNT] = {
        [INTEGER_X] = x.bytes,
        [INTEGER_W] = w.count == 2 && between(s, 0, 1)
                          ? build_transpose(b, any_bytes(s, dtype, DIMS(w.at[1], columns)), DIMS(1, 0))
                      : dtype == DT_U8 && between(s, 0, 3) == 0
                          ? activations(s, w)
                          : numbers(s, dtype, w, middle - reach, middle + reach - 1),
        [INTEGER_X_ZERO] = x.zero_point,
        [INTEGER_W_ZERO] = build_broadcast(
            b, numbers(s, DT_I32, DIMS(ONE_OF(s, 1, columns)), middle - spread, middle + spread), DIMS(columns)),
        [INTEGER_START] = numbers(s, DT_I32, DIMS(columns), -999, 999),
        [INTEGER_SCALE] = build_binary_number(b, OP_POW, numbers(s, DT_F32, DIMS(columns), 1, 2), 2),
        [INTEGER_BIAS] = numbers(s, DT_F32, DIMS(columns), -9, 9),
    };
    in[INTEGER_SCALE] = build_binary_number(b, OP_MUL, in[INTEGER_SCALE], scale);
    Dims result = dims_join(b, DIMS(image.at[0], columns), conv.window.size);
    if (conv.ending.residual_scale != 0 && (between(s, 0, 2) == 0 || (conv.ending.rounds_first && between(s, 0, 3))))
        in[INTEGER_RESIDUAL] = conv.ending.residual_scale != 1 && between(s, 0, 3)
                                   ? activations(s, result)
                                   : numbers(s, DT_F32, result, -99, 99);
    return build_one(b, &integer_conv_primitive, &conv, INTEGER_RESIDUAL + !!in[INTEGER_RESIDUAL], in);
}

static Value *convolved(Sweep *s, Dims image, int64_t columns, IntegerConvAttrs conv) {
    Value *x = activations(s, image);
    return convolved_bytes(s, (Centred){x, any_bytes(s, DT_U8, NO_DIMS)}, columns, conv);
}

// As a trained network's are: within `reach` above the zero point, or a little below, but for a few that are anywhere.
static Centred peaked_activations(Sweep *s, Dims dims, int zero_point, int reach) {
    Tensor *steps = build_tensor(s->b, DT_F32, dims);
    for (int64_t i = 0; i < dims_product(dims); i++) {
        int64_t usual = zero_point + ONE_OF(s, reach, reach, between(s, -40, reach));
        int64_t rare = ONE_OF(s, 0, UINT8_MAX, zero_point + reach + 1, between(s, 0, UINT8_MAX));
        tensor_set_int(steps, i, between(s, 0, 400) ? usual : rare);
    }
    Value *zeros = build_binary_number(s->b, OP_MUL, any_input(s, DT_F32, dims), 0);
    return (Centred){quantized(s, build_add(s->b, zeros, build_constant(s->b, steps)), 0, UINT8_MAX),
                     build_scalar(s->b, DT_U8, zero_point)};
}

// Appends its spatial sizes to `image`. Pads may be negative, or pass the kernel.
static Window any_window(Sweep *s, Dims *image, int rank, int longest) {
    Window w = {{rank}, {rank}, {rank}, {rank}, {rank}, {rank}};
    for (int axis = 0; axis < rank; axis++) {
        w.kernel.at[axis] = ONE_OF(s, 1, 2, 3, 3, rank < 3 ? 5 : 1);
        w.strides.at[axis] = ONE_OF(s, 1, 1, 2, 4);
        w.dilations.at[axis] = ONE_OF(s, 1, 1, 1, 2, 40);
        w.pads_begin.at[axis] = ONE_OF(s, 0, 0, 1, 1, -1, 4) * w.dilations.at[axis];
        w.size.at[axis] = between(s, 1, longest);
        int64_t reach = (w.size.at[axis] - 1) * w.strides.at[axis] + w.kernel.at[axis] - ONE_OF(s, 0, 0, 1, 2);
        *image = dims_append(s->b, *image, MAX(reach, 1));
    }
    return w;
}

static Value *convolution_of(Sweep *s, int64_t groups, int64_t channels, int64_t columns) {
    int rank = (int)ONE_OF(s, 1, 2, 2, 2, 3);
    Dims image = DIMS(ONE_OF(s, 1, 1, 2), groups * channels);
    Window window = any_window(s, &image, rank, rank == 1 ? 30 : rank == 2 ? 7 : 3);
    return convolved(s, image, groups * columns, (IntegerConvAttrs){window, groups, any_ending(s)});
}

static Value *plain_convolution(Sweep *s) {
    return convolution_of(s, 1, ONE_OF(s, 1, 2, 3, 3, 4, 7, 16), ONE_OF(s, 1, 8, 16, 24, 32, 48, 64, 83));
}

static Value *grouped_convolution(Sweep *s) {
    return convolution_of(s, between(s, 2, 3), ONE_OF(s, 1, 3, 4, 8), ONE_OF(s, 2, 4, 16, 20));
}

static Value *depthwise_convolution(Sweep *s) {
    return convolution_of(s, ONE_OF(s, 2, 15, 16, 40), 1, 1);
}

static Value *usual_depthwise_convolution(Sweep *s) {
    int64_t channels = ONE_OF(s, 5, 24, 64, 70, 144), side = ONE_OF(s, 3, 5), stride = between(s, 1, 2);
    Dims size = DIMS(ONE_OF(s, 1, 4, 14), ONE_OF(s, 1, 7, 15)), pads = DIMS(between(s, 0, 3), between(s, -1, 3));
    Window window = {DIMS(side, side), DIMS(between(s, 1, 3), stride), DIMS(1, 1), pads, pads, size};
    Requantization ending = {DT_U8, .last_scale = 1, .low = -70, .high = 99, .zero_point = ONE_OF(s, 0, 128)};
    Dims image = DIMS(ONE_OF(s, 1, 2), channels, 2 * size.at[0], stride * size.at[1] + between(s, 0, 2));
    return convolved(s, image, channels, (IntegerConvAttrs){window, channels, ending});
}

// Several blocks, and several parts.
static Value *large_convolution(Sweep *s) {
    int64_t channels = ONE_OF(s, 4, 17), side = ONE_OF(s, 25, 37), pad = between(s, 0, 1);
    Window window = {DIMS(3, 3), DIMS(1, 1), DIMS(1, 1), DIMS(pad, pad), DIMS(pad, pad), DIMS(side, side)};
    return convolved(s, DIMS(1, channels, side + 2 - 2 * pad, side + 2 - 2 * pad), channels,
                     (IntegerConvAttrs){window, ONE_OF(s, 1, channels), any_ending(s)});
}

static Window unit_3x3(Sweep *s, int64_t height, int64_t width) {
    Dims pads = DIMS(between(s, 0, 2), between(s, 0, 2));
    return (Window){DIMS(3, 3), DIMS(1, 1), DIMS(1, 1), pads, pads, DIMS(height, width)};
}

// Large enough for Winograd's method to pay on every instruction set.
static Value *winograd_convolution(Sweep *s) {
    Window window = unit_3x3(s, ONE_OF(s, 15, 16), ONE_OF(s, 19, 20, 23));
    return convolved(s, DIMS(1, ONE_OF(s, 44, 64, 100), 16, 20), ONE_OF(s, 31, 32, 60),
                     (IntegerConvAttrs){window, 1, any_ending(s)});
}

// Every product is as large as can be, and of one sign, over more channels than one chunk of them.
static Value *extreme_convolution(Sweep *s) {
    Builder *b = s->b;
    int64_t channels = 384, x = ONE_OF(s, 0, 0, UINT8_MAX);
    Value *image = build_binary_number(b, OP_MUL, any_input(s, DT_F32, DIMS(1, channels, 12, 16)), 0);
    Centred w = {numbers(s, DT_I8, DIMS(32, channels, 3, 3), INT8_MIN, INT8_MIN),
                 build_scalar(b, DT_I8, (double)ONE_OF(s, 0, INT8_MAX))};
    Centred bytes = {quantized(s, image, (double)x, UINT8_MAX), build_scalar(b, DT_U8, (double)(UINT8_MAX - x))};
    return build_integer_conv(b, bytes, w, &(ConvAttrs){unit_3x3(s, 12, 16), 1});
}

static Value *matmul(Sweep *s) {
    bool tall = between(s, 0, 9) == 0;
    Dims rows = DIMS(tall ? 600 : between(s, 1, 20), tall ? 12 : ONE_OF(s, 1, 4, 9, 64, 515));
    return convolved(s, rows, ONE_OF(s, 1, 16, 33, 64, 96, 144, 260), (IntegerConvAttrs){.groups = 1, any_ending(s)});
}

static Value *activated_matmul(Sweep *s) {
    IntegerConvAttrs conv = {.groups = 1, any_ending(s)};
    conv.ending.result = DT_F32;
    conv.ending.activation = (ScalarOp)ONE_OF(s, OP_GELU, OP_SILU, OP_TANH, OP_SIGMOID, OP_GELU_TANH, OP_HARD_SWISH);
    return convolved(s, DIMS(between(s, 1, 30), 24), ONE_OF(s, 5, 64, 80), conv);
}

// Two weights of 64 by two bytes of 255 just fit 16 bits, and one more does not.
static Value *matmul_at_saturation(Sweep *s) {
    int edge = (int)ONE_OF(s, 64, -64);
    Tensor *weights = build_tensor(s->b, DT_I8, DIMS(ONE_OF(s, 7, 40), ONE_OF(s, 7, 64)));
    int64_t count = type_count(&weights->type), larger = ONE_OF(s, -1, between(s, 0, (int)count - 1));
    for (int64_t i = 0; i < count; i++)
        tensor_set_int(weights, i, i == larger ? edge * 65 / 64 : edge);
    Value *w = build_constant(s->b, weights);
    Value *x = activations(s, DIMS(ONE_OF(s, 40, 301), dim_of(w, 1)));
    return build_integer_conv(s->b, (Centred){x, any_bytes(s, DT_U8, NO_DIMS)}, (Centred){w},
                              &(ConvAttrs){.groups = 1});
}

// Two bytes of 128, or four of 64, by the largest weights just fit 16 bits.
static Value *inputs_at_saturation(Sweep *s) {
    int weight = (int)ONE_OF(s, INT8_MIN, INT8_MAX);
    Centred x = peaked_activations(s, DIMS(ONE_OF(s, 1, 23), ONE_OF(s, 126, 256)), 0, (int)ONE_OF(s, 64, 128));
    return build_integer_conv(s->b, x, (Centred){numbers(s, DT_I8, DIMS(40, dim_of(x.bytes, 1)), weight, weight)},
                              &(ConvAttrs){.groups = 1});
}

static Value *peaked_convolution(Sweep *s) {
    int64_t groups = ONE_OF(s, 1, 1, 2);
    Dims image = DIMS(ONE_OF(s, 1, 2), groups * ONE_OF(s, 6, 8, 12, 16));
    Window window = any_window(s, &image, (int)between(s, 1, 2), 6);
    for (int axis = 0; axis < window.kernel.count; axis++)
        window.dilations.at[axis] = MIN(window.dilations.at[axis], 2);
    Centred x = peaked_activations(s, image, (int)ONE_OF(s, 0, 60, 128, 250), (int)ONE_OF(s, 10, 50));
    return convolved_bytes(s, x, groups * ONE_OF(s, 20, 64, 80), (IntegerConvAttrs){window, groups, any_ending(s)});
}

// Several blocks, of which the last is short.
static Value *large_peaked_convolution(Sweep *s) {
    int64_t side = ONE_OF(s, 1, 2);
    Window window = {DIMS(side, side), DIMS(1, 1), DIMS(1, 1), DIMS(0, 0), DIMS(0, 0), DIMS(25, 23)};
    Centred x = peaked_activations(s, DIMS(1, 8, 24 + side, 22 + side), 100, (int)ONE_OF(s, 10, 50));
    return convolved_bytes(s, x, 64, (IntegerConvAttrs){window, 1, any_ending(s)});
}

REPEATED_TEST(byte_conv_adds_outliers, 60) {
    sweep(_i, peaked_convolution, "byte_conv", 0);
}
REPEATED_TEST(byte_conv_adds_outliers_in_blocks, 6) {
    sweep(_i, large_peaked_convolution, "byte_conv", 0);
}
REPEATED_TEST(byte_conv_is_exact_where_inputs_nearly_saturate, 16) {
    sweep(_i, inputs_at_saturation, "byte_conv", 0);
}
REPEATED_TEST(byte_conv_never_saturates, 24) {
    sweep(_i, matmul_at_saturation, "byte_conv", 0);
}
REPEATED_TEST(byte_conv_of_images, 90) {
    sweep(_i, plain_convolution, "byte_conv", 0);
}
REPEATED_TEST(byte_conv_in_groups, 30) {
    sweep(_i, grouped_convolution, "byte_conv", 0);
}
REPEATED_TEST(byte_conv_depthwise, 50) {
    sweep(_i, depthwise_convolution, NULL, 0);
}
REPEATED_TEST(byte_depthwise, 40) {
    sweep(_i, usual_depthwise_convolution, "byte_depthwise", 0);
}
REPEATED_TEST(byte_conv_in_blocks, 8) {
    sweep(_i, large_convolution, NULL, 0);
}
REPEATED_TEST(byte_winograd, 10) {
    sweep(_i, winograd_convolution, "byte_winograd", 0);
}
REPEATED_TEST(byte_winograd_is_exact_at_the_ends_of_the_range, 4) {
    sweep(_i, extreme_convolution, "byte_winograd", 0);
}
REPEATED_TEST(byte_conv_as_matmul, 50) {
    sweep(_i, matmul, "byte_conv", 0);
}
REPEATED_TEST(byte_conv_with_activation, 12) {
    sweep(_i, activated_matmul, "byte_conv", 1e-5);
}

static Value *looked_up(Sweep *s) {
    Value *x = activations(s, DIMS(2, ONE_OF(s, 1, 31, 64), ONE_OF(s, 3, 70)));
    x = between(s, 0, 2) ? x : build_slice_axis(s->b, x, 2, 1, 3);
    return BUILD(s->b, &lookup_primitive, NULL, x, any_bytes(s, DT_I8, DIMS(TABLE_SIZE)));
}

static Value *pooled(Sweep *s) {
    Dims image = DIMS(ONE_OF(s, 1, 2), ONE_OF(s, 1, 17, 64, 70));
    PoolAttrs pool = {POOL_MAX, any_window(s, &image, (int)between(s, 1, 2), 9)};
    Value *x = activations(s, image);
    return BUILD(s->b, &pool_primitive, &pool, between(s, 0, 1) ? x : build_other_sign(s->b, x));
}

// Some bounds and zero points are not a quantisation's, and then the ops run one by one.
static Value *added(Sweep *s) {
    Builder *b = s->b;
    Dims dims = DIMS(2, ONE_OF(s, 1, 33, 300));
    Value *terms[2];
    for (int i = 0; i < 2; i++) {
        Value *x = build_cast(b, activations(s, dims), DT_F32);
        terms[i] = build_binary_number(b, OP_MUL, between(s, 0, 1) ? x : build_binary_number(b, OP_SUB, x, 99), 0.3);
    }
    Value *steps = build_binary_number(b, OP_DIV, build_add(b, terms[0], terms[1]), 0.6);
    return quantized(s, steps, (double)ONE_OF(s, 0, 2, 2, 14, 7, -8) / 2, (double)ONE_OF(s, 255, 255, 255, 15));
}

// The weights overshoot, as a cubic's do.
static Value *interpolated(Sweep *s) {
    int32_t indices[10][2];
    double weights[10][2];
    for (int i = 0; i < 10; i++) {
        indices[i][0] = (int32_t)between(s, -1, 3);
        indices[i][1] = (int32_t)between(s, 0, 3);
        weights[i][0] = (double)between(s, -2, 8) / 8;
        weights[i][1] = 1 - weights[i][0];
    }
    ResampleTable tables[] = {{2, 10, 2, indices[0], weights[0]}, {3, 5, 2, indices[5], weights[5]}};
    return build_resample(s->b, activations(s, DIMS(1, ONE_OF(s, 1, 20, 64, 70), 4, 4)), tables, 2);
}

// Planes, or pictures with their few channels last. Weights in eighths keep every sum exact.
static Value *interpolated_picture(Sweep *s) {
    enum { MOST = 70 };
    int64_t length = between(s, 1, 40), size = between(s, 1, MOST);
    int32_t indices[2 * MOST];
    double weights[2 * MOST];
    for (int i = 0; i < 2 * MOST; i++) {
        indices[i] = (int32_t)between(s, -1, (int)length - 1);
        weights[i] = (double)between(s, -2, 8) / 8;
    }
    ResampleTable tables[] = {{1, between(s, 1, 5), 2, indices, weights}, {2, size, 2, indices, weights}};
    return build_resample(s->b, activations(s, DIMS(2, length, length, between(s, 1, 4))), tables, 2);
}

REPEATED_TEST(resample_of_pictures, 30) {
    sweep(_i, interpolated_picture, "resample", 0);
}
REPEATED_TEST(resample_of_bytes, 10) {
    sweep(_i, interpolated, "resample", 0);
}
REPEATED_TEST(lookup, 12) {
    sweep(_i, looked_up, "lookup", 0);
}
REPEATED_TEST(byte_pool, 25) {
    sweep(_i, pooled, "byte_pool", 0);
}
REPEATED_TEST(chain_between_bytes, 30) {
    sweep(_i, added, "chain", 0);
}
