// PopART's elementwise ops.
#include "frontend/ops/graphcore/graphcore.h"

static void import_map(OnnxCall *c) {
    c->out[0] = build_map(c->b, c->op->variant, c->in);
}

static void import_xnor(OnnxCall *c) {
    c->out[0] = build_unary(c->b, OP_NOT, build_binary(c->b, OP_XOR, c->in[0], c->in[1]));
}

// Halves go away from zero, as in C's round. NearbyInt is the op that rounds them to even.
static void import_round(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *even = build_unary(b, OP_ROUND, x);
    Value *is_half = build_binary_number(b, OP_EQUAL, build_unary(b, OP_ABS, build_sub(b, x, even)), 0.5);
    Value *away = build_mul(b, build_unary(b, OP_SIGN, x), build_unary(b, OP_CEIL, build_unary(b, OP_ABS, x)));
    c->out[0] = build_select(b, is_half, away, even);
}

// The reciprocal shows the sign of a zero.
static Value *has_sign_bit(Builder *b, Value *x) {
    return build_binary_number(b, OP_LESS, build_add(b, x, build_div(b, build_number(b, x, 1), x)), 0);
}

// The smaller coordinate is divided by the larger, so that the value and the gradient are finite on both axes.
static void import_atan2(OnnxCall *c) {
    Builder *b = c->b;
    Value *y = build_widened(b, c->in[0]), *x = build_widened(b, c->in[1]);
    Value *both_infinite = build_binary(b, OP_AND, build_unary(b, OP_IS_INF, y), build_unary(b, OP_IS_INF, x));
    y = build_select(b, both_infinite, build_unary(b, OP_SIGN, y), y);
    x = build_select(b, both_infinite, build_unary(b, OP_SIGN, x), x);
    Value *steep = below(b, build_unary(b, OP_ABS, x), build_unary(b, OP_ABS, y));
    Value *smaller = build_select(b, steep, x, y), *larger = build_select(b, steep, y, x);
    larger = replaced_where(b, build_binary_number(b, OP_EQUAL, larger, 0), larger, 1);
    Value *angle = build_unary(b, OP_ATAN, build_div(b, smaller, larger));
    Value *half_turn = replaced_where(b, has_sign_bit(b, y), build_number(b, y, G_PI), -G_PI);
    Value *shallow = build_select(b, has_sign_bit(b, x), build_add(b, angle, half_turn), angle);
    angle = build_select(b, steep, build_sub(b, times(b, half_turn, 0.5), angle), shallow);
    c->out[0] = build_cast(b, angle, dtype_of(c->in[0]));
}

// A float attribute for arithmetic with x, which may hold integers.
static double attr_number_for(OnnxCall *c, const char *name, const Value *x) {
    double number = attr_float(c, name, 1);
    onnx_require(c, dtype_is_float(dtype_of(x)) || number == trunc(number),
                 "the attribute %s is %g, but the input holds integers", name, number);
    return number;
}

static void import_scale(OnnxCall *c) {
    c->out[0] = times(c->b, c->in[0], attr_number_for(c, "scale", c->in[0]));
}

// Each term's scale is an input, or else an attribute.
static Value *scaled_term(OnnxCall *c, int input, const char *name) {
    Value *x = build_widened(c->b, c->in[input]), *scale = c->in[input + 2];
    return scale ? build_mul(c->b, x, build_cast(c->b, as_scalar(c->b, scale, name), dtype_of(x)))
                 : times(c->b, x, attr_number_for(c, name, x));
}

static void import_scaled_add(OnnxCall *c) {
    Value *sum = build_add(c->b, scaled_term(c, 0, "scale0"), scaled_term(c, 1, "scale1"));
    c->out[0] = build_cast(c->b, sum, dtype_of(c->in[0]));
}

static void import_increment_mod(OnnxCall *c) {
    attr_require(c, "increment");
    attr_require(c, "modulus");
    Value *x = c->in[0], *sum = plus(c->b, x, attr_number_for(c, "increment", x));
    c->out[0] = build_binary_number(c->b, OP_FMOD, sum, attr_number_for(c, "modulus", x));
}

// (image * scale - offsets) * scales, over three channels that come last, with a fourth of zeros.
static void import_normalize_image(OnnxCall *c) {
    Builder *b = c->b;
    Value *image = c->in[0];
    onnx_require(c, dim_of(image, -1) == 3, "the image is %s, but its last axis must have 3 channels",
                 type_text(&image->type).text);
    Value *offsets = build_widened(b, with_dims(b, c->in[1], DIMS(3), "offsets"));
    Value *scales = build_widened(b, with_dims(b, c->in[2], DIMS(3), "scales"));
    Value *x = times(b, build_cast(b, image, dtype_of(offsets)), attr_float(c, "scale", 1));
    DType dtype = dtype_is_float(dtype_of(image)) ? dtype_of(image) : DT_F16;
    c->out[0] = fitted(b, build_cast(b, build_mul(b, build_sub(b, x, offsets), scales), dtype), -1, 4, NULL);
}

ONNX_OPS({GRAPHCORE("Gelu"), "X:f", import_map, OP_GELU_TANH}, {GRAPHCORE("GeluErf"), "X:f", import_map, OP_GELU},
         {GRAPHCORE("Swish"), "X:f", import_map, OP_SILU}, {GRAPHCORE("Expm1"), "X:f", import_map, OP_EXPM1},
         {GRAPHCORE("Log1p"), "X:f", import_map, OP_LOG1P}, {GRAPHCORE("NearbyInt"), "X:f", import_map, OP_ROUND},
         {GRAPHCORE("Round"), "X:f", import_round}, {GRAPHCORE("Fmod"), "A:N B:N", import_map, OP_FMOD},
         {GRAPHCORE("Remainder"), "A:N B:N", import_map, OP_MOD}, {GRAPHCORE("Atan2"), "Y:F X:F", import_atan2},
         {GRAPHCORE("Scale"), "X:n", import_scale},
         {GRAPHCORE("ScaledAdd"), "A:N B:N scale0:n? scale1:n?", import_scaled_add},
         {GRAPHCORE("IncrementMod"), "X:n", import_increment_mod},
         {GRAPHCORE("NormalizeImage"), "image:n2+ offsets:F1= scales:F1=", import_normalize_image},
         {GRAPHCORE("BitwiseNot"), "X:i", import_map, OP_NOT, ONNX_NO_GRADIENT},
         {GRAPHCORE("BitwiseAnd"), "A:I B:I", import_map, OP_AND, ONNX_NO_GRADIENT},
         {GRAPHCORE("BitwiseOr"), "A:I B:I", import_map, OP_OR, ONNX_NO_GRADIENT},
         {GRAPHCORE("BitwiseXor"), "A:I B:I", import_map, OP_XOR, ONNX_NO_GRADIENT},
         {GRAPHCORE("BitwiseXnor"), "A:I B:I", import_xnor, 0, ONNX_NO_GRADIENT})
