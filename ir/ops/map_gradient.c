// The derivatives of the scalar ops. At kinks and ties they follow PyTorch. Where the result y serves as well as the
// operand x they read y, so that the forward op may still be fused with its producer or run in place.
#include "ir/constant.h"
#include "ir/ops/map.h"

#include <math.h>

static Value *scaled(Builder *b, Value *x, double factor) {
    return build_binary_number(b, OP_MUL, x, factor);
}

static Value *shifted(Builder *b, Value *x, double amount) {
    return build_binary_number(b, OP_ADD, x, amount);
}

static Value *one_minus(Builder *b, Value *x) {
    return build_sub(b, build_number(b, x, 1), x);
}

static Value *square(Builder *b, Value *x) {
    return build_mul(b, x, x);
}

static Value *root(Builder *b, Value *x) {
    return build_unary(b, OP_SQRT, x);
}

static Value *negated(Builder *b, Value *x) {
    return build_unary(b, OP_NEG, x);
}

static Value *less(Builder *b, Value *x, Value *y) {
    return build_binary(b, OP_LESS, x, y);
}

// Selecting, unlike multiplying by a mask, keeps an infinite gradient from turning into NaN where it is not wanted.
static Value *only_where(Builder *b, Value *condition, Value *g) {
    return build_select(b, condition, g, build_number(b, g, 0));
}

static Value *except_where(Builder *b, Value *condition, Value *g) {
    return build_select(b, condition, build_number(b, g, 0), g);
}

// gelu = x Phi(x), so its slope is Phi(x) + x phi(x).
static Value *gelu_slope(Builder *b, Value *x) {
    Value *cumulative = shifted(b, scaled(b, build_unary(b, OP_ERF, scaled(b, x, M_SQRT1_2)), 0.5), 0.5);
    Value *density = scaled(b, build_unary(b, OP_EXP, scaled(b, square(b, x), -0.5)), M_2_SQRTPI * M_SQRT1_2 / 2);
    return build_add(b, cumulative, build_mul(b, x, density));
}

// gelu_tanh = x (1 + t) / 2 with t = tanh(k (x + c x^3)).
static Value *gelu_tanh_slope(Builder *b, Value *x) {
    const double k = M_2_SQRTPI * M_SQRT1_2, c = 0.044715;
    Value *x2 = square(b, x);
    Value *t = build_unary(b, OP_TANH, build_mul(b, x, shifted(b, scaled(b, x2, k * c), k)));
    Value *t_slope = build_mul(b, one_minus(b, square(b, t)), shifted(b, scaled(b, x2, 3 * k * c), k));
    return scaled(b, build_add(b, shifted(b, t, 1), build_mul(b, x, t_slope)), 0.5);
}

static Value *silu_slope(Builder *b, Value *x) {
    Value *s = build_unary(b, OP_SIGMOID, x);
    return build_mul(b, s, shifted(b, build_mul(b, x, one_minus(b, s)), 1));
}

static Value *hard_swish_gradient(Builder *b, Value *g, Value *x) {
    Value *curved = build_mul(b, g, shifted(b, scaled(b, x, 1.0 / 3), 0.5));
    Value *rising = build_select(b, build_binary_number(b, OP_LESS, x, 3), curved, g);
    return except_where(b, build_binary_number(b, OP_LESS_EQUAL, x, -3), rising);
}

static Value *unary_gradient(Builder *b, ScalarOp op, Value *g, Value *x, Value *y) {
    switch (op) {
    case OP_COPY: return g;
    case OP_CAST:
    case OP_CAST_CHECKED:
    case OP_CAST_SATURATE: return build_cast(b, g, dtype_of(x));
    case OP_NEG: return negated(b, g);
    case OP_ABS: return build_mul(b, g, build_unary(b, OP_SIGN, x));
    case OP_SIGN:
    case OP_FLOOR:
    case OP_CEIL:
    case OP_ROUND: return NULL;
    case OP_SQRT: return build_div(b, g, scaled(b, y, 2));
    case OP_EXP: return build_mul(b, g, y);
    case OP_EXPM1: return build_mul(b, g, shifted(b, y, 1));
    case OP_LOG: return build_div(b, g, x);
    case OP_LOG1P: return build_div(b, g, shifted(b, x, 1));
    case OP_SIN: return build_mul(b, g, build_unary(b, OP_COS, x));
    case OP_COS: return negated(b, build_mul(b, g, build_unary(b, OP_SIN, x)));
    case OP_TAN: return build_mul(b, g, shifted(b, square(b, y), 1));
    case OP_ASIN: return build_div(b, g, root(b, one_minus(b, square(b, x))));
    case OP_ACOS: return negated(b, build_div(b, g, root(b, one_minus(b, square(b, x)))));
    case OP_ATAN: return build_div(b, g, shifted(b, square(b, x), 1));
    case OP_SINH: return build_mul(b, g, build_unary(b, OP_COSH, x));
    case OP_COSH: return build_mul(b, g, build_unary(b, OP_SINH, x));
    case OP_TANH: return build_mul(b, g, one_minus(b, square(b, y)));
    case OP_ASINH: return build_div(b, g, root(b, shifted(b, square(b, x), 1)));
    case OP_ACOSH: return build_div(b, g, root(b, shifted(b, square(b, x), -1)));
    case OP_ATANH: return build_div(b, g, one_minus(b, square(b, x)));
    case OP_ERF: return build_mul(b, g, scaled(b, build_unary(b, OP_EXP, negated(b, square(b, x))), M_2_SQRTPI));
    case OP_SIGMOID: return build_mul(b, g, build_mul(b, y, one_minus(b, y)));
    case OP_SOFTPLUS: return build_mul(b, g, build_unary(b, OP_SIGMOID, x));
    case OP_RELU: return except_where(b, build_binary_number(b, OP_LESS_EQUAL, y, 0), g);
    case OP_GELU: return build_mul(b, g, build_cast(b, gelu_slope(b, build_widened(b, x)), dtype_of(g)));
    case OP_GELU_TANH: return build_mul(b, g, build_cast(b, gelu_tanh_slope(b, build_widened(b, x)), dtype_of(g)));
    case OP_SILU: return build_mul(b, g, silu_slope(b, x));
    case OP_HARD_SWISH: return hard_swish_gradient(b, g, x);
    default: build_fail(b, "%s has no gradient", scalar_op_name(op));
    }
}

