// Transcendental functions, applied in place to `count` vectors, at most TOGETHER. Each is a long chain of dependent
// steps, so every step is taken for all the vectors before the next: that is what keeps the processor's units busy.
//
// The polynomials are minimax fits of the relative error. Results are within 1e-6 of the true value, relatively, plus
// 1e-37. The GELUs and SiLU are within 2e-6 plus 1e-8. NaN gives NaN.
#pragma once

#include "backend/codelets/vector.h"

enum { TOGETHER = 4 };

#define EACH UNROLL for (int v = 0; v < count; v++)

// y = c0 + c1 x + c2 x^2...
#define POLYNOMIAL(y, x, ...) \
    polynomial((y), (x), count, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

INLINE void polynomial(Vec *y, const Vec *x, int count, const float *coefficients, int terms) {
    EACH y[v] = splat(coefficients[terms - 1]);
    UNROLL for (int i = terms - 2; i >= 0; i--) EACH y[v] = mul_add(y[v], x[v], splat(coefficients[i]));
}

// Adding this rounds to a whole number, which then stands in the low bits.
#define ROUNDER 0x1.8p23F

// Splits e^x into 2^n e^r with |r| <= ln(2) / 2, and leaves e^r in x.
INLINE void reduce_exp(Vec *x, UVec *n, int count) {
    Vec r[TOGETHER], whole[TOGETHER];
    EACH n[v] = (UVec)mul_add(x[v], splat(1.44269504F), splat(ROUNDER));
    EACH whole[v] = (Vec)n[v] - ROUNDER;
    EACH r[v] = mul_add(whole[v], splat(-0.693359375F), x[v]); // ln 2 in two pieces
    EACH r[v] = mul_add(whole[v], splat(2.12194440e-4F), r[v]);
    POLYNOMIAL(x, r, 1, 1, 0.499992313F, 0.166671146F, 0.0418901816F, 0.00831253867F);
}

INLINE Vec power_of_two(UVec n) {
    return (Vec)((n + 127) << 23);
}

// For x <= 0. Below -87.7 the exponent's field is zero, and so is the result.
INLINE void exp_of_negative(Vec *x, int count) {
    UVec n[TOGETHER];
    EACH x[v] = at_least(splat(-88), x[v]);
    reduce_exp(x, n, count);
    EACH x[v] *= power_of_two(n[v]);
}

// Scales in two steps, so that the result overflows and underflows where it should.
INLINE void vector_exp(Vec *x, int count) {
    UVec n[TOGETHER];
    EACH x[v] = at_most(splat(89), at_least(splat(-104), x[v]));
    reduce_exp(x, n, count);
    EACH x[v] = x[v] * power_of_two(n[v] >> 1) * power_of_two(n[v] - (n[v] >> 1));
}

INLINE void vector_sigmoid(Vec *x, int count) {
    Vec e[TOGETHER];
    EACH e[v] = -absolute(x[v]);
    exp_of_negative(e, count);
    EACH x[v] = choose(x[v] < 0, e[v], splat(1)) / (1 + e[v]);
}

INLINE void vector_tanh(Vec *x, int count) {
    Vec e[TOGETHER], square[TOGETHER], series[TOGETHER];
    EACH e[v] = -2 * absolute(x[v]);
    exp_of_negative(e, count);
    EACH e[v] = with_sign_of((1 - e[v]) / (1 + e[v]), x[v]);
    EACH square[v] = x[v] * x[v];
    POLYNOMIAL(series, square, 1, -0.333332819F, 0.13331442F, -0.0537396957F, 0.0206390205F, -0.00570490883F);
    EACH x[v] = choose(absolute(x[v]) < 0.625F, x[v] * series[v], e[v]);
}

// 2^x for |x| <= 1/2.
INLINE void fraction_of_two(Vec *y, const Vec *x, int count) {
    POLYNOMIAL(y, x, 1, 0.693146978F, 0.24022242F, 0.0555073377F, 0.0096715204F, 0.00132647461F);
}

// The normal distribution's tail beyond x >= 0, as 2 to the power of a polynomial. Past 6, where it is under 1e-9,
// it counts as zero.
INLINE void normal_tail(Vec *tail, const Vec *x, int count) {
    Vec power[TOGETHER], shifted[TOGETHER];
    POLYNOMIAL(power, x, -0.999999473F, -1.15112648F, -0.459067463F, -0.0528463458F, 0.00748395461F, -0.000403939948F,
               -9.70012108e-05F, 2.59393355e-05F, -2.61749428e-06F, 1.02580967e-07F);
    EACH shifted[v] = power[v] + ROUNDER;
    EACH power[v] -= shifted[v] - ROUNDER;
    fraction_of_two(tail, power, count);
    EACH tail[v] = (Vec)((IVec)((UVec)tail[v] + ((UVec)shifted[v] << 23)) & (x[v] < 6));
}

INLINE void vector_erf(Vec *x, int count) {
    Vec argument[TOGETHER], tail[TOGETHER], series[TOGETHER];
    EACH argument[v] = absolute(x[v]) * 1.41421356F;
    normal_tail(tail, argument, count);
    EACH argument[v] = x[v] * x[v];
    POLYNOMIAL(series, argument, 1.12837917F, -0.376126258F, 0.112835851F, -0.0268538106F, 0.00518832506F,
               -0.000801016897F, 7.85377429e-05F);
    EACH x[v] = choose(argument[v] >= 1, with_sign_of(1 - 2 * tail[v], x[v]), x[v] * series[v]);
}

INLINE void vector_gelu(Vec *x, int count) {
    Vec size[TOGETHER], tail[TOGETHER];
    EACH size[v] = absolute(x[v]);
    normal_tail(tail, size, count);
    EACH x[v] *= choose(x[v] < 0, tail[v], 1 - tail[v]);
}

// x / (1 + 2^t). The division makes any error in a large power count for little, so this needs less care than exp.
INLINE void divide_by_gate(Vec *x, Vec *t, int count) {
    Vec shifted[TOGETHER], power[TOGETHER];
    EACH t[v] = at_most(splat(128), at_least(splat(-64), t[v])); // 2^128 is infinity
    EACH shifted[v] = t[v] + (ROUNDER + 127);
    EACH t[v] -= shifted[v] - (ROUNDER + 127);
    fraction_of_two(power, t, count);
    EACH x[v] /= mul_add(power[v], (Vec)((UVec)shifted[v] << 23), splat(1));
}

INLINE void vector_gelu_tanh(Vec *x, int count) {
    Vec t[TOGETHER];
    EACH t[v] = x[v] * mul_add(x[v] * x[v], splat(-0.102943240F), splat(-2.30220820F));
    divide_by_gate(x, t, count);
}

INLINE void vector_silu(Vec *x, int count) {
    Vec t[TOGETHER];
    EACH t[v] = x[v] * -1.44269504F;
    divide_by_gate(x, t, count);
}
