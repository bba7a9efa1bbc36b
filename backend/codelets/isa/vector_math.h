// Transcendental functions on vectors. The polynomials are minimax fits of the relative error. Results are within
// 1e-6 of the true value, relatively, plus 1e-37. The GELUs and SiLU are within 2e-6 plus 1e-8. NaN gives NaN.
#pragma once

#include "backend/codelets/isa/vector.h"

#define POLYNOMIAL(x, ...) \
    polynomial((x), (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

// Coefficients run from the constant term upwards.
INLINE Vec polynomial(Vec x, const float *coefficients, int count) {
    Vec sum = splat(coefficients[count - 1]);
    UNROLL for (int i = count - 2; i >= 0; i--) sum = mul_add(sum, x, splat(coefficients[i]));
    return sum;
}

// Splits e^x into 2^n e^r with |r| <= ln(2) / 2, and returns e^r. Adding 1.5 * 2^23 rounds to a whole number, which
// then stands in the low bits of `n`.
INLINE Vec reduced_exp(Vec x, UVec *n) {
    Vec shifted = mul_add(x, splat(1.44269504F), splat(0x1.8p23F)), whole = shifted - 0x1.8p23F;
    Vec r = mul_add(whole, splat(2.12194440e-4F), mul_add(whole, splat(-0.693359375F), x)); // ln 2 in two pieces
    *n = (UVec)shifted;
    return POLYNOMIAL(r, 1, 1, 0.499992313F, 0.166671146F, 0.0418901816F, 0.00831253867F);
}

INLINE Vec power_of_two(UVec n) {
    return (Vec)((n + 127) << 23);
}

// For x <= 0. Below -87.7 the exponent's field is zero, and so is the result.
INLINE Vec exp_of_negative(Vec x) {
    UVec n;
    Vec mantissa = reduced_exp(at_least(splat(-88), x), &n);
    return mantissa * power_of_two(n);
}

// Scales in two steps, so that the result overflows and underflows where it should.
INLINE Vec vector_exp(Vec x) {
    UVec n;
    Vec mantissa = reduced_exp(at_most(splat(89), at_least(splat(-104), x)), &n);
    UVec half = n >> 1;
    return mantissa * power_of_two(half) * power_of_two(n - half);
}

INLINE Vec vector_sigmoid(Vec x) {
    Vec e = exp_of_negative(-absolute(x));
    return choose(x < 0, e, splat(1)) / (1 + e);
}

INLINE Vec vector_tanh(Vec x) {
    Vec size = absolute(x), square = x * x, e = exp_of_negative(-2 * size);
    Vec series = POLYNOMIAL(square, -0.333332819F, 0.13331442F, -0.0537396957F, 0.0206390205F, -0.00570490883F);
    return with_sign_of(choose(size < 0.625F, mul_add(series, square * size, size), (1 - e) / (1 + e)), x);
}

// The normal distribution's tail beyond x >= 0, as 2 to the power of a polynomial. Past 6, where it is under 1e-9,
// it counts as zero.
INLINE Vec normal_tail(Vec x) {
    Vec power = POLYNOMIAL(x, -0.999999473F, -1.15112648F, -0.459067463F, -0.0528463458F, 0.00748395461F,
                           -0.000403939948F, -9.70012108e-05F, 2.59393355e-05F, -2.61749428e-06F, 1.02580967e-07F);
    Vec shifted = power + 0x1.8p23F, fraction = power - (shifted - 0x1.8p23F);
    Vec mantissa = POLYNOMIAL(fraction, 1, 0.693146978F, 0.24022242F, 0.0555073377F, 0.0096715204F, 0.00132647461F);
    return (Vec)((IVec)((UVec)mantissa + ((UVec)shifted << 23)) & (x < 6));
}

INLINE Vec vector_erf(Vec x) {
    Vec size = absolute(x);
    Vec series = POLYNOMIAL(x * x, 1.12837917F, -0.376126258F, 0.112835851F, -0.0268538106F, 0.00518832506F,
                            -0.000801016897F, 7.85377429e-05F);
    return with_sign_of(choose(size >= 1, 1 - 2 * normal_tail(size * 1.41421356F), size * series), x);
}

INLINE Vec vector_gelu(Vec x) {
    Vec tail = normal_tail(absolute(x));
    return x * choose(x < 0, tail, 1 - tail);
}

INLINE Vec vector_gelu_tanh(Vec x) {
    return x * vector_sigmoid(x * mul_add(x * x, splat(0.0713548163F), splat(1.59576912F)));
}

INLINE Vec vector_silu(Vec x) {
    return x * vector_sigmoid(x);
}

INLINE Vec vector_hard_swish(Vec x) {
    return x * at_most(splat(1), at_least(splat(0), (x + 3) * (1.0F / 6)));
}
