// Quantisation, and the integer matrix products and convolutions. Less its zero point an 8-bit operand fits in i16,
// so a matrix product is a widening one, which is exact.
#include "frontend/ops/shared.h"

#include "frontend/ops/common.h"
#include "ir/constant.h"
#include "ir/ops/dequantize.h"
#include "ir/ops/integer.h"

static Value *scalar_or_null(Builder *b, Value *x, const char *what) {
    return x ? as_scalar(b, x, what) : NULL;
}

Quantized quantized_input(OnnxCall *c, int first) {
    onnx_require(c, c->in[first] && c->in[first + 1], "a quantised input or its scale is missing");
    Value *scale = as_scalar(c->b, c->in[first + 1], "the scale");
    return (Quantized){c->in[first], scale, scalar_or_null(c->b, c->in[first + 2], "the zero point")};
}

static Value *less_zero_point(Builder *b, Quantized x, DType dtype) {
    Value *values = build_cast(b, x.values, dtype);
    if (!x.zero_point)
        return values;
    return build_sub(b, values,
                     broadcast_named(b, build_cast(b, x.zero_point, dtype), dims_of(values), "a zero point"));
}

Value *dequantized(Builder *b, Quantized x) {
    Value *scale = build_widened(b, x.scale);
    return build_mul(b, less_zero_point(b, x, dtype_of(scale)),
                     broadcast_named(b, scale, dims_of(x.values), "a scale"));
}

Value *rounded_steps(Builder *b, Value *steps, Value *zero_point, DType to) {
    Value *y = build_unary(b, OP_ROUND, build_widened(b, steps));
    if (zero_point)
        y = build_add(b, y, build_cast(b, zero_point, dtype_of(y)));
    build_require(b, dtype_kind(to) & KIND_INTEGER && dtype_bits(to) <= 16, "cannot quantise to %s", dtype_name(to));
    return build_cast(b, clamped(b, y, (double)dtype_lowest(to).i, (double)dtype_highest(to).i), to);
}

Value *spread_over_blocks(Builder *b, Value *parameters, int axis, int64_t block, int64_t length) {
    if (!parameters)
        return NULL;
    Dims dims = dims_of(parameters);
    build_require(b, dims.at[axis] == ceil_div(length, block),
                  "%s does not hold one parameter for each block of %" PRId64 " in %" PRId64 " elements",
                  type_text(&parameters->type).text, block, length);
    block = MIN(block, length);
    Value *repeated =
        build_broadcast(b, build_unsqueeze(b, parameters, axis + 1), dims_insert(b, dims, axis + 1, block));
    dims.at[axis] *= block;
    return build_slice_axis(b, build_reshape(b, repeated, dims), axis, 0, length);
}

// A scale or a zero point, which is one for the tensor, a vector along `axis`, or one for each block along it.
static Value *linear_parameter(OnnxCall *c, int input, const char *what) {
    Builder *b = c->b;
    Value *x = c->in[0], *parameter = c->in[input];
    if (!parameter || count_of(parameter) == 1)
        return scalar_or_null(b, parameter, what);
    int axis = attr_axis(c, "axis", 1, rank_of(x));
    int64_t block = attr_int_within(c, "block_size", 0, 0, INT64_MAX);
    if (!block)
        return along_axis(b, with_dims(b, parameter, DIMS(dim_of(x, axis)), what), axis, rank_of(x));
    Dims blocks = dims_of(x);
    blocks.at[axis] = ceil_div(blocks.at[axis], block);
    return spread_over_blocks(b, with_dims(b, parameter, blocks, what), axis, block, dim_of(x, axis));
}

// A type attribute in which 0 means that none was chosen.
static DType chosen_dtype(OnnxCall *c, const char *name, DType fallback) {
    return attr_int(c, name, 0) ? attr_dtype(c, name, fallback) : fallback;
}

static void import_quantize(OnnxCall *c) {
    Builder *b = c->b;
    Value *scale = linear_parameter(c, 1, "the scale"), *zero_point = linear_parameter(c, 2, "the zero point");
    DType to = chosen_dtype(c, "output_dtype", zero_point ? dtype_of(zero_point) : DT_U8);
    onnx_require(c, !zero_point || dtype_of(zero_point) == to, "output_dtype is %s, but the zero point is %s",
                 dtype_name(to), dtype_name(dtype_of(zero_point)));
    bool divides_as_scale = dtype_is_float(dtype_of(scale)) && dtype_bits(dtype_of(scale)) >= 16;
    DType precision = chosen_dtype(c, "precision", divides_as_scale ? dtype_of(scale) : DT_F32);
    Value *x = build_cast(b, c->in[0], precision);
    Value *steps = build_widened(b, build_div(b, x, build_cast(b, scale, precision)));
    if (!dtype_is_float(to)) {
        c->out[0] = rounded_steps(b, steps, zero_point, to);
        return;
    }
    if (zero_point)
        steps = build_add(b, steps, build_cast(b, zero_point, dtype_of(steps)));
    c->out[0] = build_convert(b, attr_int(c, "saturate", 1) ? OP_CAST_SATURATE : OP_CAST, steps, to);
}

