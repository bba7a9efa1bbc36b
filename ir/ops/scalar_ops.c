// Floats are computed in double and integers in 64 bits; whoever stores the result rounds or wraps it.
#include "ir/ops/scalar_ops.h"

#include <inttypes.h>
#include <math.h>

static double sign(double x) {
    return x > 0 ? 1 : x < 0 ? -1 : x;
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double softplus(double x) {
    return (x > 0 ? x : 0) + log1p(exp(-fabs(x)));
}

static double relu(double x) {
    return x < 0 ? 0 : x;
}

static double gelu(double x) {
    return 0.5 * x * erfc(-x * M_SQRT1_2);
}

// 0.5 (1 + tanh u) is sigmoid(2 u), which does not cancel for negative u.
static double gelu_tanh(double x) {
    return x * sigmoid(2 * M_2_SQRTPI * M_SQRT1_2 * (x + 0.044715 * x * x * x));
}

static double silu(double x) {
    return x * sigmoid(x);
}

static double hard_swish(double x) {
    return x * CLAMP(x / 6 + 0.5, 0, 1);
}

enum { LOGICAL = KIND_INTEGER | KIND_BOOL, ORDERED = KIND_NUMBER | KIND_BOOL, EXACT = ORDERED | KIND_STRING };

static const struct {
    const char *name;
    int arity;
    int kinds;               // of the operands
    double (*unary)(double); // for floats, where one function says it all
    bool predicate;          // the result is bool
} ops[SCALAR_OP_COUNT] = {
    [OP_COPY] = {"copy", 1, KIND_ANY},
    [OP_CAST] = {"cast", 1, ORDERED},
    [OP_CAST_SATURATE] = {"cast_saturate", 1, ORDERED},
    [OP_CAST_CHECKED] = {"cast_checked", 1, ORDERED},
    [OP_BITCAST] = {"bitcast", 1, EXACT}, // a string gives the number that stands for it
    [OP_NEG] = {"neg", 1, KIND_NUMBER},
    [OP_ABS] = {"abs", 1, KIND_NUMBER, fabs},
    [OP_SIGN] = {"sign", 1, KIND_NUMBER, sign},
    [OP_FLOOR] = {"floor", 1, KIND_NUMBER, floor},
    [OP_CEIL] = {"ceil", 1, KIND_NUMBER, ceil},
    [OP_ROUND] = {"round", 1, KIND_NUMBER, nearbyint},
    [OP_SQRT] = {"sqrt", 1, KIND_FLOAT, sqrt},
    [OP_EXP] = {"exp", 1, KIND_FLOAT, exp},
    [OP_EXPM1] = {"expm1", 1, KIND_FLOAT, expm1},
    [OP_LOG] = {"log", 1, KIND_FLOAT, log},
    [OP_LOG1P] = {"log1p", 1, KIND_FLOAT, log1p},
    [OP_SIN] = {"sin", 1, KIND_FLOAT, sin},
    [OP_COS] = {"cos", 1, KIND_FLOAT, cos},
    [OP_TAN] = {"tan", 1, KIND_FLOAT, tan},
    [OP_ASIN] = {"asin", 1, KIND_FLOAT, asin},
    [OP_ACOS] = {"acos", 1, KIND_FLOAT, acos},
    [OP_ATAN] = {"atan", 1, KIND_FLOAT, atan},
    [OP_SINH] = {"sinh", 1, KIND_FLOAT, sinh},
    [OP_COSH] = {"cosh", 1, KIND_FLOAT, cosh},
    [OP_TANH] = {"tanh", 1, KIND_FLOAT, tanh},
    [OP_ASINH] = {"asinh", 1, KIND_FLOAT, asinh},
    [OP_ACOSH] = {"acosh", 1, KIND_FLOAT, acosh},
    [OP_ATANH] = {"atanh", 1, KIND_FLOAT, atanh},
    [OP_ERF] = {"erf", 1, KIND_FLOAT, erf},
    [OP_SIGMOID] = {"sigmoid", 1, KIND_FLOAT, sigmoid},
    [OP_SOFTPLUS] = {"softplus", 1, KIND_FLOAT, softplus},
    [OP_RELU] = {"relu", 1, KIND_NUMBER, relu},
    [OP_GELU] = {"gelu", 1, KIND_FLOAT, gelu},
    [OP_GELU_TANH] = {"gelu_tanh", 1, KIND_FLOAT, gelu_tanh},
    [OP_SILU] = {"silu", 1, KIND_FLOAT, silu},
    [OP_HARD_SWISH] = {"hard_swish", 1, KIND_FLOAT, hard_swish},
    [OP_NOT] = {"not", 1, LOGICAL},
    [OP_IS_NAN] = {"is_nan", 1, KIND_FLOAT, .predicate = true},
    [OP_IS_INF] = {"is_inf", 1, KIND_FLOAT, .predicate = true},
    [OP_ADD] = {"add", 2, KIND_NUMBER},
    [OP_SUB] = {"sub", 2, KIND_NUMBER},
    [OP_MUL] = {"mul", 2, KIND_NUMBER},
    [OP_DIV] = {"div", 2, KIND_NUMBER},
    [OP_MOD] = {"mod", 2, KIND_NUMBER},
    [OP_FMOD] = {"fmod", 2, KIND_NUMBER},
    [OP_POW] = {"pow", 2, KIND_NUMBER},
    [OP_MAX] = {"max", 2, ORDERED},
    [OP_MIN] = {"min", 2, ORDERED},
    [OP_LEAKY_RELU] = {"leaky_relu", 2, KIND_FLOAT},
    [OP_AND] = {"and", 2, LOGICAL},
    [OP_OR] = {"or", 2, LOGICAL},
    [OP_XOR] = {"xor", 2, LOGICAL},
    [OP_SHIFT_LEFT] = {"shift_left", 2, KIND_INTEGER},
    [OP_SHIFT_RIGHT] = {"shift_right", 2, KIND_INTEGER},
    [OP_EQUAL] = {"equal", 2, EXACT, .predicate = true},
    [OP_LESS] = {"less", 2, ORDERED, .predicate = true},
    [OP_LESS_EQUAL] = {"less_equal", 2, ORDERED, .predicate = true},
    [OP_CHECK_INDEX] = {"check_index", 2, KIND_SIGNED},
    [OP_SELECT] = {"select", 3, EXACT},
    [OP_CLAMP] = {"clamp", 3, KIND_NUMBER},
};

const char *scalar_op_name(int op) {
    return op >= 0 && op < SCALAR_OP_COUNT ? ops[op].name : NULL;
}

int scalar_op_arity(ScalarOp op) {
    return ops[op].arity;
}

bool scalar_op_infer(ScalarOp op, const DType *operands, DType target, DType *result, GError **error) {
    const char *name = ops[op].name;
    DType dtype = operands[ops[op].arity - 1];
    if (op == OP_SELECT && operands[0] != DT_BOOL)
        return fail(error, "the condition is %s, expected bool", dtype_name(operands[0]));
    for (int i = op == OP_SELECT; i < ops[op].arity; i++)
        if (operands[i] != dtype)
            return fail(error, "%s of %s and %s: expected one element type", name, dtype_name(operands[i]),
                        dtype_name(dtype));
    if (!(dtype_kind(dtype) & ops[op].kinds))
        return fail(error, "%s is not defined for %s", name, dtype_name(dtype));
    *result = ops[op].predicate ? DT_BOOL : dtype;
    if (!scalar_op_is_cast(op))
        return true;
    *result = target;
    if (!dtype_is_valid(target) || !(dtype_kind(target) & ORDERED) ||
        (op == OP_BITCAST && dtype_bits(target) != dtype_bits(dtype)))
        return fail(error, "there is no %s from %s to %s", name, dtype_name(dtype), dtype_name(target));
    return true;
}

static double float_max(double x, double y) {
    return x > y || isnan(x) ? x : y;
}

static double float_min(double x, double y) {
    return x < y || isnan(x) ? x : y;
}

static Scalar apply_float(ScalarOp op, const Scalar *operands) {
    double x = operands[0].f, y = ops[op].arity > 1 ? operands[1].f : 0;
    switch (op) {
    case OP_NEG: return (Scalar){.f = -x};
    case OP_IS_NAN: return (Scalar){.u = isnan(x) != 0};
    case OP_IS_INF: return (Scalar){.u = isinf(x) != 0};
    case OP_ADD: return (Scalar){.f = x + y};
    case OP_SUB: return (Scalar){.f = x - y};
    case OP_MUL: return (Scalar){.f = x * y};
    case OP_DIV: return (Scalar){.f = x / y};
    case OP_FMOD: return (Scalar){.f = fmod(x, y)};
    case OP_MOD: {
        double rest = fmod(x, y);
        return (Scalar){.f = rest == 0 ? copysign(0, y) : (rest < 0) != (y < 0) ? rest + y : rest};
    }
    case OP_POW: return (Scalar){.f = pow(x, y)};
    case OP_MAX: return (Scalar){.f = float_max(x, y)};
    case OP_MIN: return (Scalar){.f = float_min(x, y)};
    case OP_LEAKY_RELU: return (Scalar){.f = x > 0 ? x : x * y};
    case OP_EQUAL: return (Scalar){.u = x == y};
    case OP_LESS: return (Scalar){.u = x < y};
    case OP_LESS_EQUAL: return (Scalar){.u = x <= y};
    case OP_CLAMP: return (Scalar){.f = float_min(float_max(x, y), operands[2].f)};
    default: return (Scalar){.f = ops[op].unary(x)};
    }
}

static bool is_less(Scalar x, Scalar y, bool is_signed) {
    return is_signed ? x.i < y.i : x.u < y.u;
}

static uint64_t integer_power(Scalar base, Scalar exponent, bool is_signed) {
    if (is_signed && exponent.i < 0) // 1 / base^n, truncated
        return base.i == 1 ? 1 : base.i == -1 ? (exponent.u & 1 ? base.u : 1) : 0;
    uint64_t power = 1;
    for (; exponent.u; exponent.u >>= 1, base.u *= base.u)
        if (exponent.u & 1)
            power *= base.u;
    return power;
}

static uint64_t integer_divide(ScalarOp op, Scalar x, Scalar y, bool is_signed) {
    if (!is_signed)
        return op == OP_DIV ? x.u / y.u : x.u % y.u;
    if (y.i == -1) // the lowest number over -1 would trap
        return op == OP_DIV ? -x.u : 0;
    if (op == OP_DIV)
        return x.i / y.i;
    int64_t rest = x.i % y.i;
    return op == OP_MOD && rest != 0 && (rest < 0) != (y.i < 0) ? rest + y.i : rest;
}

static uint64_t apply_integer(ScalarOp op, DType dtype, const Scalar *operands) {
    bool is_signed = dtype_kind(dtype) == KIND_SIGNED;
    Scalar x = operands[0], y = ops[op].arity > 1 ? operands[1] : x;
    bool negative = is_signed && x.i < 0;
    switch (op) {
    case OP_NEG: return -x.u;
    case OP_ABS: return negative ? -x.u : x.u;
    case OP_SIGN: return negative ? UINT64_MAX : x.u != 0;
    case OP_RELU: return negative ? 0 : x.u;
    case OP_NOT: return dtype == DT_BOOL ? !x.u : ~x.u;
    case OP_ADD: return x.u + y.u;
    case OP_SUB: return x.u - y.u;
    case OP_MUL: return x.u * y.u;
    case OP_DIV:
    case OP_MOD:
    case OP_FMOD: return integer_divide(op, x, y, is_signed);
    case OP_POW: return integer_power(x, y, is_signed);
    case OP_MAX: return is_less(x, y, is_signed) ? y.u : x.u;
    case OP_MIN: return is_less(x, y, is_signed) ? x.u : y.u;
    case OP_AND: return x.u & y.u;
    case OP_OR: return x.u | y.u;
    case OP_XOR: return x.u ^ y.u;
    case OP_SHIFT_LEFT: return y.u < 64 ? x.u << y.u : 0;
    case OP_SHIFT_RIGHT: return is_signed ? (uint64_t)(x.i >> MIN(y.u, 63)) : y.u < 64 ? x.u >> y.u : 0;
    case OP_EQUAL: return x.u == y.u;
    case OP_LESS: return is_less(x, y, is_signed);
    case OP_LESS_EQUAL: return !is_less(y, x, is_signed);
    case OP_CHECK_INDEX: return negative ? x.u + y.u : x.u;
    case OP_CLAMP:
        x = is_less(x, y, is_signed) ? y : x;
        return is_less(x, operands[2], is_signed) ? x.u : operands[2].u;
    default: return x.u; // rounding changes no integer
    }
}

static Scalar saturate(DType from, DType to, Scalar value) {
    if (!dtype_is_float(from) && !dtype_is_float(to))
        return value;
    value = scalar_convert(from, DT_F64, value);
    Scalar lowest = dtype_lowest(to), highest = dtype_highest(to);
    if (to != DT_BOOL && value.f <= scalar_convert(to, DT_F64, lowest).f)
        return lowest;
    return value.f >= scalar_convert(to, DT_F64, highest).f ? highest : scalar_convert(DT_F64, to, value);
}

static Scalar reinterpret(DType from, DType to, Scalar value) {
    uint64_t bits = 0;
    scalar_store(from, &bits, value);
    return scalar_load(to, &bits);
}

bool scalar_op_apply(ScalarOp op, DType dtype, DType result_type, const Scalar *operands, Scalar *result,
                     GError **error) {
    switch (op) {
    case OP_COPY: *result = operands[0]; return true;
    case OP_SELECT: *result = operands[operands[0].u ? 1 : 2]; return true;
    case OP_CAST_CHECKED:
    case OP_CAST: *result = scalar_convert(dtype, result_type, operands[0]); return true;
    case OP_CAST_SATURATE: *result = saturate(dtype, result_type, operands[0]); return true;
    case OP_BITCAST: *result = reinterpret(dtype, result_type, operands[0]); return true;
    default: break;
    }
    if (dtype_is_float(dtype)) {
        *result = apply_float(op, operands);
        return true;
    }
    if ((op == OP_DIV || op == OP_MOD || op == OP_FMOD) && operands[1].u == 0)
        return fail(error, "integer division by zero");
    if (op == OP_CHECK_INDEX &&
        (operands[1].i <= 0 || operands[0].i >= operands[1].i || operands[0].i < -operands[1].i))
        return fail(error, "index %" PRId64 " is out of range for an axis of %" PRId64 " elements", operands[0].i,
                    operands[1].i);
    result->u = apply_integer(op, dtype, operands);
    return true;
}

Scalar scalar_op_identity(ScalarOp op, DType dtype) {
    bool is_float = dtype_is_float(dtype);
    switch (op) {
    case OP_MUL: return is_float ? (Scalar){.f = 1} : (Scalar){.u = 1};
    case OP_MAX: return is_float ? (Scalar){.f = -INFINITY} : dtype_lowest(dtype);
    case OP_MIN: return is_float ? (Scalar){.f = INFINITY} : dtype_highest(dtype);
    case OP_AND: return scalar_round(dtype, (Scalar){.u = UINT64_MAX});
    default: return (Scalar){.u = 0};
    }
}
