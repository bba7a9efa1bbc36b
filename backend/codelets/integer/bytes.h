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
#if defined(__AVX512F__)
    return (Bytes)_mm512_maskz_loadu_epi8(count >= VECTOR_BYTES ? ~0ULL : (1ULL << count) - 1, from);
#else
    if (count >= VECTOR_BYTES)
        return load_bytes(from);
#if defined(__AVX2__)
    if (count % 4 == 0)
        return (Bytes)load_some(from, count / 4);
#endif
    Bytes v = {0};
    memcpy(&v, from, count);
    return v;
#endif
}

INLINE void store_some_bytes(void *to, Bytes v, int64_t count) {
#if defined(__AVX512F__)
    _mm512_mask_storeu_epi8(to, count >= VECTOR_BYTES ? ~0ULL : (1ULL << count) - 1, (Native)v);
#else
    if (count >= VECTOR_BYTES)
        store_bytes(to, v);
#if defined(__AVX2__)
    else if (count % 4 == 0)
        store_some(to, (Vec)v, count / 4);
#endif
    else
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

// round(x) + zero_point, saturated. No lane may be above 2^30; a NaN gives 0. Each 16 bytes of the result come from
// the same 16 bytes of the four vectors in turn.
INLINE Bytes packed_to_bytes(const Vec *x, int16_t zero_point) {
#if defined(X86)
    Native zero = (Native)((Shorts){0} + zero_point), halves[2];
    UNROLL for (int i = 0; i < 2; i++) halves[i] =
        X86(adds_epi16)(X86(packs_epi32)(X86(cvtps_epi32)(x[2 * i]), X86(cvtps_epi32)(x[2 * i + 1])), zero);
    return (Bytes)X86(packus_epi16)(halves[0], halves[1]);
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
            bytes[lane / 4 * 16 + i * 4 + lane % 4] = v[lane] > 0 ? (uint8_t)v[lane] : 0;
    }
    return bytes;
#endif
}

// The same, for the lanes of the four vectors in turn.
INLINE Bytes rounded_to_bytes(const Vec *x, int16_t zero_point) {
    IVec packed = (IVec)packed_to_bytes(x, zero_point),
         from = lane_numbers() % (LANES / 4) * 4 + lane_numbers() / (LANES / 4);
#if defined(__AVX512F__)
    return (Bytes)_mm512_permutexvar_epi32((Native)from, (Native)packed);
#elif defined(__AVX2__)
    return (Bytes)_mm256_permutevar8x32_epi32((Native)packed, (Native)from);
#else
    IVec ordered = {0};
    UNROLL for (int lane = 0; lane < LANES; lane++) ordered[lane] = packed[from[lane]];
    return (Bytes)ordered;
#endif
}

// Widens the four i8 of each lane into two pairs of i16.
INLINE void widen_quads(Bytes quads, Shorts *pairs) {
#if defined(__AVX2__)
    UVec lane = (UVec)lane_numbers() % 4 * 0x04000400;
    pairs[0] = (Shorts)X86(shuffle_epi8)((Native)quads, (Native)(lane + 0x01000000)) >> 8;
    pairs[1] = (Shorts)X86(shuffle_epi8)((Native)quads, (Native)(lane + 0x03000200)) >> 8;
#else
    UVec even = (UVec)((Shorts)((UVec)quads << 8) >> 8), odd = (UVec)((Shorts)quads >> 8);
    pairs[0] = (Shorts)((even & 0xffff) | odd << 16);
    pairs[1] = (Shorts)(even >> 16 | (odd & 0xffff0000));
#endif
}

// Each lane's low half, twice.
INLINE Shorts as_pairs(IVec v) {
    return (Shorts)(((UVec)v & 0xffff) | (UVec)v << 16);
}

// Half a vector of bytes.
INLINE Shorts load_as_shorts(const uint8_t *from) {
#if defined(__AVX512F__)
    return (Shorts)_mm512_cvtepu8_epi16(_mm256_loadu_si256((const __m256i *)from));
#elif defined(__AVX2__)
    return (Shorts)_mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)from));
#else
    uint8_t __attribute__((vector_size(VECTOR_BYTES / 2))) half;
    memcpy(&half, from, sizeof half);
    return __builtin_convertvector(half, Shorts);