// Large constant codes become a dequantize, which lowering keeps narrow; otherwise NULL. Plain bytes stay arithmetic,
// for the integer pass to find. linear_parameter has checked the shapes.
static Value *dequantized_weights(OnnxCall *c) {
    Builder *b = c->b;
    Value *codes = c->in[0], *scale = c->in[1], *zero_point = c->in[2] ? c->in[2] : build_scalar(b, DT_U8, 0);
    DequantizeAttrs attrs = {.bits = dtype_bits(dtype_of(codes))};
    if (!codes->is_constant || !scale->is_constant || !zero_point->is_constant || count_of(codes) <= EAGER_LIMIT ||
        dtype_is_float(dtype_of(codes)) || attrs.bits > 8 || !dtype_is_float(dtype_of(scale)) ||
        dtype_of(scale) == DT_F64)
        return NULL;
    int axis = count_of(scale) == 1 && count_of(zero_point) == 1 ? -1 : attr_axis(c, "axis", 1, rank_of(codes));
    attrs.block = axis < 0 ? 0 : attr_int(c, "block_size", 0);
    if (!attrs.block)
        return attrs.bits == 8 && dtype_of(scale) == DT_F32
                   ? NULL
                   : build_dequantize_channels(b, codes, scale, zero_point, axis);
    attrs.length = dim_of(codes, axis);
    attrs.block = MIN(attrs.block, attrs.length);
    return build_dequantize(b, &attrs, codes, count_of(scale) == 1 ? build_reshape(b, scale, NO_DIMS) : scale,
                            count_of(zero_point) == 1 ? build_reshape(b, zero_point, NO_DIMS) : zero_point, axis);
}

static void import_dequantize(OnnxCall *c) {
    Value *scale = linear_parameter(c, 1, "the scale");
    Value *zero_point = linear_parameter(c, 2, "the zero point"), *y = dequantized_weights(c);
    if (!y)
        y = dequantized(c->b, (Quantized){c->in[0], scale, zero_point});
    DType usual = dtype_bits(dtype_of(scale)) >= 16 ? dtype_of(scale) : DT_F32;
    c->out[0] = build_cast(c->b, y, chosen_dtype(c, "output_dtype", usual));
}

// The largest or the smallest of x and zero.
static Value *extreme_with_zero(Builder *b, ScalarOp op, Value *x) {
    Value *extreme = build_reshape(b, build_reduce(b, op, x, dims_iota(rank_of(x))), NO_DIMS);
    return build_binary_number(b, op, extreme, 0);
}

Quantized dynamically_quantized(Builder *b, Value *x) {
    x = build_widened(b, x);
    Value *low = extreme_with_zero(b, OP_MIN, x), *range = build_sub(b, extreme_with_zero(b, OP_MAX, x), low);
    Value *scale = build_binary_number(b, OP_DIV, range, UINT8_MAX);
    scale = replaced_where(b, build_binary_number(b, OP_EQUAL, range, 0), scale, 1);
    Value *zero_point = rounded_steps(b, build_unary(b, OP_NEG, build_div(b, low, scale)), NULL, DT_U8);
    return (Quantized){rounded_steps(b, build_div(b, x, scale), zero_point, DT_U8), scale, zero_point};
}

static void import_dynamic_quantize(OnnxCall *c) {
    Quantized y = dynamically_quantized(c->b, c->in[0]);
    c->out[0] = y.values;
    c->out[1] = y.scale;
    c->out[2] = y.zero_point;
}

// A scalar, a vector turned to run along `axis` of `rank`, or anything of higher rank as it is.
static Value *oriented(Builder *b, Value *parameter, int axis, int rank) {
    if (!parameter || count_of(parameter) == 1)
        return scalar_or_null(b, parameter, "a parameter");
    return rank_of(parameter) == 1 ? along_axis(b, parameter, axis, rank) : parameter;
}

static void require_bytes(Builder *b, Quantized x) {
    DType dtype = dtype_of(x.values);
    build_require(b, dtype == DT_U8 || dtype == DT_I8, "a quantised operand must be u8 or i8, but is %s",
                  dtype_name(dtype));
    build_require(b, !x.zero_point || dtype_of(x.zero_point) == dtype, "the zero point of %s values is %s",
                  dtype_name(dtype), dtype_name(dtype_of(x.zero_point)));
}

static Value *centred(Builder *b, Quantized x, int axis, int rank) {
    require_bytes(b, x);
    x.zero_point = oriented(b, x.zero_point, axis, rank);
    return less_zero_point(b, x, DT_I16);
}

