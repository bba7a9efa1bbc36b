// The thin layer between codelets and an instruction set. Arithmetic is written with the compiler's vector
// extensions; only what they cannot say is an intrinsic here.
#pragma once

#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(USE_NEON)
#include <arm_neon.h>
#endif

// Names that the files of one instruction set share carry its name, since all the sets are linked together.
#define ISA_PASTE(name, isa) name##_##isa
#define ISA_EXPAND(name, isa) ISA_PASTE(name, isa)
#define ISA(name) ISA_EXPAND(name, ISA_NAME)

// For functions whose constant arguments must unroll their loops, and keep their arrays in registers.
#define INLINE static inline __attribute__((always_inline))
#if defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif

#if defined(__AVX512F__)
#define LANES 16
#define REGISTERS 32
#define X86(name) _mm512_##name
typedef __m512i Native;
#elif defined(__AVX2__)
#define LANES 8
#define REGISTERS 16
#define X86(name) _mm256_##name
typedef __m256i Native;
#elif defined(PORTABLE_16_LANES) // AVX-512's tile sizes in the baseline, to test them on any processor
#define LANES 16
#define REGISTERS 32
#elif defined(__x86_64__)
#define LANES 4
#define REGISTERS 16
#define X86(name) _mm_##name
typedef __m128i Native;
#else
#define LANES 4
#define REGISTERS 32
#endif

typedef float Vec __attribute__((vector_size(4 * LANES)));
typedef int32_t IVec __attribute__((vector_size(4 * LANES))); // also a mask: all ones where a comparison holds
typedef uint32_t UVec __attribute__((vector_size(4 * LANES)));
typedef float UnalignedVec __attribute__((vector_size(4 * LANES), aligned(1), may_alias));

// Keeps the compiler from rewriting a series of addresses into more additions, or more registers than there are.
INLINE void *opaque(const void *pointer) {
    __asm__("" : "+r"(pointer));
    return (void *)pointer;
}

INLINE Vec load(const float *from) {
    return *(const UnalignedVec *)from;
}

INLINE void store(float *to, Vec v) {
    *(UnalignedVec *)to = v;
}

INLINE Vec splat(float x) {
    return x - (Vec){0};
}

// Repeats four bytes of any type.
INLINE Vec splat_bits(const void *from) {
    uint32_t bits;
    memcpy(&bits, from, sizeof bits);
    return (Vec)(bits + (UVec){0});
}

// Copies from `width` to twice as many bytes, as two pieces that may overlap.
INLINE void copy_both_ends(char *to, const char *from, int64_t size, int width) {
    memcpy(to, from, width);
    memcpy(to + size - width, from + size - width, width);
}

// For rows so short that calling memcpy would cost more than the copy.
INLINE void copy_bytes(char *to, const char *from, int64_t size) {
    if (size > 512 || (__builtin_constant_p(size) && size < (int64_t)sizeof(Vec))) {
        memcpy(to, from, size);
    } else if (size >= (int64_t)sizeof(Vec)) {
        int64_t last = size - (int64_t)sizeof(Vec);
        for (int64_t i = 0; i < last; i += sizeof(Vec))
            *(UnalignedVec *)(to + i) = *(const UnalignedVec *)(from + i);
        *(UnalignedVec *)(to + last) = *(const UnalignedVec *)(from + last);
    } else {
        UNROLL for (int width = sizeof(Vec) / 2; width > 0; width /= 2) if (size >= width) {
            copy_both_ends(to, from, size, width);
            return;
        }
    }
}

INLINE IVec lane_numbers(void) {
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    IVec v;
    memcpy(&v, numbers, sizeof v);
    return v;
}

INLINE Vec choose(IVec mask, Vec if_set, Vec if_clear) {
#if defined(__AVX2__) && LANES == 8
    return _mm256_blendv_ps(if_clear, if_set, (Vec)mask);
#else
    return (Vec)((mask & (IVec)if_set) | (~mask & (IVec)if_clear));
#endif
}

