// Joins the pieces of DynamicQuantizeLinear, on the host.
#pragma once

#include "passes/passes.h"

bool dynamic_quantize_pass(Graph *graph, const PassOptions *options, GError **error);
