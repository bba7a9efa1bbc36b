// Arithmetic, logic, comparisons and bit operations. Most are one scalar op, which their row names.
#include "frontend/ops/common.h"

#include <math.h>

static void import_unary(OnnxCall *c) {
    c->out[0] = build_unary(c->b, c->op->variant, c->in[0]);
}

// Before opset 7, `axis` says where the right operand's axes start among the left one's.
static Value *right_operand(OnnxCall *c) {
    Value *x = c->in[0], *y = c->in[1];
    if (c->opset >= 7 || !attr_int(c, "broadcast", 0) || !attr_given(c, "axis") || count_of(y) == 1)
        return y;
    int axis = attr_axis(c, "axis", 0, rank_of(x));
    onnx_require(c, axis + rank_of(y) <= rank_of(x), "%s does not fit into %s from axis %d", type_text(&y->type).text,
                 type_text(&x->type).text, axis);
    return build_reshape(c->b, y, dims_join(c->b, dims_of(y), dims_filled(rank_of(x) - axis - rank_of(y), 1)));
}

static void import_binary(OnnxCall *c) {
    c->out[0] = build_binary(c->b, c->op->variant, c->in[0], right_operand(c));
}

static void import_swapped(OnnxCall *c) {
    c->out[0] = build_binary(c->b, c->op->variant, right_operand(c), c->in[0]);
}

static void import_mod(OnnxCall *c) {
    c->out[0] = build_binary(c->b, attr_int(c, "fmod", 0) ? OP_FMOD : OP_MOD, c->in[0], c->in[1]);
}

static void import_bit_shift(OnnxCall *c) {
    attr_require(c, "direction");
    ScalarOp shift = attr_choice(c, "direction", "LEFT|RIGHT") ? OP_SHIFT_RIGHT : OP_SHIFT_LEFT;
    c->out[0] = build_binary(c->b, shift, c->in[0], c->in[1]);
}

// Whether f32 holds each of the exponents. Few are worth looking at.
static bool fits_f32(Builder *b, Value *exponents) {
    enum { MOST_LOOKED_AT = 4096 };
    if (dtype_of(exponents) == DT_F32 || dtype_bits(dtype_of(exponents)) <= 16)
        return true;
    bool fits = exponents->is_constant && count_of(exponents) <= MOST_LOOKED_AT;
    for (int64_t i = 0; fits && i < count_of(exponents); i++) {
        double exponent = tensor_double(build_contents(b, exponents), i);
        fits = fabs(exponent) <= 0x1p24 && (float)exponent == exponent;
    }
    return fits;
}

// The base's type, unless the exponent would not survive the cast to it.
static DType power_dtype(Builder *b, DType base, Value *exponent) {
    if (base == dtype_of(exponent))
        return base;
    if (dtype_is_float(base))
        return base != DT_F64 && fits_f32(b, exponent) ? DT_F32 : DT_F64;
    return dtype_is_float(dtype_of(exponent)) ? DT_F64 : DT_I64;
}

static Value *power_in(Builder *b, DType dtype, Value *base, Value *exponent) {
    return build_binary(b, OP_POW, build_cast(b, base, dtype), build_cast(b, exponent, dtype));
}

static void import_pow(OnnxCall *c) {
    Builder *b = c->b;
    Value *base = c->in[0], *exponent = right_operand(c);
    DType dtype = power_dtype(b, dtype_of(base), exponent);
    Value *power = power_in(b, dtype, base, exponent);
    // Beyond 2^53 even an f64 is always even, and so would lose the sign of a negative base's odd power.
    if (dtype == DT_F64 && dtype_kind(dtype_of(exponent)) & KIND_INTEGER && dtype_bits(dtype_of(exponent)) == 64) {
        Value *odd = build_cast(b, build_binary_number(b, OP_AND, exponent, 1), DT_BOOL);
        Value *negative = build_binary(b, OP_AND, build_binary_number(b, OP_LESS, base, 0), odd);
        Value *unsigned_yet = build_binary(b, OP_LESS, build_number(b, power, 0), power);
        power = build_select(b, build_binary(b, OP_AND, negative, unsigned_yet), build_unary(b, OP_NEG, power), power);
    }
    c->out[0] = build_cast(b, power, dtype_of(base));
}

