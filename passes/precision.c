// The precision pass, for --precision fp16: float32 values are stored as float16.
//
// Inputs and outputs keep their types, with a cast at each. Constants saturate, so that a mask of -3.4e38 stays finite.
// Sums inside a primitive are still made in float32, which is the codelets' business. A node that cannot work on
// float16 keeps its types, between casts.
#include "ir/builder.h"
#include "passes/match.h"
#include "passes/passes.h"

#include <math.h>

static bool is_single(const Value *value) {
    return dtype_of(value) == DT_F32;
}

// Each narrowed node is replaced by a cast back to float32, which its readers look through, and which then dies.
static Value *narrowed(Builder *b, Value *value) {
    if (!is_single(value))
        return value;
    Value *source = map_operand(value, OP_CAST, 0);
    if (source && dtype_of(source) == DT_F16)
        return source;
    double number;
    bool is_infinity = uniform_number(value, &number) && isinf(number);
    return build_convert(b, value->is_constant && !is_infinity ? OP_CAST_SATURATE : OP_CAST, value, DT_F16);
}

static bool is_cast_of_wide_integer(const Value *value) {
    const Value *source = map_operand(value, OP_CAST, 0);
    return source && (dtype_kind(dtype_of(source)) & KIND_INTEGER) && dtype_size(dtype_of(source)) >= 4;
}

// A sum, or a converted wide integer, may pass 65504 on its way to being scaled down: in a mean, say, or after a
// quantised product. Returns such a value as float32 that was never narrowed, or NULL for any other.
static Value *unnarrowed(Builder *b, Value *value) {
    if (is_cast_of_wide_integer(value))
        return value;
    const Value *sum = map_operand(value, OP_CAST, 0);
    if (!sum || !made_by(sum, &reduce_primitive) || ((const ReduceAttrs *)sum->node->op.attrs)->op != OP_ADD)
        return NULL;
    return build_like(b, sum->node, NULL, (Value *[]){build_cast(b, sum->node->inputs[0], DT_F32)});
}

static Value *scale_before_narrowing(Builder *b, const Node *node) {
    const Value *result = node->outputs;
    bool scales = is_single(result) && (is_map(result, OP_MUL) || is_map(result, OP_DIV));
    Value *large = scales ? unnarrowed(b, node->inputs[0]) : NULL;
    return large ? build_like(b, node, NULL, (Value *[]){large, node->inputs[1]}) : NULL;
}

// A bitcast needs the very bits. Resampling takes float32 weights with float16 data.
static bool keeps_operand(const Node *node, int input) {
    return is_map(node->outputs, OP_BITCAST) || (node->op.primitive == &resample_primitive && input > 0);
}

static bool infers_narrow_results(Builder *b, const Op *op, Value *const *inputs, const Value *old) {
    const Type *results = build_infer(b, op, inputs);
    if (!results)
        return false;
    for (int i = 0; i < op->output_count; i++)
        if (results[i].dtype != (is_single(&old[i]) ? DT_F16 : dtype_of(&old[i])))
            return false;
    return true;
}

static bool touches_single(const Node *node) {
    bool found = false;
    for (int i = 0; i < node->op.input_count; i++)
        found |= is_single(node->inputs[i]);
    for (int i = 0; i < node->op.output_count; i++)
        found |= is_single(&node->outputs[i]);
    return found;
}

static Value *build_narrow(Builder *b, Node *node) {
    Op op = node->op;
    MapAttrs map;
    if (op.primitive == &map_primitive && !is_map(node->outputs, OP_BITCAST)) {
        map = *(const MapAttrs *)op.attrs;
        map.to = map.to == DT_F32 ? DT_F16 : map.to;
        op.attrs = &map;
    }
    Value **inputs = build_alloc(b, op.input_count + op.output_count, sizeof(Value *));
    for (int i = 0; i < op.input_count; i++)
        inputs[i] = keeps_operand(node, i) ? node->inputs[i] : narrowed(b, node->inputs[i]);
    if (!infers_narrow_results(b, &op, inputs, node->outputs))
        return NULL;
    Value **outputs = inputs + op.input_count;
    build_op(b, &op, inputs, outputs);
    for (int i = 0; i < op.output_count; i++) {
        build_named(outputs[i], node->display);
        if (!outputs[i]->name)
            outputs[i]->name = node->outputs[i].name;
        node->outputs[i].replacement = build_cast(b, outputs[i], dtype_of(&node->outputs[i]));
    }
    return node->outputs->replacement;
}

static Value *narrow_node(Builder *b, Node *node, G_GNUC_UNUSED void *data) {
    if (node->op.input_count == 0 || node->outputs->is_constant || !touches_single(node) ||
        is_cast_of_wide_integer(node->outputs))
        return NULL;
    Value *scaled = scale_before_narrowing(b, node);
    return scaled ? scaled : build_narrow(b, node);
}

bool precision_pass(Graph *graph, const PassOptions *options, GError **error) {
    return !options->half_precision || graph_rewrite(graph, narrow_node, NULL, 0, error);
}
