// The two families of rules that the simplify pass applies. Each returns a simpler value, or NULL.
#pragma once

#include "ir/builder.h"

// With `keep_kinks`, the result also has the same gradient at the points where it has no derivative.
Value *simplify_map(Builder *b, Node *node, bool keep_kinks);
// Views, and the other primitives that only move elements.
Value *simplify_movement(Builder *b, Node *node);
