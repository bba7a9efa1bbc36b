// The verifier: checks every invariant that passes and lowerings rely on.
#pragma once

#include "ir/graph.h"

// An error names the node and the invariant.
bool graph_verify(const Graph *graph, GError **error);
