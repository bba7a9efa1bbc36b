// A core that shares its decoder with another thread issues barely more instructions than a microtile's loads and
// multiply-adds, so every other instruction in these loops shows in the time. Hence the many specialised copies.
#include "backend/codelets/matmul/microkernels.h"

#include "backend/codelets/matmul/avx2_microtile.h"

// What is known about a microtile at compile time.
typedef struct {
    int rows, vectors;
    Elements elements;
    bool regular, has_dot_products;
} Shape;

#define EACH_ROW UNROLL for (int r = 0; r < t.rows; r++)
#define EACH_VECTOR UNROLL for (int v = 0; v < t.vectors; v++)
#define SUM sums[r * t.vectors + v]

INLINE Vec add_contraction(Shape t, Vec a, Vec b, Vec sum) {
    if (t.has_dot_products) {
        if (t.elements == SHORT_PAIRS)
            DOT_PRODUCT("vpdpwssd", a, b, sum);
        else
            DOT_PRODUCT("vpdpbusd", a, b, sum);
        return sum;
    }
    return t.elements == SHORT_PAIRS  ? mul_add_pairs(a, b, sum)
           : t.elements == BYTE_QUADS ? mul_add_quads(a, b, sum)
                                      : accumulate(a, b, sum);
}

INLINE Vec splat_element(Shape t, const float *element) {
    return t.elements == FLOATS ? splat(*element) : splat_bits(element);
}

INLINE int lanes_of(Shape t, const Strip *s, int v) {
    return t.regular || v + 1 < t.vectors ? LANES : s->last_lanes;
}

// Keeps the operand of which there are fewer in registers, and streams the other.
INLINE void step(Shape t, Vec *sums, const float *const *a, int64_t k, const float *b, int64_t panel_stride) {
    Vec held[MAX_VECTORS];
    if (t.vectors <= t.rows) {
        EACH_VECTOR held[v] = load(b + vector_offset(v, panel_stride));
        EACH_ROW {
            if (LANES == 16 && t.elements == FLOATS && t.vectors == 1) {
                EACH_VECTOR SUM = accumulate_number(a[r] + k, held[v], SUM);
                continue;
            }
            Vec x = splat_element(t, a[r] + k);
            EACH_VECTOR SUM = add_contraction(t, x, held[v], SUM);
        }
    } else {
        EACH_ROW held[r] = splat_element(t, a[r] + k);
        EACH_VECTOR {
            Vec w = load(b + vector_offset(v, panel_stride));
            EACH_ROW SUM = add_contraction(t, held[r], w, SUM);
        }
    }
}

INLINE void begin_tile(Shape t, Vec *sums, Strip *s) {
    Vec bias[MAX_VECTORS];
    EACH_VECTOR bias[v] = load_some(s->bias + v * LANES, lanes_of(t, s, v));
    const float *start = s->start;
    if (!start) {
        EACH_ROW EACH_VECTOR SUM = bias[v];
        return;
    }
    int64_t stride = s->start_stride, ahead = s->start_ahead;
    EACH_ROW {
        EACH_VECTOR {
            Vec value = load_some(start + v * LANES, lanes_of(t, s, v));
            SUM = t.elements == FLOATS ? value + bias[v] : (Vec)((UVec)value + (UVec)bias[v]);
            if (v * LANES % PANEL == 0)
                __builtin_prefetch(start + v * LANES + ahead, 0, 2);
        }
        start = opaque(start + stride);
    }
    s->start = start;
}

INLINE void end_tile(Shape t, Vec *sums, Strip *s) {
    if (t.elements == FLOATS && s->activation.clamps) {
        Vec low = splat(s->activation.low);
        EACH_ROW EACH_VECTOR SUM = at_least(low, SUM);
        if (s->has_high) {
            Vec high = splat(s->activation.high);
            EACH_ROW EACH_VECTOR SUM = at_most(high, SUM);
        }
    }
    float *c = s->c;
    int64_t stride = s->c_stride, ahead = s->c_ahead;
    EACH_ROW {
        EACH_VECTOR {
            store_some(c + v * LANES, SUM, lanes_of(t, s, v));
            if (v * LANES % PANEL == 0)
                __builtin_prefetch(c + v * LANES + ahead, 1);
        }
        c = opaque(c + stride);
    }
    s->c = c;
}

// Adds `count` steps of k, from `at` bytes along each row.
INLINE void steps(Shape t, Vec *sums, const float *const *rows, int64_t at, int count, const float *b, const Strip *s) {
    const float *a[TALLEST_MICROTILE];
    EACH_ROW a[r] = (const float *)((const char *)rows[r] + at);
    UNROLL for (int k = 0; k < count; k++) step(t, sums, a, k, b + k * PANEL, s->panel_stride);
}

// The part of one run of k that is a whole number of rounds.
INLINE void sum_rounds(Shape t, Vec *sums, Strip *s, const float *const *rows, const float *b) {
#if HAS_ASSEMBLED_TILE
    if (t.elements == FLOATS && t.vectors == 2 && t.rows >= 5) {
        sum_tabled_tile(t.rows, sums, rows, s->first, s->rounds_end, b, &s->ahead);
        return;
    }
#endif
    // With few rows the product waits on memory anyway, and the processor's own prefetching does better.
    int together = t.rows > 3 ? UNROLLED : 2;
    for (int64_t at = s->first; at < s->rounds_end; at += 4 * together, b += together * PANEL) {
        if (together == UNROLLED)
            look_ahead(&s->ahead);
        steps(t, sums, rows, at, together, b, s);
    }
}

