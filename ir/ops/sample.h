// Reading an image at positions that are computed at run time, as GridSample, RoiAlign and DeformConv do.
//
// (image [B, spatial..., C], then for each spatial axis: positions [B, T, M], weights [B, T, M]) -> [B, M, C]
//
// A sample has T taps along an axis, and combines, for every choice of one from each axis, that pixel times the
// product of their weights. Positions are whole numbers in a floating type, and one outside the image reads zero. The
// image and the weights have one type.
#pragma once

#include "ir/builder.h"

enum { MAX_SAMPLE_TAPS = 1 << 16 }; // combinations, each of which is a gather once it is decomposed

typedef struct {
    ScalarOp combine; // ADD or MAX
} SampleAttrs;

extern const Primitive sample_primitive;
