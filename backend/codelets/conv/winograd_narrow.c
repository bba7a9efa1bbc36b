// A block of Winograd's convolution, point by point. A few channels of the weights at a time are transformed into the
// first-level cache, just before they are used.
#include "backend/codelets/conv/winograd.h"

#if LANES < 16

enum {
    CHUNK = 32, // channels
    VECTORS = MICROTILE_COLUMNS / LANES,
};

// Scratch, for `tiles` tiles. Each point's matrix is padded by a cache line so that the 36 do not share cache sets.
typedef struct {
    int64_t tiles;
    float *evaluated, *rows; // weights, wholly and half transformed
    float *sums;             // [POINTS][tiles][PANEL]
    float *inputs;           // [channels / CHUNK][POINTS][tiles][CHUNK]
    int64_t sums_stride, inputs_stride, floats;
} WinogradScratch;

static WinogradScratch scratch_for(float *scratch, int64_t tiles, int64_t channels) {
    WinogradScratch w = {tiles, .sums_stride = (tiles * PANEL) | PANEL, .inputs_stride = tiles * CHUNK + PANEL};
    int64_t sums = (int64_t)(1 + SIDE) * CHUNK * PANEL, inputs = sums + POINTS * w.sums_stride;
    w.floats = inputs + ceil_div(channels, CHUNK) * POINTS * w.inputs_stride;
    if (scratch) {
        w.evaluated = scratch;
        w.rows = scratch + (int64_t)CHUNK * PANEL;
        w.sums = scratch + sums;
        w.inputs = scratch + inputs;
    }
    return w;
}

// Weights for a chunk of channels, as three coefficients PANEL apart for each channel.
typedef struct {
    const float *start;
    int64_t channel_stride;
} Weights;

// Evaluates the 3x3 weights down their columns at p and -p, into [depth][2][3][PANEL].
static void transform_weight_rows(float *to, const Weights *g, int64_t depth, float p) {
    const float *from = g->start;
    for (int64_t k = 0; k < depth; k++, from += 9 * PANEL, to += 6 * PANEL)
        UNROLL for (int i = 0; i < 3 * PANEL; i += LANES) {
            Vec even = mul_add(splat(p * p), load(from + 6 * PANEL + i), load(from + i)),
                odd = load(from + 3 * PANEL + i) * p;
            store(to + i, even + odd);
            store(to + 3 * PANEL + i, even - odd);
        }
}

// The products of one chunk of channels at one point.
typedef struct {
    float *sums;
    const float *inputs;
    Weights weights;
    float point;      // where the first tiles evaluate the weights along their rows
    float *evaluated; // where they leave that for the other tiles: [CHUNK][PANEL]
    int64_t depth;
    bool first;
    const char *prefetch;
    int64_t prefetch_step;
} PointMatmul;

INLINE void multiply_step(Vec sums[][VECTORS], const float *a, const float *b, Vec point, float *evaluated, int rows,
                          bool evaluates) {
    Vec weights[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++) {
        const float *t = b + v * LANES;
        weights[v] =
            evaluates ? mul_add(mul_add(load(t + 2 * PANEL), point, load(t + PANEL)), point, load(t)) : load(t);
        if (evaluates)
            store(evaluated + v * LANES, weights[v]);
    }
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < VECTORS; v++) sums[r][v] =
        accumulate(splat(a[r * CHUNK]), weights[v], sums[r][v]);
}

INLINE void multiply_tiles(PointMatmul *p, int64_t count, int rows, bool evaluates) {
    const char *prefetch = p->prefetch;
    int64_t step = p->weights.channel_stride;
    for (; count > 0; count--, p->sums += (int64_t)rows * PANEL, p->inputs += (int64_t)rows * CHUNK)
        for (int column = 0; column < PANEL; column += VECTORS * LANES) {
            Vec sums[MICROTILE_ROWS][VECTORS], point = splat(p->point);
            float *c = p->sums + column, *evaluated = p->evaluated + column;
            UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < VECTORS; v++) sums[r][v] =
                p->first ? splat(0) : load(c + r * PANEL + v * LANES);
            const float *a = p->inputs, *b = p->weights.start + column;
            for (const float *end = a + p->depth; a < end; prefetch += p->prefetch_step) {
                __builtin_prefetch(prefetch, 0, 2);
                UNROLL for (int u = 0; u < 4; u++, a++, b += step, evaluated += PANEL)
                    multiply_step(sums, a, b, point, evaluated, rows, evaluates);
            }
            UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < VECTORS; v++)
                store(c + r * PANEL + v * LANES, sums[r][v]);
        }
    p->prefetch = prefetch;
}

typedef void TileFunction(PointMatmul *p, int64_t count);

#define DEFINE_TILES(rows)                                         \
    static void plain_##rows(PointMatmul *p, int64_t count) {      \
        multiply_tiles(p, count, rows, false);                     \
    }                                                              \
    static void evaluating_##rows(PointMatmul *p, int64_t count) { \
        multiply_tiles(p, count, rows, true);                      \
    }
#define LIST_TILES(rows) [rows] = {plain_##rows, evaluating_##rows},
#define FOR_EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6)

FOR_EACH_HEIGHT(DEFINE_TILES)
static TileFunction *const tile_functions[][2] = {FOR_EACH_HEIGHT(LIST_TILES)};

// The tiles of a block, in even groups that fit the registers: `low` tiles each, and one more in `tall` of them.
typedef struct {
    int64_t count, low, tall;
} Groups;