INLINE void sum_rows(Shape t, Vec *sums, Strip *s) {
    const float *b = s->b, *const *rows = s->rows;
    s->rows += t.rows;
    for (int64_t left = s->segments; left > 0; left--, rows += s->table_stride) {
        int64_t at = s->first;
        bool dense = t.regular || (t.elements == FLOATS && t.rows > 3 && s->b_stride == PANEL);
        if (dense && at < s->rounds_end) {
            sum_rounds(t, sums, s, rows, b);
            b += (s->rounds_end - at) * (PANEL / 4);
            at = s->rounds_end;
        }
        for (; at < s->end; at += 4, b += t.regular ? PANEL : s->b_stride)
            steps(t, sums, rows, at, 1, b, s);
    }
}

INLINE void sum_packed_rows(Shape t, Vec *sums, Strip *s) {
    const float *b = s->b, *packed = s->packed;
    s->packed += t.rows * s->packed_depth;
#if HAS_ASSEMBLED_TILE
    if (t.vectors == 2) {
        sum_packed_tile(t.rows, sums, packed, s->packed, b, &s->ahead);
        return;
    }
#endif
    for (; packed < s->packed; packed += t.rows * UNROLLED, b += UNROLLED * PANEL) {
        const float *rows[TALLEST_MICROTILE];
        EACH_ROW rows[r] = packed + r * UNROLLED;
        look_ahead(&s->ahead);
        steps(t, sums, rows, 0, UNROLLED, b, s);
    }
}

INLINE void run_tiles(Shape t, Strip *s, int64_t microtiles, bool packed) {
    for (; microtiles > 0; microtiles--) {
        Vec sums[ACCUMULATORS];
        begin_tile(t, sums, s);
        if (packed)
            sum_packed_rows(t, sums, s);
        else
            sum_rows(t, sums, s);
        end_tile(t, sums, s);
    }
}

INLINE void run_strip(Strip *s, int64_t microtiles, int rows, int vectors, MicrokernelKind kind) {
    bool packed = kind == STRIP_PACKED, regular = packed || kind < STRIP_IRREGULAR_FLOATS;
    Elements elements = packed ? FLOATS : (Elements)(kind % STRIP_IRREGULAR_FLOATS);
    bool can_be_tall = LANES == PANEL && elements == FLOATS;
    if (rows * vectors > ACCUMULATORS || vectors > WIDEST_MICROTILE || (packed && rows < FEWEST_PACKED_ROWS) ||
        (!can_be_tall && rows > microtile_rows(elements)) || (vectors == 3 && (elements != FLOATS || LANES < 8)))
        return;
    if (elements != FLOATS && HAS_DOT_PRODUCTS)
        run_tiles((Shape){rows, vectors, elements, regular, true}, s, microtiles, false);
    else
        run_tiles((Shape){rows, vectors, elements, regular, false}, s, microtiles, packed);
}

// clang-format off
#define DEFINE(rows, vectors, kind) \
    static void strip_##rows##x##vectors##_##kind(Strip *s, int64_t microtiles) { \
        run_strip(s, microtiles, rows, vectors, STRIP_##kind); \
    }
#define LIST(rows, vectors, kind) [(rows) - 1][vectors][STRIP_##kind] = strip_##rows##x##vectors##_##kind,
#define FOR_EACH_KIND(X, r, v) \
    X(r, v, FLOATS) X(r, v, PAIRS) X(r, v, QUADS) X(r, v, PACKED)  \
    X(r, v, IRREGULAR_FLOATS) X(r, v, IRREGULAR_PAIRS) X(r, v, IRREGULAR_QUADS)
#define FOR_EACH_WIDTH(X, r) \
    FOR_EACH_KIND(X, r, 1) FOR_EACH_KIND(X, r, 2) FOR_EACH_KIND(X, r, 3) FOR_EACH_KIND(X, r, 4) FOR_EACH_KIND(X, r, 8)
#if LANES == 16
#define FOR_EACH_TALL_STRIP(X) FOR_EACH_WIDTH(X, 7) FOR_EACH_WIDTH(X, 8)
#else
#define FOR_EACH_TALL_STRIP(X)
#endif
#define FOR_EACH_STRIP(X) \
    FOR_EACH_WIDTH(X, 1) FOR_EACH_WIDTH(X, 2) FOR_EACH_WIDTH(X, 3) \
    FOR_EACH_WIDTH(X, 4) FOR_EACH_WIDTH(X, 5) FOR_EACH_WIDTH(X, 6) FOR_EACH_TALL_STRIP(X)
// clang-format on

FOR_EACH_STRIP(DEFINE)
Microkernel *const microkernels[TALLEST_MICROTILE][MAX_VECTORS + 1][STRIP_KINDS] = {FOR_EACH_STRIP(LIST)};
