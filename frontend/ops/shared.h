// What one family of ops lends to others, above all to the fused and quantised ops that contain its own.
#pragma once

#include "frontend/op.h"

// ---- Activations by name, for the ops that take one as an attribute.

typedef struct {
    const char *name;
    ScalarOp op; // if there is no formula
    Value *(*formula)(Builder *b, Value *x, const double *parameters);
    int parameter_count;
    double defaults[2];
} NamedActivation;

// Ignores case, and fails on a name that is not known.
const NamedActivation *activation_named(Builder *b, const char *name);
// `parameters` has alpha and then beta, as far as the activation takes them.
Value *activated(Builder *b, const NamedActivation *activation, Value *x, const double *parameters);
// The same, with the parameters from the node's attributes, whose names have `prefix` before the standard op's.
Value *activated_by_attributes(OnnxCall *c, const char *name, const char *prefix, Value *x);

// ---- ONNX's numeric conversion, for the ops that end in one.

// Casts between any two numeric types. `saturate` matters only to the 8-bit floats.
Value *convert(Builder *b, Value *x, DType to, bool saturate);

// ---- Reads the geometry that convolutions and pools share from a node's attributes.

// The dimensions after batch and channel.
Dims spatial_dims(const Value *x);
// [batch, channels, spatial...]
Dims image_dims(Builder *b, int64_t batch, int64_t channels, Dims spatial);

// The windows over `image`, from auto_pad, pads, strides, dilations and ceil_mode.
Window read_window(OnnxCall *c, Dims image, Dims kernel);
// The image that `windows` spread to, from auto_pad, pads, strides, dilations, output_padding and output_shape.
Window read_transposed_window(OnnxCall *c, Dims windows, Dims kernel);

// ---- ONNX's convolution, for the quantised and fused ops that contain one.

// Convolves with the node's group, kernel_shape and window attributes. `bias` may be NULL.
ConvAttrs read_conv(OnnxCall *c, Value *x, Value *weights);
Value *onnx_convolve(OnnxCall *c, Value *x, Value *weights, Value *bias);

// ---- ONNX's Gemm, for the fused ops that contain one.

// alpha * A * B + beta * C, from the node's first three inputs and its alpha, beta, transA and transB.
Value *onnx_gemm(OnnxCall *c);

// ---- Layer normalisation, for the fused ops that contain one.

// Normalises over the axes from `axis` on, then applies `scale` and `bias`, which broadcast to x and may be NULL.
// If `rms`, the mean is taken to be zero. The result has x's element type.
Value *layer_normalized(Builder *b, Value *x, Value *scale, Value *bias, int axis, double epsilon, bool rms);

// The mean and the biased variance over `axes`, which stay with one element, in at least 32 bits.
typedef struct {
    Value *mean, *variance;
} Moments;
Moments moments_over(Builder *b, Value *x, Dims axes);
// 1 / sqrt(variance + epsilon)
Value *inverse_deviation(Builder *b, Value *variance, double epsilon);

// ---- Random numbers and gradients, for the ops that use them inside.

// Uniform in [0, 1), for an op with ONNX_RANDOM. The type is f64 for f64, and otherwise f32.
Value *random_fractions(OnnxCall *c, Dims dims, DType like);
// A copy that is neither folded nor merged, so that it can be differentiated by even where x is a constant, or the
// same value as another.
Value *as_variable(Builder *b, Value *x);

// ---- Quantised numbers, where real = (quantised - zero point) * scale, for the ops that compute with them.

// The scale and the zero point broadcast to the values. A NULL zero point is zero.
typedef struct {
    Value *values, *scale, *zero_point;
} Quantized;

// Inputs `first` to `first + 2`, which must have one scale and one zero point for the whole tensor.
Quantized quantized_input(OnnxCall *c, int first);
// The real numbers, in at least 32 bits.
Value *dequantized(Builder *b, Quantized x);
// Rounds `steps`, which count multiples of the scale, to even, adds the zero point, and saturates to integer type `to`.
Value *rounded_steps(Builder *b, Value *steps, Value *zero_point, DType to);
// As DynamicQuantizeLinear: u8 values, over the range of x widened to hold zero.
Quantized dynamically_quantized(Builder *b, Value *x);

// The exact i32 matrix product of 8-bit operands less their zero points, with the scale that makes it real if both
// operands have one. A vector of parameters runs along the left operand's rows, or the right one's columns.
Quantized quantized_product(Builder *b, Quantized left, Quantized right);
// Quantises a product again, with the scale and the zero point that are inputs `scale` and `scale + 1`.
Value *requantized(OnnxCall *c, Quantized product, int scale, DType fallback);

// Gives each element along `axis`, of which there are `length`, the parameter of its block. NULL passes through.
Value *spread_over_blocks(Builder *b, Value *parameters, int axis, int64_t block, int64_t length);
// Splits each byte into fields of `bits` bits, lowest first, and keeps `count` of them along the last axis, as f32.
Value *unpacked_fields(Builder *b, Value *bytes, int64_t bits, int64_t count);
// The zero point of unsigned fields that have none of their own.
Value *middle_of_range(Builder *b, int64_t bits);