#endif
}

// Rotates lane `first` to the front.
INLINE Bytes from_lane(Bytes v, int first) {
    IVec moved = {0};
    UNROLL for (int lane = 0; lane < LANES; lane++) moved[lane] = ((IVec)v)[(lane + first) % LANES];
    return (Bytes)moved;
}

// Stores one of the 4, 2 or 1 equal pieces of a vector.
INLINE void store_piece(char *to, Bytes v, int pieces, int piece) {
#if defined(__AVX512F__)
    if (pieces == 4) {
        __m128i quarter = piece == 0   ? _mm512_castsi512_si128((Native)v)
                          : piece == 1 ? _mm512_extracti32x4_epi32((Native)v, 1)
                          : piece == 2 ? _mm512_extracti32x4_epi32((Native)v, 2)
                                       : _mm512_extracti32x4_epi32((Native)v, 3);
        _mm_storeu_si128((__m128i *)to, quarter);
        return;
    }
    if (pieces == 2) {
        _mm256_storeu_si256((__m256i *)to,
                            piece ? _mm512_extracti64x4_epi64((Native)v, 1) : _mm512_castsi512_si256((Native)v));
        return;
    }
#elif defined(__AVX2__)
    if (pieces == 2) {
        _mm_storeu_si128((__m128i *)to,
                         piece ? _mm256_extracti128_si256((Native)v, 1) : _mm256_castsi256_si128((Native)v));
        return;
    }
#endif
    memcpy(to, (const char *)&v + piece * (VECTOR_BYTES / pieces), VECTOR_BYTES / pieces);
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

// That instruction; with AVX2, the one that saturates. w is signed. So is x on Arm, where this much has been taken
// from it first.
#if defined(USE_NEON)
enum { QUAD_INPUT_OFFSET = 128 };
#else
enum { QUAD_INPUT_OFFSET = 0 };
#endif

INLINE Vec add_byte_products(G_GNUC_UNUSED Vec x, G_GNUC_UNUSED Vec w, Vec sum) {
#if defined(USE_NEON)
    __asm__ volatile(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(w));
#elif LANES == 8
    sum = mul_add_quads(x, w, sum);
#else
    DOT_PRODUCT("vpdpbusd", x, w, sum);
#endif
    return sum;
}

#if LANES == 8
// Two steps of add_byte_products, for eight bytes of x and two rows of a panel, whose products meet in 16 bits. There
// is a register for only the first vector of weights.
INLINE void add_octet_products(const char *x, Vec first_w, const char *w, Vec *sums) {
    Vec a = splat_bits(x), b = splat_bits(x + 4), c, d, ones = (Vec)((Shorts){0} + 1);
    const UnalignedVec *rest = (const UnalignedVec *)w;
    __asm__ volatile("vpmaddubsw %6, %2, %4; vpmaddubsw %8, %3, %5; vpmaddubsw %7, %2, %2; vpmaddubsw %9, %3, %3;"
                     "vpaddw %5, %4, %4; vpaddw %3, %2, %2; vpmaddwd %10, %4, %4; vpmaddwd %10, %2, %2;"
                     "vpaddd %4, %0, %0; vpaddd %2, %1, %1"
                     : "+v"(sums[0]), "+v"(sums[1]), "+&v"(a), "+&v"(b), "=&v"(c), "=&v"(d)
                     : "v"(first_w), "m"(rest[1]), "m"(rest[2]), "m"(rest[3]), "v"(ones));
}
#endif

// mul_add_pairs for one x and several w. AVX2 gains 7% by having both its products before it adds either.
INLINE void add_pair_products(Vec x, const Vec *w, Vec *sums, int vectors) {
#if LANES == 8
    Vec first;
    if (vectors == 2) {
        __asm__ volatile("vpmaddwd %4, %2, %3; vpmaddwd %5, %2, %2; vpaddd %3, %0, %0; vpaddd %2, %1, %1"
                         : "+v"(sums[0]), "+v"(sums[1]), "+&v"(x), "=&v"(first)
                         : "v"(w[0]), "v"(w[1]));
        return;
    }
#endif
    UNROLL for (int v = 0; v < vectors; v++) sums[v] = mul_add_pairs(x, w[v], sums[v]);
}
