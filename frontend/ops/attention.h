// Scaled dot-product attention and rotary embedding, which the standard ops and ONNX Runtime's are both built from.
#pragma once

#include "frontend/op.h"

// Tensors are [batch, heads, length, size], in at least 32 bits. The query's heads are a multiple of the key's.
typedef struct {
    Value *query, *key, *value;
    double scale;
    double softcap; // scores become softcap * tanh(scores / softcap); 0 for none
    Value *bias;    // added to the scores, [batch, heads, queries, keys], to which it broadcasts; or NULL
    Value *sink;    // [heads]: a score that takes its share of the softmax but has no value; or NULL
} Attention;

// The first four are [batch, heads, queries, keys].
typedef struct {
    Value *scaled, *capped, *biased, *probabilities;
    Value *output; // [batch, heads, queries, size]
} AttentionStages;

AttentionStages attend(Builder *b, const Attention *attention);
// The node's `scale`, or else 1 / sqrt(the size of a head).
double attention_scale(OnnxCall *c, const Value *query);

// [batch, length, heads * size] to [batch, heads, length, size], and back.
Value *split_heads(Builder *b, Value *x, int64_t heads, const char *what);
Value *merge_heads(Builder *b, Value *x);
// `fresh` after `past` along the length, or alone if there is no past.
Value *after_past(Builder *b, Value *past, Value *fresh);

// Whether each query may see each key: query i stands at position i + offset, and sees from `left` keys before it to
// `right` after it, where a negative reach has no bound. `offset` is i64 and broadcasts. NULL if all are visible.
Value *visible_keys(Builder *b, int64_t queries, int64_t keys, Value *offset, int64_t left, int64_t right);
// Zero where `allowed`, and `blocked` elsewhere. NULL passes through.
Value *mask_bias(Builder *b, Value *allowed, DType dtype, double blocked);

// Rotates the first 2 * n features of each head of x. `cosines` and `sines` are [batch or 1, length, n].
Value *rotated(Builder *b, Value *x, Value *cosines, Value *sines, bool interleaved);
// The rows of a table of angles at `positions`, which are checked at run time.
Value *angles_at(Builder *b, Value *table, Value *positions);
