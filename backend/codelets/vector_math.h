// Transcendental functions, applied in place to `count` vectors, at most TOGETHER. Each is a long chain of dependent
// steps, so every step is taken for all the vectors before the next: that is what keeps the processor's units busy.
//
// The polynomials are Taylor's, or minimax fits of the relative error. Results are within 1e-6 of the true value,
// relatively, plus 1e-37. The GELUs and SiLU are within 2e-6 plus 1e-8. NaN gives NaN.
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

INLINE void vector_expm1(Vec *x, int count) {
    Vec e[TOGETHER], series[TOGETHER];
    EACH e[v] = x[v];
    vector_exp(e, count);
    POLYNOMIAL(series, x, 1, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040, 1.0F / 40320,
               1.0F / 362880, 1.0F / 3628800);
    EACH x[v] = choose(absolute(x[v]) < 1, x[v] * series[v], e[v] - 1);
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

// The normal distribution's tail beyond x >= 0. From about 6 on, where it is under 1e-9, it counts as zero.
#if defined(__AVX512F__)
// One instruction looks among 32 numbers. Piece k is the quartic in 5x - k that is exact at Chebyshev's nodes.
INLINE void normal_tail(Vec *tail, const Vec *x, int count) {
    static const float pieces[5][2 * LANES] = {{5e-01F,         4.2074028e-01F, 3.4457827e-01F, 2.7425313e-01F,
                                                2.118554e-01F,  1.5865526e-01F, 1.1506967e-01F, 8.075666e-02F,
                                                5.4799292e-02F, 3.593032e-02F,  2.2750132e-02F, 1.3903447e-02F,
                                                8.197536e-03F,  4.661188e-03F,  2.5551303e-03F, 1.349898e-03F,
                                                6.8713794e-04F, 3.3692925e-04F, 1.5910859e-04F, 7.234804e-05F,
                                                3.1671243e-05F, 1.3345749e-05F, 5.412544e-06F,  2.1124547e-06F,
                                                7.933281e-07F,  2.8665158e-07F, 9.964426e-08F,  3.3320447e-08F,
                                                1.071759e-08F,  3.315746e-09F,  9.865877e-10F,  0},
                                               {-7.978844e-02F,  -7.8208484e-02F, -7.365399e-02F,   -6.664491e-02F,
                                                -5.793832e-02F,  -4.839417e-02F,  -3.8837247e-02F,  -2.9945532e-02F,
                                                -2.21842e-02F,   -1.5790056e-02F, -1.07982075e-02F, -7.0949234e-03F,
                                                -4.4789044e-03F, -2.716588e-03F,  -1.5830832e-03F,  -8.8636274e-04F,
                                                -4.7681187e-04F, -2.464395e-04F,  -1.2237742e-04F,  -5.8387483e-05F,
                                                -2.6764907e-05F, -1.1787973e-05F, -4.9881533e-06F,  -2.0279988e-06F,
                                                -7.921779e-07F,  -2.973067e-07F,  -1.07204656e-07F, -3.7140637e-08F,
                                                -1.2362654e-08F, -3.9536716e-09F, -1.2148311e-09F,  0},
                                               {-3.1028353e-07F, 1.5641688e-03F, 2.9461577e-03F, 3.998691e-03F,
                                                4.635061e-03F,   4.839412e-03F,  4.6604644e-03F, 4.1923695e-03F,
                                                3.549468e-03F,   2.8422074e-03F, 2.1596404e-03F, 1.5608835e-03F,
                                                1.0749383e-03F,  7.063148e-04F,  4.4326537e-04F, 2.6591076e-04F,
                                                1.5258142e-04F,  8.379066e-05F,  4.4056735e-05F, 2.2187814e-05F,
                                                1.0706315e-05F,  4.951153e-06F,  2.1949e-06F,    9.32938e-07F,
                                                3.802743e-07F,   1.486669e-07F,  5.575246e-08F,  2.0058506e-08F,
                                                6.9241217e-09F,  2.2935287e-09F, 7.2904544e-10F, 0},
                                               {5.3366175e-04F,  4.9963576e-04F,  4.1182924e-04F,  2.8408246e-04F,
                                                1.391554e-04F,   4.025172e-07F,   -1.133462e-04F,  -1.9103815e-04F,
                                                -2.3017904e-04F, -2.3540696e-04F, -2.1573878e-04F, -1.8155239e-04F,
                                                -1.4216053e-04F, -1.0440908e-04F, -7.23037e-05F,   -4.738376e-05F,
                                                -2.9464161e-05F, -1.7418737e-05F, -9.805349e-06F,  -5.2620994e-06F,
                                                -2.6948087e-06F, -1.3180019e-06F, -6.1604254e-07F, -2.7532977e-07F,
                                                -1.1771945e-07F, -4.8169408e-08F, -1.8870088e-08F, -7.0792616e-09F,
                                                -2.5440692e-09F, -8.759889e-10F,  -2.8905953e-10F, 0},
                                               {-3.979048e-06F,  -1.5401469e-05F, -2.7835455e-05F, -3.5124554e-05F,
                                                -3.6404563e-05F, -3.222246e-05F,  -2.4217108e-05F, -1.4537934e-05F,
                                                -5.2257947e-06F, 2.2465517e-06F,  7.171823e-06F,   9.551796e-06F,
                                                9.875355e-06F,   8.8456945e-06F,  7.150146e-06F,   5.3204253e-06F,
                                                3.6859974e-06F,  2.394675e-06F,   1.4659546e-06F,  8.4853934e-07F,
                                                4.6559614e-07F,  2.426502e-07F,   1.2029612e-07F,  5.6801017e-08F,
                                                2.5569948e-08F,  1.0983325e-08F,  4.504756e-09F,   1.7652221e-09F,
                                                6.6120887e-10F,  2.368536e-10F,   8.116887e-11F,   0}};
    Vec piece[TOGETHER], within[TOGETHER];
    EACH piece[v] = mul_add(at_most(splat(6.2F), x[v]), splat(5), splat(ROUNDER));
    EACH within[v] = mul_add(at_most(splat(6.2F), x[v]), splat(5), ROUNDER - piece[v]);
    UNROLL for (int i = 4; i >= 0; i--) EACH {
        Vec coefficient = _mm512_permutex2var_ps(load(pieces[i]), (Native)piece[v], load(pieces[i] + LANES));
        tail[v] = i == 4 ? coefficient : mul_add(tail[v], within[v], coefficient);
    }
}
#else
// It is 2 to the power of a polynomial.
INLINE void normal_tail(Vec *tail, const Vec *x, int count) {
    Vec power[TOGETHER], shifted[TOGETHER];
    POLYNOMIAL(power, x, -0.999999473F, -1.15112648F, -0.459067463F, -0.0528463458F, 0.00748395461F, -0.000403939948F,
               -9.70012108e-05F, 2.59393355e-05F, -2.61749428e-06F, 1.02580967e-07F);
    EACH shifted[v] = power[v] + ROUNDER;
    EACH power[v] -= shifted[v] - ROUNDER;
    fraction_of_two(tail, power, count);
    EACH tail[v] = (Vec)((IVec)((UVec)tail[v] + ((UVec)shifted[v] << 23)) & (x[v] < 6));
}
#endif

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

// x is 2^n m, with m between sqrt(1/2) and sqrt(2), and ln m is 2 atanh((m - 1) / (m + 1)).
INLINE void vector_log(Vec *x, int count) {
    enum { ROOT_OF_HALF = 0x3f3504f3 };
    Vec n[TOGETHER], s[TOGETHER], square[TOGETHER], series[TOGETHER];
    EACH {
        IVec subnormal = x[v] < 0x1p-126F;
        UVec bits = (UVec)choose(subnormal, x[v] * 0x1p23F, x[v]) - ROOT_OF_HALF;
        Vec m = (Vec)((bits & 0x7fffff) + ROOT_OF_HALF);
        n[v] = __builtin_convertvector(((IVec)bits >> 23) - (subnormal & 23), Vec);
        s[v] = (m - 1) / (m + 1);
        square[v] = s[v] * s[v];
    }
    POLYNOMIAL(series, square, 2, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9);
    EACH {
        Vec y = mul_add(n[v], splat(0.693147181F), s[v] * series[v]);
        y = choose(x[v] < __builtin_inff(), y, x[v]);
        x[v] = (Vec)((IVec)choose(x[v] == 0, splat(-__builtin_inff()), y) | (x[v] < 0));
    }
}

// The quotient makes up for what rounding 1 + x loses.
INLINE void vector_log1p(Vec *x, int count) {
    Vec y[TOGETHER];
    EACH y[v] = 1 + x[v];
    vector_log(y, count);
    EACH {
        Vec kept = (1 + x[v]) - 1;
        x[v] = choose(kept == 0, x[v], choose(kept == x[v], y[v], y[v] * (x[v] / kept)));
    }
}

INLINE void vector_softplus(Vec *x, int count) {
    Vec e[TOGETHER];
    EACH e[v] = -absolute(x[v]);
    exp_of_negative(e, count);
    vector_log1p(e, count);
    EACH x[v] = at_least(splat(0), x[v]) + e[v];
}

// The angle of (run, rise), neither of which is negative. It is measured from the nearest multiple of pi / 4.
INLINE void angle_of(Vec *angle, const Vec *rise, const Vec *run, int count) {
    const float tan_of_eighth = 0.414213562F;
    Vec t[TOGETHER], base[TOGETHER], square[TOGETHER], series[TOGETHER];
    EACH {
        IVec flat = rise[v] <= tan_of_eighth * run[v], steep = run[v] <= tan_of_eighth * rise[v];
        t[v] = choose(flat, rise[v], choose(steep, -run[v], rise[v] - run[v])) /
               choose(flat, run[v], choose(steep, rise[v], rise[v] + run[v]));
        base[v] = choose(flat, splat(0), choose(steep, splat(1.57079633F), splat(0.785398163F)));
        square[v] = t[v] * t[v];
    }
    POLYNOMIAL(series, square, 1, -1.0F / 3, 1.0F / 5, -1.0F / 7, 1.0F / 9, -1.0F / 11, 1.0F / 13, -1.0F / 15);
    EACH angle[v] = mul_add(t[v], series[v], base[v]);
}

INLINE void vector_atan(Vec *x, int count) {
    Vec rise[TOGETHER], run[TOGETHER], angle[TOGETHER];
    EACH rise[v] = absolute(x[v]), run[v] = splat(1);
    angle_of(angle, rise, run, count);
    EACH x[v] = with_sign_of(angle[v], x[v]);
}

INLINE void vector_asin(Vec *x, int count) {
    Vec rise[TOGETHER], run[TOGETHER], angle[TOGETHER];
    EACH rise[v] = absolute(x[v]), run[v] = square_root((1 - x[v]) * (1 + x[v]));
    angle_of(angle, rise, run, count);
    EACH x[v] = with_sign_of(angle[v], x[v]);
}

INLINE void vector_acos(Vec *x, int count) {
    Vec rise[TOGETHER], run[TOGETHER], angle[TOGETHER];
    EACH rise[v] = square_root((1 - x[v]) * (1 + x[v])), run[v] = absolute(x[v]);
    angle_of(angle, rise, run, count);
    EACH x[v] = choose(x[v] < 0, 3.14159265F - angle[v], angle[v]);
}
