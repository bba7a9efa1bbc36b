// Sizes are drawn around the edges of tiles, panels, chunks and blocks.
#include "tests/backend/codelets/sweep.h"

#include "backend/codelets/taps.h"
#include "backend/fused/winograd_1d.h"

static Value *matmul_of(Sweep *s, DType dtype, int64_t rows, int64_t depth, int64_t columns) {
    int64_t outer = ONE_OF(s, 1, 1, 2), inner = ONE_OF(s, 1, 1, 3);
    Value *a = any_input(s, dtype, DIMS(outer, inner, rows, depth));
    Value *w = any_weights(s, dtype, DIMS(ONE_OF(s, 1, outer), ONE_OF(s, 1, inner), depth, columns));
    if (dtype == DT_I16)
        return build_widening_matmul(s->b, a, w);
    Value *y = with_epilogue(s, build_matmul(s->b, a, w), -1);
    return between(s, 0, 3) ? y : build_move_axis(s->b, y, (int)between(s, 1, 3), 2);
}

static Value *small_matmul(Sweep *s) {
    return matmul_of(s, DT_F32, between(s, 1, 14), between(s, 1, 18),
                     ONE_OF(s, 1, 7, 8, 9, 16, 24, 31, 32, 33, 64, 80, 129, 144));
}

static Value *large_matmul(Sweep *s) {
    return between(s, 0, 1) ? matmul_of(s, DT_F32, ONE_OF(s, 1, 7, 25), ONE_OF(s, 1025, 2100), ONE_OF(s, 40, 256))
                            : matmul_of(s, DT_F32, ONE_OF(s, 97, 270), ONE_OF(s, 16, 260), ONE_OF(s, 19, 48));
}

// Wide and deep enough for its rows to be packed.
static Value *wide_matmul(Sweep *s) {
    Value *a = any_input(s, DT_F32, DIMS(ONE_OF(s, 10, 11, 23), ONE_OF(s, 192, 200, 1040)));
    Value *w = any_weights(s, DT_F32, DIMS(dim_of(a, 1), ONE_OF(s, 768, 776, 781)));
    return with_epilogue(s, build_matmul(s->b, a, w), -1);
}

static Value *pairwise_matmul(Sweep *s) {
    bool deep = between(s, 0, 4) == 0;
    Value *a = any_input(s, DT_F32,
                         DIMS(deep ? ONE_OF(s, 13, 140) : ONE_OF(s, between(s, 12, 35), 270),
                              deep ? ONE_OF(s, 768, 769, 1600) : ONE_OF(s, 48, 49, 63, 64)));
    Value *w = constant_weights(s, DT_F32, DIMS(dim_of(a, 1), deep ? 65 : ONE_OF(s, 64, 79, 90, 100, 144)));
    return with_epilogue(s, build_matmul(s->b, a, w), -1);
}

static Value *integer_matmul(Sweep *s) {
    return matmul_of(s, DT_I16, between(s, 1, 14), ONE_OF(s, 1, 2, 7, 16, 33, 2100), ONE_OF(s, 1, 9, 16, 40, 130));
}

// Rows span eight bits or sixteen. Weights reach the edge of seven bits, or just pass it.
static Value *byte_matmul_up_to(Sweep *s, int largest) {
    int64_t depth = ONE_OF(s, 4, 20, 1100, 4200), columns = ONE_OF(s, 1, 9, 16, 40, 130),
            span = ONE_OF(s, 255, 255, 9001);
    Tensor *w = build_tensor(s->b, DT_I16, DIMS(depth, columns));
    for (int64_t i = 0; i < depth * columns; i++)
        tensor_set_int(w, i, i % columns == 0 ? largest : ONE_OF(s, -64, 64, between(s, -64, 64)));
    Value *a = any_input(s, DT_I16, DIMS(ONE_OF(s, 1, 2, 3, 6, 11, 70), depth));
    a = build_binary_number(s->b, OP_MUL, build_binary_number(s->b, OP_AND, a, 1), (double)span);
    return build_widening_matmul(s->b, build_binary_number(s->b, OP_SUB, a, 77), build_constant(s->b, w));
}

static Value *byte_matmul(Sweep *s) {
    return byte_matmul_up_to(s, 64);
}
static Value *almost_byte_matmul(Sweep *s) {
    return byte_matmul_up_to(s, 65);
}