// Opset 9 allowed integers.
static void import_erf(OnnxCall *c) {
    Value *x = c->in[0], *real = dtype_is_float(dtype_of(x)) ? x : as_real(c->b, x);
    c->out[0] = build_cast(c->b, build_unary(c->b, OP_ERF, real), dtype_of(x));
}

static void import_reciprocal(OnnxCall *c) {
    c->out[0] = build_div(c->b, build_number(c->b, c->in[0], 1), c->in[0]);
}

static void import_is_inf(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *infinite = build_unary(b, OP_IS_INF, x), *zero = build_number(b, x, 0);
    if (!attr_int(c, "detect_negative", 1))
        infinite = build_binary(b, OP_AND, infinite, build_binary(b, OP_LESS, zero, x));
    if (!attr_int(c, "detect_positive", 1))
        infinite = build_binary(b, OP_AND, infinite, build_binary(b, OP_LESS, x, zero));
    c->out[0] = infinite;
}

// Combines all the inputs from the left. A sum of more than two keeps its partial results wide.
static Value *combined_inputs(OnnxCall *c, ScalarOp op, bool widen) {
    Value *result = NULL;
    for (int i = 0; i < c->input_count; i++) {
        Value *x = widen ? build_widened(c->b, c->in[i]) : c->in[i];
        result = result ? build_binary(c->b, op, result, x) : x;
    }
    return result;
}

static void import_variadic(OnnxCall *c) {
    ScalarOp op = c->op->variant;
    c->out[0] = build_cast(c->b, combined_inputs(c, op, op == OP_ADD && c->input_count > 2), dtype_of(c->in[0]));
}

static void import_mean(OnnxCall *c) {
    Value *mean = build_binary_number(c->b, OP_DIV, combined_inputs(c, OP_ADD, true), c->input_count);
    c->out[0] = build_cast(c->b, mean, dtype_of(c->in[0]));
}

// NULL if the bound is not given.
static Value *clip_bound(OnnxCall *c, const char *name, int input) {
    if (c->opset >= 11)
        return c->in[input] ? as_scalar(c->b, c->in[input], name) : NULL;
    return attr_given(c, name) ? build_number(c->b, c->in[0], attr_float(c, name, 0)) : NULL;
}

static void import_clip(OnnxCall *c) {
    Value *x = c->in[0], *low = clip_bound(c, "min", 1), *high = clip_bound(c, "max", 2);
    if (low && high)
        c->out[0] = build_clamp(c->b, x, low, high);
    else if (low || high)
        c->out[0] = build_binary(c->b, low ? OP_MAX : OP_MIN, x, low ? low : high);
    else
        c->out[0] = x;
}

static void import_where(OnnxCall *c) {
    c->out[0] = build_select(c->b, c->in[0], c->in[1], c->in[2]);
}

