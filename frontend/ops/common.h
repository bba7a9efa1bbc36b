// Small pieces that the ops of several families are built from.
#pragma once

#include "frontend/op.h"

#include <inttypes.h>
#include <math.h>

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

// From casts.c: the node's first input as Cast would give it, from and to strings too.
Value *cast_input(OnnxCall *c, DType to);
// From reductions.c: the first or last position of the extreme, or of a NaN if there is one, in some type that holds
// it. The axis stays.
Value *extreme_position(Builder *b, ScalarOp extreme, Value *x, int axis, bool last);

// ---- Shorthand that keeps the ops with long formulas readable.

// The most steps that one node is unrolled into: the time steps of a recurrence, the pivots of a determinant.
enum { MAX_UNROLLED_STEPS = 1 << 14 };

static inline Value *plus(Builder *b, Value *x, double number) {
    return number == 0 ? x : build_binary_number(b, OP_ADD, x, number);
}
// The number keeps float32's range and precision, even where x has fewer bits.
Value *times(Builder *b, Value *x, double number);
static inline Value *at_most(Builder *b, Value *x, Value *y) {
    return build_binary(b, OP_LESS_EQUAL, x, y);
}
static inline Value *below(Builder *b, Value *x, Value *y) {
    return build_binary(b, OP_LESS, x, y);
}
static inline Value *clamped(Builder *b, Value *x, double low, double high) {
    return build_clamp(b, x, build_number(b, x, low), build_number(b, x, high));
}
// x where `condition` holds, and `number` elsewhere.
static inline Value *where_else(Builder *b, Value *condition, Value *x, double number) {
    return build_select(b, condition, x, build_number(b, x, number));
}
// `number` where `condition` holds, and x elsewhere.
static inline Value *replaced_where(Builder *b, Value *condition, Value *x, double number) {
    return build_select(b, condition, build_number(b, x, number), x);
}

// x `op` y, or whichever of them is not NULL.
Value *joined(Builder *b, ScalarOp op, Value *x, Value *y);

// Entry `index` along `axis`, without that axis.
Value *entry_at(Builder *b, Value *x, int axis, int64_t index);
// Part `index` of `count` equal parts along `axis`.
Value *part_of(Builder *b, Value *x, int axis, int64_t index, int64_t count);
// Lays values of one shape along a new axis.
Value *stacked(Builder *b, Value *const *parts, int64_t count, int axis);
// Pads the end of an axis with `fill` (zero if NULL), or crops it, to `length`.
Value *fitted(Builder *b, Value *x, int axis, int64_t length, Value *fill);
Value *last_axes_swapped(Builder *b, Value *x);

// Returns x, having checked its shape. NULL passes through.
Value *with_dims(Builder *b, Value *x, Dims dims, const char *what);
void require_unrollable(Builder *b, int64_t steps, const char *what);
// An attribute that must be given, and counts something.
int64_t attr_positive(OnnxCall *c, const char *name);
// Refuses a node that sets a feature that the op does not have here.
void refuse_attribute(OnnxCall *c, const char *name);
void refuse_input(OnnxCall *c, int input, const char *name);
