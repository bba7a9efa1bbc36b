// A node's predecessors: the producers of its inputs, then the nodes that it must run after. One may appear twice.
#pragma once

#include "ir/graph.h"

static inline int node_predecessor_count(const Node *node) {
    return node->op.input_count + node->after_count;
}
static inline Node *node_predecessor(const Node *node, int index) {
    return index < node->op.input_count ? node->inputs[index]->node : node->after[index - node->op.input_count];
}
