// Float arithmetic is written on vectors. Integer arithmetic, comparisons and casts are plain loops, which the
// compiler vectorises for the instruction set at hand.

#include "backend/codelets/codelets.h"

#include "backend/codelets/vector_math.h"

#include <math.h>

// `statement` turns the `count` vectors x, with y and z beside them, into the results.
#define LOOP(name, arity, statement)                                                                   \
    INLINE void name##_step(float *out, const float *const *in, int64_t i, int count, int64_t lanes) { \
        G_GNUC_UNUSED Vec x[TOGETHER], y[TOGETHER], z[TOGETHER];                                       \
        EACH {                                                                                         \
            x[v] = load_some(in[0] + i + v * LANES, lanes);                                            \
            y[v] = (arity) > 1 ? load_some(in[1] + i + v * LANES, lanes) : x[v];                       \
            z[v] = (arity) > 2 ? load_some(in[2] + i + v * LANES, lanes) : x[v];                       \
        }                                                                                              \
        statement;                                                                                     \
        EACH store_some(out + i + v * LANES, x[v], lanes);                                             \
    }                                                                                                  \
    static bool name(void *out, const void *const *operands, int64_t count) {                          \
        const float *in[] = {operands[0], operands[(arity) > 1], operands[(arity)-1]};                 \
        int64_t i = 0;                                                                                 \
        for (; i + TOGETHER * LANES <= count; i += TOGETHER * LANES)                                   \
            name##_step(out, in, i, TOGETHER, LANES);                                                  \
        for (; i < count; i += LANES)                                                                  \
            name##_step(out, in, i, 1, count - i);                                                     \
        return true;                                                                                   \
    }

#define VECTOR_LOOP(name, arity, formula) LOOP(name, arity, EACH x[v] = (formula))
#define FUNCTION_LOOP(name) LOOP(name##_f32, 1, vector_##name(x, count))

INLINE Vec round_down(Vec x) {
    Vec nearest = round_to_even(x);
    return choose(nearest > x, nearest - 1, nearest);
}

VECTOR_LOOP(add_f32, 2, x[v] + y[v])
VECTOR_LOOP(sub_f32, 2, x[v] - y[v])
VECTOR_LOOP(mul_f32, 2, x[v] * y[v])
VECTOR_LOOP(div_f32, 2, x[v] / y[v])
VECTOR_LOOP(max_f32, 2, maximum(x[v], y[v]))
VECTOR_LOOP(min_f32, 2, minimum(x[v], y[v]))
VECTOR_LOOP(clamp_f32, 3, minimum(maximum(x[v], y[v]), z[v]))
VECTOR_LOOP(neg_f32, 1, -x[v])
VECTOR_LOOP(abs_f32, 1, absolute(x[v]))
VECTOR_LOOP(sign_f32, 1, choose(absolute(x[v]) > 0, with_sign_of(splat(1), x[v]), x[v]))
VECTOR_LOOP(round_f32, 1, round_to_even(x[v]))
VECTOR_LOOP(floor_f32, 1, round_down(x[v]))
VECTOR_LOOP(ceil_f32, 1, -round_down(-x[v]))
VECTOR_LOOP(relu_f32, 1, at_least(splat(0), x[v]))
VECTOR_LOOP(leaky_relu_f32, 2, choose(x[v] > 0, x[v], x[v] * y[v]))
VECTOR_LOOP(sqrt_f32, 1, square_root(x[v]))
FUNCTION_LOOP(exp)
FUNCTION_LOOP(expm1)
FUNCTION_LOOP(log)
FUNCTION_LOOP(log1p)
FUNCTION_LOOP(softplus)
FUNCTION_LOOP(atan)
FUNCTION_LOOP(asin)
FUNCTION_LOOP(acos)
FUNCTION_LOOP(erf)
FUNCTION_LOOP(tanh)
FUNCTION_LOOP(sigmoid)
FUNCTION_LOOP(gelu)
FUNCTION_LOOP(gelu_tanh)
FUNCTION_LOOP(silu)
VECTOR_LOOP(hard_swish_f32, 1, x[v] * at_most(splat(1), at_least(splat(0), (x[v] + 3) * (1.0F / 6))))

// Elements are independent even when `out` is an operand, which the compiler cannot see for itself.
#if defined(__clang__)
#define INDEPENDENT
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types
#define PLAIN_LOOP(name, arity, In, Out, formula)                       \
    static bool name(void *out, const void *const *in, int64_t count) { \
        const In *xs = in[0], *ys = in[(arity)-1];                      \
        INDEPENDENT for (int64_t i = 0; i < count; i++) {               \
            G_GNUC_UNUSED In x = xs[i], y = ys[i];                      \
            ((Out *)out)[i] = (Out)(formula);                           \
        }                                                               \
        return true;                                                    \
    }

