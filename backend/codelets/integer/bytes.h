// What vector.h is to floats, this is to bytes.
#pragma once

#include "backend/codelets/codelets.h"

#if defined(USE_NEON)
#include <sys/auxv.h>
#endif

enum { VECTOR_BYTES = 4 * LANES };

typedef uint8_t Bytes __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t Shorts __attribute__((vector_size(VECTOR_BYTES)));

INLINE Bytes load_bytes(const void *from) {
    return (Bytes)load(from);
}

INLINE void store_bytes(void *to, Bytes v) {
    store(to, (Vec)v);
}

// These touch only the first `count` bytes; a count of VECTOR_BYTES or more is the whole vector.
INLINE Bytes load_some_bytes(const void *from, int64_t count) {
    if (count >= VECTOR_BYTES)
        return load_bytes(from);
#if defined(__AVX512F__)
    return (Bytes)_mm512_maskz_loadu_epi8((1ULL << count) - 1, from);
#else
    Bytes v = {0};
    memcpy(&v, from, count);
    return v;
#endif
}

INLINE void store_some_bytes(void *to, Bytes v, int64_t count) {
    if (count >= VECTOR_BYTES) {
        store_bytes(to, v);
        return;
    }
#if defined(__AVX512F__)
    _mm512_mask_storeu_epi8(to, (1ULL << count) - 1, (Native)v);
#else
    memcpy(to, &v, count);
#endif
}

// One byte to each lane, from the first `count` at most.
INLINE IVec load_widened(const uint8_t *from, int64_t count) {
#if defined(__AVX512F__)
    return (IVec)_mm512_cvtepu8_epi32(count >= LANES ? _mm_loadu_si128((const __m128i *)from)
                                                     : _mm_maskz_loadu_epi8((1U << count) - 1, from));
#else
    uint8_t __attribute__((vector_size(LANES))) few = {0};
    if (__builtin_expect(count >= LANES, 1))
        memcpy(&few, from, LANES);
    else
        memcpy(&few, from, count);
#if defined(__AVX2__)
    return (IVec)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)few));
#else
    return __builtin_convertvector(few, IVec);
#endif
#endif
}

INLINE Bytes larger_bytes(Bytes a, Bytes b) {
#if defined(X86)
    return (Bytes)X86(max_epu8)((Native)a, (Native)b);
#else
    return (Bytes)choose((IVec)(a > b), (Vec)a, (Vec)b);
#endif
}

// round(x) + zero_point, saturated, for the lanes of four vectors in turn. No lane may be above 2^30; a NaN gives 0.
INLINE Bytes rounded_to_bytes(const Vec *x, int16_t zero_point) {
#if defined(X86)
    Native zero = (Native)((Shorts){0} + zero_point), halves[2];
    UNROLL for (int i = 0; i < 2; i++) halves[i] =
        X86(adds_epi16)(X86(packs_epi32)(X86(cvtps_epi32)(x[2 * i]), X86(cvtps_epi32)(x[2 * i + 1])), zero);
    IVec packed = (IVec)X86(packus_epi16)(halves[0], halves[1]); // within each 16 bytes
#if LANES == 16
    packed = (IVec)_mm512_permutexvar_epi32((Native)(lane_numbers() % 4 * 4 + lane_numbers() / 4), (Native)packed);
#elif LANES == 8
    packed = (IVec)_mm256_permutevar8x32_epi32((Native)packed, (Native)(lane_numbers() % 2 * 4 + lane_numbers() / 2));
#endif
    return (Bytes)packed;
#elif defined(USE_NEON)
    int16x8_t halves[2];
    UNROLL for (int i = 0; i < 2; i++) {
        int32x4_t first = vcvtnq_s32_f32(vmaxnmq_f32(x[2 * i], splat(-UINT8_MAX)));
        int32x4_t second = vcvtnq_s32_f32(vmaxnmq_f32(x[2 * i + 1], splat(-UINT8_MAX)));
        halves[i] = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(first), second), vdupq_n_s16(zero_point));
    }
    return (Bytes)vqmovun_high_s16(vqmovun_s16(halves[0]), halves[1]);
#else
    Bytes bytes;
    for (int i = 0; i < 4; i++) {
        Vec v = at_most(splat(UINT8_MAX), round_to_even(x[i]) + (float)zero_point);
        for (int lane = 0; lane < LANES; lane++)
            bytes[i * LANES + lane] = v[lane] > 0 ? (uint8_t)v[lane] : 0;
    }
    return bytes;
#endif
}

// Whether one instruction adds four products of bytes to each lane, exactly. Where none does, bytes are widened and
// multiplied in pairs: x86's older instruction for bytes saturates at 16 bits.
INLINE bool has_byte_products(void) {
#if defined(USE_NEON)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
    return HAS_DOT_PRODUCTS;
#endif
}

// That instruction. w is signed. So is x on Arm, where this much has been taken from it first.
#if defined(USE_NEON)
enum { QUAD_INPUT_OFFSET = 128 };
#else
enum { QUAD_INPUT_OFFSET = 0 };
#endif

INLINE Vec add_byte_products(G_GNUC_UNUSED Vec x, G_GNUC_UNUSED Vec w, Vec sum) {
#if defined(USE_NEON)
    __asm__ volatile(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(w));
#else
    DOT_PRODUCT("vpdpbusd", x, w, sum);
#endif
    return sum;
}
