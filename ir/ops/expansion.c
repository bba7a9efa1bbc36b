#include "ir/ops/expansion.h"

#include "ir/constant.h"

typedef struct {
    const Op *op;
    const View *inputs;
    Expansion *expand;
} Call;

static void build_expansion(Builder *b, void *data) {
    const Call *call = data;
    Value **inputs = build_alloc(b, call->op->input_count, sizeof(Value *));
    Value **results = build_alloc(b, call->op->output_count, sizeof(Value *));
    for (int i = 0; i < call->op->input_count; i++)
        inputs[i] = build_input(b, NULL, &call->inputs[i].type);
    call->expand(b, call->op, inputs, results);
    for (int i = 0; i < call->op->output_count; i++)
        graph_add_output(b->graph, "result", results[i]);
    graph_remove_dead(b->graph);
}

bool evaluate_expansion(const Op *op, const View *inputs, const View *outputs, Expansion *expand, GError **error) {
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(Builder) b = builder_new(graph);
    if (!build_guarded(b, build_expansion, &(Call){op, inputs, expand}, error))
        return false;
    Tensor **tensors = graph_alloc(graph, op->input_count * sizeof(Tensor *));
    for (int i = 0; i < op->input_count; i++)
        if (!(tensors[i] = graph_own(graph, tensor_from_view(&inputs[i], error), (GDestroyNotify)tensor_unref)))
            return false;
    g_autoptr(GPtrArray) results = graph_evaluate(graph, tensors, error);
    for (int i = 0; results && i < op->output_count; i++) {
        View result = tensor_view(results->pdata[i]);
        view_copy(&outputs[i], &result);
    }
    return results != NULL;
}
