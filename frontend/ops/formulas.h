// Shorthand that keeps the ops with long formulas readable.
#pragma once

#include "frontend/ops/common.h"

#include <inttypes.h>
#include <math.h>

// The most steps that one node is unrolled into: the time steps of a recurrence, the pivots of a determinant.
enum { MAX_UNROLLED_STEPS = 1 << 14 };

static inline Value *plus(Builder *b, Value *x, double number) {
    return number == 0 ? x : build_binary_number(b, OP_ADD, x, number);
}
static inline Value *times(Builder *b, Value *x, double number) {
    return number == 1 ? x : build_binary_number(b, OP_MUL, x, number);
}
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
