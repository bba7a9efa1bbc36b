// The epilogue of the convolution of bytes: ir/ops/integer.h has its formula. The two forms that fill a quantised image
// model have loops that decide nothing.
#include "backend/codelets/integer/byte_conv.h"

#include <math.h>

typedef enum {
    FORM_BYTES,        // scale, bias and clamp
    FORM_SUM_OF_BYTES, // the same, with a first rounding and a residual of bytes
    FORM_ANY,
    FORM_COUNT,
} Form;

#define EACH_VECTOR UNROLL for (int v = 0; v < vectors; v++)

Requantizer requantizer_for(const Requantization *e, DType residual) {
    Requantizer r = {
        .result = e->result,
        .residual_type = residual,
        .rounds_first = e->rounds_first,
        .first_low = (float)e->first_low,
        .first_high = (float)e->first_high,
        .first_scale = (float)e->first_scale,
        .residual_zero = (float)e->residual_zero,
        .residual_scale = (float)e->residual_scale,
        .last_scale = (float)e->last_scale,
        .low = (float)e->low,
        .high = (float)e->high,
        .zero_point = (int16_t)e->zero_point,
        .activation = e->activation == OP_COPY ? NULL : find_scalar_loop(e->activation, DT_F32, DT_F32),
    };
    if (e->result == DT_U8) {
        float lowest = (float)-e->zero_point;
        r.low = CLAMP(nearbyintf(r.low), lowest, lowest + UINT8_MAX);
        r.high = CLAMP(nearbyintf(r.high), lowest, lowest + UINT8_MAX);
    }
    return r;
}

// How many of vector v's columns exist.
INLINE int64_t lanes_of(const Requantizer *r, bool whole, int v) {
    return whole ? LANES : MAX(r->columns - v * LANES, 0);
}

// All that comes before the activation.
INLINE Vec real_sum(const Requantizer *r, Form form, bool whole, IVec sum, int64_t row, int v) {
    Vec x = mul_add(__builtin_convertvector(sum, Vec), r->scale[v], r->bias[v]);
    if (form == FORM_BYTES)
        return x;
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

// Four vectors make one of bytes, so narrow strips go several rows at a time.
INLINE void write_bytes(const Requantizer *r, Form form, bool whole, int vectors, int64_t first, int64_t rows,
                        const IVec *sums) {
    int together = 4 / vectors;
    Bytes low = (Bytes){0} + (uint8_t)(r->low + (float)r->zero_point);
    for (int64_t row = first, last = first + rows - 1; row <= last; row += together, sums += together * vectors) {
        Vec x[4] = {0};
        UNROLL for (int i = 0; i < together; i++) EACH_VECTOR x[i * vectors + v] =
            at_most(splat(r->high), unclamped(r, form, whole, sums[i * vectors + v], MIN(row + i, last), v));
        Bytes bytes[2] = {larger_bytes(rounded_to_bytes(x, r->zero_point), low)};
        UNROLL for (int i = 0; i < together; i++) if (i == 0 || row + i <= last) {
            const char *piece = (const char *)bytes + i * vectors * LANES;
            if (whole && vectors != 3)
                memcpy(r->y + r->y_rows[row + i], piece, vectors * LANES);
            else
                store_some_bytes(r->y + r->y_rows[row + i], load_bytes(piece), whole ? vectors * LANES : r->columns);
        }
    }
}

INLINE void write_words(const Requantizer *r, bool whole, int vectors, int64_t first, int64_t rows, const IVec *sums) {
    for (int64_t row = first; row < first + rows; row++, sums += vectors)
        EACH_VECTOR {
            Vec x = (Vec)sums[v];
            if (r->result == DT_F32)
                x = at_most(splat(r->high), at_least(splat(r->low), unclamped(r, FORM_ANY, whole, sums[v], row, v)));
            store_some((float *)(r->y + r->y_rows[row]) + v * LANES, x, lanes_of(r, whole, v));
        }
}

INLINE void requantize_rows(const Requantizer *shared, Form form, bool whole, int panels, int64_t first, int64_t rows,
                            IVec *sums) {
    const Requantizer own = *shared, *r = &own; // a copy, which the stores cannot change, stays in registers
    int vectors = panels * PANEL_VECTORS;
    if (form == FORM_ANY && r->activation && r->result != DT_I32) {
        for (int64_t i = 0; i < rows; i++)
            EACH_VECTOR sums[i * vectors + v] = (IVec)real_sum(r, form, whole, sums[i * vectors + v], first + i, v);
        r->activation(sums, (const void *[]){sums}, rows * vectors * LANES);
    }
    if (form != FORM_ANY || r->result == DT_U8)
        write_bytes(r, form, whole, vectors, first, rows, sums);
    else
        write_words(r, whole, vectors, first, rows, sums);
}

// clang-format off
#define DEFINE(form, whole, panels) \
    static void form##_##whole##_##panels(const Requantizer *r, int64_t first, int64_t rows, IVec *sums) { \
        requantize_rows(r, form, whole, panels, first, rows, sums); \
    }
#define LIST(form, whole, panels) [form][whole][(panels) - 1] = form##_##whole##_##panels,
#define FOR_EACH_FORM(X, p) \
    X(FORM_BYTES, 0, p) X(FORM_BYTES, 1, p) X(FORM_SUM_OF_BYTES, 0, p) X(FORM_SUM_OF_BYTES, 1, p) \
    X(FORM_ANY, 0, p) X(FORM_ANY, 1, p)
#if LANES == 16
#define FOR_EACH_LOOP(X) FOR_EACH_FORM(X, 1) FOR_EACH_FORM(X, 2) FOR_EACH_FORM(X, 3) FOR_EACH_FORM(X, 4)
#else
#define FOR_EACH_LOOP(X) FOR_EACH_FORM(X, 1)
#endif
// clang-format on

FOR_EACH_LOOP(DEFINE)

RequantizeRows *requantize_rows_for(const Requantizer *r, int panels) {
    static RequantizeRows *const loops[FORM_COUNT][2][STRIP_PANELS] = {FOR_EACH_LOOP(LIST)};
    Form form = FORM_ANY;
    if (r->result == DT_U8 && !r->activation && r->last_scale == 1) {
        if (!r->rounds_first && r->residual_type == DT_NONE)
            form = FORM_BYTES;
        else if (r->rounds_first && r->residual_type == DT_U8)
            form = FORM_SUM_OF_BYTES;
    }
    return loops[form][r->columns == panels * PANEL][panels - 1];
}
