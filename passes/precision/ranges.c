// Guesses from a value's making whether float16 can hold it. A guess that is too low costs a reported overflow, and one
// that is too high costs memory and cycles.
#include "ir/constant.h"
#include "ir/ops/composites.h"
#include "ir/ops/dequantize.h"
#include "passes/match.h"
#include "passes/precision/precision.h"

#include <math.h>
#include <string.h>

static const double HALF_LARGEST = 65504, HALF_SMALLEST_NORMAL = 0x1p-14;
static const double MASK_MAGNITUDE = 4096; // sixteen such numbers add up to an overflow

static bool adds_or_multiplies(ScalarOp op) {
    return op == OP_ADD || op == OP_MUL;
}

// An op that widens its operands ends with a cast too, but the model did not ask for that one.
bool is_explicit_rounding(const Value *value) {
    return is_map(value, OP_CAST) && dtype_is_float(dtype_of(value)) && dtype_size(dtype_of(value)) == 2 &&
           !in_one_op(value->node, view_root(value->node->inputs[0])->node);
}

static Role map_role(const Node *node) {
    ScalarOp op = elementwise_op(node);
    bool fixed =
        op == OP_BITCAST || is_explicit_rounding(node->outputs) ||
        (op == OP_CAST_SATURATE && dtype_is_float(dtype_of(node->outputs)) && dtype_size(dtype_of(node->outputs)) > 1);
    return fixed ? ROLE_FIXED : ROLE_ELEMENTWISE;
}

static Role pool_role(PoolKind kind) {
    if (kind == POOL_SUM)
        return ROLE_SUM;
    return kind == POOL_MAX || kind == POOL_ARGMAX ? ROLE_SELECTION : ROLE_AVERAGE;
}

Role role_of(const Node *node) {
    static const struct {
        const Primitive *primitive;
        Role role;
    } roles[] = {
        {&add_bias_primitive, ROLE_ELEMENTWISE},
        {&concat_primitive, ROLE_SELECTION},
        {&pad_primitive, ROLE_SELECTION},
        {&fill_padding_primitive, ROLE_AVERAGE},
        {&gather_primitive, ROLE_SELECTION},
        {&sort_primitive, ROLE_SELECTION},
        {&unpool_primitive, ROLE_AVERAGE},
        {&softmax_primitive, ROLE_NORM},
        {&normalize_primitive, ROLE_NORM},
        {&scan_primitive, ROLE_SUM},
        {&matmul_primitive, ROLE_CONTRACTION},
        {&conv_primitive, ROLE_CONTRACTION},
        {&conv_transpose_primitive, ROLE_CONTRACTION},
        {&conv_weight_grad_primitive, ROLE_CONTRACTION},
    };
    const Primitive *primitive = node->op.primitive;
    const void *attrs = node->op.attrs;
    if (op_is_view(&node->op))
        return ROLE_VIEW;
    if (primitive == &map_primitive)
        return map_role(node);
    if (primitive == &pool_primitive)
        return pool_role(((const PoolAttrs *)attrs)->kind);
    if (primitive == &reduce_primitive)
        return adds_or_multiplies(((const ReduceAttrs *)attrs)->op) ? ROLE_SUM : ROLE_SELECTION;
    if (primitive == &scatter_primitive)
        return adds_or_multiplies(((const ScatterAttrs *)attrs)->combine) ? ROLE_SUM : ROLE_SELECTION;
    if (primitive == &resample_primitive)
        return ((const ResampleAttrs *)attrs)->weighted ? ROLE_AVERAGE : ROLE_SELECTION;
    for (size_t i = 0; i < G_N_ELEMENTS(roles); i++)
        if (roles[i].primitive == primitive)
            return roles[i].role;
    return ROLE_FIXED;
}

// Finite magnitudes are in the order of their bits.
static int32_t finite_magnitude_bits(const float *number) {
    enum { INFINITY_BITS = 0x7F800000 };
    int32_t bits;
    memcpy(&bits, number, sizeof bits);
    return (bits & INT32_MAX) < INFINITY_BITS ? bits & INT32_MAX : 0;
}

