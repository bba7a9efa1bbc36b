// Reads the geometry that convolutions and pools share from a node's attributes.
#pragma once

#include "frontend/op.h"

// The dimensions after batch and channel.
Dims spatial_dims(const Value *x);
// [batch, channels, spatial...]
Dims image_dims(Builder *b, int64_t batch, int64_t channels, Dims spatial);

// The windows over `image`, from auto_pad, pads, strides, dilations and ceil_mode.
Window read_window(OnnxCall *c, Dims image, Dims kernel);
// The image that `windows` spread to, from auto_pad, pads, strides, dilations, output_padding and output_shape.
Window read_transposed_window(OnnxCall *c, Dims windows, Dims kernel);
