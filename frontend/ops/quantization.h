// Quantised numbers, where real = (quantised - zero point) * scale, for the ops that compute with them.
#pragma once

#include "frontend/op.h"

// The scale and the zero point broadcast to the values. A NULL zero point is zero.
typedef struct {
    Value *values, *scale, *zero_point;
} Quantized;

// Inputs `first` to `first + 2`, which must have one scale and one zero point for the whole tensor.
Quantized quantized_input(OnnxCall *c, int first);
// The real numbers, in at least 32 bits.
Value *dequantized(Builder *b, Quantized x);
// Rounds `steps`, which count multiples of the scale, to even, adds the zero point, and saturates to integer type `to`.
Value *rounded_steps(Builder *b, Value *steps, Value *zero_point, DType to);
// As DynamicQuantizeLinear: u8 values, over the range of x widened to hold zero.
Quantized dynamically_quantized(Builder *b, Value *x);

// The exact i32 matrix product of 8-bit operands less their zero points, with the scale that makes it real if both
// operands have one. A vector of parameters runs along the left operand's rows, or the right one's columns.
Quantized quantized_product(Builder *b, Quantized left, Quantized right);
// Quantises a product again, with the scale and the zero point that are inputs `scale` and `scale + 1`.
Value *requantized(OnnxCall *c, Quantized product, int scale, DType fallback);

// Gives each element along `axis`, of which there are `length`, the parameter of its block. NULL passes through.
Value *spread_over_blocks(Builder *b, Value *parameters, int axis, int64_t block, int64_t length);
