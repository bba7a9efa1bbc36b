// Overlap-add, or col2im: the second half of a transposed convolution whose first half is a matmul.
#pragma once

#include "ir/ops/window.h"

// terms [N, C, kernel..., windows...] -> image [N, C, size...], of floats. Each position sums the taps that fall on it.
typedef struct {
    Window window;
    DType dtype; // of the image
} OverlapAddAttrs;

extern const Primitive overlap_add_primitive;
