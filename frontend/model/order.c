// Sorts nodes by a depth-first search with a stack of its own, since a graph may be deeper than the C stack.
#include "frontend/model/model.h"

const ModelNode *producer_in(const OnnxModel *model, const ModelGraph *graph, Slot slot) {
    return slot != NO_SLOT && model_value(model, slot)->graph == graph ? model_value(model, slot)->producer : NULL;
}

static void replace_nodes(ModelGraph *graph, GPtrArray *nodes) {
    g_ptr_array_unref(graph->nodes);
    graph->nodes = nodes;
    for (guint i = 0; i < nodes->len; i++)
        model_node(graph, (int)i)->position = (int)i;
}

typedef struct {
    const ModelNode *node;
    int next_read;
} Visit;

bool graph_sort_nodes(const OnnxModel *model, ModelGraph *graph, GError **error) {
    g_autofree uint8_t *entered = g_malloc0(node_set_bytes(graph)), *placed = g_malloc0(node_set_bytes(graph));
    g_autofree Visit *stack = g_new(Visit, graph->nodes->len);
    g_autoptr(GPtrArray) sorted = g_ptr_array_sized_new(graph->nodes->len);
    for (int root = 0; root < (int)graph->nodes->len; root++) {
        int depth = 0;
        if (!node_set_has(entered, model_node(graph, root)))
            stack[depth++] = (Visit){model_node(graph, root), 0};
        while (depth > 0) {
            Visit *visit = &stack[depth - 1];
            node_set_add(entered, visit->node);
            if (visit->next_read == visit->node->read_count) {
                node_set_add(placed, visit->node);
                g_ptr_array_add(sorted, (ModelNode *)visit->node);
                depth--;
                continue;
            }
            Slot slot = visit->node->reads[visit->next_read++];
            const ModelNode *producer = producer_in(model, graph, slot);
            if (producer && !node_set_has(entered, producer))
                stack[depth++] = (Visit){producer, 0};
            else if (producer && !node_set_has(placed, producer))
                return fail(error, "the graph has a cycle: node \"%s\" (%s) reads \"%s\", which depends on that node",
                            visit->node->name, visit->node->op_name, model_value(model, slot)->name);
        }
    }
    replace_nodes(graph, g_steal_pointer(&sorted));
    return true;
}

static void need(const OnnxModel *model, const ModelGraph *graph, Slot slot, const uint8_t *done, uint8_t *needed) {
    const ModelNode *producer = producer_in(model, graph, slot);
    if (producer && !(done && node_set_has(done, producer)))
        node_set_add(needed, producer);
}

uint8_t *nodes_needed(const OnnxModel *model, const ModelGraph *graph, const GArray *outputs, const uint8_t *done) {
    uint8_t *needed = g_malloc0(node_set_bytes(graph));
    for (int i = 0; i < (int)outputs->len; i++)
        need(model, graph, slot_at(outputs, i), done, needed);
    for (int position = (int)graph->nodes->len - 1; position >= 0; position--) {
        const ModelNode *node = model_node(graph, position);
        for (int i = 0; node_set_has_position(needed, position) && i < node->read_count; i++)
            need(model, graph, node->reads[i], done, needed);
    }
    return needed;
}

static void capture(const OnnxModel *model, ModelGraph *graph, Slot slot, GHashTable *seen) {
    if (slot != NO_SLOT && model_value(model, slot)->graph != graph && g_hash_table_add(seen, GINT_TO_POINTER(slot)))
        g_array_append_val(graph->captures, slot);
}

void subgraph_finish(const OnnxModel *model, ModelGraph *graph) {
    g_autofree uint8_t *needed = nodes_needed(model, graph, graph->outputs, NULL);
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    GPtrArray *live = g_ptr_array_new();
    for (int position = 0; position < (int)graph->nodes->len; position++) {
        ModelNode *node = model_node(graph, position);
        if (!node_set_has(needed, node))
            continue;
        g_ptr_array_add(live, node);
        for (int i = 0; i < node->read_count; i++)
            capture(model, graph, node->reads[i], seen);
    }
    for (int i = 0; i < (int)graph->outputs->len; i++)
        capture(model, graph, slot_at(graph->outputs, i), seen);
    replace_nodes(graph, live);
}
