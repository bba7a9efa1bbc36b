// Describes the matmul under gemm, convolution and attention: c = activation(bias + start + a b).
// Each element is summed in the order of k, whatever the blocking, so no result depends on how work is cut.
#pragma once

#include "backend/codelets/lookahead.h"
#include "backend/codelets/weights/narrow.h"

// With AVX2, microtiles of 4 x 24 or 3 x 32 are no faster than these of 6 x 16.
enum {
    MICROTILE_ROWS = 6,
    ACCUMULATORS = REGISTERS * 3 / 4,
    MICROTILE_COLUMNS = ACCUMULATORS / MICROTILE_ROWS * LANES
};
enum { STRIP_COLUMNS = (MICROTILE_COLUMNS + PANEL - 1) / PANEL * PANEL }; // a microtile's width in whole panels

enum {
    BLOCK_FLOATS = 64 << 10, // half of a second-level cache
    PACKING_FLOATS = 100 << 10,
    MOST_BLOCK_ROWS = 264,
};

typedef struct {
    bool clamps;
    float low, high;
    bool goes_on;     // there is more to do than to clamp, in a pass of its own
    ScalarLoop *loop; // for any other activation
    bool rescales;
    float scale, shift;
} Activation;

#define finish_activation ISA(finish_activation)
void finish_activation(const Activation *activation, float *row, int64_t count);

// What four bytes of a and b hold. With integers, the bias, the start and c are i32.
typedef enum { FLOATS, SHORT_PAIRS, BYTE_QUADS } Elements;

// Strides are in elements of four bytes.
typedef struct {
    int64_t rows, columns; // at most MOST_BLOCK_ROWS rows
    // A row of `a` is `segments` runs of `depth` elements. With a `table`, run s of row r starts at
    // table[s * table_stride + r] + table_offset; otherwise there is one, at a + r * a_stride.
    int64_t segments, depth;
    const float *a;
    int64_t a_stride;
    const float *const *table;
    int64_t table_stride, table_offset;
    float *packing; // NULL, or room for PACKING_FLOATS, in which a may be laid out as it is read

    const float *b; // in panels
    int64_t b_stride, panel_stride;
    NarrowPanels narrow;  // if it has a layout, then in place of b: each strip is unpacked as it is reached
    bool rereads_weights; // the caller has more blocks of rows for them
    bool cold;            // b is not in the cache, so each panel prefetches the next
    // Otherwise there is time to prefetch for the next block of as many rows: its part of c, and this much of a.
    const float *upcoming;
    int64_t upcoming_floats;

    const float *corrections; // NULL, or those of a pairwise matmul, from its first column on
    int64_t corrections_stride;
    float weight_size;
    int pairwise_vectors; // in a microtile: 1 or WIDE_PAIRWISE_VECTORS

    float *c;
    int64_t c_stride;
    const float *bias;  // or NULL
    const float *start; // or NULL; it may be c
    int64_t start_stride;
    Activation activation;
    Elements elements;
} Matmul;

// The floats of `count` panels from number `first`, over `depth` rows, and in `stride` how far apart the panels are.
INLINE const float *strip_of_panels(const Matmul *p, int64_t first, int64_t count, int64_t depth, int64_t *stride) {
    *stride = p->narrow.layout ? depth * PANEL : p->panel_stride;
    return p->narrow.layout ? unpack_panels(&p->narrow, first, count, depth) : p->b + first * p->panel_stride;
}

// Where a panel is stored, to prefetch from.
INLINE const char *panel_address(const Matmul *p, int64_t panel) {
    return p->narrow.layout ? stored_panel(&p->narrow, panel) : (const char *)(p->b + panel * p->panel_stride);
}

// How many bytes a row of a panel takes there, roughly.
INLINE int64_t stored_row_bytes(const Matmul *p) {
    return p->narrow.layout ? p->narrow.row_bytes : 4 * p->b_stride;
}

// For `count` panels of `depth` rows from `first`, to be fetched in so many turns.
INLINE Lookahead panels_ahead(const Matmul *p, const char *first, int64_t count, int64_t depth, int64_t turns) {
    return lookahead(first, stored_row_bytes(p) * depth, count, panel_address(p, 1) - panel_address(p, 0), turns);
}

// The same product, over the weights from some later row and panel on.
INLINE void skip_weights(Matmul *p, int64_t rows, int64_t panels) {
    if (p->narrow.layout) {
        p->narrow.first_row += rows;
        p->narrow.panels += panels * p->narrow.panel_bytes;
    } else {
        p->b += rows * p->b_stride + panels * p->panel_stride;
    }
}

// Where the weights will be read after rows up to `end`: further down, or in the panels that follow.
INLINE const char *weights_after(Matmul p, int64_t end) {
    bool last = end == p.segments * p.depth;
    skip_weights(&p, last ? 0 : end, 0);
    return panel_address(&p, last ? ceil_div(p.columns, PANEL) : 0);
}

// Quads need two more registers than floats, and so a row less where those are few.
INLINE int microtile_rows(Elements elements) {
    return MICROTILE_ROWS - (elements == BYTE_QUADS && REGISTERS == 16);
}

// How many of the `left` vectors of columns the next strip takes, where `widest` is at most three. Four make two strips
// of two, because a last strip of one would wait on its own sums.
INLINE int next_strip_vectors(int64_t left, int widest) {
    return (int)MIN(left == 4 ? 2 : left, widest);
}

// Where vector number v of a microtile's columns lies among the panels.
INLINE int64_t vector_offset(int v, int64_t panel_stride) {
    return v * LANES / PANEL * panel_stride + v * LANES % PANEL;
}

// Whether weights stay in the cache from one block of rows to the next.
INLINE bool stays_cached(int64_t columns, int64_t depth) {
    return columns * depth <= BLOCK_FLOATS;
}

INLINE Vec clamped(const Activation *activation, Vec x) {
    return activation->clamps ? at_most(splat(activation->high), at_least(splat(activation->low), x)) : x;
}

// Completes an activation after `clamped`.
INLINE void activate_row(const Activation *activation, float *row, int64_t count) {
    if (activation->goes_on)
        finish_activation(activation, row, count);
}

INLINE void activate_rows(const Activation *activation, float *first, int64_t rows, int64_t count, int64_t stride) {
    if (count == stride)
        count *= rows, rows = 1;
    for (int64_t row = 0; activation->goes_on && row < rows; row++)
        activate_row(activation, first + row * stride, count);
}
