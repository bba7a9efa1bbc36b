// Small pieces that the ops of several families are built from.
#pragma once

#include "frontend/op.h"

Value *float_vector(Builder *b, FloatList numbers); // f32
Value *string_vector(Builder *b, TextList texts);

// As build_widened, but integers become f64: for formulas that pass through fractions.
Value *as_real(Builder *b, Value *x);

// A value with one element, as a scalar. `what` names it in the error.
Value *as_scalar(Builder *b, Value *x, const char *what);
// Broadcasts `x` to `dims`, in one direction only.
Value *broadcast_named(Builder *b, Value *x, Dims dims, const char *what);
// A vector, reshaped to broadcast along `axis` of a tensor of `rank` axes.
Value *along_axis(Builder *b, Value *vector, int axis, int rank);
// [the axes before `axis`, the rest], where `axis` may equal the rank.
Value *flattened(Builder *b, Value *x, int axis);

// Checks that the axes are in range and differ, and counts them from the start. The order is kept.
Dims distinct_axes(Builder *b, IntList axes, int rank);
bool dims_contain(Dims dims, int64_t value);
// The integers that were attribute `name` before opset `since`, and are input `input` from then on.
IntList attr_or_input_ints(OnnxCall *c, const char *name, int input, int since);

// i64[rows, columns]: column - row, so 0 on the main diagonal and positive above it. Compare it to make a mask.
Value *diagonal_numbers(Builder *b, int64_t rows, int64_t columns);

// Entries for a ResampleTable over an axis of `length`. Fails where the table would be too large.
int32_t *table_indices(Builder *b, int64_t length, int64_t size, int64_t taps);
// The type of a result, which fails at once if it has a negative dimension or is too large.
Type checked_type(Builder *b, DType dtype, Dims dims);
// Like build_checked_indices, for positions that cannot count from the end: a negative one is an error too.
Value *checked_positions(Builder *b, Value *positions, int64_t size);