// The six points of one row. At 0 and infinity the weights are a coefficient as it stands.
static void multiply_row(PointMatmul *p, const WinogradScratch *w, const Groups *groups, const float *inputs, int row,
                         Weights weights) {
    static const float points[] = {0, A, -A, B, -B, 0};
    for (int j = 0; j < SIDE; j++) {
        bool evaluates = j > 0 && j < SIDE - 1;
        p->sums = w->sums + (row * SIDE + j) * w->sums_stride;
        p->inputs = inputs + (row * SIDE + j) * w->inputs_stride;
        p->weights = weights;
        p->weights.start += j == SIDE - 1 ? 2 * PANEL : 0;
        p->point = points[j];
        tile_functions[groups->low][evaluates](p, 1);
        if (evaluates)
            p->weights = (Weights){p->evaluated, PANEL};
        if (groups->tall > 0)
            tile_functions[groups->low + 1][false](p, groups->tall);
        if (groups->count > groups->tall + 1)
            tile_functions[groups->low][false](p, groups->count - groups->tall - 1);
    }
}

// Fills w->sums for one panel of output channels.
static void multiply_points(const Block *b, const WinogradScratch *w, int64_t column) {
    int64_t channels = b->channels;
    Groups groups = {ceil_div(w->tiles, MICROTILE_ROWS)};
    groups.low = w->tiles / groups.count;
    groups.tall = w->tiles % groups.count;
    for (int64_t c = 0; c < channels; c += CHUNK) {
        // Each group of tiles makes as many prefetches as the next chunk's weights have cache lines.
        PointMatmul p = {.evaluated = w->evaluated,
                         .depth = MIN(CHUNK, channels - c),
                         .first = c == 0,
                         .prefetch_step = ceil_div(stored_channel_bytes(b) / 9, groups.count)};
        p.prefetch = stored_weights(b, column, c + p.depth);
        NarrowPanels chunk = b->narrow;
        chunk.first_row = 9 * c;
        Weights g = {chunk.layout ? unpack_panels(&chunk, column / PANEL, 1, 9 * p.depth)
                                  : b->weights + column / PANEL * b->panel_stride + c * 9 * PANEL,
                     9 * PANEL};
        const float *inputs = w->inputs + c / CHUNK * POINTS * w->inputs_stride;
        multiply_row(&p, w, &groups, inputs, 0, g);
        for (int row = 1; row < SIDE - 1; row++) {
            if (row % 2)
                transform_weight_rows(w->rows, &g, p.depth, row == 1 ? A : B);
            multiply_row(&p, w, &groups, inputs, row, (Weights){w->rows + (row % 2 ? 0 : 3 * PANEL), 6 * PANEL});
        }
        multiply_row(&p, w, &groups, inputs, SIDE - 1, (Weights){g.start + 6 * PANEL, g.channel_stride});
    }
}

INLINE void prefetch_output(const Block *b, const WinogradTile *tile, int64_t i, int64_t j, int64_t channel) {
    if (tile->residual)
        __builtin_prefetch(tile->residual + i * b->residual_strides[0] + j * b->residual_strides[1] + channel);
    __builtin_prefetch(tile->y + i * b->y_strides[0] + j * b->y_strides[1] + channel, 1);
}

static void store_tile(const Block *block, const WinogradScratch *w, int64_t index, int64_t column) {
    const Block b = *block;
    const WinogradTile *tile = &b.tiles[index];
    for (int64_t v = 0; v < MIN(PANEL, b.end_column - column); v += LANES) {
        const float *sums = w->sums + index * PANEL + v;
        Vec half[4][SIDE], line[SIDE], out[4];
        for (int j = 0; j < SIDE; j++) {
            UNROLL for (int i = 0; i < SIDE; i++) line[i] = load(sums + (i * SIDE + j) * w->sums_stride);
            transform_output(line, out);
            UNROLL for (int i = 0; i < 4; i++) half[i][j] = out[i];
        }
        Vec bias = b.bias ? load_some(b.bias + column + v, b.end_column - column - v) : splat(0);
        for (int64_t i = 0; i < tile->rows; i++) {
            transform_output(half[i], out);
            UNROLL for (int j = 0; j < 4; j++) if (j < tile->columns) {
                if (v == 0)
                    prefetch_output(&b, tile, i, j + 8, column);
                store_output(&b, tile, i, j, column + v, out[j] + bias);
            }
        }
    }
}

void convolve_block(const Block *b) {
    WinogradScratch w = scratch_for(b->scratch, b->tile_count, b->channels);
    for (int64_t tile = 0; tile < w.tiles; tile++)
        for (int64_t c = 0; c < b->channels; c += LANES)
            transform_inputs(b, &b->tiles[tile], c,
                             w.inputs + c / CHUNK * POINTS * w.inputs_stride + tile * CHUNK + c % CHUNK,
                             SIDE * w.inputs_stride, w.inputs_stride);
    for (int64_t column = b->first_column; column < b->end_column; column += PANEL) {
        multiply_points(b, &w, column);
        for (int64_t tile = 0; tile < w.tiles; tile++)
            store_tile(b, &w, tile, column);
    }
}

int64_t block_scratch_floats(int64_t tiles, int64_t channels) {
    return scratch_for(NULL, tiles, channels).floats + POINTS * PANEL;
}

// Few keep the transformed inputs in the cache; many make large weights go by less often.
int64_t tiles_per_block(int64_t channels, int64_t columns) {
    return channels * columns <= 64 * 64 ? 24 : 60;
}

#endif
