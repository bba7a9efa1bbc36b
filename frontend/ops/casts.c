// Cast, CastLike and BitCast. Numbers are converted by a map; strings are parsed or printed here, from the contents.
#include "frontend/ops/common.h"
#include "frontend/ops/shared.h"

#include <inttypes.h>
#include <math.h>

typedef enum { ROUND_UP, ROUND_DOWN, ROUND_NEAREST } RoundMode;

static Value *integer(Builder *b, int64_t number) {
    return build_exact_scalar(b, DT_I64, (Scalar){.i = number});
}

// An E8M0 number is an exponent alone. Adding to an f64's fraction carries into its exponent just when it rounds up.
static Value *to_power_of_two(Builder *b, Value *x, RoundMode mode, bool saturate) {
    enum { FRACTION_BITS = 52, BIAS_DIFFERENCE = 1023 - 127, HIGHEST = 254, NOT_A_NUMBER = 255 };
    const int64_t one = (int64_t)1 << FRACTION_BITS;
    const int64_t carries[] = {[ROUND_UP] = one - 1, [ROUND_DOWN] = 0, [ROUND_NEAREST] = one / 2};
    Value *magnitude = build_unary(b, OP_ABS, build_cast(b, x, DT_F64));
    Value *bits = build_add(b, build_convert(b, OP_BITCAST, magnitude, DT_I64), integer(b, carries[mode]));
    Value *code = build_sub(b, build_div(b, bits, integer(b, one)), integer(b, BIAS_DIFFERENCE));
    Value *within = build_clamp(b, code, integer(b, 0), integer(b, HIGHEST));
    Value *valid = saturate ? build_binary(b, OP_EQUAL, magnitude, magnitude) : build_binary(b, OP_EQUAL, code, within);
    code = build_select(b, valid, within, integer(b, NOT_A_NUMBER));
    return build_convert(b, OP_BITCAST, build_cast(b, code, DT_U8), DT_F8E8M0);
}

// Halves go away from zero, and what is beyond i32 gives 0. Adding a whole half would carry the number just below it.
static Value *nearest_integers(Builder *b, Value *x) {
    x = build_widened(b, x);
    Value *magnitude = build_unary(b, OP_ABS, x);
    double almost_half = dtype_of(x) == DT_F64 ? nextafter(0.5, 0) : nextafterf(0.5F, 0);
    Value *rounded = build_mul(b, build_unary(b, OP_SIGN, x), build_binary_number(b, OP_ADD, magnitude, almost_half));
    Value *fits = build_binary_number(b, OP_LESS, magnitude, INT32_MAX);
    return build_cast(b, build_select(b, fits, rounded, build_number(b, x, 0)), DT_I32);
}

// Casts to these round, where those to other integers truncate.
static bool is_packed_integer(DType dtype) {
    return dtype_kind(dtype) & KIND_INTEGER && dtype_bits(dtype) < 8;
}

Value *convert(Builder *b, Value *x, DType to, bool saturate) {
    if (dtype_of(x) == to)
        return x;
    if (to == DT_F8E8M0)
        return to_power_of_two(b, x, ROUND_UP, saturate);
    bool clamps = dtype_is_float(to) && (dtype_bits(to) == 4 || (dtype_bits(to) == 8 && saturate));
    return build_convert(b, clamps ? OP_CAST_SATURATE : OP_CAST, x, to);
}

// Floats get eight digits, or as many more as it takes to read the same number back.
static Label number_text(DType dtype, Scalar number) {
    Label label;
    if (dtype_kind(dtype) == KIND_UNSIGNED) {
        g_snprintf(label.text, sizeof label.text, "%" PRIu64, number.u);
    } else if (!dtype_is_float(dtype)) {
        g_snprintf(label.text, sizeof label.text, "%" PRId64, number.i);
    } else if (!isfinite(number.f)) {
        g_strlcpy(label.text, isnan(number.f) ? "NaN" : number.f > 0 ? "INF" : "-INF", sizeof label.text);
    } else {
        label = float_text(dtype, number.f, 8);
    }
    return label;
}

