// Softmax, LayerNorm and RMSNorm: composites that divide a tensor by a statistic of its own rows.
#include "passes/match.h"

#include <math.h>

// The axes, as bits, along which `small` has been reduced from `whole`; 0 if there are none, or the ranks differ.
static unsigned reduced_axes(const Value *small, const Value *whole) {
    unsigned axes = 0;
    for (int axis = 0; axis < rank_of(whole) && rank_of(small) == rank_of(whole); axis++)
        axes |= (unsigned)(dim_of(small, axis) != dim_of(whole, axis)) << axis;
    return axes;
}

// What a reduction by `op` reads, if one makes `value`.
static Value *reduced(const Value *value, ScalarOp op) {
    bool matches = value && made_by(value, &reduce_primitive) && ((const ReduceAttrs *)value->node->op.attrs)->op == op;
    return matches ? value->node->inputs[0] : NULL;
}

// The divisor of a reciprocal, before any broadcast.
static Value *reciprocal_of(Value *value) {
    value = unbroadcast(value);
    return is_number(map_operand(value, OP_DIV, 0), 1) ? value->node->inputs[1] : NULL;
}

// Matches n / d and n * (1 / d), and returns d as it is before any broadcast.
static Value *match_quotient(const Value *value, Value **numerator) {
    Value *const *in = value->node->inputs;
    if (is_map(value, OP_DIV)) {
        *numerator = in[0];
        return unbroadcast(in[1]);
    }
    for (int side = 0; side < 2 && is_map(value, OP_MUL); side++)
        if (reciprocal_of(in[!side])) {
            *numerator = in[side];
            return reciprocal_of(in[!side]);
        }
    return NULL;
}

// `shifted` must be x - max(x), and `total` the sum of its exponentials along the same single axis. Without the shift
// the pieces would overflow where the composite does not, so they are left alone.
static Value *softmax_of(Builder *b, const Value *shifted, const Value *total, bool log) {
    Value *x = map_operand(shifted, OP_SUB, 0), *largest = unbroadcast(map_operand(shifted, OP_SUB, 1));
    if (!x || reduced(largest, OP_MAX) != x || map_operand(reduced(total, OP_ADD), OP_EXP, 0) != shifted)
        return NULL;
    unsigned axes = reduced_axes(total, x);
    if (__builtin_popcount(axes) != 1 || reduced_axes(largest, x) != axes)
        return NULL;
    return build_named(build_softmax(b, x, __builtin_ctz(axes), log), log ? "LogSoftmax" : "Softmax");
}

Value *recognise_softmax(Builder *b, Node *node) {
    const Value *result = node->outputs;
    if (is_map(result, OP_SUB))
        return softmax_of(b, node->inputs[0], map_operand(unbroadcast(node->inputs[1]), OP_LOG, 0), true);
    Value *exponentials, *total = match_quotient(result, &exponentials);
    return total ? softmax_of(b, map_operand(exponentials, OP_EXP, 0), total, false) : NULL;
}

// tf2onnx writes a mean over trailing axes as a global average pool.
static bool is_global_average(const Value *value) {
    const PoolAttrs *pool = value->node->op.attrs;
    if (!made_by(value, &pool_primitive) || (pool->kind != POOL_AVERAGE && pool->kind != POOL_AVERAGE_PADDED))
        return false;
    const Window *window = &pool->window;
    for (int i = 0; i < window->kernel.count; i++)
        if (window->kernel.at[i] != dim_of(value->node->inputs[0], i + 2) || window->size.at[i] != 1 ||
            window->pads_begin.at[i] != 0 || window->dilations.at[i] != 1)
            return false;
    return true;
}

// What `value` is the mean of, or NULL.
static Value *averaged(Value *value) {
    if (!value)
        return NULL;
    if (is_global_average(value))
        return value->node->inputs[0];
    // A mean of 16-bit floats is summed between casts.
    Value *wide = dtype_size(dtype_of(value)) == 2 ? map_operand(value, OP_CAST, 0) : NULL;
    Affine sum = affine_of(wide && dtype_of(wide) == DT_F32 ? wide : value);
    Value *x = reduced(sum.core, OP_ADD);
    if (!x || sum.shift != 0 || !is_about(sum.scale * (double)count_of(x), (double)count_of(value), dtype_of(x)))
        return NULL;
    x = dtype_of(x) == dtype_of(value) ? x : map_operand(x, OP_CAST, 0);
    return x && dtype_of(x) == dtype_of(value) ? x : NULL;
}

static Value *squared(const Value *value) {
    Value *x = map_operand(value, OP_MUL, 0);
    return x && x == map_operand(value, OP_MUL, 1) ? x : NULL;
}

// What `value` is, less its mean over `axes`; or NULL.
static Value *centred(const Value *value, unsigned axes) {
    Value *x = map_operand(value, OP_SUB, 0), *mean = unbroadcast(map_operand(value, OP_SUB, 1));
    return x && averaged(mean) == x && reduced_axes(mean, x) == axes ? x : NULL;
}

