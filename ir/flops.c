#include "ir/graph.h"

#include "ir/ops.h"

// Each element of y takes part in a product with every weight of its channel.
static double conv_flops(const Value *w, const Value *y) {
    return 2 * (double)count_of(y) * (double)dims_product(dims_remove(dims_of(w), 0));
}

double node_flops(const Node *node) {
    const Primitive *primitive = node->op.primitive;
    if (primitive == &matmul_primitive)
        return 2 * (double)count_of(node->outputs) * (double)dim_of(node->inputs[0], -1);
    if (primitive == &conv_primitive)
        return conv_flops(node->inputs[1], node->outputs);
    if (primitive == &conv_transpose_primitive)
        return conv_flops(node->inputs[1], node->inputs[0]);
    return primitive == &conv_weight_grad_primitive ? conv_flops(node->outputs, node->inputs[1]) : 0;
}
