// The precision pass builds each node again in the types that widths.c chose, with casts between them. It
// applies to a model's float16 and bfloat16 values, and under --precision fp16 to its float32 ones.
//
// A rewrite must keep types, so each value is replaced by a cast back to its own. Only outputs read those.
#include "passes/precision/precision.h"

#include "ir/constant.h"
#include "passes/match.h"

enum { MAX_VIEWS = 4 }; // that a cast is moved ahead of

// Tables are by the ids of the values before the rewrite.
typedef struct {
    const PassOptions *options;
    const Width *widths;
    Value ***operands; // of the node whose first output it is, as they were
    Value **stored;    // what stands for it; NULL if that is the value itself
} Rewrite;

static DType narrow_type(const Value *value) {
    return dtype_of(value) == DT_F32 ? DT_F16 : dtype_of(value);
}

// Narrowing comes before views, where it fuses with the value's maker and halves what is exchanged. Slices are not
// passed, since what they leave out may overflow.
static Value *converted(Builder *b, const Rewrite *r, Value *x, DType to, int views) {
    if (dtype_of(x) == to || to == DT_F32)
        return build_cast(b, x, to);
    if (op_is_view(&x->node->op) && !made_by(x, &slice_primitive) && views < MAX_VIEWS)
        return build_like(b, x->node, NULL, (Value *[]){converted(b, r, x->node->inputs[0], to, views + 1)});
    bool checks = to == DT_F16 && !x->is_constant && r->options->stores_halves && !r->options->training;
    return build_convert(b, checks ? OP_CAST_CHECKED : OP_CAST, x, to);
}

static Value *operand_for(Builder *b, const Rewrite *r, const Node *node, int input) {
    const Value *old = r->operands[node->outputs->id][input];
    Value *x = r->stored[old->id] ? r->stored[old->id] : node->inputs[input];
    Role role = role_of(node);
    if (role == ROLE_VIEW || (scalar_op_is_cast(elementwise_op(node)) && !is_map(node->outputs, OP_BITCAST)))
        return x;
    if (!is_flexible(old, r->options) || role == ROLE_FIXED || !is_data_operand(node, input))
        return converted(b, r, x, dtype_of(old), 0);
    return converted(b, r, x, r->widths[node->outputs->id].reads_wide ? DT_F32 : narrow_type(old), 0);
}

static Value *build_widening(Builder *b, const Node *contraction, Value **inputs) {
    if (contraction->op.primitive == &matmul_primitive)
        return build_like(b, contraction, &(MatmulAttrs){.widen = true}, inputs);
    ConvAttrs attrs = *(const ConvAttrs *)contraction->op.attrs;
    attrs.widen = true;
    return build_like(b, contraction, &attrs, inputs);
}

static Value *build_retyped(Builder *b, const Rewrite *r, const Node *node, Value **inputs) {
    const Value *result = node->outputs;
    Width width = r->widths[result->id];
    ScalarOp op = elementwise_op(node);
    if (role_of(node) == ROLE_ELEMENTWISE && scalar_op_is_cast(op) && is_flexible(result, r->options)) {
        bool stays_narrow = !width.reads_wide && dtype_of(inputs[0]) == narrow_type(result);
        return stays_narrow ? inputs[0] : build_cast(b, inputs[0], DT_F32);
    }
    if (op == OP_CAST && dtype_of(inputs[0]) == dtype_of(result))
        return inputs[0];
    return width.widens ? build_widening(b, node, inputs) : build_like(b, node, NULL, inputs);
}

static bool touches_flexible(const Node *node, const PassOptions *options) {
    bool found = false;
    for (int i = 0; i < node->op.input_count; i++)
        found |= is_flexible(node->inputs[i], options);
    return node->op.input_count > 0 && node->op.output_count > 0 && (found || is_flexible(node->outputs, options));
}

static Value *retype_node(Builder *b, Node *node, void *data) {
    Rewrite *r = data;
    const Value *result = node->outputs;
    if (!touches_flexible(node, r->options))
        return NULL;
    Value **inputs = build_alloc(b, node->op.input_count, sizeof(Value *));
    for (int i = 0; i < node->op.input_count; i++)
        inputs[i] = operand_for(b, r, node, i);
    if (role_of(node) == ROLE_FIXED && node->op.primitive != &map_primitive) {
        for (int i = 0; i < node->op.input_count; i++)
            node->inputs[i] = inputs[i];
        return NULL;
    }
    Value *y = build_retyped(b, r, node, inputs);
    bool chooses = is_flexible(result, r->options) && role_of(node) != ROLE_VIEW && role_of(node) != ROLE_FIXED;
    if (chooses && !r->widths[result->id].stored_wide)
        y = converted(b, r, y, narrow_type(result), 0);
    if (!y->name)
        y->name = result->name;
    r->stored[result->id] = y;
    return build_cast(b, y, dtype_of(result));
}

static bool retype_graph(Graph *graph, const PassOptions *options, GError **error) {
    bool applies = false;
    FOR_EACH_NODE (node, graph)
        applies |= touches_flexible(node, options);
    if (!applies)
        return true;
    g_autofree Width *widths = plan_widths(graph, options);
    g_autofree Value ***operands = g_new0(Value **, graph->value_count);
    g_autofree Value **stored = g_new0(Value *, graph->value_count);
    FOR_EACH_NODE (node, graph) {
        if (!touches_flexible(node, options))
            continue;
        operands[node->outputs->id] = graph_alloc(graph, node->op.input_count * sizeof(Value *));
        for (int i = 0; i < node->op.input_count; i++)
            operands[node->outputs->id][i] = node->inputs[i];
    }
    return graph_rewrite(graph, retype_node, &(Rewrite){options, widths, operands, stored}, REWRITE_FOLD, error);
}

bool apply_precision(Graph *graph, const PassOptions *options, GError **error) {
    graph->awaits_precision = false;
    return retype_graph(graph, options, error);
}

bool precision_pass(Graph *graph, const PassOptions *options, GError **error) {
    return options->training || apply_precision(graph, options, error);
}