static Value *half_matmul(Sweep *s) {
    return matmul_of(s, DT_F16, between(s, 1, 14), between(s, 1, 18), between(s, 1, 40));
}

REPEATED_TEST(gemm_at_tile_edges, 80) {
    sweep(_i, small_matmul, "gemm", 1e-5);
}
REPEATED_TEST(gemm_in_blocks_and_chunks, 12) {
    sweep(_i, large_matmul, "gemm", 1e-5);
}
REPEATED_TEST(gemm_of_packed_rows, 8) {
    sweep(_i, wide_matmul, "gemm", 1e-5);
}
REPEATED_TEST(pairwise_gemm, 30) {
    sweep(_i, pairwise_matmul, "pairwise_gemm", 1e-5);
}
REPEATED_TEST(gemm_of_integers, 25) {
    sweep(_i, integer_matmul, NULL, 0);
}
REPEATED_TEST(gemm_of_bytes, 30) {
    sweep(_i, byte_matmul, "byte_gemm", 0);
}
REPEATED_TEST(gemm_of_integers_too_large_for_bytes, 6) {
    sweep(_i, almost_byte_matmul, "gemm", 0);
}
REPEATED_TEST(gemm_of_halves, 8) {
    sweep(_i, half_matmul, NULL, 3e-3);
}

typedef struct {
    ConvAttrs attrs;
    Dims x, w, y;
} Shapes;

static Shapes shapes_for(Sweep *s, int64_t groups, int64_t channels, int64_t columns) {
    int64_t batch = between(s, 1, 2);
    Shapes c = {{.groups = groups},
                DIMS(batch, groups * channels),
                DIMS(groups * columns, channels),
                DIMS(batch, groups * columns)};
    Window *w = &c.attrs.window;
    for (int left = (int)ONE_OF(s, 1, 2, 2, 2, 3); left > 0; left--) {
        int64_t kernel = left == 1 ? ONE_OF(s, 1, 2, 3, 3, 3, 5, 7) : ONE_OF(s, 1, 2, 3),
                stride = ONE_OF(s, 1, 1, 2, 2, 3);
        int64_t dilation = ONE_OF(s, 1, 1, 1, 2), size = left == 1 ? between(s, 1, 18) : between(s, 1, 4);
        int64_t before = ONE_OF(s, 0, kernel / 2, kernel / 2, kernel), after = ONE_OF(s, 0, kernel / 2, kernel / 2, -1);
        w->kernel = dims_append(s->b, w->kernel, kernel);
        w->strides = dims_append(s->b, w->strides, stride);
        w->dilations = dims_append(s->b, w->dilations, dilation);
        w->pads_begin = dims_append(s->b, w->pads_begin, before);
        w->pads_end = dims_append(s->b, w->pads_end, after);
        w->size = dims_append(s->b, w->size, size);
        c.x = dims_append(s->b, c.x, MAX((size - 1) * stride + (kernel - 1) * dilation + 1 - before - after, 1));
    }
    c.w = dims_join(s->b, c.w, w->kernel);
    c.y = dims_join(s->b, c.y, w->size);
    return c;
}

static Shapes dense_shapes(Sweep *s) {
    return shapes_for(s, ONE_OF(s, 1, 1, 1, 2, 3), ONE_OF(s, 1, 3, 8, 13, 20, 130), ONE_OF(s, 2, 8, 16, 21, 70));
}

static Shapes depthwise_shapes(Sweep *s) {
    return shapes_for(s, ONE_OF(s, 3, 16, 16, 32, 48, 21), 1, 1);
}

static Value *forward(Sweep *s, Shapes c) {
    return with_epilogue(
        s, BUILD(s->b, &conv_primitive, &c.attrs, any_input(s, DT_F32, c.x), any_weights(s, DT_F32, c.w)), 1);
}

static Value *transposed(Sweep *s, Shapes c) {
    c.attrs.window.size = dims_range(c.x, 2, c.x.count);
    return with_epilogue(
        s, BUILD(s->b, &conv_transpose_primitive, &c.attrs, any_input(s, DT_F32, c.y), any_weights(s, DT_F32, c.w)), 1);
}

static Value *weight_grad(Sweep *s, Shapes c) {
    c.attrs.window.size = NO_DIMS;
    return BUILD(s->b, &conv_weight_grad_primitive, &c.attrs, any_input(s, DT_F32, c.x), any_input(s, DT_F32, c.y));
}

