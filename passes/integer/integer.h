// What the files of the integer pass share. ONNX's quantised ops arrive as casts and arithmetic, and are found again
// here.
#pragma once

#include "ir/ops/integer.h"
#include "passes/match.h"

enum { MOST_EXACT_TERMS = INT32_MAX / (UINT8_MAX * UINT8_MAX) }; // in a sum of products that cannot overflow

static inline bool holds_bytes(const Value *value) {
    return dtype_of(value) == DT_U8 || dtype_of(value) == DT_I8;
}

// ---- dequantized.c

// (bytes - zero_point) * scale. Each parameter is NULL, or has the bytes' rank and is not yet broadcast.
typedef struct {
    Centred centred;
    Value *scale;
    bool exclusive; // nothing else reads the bytes, or any step on the way from them
} Dequantized;

// Looks through views, which it applies to the bytes, and into the lazy forms of constants.
bool match_dequantized(Builder *b, Value *value, Dequantized *found);
// In `dtype`, which must be f32 if there is a scale.
Value *build_dequantized(Builder *b, const Dequantized *x, DType dtype);
// Whether a parameter is absent, or the same along every axis but this one. An axis of -1 is none.
bool varies_only_along(const Value *parameter, int axis);

// Unsigned bytes with one known zero point, and one known positive scale.
typedef struct {
    Value *bytes;
    double zero_point, scale;
    bool exclusive;
} Uniform;

bool match_uniform(Builder *b, Value *value, Uniform *found);

// ---- transposed.c

// For a conv_transpose of bytes, or for the bias after one; otherwise NULL. `has_bias` tells, by id, whether an
// add_bias is a value's only reader.
Value *transposed_conv_of_bytes(Builder *b, const Node *node, const bool *has_bias);

// ---- tables.c

// A lookup for a value that maps make from one byte and known numbers, or NULL.
Value *tabulated(Builder *b, Value *value);

// ---- convolutions.c

// The real result of an integer_conv that has just been built. `bias` may be NULL; both are broadcast to the columns.
Value *scaled_sums(Builder *b, Value *sums, Value *scale, Value *bias);

// Each of these gives a value with an integer_conv in it to stand for the node's, or NULL.
Value *contraction_of_bytes(Builder *b, const Node *node);
Value *absorbed_by_integer_conv(Builder *b, const Node *node);

// clamp(round(real `op` step) + zero_point, 0, 255) as u8, where `op` multiplies or divides and the step is positive.
typedef struct {
    ScalarOp op;
    double step, zero_point;
} Quantizer;

// That, in the epilogue of the integer_conv that `real` comes from; NULL if there is none to take it.
Value *requantized_by_integer_conv(Builder *b, Value *real, const Quantizer *q);
