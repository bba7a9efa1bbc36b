// Tensors from and to ONNX's TensorProto.
#pragma once

#include "frontend/onnx.pb-c.h"
#include "ir/tensor.h"

// The checked type that an element type and dimensions from a file state.
bool type_from_proto(int32_t data_type, const int64_t *dims, size_t rank, Type *type, GError **error);
// The bytes that a tensor takes as raw data, where 4- and 2-bit elements are packed.
int64_t packed_bytes(const Type *type);

// `raw` stands for the message's raw data. Where it can, the tensor borrows it.
Tensor *tensor_from_proto(const Onnx__TensorProto *proto, GBytes *raw, GError **error);
Tensor *tensor_from_sparse(const Onnx__SparseTensorProto *proto, const Tensor *values, const Tensor *indices,
                           GError **error);
// The message borrows from the tensor, and from memory that is added to `owned`, to be freed with g_free.
Onnx__TensorProto *tensor_to_proto(const Tensor *tensor, GPtrArray *owned);
