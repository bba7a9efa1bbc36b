// Softmax and normalisation: composites that stay whole, for their stable gradients and fused codelets.
#pragma once

#include "ir/builder.h"

typedef struct {
    int64_t axis;
    bool log;
} SoftmaxAttrs;

// (x [..., C] [, scale [C] [, bias [C]]]) -> (x - mean) / sqrt(variance + epsilon) * scale + bias, along the last
// axis. If `rms`, the mean is taken to be zero.
typedef struct {
    double epsilon;
    bool rms;
} NormalizeAttrs;

extern const Primitive softmax_primitive, normalize_primitive;

Value *build_softmax(Builder *b, Value *x, int axis, bool log);
// `scale` and `bias` may each be NULL.
Value *build_normalize(Builder *b, Value *x, Value *scale, Value *bias, double epsilon, bool rms);
