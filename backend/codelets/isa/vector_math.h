// Transcendental functions on vectors. The polynomials are minimax fits of the relative error. Results are within
// 1e-6 of the true value, relatively (2e-5 in GELU's far negative tail, where the value is under 1e-6), and 1e-37
// absolutely. NaN gives NaN.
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

// erfc(z) for z >= 0, given z and its square.
INLINE Vec complementary_erf(Vec z, Vec square) {
    Vec t = 1 / mul_add(z, splat(0.4F), splat(1));
    return t * exp_of_negative(-square) *
           POLYNOMIAL(t, 0.225426648F, 0.230159052F, 0.174033708F, 0.307633843F, -0.201035926F, 0.512361729F,
                      -0.302166112F, 0.0535866943F);
}

INLINE Vec vector_erf(Vec x) {
    Vec size = absolute(x), square = x * x;
    Vec series = POLYNOMIAL(square, 1.12837917F, -0.376126258F, 0.112835851F, -0.0268538106F, 0.00518832506F,
                            -0.000801016897F, 7.85377429e-05F);
    return with_sign_of(choose(size < 1, size * series, 1 - complementary_erf(size, square)), x);
}

INLINE Vec vector_gelu(Vec x) {
    Vec tail = 0.5F * complementary_erf(absolute(x) * 0.707106781F, 0.5F * x * x);
    return x * choose(x < 0, tail, 1 - tail);
}

INLINE Vec vector_gelu_tanh(Vec x) {
    return x * vector_sigmoid(x * mul_add(x * x, splat(0.0713548163F), splat(1.59576912F)));
}

INLINE Vec vector_silu(Vec x) {
    return x * vector_sigmoid(x);
}

INLINE Vec vector_hard_swish(Vec x) {
    return x * at_most(splat(6), at_least(splat(0), x + 3)) * (1.0F / 6);
}
