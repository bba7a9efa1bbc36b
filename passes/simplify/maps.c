// Algebraic identities of elementwise maps. They hold for NaN, infinities and signed zeros too, so x + 0.0, x * 0.0
// and x - x stay as they are. Only powers, which become products and roots, may round differently.
#include "passes/match.h"

#include <math.h>

static bool is_neutral(ScalarOp op, const Value *operand) {
    double number;
    if (!uniform_number(operand, &number))
        return false;
    bool floating = dtype_is_float(dtype_of(operand));
    switch (op) {
    case OP_ADD: return number == 0 && (!floating || signbit(number));
    case OP_SUB: return number == 0 && !signbit(number);
    case OP_MUL:
    case OP_DIV: return number == 1;
    case OP_MAX: return number == -INFINITY;
    case OP_MIN: return number == INFINITY;
    case OP_AND: return dtype_of(operand) == DT_BOOL && number == 1;
    case OP_OR:
    case OP_XOR:
    case OP_SHIFT_LEFT:
    case OP_SHIFT_RIGHT: return number == 0;
    default: return false;
    }
}

static Value *drop_neutral_operand(ScalarOp op, Value *x, Value *y) {
    bool commutes = op != OP_SUB && op != OP_DIV && op != OP_SHIFT_LEFT && op != OP_SHIFT_RIGHT;
    return is_neutral(op, y) ? x : commutes && is_neutral(op, x) ? y : NULL;
}

// Dividing by a power of two is multiplying by its reciprocal, where the type holds that.
static Value *simplify_division(Builder *b, Value *x, const Value *divisor) {
    double number;
    int exponent;
    if (!dtype_is_float(dtype_of(x)) || !uniform_number(divisor, &number) || fabs(frexp(number, &exponent)) != 0.5)
        return NULL;
    double reciprocal = 1 / number;
    bool exact = isfinite(reciprocal) && scalar_round(dtype_of(x), (Scalar){.f = reciprocal}).f == reciprocal;
    return exact ? build_binary_number(b, OP_MUL, x, reciprocal) : NULL;
}

enum { MAX_SIGN_DEPTH = 8 };

// Whether no element can be below zero, or be -0. Recurses at most MAX_SIGN_DEPTH deep.
static bool lacks_sign(const Value *value, int depth) {
    double number;
    if (uniform_number(value, &number))
        return !signbit(number);
    const Node *node = value->node;
    Value *const *in = node->inputs;
    if (depth == MAX_SIGN_DEPTH || !dtype_is_float(dtype_of(value)))
        return false;
    if (is_map(value, OP_ABS) || is_map(value, OP_EXP) || (is_map(value, OP_MUL) && in[0] == in[1]))
        return true;
    if (is_map(value, OP_ADD) || is_map(value, OP_MUL) || is_map(value, OP_DIV))
        return lacks_sign(in[0], depth + 1) && lacks_sign(in[1], depth + 1);
    bool sums = (made_by(value, &reduce_primitive) && ((const ReduceAttrs *)node->op.attrs)->op == OP_ADD) ||
                (made_by(value, &pool_primitive) && ((const PoolAttrs *)node->op.attrs)->kind != POOL_MAX);
    return (sums || is_map(value, OP_CAST) || op_is_view(&node->op)) && lacks_sign(in[0], depth + 1);
}

// pow(x, 0.5) is sqrt(x), except that it takes -0 to 0 and -infinity to infinity. A variance needs no such care.
static Value *build_half_power(Builder *b, Value *x) {
    if (lacks_sign(x, 0))
        return build_unary(b, OP_SQRT, x);
    Value *is_lowest = build_binary_number(b, OP_EQUAL, x, -INFINITY),
          *without_minus_zero = build_binary_number(b, OP_ADD, x, 0);
    return build_unary(b, OP_SQRT, build_select(b, is_lowest, build_number(b, x, INFINITY), without_minus_zero));
}

static Value *simplify_power(Builder *b, Value *x, const Value *exponent) {
    double number;
    if (dtype_kind(dtype_of(x)) != KIND_FLOAT || dtype_size(dtype_of(x)) < 2 || !uniform_number(exponent, &number))
        return NULL;
    if (number == 1)
        return x;
    if (number == 2)
        return build_mul(b, x, x);
    if (number == 3)
        return build_mul(b, build_mul(b, x, x), x);
    if (number == 0.5)
        return build_half_power(b, x);
    if (number == -0.5 || number == -1)
        return build_div(b, build_number(b, x, 1), number == -1 ? x : build_half_power(b, x));
    return NULL;
}

// How many binary digits a type holds exactly, for the types that a cast may pass through unharmed.
static int exact_digits(DType dtype) {
    switch (dtype) {
    case DT_BF16: return 8;
    case DT_F16: return 11;
    case DT_F32: return 24;
    case DT_F64: return 53;
    case DT_BOOL: return 1;
    default: return dtype_kind(dtype) & KIND_INTEGER ? dtype_bits(dtype) - (dtype_kind(dtype) == KIND_SIGNED) : 0;
    }
}

static bool holds_every_value(DType wide, DType narrow) {
    if (dtype_is_float(narrow))
        return (wide == DT_F32 || wide == DT_F64) && dtype_bits(wide) >= dtype_bits(narrow);
    bool loses_sign = dtype_kind(narrow) == KIND_SIGNED && !(dtype_kind(wide) & (KIND_SIGNED | KIND_FLOAT));
    return exact_digits(narrow) > 0 && exact_digits(wide) >= exact_digits(narrow) && !loses_sign;
}

