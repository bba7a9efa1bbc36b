// What the sweep in batch.c and the rules in rules.c share.
#pragma once

#include "ir/builder.h"

// What a value of one copy, of shape [D, ...], has become. If it varies from copy to copy, it is either stacked,
// [copies, D, ...], or joined, [copies * D, ...]. One is a reshape of the other, and their ranks tell them apart.
// With D = 1 it is joined, which is the shape that an export at the larger size would have.
typedef struct {
    Value *value;
    Dims dims; // in one copy
    bool varies;
} Batched;

typedef struct {
    Builder *b;
    int64_t copies;
    const Node *repeated; // the first node that had to be built once for each copy
} Batcher;

// Either form, of a value that need not vary.
Value *as_stacked(const Batcher *batcher, Batched x);
Value *as_joined(const Batcher *batcher, Batched x);
// `value` holds the elements of all the copies of `like`, in order.
Batched batched_like(const Batcher *batcher, Value *value, const Value *like);

// Builds a node of which some operand varies.
void batch_node(Batcher *batcher, const Node *node, const Batched *inputs, Value **outputs);
// Builds all of a graph, and returns what each of its values has become, by id.
Batched *batch_nodes(Batcher *batcher, const Graph *graph, const Batched *inputs);
