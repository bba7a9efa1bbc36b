// Convolution, its two gradients, and the bias that import splits off it.
#pragma once

#include "ir/ops/window.h"

// With x [N, C, image...], w [M, C / groups, kernel...] and y [N, M, windows...]:
//   conv             (x, w) -> y
//   conv_transpose   (y, w) -> x, the gradient of the data, and ONNX's ConvTranspose
//   conv_weight_grad (x, y) -> w; `size` is unused and empty
typedef struct {
    Window window;
    int64_t groups;
} ConvAttrs;

// add_bias is (data [N, C, ...], bias [C]), with no attributes.
extern const Primitive conv_primitive, conv_transpose_primitive, conv_weight_grad_primitive, add_bias_primitive;

Value *build_add_bias(Builder *b, Value *data, Value *bias);
