// The protobuf messages of an ONNX file, before they become a model.
#pragma once

#include "frontend/onnx.pb-c.h"
#include "ir/support/error.h"
#include "ir/tensor/tensor.h"

#include <glib.h>

// ---- Recognises the files that people mistake for ONNX models.

// What the file is, with advice, as in "this is %s"; NULL if it is none of them.
const char *other_format_of(GBytes *file);

// ---- A first pass over serialised protobuf messages, which makes them safe and cheap for protobuf-c to unpack.

// Checks a message, and returns its skeleton: a copy without documentation or the raw data of tensors. Each tensor
// appends its raw data to `payloads` (a slice of `bytes`, empty if it has none) and keeps only that position.
GBytes *wire_skeleton(const ProtobufCMessageDescriptor *descriptor, GBytes *bytes, GPtrArray *payloads, GError **error);
// Unpacks a skeleton. It is checked again, since it may come from a file.
void *wire_unpack(const ProtobufCMessageDescriptor *descriptor, GBytes *skeleton, GError **error);
void wire_free(void *message);
// Where a skeleton's tensor has its raw data among `payloads`; -1 if the skeleton is damaged.
int wire_payload_index(const Onnx__TensorProto *proto, const GPtrArray *payloads);
GBytes *wire_pack(const ProtobufCMessage *message, GError **error);

// ---- External data: the files beside a model that hold its weights.

typedef struct ExternalFiles ExternalFiles;

ExternalFiles *external_files_new(const char *model_path);
void external_files_free(ExternalFiles *files);

// A new list of the files (GBytes *) that have been mapped so far.
GList *external_mappings(const ExternalFiles *files);
// Where a tensor says that its external data is, unchecked; NULL if it has none.
char *external_path(const ExternalFiles *files, const Onnx__TensorProto *proto);
// A tensor's raw data, as a slice of a mapped file. `size` is what its type needs.
GBytes *external_data(ExternalFiles *files, const Onnx__TensorProto *proto, int64_t size, GError **error);

// ---- Tensors from and to ONNX's TensorProto.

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
