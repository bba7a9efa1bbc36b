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
VECTOR_LOOP(sqrt_f32, 1, square_root(x[v]))
FUNCTION_LOOP(exp)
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
    PLAIN_LOOP(xor_##bits, 2, uint##bits##_t, uint##bits##_t, x ^ y)

// A NaN, or a number out of range, is rare and left to the general loop, which knows what the cast makes of it.
#define TRUNCATING_LOOP(name, Out, low, high)                           \
    static bool name(void *out, const void *const *in, int64_t count) { \
        const float *xs = in[0];                                        \
        int fits = 1;                                                   \
        for (int64_t i = 0; i < count; i++)                             \
            fits &= (xs[i] >= (low)) & (xs[i] <= (high));               \
        for (int64_t i = 0; fits && i < count; i++)                     \
            ((Out *)out)[i] = (Out)(int32_t)xs[i];                      \
        return fits;                                                    \
    }

#define SATURATING_LOOP(name, Out, low, high) \
    PLAIN_LOOP(name, 1, float, Out, (int32_t)(x > (high) ? (high) : x >= (low) ? x : x < (low) ? (low) : 0))
// NOLINTEND(bugprone-macro-parentheses)

PLAIN_LOOP(log_f32, 1, float, float, logf(x))
PLAIN_LOOP(log1p_f32, 1, float, float, log1pf(x))
PLAIN_LOOP(expm1_f32, 1, float, float, expm1f(x))
PLAIN_LOOP(sin_f32, 1, float, float, sinf(x))
PLAIN_LOOP(cos_f32, 1, float, float, cosf(x))
PLAIN_LOOP(pow_f32, 2, float, float, powf(x, y))
PLAIN_LOOP(is_nan_f32, 1, float, uint8_t, isnan(x) != 0)
PLAIN_LOOP(not_bool, 1, uint8_t, uint8_t, !x)
PLAIN_LOOP(and_bool, 2, uint8_t, uint8_t, (x != 0) & (y != 0))
PLAIN_LOOP(or_bool, 2, uint8_t, uint8_t, (x | y) != 0)
PLAIN_LOOP(max_i64, 2, int64_t, int64_t, MAX(x, y))
PLAIN_LOOP(min_i64, 2, int64_t, int64_t, MIN(x, y))
PLAIN_LOOP(shift_right_u64, 2, uint64_t, uint64_t, y < 64 ? x >> y : 0)
COMPARISON_LOOPS(f32, float)
COMPARISON_LOOPS(i32, int32_t)
COMPARISON_LOOPS(i64, int64_t)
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
PLAIN_LOOP(f32_to_bool, 1, float, uint8_t, x != 0)
PLAIN_LOOP(i64_to_bool, 1, int64_t, uint8_t, x != 0)
PLAIN_LOOP(u8_to_i16, 1, uint8_t, int16_t, x)
PLAIN_LOOP(i8_to_i16, 1, int8_t, int16_t, x)
PLAIN_LOOP(u8_to_i32, 1, uint8_t, int32_t, x)
PLAIN_LOOP(i8_to_i32, 1, int8_t, int32_t, x)
PLAIN_LOOP(i32_to_i64, 1, int32_t, int64_t, x)
PLAIN_LOOP(i64_to_i32, 1, uint64_t, uint32_t, x)
TRUNCATING_LOOP(f32_to_u8, uint8_t, 0, 255)
TRUNCATING_LOOP(f32_to_i8, int8_t, -128, 127)
TRUNCATING_LOOP(f32_to_i16, int16_t, -32768, 32767)
TRUNCATING_LOOP(f32_to_i32, int32_t, -2e9F, 2e9F)
TRUNCATING_LOOP(f32_to_i64, int64_t, -2e9F, 2e9F)
SATURATING_LOOP(saturate_to_u8, uint8_t, 0.0F, 255.0F)
SATURATING_LOOP(saturate_to_i8, int8_t, -128.0F, 127.0F)

static bool check_index_i64(void *out, const void *const *in, int64_t count) {
    const int64_t *indices = in[0], *sizes = in[1];
    for (int64_t i = 0; i < count; i++)
        if (sizes[i] <= 0 || indices[i] >= sizes[i] || indices[i] < -sizes[i])
            return false;
    for (int64_t i = 0; i < count; i++)
        ((int64_t *)out)[i] = indices[i] + (indices[i] < 0 ? sizes[i] : 0);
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
#define WRAPPING_ROWS(dtype, bits)                                                         \
    {OP_ADD, dtype, add_##bits}, {OP_SUB, dtype, sub_##bits}, {OP_MUL, dtype, mul_##bits}, \
        {OP_AND, dtype, and_##bits}, {                                                     \
        OP_XOR, dtype, xor_##bits                                                          \
    }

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
    {OP_LOG, DT_F32, log_f32},
    {OP_LOG1P, DT_F32, log1p_f32},
    {OP_EXPM1, DT_F32, expm1_f32},
    {OP_SIN, DT_F32, sin_f32},
    {OP_COS, DT_F32, cos_f32},
    {OP_POW, DT_F32, pow_f32},
    {OP_IS_NAN, DT_F32, is_nan_f32},
    {OP_NOT, DT_BOOL, not_bool},
    {OP_AND, DT_BOOL, and_bool},
    {OP_OR, DT_BOOL, or_bool},
    {OP_MAX, DT_I64, max_i64},
    {OP_MIN, DT_I64, min_i64},
    {OP_CHECK_INDEX, DT_I64, check_index_i64},
    {OP_SHIFT_RIGHT, DT_U64, shift_right_u64},
    COMPARISON_ROWS(DT_F32, f32),
    COMPARISON_ROWS(DT_I32, i32),
    COMPARISON_ROWS(DT_I64, i64),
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
    {OP_CAST, DT_I64, i64_to_i32, DT_I32},
    {OP_CAST, DT_F32, f32_to_u8, DT_U8},
    {OP_CAST, DT_F32, f32_to_i8, DT_I8},
    {OP_CAST, DT_F32, f32_to_i16, DT_I16},
    {OP_CAST, DT_F32, f32_to_i32, DT_I32},
    {OP_CAST, DT_F32, f32_to_i64, DT_I64},
    {OP_CAST_SATURATE, DT_F32, saturate_to_u8, DT_U8},
    {OP_CAST_SATURATE, DT_F32, saturate_to_i8, DT_I8},
};

ScalarLoop *find_scalar_loop(ScalarOp op, DType dtype, DType result) {
    static ScalarLoop *const selects[] = {[1] = select_8, [2] = select_16, [4] = select_32, [8] = select_64};
    if (op == OP_SELECT)
        return selects[dtype_size(dtype)];
    for (const Row *row = rows; row < rows + G_N_ELEMENTS(rows); row++)
        if (row->op == op && row->dtype == dtype && (!row->result || row->result == result))
            return row->loop;
    return NULL;
}
