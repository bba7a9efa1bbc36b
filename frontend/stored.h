// Brings a model's tensors into the IR.
#pragma once

#include "frontend/model.h"

// A constant for a dense tensor or, if that is NULL, a sparse one. Its key is the same in every stage.
Value *stored_constant(Builder *b, OnnxModel *model, const Onnx__TensorProto *dense,
                       const Onnx__SparseTensorProto *sparse);
