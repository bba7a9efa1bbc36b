// Copies a graph into float64, where differences of its outputs have digits to spare.
#pragma once

#include "ir/graph.h"

// Every floating value becomes f64, and casts between floats vanish. A node that does not take f64 keeps its types,
// between casts. The copy shares only tensors with the original.
Graph *graph_widened(const Graph *graph, GError **error);
// The floating type with the fewest bits among the values that depend on an input; f64 if there is none.
DType narrowest_float(const Graph *graph);
