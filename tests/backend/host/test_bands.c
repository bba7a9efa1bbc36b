// Random runs of layers, over images just large enough to be taken in bands.
#include "backend/host/bands.h"
#include "tests/backend/codelets/sweep.h"

static Window any_window(Sweep *s, const Value *x, int64_t most_stride) {
    Window w = {0};
    for (int axis = 2; axis < rank_of(x); axis++) {
        int64_t kernel = ONE_OF(s, 1, 2, 3, 3), stride = between(s, 1, (int)most_stride), dilation = ONE_OF(s, 1, 1, 2);
        int64_t span = (kernel - 1) * dilation + 1, before = ONE_OF(s, 0, span / 2, span - 1, -1),
                after = ONE_OF(s, 0, span / 2);
        int64_t room = dim_of(x, axis) + before + after - span;
        w.kernel = dims_append(s->b, w.kernel, kernel);
        w.strides = dims_append(s->b, w.strides, stride);
        w.dilations = dims_append(s->b, w.dilations, dilation);
        w.pads_begin = dims_append(s->b, w.pads_begin, before);
        w.pads_end = dims_append(s->b, w.pads_end, after);
        // Sometimes as with ceil_mode, where the last window passes the pads.
        w.size = dims_append(s->b, w.size, (room + (after == 0 && span > 2 ? stride - 1 : 0)) / stride + 1);
    }
    return w;
}

static Value *constant_of(Sweep *s, Dims dims) {
    Tensor *tensor = build_tensor(s->b, DT_F32, dims);
    for (int64_t i = 0; i < dims_product(dims); i++)
        tensor_set_double(tensor, i, g_rand_double_range(s->random, -1, 1));
    return build_constant(s->b, tensor);
}

static Value *convolved(Sweep *s, Value *x, Window window, int64_t columns, int64_t groups) {
    Value *w = constant_of(s, dims_join(s->b, DIMS(columns, dim_of(x, 1) / groups), window.kernel));
    Value *y = BUILD(s->b, &conv_primitive, (&(ConvAttrs){window, groups}), x, w);
    return build_add_bias(s->b, y, constant_of(s, DIMS(columns)));
}

static Window square_window(const Value *x, int64_t side) {
    int rank = rank_of(x) - 2;
    Dims ones = dims_filled(rank, 1), pads = dims_filled(rank, side / 2);
    return (Window){dims_filled(rank, side), ones, ones, pads, pads, type_spatial_dims(&x->type)};
}

static Value *any_layer(Sweep *s, Value *x, int64_t most_stride) {
    Window window = any_window(s, x, most_stride);
    int64_t channels = dim_of(x, 1);
    switch (between(s, 0, 4)) {
    case 0: return convolved(s, x, window, channels, channels);
    case 1: return BUILD(s->b, &pool_primitive, (&(PoolAttrs){between(s, POOL_MAX, POOL_ARGMAX - 1), window}), x);
    case 2: return build_binary(s->b, OP_MUL, build_unary(s->b, OP_ABS, x), any_input(s, DT_F32, dims_of(x)));
    case 3: return build_unary(s->b, OP_RELU, convolved(s, x, window, channels, channels / 4));
    default: return convolved(s, x, square_window(x, 1), channels, 1);
    }
}

static Value *layers(Sweep *s) {
    const Dims images[] = {DIMS(1, 4, 75, 40), DIMS(2, 4, 90, 64), DIMS(11, 4, 19, 17), DIMS(1, 4, 9000),
                           DIMS(1, 4, 30, 12, 13)};
    Value *x = any_input(s, DT_F32, images[between(s, 0, G_N_ELEMENTS(images) - 1)]);
    x = convolved(s, x, square_window(x, 1), 16, 1);
    x = convolved(s, x, square_window(x, 3), 16, 16);
    for (int64_t left = between(s, 0, 2); left >= 0; left--)
        x = any_layer(s, x, left ? 1 : 3);
    return x;
}

// Its input is read again at the end, and so must outlive every band.
static Value *inverted_residual(Sweep *s) {
    Value *x = build_unary(s->b, OP_NEG, any_input(s, DT_F32, DIMS(1, 16, 80, 24)));
    int64_t wide = ONE_OF(s, 16, 24, 48);
    Value *y = convolved(s, x, square_window(x, 1), 48, 1);
    y = convolved(s, convolved(s, y, square_window(y, 3), 48, 48), square_window(y, 1), wide, 1);
    y = build_add(s->b, convolved(s, y, square_window(y, 1), 16, 1), x);
    return build_reduce(s->b, OP_MAX, y, DIMS(1));
}

static Value *batch_with_winograd(Sweep *s) {
    Value *x = any_input(s, DT_F32, DIMS(between(s, 17, 20), 2, 8, 8));
    x = convolved(s, x, square_window(x, 1), 32, 1);
    return convolved(s, x, square_window(x, 3), 32, 1);
}

static void assert_runs_in_bands(int seed, Value *(*build)(Sweep *s)) {
    g_autoptr(Program) program = swept_program(seed, build, NULL, 2e-5);
    uint32_t first = 0;
    while (first < program->steps->len && !program_step(program, first)->feeds_next)
        first++;
    ck_assert_msg(first < program->steps->len, "no step feeds the next");
    g_autoptr(Bands) bands = bands_new(program, first, first + 2, 1);
    ck_assert_ptr_nonnull(bands);
}

REPEATED_TEST(layers_in_bands, 30) {
    assert_runs_in_bands(_i, layers);
}
REPEATED_TEST(residual_block_in_bands, 4) {
    assert_runs_in_bands(_i, inverted_residual);
}
REPEATED_TEST(batch_in_bands_of_images, 1) {
    assert_runs_in_bands(_i, batch_with_winograd);
}
