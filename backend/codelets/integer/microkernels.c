// The innermost loop of the convolution of bytes, in a copy for each shape of register block.
#include "backend/codelets/integer/byte_conv.h"

#define EACH_ROW UNROLL for (int r = 0; r < rows; r++)
#define EACH_VECTOR UNROLL for (int v = 0; v < vectors; v++)

INLINE void sum_rows(bool quads, int panels, int rows, ByteStrip *s, int64_t first, IVec *result) {
    bool depthwise = panels == 0;
    int vectors = MAX(panels, 1) * PANEL_VECTORS;
    if (rows > most_sum_rows(panels))
        return;
    Vec sums[MOST_SUM_ROWS][STRIP_VECTORS], held[STRIP_VECTORS];
    const char *x[MOST_SUM_ROWS], *w = s->w, *prefetch = s->prefetch;
    EACH_ROW {
        x[r] = opaque(s->x + s->rows[first + r]);
        EACH_VECTOR sums[r][v] = (Vec)s->start[v];
    }
    const int64_t *step = s->steps, *end = step + s->step_count;
    int64_t panel_stride = s->panel_stride;
    do {
        int64_t at = *step;
        EACH_VECTOR held[v] = (Vec)load_bytes(w + v / PANEL_VECTORS * panel_stride + v % PANEL_VECTORS * VECTOR_BYTES);
        EACH_ROW {
            Vec shared = depthwise ? (Vec){0} : splat_bits(x[r] + at);
            EACH_VECTOR {
                Vec input = depthwise ? (Vec)load_bytes(x[r] + at + v * VECTOR_BYTES) : shared;
                sums[r][v] = (quads ? add_byte_products : mul_add_pairs)(input, held[v], sums[r][v]);
            }
        }
        w = opaque(w + PANEL_ROW_BYTES);
        if (quads && panels > 1) {
            __builtin_prefetch(prefetch, 0, 2);
            prefetch += s->prefetch_step;
        }
    } while (++step < end);
    s->prefetch = prefetch;
    EACH_ROW EACH_VECTOR result[r * vectors + v] = (IVec)sums[r][v];
}

// clang-format off
#define DEFINE(quads, panels, rows) \
    static void sum_##quads##_##panels##x##rows(ByteStrip *s, int64_t first, IVec *result) { \
        sum_rows(quads, panels, rows, s, first, result); \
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
