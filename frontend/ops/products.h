// ONNX's Gemm, for the fused ops that contain one.
#pragma once

#include "frontend/op.h"

// alpha * A * B + beta * C, from the node's first three inputs and its alpha, beta, transA and transB.
Value *onnx_gemm(OnnxCall *c);