// These touch only the first `count` lanes' memory; a count of LANES or more is the whole vector.
INLINE Vec load_some(const float *from, int64_t count) {
    if (__builtin_expect(count >= LANES, 1))
        return load(from);
#if defined(__AVX512F__)
    return _mm512_maskz_loadu_ps((1U << count) - 1, from);
#elif defined(__AVX2__)
    return _mm256_maskload_ps(from, (Native)(lane_numbers() < (int32_t)count));
#else
    Vec v = {0};
    for (int lane = 0; lane < count; lane++)
        v[lane] = from[lane];
    return v;
#endif
}

INLINE void store_some(float *to, Vec v, int64_t count) {
    if (__builtin_expect(count >= LANES, 1)) {
        store(to, v);
        return;
    }
#if defined(__AVX512F__)
    _mm512_mask_storeu_ps(to, (1U << count) - 1, v);
#elif defined(__AVX2__)
    // In pieces, because a masked store is very slow on some processors.
    __m128 rest = _mm256_castps256_ps128(v);
    if (count & 4) {
        _mm_storeu_ps(to, rest);
        rest = _mm256_extractf128_ps(v, 1);
    }
    if (count & 2) {
        _mm_storeu_si64(to + (count & 4), (__m128i)rest);
        rest = _mm_movehl_ps(rest, rest);
    }
    if (count & 1)
        _mm_storeu_si32(to + (count & 6), (__m128i)rest);
#else
    for (int lane = 0; lane < count; lane++)
        to[lane] = v[lane];
#endif
}

// Like load_some, with `filler` in the other lanes.
INLINE Vec load_filled(const float *from, int64_t count, float filler) {
    return count >= LANES ? load(from) : choose(lane_numbers() < (int32_t)count, load_some(from, count), splat(filler));
}

// a * b + c, in one rounding where the instruction set has that.
INLINE Vec mul_add(Vec a, Vec b, Vec c) {
#if defined(__FMA__)
    return X86(fmadd_ps)(a, b, c);
#elif defined(USE_NEON)
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

// mul_add for the sums of a tile, which fill the registers. Left to itself, the compiler moves loads ahead and sums
// between registers until it has to spill some.
INLINE Vec accumulate(Vec a, Vec b, Vec sum) {
#if defined(__FMA__)
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return mul_add(a, b, sum);
#endif
}

// sum - a b, in the same way.
INLINE Vec deduct(Vec a, Vec b, Vec sum) {
#if defined(__FMA__)
    __asm__ volatile("vfnmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return mul_add(-a, b, sum);
#endif
}

// `accumulate` for a number in memory. AVX-512 repeats it within the instruction, which takes no other unit's turn.
INLINE Vec accumulate_number(const float *a, Vec b, Vec sum) {
#if defined(__AVX512F__)
    __asm__ volatile("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(b), "m"(*a));
    return sum;
#else
    return accumulate(splat(*a), b, sum);
#endif
}

INLINE Vec times_number(const float *a, Vec b) {
#if defined(__AVX512F__)
    __asm__ volatile("vmulps %2%{1to16%}, %1, %0" : "=v"(b) : "v"(b), "m"(*a));
    return b;
#else
    return *a * b;
#endif
}

// Each lane holds two i16. Adds both products to the lane's i32 in c.
INLINE Vec mul_add_pairs(Vec a, Vec b, Vec c) {
#if defined(__AVX2__)
    Vec products;
    __asm__ volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(c), "=&v"(products) : "v"(a), "v"(b));
    return c;
#elif defined(X86)
    return (Vec)((UVec)X86(madd_epi16)((Native)a, (Native)b) + (UVec)c);
#elif defined(USE_NEON)
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return (Vec)((UVec)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)) + (UVec)c);
#else
    IVec low = ((IVec)((UVec)a << 16) >> 16) * ((IVec)((UVec)b << 16) >> 16), high = ((IVec)a >> 16) * ((IVec)b >> 16);
    return (Vec)((UVec)low + (UVec)high + (UVec)c);
#endif
}

