// Fusion: which nodes are lowered together. A group runs at the position of its last node, and only that node's
// value reaches memory.
//
// That delays the group's reads. So a lowering may follow `overwrites` only if no other group that reads the same
// buffer has a member before this position but runs after it.
#pragma once

#include "backend/fused/chain.h"
#include "backend/fused/contractions.h"

typedef enum {
    GROUP_SINGLE,      // any other node, alone
    GROUP_CHAIN,       // maps and add_bias
    GROUP_CONTRACTION, // a floating matmul, conv or conv_transpose, and an epilogue that may be empty
} GroupKind;

typedef struct {
    Value *value;
    bool is_bias; // the value is [C], to be repeated along every axis but 1
} ChainInput;

typedef struct {
    GroupKind kind;
    Node *head, *last;
    const char *name;   // "Conv+AddBias+Relu"
    const char *origin; // the members' ONNX nodes
    Value *overwrites;  // the operand that the inplace pass lets the result overwrite, or NULL

    // The result may be a reshape of the head's. The residual is shaped like one or the other, and the bias has as
    // many elements as the head's result has columns (or channels), on one axis.
    Epilogue epilogue;
    Value *bias, *residual;

    int input_count; // of a chain. What follows is most of the struct, so other groups end here.
    ChainInput inputs[MAX_CHAIN_INPUTS];
    Chain chain;
} Group;

static inline size_t group_bytes(GroupKind kind) {
    return kind == GROUP_CHAIN ? sizeof(Group) : offsetof(Group, inputs);
}

// Returns each node's group, by position, in the graph's arena. Without `fuse`, each group has one node.
Group **fuse_graph(Graph *graph, bool fuse);
// The same for tiles: no epilogue rescales, and the nodes marked in `reserved` (by position) stay GROUP_SINGLE.
Group **fuse_graph_except(Graph *graph, bool fuse, const bool *reserved);

// For each value, by id, its only reader; NULL if it has several or is a graph output. In the graph's arena.
Node **find_sole_readers(Graph *graph);
// Names a step after its nodes.
void describe_nodes(Graph *graph, Node *const *nodes, int count, const char **name, const char **origin);
// Whether a node is a matmul or a convolution of any kind that the fused primitives can express: in float32 or
// narrower, with at most three spatial axes. A widening matmul counts too. No other product gets an epilogue.
bool contraction_has_codelet(const Node *node);
