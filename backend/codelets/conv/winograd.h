// Winograd's F(4x4, 3x3): a 4x4 tile of outputs from a 6x6 tile of inputs, in 36 multiplications instead of 144.
//
// Inputs and weights are evaluated as polynomials at 0, +-A, +-B and infinity along both axes. That leaves 36
// independent matrix products over the channels, whose results are interpolated back. Transformed weights would be
// four times the size, and deep layers would wait on memory for them, so they are made as they are used.
//
// winograd.c cuts the work into blocks of tiles. winograd_wide.c or winograd_paired.c does a block where a vector is a
// whole panel, and winograd_narrow.c elsewhere.
#pragma once

#include "backend/codelets/matmul/multiply.h"

// Points on either side of 1 lose half as much precision as the textbook's 1 and 2.
#define A 0.75F
#define B (2 * A)

enum { SIDE = 6, POINTS = SIDE * SIDE, MOST_TILES = 64 };
enum { TILE_GRAIN = LANES == PANEL ? 4 : 1 }; // a block is best a multiple of this many tiles

// One tile of outputs, from channel 0.
typedef struct {
    float *y;
    const float *residual; // or NULL
    int rows, columns;     // under 4 at an edge
    const float *pixels[POINTS];
} WinogradTile;

typedef struct {
    const WinogradTile *tiles;
    int64_t tile_count, channels;
    int64_t ahead;        // how far from an input to prefetch
    const float *weights; // [panels][channels][3][3][PANEL]
    int64_t panel_stride;
    NarrowPanels narrow; // if it has a layout, then in place of the weights; its room holds two panels
    int64_t first_column, end_column;
    const float *bias; // or NULL
    int64_t y_strides[2], residual_strides[2];
    Activation activation;
    float *scratch;
} Block;

#define convolve_block ISA(convolve_block)
#define convolve_block_paired ISA(convolve_block_paired)
#define block_scratch_floats ISA(block_scratch_floats)
#define tiles_per_block ISA(tiles_per_block)

// All of the epilogue but the activation's loop.
void convolve_block(const Block *block);
void convolve_block_paired(const Block *block); // only with 16 lanes
int64_t block_scratch_floats(int64_t tiles, int64_t channels);
int64_t tiles_per_block(int64_t channels, int64_t columns);

// The weights of `panels` panels from a column on, b->panel_stride apart.
INLINE const float *weights_of_panels(const Block *b, int64_t column, int64_t panels) {
    return b->narrow.layout ? unpack_panels(&b->narrow, column / PANEL, panels, 9 * b->channels)
                            : b->weights + column / PANEL * b->panel_stride;
}

// Where they are stored, from some channel on, to prefetch from. After the last column comes the first again.
INLINE const char *stored_weights(const Block *b, int64_t column, int64_t channel) {
    int64_t panel = (column < b->end_column ? column : b->first_column) / PANEL;
    return b->narrow.layout ? stored_panel(&b->narrow, panel) + 9 * channel * b->narrow.row_bytes
                            : (const char *)(b->weights + panel * b->panel_stride + channel * 9 * PANEL);
}

// How many bytes that takes for each channel.
INLINE int64_t stored_channel_bytes(const Block *b) {
    return 9 * (b->narrow.layout ? b->narrow.row_bytes : 4 * PANEL);
}

// Row p holds the coefficients of the product of (x - q) over the other finite points q.
INLINE void transform_input(const Vec *d, Vec *out) {
    Vec even_a = mul_add(splat(-B * B), d[2], d[4]), odd_a = mul_add(splat(-B * B), d[1], d[3]);
    Vec even_b = mul_add(splat(-A * A), d[2], d[4]), odd_b = mul_add(splat(-A * A), d[1], d[3]);
    out[0] = mul_add(splat(A * A * B * B), d[0], mul_add(splat(-A * A - B * B), d[2], d[4]));
    out[1] = mul_add(splat(A), odd_a, even_a);
    out[2] = mul_add(splat(-A), odd_a, even_a);
    out[3] = mul_add(splat(B), odd_b, even_b);
    out[4] = mul_add(splat(-B), odd_b, even_b);
    out[5] = mul_add(splat(A * A * B * B), d[1], mul_add(splat(-A * A - B * B), d[3], d[5]));
}

// Output j sums p^j m[p], each divided by the product of p's distances to the other points.
INLINE void transform_output(const Vec *m, Vec *out) {
    const float a = 1 / (2 * A * A * (A * A - B * B)), b = 1 / (2 * B * B * (B * B - A * A));
    Vec even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
    out[0] = mul_add(splat(a), even_a, mul_add(splat(b), even_b, m[0] * (1 / (A * A * B * B))));
    out[1] = mul_add(splat(a * A), odd_a, odd_b * (b * B));
    out[2] = mul_add(splat(a * A * A), even_a, even_b * (b * B * B));
    out[3] = mul_add(splat(a * A * A * A), odd_a, mul_add(splat(b * B * B * B), odd_b, m[5]));
}

// Transforms a vector of a tile's channels. Point (i, j) goes to to[i * row_stride + j * column_stride].
INLINE void transform_lanes(const WinogradTile *tile, int64_t channel, int64_t lanes, int64_t ahead, float *to,
                            int64_t row_stride, int64_t column_stride) {
    Vec half[SIDE][SIDE], line[SIDE], out[SIDE];
    UNROLL for (int j = 0; j < SIDE; j++) {
        UNROLL for (int i = 0; i < SIDE; i++) {
            line[i] = load_some(tile->pixels[i * SIDE + j] + channel, lanes);
            if (j >= 2)
                __builtin_prefetch(tile->pixels[i * SIDE + j] + channel + ahead);
        }
        transform_input(line, out);
        UNROLL for (int i = 0; i < SIDE; i++) half[i][j] = out[i];
    }
    UNROLL for (int i = 0; i < SIDE; i++, to = opaque(to + row_stride)) {
        transform_input(half[i], out);
        UNROLL for (int j = 0; j < SIDE; j++) store(to + j * column_stride, out[j]);
    }
}

INLINE void transform_inputs(const Block *b, const WinogradTile *tile, int64_t channel, float *to, int64_t row_stride,
                             int64_t column_stride) {
    if (channel + LANES <= b->channels)
        transform_lanes(tile, channel, LANES, b->ahead, to, row_stride, column_stride);
    else
        transform_lanes(tile, channel, b->channels - channel, b->ahead, to, row_stride, column_stride);
}

// Applies the epilogue to a vector of channels of the output at row i and column j of a tile.
INLINE void store_output(const Block *b, const WinogradTile *tile, int64_t i, int64_t j, int64_t channel, Vec value) {
    int64_t lanes = b->end_column - channel;
    if (tile->residual)
        value += load_some(tile->residual + i * b->residual_strides[0] + j * b->residual_strides[1] + channel, lanes);
    store_some(tile->y + i * b->y_strides[0] + j * b->y_strides[1] + channel, clamped(&b->activation, value), lanes);
}
