// Attention whose past is one matrix for each head. Each token decays it, adds its key times its value, and reads it
// with its queries.
//
// Like a recurrence, the primitive is a name for a counted loop, and the host has a codelet for the whole of it.
#pragma once

#include "ir/builder.h"

typedef struct {
    bool gated; // there are decays
    bool delta; // there are rates, and a token writes only that share of what the state does not yet recall for its key
} LinearAttentionAttrs;

// All f32, for B examples, T tokens and H heads, each of which has G neighbouring queries.
enum {
    LINEAR_QUERIES, // [B, T, H * G, K]
    LINEAR_KEYS,    // [B, T, H, K]
    LINEAR_VALUES,  // [B, T, H, V]
    LINEAR_STATE,   // [B, H, K, V]
    LINEAR_DECAYS,  // factors, [B, T, H, K] or [B, T, H, 1]. The rates, [B, T, H, 1], come last
    LINEAR_OPERANDS = LINEAR_DECAYS + 2,
};
// The results: [B, T, H * G, V], and the last state.
enum { LINEAR_OUTPUT, LINEAR_LAST_STATE, LINEAR_RESULTS };

extern const Primitive linear_attention_primitive;

// The same from other primitives, in any floating type.
void expand_linear_attention(Builder *b, const Op *op, Value *const *inputs, Value **outputs);
