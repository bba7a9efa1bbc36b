// Weights that are stored in fewer bits than they are computed in.
#pragma once

#include "ir/builder.h"

// (codes [R, C], scales [R, blocks], zero points [R, blocks]) -> f32 [R, length], where
//
//     y[r, i] = (code[r, i] - zero point[r, i / block]) * scale[r, i / block]
//
// Codes are integers of `bits` bits, one to an element; but u8 holds 8 / bits of them, lowest first. A row may have
// more than `length`. Of constants it always folds, to a lazy constant, in which lowering finds the codes again.
typedef struct {
    int64_t bits, block, length;
    bool byte_activations; // the model allows a matmul by these weights to round its other operand to 8 bits
} DequantizeAttrs;

enum { DEQUANTIZE_CODES, DEQUANTIZE_SCALES, DEQUANTIZE_ZERO_POINTS };

extern const Primitive dequantize_primitive;

// How many codes each element of this type holds.
static inline int64_t codes_per_element(DType dtype, int64_t bits) {
    return dtype == DT_U8 ? 8 / bits : 1;
}

// For operands of any one rank, with blocks along `axis`. Scales and zero points are broadcast to one for each block.
Value *build_dequantize(Builder *b, const DequantizeAttrs *attrs, Value *codes, Value *scales, Value *zero_points,
                        int axis);

// For parameters that are each one number, or a vector along `axis`, which is negative if both are the former.
Value *build_dequantize_channels(Builder *b, Value *codes, Value *scales, Value *zero_points, int axis);

// A lazy form like `align`, with its attributes: (u8 bytes) -> the elements of four bits that they hold, lowest first.
extern const Primitive nibbles_primitive;

// quantize.c: each takes a constant matrix, and gives lazy constants.

// Rounds the matrix to codes in blocks, each symmetric about zero, and dequantises those.
Value *build_quantized(Builder *b, Value *matrix, const DequantizeAttrs *attrs);
// Codes of 2 or 4 bits, with `shift` added to make them unsigned, packed into u8.
Value *build_packed_codes(Builder *b, Value *codes, int64_t shift);
// Rows of packed u8 codes, in which place i has the code from place order[i]. `order` is a constant i64 vector.
Value *build_reordered_codes(Builder *b, Value *codes, int64_t bits, Value *order);

// ---- Finding the stored form behind a constant.

// The node that computes a value, even if that is now a lazy form.
static inline const Node *unfolded_node(const Value *value) {
    return value->node->lazy ? value->node->lazy : value->node;
}

// `value` comes from `source` through views and casts. Builds those again, over `replacement`.
Value *build_over(Builder *b, const Value *value, const Node *source, Value *replacement);
// The operand of the lazy cast that makes a constant, if the constant can be kept as that operand: the cast widens 16
// bits, or comes after a dequantize. Otherwise NULL.
Value *narrow_cast_source(const Value *value);
// The lazy dequantize that makes a constant, through any views and casts; or NULL.
const Node *dequantize_behind(const Value *value);
// Whether a constant comes, through views and casts, from codes or from floats of 16 bits.
bool is_stored_narrow(const Value *value);
