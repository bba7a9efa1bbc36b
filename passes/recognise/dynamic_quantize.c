// Joins the pieces of DynamicQuantizeLinear, on the host. The scale comes first and makes the node; the zero point and
// the values are then known by their use of that scale.
#include "ir/ops/dynamic_quantize.h"
#include "passes/match.h"
#include "passes/recognise/dynamic_quantize.h"

// The one number behind reshapes and broadcasts, or else the value.
static Value *number_behind(Value *value) {
    return value && count_of(view_root(value)) == 1 ? view_root(value) : value;
}

static bool is_reduced_by(const Value *value, ScalarOp op) {
    return made_by(value, &reduce_primitive) && ((const ReduceAttrs *)value->node->op.attrs)->op == op;
}

// What `extreme` is the least or the greatest of, along with zero; or NULL.
static Value *bounded_by(Value *extreme, ScalarOp op) {
    Value *reduced = op == OP_MAX ? map_operand(extreme, OP_RELU, 0) : NULL;
    if (!reduced && is_number(map_operand(extreme, op, 1), 0))
        reduced = map_operand(extreme, op, 0);
    reduced = number_behind(reduced);
    if (!reduced || count_of(reduced) != 1 || !is_reduced_by(reduced, op))
        return NULL;
    Value *x = reduced->node->inputs[0];
    return is_reduced_by(x, op) ? x->node->inputs[0] : x; // the integer pass reduces rows first
}

// width == 0 ? 1 : width / 255
static Value *joined_scale(Builder *b, const Value *scale) {
    Value *is_flat = map_operand(scale, OP_SELECT, 0), *step = map_operand(scale, OP_SELECT, 2);
    Value *width = map_operand(step, OP_DIV, 0), *x = bounded_by(map_operand(width, OP_SUB, 0), OP_MAX);
    if (!x || x != bounded_by(map_operand(width, OP_SUB, 1), OP_MIN) || dtype_of(x) != DT_F32 || count_of(x) == 0 ||
        rank_of(scale) != 0 || !is_number(map_operand(step, OP_DIV, 1), UINT8_MAX) ||
        map_operand(is_flat, OP_EQUAL, 0) != width || !is_number(map_operand(is_flat, OP_EQUAL, 1), 0) ||
        !is_number(map_operand(scale, OP_SELECT, 1), 1))
        return NULL;
    Value *outputs[QUANTIZED_OUTPUTS];
    build_op(b, &(Op){&dynamic_quantize_primitive, NULL, 1, QUANTIZED_OUTPUTS}, &x, outputs);
    return outputs[QUANTIZED_SCALE];
}

// The node whose scale a quotient divides by, or NULL.
static Node *quantizer_of(const Value *quotient) {
    Value *scale = number_behind(map_operand(quotient, OP_DIV, 1));
    return scale && made_by(scale, &dynamic_quantize_primitive) ? scale->node : NULL;
}

// Both are u8(clamp(round(steps) + offset, 0, 255)).
static Value *joined_bytes(const Value *bytes) {
    Value *clamped = dtype_of(bytes) == DT_U8 ? map_operand(bytes, OP_CAST, 0) : NULL;
    if (!is_number(map_operand(clamped, OP_CLAMP, 1), 0) || !is_number(map_operand(clamped, OP_CLAMP, 2), UINT8_MAX))
        return NULL;
    Value *sum = map_operand(clamped, OP_CLAMP, 0), *offset = number_behind(map_operand(sum, OP_ADD, 1));
    Value *steps = map_operand(offset ? map_operand(sum, OP_ADD, 0) : sum, OP_ROUND, 0);
    Value *negated = map_operand(steps, OP_NEG, 0);
    Node *node = quantizer_of(negated ? negated : steps);
    if (node && negated && rank_of(bytes) == 0 && (!offset || is_number(offset, 0)) &&
        bounded_by(map_operand(negated, OP_DIV, 0), OP_MIN) == node->inputs[0])
        return &node->outputs[QUANTIZED_ZERO_POINT];
    if (node && map_operand(steps, OP_DIV, 0) == node->inputs[0] &&
        number_behind(map_operand(offset, OP_CAST, 0)) == &node->outputs[QUANTIZED_ZERO_POINT])
        return &node->outputs[QUANTIZED_VALUES];
    return NULL;
}

static Value *join(Builder *b, Node *node, G_GNUC_UNUSED void *data) {
    if (node->op.primitive != &map_primitive || node->outputs->is_constant)
        return NULL;
    return is_map(node->outputs, OP_SELECT) ? joined_scale(b, node->outputs) : joined_bytes(node->outputs);
}

bool dynamic_quantize_pass(Graph *graph, const PassOptions *options, GError **error) {
    bool has_candidate = false;
    FOR_EACH_NODE (node, graph)
        has_candidate |= node->op.output_count == 1 && is_map(node->outputs, OP_SELECT) && rank_of(node->outputs) == 0;
    return !has_candidate || !options->multiplies_bytes || graph_rewrite(graph, join, NULL, 0, error);
}
