// Adds the gradients that --grad names. Each floating output Y gains an input Y_grad, and each named input X an output
// X_grad. ir/gradient.c builds what lies between.
#include "ir/builder.h"
#include "passes/training/step.h"

static GHashTable *new_name_table(Graph *graph) {
    return graph_own(graph, g_hash_table_new(g_str_hash, g_str_equal), (GDestroyNotify)g_hash_table_unref);
}

static const char *claim_gradient_name(Builder *b, GHashTable *taken, const char *name, const char *kind) {
    const char *claimed = graph_printf(b->graph, "%s_grad", name);
    build_require(b, g_hash_table_add(taken, (char *)claimed),
                  "the gradient of '%s' needs the name '%s', but an %s has it already", name, claimed, kind);
    return claimed;
}

static void add_gradients(Builder *b, void *data) {
    const PassOptions *options = data;
    Graph *graph = b->graph;
    GHashTable *inputs = new_name_table(graph), *outputs = new_name_table(graph);
    for (guint i = 0; i < graph->inputs->len; i++)
        if (graph_input(graph, (int)i)->name)
            g_hash_table_insert(inputs, (char *)graph_input(graph, (int)i)->name, graph_input(graph, (int)i));

    int x_count = (int)g_strv_length(options->grad), y_count = 0;
    Value **xs = build_alloc(b, x_count, sizeof(Value *)), **grads = build_alloc(b, x_count, sizeof(Value *));
    for (int i = 0; i < x_count; i++) {
        xs[i] = g_hash_table_lookup(inputs, options->grad[i]);
        build_require(b, xs[i], "--grad names '%s', which is neither an input nor an initializer", options->grad[i]);
    }

    Value **ys = build_alloc(b, graph->outputs->len, sizeof(Value *));
    Value **seeds = build_alloc(b, graph->outputs->len, sizeof(Value *));
    for (guint i = 0; i < graph->outputs->len; i++) {
        const GraphOutput *output = graph_output(graph, (int)i);
        g_hash_table_add(outputs, (char *)output->name);
        if (!dtype_is_float(dtype_of(output->value)))
            continue;
        ys[y_count] = output->value;
        seeds[y_count++] = build_input(b, claim_gradient_name(b, inputs, output->name, "input"), &output->value->type);
    }

    build_gradients(b, ys, seeds, y_count, xs, grads, x_count);
    for (int i = 0; i < x_count; i++) {
        graph_add_output(graph, claim_gradient_name(b, outputs, options->grad[i], "output"), grads[i]);
        // A gradient that no seed reaches is a constant.
        if (grads[i]->is_constant && options->notes)
            g_ptr_array_add(
                options->notes,
                g_strdup_printf("no output depends smoothly on '%s', so its gradient is zero", options->grad[i]));
    }
}

bool autodiff_pass(Graph *graph, const PassOptions *options, GError **error) {
    if (options->training)
        return build_training_step(graph, options, error);
    if (!options->grad || !options->grad[0])
        return true;
    g_autoptr(Builder) b = builder_new(graph);
    if (!build_guarded(b, add_gradients, (void *)options, error))
        return false;
    graph_remove_dead(graph);
    return true;
}
