// Seeded random graphs over every primitive, full of views and shared readers.
#pragma once

#include "ir/graph.h"

enum { MAX_STEPS = 24 };

// A graph is made afresh from its lazy form for each use, since passes change it. The masks are for shrinking.
typedef struct {
    uint32_t seed;
    DType dtype;
    bool differentiable; // every step has a gradient, and nothing is rounded to a narrower type
    bool large;          // tensors are large enough to be blocked, and shared among threads
    uint32_t cut;        // bit i: step i's result is a new input instead
    uint32_t hidden;     // bit i: step i's result is no output
    uint32_t shown;      // bit i: step i's result is an output
} LazyConstant;

Graph *generate_graph(const LazyConstant *lazy);
