// The arithmetic of the epilogue, whose formula is in ir/ops/integer.h. The microkernels apply its commonest forms
// while the sums are still in registers.
#pragma once

#include "backend/codelets/integer/byte_conv.h"

#define EACH_VECTOR UNROLL for (int v = 0; v < vectors; v++)

// How many of vector v's columns exist.
INLINE int64_t lanes_of(const Requantizer *r, bool whole, int v) {
    return whole ? LANES : MAX(r->columns - v * LANES, 0);
}

// All that comes before the activation.
INLINE Vec real_sum(const Requantizer *r, Form form, bool whole, IVec sum, int64_t row, int v) {
    Vec x = mul_add(__builtin_convertvector(sum, Vec), r->scale[v], r->bias[v]);
    if (form == FORM_BYTES)
        return x;
    if (form == FORM_FLOATS)
        return r->residual ? x + load_some((const float *)(r->residual + r->residual_rows[row]) + v * LANES,
                                           lanes_of(r, whole, v))
                           : x;
    if (form == FORM_SUM_OF_BYTES || r->rounds_first)
        x = at_most(splat(r->first_high), at_least(splat(r->first_low), round_to_even(x))) * r->first_scale;
    if (form == FORM_ANY && !r->residual)
        return x;
    const char *residual = r->residual + r->residual_rows[row];
    int64_t lanes = lanes_of(r, whole, v);
    Vec added = form == FORM_SUM_OF_BYTES || r->residual_type == DT_U8
                    ? __builtin_convertvector(load_widened((const uint8_t *)residual + v * LANES, lanes), Vec)
                    : load_some((const float *)residual + v * LANES, lanes);
    return mul_add(added - r->residual_zero, splat(r->residual_scale), x);
}

// What is left to clamp. After an activation the sums hold floats.
INLINE Vec unclamped(const Requantizer *r, Form form, bool whole, IVec sum, int64_t row, int v) {
    Vec x = form == FORM_ANY && r->activation ? (Vec)sum : real_sum(r, form, whole, sum, row, v);
    return form == FORM_ANY ? x * r->last_scale : x;
}

// One row of a result of f32 or i32.
INLINE void write_words(const Requantizer *r, Form form, bool whole, int vectors, int64_t row, const IVec *sums) {
    float *y = (float *)(r->y + r->y_rows[row]);
    EACH_VECTOR {
        Vec x = (Vec)sums[v];
        if (form == FORM_FLOATS || r->result == DT_F32)
            x = at_most(splat(r->high), at_least(splat(r->low), unclamped(r, form, whole, sums[v], row, v)));
        store_some(y + v * LANES, x, lanes_of(r, whole, v));
    }
}

// Four vectors make one of bytes, so narrow strips go several rows at a time.
INLINE int rows_together(int vectors) {
    return 4 / vectors;
}

// Takes that many rows from `row`, or `count` if that is fewer.
INLINE void write_bytes(const Requantizer *r, Form form, bool whole, int vectors, int64_t row, int64_t count,
                        const IVec *sums) {
    int together = rows_together(vectors);
    Vec x[4] = {0};
    UNROLL for (int i = 0; i < together; i++) if (i == 0 || i < count) EACH_VECTOR x[i * vectors + v] =
        at_most(splat(r->high), unclamped(r, form, whole, sums[i * vectors + v], row + i, v));
    Bytes bytes = larger_bytes(rounded_to_bytes(x, r->zero_point), r->lowest_byte);
    UNROLL for (int i = 0; i < together; i++) if (i == 0 || i < count) {
        char *y = r->y + r->y_rows[row + i];
        if (whole && vectors != 3)
            store_piece(y, bytes, together, i);
        else
            store_some_bytes(y, i ? from_lane(bytes, i * vectors * LANES / 4) : bytes,
                             whole ? vectors * LANES : r->columns);
    }
}
