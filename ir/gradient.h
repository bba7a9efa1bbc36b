// Reverse-mode differentiation of values in a graph.
#pragma once

#include "ir/builder.h"

// Sets grads[i] to the gradient, by xs[i], of the sum over j of sum(seeds[j] * ys[j]). An x may be any floating value.
// Only what those gradients need is built. One that no y depends on through floating values gets constant zeros, and
// a path through a node with no gradient fails, naming it.
void build_gradients(Builder *b, Value *const *ys, Value *const *seeds, int y_count, Value *const *xs, Value **grads,
                     int x_count);
