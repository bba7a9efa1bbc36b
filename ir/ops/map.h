// Elementwise maps. The primitive's operands all have one shape; the functions here broadcast as NumPy does.
#pragma once

#include "ir/builder.h"
#include "ir/ops/scalar_ops.h"

typedef struct {
    ScalarOp op;
    DType to; // for casts
} MapAttrs;

extern const Primitive map_primitive;

// Whether `value` is made by a map of `op`.
bool is_map(const Value *value, ScalarOp op);

Value *build_map(Builder *b, ScalarOp op, Value *const *operands);
Value *build_unary(Builder *b, ScalarOp op, Value *x);
Value *build_binary(Builder *b, ScalarOp op, Value *x, Value *y);
// x `op` a number of x's element type.
Value *build_binary_number(Builder *b, ScalarOp op, Value *x, double number);
Value *build_add(Builder *b, Value *x, Value *y);
Value *build_sub(Builder *b, Value *x, Value *y);
Value *build_mul(Builder *b, Value *x, Value *y);
Value *build_div(Builder *b, Value *x, Value *y);
Value *build_select(Builder *b, Value *condition, Value *if_true, Value *if_false);
Value *build_clamp(Builder *b, Value *x, Value *low, Value *high);
Value *build_cast(Builder *b, Value *x, DType to);
Value *build_convert(Builder *b, ScalarOp cast, Value *x, DType to); // any of the three casts
// A scalar of `like`'s element type.
Value *build_number(Builder *b, const Value *like, double number);
// Floats narrower than 32 bits become f32, so that a formula of several steps has the range, and rounds once, at the
// build_cast back. Other values, and NULL, pass through.
Value *build_widened(Builder *b, Value *x);
// Zero bits of any type, as a broadcast scalar.
Value *build_zeros(Builder *b, DType dtype, Dims dims);
// 1 where `condition` holds and 0 elsewhere, in `like`'s element type.
Value *build_indicator(Builder *b, Value *condition, const Value *like);

// The map primitive's `gradient` hook: the derivative of each scalar op.
Value *map_gradient(Builder *b, Node *node, Value *const *output_grads, int input);
