// Conv, ConvTranspose and Col2Im. A bias becomes a node of its own, AddBias, which lowering fuses back in.
#include "frontend/ops/shared.h"

#include "frontend/ops/common.h"

#include <inttypes.h>

static Dims read_kernel(OnnxCall *c, const Value *x, const Value *weights) {
    onnx_require(c, rank_of(x) >= 3 && rank_of(weights) == rank_of(x),
                 "the input is %s and the weights are %s, but they need one rank, of 3 or more",
                 type_text(&x->type).text, type_text(&weights->type).text);
    Dims kernel = spatial_dims(weights), stated = attr_dims(c, "kernel_shape", NO_DIMS);
    onnx_require(c, !stated.count || dims_equal(stated, kernel), "kernel_shape is %s, but the weights are %s",
                 dims_text(stated).text, type_text(&weights->type).text);
    return kernel;
}

static int64_t read_groups(OnnxCall *c) {
    return attr_int_within(c, "group", 1, 1, MAX_ELEMENTS);
}

static Value *with_bias(Builder *b, Value *y, Value *bias) {
    if (!bias)
        return y;
    build_require(b, rank_of(bias) == 1 && count_of(bias) == dim_of(y, 1),
                  "the bias is %s, but there are %" PRId64 " output channels", type_text(&bias->type).text,
                  dim_of(y, 1));
    return build_add_bias(b, y, bias);
}

ConvAttrs read_conv(OnnxCall *c, Value *x, Value *weights) {
    Dims kernel = read_kernel(c, x, weights);
    return (ConvAttrs){read_window(c, spatial_dims(x), kernel), read_groups(c)};
}

Value *onnx_convolve(OnnxCall *c, Value *x, Value *weights, Value *bias) {
    ConvAttrs attrs = read_conv(c, x, weights);
    return with_bias(c->b, build_named(BUILD(c->b, &conv_primitive, &attrs, x, weights), "Conv"), bias);
}

static void import_conv(OnnxCall *c) {
    c->out[0] = onnx_convolve(c, c->in[0], c->in[1], c->in[2]);
}

static void import_conv_transpose(OnnxCall *c) {
    Value *x = c->in[0], *weights = c->in[1];
    Dims kernel = read_kernel(c, x, weights);
    ConvAttrs attrs = {read_transposed_window(c, spatial_dims(x), kernel), read_groups(c)};
    Value *y = build_named(BUILD(c->b, &conv_transpose_primitive, &attrs, x, weights), "ConvTranspose");
    c->out[0] = with_bias(c->b, y, c->in[2]);
}

// i64[taps * windows]: the flat image position of each tap of each window, or a negative number in the padding.
static Value *tap_positions(Builder *b, const Window *window, Dims image) {
    Dims grid = DIMS(dims_product(window->kernel), dims_product(window->size));
    Value *flat = build_scalar(b, DT_I64, 0), *inside = build_scalar(b, DT_BOOL, 1);
    for (int axis = 0; axis < image.count; axis++) {
        Value *tap = build_reshape(b, build_iota(b, DT_I64, window->kernel, axis), DIMS(grid.at[0], 1));
        Value *start = build_reshape(b, build_iota(b, DT_I64, window->size, axis), DIMS(1, grid.at[1]));
        tap = build_binary_number(b, OP_MUL, tap, (double)window->dilations.at[axis]);
        start = build_binary_number(b, OP_MUL, start, (double)window->strides.at[axis]);
        Value *at = build_add(b, tap, build_binary_number(b, OP_SUB, start, (double)window->pads_begin.at[axis]));
        Value *length = build_number(b, at, (double)image.at[axis]);
        inside = build_binary(b, OP_AND, inside, build_binary(b, OP_LESS_EQUAL, build_number(b, at, 0), at));
        inside = build_binary(b, OP_AND, inside, build_binary(b, OP_LESS, at, length));
        flat = build_add(b, build_mul(b, flat, length), at);
    }
    return build_reshape(b, build_select(b, inside, flat, build_number(b, flat, -1)), DIMS(dims_product(grid)));
}

// Each element is added to the pixel that its tap covers: a scatter, in which channels share the positions.
static void import_col2im(OnnxCall *c) {
    Builder *b = c->b;
    Value *columns = c->in[0];
    Dims image = input_dims(c, 1, NO_DIMS);
    onnx_require(c, image.count > 0, "image_shape is empty");
    Type plane = checked_type(b, dtype_of(columns), image);
    Window window = read_window(c, image, input_dims(c, 2, NO_DIMS));
    int64_t taps = dims_product(window.kernel), blocks = dims_product(window.size);
    onnx_require(c, dim_of(columns, 1) % taps == 0 && dim_of(columns, 2) == blocks,
                 "the input is %s, but the image has %" PRId64 " blocks of %" PRId64 " elements",
                 type_text(&columns->type).text, blocks, taps);
    Value *positions = build_unsqueeze(b, tap_positions(b, &window, image), 0);
    int64_t batch = dim_of(columns, 0), channels = dim_of(columns, 1) / taps;
    Value *updates = build_reshape(b, columns, DIMS(1, batch * channels, count_of(positions)));
    Type table = type_make(dtype_of(columns), DIMS(1, type_count(&plane), batch * channels));
    ScatterAttrs attrs = {OP_ADD};
    Value *sums =
        BUILD(b, &scatter_primitive, &attrs, build_filled(b, &table, 0), positions, build_move_axis(b, updates, 1, 2));
    c->out[0] = build_reshape(b, build_move_axis(b, sums, 2, 1), image_dims(b, batch, channels, image));
}

ONNX_OPS({"Conv", 1, ONNX_LATEST, "X:F3+ W:F3+~ bias:F1~?", import_conv},
         {"ConvTranspose", 1, ONNX_LATEST, "X:F3+ W:F3+~ bias:F1~?", import_conv_transpose},
         {"Col2Im", 18, ONNX_LATEST, "input:n3 image_shape:i1! block_shape:i1!", import_col2im})
