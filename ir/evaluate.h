// The reference evaluation of a whole graph.
#pragma once

#include "ir/graph.h"

// Evaluates one node into new tensors.
bool node_evaluate(const Node *node, Tensor *const *inputs, Tensor **outputs, GError **error);
// `inputs` follow graph->inputs. Returns a tensor for each graph output, or NULL.
GPtrArray *graph_evaluate(const Graph *graph, Tensor *const *inputs, GError **error);
