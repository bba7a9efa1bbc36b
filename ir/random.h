// Seeded tensors, for texts and tests that need numbers but do not care which.
#pragma once

#include "ir/tensor.h"

// Uniform in [low, high), rounded down for integers. Booleans are fair coins, and strings are empty.
Tensor *tensor_random(const Type *type, uint32_t seed, double low, double high, GError **error);
// The same, in [-1, 1) for floats, [-4, 4) for signed integers and [0, 4) for unsigned ones.
Tensor *tensor_random_small(const Type *type, uint32_t seed, GError **error);