static Value *printed(Builder *b, const Tensor *numbers) {
    DType dtype = numbers->type.dtype;
    build_require(b, dtype_kind(dtype) != KIND_COMPLEX, "complex numbers cannot be cast");
    Tensor *strings = build_tensor(b, DT_STRING, type_dims(&numbers->type));
    for (int64_t i = 0; i < type_count(&numbers->type); i++) {
        Scalar number = scalar_load(dtype, (const char *)numbers->data + i * dtype_size(dtype));
        tensor_set_string(strings, i, number_text(dtype, number).text);
    }
    return build_constant(b, strings);
}

// Reads an f64 or an i64. Whole numbers do not pass through a double, which would round those above 2^53.
static Scalar parsed_number(Builder *b, const char *text, DType dtype) {
    char *end;
    Scalar real = {.f = g_ascii_strtod(text, &end)};
    build_require(b, end != text && end[strspn(end, " \t\r\n")] == '\0', "\"%.40s\" is not a number", text);
    if (dtype == DT_F64)
        return real;
    char *whole_end;
    Scalar whole = {.u = g_ascii_strtoull(text, &whole_end, 10)};
    return whole_end == end ? whole : scalar_convert(DT_F64, DT_I64, real);
}

// The numbers, in the widest type of the same sort as `to`.
static Value *parsed(Builder *b, const Tensor *strings, DType to) {
    DType dtype = dtype_kind(to) & KIND_INTEGER && !is_packed_integer(to) ? DT_I64 : DT_F64;
    Tensor *numbers = build_tensor(b, dtype, type_dims(&strings->type));
    for (int64_t i = 0; i < type_count(&strings->type); i++)
        ((Scalar *)numbers->data)[i] = parsed_number(b, tensor_string(strings, i), dtype);
    return build_constant(b, numbers);
}

Value *cast_input(OnnxCall *c, DType to) {
    Builder *b = c->b;
    Value *x = c->in[0];
    if (dtype_of(x) == to)
        return x;
    if (to == DT_STRING)
        return printed(b, input_contents(c, 0));
    if (dtype_of(x) == DT_STRING)
        x = parsed(b, input_contents(c, 0), to);
    if (is_packed_integer(to) && dtype_is_float(dtype_of(x)))
        x = nearest_integers(b, x);
    bool saturate = attr_int(c, "saturate", 1);
    if (to == DT_F8E8M0)
        return to_power_of_two(b, x, attr_choice(c, "round_mode", "up|down|nearest"), saturate);
    // Until opset 24, saturation left infinities to become NaN in the types without a negative zero.
    if (saturate && c->opset < 24 && (to == DT_F8E4M3FNUZ || to == DT_F8E5M2FNUZ) && dtype_is_float(dtype_of(x)))
        return build_select(b, build_unary(b, OP_IS_INF, x), build_scalar(b, to, NAN), convert(b, x, to, true));
    return convert(b, x, to, saturate);
}

static void import_cast(OnnxCall *c) {
    attr_require(c, "to");
    // The first version names the type. The names are in the order of their numbers, which start at 1.
    static const char names[] = "FLOAT|UINT8|INT8|UINT16|INT16|INT32|INT64|STRING|BOOL|FLOAT16|DOUBLE|UINT32|UINT64";
    c->out[0] = cast_input(c, c->opset < 6 ? (DType)(attr_choice(c, "to", names) + 1) : attr_dtype(c, "to", DT_NONE));
}

static void import_cast_like(OnnxCall *c) {
    c->out[0] = cast_input(c, dtype_of(c->in[1]));
}

static void import_bit_cast(OnnxCall *c) {
    attr_require(c, "to");
    onnx_require(c, dtype_of(c->in[0]) != DT_STRING, "a string has no bits to cast");
    c->out[0] = build_convert(c->b, OP_BITCAST, c->in[0], attr_dtype(c, "to", DT_NONE));
}

ONNX_OPS({"Cast", 1, ONNX_LATEST, "input:a", import_cast},
         {"CastLike", 15, ONNX_LATEST, "input:a target_type:a", import_cast_like},
         {"BitCast", 26, ONNX_LATEST, "input:a", import_bit_cast, 0, ONNX_NO_GRADIENT})
