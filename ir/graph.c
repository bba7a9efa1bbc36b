#include "ir/graph.h"

#include <string.h>

const Primitive input_primitive = {.name = "input"};
const Primitive constant_primitive = {.name = "constant"};

typedef struct {
    void *object;
    GDestroyNotify destroy;
} Owned;

// Small requests are cut from chunks; the chunks and everything else are on one list.
struct Arena {
    GArray *owned;
    char *next;
    size_t left;
};

enum { CHUNK_BYTES = 32 << 10, ARENA_ALIGNMENT = 16 };

Graph *graph_new(void) {
    Graph *graph = g_new0(Graph, 1);
    graph->nodes = g_ptr_array_new();
    graph->inputs = g_ptr_array_new();
    graph->outputs = g_array_new(false, true, sizeof(GraphOutput));
    graph->arena = g_new0(struct Arena, 1);
    graph->arena->owned = g_array_new(false, false, sizeof(Owned));
    return graph;
}

void graph_free(Graph *graph) {
    if (!graph)
        return;
    GArray *owned = graph->arena->owned;
    for (guint i = owned->len; i-- > 0;)
        g_array_index(owned, Owned, i).destroy(g_array_index(owned, Owned, i).object);
    g_array_unref(owned);
    g_free(graph->arena);
    g_ptr_array_unref(graph->nodes);
    g_ptr_array_unref(graph->inputs);
    g_array_unref(graph->outputs);
    g_free(graph);
}

void *graph_own(Graph *graph, void *object, GDestroyNotify destroy) {
    Owned owned = {object, destroy};
    if (object)
        g_array_append_val(graph->arena->owned, owned);
    return object;
}

void *graph_alloc(Graph *graph, size_t size) {
    struct Arena *arena = graph->arena;
    size = round_up((int64_t)MAX(size, 1), ARENA_ALIGNMENT);
    if (size > CHUNK_BYTES / 8)
        return graph_own(graph, g_malloc0(size), g_free);
    if (size > arena->left) {
        arena->next = graph_own(graph, g_malloc0(CHUNK_BYTES), g_free);
        arena->left = CHUNK_BYTES;
    }
    arena->left -= size;
    arena->next += size;
    return arena->next - size;
}

const char *graph_printf(Graph *graph, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return graph_own(graph, text, g_free);
}

static void *graph_copy(Graph *graph, const void *bytes, size_t size) {
    void *copy = graph_alloc(graph, size);
    return bytes && size ? memcpy(copy, bytes, size) : copy;
}

Node *graph_new_node(Graph *graph, const Op *op, Value *const *inputs, const Type *output_types) {
    Node *node = graph_alloc(graph, sizeof *node);
    node->op = *op;
    node->op.attrs = graph_copy(graph, op->attrs, op->primitive->attrs_size);
    node->inputs = graph_copy(graph, inputs, op->input_count * sizeof(Value *));
    node->outputs = graph_alloc(graph, op->output_count * sizeof(Value));
    node->position = -1;
    for (int i = 0; i < op->output_count; i++)
        node->outputs[i] = (Value){.type = output_types[i], .node = node, .id = graph->value_count++};
    return node;
}

Node *graph_copy_node(Graph *graph, const Node *node) {
    g_autofree Type *types = g_new(Type, node->op.output_count);
    for (int i = 0; i < node->op.output_count; i++)
        types[i] = node->outputs[i].type;
    Node *copy = graph_new_node(graph, &node->op, node->inputs, types);
    copy->display = node->display;
    copy->origin = node->origin;
    copy->tensor = node->tensor;
    copy->lazy = node->lazy;
    copy->exact = node->exact;
    for (int i = 0; i < node->op.output_count; i++) {
        copy->outputs[i].is_constant = node->outputs[i].is_constant;
        copy->outputs[i].key = node->outputs[i].key;
    }
    return copy;
}

void graph_append(Graph *graph, Node *node) {
    node->position = (int)graph->nodes->len;
    g_ptr_array_add(graph->nodes, node);
    graph->canonical = false;
    if (op_is_view(&node->op) && node->op.input_count == 1)
        node->outputs->root = view_root(node->inputs[0]);
}

void graph_add_output(Graph *graph, const char *name, Value *value) {
    GraphOutput output = {graph_printf(graph, "%s", name), value, -1};
    g_array_append_val(graph->outputs, output);
}

static void count_output_readers(Graph *graph) {
    FOR_EACH_NODE (node, graph)
        for (int i = 0; i < node->op.output_count; i++)
            node->outputs[i].readers = 0;
    for (guint i = 0; i < graph->outputs->len; i++)
        graph_output(graph, (int)i)->value->readers++;
}

static void count_as_reader(Node *node) {
    for (int i = 0; i < node->op.input_count; i++)
        node->inputs[i]->readers++;
}

void graph_count_readers(Graph *graph) {
    count_output_readers(graph);
    FOR_EACH_NODE (node, graph)
        count_as_reader(node);
}

static bool is_needed(const Node *node) {
    for (int i = 0; i < node->op.output_count; i++)
        if (node->outputs[i].readers > 0)
            return true;
    return node->op.primitive == &input_primitive;
}

static void drop_dead_constraints(Node *node) {
    int kept = 0;
    for (int i = 0; i < node->after_count; i++)
        if (node->after[i]->position >= 0)
            node->after[kept++] = node->after[i];
    node->after_count = kept;
}

void graph_remove_dead(Graph *graph) {
    count_output_readers(graph);
    int count = (int)graph->nodes->len, kept = 0;
    for (int position = count - 1; position >= 0; position--) {
        Node *node = graph_node(graph, position);
        if (is_needed(node))
            count_as_reader(node);
        else
            node->position = -1;
    }
    for (int position = 0; position < count; position++) {
        Node *node = graph_node(graph, position);
        if (node->position < 0)
            continue;
        drop_dead_constraints(node);
        node->position = kept;
        graph->nodes->pdata[kept++] = node;
    }
    g_ptr_array_set_size(graph->nodes, kept);
}

Value *view_root(Value *value) {
    while (op_is_view(&value->node->op))
        value = value->root && value->node->position >= 0 ? value->root : value->node->inputs[0];
    return value;
}
