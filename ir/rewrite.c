#include "ir/builder.h"

typedef struct {
    GPtrArray *old_nodes;
    RewriteRule rule;
    void *data;
    RewriteFlags flags;
    bool untouched; // the graph was tidy, and nothing has been replaced yet
} Sweep;

// A replacement is already in the new graph, so one step is enough.
static Value *current(Value *value) {
    return value->replacement ? value->replacement : value;
}

// Returns whether any output was replaced.
static bool hand_over(Node *node) {
    bool replaced = false;
    for (int i = 0; i < node->op.output_count; i++) {
        Value *old = &node->outputs[i];
        if (!old->replacement)
            continue;
        g_assert(type_equal(&old->type, &old->replacement->type));
        old->replacement->readers += old->readers;
        if (!old->replacement->name)
            old->replacement->name = old->name;
        replaced = true;
    }
    return replaced;
}

static void sweep_nodes(Builder *b, void *data) {
    Sweep *sweep = data;
    for (guint position = 0; position < sweep->old_nodes->len; position++) {
        Node *node = g_ptr_array_index(sweep->old_nodes, position);
        node->position = -1;
        for (int i = 0; i < node->op.input_count; i++)
            node->inputs[i] = current(node->inputs[i]);
        b->origin = node->origin;
        b->folds = b->merges = true;
        Value *replacement = sweep->rule ? sweep->rule(b, node, sweep->data) : NULL;
        if (replacement && replacement != node->outputs) {
            node->outputs[0].replacement = replacement;
        } else if (!sweep->untouched || !build_keep_untouched(b, node)) {
            b->folds = sweep->flags & REWRITE_FOLD;
            b->merges = sweep->flags & REWRITE_MERGE;
            build_keep(b, node);
        }
        sweep->untouched &= !hand_over(node);
    }
}

bool graph_rewrite(Graph *graph, RewriteRule rule, void *data, RewriteFlags flags, GError **error) {
    if (!rule && graph->canonical) {
        graph_remove_dead(graph);
        return true;
    }
    graph_count_readers(graph);
    g_autoptr(GPtrArray) old_nodes = graph->nodes;
    graph->nodes = g_ptr_array_sized_new(old_nodes->len);
    g_autoptr(Builder) b = builder_new(graph);
    if (!build_guarded(b, sweep_nodes, &(Sweep){old_nodes, rule, data, flags, graph->canonical}, error)) {
        if (b->origin)
            g_prefix_error(error, "node %s: ", b->origin);
        return false;
    }
    for (int i = 0; i < (int)graph->outputs->len; i++)
        graph_output(graph, i)->value = current(graph_output(graph, i)->value);
    graph_remove_dead(graph);
    graph->canonical = b->canonical;
    return true;
}