// Each lane holds four u8 in a, and four i8 within +-64 in b. Adds the four products to the lane's i32 in c.
INLINE Vec mul_add_quads(Vec a, Vec b, Vec c) {
#if defined(__AVX2__)
    Vec products, ones = (Vec)((UVec){0} + 0x10001);
    __asm__ volatile("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
                     : "+v"(c), "=&v"(products)
                     : "v"(a), "v"(b), "v"(ones));
    return c;
#else
    typedef int16_t Shorts __attribute__((vector_size(sizeof(Vec))));
    Vec even = (Vec)((Shorts)((UVec)b << 8) >> 8), odd = (Vec)((Shorts)b >> 8);
    return mul_add_pairs((Vec)((UVec)a & 0xff00ff), even, mul_add_pairs((Vec)((UVec)a >> 8 & 0xff00ff), odd, c));
#endif
}

// Most processors with AVX-512 do either of those in one instruction.
#if defined(__AVX512F__)
#define HAS_DOT_PRODUCTS __builtin_cpu_supports("avx512vnni")
#define DOT_PRODUCT(name, a, b, c) __asm__ volatile(name " %2, %1, %0" : "+v"(c) : "v"(a), "v"(b))
#else
#define HAS_DOT_PRODUCTS 0
#define DOT_PRODUCT(name, a, b, c) __builtin_trap()
#endif

// A NaN in x survives these two. One in the bound may not.
INLINE Vec at_least(Vec bound, Vec x) {
#if defined(X86)
    return X86(max_ps)(bound, x);
#else
    return choose(bound > x, bound, x);
#endif
}

INLINE Vec at_most(Vec bound, Vec x) {
#if defined(X86)
    return X86(min_ps)(bound, x);
#else
    return choose(bound < x, bound, x);
#endif
}

INLINE IVec nan_lanes(Vec x) {
    return x != x; // NOLINT(misc-redundant-expression)
}

// A NaN in either survives these two: setting every bit makes one.
INLINE Vec maximum(Vec a, Vec b) {
    return (Vec)((IVec)at_least(b, a) | nan_lanes(b));
}

INLINE Vec minimum(Vec a, Vec b) {
    return (Vec)((IVec)at_most(b, a) | nan_lanes(b));
}

INLINE Vec absolute(Vec x) {
    return (Vec)((IVec)x & INT32_MAX);
}

INLINE Vec with_sign_of(Vec magnitude, Vec x) {
    return (Vec)((IVec)magnitude | ((IVec)x & INT32_MIN));
}

INLINE Vec round_to_even(Vec x) {
#if defined(__AVX2__) && LANES == 8
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(__AVX512F__)
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#else
    Vec size = absolute(x); // adding 2^23 leaves no room for a fraction
    return with_sign_of(choose(size < 0x1p23F, size + 0x1p23F - 0x1p23F, size), x);
#endif
}

INLINE Vec square_root(Vec x) {
#if defined(X86)
    return X86(sqrt_ps)(x);
#else
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = __builtin_sqrtf(x[lane]);
    return x;
#endif
}

// Lane i becomes lane i ^ distance.
#if defined(__clang__)
INLINE Vec swap_lanes(Vec v, int distance) {
    Vec swapped;
    UNROLL for (int lane = 0; lane < LANES; lane++) swapped[lane] = v[lane ^ distance];
    return swapped;
}
#else
INLINE Vec swap_lanes(Vec v, int distance) {
    return __builtin_shuffle(v, lane_numbers() ^ distance);
}
#endif

INLINE float sum_of_lanes(Vec v) {
    UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) v += swap_lanes(v, distance);
    return v[0];
}

INLINE float maximum_of_lanes(Vec v) {
    UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) v = maximum(v, swap_lanes(v, distance));
    return v[0];
}