static Value *power_base_gradient(Builder *b, Value *g, Value *base, Value *exponent) {
    double number;
    if (constant_scalar(exponent, &number) && number != 0) {
        Value *lowered = number == 2 ? base : build_binary_number(b, OP_POW, base, number - 1);
        return build_mul(b, g, scaled(b, lowered, number));
    }
    Value *slope = build_mul(b, exponent, build_binary(b, OP_POW, base, shifted(b, exponent, -1)));
    return except_where(b, build_binary_number(b, OP_EQUAL, exponent, 0), build_mul(b, g, slope));
}

static Value *power_exponent_gradient(Builder *b, Value *g, Value *base, Value *exponent, Value *y) {
    Value *flat = build_binary(b, OP_AND, build_binary_number(b, OP_EQUAL, base, 0),
                               build_binary(b, OP_LESS_EQUAL, build_number(b, exponent, 0), exponent));
    return except_where(b, flat, build_mul(b, g, build_mul(b, y, build_unary(b, OP_LOG, base))));
}

// y = dividend - q * divisor, for a whole q that is constant between the jumps.
static Value *divisor_gradient(Builder *b, Value *g, Value *dividend, Value *divisor, Value *y) {
    return build_mul(b, g, build_unary(b, OP_ROUND, build_div(b, build_sub(b, y, dividend), divisor)));
}

// A tie gives each side half.
static Value *extremum_gradient(Builder *b, ScalarOp op, Value *g, Value *own, Value *other) {
    Value *loses = op == OP_MAX ? less(b, own, other) : less(b, other, own);
    return except_where(b, loses, build_select(b, build_binary(b, OP_EQUAL, own, other), scaled(b, g, 0.5), g));
}

// An x that equals a limit keeps the gradient.
static Value *clamp_gradient(Builder *b, Value *g, Value *const *operands, int input) {
    Value *x = operands[0], *low = operands[1], *high = operands[2];
    if (input == 0)
        return only_where(b, build_binary(b, OP_LESS_EQUAL, low, x),
                          only_where(b, build_binary(b, OP_LESS_EQUAL, x, high), g));
    Value *high_wins = less(b, high, build_binary(b, OP_MAX, x, low));
    return input == 2 ? only_where(b, high_wins, g) : except_where(b, high_wins, only_where(b, less(b, x, low), g));
}

Value *map_gradient(Builder *b, Node *node, Value *const *output_grads, int input) {
    ScalarOp op = ((const MapAttrs *)node->op.attrs)->op;
    Value *g = output_grads[0], *y = &node->outputs[0], *const *x = node->inputs;
    switch (op) {
    case OP_ADD: return g;
    case OP_SUB: return input == 0 ? g : negated(b, g);
    case OP_MUL: return build_mul(b, g, x[1 - input]);
    case OP_DIV: return input == 0 ? build_div(b, g, x[1]) : negated(b, build_mul(b, build_div(b, g, x[1]), y));
    case OP_MOD:
    case OP_FMOD: return input == 0 ? g : divisor_gradient(b, g, x[0], x[1], y);
    case OP_POW:
        return input == 0 ? power_base_gradient(b, g, x[0], x[1]) : power_exponent_gradient(b, g, x[0], x[1], y);
    case OP_MAX:
    case OP_MIN: return extremum_gradient(b, op, g, x[input], x[1 - input]);
    case OP_LEAKY_RELU:
        return build_select(b, less(b, build_number(b, g, 0), x[0]), input == 0 ? g : build_number(b, g, 0),
                            build_mul(b, g, x[1 - input]));
    case OP_SELECT: return input == 1 ? only_where(b, x[0], g) : except_where(b, x[0], g);
    case OP_CLAMP: return clamp_gradient(b, g, x, input);
    default: return unary_gradient(b, op, g, x[0], y);
    }
}