static Value *simplify_cast(Builder *b, Value *x, DType to) {
    if (dtype_of(x) == to)
        return x;
    Value *source = map_operand(x, OP_CAST, 0);
    if (!source || !holds_every_value(dtype_of(x), dtype_of(source)))
        return NULL;
    // An integer that is out of range wraps, but the same number as a float need not.
    bool changes_rule = dtype_is_float(dtype_of(x)) != dtype_is_float(dtype_of(source)) &&
                        (dtype_kind(to) & KIND_INTEGER) && !holds_every_value(to, dtype_of(source));
    return changes_rule ? NULL : build_cast(b, source, to);
}

static Value *simplify_select(Builder *b, Value *condition, Value *if_true, Value *if_false) {
    double number;
    if (uniform_number(condition, &number))
        return number != 0 ? if_true : if_false;
    if (if_true == if_false)
        return if_true;
    Value *opposite = map_operand(condition, OP_NOT, 0);
    return opposite ? build_select(b, opposite, if_false, if_true) : NULL;
}

// min(max(x, low), high), for floats and bounds that are numbers.
typedef struct {
    Value *x;
    double low, high;
} Bounds;

static bool match_bounds(const Value *value, Bounds *bounds) {
    Value *const *in = value->node->inputs;
    *bounds = (Bounds){NULL, -INFINITY, INFINITY};
    if (is_map(value, OP_RELU)) {
        *bounds = (Bounds){in[0], 0, INFINITY};
    } else if (is_map(value, OP_CLAMP)) {
        if (uniform_number(in[1], &bounds->low) && uniform_number(in[2], &bounds->high))
            bounds->x = in[0];
    } else if (is_map(value, OP_MAX) || is_map(value, OP_MIN)) {
        double *bound = is_map(value, OP_MAX) ? &bounds->low : &bounds->high;
        bounds->x = uniform_number(in[1], bound) ? in[0] : uniform_number(in[0], bound) ? in[1] : NULL;
    }
    return bounds->x && bounds->low <= bounds->high;
}

static double bounded(double number, const Bounds *bounds) {
    return fmin(fmax(number, bounds->low), bounds->high);
}

// Two bounds in a row are one: the inner ones, passed through the outer. So Relu then Clip(-1, 1) is Clip(0, 1).
static Value *merge_bounds(Builder *b, const Value *value) {
    Bounds outer, inner, both;
    DType dtype = dtype_of(value);
    if (!dtype_is_float(dtype) || dtype_size(dtype) < 2 || !match_bounds(value, &outer))
        return NULL;
    bool nested = match_bounds(outer.x, &inner) && has_one_reader(outer.x);
    both = nested ? (Bounds){inner.x, bounded(inner.low, &outer), bounded(inner.high, &outer)} : outer;
    if (both.low == -INFINITY && both.high == INFINITY)
        return both.x;
    if (both.low == 0 && both.high == INFINITY)
        return nested || !is_map(value, OP_RELU) ? build_unary(b, OP_RELU, both.x) : NULL;
    return nested ? build_clamp(b, both.x, build_number(b, value, both.low), build_number(b, value, both.high)) : NULL;
}

// Along an axis on which every operand repeats, so does the result.
static Value *compute_before_broadcast(Builder *b, const Node *node) {
    Dims small = dims_filled(rank_of(node->outputs), 1);
    for (int i = 0; i < node->op.input_count; i++)
        for (int axis = 0; axis < small.count; axis++)
            small.at[axis] = MAX(small.at[axis], dim_of(unbroadcast(node->inputs[i]), axis));
    if (dims_product(small) >= count_of(node->outputs))
        return NULL;
    Value *operands[MAX_ARITY];
    for (int i = 0; i < node->op.input_count; i++)
        operands[i] = build_broadcast(b, unbroadcast(node->inputs[i]), small);
    return build_broadcast(b, build_like(b, node, NULL, operands), dims_of(node->outputs));
}

static Value *apply_identity(Builder *b, const Node *node) {
    const MapAttrs *attrs = node->op.attrs;
    Value *const *in = node->inputs;
    switch (attrs->op) {
    case OP_COPY: return in[0];
    case OP_CAST: return simplify_cast(b, in[0], attrs->to);
    case OP_NEG:
    case OP_NOT: return map_operand(in[0], attrs->op, 0);
    case OP_ABS:
    case OP_FLOOR:
    case OP_CEIL:
    case OP_ROUND:
    case OP_RELU: return is_map(in[0], attrs->op) ? in[0] : NULL;
    case OP_DIV: return is_neutral(OP_DIV, in[1]) ? in[0] : simplify_division(b, in[0], in[1]);
    case OP_POW: return simplify_power(b, in[0], in[1]);
    case OP_SELECT: return simplify_select(b, in[0], in[1], in[2]);
    default: return node->op.input_count == 2 ? drop_neutral_operand(attrs->op, in[0], in[1]) : NULL;
    }
}

Value *simplify_map(Builder *b, Node *node, bool keep_kinks) {
    Value *simpler = apply_identity(b, node);
    if (!simpler && !keep_kinks)
        simpler = merge_bounds(b, node->outputs);
    return simpler ? simpler : compute_before_broadcast(b, node);
}
