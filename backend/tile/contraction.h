// Some ops combine many terms into each element of their output. Those terms can be shared among tiles, each of which
// gives a partial result.
#pragma once

#include "ir/graph.h"
#include "ir/scalar_ops.h"

typedef struct {
    int64_t length; // of the axis that the terms lie along; 0 if the op has none that may be cut
    ScalarOp combine;
} Contraction;

Contraction find_contraction(const Node *node);
// As node_reads and the `localize` hook, for terms [begin, end) alone.
Box contraction_reads(const Node *node, int input, const Box *output, int64_t begin, int64_t end);
void contraction_localize(const Node *node, const Box *output, int64_t begin, int64_t end, void *attrs);
