// The order of a resolved graph's nodes, and which of them matter.
#pragma once

#include "frontend/model.h"

// Puts each node after the ones that it reads, keeping the file's order where that allows. Fails on a cycle.
bool graph_sort_nodes(const OnnxModel *model, ModelGraph *graph, GError **error);
// For a sorted subgraph: drops the nodes that no output depends on, and lists what the rest read from outside it.
void subgraph_finish(const OnnxModel *model, ModelGraph *graph);

// Sets of a graph's nodes, a bit for each position.
static inline size_t node_set_bytes(const ModelGraph *graph) {
    return graph->nodes->len / 8 + 1;
}
static inline bool node_set_has_position(const uint8_t *set, int position) {
    return set[position / 8] >> (position % 8) & 1;
}
static inline bool node_set_has(const uint8_t *set, const ModelNode *node) {
    return node_set_has_position(set, node->position);
}
static inline void node_set_add(uint8_t *set, const ModelNode *node) {
    set[node->position / 8] |= 1 << (node->position % 8);
}

// The node of `graph` that makes a value, or NULL.
const ModelNode *producer_in(const OnnxModel *model, const ModelGraph *graph, Slot slot);
// The new set of the nodes that must still run to give `outputs`, once those in `done` (which may be NULL) have.
uint8_t *nodes_needed(const OnnxModel *model, const ModelGraph *graph, const GArray *outputs, const uint8_t *done);
