// Reading the narrow formats of backend/fused/weight_formats.h. One packed form serves three ways to multiply:
//
//   - many rows: unpack.c widens a strip of panels into scratch, for the ordinary microkernels;
//   - few rows: gemv.c widens each weight in a register;
//   - rows rounded to bytes: block_gemm.c multiplies the codes as integers.
#pragma once

#include "backend/codelets/codelets.h"
#include "backend/fused/contractions.h"

// Panels in a narrow format, from some row of the matrix on.
typedef struct {
    const WeightLayout *layout; // NULL where the weights are plain floats
    const char *panels;
    int64_t panel_bytes, first_row;
    float *room;       // in the worker's scratch, to unpack into
    int64_t row_bytes; // of a panel, on average, for prefetching
} NarrowPanels;

#define unpack_panels ISA(unpack_panels)

// Widens `rows` rows of `count` panels, from number `first`, to floats [count][rows][PANEL]. Returns w->room.
const float *unpack_panels(const NarrowPanels *w, int64_t first, int64_t count, int64_t rows);

// Where a panel's first row is stored, near enough to prefetch from.
INLINE const char *stored_panel(const NarrowPanels *w, int64_t panel) {
    return w->panels + panel * w->panel_bytes + w->first_row * w->row_bytes;
}

// Whether all of a contraction's operands are rows of f32, but for the weights, which may be whole narrow panels.
INLINE bool has_float_rows(const Kernel *kernel, const WeightLayout *layout) {
    for (int i = 0; i < kernel_operand_count(kernel); i++) {
        const View *view = &kernel->operands[i];
        if ((view->type.dtype != DT_F32 && !(i == 1 && layout->format)) || !is_contiguous(view, -1))
            return false;
    }
    return true;
}

// Whether the rows of each panel follow each other, as they always do in a narrow format.
INLINE bool has_dense_panels(const View *w) {
    return w->type.dtype == DT_U8 || w->strides[2] == w->type.dims[3];
}

// With more rows than this, it pays to unpack the weights once.
enum { MOST_GEMV_ROWS = 4 };

// Whether a gemm is one for gemv.c or block_gemm.c, which read the panels in place.
INLINE bool suits_narrow_gemm(const Kernel *kernel) {
    const GemmAttrs *attrs = kernel->op.attrs;
    return attrs->layout.format && (attrs->byte_activations || kernel->operands->type.dims[1] <= MOST_GEMV_ROWS);
}

// ---- A vector of columns of one row.

INLINE UVec load_words(const char *from) {
    return (UVec)load((const float *)from);
}

INLINE UVec load_u16(const char *from) {
#if defined(__AVX512F__)
    return (UVec)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from));
#elif defined(__AVX2__)
    return (UVec)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from));
#else
    typedef uint16_t Shorts __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
    return __builtin_convertvector(*(const Shorts *)from, UVec);
#endif
}

INLINE IVec load_u8(const char *from) {
#if defined(__AVX512F__)
    return (IVec)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)from));
#elif defined(__AVX2__)
    return (IVec)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
#else
    typedef uint8_t Bytes __attribute__((vector_size(LANES), aligned(1), may_alias));
    return __builtin_convertvector(*(const Bytes *)from, IVec);
#endif
}

INLINE Vec load_f16(const char *from) {
#if defined(__AVX512F__)
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)from));
#elif defined(__F16C__)
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
#elif defined(USE_NEON)
    return vcvt_f32_f16((float16x4_t)vld1_u8((const uint8_t *)from));
#else
    // Moved into place, the exponent is 112 too small. The largest one stands for infinity or NaN, and must stay so.
    UVec half = load_u16(from);
    Vec size = (Vec)((half & 0x7fff) << 13) * 0x1p112F;
    return (Vec)((UVec)size | ((UVec)(size >= 0x1p16F) & 0x7f800000) | (half & 0x8000) << 16);
#endif
}

// Columns `lane` onwards of a row of PANEL numbers.
INLINE Vec load_numbers(DType dtype, const char *row, int64_t lane) {
    switch (dtype) {
    case DT_F16: return load_f16(row + 2 * lane);
    case DT_BF16: return (Vec)(load_u16(row + 2 * lane) << 16);
    case DT_U8: return __builtin_convertvector(load_u8(row + lane), Vec);
    default: return load((const float *)row + lane);
    }
}

INLINE int middle_code(int bits) {
    return 1 << (bits - 1);
}

// Code number `index` of each word, less the middle of its range.
INLINE Vec centred_code(UVec words, int bits, int index) {
#if defined(__AVX512F__)
    if (bits < 8) { // a permutation reads only the low four bits of its indices
        Vec levels = __builtin_convertvector((lane_numbers() & ((1 << bits) - 1)) - middle_code(bits), Vec);
        return _mm512_permutexvar_ps((Native)(words >> index * bits), levels);
    }
#endif
    UVec is_signed = words ^ UINT32_MAX / ((1U << bits) - 1) << (bits - 1);
    return __builtin_convertvector((IVec)(is_signed << (32 - bits - index * bits)) >> (32 - bits), Vec);
}

// What to add to a centred code so that it counts from its zero point. The layout has zero points.
INLINE Vec load_shifts(const WeightLayout *layout, int bits, const char *zero_points, int64_t lane) {
    return (float)middle_code(bits) - load_numbers(layout->zero_points, zero_points, lane);
}
