#include "ir/graph.h"

#include "ir/constant.h"

bool node_evaluate(const Node *node, Tensor *const *inputs, Tensor **outputs, GError **error) {
    const Op *op = &node->op;
    if (op->primitive == &constant_primitive)
        return (outputs[0] = constant_tensor(&node->outputs[0], error)) != NULL;
    g_autofree View *views = g_new(View, op->input_count + op->output_count);
    for (int i = 0; i < op->input_count; i++)
        views[i] = tensor_view(inputs[i]);
    int made = 0;
    for (; made < op->output_count && (outputs[made] = tensor_new(&node->outputs[made].type, error)); made++)
        views[op->input_count + made] = tensor_view(outputs[made]);
    if (made == op->output_count && op_evaluate(op, views, views + op->input_count, error))
        return true;
    while (made-- > 0)
        g_clear_pointer(&outputs[made], tensor_unref);
    return false;
}

// `tensors` and `unread` are indexed by value. A tensor is let go after its last reader.
static bool evaluate_step(const Node *node, Tensor **tensors, int *unread, GError **error) {
    g_autofree Tensor **inputs = g_new(Tensor *, node->op.input_count + 1);
    for (int i = 0; i < node->op.input_count; i++)
        inputs[i] = tensors[node->inputs[i]->id];
    // A node's outputs have consecutive ids.
    if (node->op.output_count > 0 && !node_evaluate(node, inputs, &tensors[node->outputs[0].id], error)) {
        if (node->origin)
            g_prefix_error(error, "node %s: ", node->origin);
        return false;
    }
    for (int i = 0; i < node->op.input_count; i++)
        if (--unread[node->inputs[i]->id] == 0)
            g_clear_pointer(&tensors[node->inputs[i]->id], tensor_unref);
    return true;
}

GPtrArray *graph_evaluate(const Graph *graph, Tensor *const *inputs, GError **error) {
    g_autoptr(GPtrArray) values = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref);
    g_ptr_array_set_size(values, graph->value_count);
    Tensor **tensors = (Tensor **)values->pdata;
    g_autofree int *unread = g_new0(int, graph->value_count + 1);
    FOR_EACH_NODE (node, graph)
        for (int i = 0; i < node->op.input_count; i++)
            unread[node->inputs[i]->id]++;
    for (int i = 0; i < (int)graph->outputs->len; i++)
        unread[graph_output(graph, i)->value->id]++;
    for (int i = 0; i < (int)graph->inputs->len; i++) {
        const Value *input = graph_input(graph, i);
        if (!type_equal(&input->type, &inputs[i]->type)) {
            fail(error, "input %d is %s, expected %s", i, type_text(&inputs[i]->type).text,
                 type_text(&input->type).text);
            return NULL;
        }
        tensors[input->id] = tensor_ref(inputs[i]);
    }

    FOR_EACH_NODE (node, graph)
        if (node->op.primitive != &input_primitive && !evaluate_step(node, tensors, unread, error))
            return NULL;

    GPtrArray *outputs = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref);
    for (int i = 0; i < (int)graph->outputs->len; i++)
        g_ptr_array_add(outputs, tensor_ref(tensors[graph_output(graph, i)->value->id]));
    return outputs;
}