static double largest_finite_magnitude(const Tensor *tensor) {
    enum { RUN = 64 }; // a fixed length, which the C compiler vectorises
    int64_t count = type_count(&tensor->type), i = 0;
    int32_t bits = 0;
    for (; tensor->type.dtype == DT_F32 && i + RUN <= count; i += RUN)
        for (int k = 0; k < RUN; k++)
            bits = MAX(bits, finite_magnitude_bits((const float *)tensor->data + i + k));
    float largest;
    memcpy(&largest, &bits, sizeof largest);
    for (; i < count; i++) {
        double magnitude = fabs(tensor_double(tensor, i));
        largest = isfinite(magnitude) && magnitude > largest ? (float)magnitude : largest;
    }
    return largest;
}

static bool has_infinities(const Tensor *tensor) {
    enum { RUN = 64 }; // as above
    int64_t count = type_count(&tensor->type), i = 0;
    int found = 0;
    for (; tensor->type.dtype == DT_F32 && i + RUN <= count; i += RUN)
        for (int k = 0; k < RUN; k++)
            found |= !(fabsf(((const float *)tensor->data)[i + k]) < INFINITY);
    for (; i < count; i++)
        found |= !isfinite(tensor_double(tensor, i));
    return found;
}

static FloatRange measure(const Value *constant) {
    View view;
    Tensor *tensor = constant_view(constant, &view, NULL);
    if (tensor && type_count(&tensor->type) != count_of(constant)) {
        tensor_unref(tensor);
        tensor = constant_tensor(constant, NULL);
    }
    // A constant that cannot be computed fails again, with its reason, when it is lowered.
    double largest = tensor ? largest_finite_magnitude(tensor) : 0;
    bool infinite = tensor && count_of(constant) > EAGER_LIMIT && has_infinities(tensor);
    tensor_unref(tensor);
    if (largest > 0 && largest < HALF_SMALLEST_NORMAL)
        return (FloatRange){RISK_EXTREME, .tiny = true};
    return (FloatRange){largest > HALF_LARGEST     ? RISK_EXTREME
                        : largest > MASK_MAGNITUDE ? RISK_SOME
                                                   : RISK_NONE,
                        .has_infinities = infinite};
}

// A weight's key is its place in its model, and so is the same in another model. Its tensor's serial number is not.
static Key key_in_process(const Value *constant) {
    Key key = constant->key;
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) sources = g_ptr_array_new();
    g_ptr_array_add(sources, (void *)constant);
    for (guint next = 0; next < sources->len; next++) {
        const Value *source = sources->pdata[next];
        const Tensor *tensor = source->node->tensor;
        if (tensor && (tensor->key.low || count_of(source) > EAGER_LIMIT))
            key = key_derive(key, &tensor->serial, sizeof tensor->serial);
        const Node *node = unfolded_node(source);
        for (int i = 0; !tensor && i < node->op.input_count; i++)
            if (g_hash_table_add(seen, node->inputs[i]))
                g_ptr_array_add(sources, node->inputs[i]);
    }
    return key;
}

// Remembering the answer keeps a new shape from reading the weights.
FloatRange constant_range(const Value *constant) {
    enum { MOST_REMEMBERED = 1 << 14 };
    static GMutex lock;
    static GHashTable *remembered;
    if (count_of(constant) <= EAGER_LIMIT)
        return measure(constant);
    Key key = key_in_process(constant);
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);
    if (!remembered)
        remembered = g_hash_table_new_full(key_hash, key_equal, g_free, g_free);
    const FloatRange *known = g_hash_table_lookup(remembered, &key);
    if (known)
        return *known;
    if (g_hash_table_size(remembered) == MOST_REMEMBERED)
        g_hash_table_remove_all(remembered);
    FloatRange range = measure(constant);
    g_hash_table_insert(remembered, g_memdup2(&key, sizeof key), g_memdup2(&range, sizeof range));
    return range;
}

static bool is_bound(ScalarOp op) {
    return op == OP_MAX || op == OP_MIN || op == OP_CLAMP;
}

