// What follows from a composite's decomposition.
#include "ir/ops/composites.h"

#include "ir/ops/map.h"

bool is_composite(const Node *node) {
    return node->op.primitive->decompose && !node->op.primitive->row_axis;
}

static Value *decompose_node(Builder *b, Node *node, G_GNUC_UNUSED void *data) {
    return is_composite(node) ? node->op.primitive->decompose(b, node) : NULL;
}

bool decompose_composites(Graph *graph, GError **error) {
    FOR_EACH_NODE (node, graph)
        if (is_composite(node))
            return graph_rewrite(graph, decompose_node, NULL, 0, error);
    return true;
}

// The pieces read copies of the operands, since one operand may be another, or be made from it.
void gradients_by_decomposition(Builder *b, Node *node, Value *const *output_grads, const bool *wanted, Value **grads) {
    int inputs = node->op.input_count, count = 0;
    Node *twin = graph_copy_node(b->graph, node);
    Value **copies = build_alloc(b, inputs, sizeof(Value *)), **found = build_alloc(b, inputs, sizeof(Value *));
    bool merges = b->merges;
    b->merges = false;
    for (int i = 0; i < inputs; i++)
        if (wanted[i])
            twin->inputs[i] = copies[count++] = BUILD(b, &map_primitive, &(MapAttrs){OP_COPY}, node->inputs[i]);
    b->merges = merges;
    build_gradients(b, (Value *[]){node->op.primitive->decompose(b, twin)}, output_grads, 1, copies, found, count);
    for (int i = 0; i < inputs; i++)
        grads[i] = wanted[i] ? *found++ : NULL;
}
