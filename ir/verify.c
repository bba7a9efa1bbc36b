// The verifier walks the nodes in order, and checks each against what came before it.
#include "ir/graph.h"

#include "ir/alias.h"
#include "ir/ops/control.h"
#include "ir/text/text.h"

static bool is_earlier(const Graph *graph, const Node *node, int position) {
    return node && node->position >= 0 && node->position < position && graph_node(graph, node->position) == node;
}

static bool is_defined(const Graph *graph, const Value *value, int position) {
    return value && is_earlier(graph, value->node, position) && value >= value->node->outputs &&
           value < value->node->outputs + value->node->op.output_count;
}

static bool verify_edges(const Graph *graph, const Node *node, GError **error) {
    for (int i = 0; i < node->op.input_count; i++)
        if (!is_defined(graph, node->inputs[i], node->position))
            return fail(error, "input %d is not made by an earlier node of the graph", i);
    for (int i = 0; i < node->after_count; i++)
        if (!is_earlier(graph, node->after[i], node->position))
            return fail(error, "it must run after a node that is not earlier in the graph");
    return true;
}

static bool verify_results(const Graph *graph, const Node *node, bool *id_taken, GError **error) {
    bool inputs_known = node->op.primitive != &input_primitive;
    for (int i = 0; i < node->op.input_count; i++)
        inputs_known &= node->inputs[i]->is_constant;
    for (int i = 0; i < node->op.output_count; i++) {
        const Value *value = &node->outputs[i];
        if (value->node != node)
            return fail(error, "output %d names another producer", i);
        if (value->id < 0 || value->id >= graph->value_count || id_taken[value->id])
            return fail(error, "output %d has no id of its own", i);
        id_taken[value->id] = true;
        if (!type_check(&value->type, error))
            return false;
        if (value->is_constant && !inputs_known)
            return fail(error, "output %d is marked as known, but depends on an input", i);
        if (value->order.count && !dims_is_permutation(value->order, rank_of(value)))
            return fail(error, "the order %s is no permutation of %d axes", dims_text(value->order).text,
                        rank_of(value));
    }
    return true;
}

static bool verify_constant(const Node *node, GError **error) {
    if (!node->outputs->is_constant || (!node->tensor && !node->lazy))
        return fail(error, "a constant has no contents");
    if (node->tensor && !type_equal(&node->tensor->type, &node->outputs->type))
        return fail(error, "a constant of %s holds %s", type_text(&node->outputs->type).text,
                    type_text(&node->tensor->type).text);
    return true;
}

static bool verify_types(const Node *node, GError **error) {
    if (node->op.primitive == &input_primitive)
        return true;
    if (node->op.primitive == &constant_primitive)
        return verify_constant(node, error);
    g_autofree Type *types = g_new0(Type, node->op.input_count + node->op.output_count);
    for (int i = 0; i < node->op.input_count; i++)
        types[i] = node->inputs[i]->type;
    Type *inferred = types + node->op.input_count;
    if (!op_infer(&node->op, types, inferred, error))
        return false;
    for (int i = 0; i < node->op.output_count; i++)
        if (!type_equal(&inferred[i], &node->outputs[i].type))
            return fail(error, "output %d is %s, but inference gives %s", i, type_text(&node->outputs[i].type).text,
                        type_text(&inferred[i]).text);
    return true;
}

static bool verify_variant(const Node *node, GError **error) {
    const InplaceVariant *chosen = &node->inplace;
    if (!chosen->name)
        return true;
    InplaceVariant offered[MAX_INPLACE_VARIANTS];
    int count = node->op.primitive->inplace ? node->op.primitive->inplace(node, offered) : 0;
    for (int i = 0; i < count; i++)
        if (offered[i].input == chosen->input && offered[i].output == chosen->output &&
            type_equal(&node->inputs[chosen->input]->type, &node->outputs[chosen->output].type))
            return true;
    return fail(error, "its primitive does not offer the variant %s", chosen->name);
}

