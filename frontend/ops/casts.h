// ONNX's numeric conversion, for the ops that end in one.
#pragma once

#include "frontend/op.h"

// Casts between any two numeric types. `saturate` matters only to the 8-bit floats.
Value *convert(Builder *b, Value *x, DType to, bool saturate);
