// The matrix product.
#pragma once

#include "ir/builder.h"

// ([batch..., M, K], [batch..., K, N]) -> [batch..., M, N], with equal batch dimensions.
typedef struct {
    bool widen; // i16 operands give an i32 result: the form that quantised products take, less their zero points
} MatmulAttrs;

extern const Primitive matmul_primitive;

// numpy.matmul: broadcasts batches and accepts vectors. A right operand with no batch takes the left one's as rows.
Value *build_matmul(Builder *b, Value *x, Value *y);
Value *build_widening_matmul(Builder *b, Value *x, Value *y);
