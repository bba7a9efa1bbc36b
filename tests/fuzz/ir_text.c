// Fuzzes the IR's text. A graph that parses and verifies must print as a text that parses, and is then evaluated.
#include "ir/graph.h"
#include "ir/tensor/tensor.h"
#include "ir/text/text.h"
#include "tests/fuzz/fuzz.h"

static void evaluate(const Graph *graph) {
    g_autoptr(GPtrArray) inputs = g_ptr_array_new_with_free_func((GDestroyNotify)tensor_unref);
    for (int i = 0; i < (int)graph->inputs->len; i++) {
        Tensor *input = tensor_random_small(&graph_input(graph, i)->type, i, NULL);
        if (!input)
            return;
        g_ptr_array_add(inputs, input);
    }
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) outputs = graph_evaluate(graph, (Tensor *const *)inputs->pdata, &error);
    check_outcome(outputs, error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    g_autoptr(GRand) choices = choices_for(data, size);
    budget_reset(choices);
    g_autofree char *text = g_strndup((const char *)data, size);
    g_autoptr(GError) error = NULL;
    g_autoptr(Graph) graph = graph_parse(text, &error);
    bool valid = graph && graph_verify(graph, &error);
    check_outcome(valid, error);
    if (!valid)
        return 0;
    g_autofree char *printed = graph_to_text(graph);
    g_autoptr(Graph) again = graph_parse(printed, &error);
    if (!again)
        g_error("%s in:\n%s", error->message, printed);
    evaluate(graph);
    return 0;
}
