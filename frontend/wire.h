// A first pass over serialised protobuf messages, which makes them safe and cheap for protobuf-c to unpack.
#pragma once

#include "frontend/onnx.pb-c.h"
#include "ir/error.h"

// Checks a message, and returns its skeleton: a copy without documentation or the raw data of tensors. Each tensor
// appends its raw data to `payloads` (a slice of `bytes`, empty if it has none) and keeps only that position.
GBytes *wire_skeleton(const ProtobufCMessageDescriptor *descriptor, GBytes *bytes, GPtrArray *payloads, GError **error);
// Unpacks a skeleton. It is checked again, since it may come from a file.
void *wire_unpack(const ProtobufCMessageDescriptor *descriptor, GBytes *skeleton, GError **error);
void wire_free(void *message);
// Where a skeleton's tensor has its raw data among `payloads`; -1 if the skeleton is damaged.
int wire_payload_index(const Onnx__TensorProto *proto, const GPtrArray *payloads);
GBytes *wire_pack(const ProtobufCMessage *message, GError **error);
