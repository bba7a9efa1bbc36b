// Scaled dot-product attention and rotary embedding, which the standard ops and ONNX Runtime's are both built from.
#pragma once

#include "frontend/op.h"
#include "ir/ops/composites.h"

// Tensors are [batch, heads, length, size], in at least 32 bits. Names the one whose shape does not fit, if any.
const Attention *checked_attention(Builder *b, const Attention *attention);
// The node's `scale`, or else 1 / sqrt(the size of a head).
double attention_scale(OnnxCall *c, const Value *query);

// [batch, length, heads * size] to [batch, heads, length, size], and back.
Value *split_heads(Builder *b, Value *x, int64_t heads, const char *what);
Value *merge_heads(Builder *b, Value *x);
// `fresh` after `past` along the length, or alone if there is no past.
Value *after_past(Builder *b, Value *past, Value *fresh);
// Writes `fresh` after the first `before` rows of each example's heads. `before` is i64[batch or 1, 1].
Value *written_after(Builder *b, Value *cache, Value *fresh, Value *before);
// An operand that no model gives. If ONNX Runtime's Attention or MultiHeadAttention has it, the past is a buffer with
// so many real rows, and the present is that buffer with the new rows after them.
enum { REAL_PAST_LENGTH = ONNX_OPERAND_SLOTS - 1 };

// The keys that each query may see. Query i stands at position i + offset, and sees from `left` keys before it to
// `right` after it, where a negative reach has no bound, but none from `limit` on. `offset` and `limit` are i64, with
// one number or one for each example.
Value *key_spans(Builder *b, int64_t queries, Value *offset, int64_t left, int64_t right, Value *limit);
// Zero where `allowed`, and `blocked` elsewhere. NULL passes through.
Value *mask_bias(Builder *b, Value *allowed, DType dtype, double blocked);

// Rotates the first 2 * n features of each head of x. `cosines` and `sines` are [batch or 1, length, n].
Value *rotated(Builder *b, Value *x, Value *cosines, Value *sines, bool interleaved);
// The rows of a table of angles at `positions`, which are checked at run time.
Value *angles_at(Builder *b, Value *table, Value *positions);