static Shapes square_shapes(Sweep *s, int64_t channels, int64_t columns, int64_t height, int64_t width) {
    int64_t pad = ONE_OF(s, 0, 1, 1), batch = between(s, 1, 2);
    Window window = {DIMS(3, 3), DIMS(1, 1), DIMS(1, 1), DIMS(pad, 1), DIMS(pad, 1), DIMS(height, width)};
    return (Shapes){{window, 1},
                    DIMS(batch, channels, height + 2 - 2 * pad, width),
                    DIMS(columns, channels, 3, 3),
                    DIMS(batch, columns, height, width)};
}

static Value *winograd(Sweep *s) {
    Shapes c = square_shapes(s, ONE_OF(s, 32, 48, 80, 28, 68), ONE_OF(s, 32, 48, 80, 28, 45), ONE_OF(s, 7, 8, 11, 30),
                             ONE_OF(s, 7, 12, 19));
    return between(s, 0, 3) || c.y.at[1] % 4 != 0 ? forward(s, c) : transposed(s, c);
}

static Value *paired_groups(Sweep *s) {
    int64_t channels = between(s, 1, 2);
    return forward(s, shapes_for(s, ONE_OF(s, 2, 8, 13, 300), channels, channels == 1 ? 2 : between(s, 1, 2)));
}

static Value *narrow_groups(Sweep *s) {
    int64_t channels = ONE_OF(s, 1, 3, 4, 4, 5, 8);
    Shapes c = shapes_for(s, ONE_OF(s, 2, 7, 32), channels, ONE_OF(s, channels, channels, 3, 8));
    return between(s, 0, 3) ? forward(s, c) : transposed(s, c);
}

static Value *pairwise_forward(Sweep *s) {
    Shapes c;
    do
        c = shapes_for(s, 1, ONE_OF(s, 3, 20, 48, 130), ONE_OF(s, 70, 80));
    while (dims_product(c.y) < 12 * c.y.at[1] || dims_product(c.w) < 48 * c.w.at[0] ||
           dims_product(c.y) * dims_product(c.w) > 20000000 * c.w.at[0] ||
           winograd_1d_gain((Window[]){window_in_3d(&c.attrs.window)}, c.x.at[0], c.w.at[1], c.w.at[0]) >=
               LEAST_WINOGRAD_1D_GAIN);
    return with_epilogue(
        s, BUILD(s->b, &conv_primitive, &c.attrs, any_input(s, DT_F32, c.x), constant_weights(s, DT_F32, c.w)), 1);
}

static Value *dense_forward(Sweep *s) {
    return forward(s, dense_shapes(s));
}
static Value *few_columns(Sweep *s) {
    return forward(s, shapes_for(s, 1, ONE_OF(s, 256, 261), between(s, 1, 4)));
}
static Value *long_depthwise(Sweep *s) {
    int64_t channels = ONE_OF(s, 5, 40), kernel = ONE_OF(s, 3, 31), length = ONE_OF(s, 300, 2001);
    Window window = {DIMS(kernel), DIMS(1), DIMS(1), DIMS(kernel / 2), DIMS(kernel / 2), DIMS(length)};
    return forward(s, (Shapes){{window, channels}, DIMS(1, channels, length), DIMS(channels, 1, kernel)});
}
static Value *dilated_depthwise(Sweep *s) {
    int64_t channels = ONE_OF(s, 16, 21, 48), kernel = ONE_OF(s, 3, 5, 7), dilation = between(s, 2, 5);
    int64_t reach = kernel / 2 * dilation, left = ONE_OF(s, reach, reach, reach - 1, 0),
            right = between(s, 0, (int)reach);
    int64_t rows = ONE_OF(s, 1, 5), outputs = between(s, 4 * (int)dilation, rows == 1 ? 900 : 50);
    Window window = {DIMS(3, kernel), DIMS(1, 1),     DIMS(2, dilation),
                     DIMS(2, left),   DIMS(2, right), DIMS(rows, outputs)};
    return forward(s, (Shapes){{window, channels},
                               DIMS(1, channels, rows, outputs + 2 * reach - left - right),
                               DIMS(channels, 1, 3, kernel)});
}
static Value *dense_transposed(Sweep *s) {
    return transposed(s, dense_shapes(s));
}
static Value *dense_weight_grad(Sweep *s) {
    return weight_grad(s, dense_shapes(s));
}
static Value *winograd_weight_grad(Sweep *s) {
    return weight_grad(
        s, square_shapes(s, ONE_OF(s, 32, 48, 144), ONE_OF(s, 32, 48, 144), ONE_OF(s, 15, 18), ONE_OF(s, 16, 19)));
}
static Value *large_weight_grad(Sweep *s) {
    return weight_grad(s, square_shapes(s, 20, 140, 15, 19));
}
static Value *depthwise_forward(Sweep *s) {
    return forward(s, depthwise_shapes(s));
}
static Value *depthwise_transposed(Sweep *s) {
    return transposed(s, depthwise_shapes(s));
}
static Value *depthwise_weight_grad(Sweep *s) {
    return weight_grad(s, depthwise_shapes(s));
}