Quantized quantized_product(Builder *b, Quantized left, Quantized right) {
    Value *rows = centred(b, left, 0, 2);
    Quantized product = {build_widening_matmul(b, rows, centred(b, right, 0, 1))};
    if (left.scale && right.scale) {
        Value *row_scale = build_widened(b, oriented(b, left.scale, 0, 2));
        product.scale = build_mul(b, row_scale, build_widened(b, oriented(b, right.scale, 0, 1)));
    }
    return product;
}

Value *requantized(OnnxCall *c, Quantized product, int scale, DType fallback) {
    Builder *b = c->b;
    product.scale = build_div(b, product.scale, build_widened(b, as_scalar(b, c->in[scale], "y_scale")));
    Value *zero_point = scalar_or_null(b, c->in[scale + 1], "y_zero_point");
    return rounded_steps(b, dequantized(b, product), zero_point, zero_point ? dtype_of(zero_point) : fallback);
}

static void import_matmul_integer(OnnxCall *c) {
    Quantized left = {c->in[0], NULL, c->in[2]}, right = {c->in[1], NULL, c->in[3]};
    c->out[0] = quantized_product(c->b, left, right).values;
}

static void import_qlinear_matmul(OnnxCall *c) {
    Quantized left = {c->in[0], c->in[1], c->in[2]}, right = {c->in[3], c->in[4], c->in[5]};
    c->out[0] = requantized(c, quantized_product(c->b, left, right), 6, DT_U8);
}

static Value *convolved_integers(OnnxCall *c, Quantized x, Quantized weights) {
    Builder *b = c->b;
    require_bytes(b, x);
    require_bytes(b, weights);
    ConvAttrs attrs = read_conv(c, x.values, weights.values);
    Centred image = {x.values, scalar_or_null(b, x.zero_point, "x_zero_point")};
    Centred filters = {weights.values, oriented(b, weights.zero_point, 0, 1)};
    if (filters.zero_point)
        filters.zero_point = broadcast_named(b, filters.zero_point, DIMS(dim_of(weights.values, 0)), "w_zero_point");
    return build_named(build_integer_conv(b, image, filters, &attrs), "IntegerConv");
}

static void import_conv_integer(OnnxCall *c) {
    c->out[0] = convolved_integers(c, (Quantized){c->in[0], NULL, c->in[2]}, (Quantized){c->in[1], NULL, c->in[3]});
}

static void import_qlinear_conv(OnnxCall *c) {
    Builder *b = c->b;
    Quantized x = quantized_input(c, 0), weights = {c->in[3], c->in[4], c->in[5]};
    Value *sums = convolved_integers(c, x, weights);
    if (c->in[8])
        sums = build_add_bias(b, sums, with_dims(b, c->in[8], DIMS(dim_of(sums, 1)), "the bias"));
    Value *scale = oriented(b, build_mul(b, x.scale, weights.scale), 1, rank_of(sums));
    c->out[0] = requantized(c, (Quantized){sums, scale}, 6, DT_U8);
}

ONNX_OPS({"QuantizeLinear", 10, ONNX_LATEST, "x:n y_scale:n= y_zero_point:n=?", import_quantize, 0, ONNX_NO_GRADIENT},
         {"DequantizeLinear", 10, ONNX_LATEST, "x:N x_scale:f= x_zero_point:N=?", import_dequantize},
         // ONNX Runtime's tools write these where the model's opset lacks 4- and 16-bit types.
         {"com.microsoft::QuantizeLinear", 1, ONNX_LATEST, "x:n y_scale:n= y_zero_point:n=?", import_quantize, 0,
          ONNX_NO_GRADIENT},
         {"com.microsoft::DequantizeLinear", 1, ONNX_LATEST, "x:N x_scale:f= x_zero_point:N=?", import_dequantize},
         {"DynamicQuantizeLinear", 11, ONNX_LATEST, "x:f", import_dynamic_quantize, 0, ONNX_NO_GRADIENT},
         {"MatMulInteger", 10, ONNX_LATEST, "A:i1+ B:i1+ a_zero_point:i=? b_zero_point:i=?", import_matmul_integer, 0,
          ONNX_NO_GRADIENT},
         {"QLinearMatMul", 10, ONNX_LATEST,
          "a:i1+ a_scale:F= a_zero_point:i= b:i1+ b_scale:F= b_zero_point:i= y_scale:F= y_zero_point:i=",
          import_qlinear_matmul, 0, ONNX_NO_GRADIENT},
         {"ConvInteger", 10, ONNX_LATEST, "x:i3+ w:i3+ x_zero_point:i=? w_zero_point:i1-=?", import_conv_integer, 0,
          ONNX_NO_GRADIENT},
         {"QLinearConv", 10, ONNX_LATEST,
          "x:i3+ x_scale:F= x_zero_point:i= w:i3+ w_scale:F1-= w_zero_point:i1-= y_scale:F= y_zero_point:i= B:i1?",
          import_qlinear_conv, 0, ONNX_NO_GRADIENT})
