// Some primitives are only names for counted loops. Tiles, gradients and the reference evaluation take the loops.
#pragma once

#include "ir/builder.h"

typedef void Expansion(Builder *b, const Op *op, Value *const *inputs, Value **outputs);

// An `evaluate` hook's work. The outputs may be the inputs' own memory.
bool evaluate_expansion(const Op *op, const View *inputs, const View *outputs, Expansion *expand, GError **error);
