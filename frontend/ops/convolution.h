// ONNX's convolution, for the quantised and fused ops that contain one.
#pragma once

#include "frontend/op.h"

// Convolves with the node's group, kernel_shape and window attributes. `bias` may be NULL.
Value *onnx_convolve(OnnxCall *c, Value *x, Value *weights, Value *bias);
