// Reading an image at positions that are computed at run time. A sample is a weighted sum of taps, and each tap is a
// gather, so there are gradients for both the image and the positions.
#pragma once

#include "frontend/op.h"

enum { MAX_AXIS_TAPS = 4 };

// The taps along one axis of an image, for [batch, samples] samples. Positions are whole numbers in a floating type,
// and one outside the image reads zero. A NULL weight is 1.
typedef struct {
    int count;
    Value *positions[MAX_AXIS_TAPS], *weights[MAX_AXIS_TAPS];
} SampleTaps;

// Pixels laid out to be gathered.
typedef struct {
    Value *table; // [batch, pixels, channels]
    Dims dims;    // the axes that the pixels run over
} Pixels;

// From [batch, channels, spatial...].
Pixels pixels_of(Builder *b, Value *image);
SampleTaps linear_taps(Builder *b, Value *coordinates);
// [batch, samples, channels]. There are Taps for each axis, and `combine` (ADD or MAX) joins the weighted taps.
Value *sampled(Builder *b, Pixels pixels, const SampleTaps *taps, ScalarOp combine);
