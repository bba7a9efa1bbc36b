// Graphs of one seeded random node, for tests that hold of every primitive.
#pragma once

#include "ir/ops.h"
#include "tests/support/graphs.h"

enum { SAMPLE_KINDS = 21 };

typedef struct {
    GRand *rand;
    Graph *graph; // floating operands are its f64 inputs, and its outputs are the node's
    Node *node;
    GPtrArray *inputs; // Tensor *, for the graph
} Sample;

// Consecutive seeds go round the kinds.
Sample sample_new(int seed);
void sample_clear(Sample *sample);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Sample, sample_clear)

// A tensor for each of the node's operands.
GPtrArray *sample_operands(const Sample *sample);
// From `low` to `high`, both included.
int64_t sample_pick(const Sample *sample, int64_t low, int64_t high);