ONNX_OPS(
    {"Abs", 1, ONNX_LATEST, "X:n", import_unary, OP_ABS}, {"Neg", 1, ONNX_LATEST, "X:n", import_unary, OP_NEG},
    {"Sign", 9, ONNX_LATEST, "input:n", import_unary, OP_SIGN},
    {"Floor", 1, ONNX_LATEST, "X:f", import_unary, OP_FLOOR}, {"Ceil", 1, ONNX_LATEST, "X:f", import_unary, OP_CEIL},
    {"Round", 11, ONNX_LATEST, "X:f", import_unary, OP_ROUND}, {"Sqrt", 1, ONNX_LATEST, "X:f", import_unary, OP_SQRT},
    {"Exp", 1, ONNX_LATEST, "input:f", import_unary, OP_EXP}, {"Log", 1, ONNX_LATEST, "input:f", import_unary, OP_LOG},
    {"Erf", 9, ONNX_LATEST, "input:n", import_erf}, {"Sin", 7, ONNX_LATEST, "input:f", import_unary, OP_SIN},
    {"Cos", 7, ONNX_LATEST, "input:f", import_unary, OP_COS}, {"Tan", 7, ONNX_LATEST, "input:f", import_unary, OP_TAN},
    {"Asin", 7, ONNX_LATEST, "input:f", import_unary, OP_ASIN},
    {"Acos", 7, ONNX_LATEST, "input:f", import_unary, OP_ACOS},
    {"Atan", 7, ONNX_LATEST, "input:f", import_unary, OP_ATAN},
    {"Sinh", 9, ONNX_LATEST, "input:f", import_unary, OP_SINH},
    {"Cosh", 9, ONNX_LATEST, "input:f", import_unary, OP_COSH},
    {"Asinh", 9, ONNX_LATEST, "input:f", import_unary, OP_ASINH},
    {"Acosh", 9, ONNX_LATEST, "input:f", import_unary, OP_ACOSH},
    {"Atanh", 9, ONNX_LATEST, "input:f", import_unary, OP_ATANH},
    {"Reciprocal", 1, ONNX_LATEST, "X:f", import_reciprocal}, {"Add", 1, ONNX_LATEST, "A:N B:N", import_binary, OP_ADD},
    {"Sub", 1, ONNX_LATEST, "A:N B:N", import_binary, OP_SUB},
    {"Mul", 1, ONNX_LATEST, "A:N B:N", import_binary, OP_MUL},
    {"Div", 1, ONNX_LATEST, "A:N B:N", import_binary, OP_DIV}, {"Mod", 10, ONNX_LATEST, "A:N B:N", import_mod},
    {"Pow", 1, ONNX_LATEST, "X:n Y:n=", import_pow}, {"Sum", 1, ONNX_LATEST, "data:N*", import_variadic, OP_ADD},
    {"Max", 1, ONNX_LATEST, "data:N*", import_variadic, OP_MAX},
    {"Min", 1, ONNX_LATEST, "data:N*", import_variadic, OP_MIN}, {"Mean", 1, ONNX_LATEST, "data:F*", import_mean},
    {"Clip", 1, 10, "input:n", import_clip}, {"Clip", 11, ONNX_LATEST, "input:N min:N=? max:N=?", import_clip},
    {"Where", 9, ONNX_LATEST, "condition:b X:A Y:A", import_where},
    {"IsNaN", 9, ONNX_LATEST, "X:f", import_unary, OP_IS_NAN, ONNX_NO_GRADIENT},
    {"IsInf", 10, ONNX_LATEST, "X:f", import_is_inf, 0, ONNX_NO_GRADIENT},
    {"Equal", 1, ONNX_LATEST, "A:A B:A", import_binary, OP_EQUAL, ONNX_NO_GRADIENT},
    {"Less", 1, ONNX_LATEST, "A:N B:N", import_binary, OP_LESS, ONNX_NO_GRADIENT},
    {"LessOrEqual", 12, ONNX_LATEST, "A:N B:N", import_binary, OP_LESS_EQUAL, ONNX_NO_GRADIENT},
    {"Greater", 1, ONNX_LATEST, "A:N B:N", import_swapped, OP_LESS, ONNX_NO_GRADIENT},
    {"GreaterOrEqual", 12, ONNX_LATEST, "A:N B:N", import_swapped, OP_LESS_EQUAL, ONNX_NO_GRADIENT},
    {"Not", 1, ONNX_LATEST, "X:b", import_unary, OP_NOT, ONNX_NO_GRADIENT},
    {"And", 1, ONNX_LATEST, "A:b B:b", import_binary, OP_AND, ONNX_NO_GRADIENT},
    {"Or", 1, ONNX_LATEST, "A:b B:b", import_binary, OP_OR, ONNX_NO_GRADIENT},
    {"Xor", 1, ONNX_LATEST, "A:b B:b", import_binary, OP_XOR, ONNX_NO_GRADIENT},
    {"BitwiseNot", 18, ONNX_LATEST, "X:i", import_unary, OP_NOT, ONNX_NO_GRADIENT},
    {"BitwiseAnd", 18, ONNX_LATEST, "A:I B:I", import_binary, OP_AND, ONNX_NO_GRADIENT},
    {"BitwiseOr", 18, ONNX_LATEST, "A:I B:I", import_binary, OP_OR, ONNX_NO_GRADIENT},
    {"BitwiseXor", 18, ONNX_LATEST, "A:I B:I", import_binary, OP_XOR, ONNX_NO_GRADIENT},
    {"BitShift", 11, ONNX_LATEST, "X:I Y:I", import_bit_shift, 0, ONNX_NO_GRADIENT})
