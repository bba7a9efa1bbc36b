// What GridSample, DeformConv and the ops on regions share: the taps of the `sample` primitive.
#pragma once

#include "frontend/op.h"

enum { MAX_AXIS_TAPS = 4 };

// The taps along one axis of an image, each [batch, samples]. Positions are whole numbers in a floating type, and one
// outside the image reads zero. A NULL weight is 1.
typedef struct {
    int count;
    Value *positions[MAX_AXIS_TAPS], *weights[MAX_AXIS_TAPS];
} SampleTaps;

// All the taps of an axis, which may come in several rounds.
typedef struct {
    const SampleTaps *rounds;
    int64_t count;
} AxisTaps;

SampleTaps linear_taps(Builder *b, Value *coordinates);
// From [batch, channels, spatial...] to [batch, samples, channels]. `combine` (ADD or MAX) joins the weighted taps.
Value *sampled(Builder *b, Value *image, const AxisTaps *axes, ScalarOp combine);
