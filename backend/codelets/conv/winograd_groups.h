// What the two forms of a block that keep a group of tiles in registers have in common. Both take the points a row at
// a time, and interpolate along the row before the sums leave the registers.
#pragma once

#include "backend/codelets/conv/winograd.h"

enum {
    GROUP = TILE_GRAIN,
    GROUP_FLOATS = SIDE * GROUP * LANES, // of a row's inputs, for a vector of channels
    HALF_FLOATS = SIDE * 4 * LANES,      // of a tile's sums for a panel, once they are interpolated along the rows
};

typedef struct {
    float *inputs;                            // [SIDE][groups][channels / LANES][SIDE][GROUP][LANES]
    float *halves;                            // [panels][tiles][SIDE][4][LANES]
    float *kept, *negative;                   // weights, evaluated down their columns at p and -p
    int64_t row_stride, panel_stride, floats; // of the inputs, of the halves, and of it all
} WinogradScratch;

// For `panels` at a time, with the weights of `kept_channels`.
INLINE WinogradScratch scratch_for(float *scratch, int64_t tiles, int64_t channels, int panels, int64_t kept_channels) {
    int64_t kept = kept_channels * panels * 3 * PANEL;
    // An odd number of cache lines, so that the six rows do not share cache sets.
    WinogradScratch w = {.row_stride = round_up(tiles, GROUP) * SIDE * round_up(channels, LANES) + 5 * LANES,
                         .panel_stride = round_up(tiles, GROUP) * HALF_FLOATS};
    w.floats = panels * w.panel_stride + 2 * kept + SIDE * w.row_stride;
    if (scratch)
        w.halves = scratch, w.kept = w.halves + panels * w.panel_stride, w.negative = w.kept + kept,
        w.inputs = w.negative + kept;
    return w;
}

static __attribute__((noinline)) void transform_block(const Block *b, const WinogradScratch *w) {
    for (int64_t t = 0; t < b->tile_count; t++) {
        float *to = w->inputs + t / GROUP * GROUP * SIDE * round_up(b->channels, LANES) + t % GROUP * LANES;
        for (int64_t c = 0; c < b->channels; c += LANES, to += GROUP_FLOATS)
            transform_inputs(b, &b->tiles[t], c, to, w->row_stride, GROUP * LANES);
    }
}

static __attribute__((noinline)) void store_tiles(const Block *block, const float *halves, int64_t first, int64_t count,
                                                  int64_t column) {
    const Block b = *block;
    Vec bias = b.bias ? load_some(b.bias + column, b.end_column - column) : splat(0);
    for (int64_t t = first; t < first + count; t++) {
        const WinogradTile *tile = &b.tiles[t];
        for (int j = 0; j < tile->columns; j++) {
            Vec line[SIDE], out[4];
            UNROLL for (int i = 0; i < SIDE; i++) line[i] = load(halves + ((t * SIDE + i) * 4 + j) * LANES);
            transform_output(line, out);
            UNROLL for (int i = 0; i < 4; i++) if (i < tile->rows) store_output(&b, tile, i, j, column, out[i] + bias);
        }
    }
}
