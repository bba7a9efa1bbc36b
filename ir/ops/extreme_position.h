// The position of the largest or smallest element as two reductions, which unlike a sort can be split over tiles.
#pragma once

#include "ir/builder.h"

// Each element's position along `axis`, as a float.
Value *build_positions(Builder *b, const Value *x, int axis);
// The first or `last` such position at which x has its extreme, or a NaN. The axis stays, with one element.
Value *build_extreme_position(Builder *b, ScalarOp extreme, Value *x, int axis, bool last);

// Rewrites in that way each sort that only finds the largest of some float32 or float16.
bool reduce_for_largest(Graph *graph, GError **error);
