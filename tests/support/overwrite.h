// An evaluation that takes the IR at its word: views share their operand's memory, and every in-place variant really
// overwrites its operand. So a wrong in-place decision or schedule changes the answer, whatever the backends do.
#pragma once

#include "ir/graph.h"

// Like graph_evaluate. The inputs are left as they are.
GPtrArray *evaluate_overwriting(const Graph *graph, const GPtrArray *inputs, GError **error);
