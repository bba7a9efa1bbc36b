// Keeps a strided view for each value, and runs each primitive's reference evaluation on them.
#include "tests/support/overwrite.h"

#include "ir/constant.h"

// Keeps `tensor`, which may be NULL after a failure, and views it.
static bool hold(GPtrArray *held, Tensor *tensor, View *view) {
    if (tensor) {
        g_ptr_array_add(held, tensor);
        *view = tensor_view(tensor);
    }
    return tensor != NULL;
}

static bool run_node(const Node *node, View *views, GPtrArray *held, GError **error) {
    const Op *op = &node->op;
    if (op->primitive == &constant_primitive)
        return hold(held, constant_tensor(node->outputs, error), &views[node->outputs->id]);
    if (op_is_view(op)) {
        View *view = &views[node->outputs->id];
        int64_t offset = 0;
        *view = views[node->inputs[0]->id];
        if (op->primitive->restride(op, view, &offset)) {
            view->data += offset;
            return true;
        }
    }
    g_autofree View *operands = g_new(View, op->input_count + op->output_count);
    View *results = operands + op->input_count;
    for (int i = 0; i < op->input_count; i++)
        operands[i] = views[node->inputs[i]->id];
    for (int i = 0; i < op->output_count; i++) {
        if (node->inplace.name && node->inplace.output == i)
            results[i] = operands[node->inplace.input];
        else if (!hold(held, tensor_new(&node->outputs[i].type, error), &results[i]))
            return false;
        views[node->outputs[i].id] = results[i];
    }
    return op_evaluate(op, operands, results, error);
}

GPtrArray *evaluate_overwriting(const Graph *graph, const GPtrArray *inputs, GError **error) {
    g_autoptr(GPtrArray) held = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref);
    g_autofree View *views = g_new0(View, graph->value_count);
    for (guint i = 0; i < inputs->len; i++) {
        View given = tensor_view(inputs->pdata[i]);
        if (!hold(held, tensor_from_view(&given, error), &views[graph_input(graph, (int)i)->id]))
            return NULL;
    }
    FOR_EACH_NODE (node, graph)
        if (node->op.primitive != &input_primitive && !run_node(node, views, held, error))
            return NULL;
    g_autoptr(GPtrArray) outputs = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref);
    for (int i = 0; i < (int)graph->outputs->len; i++) {
        View copy;
        if (!hold(outputs, tensor_from_view(&views[graph_output(graph, i)->value->id], error), &copy))
            return NULL;
    }
    return g_steal_pointer(&outputs);
}