static bool verify_nodes(const Graph *graph, GError **error) {
    g_autofree bool *id_taken = g_new0(bool, graph->value_count);
    for (int position = 0; position < (int)graph->nodes->len; position++) {
        const Node *node = graph_node(graph, position);
        if (node->position != position)
            return fail(error, "node %d (%s) believes it is node %d", position, node_operation(node), node->position);
        if (!verify_edges(graph, node, error) || !verify_results(graph, node, id_taken, error) ||
            !verify_types(node, error) || !verify_variant(node, error)) {
            g_prefix_error(error, "node %d (%s): ", position, node_operation(node));
            return false;
        }
    }
    return true;
}

static bool verify_inputs(const Graph *graph, GError **error) {
    g_autofree bool *listed = g_new0(bool, graph->value_count);
    for (int i = 0; i < (int)graph->inputs->len; i++) {
        const Value *input = graph_input(graph, i);
        if (!is_defined(graph, input, (int)graph->nodes->len) || !made_by(input, &input_primitive) || listed[input->id])
            return fail(error, "graph input %d has no input node of its own", i);
        listed[input->id] = true;
    }
    FOR_EACH_NODE (node, graph)
        if (node->op.primitive == &input_primitive && !listed[node->outputs->id])
            return fail(error, "node %d is an input that the graph does not list", node->position);
    return true;
}

static bool verify_outputs(const Graph *graph, GError **error) {
    g_autofree bool *updated = g_new0(bool, graph->inputs->len);
    for (int i = 0; i < (int)graph->outputs->len; i++) {
        const GraphOutput *output = graph_output(graph, i);
        if (!is_defined(graph, output->value, (int)graph->nodes->len))
            return fail(error, "graph output %d is not made by a node of the graph", i);
        if (output->updates < 0)
            continue;
        if (output->updates >= (int)graph->inputs->len || updated[output->updates] ||
            !type_equal(&graph_input(graph, output->updates)->type, &output->value->type))
            return fail(error, "graph output %d must update an input of its type that no other output updates", i);
        updated[output->updates] = true;
    }
    return true;
}

static bool verify_overwrite(const Aliases *aliases, const Node *node, GError **error) {
    const Value *target = node->inputs[node->inplace.input];
    if (target->is_constant || alias_repeats(aliases, target))
        return fail(error, "it overwrites a constant or a broadcast");
    if (made_by(alias_root(aliases, target), &input_primitive) && !alias_updated_by(aliases, target))
        return fail(error, "it overwrites an input that no output updates");
    Box modified = alias_region(aliases, target);
    int count;
    const Use *uses = alias_uses(aliases, target, &count);
    for (const Use *use = uses; use < uses + count; use++) {
        if (use->reader == node ? use_is_in_step(use, &node->inplace)
                                : use->reader && use->reader->position < node->position)
            continue;
        Box read = use_region(aliases, use);
        if (!box_is_empty(&read) && !box_is_empty(&modified) && box_overlaps(&read, &modified))
            return fail(error, "it overwrites a region that %s %d still needs", use->reader ? "node" : "graph output",
                        use->reader ? use->reader->position : use->index);
    }
    return true;
}

static bool verify_overwrites(const Graph *graph, GError **error) {
    g_autoptr(Aliases) aliases = aliases_new(graph);
    FOR_EACH_NODE (node, graph)
        if (node->inplace.name && !verify_overwrite(aliases, node, error)) {
            g_prefix_error(error, "node %d (%s): ", node->position, node_operation(node));
            return false;
        }
    return true;
}

// Recurses into bodies, which nest at most MAX_CONTROL_DEPTH deep.
bool graph_verify(const Graph *graph, GError **error) {
    FOR_EACH_NODE (node, graph)
        for (int i = 0; node_control(node) && i < node_control(node)->body_count; i++)
            if (!graph_verify(node_control(node)->bodies[i], error)) {
                g_prefix_error(error, "in node %d (%s): ", node->position, node_operation(node));
                return false;
            }
    return verify_nodes(graph, error) && verify_inputs(graph, error) && verify_outputs(graph, error) &&
           verify_overwrites(graph, error);
}