// A huge bound makes nothing huge. A tiny addend or bound matters where it is an epsilon, and not where it is a bias.
static Risk operand_risk(const Node *node, int input, const FloatRange *ranges) {
    const Value *operand = node->inputs[input];
    FloatRange range = ranges[operand->id];
    ScalarOp op = elementwise_op(node);
    double number;
    if (range.tiny && (op == OP_ADD || op == OP_SUB || is_bound(op) || (role_of(node) == ROLE_NORM && input == 2)))
        return uniform_number(operand, &number) ? RISK_SOME : RISK_NONE;
    return operand->is_constant && is_bound(op) ? RISK_NONE : range.risk;
}

static Risk highest_risk(const Node *node, int first, const FloatRange *ranges) {
    Risk risk = RISK_NONE;
    for (int i = first; i < node->op.input_count; i++)
        if (is_data_operand(node, i))
            risk = MAX(risk, operand_risk(node, i, ranges));
    return risk;
}

// What `value` is the sum of, if multiplying it by `factor` gives at most the mean; otherwise NULL.
static const Value *terms_of_mean(const Value *value, double factor) {
    if (!made_by(value, &reduce_primitive) || ((const ReduceAttrs *)value->node->op.attrs)->op != OP_ADD)
        return NULL;
    const Value *terms = value->node->inputs[0];
    return fabs(factor) * (double)count_of(terms) <= 1.01 * (double)count_of(value) ? terms : NULL;
}

// Scaling by a statistic, one number for many elements, is how models bring values into range.
static Risk scaling_risk(const Node *node, const FloatRange *ranges) {
    const Value *x = node->inputs[0], *y = node->inputs[1];
    bool divides = elementwise_op(node) == OP_DIV;
    Risk highest = highest_risk(node, 0, ranges);
    double number;
    const Value *terms = uniform_number(y, &number) ? terms_of_mean(x, divides ? 1 / number : number) : NULL;
    if (terms)
        return ranges[terms->id].risk;
    if (x == y && !divides)
        return RISK_EXTREME;
    if (y->is_constant || (x->is_constant && !divides))
        return highest;
    if (x->is_constant)
        return MAX(RISK_SOME, ranges[x->id].risk);
    if (divides || made_by(y, &broadcast_primitive))
        highest = ranges[x->id].risk;
    else if (made_by(x, &broadcast_primitive))
        highest = ranges[y->id].risk;
    return MIN(highest, RISK_SOME);
}

static Risk elementwise_risk(const Node *node, const FloatRange *ranges) {
    DType from = dtype_of(node->inputs[0]);
    switch (elementwise_op(node)) {
    case OP_CAST:
        if (dtype_kind(from) & KIND_INTEGER)
            return dtype_size(from) > 1 ? RISK_EXTREME : RISK_NONE;
        return highest_risk(node, 0, ranges);
    case OP_POW:
    case OP_EXP:
    case OP_EXPM1:
    case OP_SINH:
    case OP_COSH: return RISK_EXTREME;
    case OP_SQRT: return MIN(highest_risk(node, 0, ranges), RISK_SOME);
    case OP_MUL:
    case OP_DIV: return scaling_risk(node, ranges);
    case OP_LOG:
    case OP_LOG1P:
    case OP_SIGN:
    case OP_SIN:
    case OP_COS:
    case OP_ATAN:
    case OP_TANH:
    case OP_ERF:
    case OP_SIGMOID: return RISK_NONE;
    default: return highest_risk(node, 0, ranges);
    }
}

FloatRange result_range(const Node *node, const FloatRange *ranges) {
    switch (role_of(node)) {
    case ROLE_FIXED: return (FloatRange){RISK_NONE};
    case ROLE_VIEW: return ranges[node->inputs[0]->id];
    case ROLE_ELEMENTWISE: return (FloatRange){elementwise_risk(node, ranges)};
    case ROLE_SUM: return (FloatRange){MAX(highest_risk(node, 0, ranges), RISK_SOME)};
    case ROLE_CONTRACTION: return (FloatRange){highest_risk(node, 0, ranges) == RISK_EXTREME ? RISK_SOME : RISK_NONE};
    case ROLE_NORM: {
        bool keeps_masks = node->op.primitive == &softmax_primitive && ((const SoftmaxAttrs *)node->op.attrs)->log;
        return (FloatRange){highest_risk(node, keeps_masks ? 0 : 1, ranges)};
    }
    default: return (FloatRange){highest_risk(node, 0, ranges)};
    }
}
