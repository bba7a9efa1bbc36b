// How much arithmetic a model states, whatever algorithm carries it out.
#pragma once

#include "ir/graph.h"

// Two for each multiply-add of a matmul or convolution, and none for any other node.
double node_flops(const Node *node);
