// The composites of a transformer: attention, rotary embedding, and the matmul of a mixture of experts.
//
// The host has a codelet for each. Tiles and gradients do better with their pieces, so each has a `decompose` hook, and
// no `row_axis`.
#pragma once

#include "ir/builder.h"

// ---- attention.c

// (q [B, H, S, D], k [B, G, T, D], v [B, G, T, E] [, mask [B, H, S, T]] [, spans i64[B, S, 2]] [, sinks [H]])
//     -> softmax(scale q k' + mask) v, as [B, H, S, E]
//
// Each of the G key heads serves H / G neighbouring query heads. Floats are f32 or f64, except that k and v may both be
// f16 beside f32.
typedef struct {
    double scale;
    double softcap;   // scores become softcap * tanh(scores / softcap), before the mask; 0 for none
    bool nan_to_zero; // weights that would be NaN, as where all keys are masked, are zero: PyTorch's exporters ask that
    // A query reads only the keys from its span's begin up to its end, and gives zeros if there are none. That one
    // operand expresses a cache's length, causality and a sliding window.
    bool spans;
    bool sinks; // each head has one more score, which takes its share of the softmax but has no value
} AttendAttrs;

enum { ATTENTION_QUERY, ATTENTION_KEY, ATTENTION_VALUE };

// Where the optional operands are among the inputs; -1 for one that is absent.
typedef struct {
    int mask, spans, sinks;
} AttentionOptions;

extern const Primitive attention_primitive;

AttentionOptions attention_options(const Op *op);

// The last three may be NULL. The mask and the spans broadcast.
typedef struct {
    Value *query, *key, *value, *mask, *spans, *sinks;
    double scale, softcap;
    bool nan_to_zero;
} Attention;

// The first four are [B, H, S, T].
typedef struct {
    Value *scaled, *capped, *masked, *weights, *output;
} AttentionStages;

Value *build_attention(Builder *b, const Attention *attention);
// The same from matmuls and a softmax.
AttentionStages build_attention_stages(Builder *b, const Attention *attention);
// [B, H, S, T] times [B, G, T, E].
Value *build_matmul_by_head(Builder *b, Value *x, Value *shared);
// bool[B, 1, S, keys]
Value *build_within_spans(Builder *b, Value *spans, int64_t keys);

// ---- rotary.c

// (x [B, H, S, D], cosines [B, S, n], sines [B, S, n]) -> x, with its first 2 n features turned in pairs, as complex
// numbers. A pair is two neighbours if `interleaved`, and otherwise one from each half.
typedef struct {
    bool interleaved;
} RotaryAttrs;

extern const Primitive rotary_primitive;

// ---- routed_matmul.c

// (x [T, R, K], weights [E, K, N], i64 experts [T, R]) -> [T, R, N]: each row times its own expert's matrix. A row
// whose expert is not among the E gives zeros.
extern const Primitive routed_matmul_primitive;

// ---- fill_padding.c

// (x, i64 scalar length) -> x, with zeros from `length` on along the axis, or with -infinity if `lowest`.
typedef struct {
    int64_t axis;
    bool lowest;
} FillPaddingAttrs;

extern const Primitive fill_padding_primitive;

// ---- composites.c

bool is_composite(const Node *node);
// Replaces each composite of a graph by its pieces.
bool decompose_composites(Graph *graph, GError **error);
// A `gradients` hook that differentiates those pieces.
JointGradient gradients_by_decomposition;
