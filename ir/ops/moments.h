// The statistics behind InstanceNorm and GroupNorm, for images that keep their channels innermost. `normalize` would
// have each image transposed there and back. Only the host's last passes make this node.
#pragma once

#include "ir/primitive.h"

// (x f32 [N, C, rows, length], with a length above 0) -> (the mean and the variance of each row, [N, C, rows, 1])
extern const Primitive moments_primitive;

enum { MOMENTS_MEAN, MOMENTS_VARIANCE, MOMENTS_OUTPUTS };
