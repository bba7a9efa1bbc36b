// What a node's primitive says of it: the descriptor's hooks, with their defaults applied.
#include "ir/graph.h"

#include <string.h>

double node_flops(const Node *node) {
    const Op *op = &node->op;
    if (!op->primitive->work)
        return 0;
    g_autofree View *operands = g_new0(View, op->input_count + op->output_count);
    for (int i = 0; i < op->input_count; i++)
        operands[i].type = node->inputs[i]->type;
    for (int i = 0; i < op->output_count; i++)
        operands[op->input_count + i].type = node->outputs[i].type;
    return 2 * op_work(op, operands, operands + op->input_count).multiply_adds;
}

int node_inner_axis(const Node *node, int operand) {
    return node->op.primitive->inner_axis ? node->op.primitive->inner_axis(node, operand) : -1;
}

Terms node_terms(const Node *node) {
    return node->op.primitive->terms ? node->op.primitive->terms(node) : (Terms){0};
}

Box node_reads(const Node *node, int input, const Box *output) {
    const Primitive *primitive = node->op.primitive;
    return primitive->reads ? primitive->reads(node, input, output) : box_whole(&node->inputs[input]->type);
}

Box node_affects(const Node *node, int input, const Box *region) {
    const Primitive *primitive = node->op.primitive;
    return primitive->affects ? primitive->affects(node, input, region) : box_whole(&node->outputs[0].type);
}

Dims node_grain(const Node *node) {
    const Primitive *primitive = node->op.primitive;
    Dims whole = dims_of(&node->outputs[0]);
    Dims grain = !primitive->reads ? whole : primitive->grain ? primitive->grain(node) : dims_filled(whole.count, 1);
    for (int axis = 0; axis < grain.count; axis++)
        grain.at[axis] = MAX(grain.at[axis], 1);
    return grain;
}

// The same node with only some of its terms. `attrs` is room for its attributes.
static Node with_terms(const Node *node, int64_t begin, int64_t end, void *attrs) {
    const Primitive *primitive = node->op.primitive;
    Node part = *node;
    part.op.attrs = memcpy(attrs, node->op.attrs, primitive->attrs_size);
    if (primitive->keep_terms)
        primitive->keep_terms(attrs, begin, end);
    return part;
}

Box node_reads_terms(const Node *node, int input, const Box *output, int64_t begin, int64_t end) {
    void *attrs = g_alloca(node->op.primitive->attrs_size);
    Node part = with_terms(node, begin, end, attrs);
    Box box = node_reads(&part, input, output);
    int axis = node_terms(node).axes[MIN(input, 1)]; // any further inputs follow the second
    if (axis >= 0) {
        box.begin[axis] = begin;
        box.end[axis] = end;
    }
    return box;
}

void node_localize_terms(const Node *node, const Box *output, int64_t begin, int64_t end, void *attrs) {
    const Primitive *primitive = node->op.primitive;
    void *kept = g_alloca(primitive->attrs_size);
    Node part = with_terms(node, begin, end, kept);
    memcpy(attrs, kept, primitive->attrs_size);
    if (primitive->localize)
        primitive->localize(&part, output, attrs);
}
