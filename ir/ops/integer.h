// Primitives over bytes, which let a quantised network keep its activations as bytes from one layer to the next.
#pragma once

#include "ir/ops/scalar_ops.h"
#include "ir/ops/window.h"

// What becomes of an exact i32 sum. For a `result` of i32, nothing. Otherwise, in f32:
//
//     v = sum * scale + bias
//     v = clamp(round(v), first_low, first_high) * first_scale       if `rounds_first`
//     v = v + (residual - residual_zero) * residual_scale            if there is a residual, of f32 or u8
//     v = clamp(activation(v) * last_scale, low, high)
//
// and a result of u8 is round(v) + zero_point, saturated. `rounds_first` keeps the rounding of a model that quantises
// both before and after an addition.
typedef struct {
    DType result;
    bool rounds_first;
    double first_low, first_high, first_scale;
    double residual_zero, residual_scale;
    ScalarOp activation; // OP_COPY, or one that requantization_applies
    double last_scale, low, high;
    int64_t zero_point;
} Requantization;

#define REQUANTIZATION_FIELD(Struct, member, kind, names) \
    { #member, FIELD_##kind, offsetof(Struct, ending.member), names }
#define REQUANTIZATION_FIELDS(Struct)                                                                                  \
    REQUANTIZATION_FIELD(Struct, result, ENUM, dtype_enum_name),                                                       \
        REQUANTIZATION_FIELD(Struct, rounds_first, BOOL, NULL), REQUANTIZATION_FIELD(Struct, first_low, FLOAT, NULL),  \
        REQUANTIZATION_FIELD(Struct, first_high, FLOAT, NULL), REQUANTIZATION_FIELD(Struct, first_scale, FLOAT, NULL), \
        REQUANTIZATION_FIELD(Struct, residual_zero, FLOAT, NULL),                                                      \
        REQUANTIZATION_FIELD(Struct, residual_scale, FLOAT, NULL),                                                     \
        REQUANTIZATION_FIELD(Struct, activation, ENUM, scalar_op_name),                                                \
        REQUANTIZATION_FIELD(Struct, last_scale, FLOAT, NULL), REQUANTIZATION_FIELD(Struct, low, FLOAT, NULL),         \
        REQUANTIZATION_FIELD(Struct, high, FLOAT, NULL), REQUANTIZATION_FIELD(Struct, zero_point, INT, NULL)

bool requantization_applies(ScalarOp activation);

// sum = start + conv(x - x_zero, w - w_zero), modulo 2^32, in which padding counts as zero.
// With no spatial axes it is the matmul of x [rows, K] by the transpose of w [columns, K].
typedef struct {
    Window window;
    int64_t groups;
    Requantization ending;
} IntegerConvAttrs;

typedef enum {
    INTEGER_X,        // u8 [N, C, image...]
    INTEGER_W,        // u8 or i8 [M, C / groups, kernel...]
    INTEGER_X_ZERO,   // u8 []
    INTEGER_W_ZERO,   // i32 [M]
    INTEGER_START,    // i32 [M]
    INTEGER_SCALE,    // f32 [M]
    INTEGER_BIAS,     // f32 [M]
    INTEGER_RESIDUAL, // optional, and shaped like the result
    INTEGER_INPUT_COUNT,
} IntegerConvInput;

// Checks the inputs from INTEGER_X_ZERO on, for a result `y` of that many columns.
bool expect_integer_terms(const Op *op, const Requantization *ending, const Type *inputs, const Type *y,
                          int64_t columns, GError **error);

// Bytes with their zero point, which is NULL or holds whole numbers within the bytes' range, in any type.
typedef struct {
    Value *bytes, *zero_point;
} Centred;

// The i32 sums. x may be signed, and has one zero point; w has one, or one for each of its M rows.
Value *build_integer_conv(Builder *b, Centred x, Centred w, const ConvAttrs *conv);

// Two of its hooks, from integer_patches.c.
int integer_conv_row_axis(const Node *node);
Value *integer_conv_decompose(Builder *b, const Node *node);
// Whether that makes a convolution of floats.
bool integer_conv_suits_floats(const Node *node);

// ---- Any elementwise function of one byte.

enum { TABLE_SIZE = 256 };

// (x of u8 or i8, table of u8 or i8 [TABLE_SIZE]) -> table[the bits of x]. No attributes.
extern const Primitive integer_conv_primitive, lookup_primitive;

// `table` holds the bits of the results. Two lookups in a row become one, and one that changes nothing becomes none.
Value *build_lookup(Builder *b, Value *x, const uint8_t *table, DType result);
// Adds 128 to i8, giving u8, or takes it from u8, giving i8.
Value *build_other_sign(Builder *b, Value *x);
