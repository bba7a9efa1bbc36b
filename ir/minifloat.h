// Floating-point formats narrower than float32, all converted by one pair of functions.
#pragma once

#include <stdint.h>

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
