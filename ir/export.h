// A graph in forms that other tools read. Names from a model stay text in both.
#pragma once

#include "ir/graph.h"

// For Graphviz.
char *graph_to_dot(const Graph *graph);
// One object with "inputs", "nodes" and "outputs"; docs/ir.md lists the fields.
char *graph_to_json(const Graph *graph);
