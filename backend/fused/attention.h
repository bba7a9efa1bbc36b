// Attention as one step, whose scores never leave the cache.
#pragma once

#include "ir/primitive.h"

// (q [B, H, S, D], k [B, H, T, D], v [B, H, T, E] [, mask [B, H, S, T]]) -> softmax(scale q k' + mask) v, in f32.
// The last axes of q, v, the mask and the result have stride 1.
typedef struct {
    double scale;
    bool nan_to_zero; // a row whose keys are all masked with -infinity gives zeros, as PyTorch's exporters ask
} AttentionAttrs;

extern const Primitive attention_primitive;