// sqrt(mean(deviations^2) + epsilon)
typedef struct {
    Value *deviations;
    unsigned axes;
    double epsilon;
} Spread;

static bool match_spread(const Value *value, Spread *spread) {
    Value *variance = map_operand(value, OP_SQRT, 0);
    if (!variance)
        return false;
    Affine sum = {variance, 1, 0};
    if (!is_map(variance, OP_ADD) || !affine_peel(&sum))
        return false;
    *spread = (Spread){squared(averaged(sum.core)), 0, sum.shift};
    if (spread->deviations)
        spread->axes = reduced_axes(value, spread->deviations);
    return spread->axes != 0 && spread->epsilon >= 0 && isfinite(spread->epsilon);
}

// The primitive works along the last axis, so trailing axes are joined, and any one other axis is moved there.
static Value *build_over_axes(Builder *b, const Spread *spread) {
    Value *x = centred(spread->deviations, spread->axes);
    bool rms = !x;
    x = rms ? spread->deviations : x;
    int first = __builtin_ctz(spread->axes), rank = rank_of(x);
    int64_t trailing = dims_product(dims_range(dims_of(x), first, rank)), length = 1;
    for (int axis = first; axis < rank; axis++)
        length *= spread->axes >> axis & 1 ? dim_of(x, axis) : 1;
    bool joins = length == trailing;
    if (!joins && __builtin_popcount(spread->axes) != 1)
        return NULL;
    Value *rows = joins ? build_reshape(b, x, dims_append(b, dims_range(dims_of(x), 0, first), length))
                        : build_move_axis(b, x, first, -1);
    Value *result = build_named(build_normalize(b, rows, NULL, NULL, spread->epsilon, rms),
                                rms ? "RMSNormalization" : "LayerNormalization");
    return joins ? build_reshape(b, result, dims_of(x)) : build_move_axis(b, result, -1, first);
}

// `value` `op` `operand`, as one more operand of the normalisation that makes `value`; NULL if that cannot be.
static Value *extend_normalization(Builder *b, ScalarOp op, Value *value, Value *operand) {
    const Node *node = value->node;
    if (!made_by(value, &normalize_primitive) || !has_one_reader(value) ||
        node->op.input_count > (op == OP_MUL ? 1 : 2))
        return NULL;
    Value *vector = build_axis_vector(b, operand, rank_of(value) - 1);
    if (!vector)
        return NULL;
    Value *scale = op == OP_MUL                ? vector
                   : node->op.input_count == 2 ? node->inputs[1]
                                               : build_filled(b, &vector->type, 1);
    const NormalizeAttrs *attrs = node->op.attrs;
    Value *bias = op == OP_ADD ? vector : NULL;
    return build_named(build_normalize(b, node->inputs[0], scale, bias, attrs->epsilon, attrs->rms), node->display);
}

static Value *apply_to_normalization(Builder *b, ScalarOp op, Value *value, Value *operand) {
    Value *extended = extend_normalization(b, op, value, operand);
    return extended ? extended : build_binary(b, op, value, operand);
}

// The operand of a product that is not `factor`, looking through broadcasts; NULL if `factor` is neither.
static Value *other_factor(const Value *product, const Value *factor) {
    for (int side = 0; side < 2; side++)
        if (factor && unbroadcast(map_operand(product, OP_MUL, side)) == factor)
            return product->node->inputs[!side];
    return NULL;
}

// TensorFlow distributes the scale: x * k + (bias - mean * k), where k = scale / spread.
static Value *recognise_distributed(Builder *b, const Value *scaled, const Value *offset) {
    Value *bias = map_operand(offset, OP_SUB, 0);
    for (int i = 0; i < 2 && bias && is_map(scaled, OP_MUL); i++) {
        Value *x = scaled->node->inputs[i], *k = unbroadcast(scaled->node->inputs[!i]), *scale;
        Value *mean = unbroadcast(other_factor(offset->node->inputs[1], k));
        Spread spread;
        if (averaged(mean) != x || !match_spread(match_quotient(k, &scale), &spread) ||
            centred(spread.deviations, spread.axes) != x || reduced_axes(mean, x) != spread.axes)
            continue;
        Value *result = build_over_axes(b, &spread);
        if (result)
            return apply_to_normalization(b, OP_ADD, apply_to_normalization(b, OP_MUL, result, scale), bias);
    }
    return NULL;
}

Value *recognise_normalization(Builder *b, Node *node) {
    const Value *result = node->outputs;
    Value *deviations, *divisor = match_quotient(result, &deviations), *found = NULL;
    Spread spread;
    if (match_spread(divisor, &spread) && spread.deviations == deviations)
        return build_over_axes(b, &spread);
    bool adds = is_map(result, OP_ADD);
    for (int side = 0; side < 2 && !found && (adds || is_map(result, OP_MUL)); side++) {
        Value *first = node->inputs[side], *second = node->inputs[!side];
        found = extend_normalization(b, adds ? OP_ADD : OP_MUL, first, second);
        if (!found && adds)
            found = recognise_distributed(b, first, unbroadcast(second));
    }
    return found;
}
