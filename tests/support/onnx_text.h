// Small ONNX models and their values, written as text and encoded without protobuf-c.
//
//   opset 17  opset com.acme 1
//   function Leaky(a) -> (b) slope=0.5 { b = LeakyRelu(a) alpha=@slope; }
//   (x: f32[batch,2], c: bool[], s: optional seq f32) -> (y, z: f32[?]) {
//       w = f32[2] {1, 2};
//       y = If(c) then_branch=() -> (a) { a = Leaky(x); } else_branch=() -> (w) {};
//       z = com.acme::Op(y, _, w) mode="text" axes=[0,1] value=i64[] {3};
//   }
//
// A tensor's elements are listed, or are `random`, or `external "file" OFFSET`. A function's name, and a call of it,
// may be followed by `/overload`. `_` omits an operand, and a name that is no word goes in quotes. A number with a
// point is a float. `doc_string "text";` describes a graph.
#pragma once

#include "frontend/files/run_value.h"

GBytes *onnx_from_text(const char *text);

// "f32[2] {1,2}", to go into such a text.
char *tensor_as_text(const Tensor *tensor);

// Values, separated by semicolons: a tensor, `seq(TENSOR, ...)`, `nothing`, or `_` for a zeroed RunValue.
GArray *run_values_from_text(const char *text);

// The wire format, for messages that the text cannot express. A nested message is consumed.
GByteArray *put_number(GByteArray *message, int field, int64_t number);
GByteArray *put_bytes(GByteArray *message, int field, const void *bytes, size_t size);
GByteArray *put_text(GByteArray *message, int field, const char *text);
GByteArray *put_message(GByteArray *message, int field, GByteArray *nested);
