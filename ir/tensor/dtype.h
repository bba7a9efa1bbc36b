// Element types, and the conversions between stored elements and numbers.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Numbered as in ONNX. In memory a 4- or 2-bit element takes a whole byte (integers hold their value, sign
// extended), and a string is a number for its text (see strings.h) with 0 for "", so every element has a fixed size.
typedef enum {
    DT_NONE,
    DT_F32,
    DT_U8,
    DT_I8,
    DT_U16,
    DT_I16,
    DT_I32,
    DT_I64,
    DT_STRING,
    DT_BOOL,
    DT_F16,
    DT_F64,
    DT_U32,
    DT_U64,
    DT_C64, // complex elements can be moved, but take no arithmetic
    DT_C128,
    DT_BF16,
    DT_F8E4M3FN,
    DT_F8E4M3FNUZ,
    DT_F8E5M2,
    DT_F8E5M2FNUZ,
    DT_U4,
    DT_I4,
    DT_F4E2M1,
    DT_F8E8M0,
    DT_U2,
    DT_I2,
    DT_COUNT,
} DType;

// Bits, so that a set of kinds is a mask.
typedef enum {
    KIND_FLOAT = 1,
    KIND_SIGNED = 2,
    KIND_UNSIGNED = 4,
    KIND_BOOL = 8,
    KIND_STRING = 16,
    KIND_COMPLEX = 32,
    KIND_INTEGER = KIND_SIGNED | KIND_UNSIGNED,
    KIND_NUMBER = KIND_FLOAT | KIND_INTEGER,
    KIND_ANY = KIND_NUMBER | KIND_BOOL | KIND_STRING | KIND_COMPLEX,
} DTypeKind;

// An element widened for arithmetic: `f` for floating types, `i` or `u` for all others.
typedef union {
    double f;
    int64_t i;
    uint64_t u;
} Scalar;

bool dtype_is_valid(int64_t number);
const char *dtype_name(DType dtype); // "f32", "i64", "bool"
DType dtype_named(const char *name); // DT_NONE if there is none
int dtype_size(DType dtype);         // bytes in memory
int dtype_bits(DType dtype);         // bits in a file
DTypeKind dtype_kind(DType dtype);
static inline bool dtype_is_float(DType dtype) {
    return dtype_kind(dtype) == KIND_FLOAT;
}
// The ends of a numeric type's finite range.
Scalar dtype_lowest(DType dtype);
Scalar dtype_highest(DType dtype);

// Elements may be unaligned. Storing rounds floats to nearest even and wraps integers.
Scalar scalar_load(DType dtype, const void *element);
void scalar_store(DType dtype, void *element, Scalar value);
// The value that a store followed by a load would give.
Scalar scalar_round(DType dtype, Scalar value);
// Floats become integers by truncation, clamped to 64 bits, with 0 for NaN.
Scalar scalar_convert(DType from, DType to, Scalar value);
double element_to_double(DType dtype, const void *element);
void element_from_double(DType dtype, void *element, double value);

const char *string_text(uint32_t element);
uint32_t string_element(const char *text);

// ---- Floating-point formats narrower than float32, all converted by one pair of functions.

typedef enum {
    MINIFLOAT_IEEE,     // the top exponent holds infinities and NaNs
    MINIFLOAT_FINITE,   // only the all-ones pattern is NaN
    MINIFLOAT_ONE_ZERO, // the pattern of -0 is the only NaN
    MINIFLOAT_NUMBERS,  // every pattern is a number, and overflow saturates
    MINIFLOAT_EXPONENT, // unsigned powers of two, with no zero; all ones is NaN
} MinifloatStyle;

typedef struct {
    MinifloatStyle style;
    int exponent_bits, mantissa_bits, bias;
} Minifloat;

double minifloat_decode(const Minifloat *format, uint32_t bits);
uint32_t minifloat_encode(const Minifloat *format, double value); // to nearest even
double minifloat_highest(const Minifloat *format);
