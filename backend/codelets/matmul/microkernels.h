// The innermost loops of the matrix product. A microtile of a few rows and a few vectors of columns is summed in
// registers. A strip is a column of such microtiles, which all read the same panel of b.
#pragma once

#include "backend/codelets/matmul/matmul.h"

enum {
    MAX_VECTORS = 8,
    WIDEST_MICROTILE = MIN(MAX_VECTORS, 4 * PANEL / LANES), // memory serves four panels at once faster than eight
    TALLEST_MICROTILE =
        LANES == PANEL ? 8 : MICROTILE_ROWS, // of floats, by three vectors, which need the fewest prefetches
    FEWEST_PACKED_ROWS = 5,                  // in a microtile
    UNROLLED = 8,                            // steps of k in a round
};

// A strip's function moves `rows`, `packed`, `c`, `start` and `ahead` past the microtiles that it has done.
typedef struct {
    // Run s of row r is bytes [first, end) of rows[s * table_stride + r].
    const float *const *rows;
    int64_t table_stride, segments, first, end;
    int64_t rounds_end;  // where the last whole round of UNROLLED ends
    const float *packed; // for a packed strip instead: each microtile's rows as [depth / UNROLLED][rows][UNROLLED]
    int64_t packed_depth;

    const float *b, *bias, *start;
    float *c;
    int64_t b_stride, panel_stride, start_stride, c_stride;
    int last_lanes; // of the last vector
    Activation activation;
    bool has_high; // whether its clamp has an upper bound

    Lookahead ahead;              // which takes a turn in each round
    int64_t c_ahead, start_ahead; // how far from a microtile to prefetch its successor
} Strip;

// All but the irregular kinds have whole vectors, and b in dense panels. The first three are in Elements' order.
typedef enum {
    STRIP_FLOATS,
    STRIP_PAIRS,
    STRIP_QUADS,
    STRIP_IRREGULAR_FLOATS,
    STRIP_IRREGULAR_PAIRS,
    STRIP_IRREGULAR_QUADS,
    STRIP_PACKED,
    STRIP_KINDS
} MicrokernelKind;

typedef void Microkernel(Strip *strip, int64_t microtiles);

// By a microtile's rows less one, and its vectors: 1, 2, 4, 8, or 3 for floats with AVX2 or AVX-512, if the sums fit
// the registers.
#define microkernels ISA(microkernels)
extern Microkernel *const microkernels[TALLEST_MICROTILE][MAX_VECTORS + 1][STRIP_KINDS];