REPEATED_TEST(direct_convolution, 60) {
    sweep(_i, dense_forward, NULL, 1e-5);
}
REPEATED_TEST(convolution_to_few_columns, 24) {
    sweep(_i, few_columns, "dots", 1e-5);
}
REPEATED_TEST(convolution_in_pairs_of_channels, 16) {
    sweep(_i, paired_groups, "narrow_groups", 1e-5);
}
REPEATED_TEST(convolution_in_narrow_groups, 40) { // which only wider vectors hold
    sweep(_i, narrow_groups, NULL, 1e-5);
}
REPEATED_TEST(depthwise_convolution_of_one_long_row, 8) {
    sweep(_i, long_depthwise, "depthwise", 1e-5);
}
REPEATED_TEST(dilated_depthwise_convolution, 60) {
    sweep(_i, dilated_depthwise, "depthwise", 1e-5);
}
REPEATED_TEST(pairwise_convolution, 30) {
    sweep(_i, pairwise_forward, "pairwise_direct_conv", 1e-5);
}
REPEATED_TEST(transposed_convolution, 40) {
    sweep(_i, dense_transposed, NULL, 1e-5);
}
REPEATED_TEST(weight_gradient, 40) {
    sweep(_i, dense_weight_grad, "weight_grad", 1e-5);
}
REPEATED_TEST(winograd_weight_gradient, 10) {
    sweep(_i, winograd_weight_grad, "winograd_weight_grad", 1e-5);
}
REPEATED_TEST(weight_gradient_in_blocks, 2) {
    sweep(_i, large_weight_grad, "weight_grad", 1e-5);
}
REPEATED_TEST(winograd_convolution, 24) {
    sweep(_i, winograd, "winograd", 2e-5);
}
REPEATED_TEST(depthwise_convolution, 120) {
    sweep(_i, depthwise_forward, "depthwise", 1e-5);
}
REPEATED_TEST(transposed_depthwise_convolution, 25) {
    sweep(_i, depthwise_transposed, NULL, 1e-5);
}
REPEATED_TEST(depthwise_weight_gradient, 25) {
    sweep(_i, depthwise_weight_grad, "depthwise_grad", 1e-5);
}

static Value *pooling(Sweep *s) {
    Shapes c = depthwise_shapes(s);
    PoolAttrs attrs = {between(s, POOL_MAX, POOL_ARGMAX), c.attrs.window};
    Value *x = any_input(s, DT_F32, c.x);
    // Rounding makes ties, which the first tap must win.
    return BUILD(s->b, &pool_primitive, &attrs, build_unary(s->b, OP_ROUND, build_binary_number(s->b, OP_MUL, x, 4)));
}

static Value *unpooling(Sweep *s) {
    Shapes c = depthwise_shapes(s);
    Value *y = any_input(s, DT_F32, c.y);
    Value *taps = BUILD(s->b, &pool_primitive, (&(PoolAttrs){POOL_ARGMAX, c.attrs.window}), any_input(s, DT_F32, c.x));
    UnpoolAttrs attrs = {c.attrs.window};
    attrs.window.size = dims_range(c.x, 2, c.x.count);
    return build_one(s->b, &unpool_primitive, &attrs, (int)between(s, 1, 2), (Value *[]){y, taps});
}

REPEATED_TEST(pool, 60) {
    sweep(_i, pooling, NULL, 1e-6);
}
REPEATED_TEST(unpool, 30) {
    sweep(_i, unpooling, "unpool", 1e-6);
}
