// Tests of single ONNX nodes, written as text.
//
// A node is its op, its opset and its attributes:  "MaxPool 12 kernel_shape=[2,2] auto_pad=VALID"
// A number with a point is a float. Another domain goes in front of the op:  "com.acme::Cube 1"
// Strings are listed in braces, and a tensor goes in angle brackets:  "activations={Relu,Tanh} value=<f32[2]1,0>"
// Tensors are separated by semicolons:  "f32[2,2] 1,2,3,4; none; const i64[] 7"
// `const` makes an input an initializer, `none` omits an operand, and a tensor without elements is zeros.
#pragma once

#include "ir/tensor/tensor.h"
#include "tests/harness.h"

// Runs the node on the host and on a small simulated device. Floats must agree to within their type's precision.
void assert_node_gives(const char *node, const char *inputs, const char *outputs);
// The gradient of the first input, where that of the one output is `output_grad`.
void assert_node_gradient(const char *node, const char *inputs, const char *output_grad, const char *input_grad);
void assert_node_refused(const char *node, const char *inputs, const char *pattern);
// Matches a regular expression against the IR's text right after import.
void assert_node_imports_as(const char *node, const char *inputs, const char *pattern);
// The first output, for a test that judges it by itself.
Tensor *node_result(const char *node, const char *inputs, const char *device);

// Writes the node as a scratch file with one output, and returns the path.
const char *node_model_file(const char *node, const char *inputs);
