// The innermost loop of the convolution of bytes, in a copy for each shape of register block.
#include "backend/codelets/integer/requantize.h"

#define EACH_ROW UNROLL for (int r = 0; r < rows; r++)

#if LANES == 8
INLINE void add_outliers(const ByteStrip *s, int64_t row, Vec *sums) {
    for (uint32_t i = s->firsts[row]; i; i = s->outliers[i].next) {
        const Outlier *o = &s->outliers[i];
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
            Native w = (Native)load_bytes(s->w + o->w_at + v * VECTOR_BYTES);
            sums[v] = mul_add_pairs((Vec)_mm256_maddubs_epi16((Native)splat_bits(&o->pick), w), splat_bits(o->value),
                                    sums[v]);
        }
    }
}
#endif

INLINE void sum_block(bool quads, int panels, int rows, ByteStrip *s, int64_t first, IVec *result) {
    bool depthwise = panels == 0;
    int vectors = MAX(panels, 1) * PANEL_VECTORS;
    Vec sums[MOST_SUM_ROWS][STRIP_VECTORS];
    const char *x[MOST_SUM_ROWS], *w = s->w, *prefetch = s->prefetch;
    EACH_ROW {
        x[r] = opaque(s->x + s->rows[first + r]);
        EACH_VECTOR sums[r][v] = (Vec)s->start[v];
    }
    if (quads && s->x_sums)
        EACH_ROW EACH_VECTOR sums[r][v] =
            (Vec)((UVec)sums[r][v] - (UVec)s->w_zero[v] * s->x_sums[(first + r) * PANEL_VECTORS + v % PANEL_VECTORS]);
    const int64_t *step = s->steps, *end = step + s->step_count;
    int64_t panel_stride = s->panel_stride;
#if LANES == 8
    for (; quads && !depthwise && s->octets && step < end; step += 2) {
        Vec held = (Vec)load_bytes(w);
        int64_t at = *step;
        EACH_ROW add_octet_products(x[r] + at, held, w, sums[r]);
        w = opaque(w + 2 * PANEL_ROW_BYTES);
        UNROLL for (int i = 0; i < 2; i++, prefetch += s->prefetch_step) __builtin_prefetch(prefetch, 0, 2);
    }
#endif
    for (; step < end; step++) {
        Vec held[STRIP_VECTORS];
        int64_t at = *step;
        EACH_VECTOR held[v] = (Vec)load_bytes(w + v / PANEL_VECTORS * panel_stride + v % PANEL_VECTORS * VECTOR_BYTES);
        EACH_ROW {
            Vec shared = depthwise ? (Vec){0} : splat_bits(x[r] + at);
            if (!quads && !depthwise) {
                add_pair_products(shared, held, sums[r], vectors);
                continue;
            }
            EACH_VECTOR {
                Vec input = depthwise ? (Vec)load_bytes(x[r] + at + v * VECTOR_BYTES) : shared;
                sums[r][v] = (quads ? add_byte_products : mul_add_pairs)(input, held[v], sums[r][v]);
            }
        }
        w = opaque(w + PANEL_ROW_BYTES);
        if (quads && panels >= MIN(2, STRIP_PANELS)) {
            __builtin_prefetch(prefetch, 0, 2);
            prefetch += s->prefetch_step;
        }
    }
#if LANES == 8
    if (quads && !depthwise && s->firsts)
        EACH_ROW add_outliers(s, first + r, sums[r]);
#endif
    s->prefetch = prefetch;
    EACH_ROW EACH_VECTOR result[r * vectors + v] = (IVec)sums[r][v];
}

INLINE void end_block(const Requantizer *restrict q, Form form, int vectors, int rows, int64_t first,
                      const IVec *sums) {
    UNROLL for (int r = 0; r < rows; r += rows_together(vectors))
        write_bytes(q, form, true, vectors, first + r, rows - r, sums + r * vectors);
}

INLINE void sum_rows(bool quads, int panels, int rows, ByteStrip *s, int64_t first, int64_t count, IVec *result) {
    int vectors = MAX(panels, 1) * PANEL_VECTORS;
    const Requantizer *q = s->requantizer;
    for (; count > 0 && rows <= most_sum_rows(quads, panels); count--, first += rows) {
        if (panels == STRIP_PANELS)
            EACH_ROW {
                __builtin_prefetch(q->y + q->y_rows[first + r], 1);
                if (q->residual)
                    __builtin_prefetch(q->residual + q->residual_rows[first + r]);
            }
        IVec sums[MOST_SUM_ROWS * STRIP_VECTORS];
        sum_block(quads, panels, rows, s, first, sums);
        if (result)
            UNROLL for (int i = 0; i < rows * vectors; i++) *result++ = sums[i];
        else if (ends_in_registers(FORM_SUM_OF_BYTES, quads, panels) && q->form == FORM_SUM_OF_BYTES)
            end_block(q, FORM_SUM_OF_BYTES, vectors, rows, first, sums);
        else if (ends_in_registers(FORM_FLOATS, quads, panels) && q->form == FORM_FLOATS)
            EACH_ROW write_words(q, FORM_FLOATS, true, vectors, first + r, sums + r * vectors);
        else if (ends_in_registers(FORM_BYTES, quads, panels))
            end_block(q, FORM_BYTES, vectors, rows, first, sums);
    }
}

// clang-format off
#define DEFINE(quads, panels, rows) \
    static void sum_##quads##_##panels##x##rows(ByteStrip *s, int64_t first, int64_t count, IVec *result) { \
        sum_rows(quads, panels, rows, s, first, count, result); \
    }
#define LIST(quads, panels, rows) [quads][panels][(rows) - 1] = sum_##quads##_##panels##x##rows,
#define FOR_EACH_HEIGHT(X, q, p) \
    X(q, p, 1) X(q, p, 2) X(q, p, 3) X(q, p, 4) X(q, p, 5) X(q, p, 6) X(q, p, 7) X(q, p, 8)
#if LANES == 16
#define FOR_EACH_WIDE_SHAPE(X, q) FOR_EACH_HEIGHT(X, q, 2) FOR_EACH_HEIGHT(X, q, 3) FOR_EACH_HEIGHT(X, q, 4)
#else
#define FOR_EACH_WIDE_SHAPE(X, q)
#endif
#define FOR_EACH_SHAPE(X, q) FOR_EACH_HEIGHT(X, q, 0) FOR_EACH_HEIGHT(X, q, 1) FOR_EACH_WIDE_SHAPE(X, q)

FOR_EACH_SHAPE(DEFINE, 0)
FOR_EACH_SHAPE(DEFINE, 1)
ByteMicrokernel *const byte_microkernels[2][STRIP_PANELS + 1][MOST_SUM_ROWS] = {
    FOR_EACH_SHAPE(LIST, 0) FOR_EACH_SHAPE(LIST, 1)
};
// clang-format on
