// Layer normalisation, for the fused ops that contain one.
#pragma once

#include "frontend/op.h"

// Normalises over the axes from `axis` on, then applies `scale` and `bias`, which broadcast to x and may be NULL.
// If `rms`, the mean is taken to be zero. The result has x's element type.
Value *layer_normalized(Builder *b, Value *x, Value *scale, Value *bias, int axis, double epsilon, bool rms);

// The mean and the biased variance over `axes`, which stay with one element, in at least 32 bits.
typedef struct {
    Value *mean, *variance;
} Moments;
Moments moments_over(Builder *b, Value *x, Dims axes);
// 1 / sqrt(variance + epsilon)
Value *inverse_deviation(Builder *b, Value *variance, double epsilon);