#define SELECT_LOOP(name, Bits)                                         \
    static bool name(void *out, const void *const *in, int64_t count) { \
        const uint8_t *conditions = in[0];                              \
        const Bits *xs = in[1], *ys = in[2];                            \
        INDEPENDENT for (int64_t i = 0; i < count; i++) {               \
            Bits x = xs[i], y = ys[i];                                  \
            ((Bits *)out)[i] = conditions[i] ? x : y;                   \
        }                                                               \
        return true;                                                    \
    }

#define COMPARISON_LOOPS(suffix, Number)                   \
    PLAIN_LOOP(equal_##suffix, 2, Number, uint8_t, x == y) \
    PLAIN_LOOP(less_##suffix, 2, Number, uint8_t, x < y)   \
    PLAIN_LOOP(less_equal_##suffix, 2, Number, uint8_t, x <= y)

// On unsigned types, which wrap, and so serve the signed ones too.
#define WRAPPING_LOOPS(bits)                                              \
    PLAIN_LOOP(add_##bits, 2, uint##bits##_t, uint##bits##_t, x + y)      \
    PLAIN_LOOP(sub_##bits, 2, uint##bits##_t, uint##bits##_t, x - y)      \
    PLAIN_LOOP(mul_##bits, 2, uint##bits##_t, uint##bits##_t, 1U * x * y) \
    PLAIN_LOOP(and_##bits, 2, uint##bits##_t, uint##bits##_t, (x) & (y))  \
    PLAIN_LOOP(or_##bits, 2, uint##bits##_t, uint##bits##_t, x | y)       \
    PLAIN_LOOP(xor_##bits, 2, uint##bits##_t, uint##bits##_t, x ^ y)      \
    PLAIN_LOOP(not_##bits, 1, uint##bits##_t, uint##bits##_t, ~x)         \
    PLAIN_LOOP(neg_##bits, 1, uint##bits##_t, uint##bits##_t, -x)         \
    PLAIN_LOOP(shift_left_##bits, 2, uint##bits##_t, uint##bits##_t, y < (bits) ? 1U * x << y : 0)

#define ORDER_LOOPS(suffix, Number)                        \
    COMPARISON_LOOPS(suffix, Number)                       \
    PLAIN_LOOP(max_##suffix, 2, Number, Number, MAX(x, y)) \
    PLAIN_LOOP(min_##suffix, 2, Number, Number, MIN(x, y)) \
    CLAMP_LOOP(suffix, Number, MAX, MIN)

#define CLAMP_LOOP(suffix, Number, greater, lesser)                               \
    static bool clamp_##suffix(void *out, const void *const *in, int64_t count) { \
        const Number *xs = in[0], *lows = in[1], *highs = in[2];                  \
        INDEPENDENT for (int64_t i = 0; i < count; i++) {                         \
            Number x = xs[i], low = lows[i], high = highs[i];                     \
            ((Number *)out)[i] = lesser(greater(x, low), high);                   \
        }                                                                         \
        return true;                                                              \
    }

// The general loop knows what to do about a divisor of 0 or -1.
#define DIVIDING_LOOP(name, Number, formula)                                                 \
    PLAIN_LOOP(name##_unchecked, 2, Number, Number, formula)                                 \
    static bool name(void *out, const void *const *in, int64_t count) {                      \
        int plain = 1;                                                                       \
        for (int64_t i = 0; i < count; i++)                                                  \
            plain &= (((const Number *)in[1])[i] != 0) & (((const Number *)in[1])[i] != -1); \
        return plain && name##_unchecked(out, in, count);                                    \
    }

// A quotient of i32 is exact enough in double to truncate, and unlike an integer division that vectorises.
#define QUOTIENT_32 ((int32_t)((double)x / y))
#define QUOTIENT_64 (x / y)

#define SIGNED_LOOPS(bits)                                                                                          \
    PLAIN_LOOP(abs_i##bits, 1, int##bits##_t, uint##bits##_t, x < 0 ? -(uint##bits##_t)x : (uint##bits##_t)x)       \
    PLAIN_LOOP(sign_i##bits, 1, int##bits##_t, int##bits##_t, (x > 0) - (x < 0))                                    \
    PLAIN_LOOP(relu_i##bits, 1, int##bits##_t, int##bits##_t, MAX(x, 0))                                            \
    DIVIDING_LOOP(div_i##bits, int##bits##_t, QUOTIENT_##bits)                                                      \
    DIVIDING_LOOP(fmod_i##bits, int##bits##_t, x - QUOTIENT_##bits * y)                                             \
    DIVIDING_LOOP(mod_i##bits, int##bits##_t, (x -= QUOTIENT_##bits * y, x + (((x != 0) & ((x ^ y) < 0)) ? y : 0))) \
    PLAIN_LOOP(pow_i##bits, 2, int##bits##_t, uint##bits##_t, integer_power(x, y))

// A NaN, or a number out of range, is rare and left to the general loop, which knows what the cast makes of it.
#define TRUNCATING_LOOP(name, In, Out, low, high)                       \
    static bool name(void *out, const void *const *in, int64_t count) { \
        const In *xs = in[0];                                           \
        int fits = 1;                                                   \
        for (int64_t i = 0; i < count; i++)                             \
            fits &= (xs[i] >= (low)) & (xs[i] <= (high));               \
        for (int64_t i = 0; fits && i < count; i++)                     \
            ((Out *)out)[i] = (Out)(int32_t)xs[i];                      \
        return fits;                                                    \
    }

#define SATURATING_LOOP(name, Out, low, high) \
    PLAIN_LOOP(name, 1, float, Out, (int32_t)(x > (high) ? (high) : x >= (low) ? x : x < (low) ? (low) : 0))

// While the quotient is under 2^24, the remainder is exact in double.
#define REMAINDER_LOOP(name, formula)                                                          \
    PLAIN_LOOP(name##_of_near, 2, float, float,                                                \
               (x = copysignf((float)(x - (int32_t)((double)x / y) * (double)y), x), formula)) \
    PLAIN_LOOP(name##_of_any, 2, float, float, (x = fmodf(x, y), formula))                     \
    static bool name##_f32(void *out, const void *const *in, int64_t count) {                  \
        const float *xs = in[0], *ys = in[1];                                                  \
        int near = 1;                                                                          \
        for (int64_t i = 0; i < count; i++)                                                    \
            near &= (fabsf(xs[i]) < 0x1p24F * fabsf(ys[i])) & (fabsf(ys[i]) < 0x1p100F);       \
        return (near ? name##_of_near : name##_of_any)(out, in, count);                        \
    }

// Both loops give a small angle the same result, so that none depends on its neighbours.
#define PERIODIC_LOOP(name, formula)                                                                   \
    PLAIN_LOOP(name##_of_small, 1, float, float, formula)                                              \
    PLAIN_LOOP(name##_of_any, 1, float, float, fabsf(x) < LARGE_ANGLE ? (float)(formula) : name##f(x)) \
    static bool name##_f32(void *out, const void *const *in, int64_t count) {                          \
        int small = 1;                                                                                 \
        for (int64_t i = 0; i < count; i++)                                                            \
            small &= fabsf(((const float *)in[0])[i]) < LARGE_ANGLE;                                   \
        return (small ? name##_of_small : name##_of_any)(out, in, count);                              \
    }
// NOLINTEND(bugprone-macro-parentheses)

#define LARGE_ANGLE 1e6F

// sin(x + pi shift), in double. Pi comes in two pieces, the first so short that its multiples are exact.
INLINE double shifted_sine(double x, double shift) {
    const double rounder = 0x1.8p52;
    double rounded = x * M_1_PI + shift + rounder, turns = rounded - rounder - shift;
    double r = x - turns * 0x1.921fb544p1 - turns * 0x1.0b4611a626331p-33, square = r * r, series = 1 / 6227020800.0;
    series = ((series * square - 1 / 39916800.0) * square + 1 / 362880.0) * square - 1 / 5040.0;
    series = r * (((series * square + 1 / 120.0) * square - 1 / 6.0) * square + 1);
    uint64_t bits, parity;
    memcpy(&bits, &series, sizeof bits);
    memcpy(&parity, &rounded, sizeof parity);
    bits ^= parity << 63;
    memcpy(&series, &bits, sizeof bits);
    return series;
}

// A negative exponent gives 1 / base^n, truncated.
INLINE uint64_t integer_power(int64_t base, int64_t exponent) {
    uint64_t power = exponent >= 0 || base == 1 || base == -1, square = base;
    for (exponent &= exponent < 0 ? 1 : -1; exponent; exponent >>= 1, square *= square)
        power *= exponent & 1 ? square : 1;
    return power;
}

PERIODIC_LOOP(sin, shifted_sine(x, 0))
PERIODIC_LOOP(cos, shifted_sine(x, 0.5))
PERIODIC_LOOP(tan, shifted_sine(x, 0) / shifted_sine(x, 0.5))
PLAIN_LOOP(sinh_f32, 1, float, float, sinhf(x))
PLAIN_LOOP(cosh_f32, 1, float, float, coshf(x))
PLAIN_LOOP(asinh_f32, 1, float, float, asinhf(x))
PLAIN_LOOP(acosh_f32, 1, float, float, acoshf(x))
PLAIN_LOOP(atanh_f32, 1, float, float, atanhf(x))
REMAINDER_LOOP(fmod, x)
REMAINDER_LOOP(mod, x == 0 ? copysignf(0, y) : (x < 0) != (y < 0) ? x + y : x)
PLAIN_LOOP(is_inf_f32, 1, float, uint8_t, fabsf(x) == INFINITY)
PLAIN_LOOP(pow_f32, 2, float, float, powf(x, y))
PLAIN_LOOP(is_nan_f32, 1, float, uint8_t, isnan(x) != 0)
PLAIN_LOOP(not_bool, 1, uint8_t, uint8_t, !x)
PLAIN_LOOP(and_bool, 2, uint8_t, uint8_t, (x != 0) & (y != 0))
PLAIN_LOOP(or_bool, 2, uint8_t, uint8_t, (x | y) != 0)
PLAIN_LOOP(xor_bool, 2, uint8_t, uint8_t, (x != 0) ^ (y != 0))
PLAIN_LOOP(shift_right_u8, 2, uint8_t, uint8_t, y < 8 ? x >> y : 0)
PLAIN_LOOP(shift_right_u32, 2, uint32_t, uint32_t, y < 32 ? x >> y : 0)
PLAIN_LOOP(shift_right_u64, 2, uint64_t, uint64_t, y < 64 ? x >> y : 0)
COMPARISON_LOOPS(f32, float)
COMPARISON_LOOPS(f64, double)
ORDER_LOOPS(u8, uint8_t)
ORDER_LOOPS(i8, int8_t)
ORDER_LOOPS(i32, int32_t)
ORDER_LOOPS(i64, int64_t)
SIGNED_LOOPS(32)
SIGNED_LOOPS(64)
PLAIN_LOOP(same_32, 1, uint32_t, uint32_t, x)
PLAIN_LOOP(same_64, 1, uint64_t, uint64_t, x)
WRAPPING_LOOPS(8)
WRAPPING_LOOPS(16)
WRAPPING_LOOPS(32)
WRAPPING_LOOPS(64)
SELECT_LOOP(select_8, uint8_t)
SELECT_LOOP(select_16, uint16_t)
SELECT_LOOP(select_32, uint32_t)
SELECT_LOOP(select_64, uint64_t)
PLAIN_LOOP(bool_to_f32, 1, uint8_t, float, x != 0)
PLAIN_LOOP(bool_to_i64, 1, uint8_t, int64_t, x != 0)
PLAIN_LOOP(u8_to_f32, 1, uint8_t, float, x)
PLAIN_LOOP(i8_to_f32, 1, int8_t, float, x)
PLAIN_LOOP(i16_to_f32, 1, int16_t, float, x)
PLAIN_LOOP(i32_to_f32, 1, int32_t, float, x)
PLAIN_LOOP(i64_to_f32, 1, int64_t, float, x)
PLAIN_LOOP(u64_to_f32, 1, uint64_t, float, x)
PLAIN_LOOP(f64_to_f32, 1, double, float, x)
PLAIN_LOOP(f32_to_f64, 1, float, double, x)
PLAIN_LOOP(bool_to_f64, 1, uint8_t, double, x != 0)
PLAIN_LOOP(bool_to_i32, 1, uint8_t, int32_t, x != 0)
PLAIN_LOOP(i32_to_f64, 1, int32_t, double, x)
PLAIN_LOOP(i64_to_f64, 1, int64_t, double, x)
PLAIN_LOOP(i32_to_bool, 1, int32_t, uint8_t, x != 0)
PLAIN_LOOP(i32_to_u8, 1, uint32_t, uint8_t, x)
PLAIN_LOOP(i64_to_u8, 1, uint64_t, uint8_t, x)
PLAIN_LOOP(i32_to_u16, 1, uint32_t, uint16_t, x)
PLAIN_LOOP(i16_to_i32, 1, int16_t, int32_t, x)
PLAIN_LOOP(u16_to_i32, 1, uint16_t, int32_t, x)
PLAIN_LOOP(u16_to_f32, 1, uint16_t, float, x)
PLAIN_LOOP(u8_to_f64, 1, uint8_t, double, x)
PLAIN_LOOP(u8_to_i64, 1, uint8_t, int64_t, x)
PLAIN_LOOP(f32_to_bool, 1, float, uint8_t, x != 0)
PLAIN_LOOP(i64_to_bool, 1, int64_t, uint8_t, x != 0)
PLAIN_LOOP(u8_to_i16, 1, uint8_t, int16_t, x)
PLAIN_LOOP(i8_to_i16, 1, int8_t, int16_t, x)
PLAIN_LOOP(u8_to_i32, 1, uint8_t, int32_t, x)
PLAIN_LOOP(i8_to_i32, 1, int8_t, int32_t, x)
PLAIN_LOOP(i32_to_i64, 1, int32_t, int64_t, x)
PLAIN_LOOP(u32_to_i64, 1, uint32_t, int64_t, x)
PLAIN_LOOP(u64_to_f64, 1, uint64_t, double, x)
PLAIN_LOOP(i64_to_i32, 1, uint64_t, uint32_t, x)
TRUNCATING_LOOP(f32_to_u8, float, uint8_t, 0, 255)
TRUNCATING_LOOP(f32_to_i8, float, int8_t, -128, 127)
TRUNCATING_LOOP(f32_to_i16, float, int16_t, -32768, 32767)
TRUNCATING_LOOP(f32_to_i32, float, int32_t, -2e9F, 2e9F)
TRUNCATING_LOOP(f32_to_i64, float, int64_t, -2e9F, 2e9F)
TRUNCATING_LOOP(f64_to_u8, double, uint8_t, 0, 255)
TRUNCATING_LOOP(f64_to_i32, double, int32_t, -2e9, 2e9)
TRUNCATING_LOOP(f64_to_i64, double, int64_t, -2e9, 2e9)
SATURATING_LOOP(saturate_to_u8, uint8_t, 0.0F, 255.0F)
SATURATING_LOOP(saturate_to_i8, int8_t, -128.0F, 127.0F)

// Sets every bit of `result`, which makes a NaN, if x is one.
INLINE double keeping_nan(double x, double result) {
    uint64_t bits;
    memcpy(&bits, &result, sizeof bits);
    bits |= isnan(x) ? UINT64_MAX : 0;
    memcpy(&result, &bits, sizeof bits);
    return result;
}

INLINE double greater_f64(double x, double y) {
    return keeping_nan(x, x > y ? x : y);
}

INLINE double lesser_f64(double x, double y) {
    return keeping_nan(x, x < y ? x : y);
}

PLAIN_LOOP(add_f64, 2, double, double, x + y)
PLAIN_LOOP(sub_f64, 2, double, double, x - y)
PLAIN_LOOP(mul_f64, 2, double, double, (x) * (y))
PLAIN_LOOP(div_f64, 2, double, double, x / y)
PLAIN_LOOP(max_f64, 2, double, double, greater_f64(x, y))
PLAIN_LOOP(min_f64, 2, double, double, lesser_f64(x, y))
PLAIN_LOOP(pow_f64, 2, double, double, pow(x, y))
PLAIN_LOOP(neg_f64, 1, double, double, -x)
PLAIN_LOOP(abs_f64, 1, double, double, fabs(x))
PLAIN_LOOP(sign_f64, 1, double, double, x > 0 ? 1 : x < 0 ? -1 : x)
PLAIN_LOOP(relu_f64, 1, double, double, x < 0 ? 0 : x)
PLAIN_LOOP(round_f64, 1, double, double, nearbyint(x))
PLAIN_LOOP(sigmoid_f64, 1, double, double, 1 / (1 + exp(-x)))
PLAIN_LOOP(floor_f64, 1, double, double, floor(x))
PLAIN_LOOP(ceil_f64, 1, double, double, ceil(x))
PLAIN_LOOP(sqrt_f64, 1, double, double, sqrt(x))
PLAIN_LOOP(exp_f64, 1, double, double, exp(x))
PLAIN_LOOP(log_f64, 1, double, double, log(x))
PLAIN_LOOP(expm1_f64, 1, double, double, expm1(x))
PLAIN_LOOP(log1p_f64, 1, double, double, log1p(x))
PLAIN_LOOP(sin_f64, 1, double, double, sin(x))
PLAIN_LOOP(cos_f64, 1, double, double, cos(x))
PLAIN_LOOP(tanh_f64, 1, double, double, tanh(x))
PLAIN_LOOP(erf_f64, 1, double, double, erf(x))
PLAIN_LOOP(fmod_f64, 2, double, double, fmod(x, y))
PLAIN_LOOP(mod_f64, 2, double, double, (x = fmod(x, y), x == 0 ? copysign(0, y) : (x < 0) != (y < 0) ? x + y : x))
PLAIN_LOOP(gelu_f64, 1, double, double, 0.5 * x * erfc(-x * M_SQRT1_2))
PLAIN_LOOP(gelu_tanh_f64, 1, double, double,
           x *(1 / (1 + exp(-(2 * M_2_SQRTPI * M_SQRT1_2 * (x + 0.044715 * x * x * x))))))
PLAIN_LOOP(silu_f64, 1, double, double, x *(1 / (1 + exp(-x))))
PLAIN_LOOP(is_nan_f64, 1, double, uint8_t, isnan(x) != 0)
PLAIN_LOOP(is_inf_f64, 1, double, uint8_t, fabs(x) == INFINITY)
CLAMP_LOOP(f64, double, greater_f64, lesser_f64)

static bool check_index_i64(void *out, const void *const *in, int64_t count) {
    const int64_t *indices = in[0], *sizes = in[1];
    int64_t outside = 0;
    for (int64_t i = 0; i < count; i++) // ~index is -index - 1, and never overflows
        outside |= (indices[i] < 0 ? ~indices[i] : indices[i]) >= sizes[i];
    if (outside)
        return false;
    INDEPENDENT for (int64_t i = 0; i < count; i++) {
        int64_t index = indices[i], size = sizes[i];
        ((int64_t *)out)[i] = index + (index < 0 ? size : 0);
    }
    return true;
}

void halves_to_floats(float *to, const uint16_t *from, int64_t count) {
    int64_t i = 0;
#if defined(__F16C__)
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(from + i))));
    for (; i < count; i++)
        to[i] = _cvtsh_ss(from[i]);
#elif defined(USE_NEON)
    for (; i + 4 <= count; i += 4)
        store(to + i, vcvt_f32_f16((float16x4_t)vld1_u16(from + i)));
#endif
    for (; i < count; i++)
        to[i] = (float)scalar_load(DT_F16, from + i).f;
}

void floats_to_halves(uint16_t *to, const float *from, int64_t count) {
    int64_t i = 0;
#if defined(__F16C__)
    for (; i + 8 <= count; i += 8)
        _mm_storeu_si128((__m128i *)(to + i), _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
    for (; i < count; i++)
        to[i] = _cvtss_sh(from[i], _MM_FROUND_TO_NEAREST_INT);
#elif defined(USE_NEON)
    for (; i + 4 <= count; i += 4)
        vst1_u16(to + i, (uint16x4_t)vcvt_f16_f32(load(from + i)));
#endif
    for (; i < count; i++)
        scalar_store(DT_F16, to + i, (Scalar){.f = from[i]});
}

static bool f16_to_f32(void *out, const void *const *in, int64_t count) {
    halves_to_floats(out, in[0], count);
    return true;
}

static bool f32_to_f16(void *out, const void *const *in, int64_t count) {
    floats_to_halves(out, in[0], count);
    return true;
}

// Truncates, and sets the last bit if that lost any, so that a second rounding gives what a single one would.
INLINE float rounded_to_odd(double x) {
    float nearest = (float)x;
    uint32_t bits;
    memcpy(&bits, &nearest, sizeof bits);
    bits = (bits - (fabs((double)nearest) > fabs(x))) | (nearest != x);
    memcpy(&nearest, &bits, sizeof bits);
    return nearest;
}

PLAIN_LOOP(f64_to_odd_f32, 1, double, float, rounded_to_odd(x))

static bool f64_to_f16(void *out, const void *const *in, int64_t count) {
    enum { RUN = 256 };
    for (int64_t i = 0; i < count; i += RUN) {
        float odd[RUN];
        f64_to_odd_f32(odd, (const void *[]){(const double *)in[0] + i}, MIN(RUN, count - i));
        floats_to_halves((uint16_t *)out + i, odd, MIN(RUN, count - i));
    }
    return true;
}

// To nearest even. A NaN is made quiet, so that dropping the rest of its fraction leaves one.
INLINE uint16_t rounded_to_bfloat(uint32_t bits) {
    return ((bits & INT32_MAX) > 0x7f800000 ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

PLAIN_LOOP(bf16_to_f32, 1, uint16_t, uint32_t, (uint32_t)x << 16)
PLAIN_LOOP(f32_to_bf16, 1, uint32_t, uint16_t, rounded_to_bfloat(x))

typedef struct {
    ScalarOp op;
    DType dtype;
    ScalarLoop *loop;
    DType result; // for casts
} Row;

#define COMPARISON_ROWS(dtype, suffix)                                    \
    {OP_EQUAL, dtype, equal_##suffix}, {OP_LESS, dtype, less_##suffix}, { \
        OP_LESS_EQUAL, dtype, less_equal_##suffix                         \
    }
#define WRAPPING_ROWS(dtype, bits)                                                           \
    {OP_ADD, dtype, add_##bits}, {OP_SUB, dtype, sub_##bits}, {OP_MUL, dtype, mul_##bits},   \
        {OP_AND, dtype, and_##bits}, {OP_OR, dtype, or_##bits}, {OP_NOT, dtype, not_##bits}, \
        {OP_NEG, dtype, neg_##bits}, {OP_SHIFT_LEFT, dtype, shift_left_##bits}, {            \
        OP_XOR, dtype, xor_##bits                                                            \
    }
#define ORDER_ROWS(dtype, suffix)                                                                    \
    {OP_MAX, dtype, max_##suffix}, {OP_MIN, dtype, min_##suffix}, {OP_CLAMP, dtype, clamp_##suffix}, \
        COMPARISON_ROWS(dtype, suffix)
#define SIGNED_ROWS(dtype, suffix)                                                                     \
    {OP_ABS, dtype, abs_##suffix}, {OP_SIGN, dtype, sign_##suffix}, {OP_RELU, dtype, relu_##suffix},   \
        {OP_DIV, dtype, div_##suffix}, {OP_FMOD, dtype, fmod_##suffix}, {OP_MOD, dtype, mod_##suffix}, \
        {OP_POW, dtype, pow_##suffix}, ORDER_ROWS(dtype, suffix)

static const Row rows[] = {
    {OP_ADD, DT_F32, add_f32},
    {OP_SUB, DT_F32, sub_f32},
    {OP_MUL, DT_F32, mul_f32},
    {OP_DIV, DT_F32, div_f32},
    {OP_MAX, DT_F32, max_f32},
    {OP_MIN, DT_F32, min_f32},
    {OP_CLAMP, DT_F32, clamp_f32},
    {OP_NEG, DT_F32, neg_f32},
    {OP_ABS, DT_F32, abs_f32},
    {OP_SIGN, DT_F32, sign_f32},
    {OP_ROUND, DT_F32, round_f32},
    {OP_FLOOR, DT_F32, floor_f32},
    {OP_CEIL, DT_F32, ceil_f32},
    {OP_RELU, DT_F32, relu_f32},
    {OP_SQRT, DT_F32, sqrt_f32},
    {OP_EXP, DT_F32, exp_f32},
    {OP_ERF, DT_F32, erf_f32},
    {OP_TANH, DT_F32, tanh_f32},
    {OP_SIGMOID, DT_F32, sigmoid_f32},
    {OP_GELU, DT_F32, gelu_f32},
    {OP_GELU_TANH, DT_F32, gelu_tanh_f32},
    {OP_SILU, DT_F32, silu_f32},
    {OP_HARD_SWISH, DT_F32, hard_swish_f32},
    {OP_LEAKY_RELU, DT_F32, leaky_relu_f32},
    {OP_LOG, DT_F32, log_f32},
    {OP_LOG1P, DT_F32, log1p_f32},
    {OP_EXPM1, DT_F32, expm1_f32},
    {OP_SIN, DT_F32, sin_f32},
    {OP_COS, DT_F32, cos_f32},
    {OP_POW, DT_F32, pow_f32},
    {OP_IS_NAN, DT_F32, is_nan_f32},
    {OP_TAN, DT_F32, tan_f32},
    {OP_ASIN, DT_F32, asin_f32},
    {OP_ACOS, DT_F32, acos_f32},
    {OP_ATAN, DT_F32, atan_f32},
    {OP_SINH, DT_F32, sinh_f32},
    {OP_COSH, DT_F32, cosh_f32},
    {OP_ASINH, DT_F32, asinh_f32},
    {OP_ACOSH, DT_F32, acosh_f32},
    {OP_ATANH, DT_F32, atanh_f32},
    {OP_SOFTPLUS, DT_F32, softplus_f32},
    {OP_FMOD, DT_F32, fmod_f32},
    {OP_MOD, DT_F32, mod_f32},
    {OP_IS_INF, DT_F32, is_inf_f32},
    {OP_ADD, DT_F64, add_f64},
    {OP_SUB, DT_F64, sub_f64},
    {OP_MUL, DT_F64, mul_f64},
    {OP_DIV, DT_F64, div_f64},
    {OP_POW, DT_F64, pow_f64},
    {OP_NEG, DT_F64, neg_f64},
    {OP_ABS, DT_F64, abs_f64},
    {OP_SIGN, DT_F64, sign_f64},
    {OP_RELU, DT_F64, relu_f64},
    {OP_ROUND, DT_F64, round_f64},
    {OP_SIGMOID, DT_F64, sigmoid_f64},
    {OP_FLOOR, DT_F64, floor_f64},
    {OP_CEIL, DT_F64, ceil_f64},
    {OP_SQRT, DT_F64, sqrt_f64},
    {OP_EXP, DT_F64, exp_f64},
    {OP_LOG, DT_F64, log_f64},
    {OP_EXPM1, DT_F64, expm1_f64},
    {OP_LOG1P, DT_F64, log1p_f64},
    {OP_MOD, DT_F64, mod_f64},
    {OP_SIN, DT_F64, sin_f64},
    {OP_COS, DT_F64, cos_f64},
    {OP_TANH, DT_F64, tanh_f64},
    {OP_ERF, DT_F64, erf_f64},
    {OP_FMOD, DT_F64, fmod_f64},
    {OP_GELU, DT_F64, gelu_f64},
    {OP_GELU_TANH, DT_F64, gelu_tanh_f64},
    {OP_SILU, DT_F64, silu_f64},
    {OP_IS_NAN, DT_F64, is_nan_f64},
    {OP_IS_INF, DT_F64, is_inf_f64},
    {OP_NOT, DT_BOOL, not_bool},
    {OP_AND, DT_BOOL, and_bool},
    {OP_OR, DT_BOOL, or_bool},
    {OP_XOR, DT_BOOL, xor_bool},
    {OP_SHIFT_RIGHT, DT_U8, shift_right_u8},
    {OP_SHIFT_RIGHT, DT_U32, shift_right_u32},
    {OP_CHECK_INDEX, DT_I64, check_index_i64},
    {OP_SHIFT_RIGHT, DT_U64, shift_right_u64},
    COMPARISON_ROWS(DT_F32, f32),
    ORDER_ROWS(DT_F64, f64),
    ORDER_ROWS(DT_U8, u8),
    ORDER_ROWS(DT_I8, i8),
    SIGNED_ROWS(DT_I32, i32),
    SIGNED_ROWS(DT_I64, i64),
    WRAPPING_ROWS(DT_U8, 8),
    WRAPPING_ROWS(DT_I8, 8),
    WRAPPING_ROWS(DT_U16, 16),
    WRAPPING_ROWS(DT_U32, 32),
    WRAPPING_ROWS(DT_I16, 16),
    WRAPPING_ROWS(DT_I32, 32),
    WRAPPING_ROWS(DT_I64, 64),
    WRAPPING_ROWS(DT_U64, 64),
    {OP_CAST, DT_F16, f16_to_f32, DT_F32},
    {OP_CAST, DT_F32, f32_to_f16, DT_F16},
    {OP_CAST, DT_BF16, bf16_to_f32, DT_F32},
    {OP_CAST, DT_F32, f32_to_bf16, DT_BF16},
    {OP_CAST, DT_BOOL, bool_to_f32, DT_F32},
    {OP_CAST, DT_BOOL, bool_to_i64, DT_I64},
    {OP_CAST, DT_U8, u8_to_f32, DT_F32},
    {OP_CAST, DT_I8, i8_to_f32, DT_F32},
    {OP_CAST, DT_I16, i16_to_f32, DT_F32},
    {OP_CAST, DT_I32, i32_to_f32, DT_F32},
    {OP_CAST, DT_I64, i64_to_f32, DT_F32},
    {OP_CAST, DT_U64, u64_to_f32, DT_F32},
    {OP_CAST, DT_F64, f64_to_f32, DT_F32},
    {OP_CAST, DT_F32, f32_to_f64, DT_F64},
    {OP_CAST, DT_F32, f32_to_bool, DT_BOOL},
    {OP_CAST, DT_I64, i64_to_bool, DT_BOOL},
    {OP_CAST, DT_U8, u8_to_i16, DT_I16},
    {OP_CAST, DT_I8, i8_to_i16, DT_I16},
    {OP_CAST, DT_U8, u8_to_i32, DT_I32},
    {OP_CAST, DT_I8, i8_to_i32, DT_I32},
    {OP_CAST, DT_I32, i32_to_i64, DT_I64},
    {OP_CAST, DT_U32, u32_to_i64, DT_I64},
    {OP_CAST, DT_U64, u64_to_f64, DT_F64},
    {OP_CAST, DT_I64, i64_to_i32, DT_I32},
    {OP_CAST, DT_F32, f32_to_u8, DT_U8},
    {OP_CAST, DT_F32, f32_to_i8, DT_I8},
    {OP_CAST, DT_F32, f32_to_i16, DT_I16},
    {OP_CAST, DT_F32, f32_to_i32, DT_I32},
    {OP_CAST, DT_F32, f32_to_i64, DT_I64},
    {OP_CAST, DT_BOOL, bool_to_f64, DT_F64},
    {OP_CAST, DT_BOOL, bool_to_i32, DT_I32},
    {OP_CAST, DT_I32, i32_to_f64, DT_F64},
    {OP_CAST, DT_I64, i64_to_f64, DT_F64},
    {OP_CAST, DT_I32, i32_to_bool, DT_BOOL},
    {OP_CAST, DT_I32, i32_to_u8, DT_U8},
    {OP_CAST, DT_I64, i64_to_u8, DT_U8},
    {OP_CAST, DT_F64, f64_to_u8, DT_U8},
    {OP_CAST, DT_U8, u8_to_f64, DT_F64},
    {OP_CAST, DT_U8, u8_to_i64, DT_I64},
    {OP_CAST, DT_F64, f64_to_i32, DT_I32},
    {OP_CAST, DT_F64, f64_to_i64, DT_I64},
    {OP_CAST, DT_F64, f64_to_f16, DT_F16},
    {OP_CAST, DT_I32, i32_to_u8, DT_I8},
    {OP_CAST, DT_I32, i32_to_u16, DT_U16},
    {OP_CAST, DT_I32, i32_to_u16, DT_I16},
    {OP_CAST, DT_I16, i16_to_i32, DT_I32},
    {OP_CAST, DT_U16, u16_to_i32, DT_I32},
    {OP_CAST, DT_U16, u16_to_f32, DT_F32},
    {OP_CAST_SATURATE, DT_F32, saturate_to_u8, DT_U8},
    {OP_CAST_SATURATE, DT_F32, saturate_to_i8, DT_I8},
};

ScalarLoop *find_scalar_loop(ScalarOp op, DType dtype, DType result) {
    static ScalarLoop *const selects[] = {[1] = select_8, [2] = select_16, [4] = select_32, [8] = select_64};
    if (op == OP_SELECT)
        return selects[dtype_size(dtype)];
    if (op == OP_BITCAST && dtype_size(dtype) >= 4)
        return dtype_size(dtype) == 4 ? same_32 : same_64;
    for (const Row *row = rows; row < rows + G_N_ELEMENTS(rows); row++)
        if (row->op == op && row->dtype == dtype && (!row->result || row->result == result))
            return row->loop;
    return NULL;
}
