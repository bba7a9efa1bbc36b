// A block of Winograd's convolution for a core that multiplies two vectors in the time that it loads one. Two panels
// go together, so that each input is used twice; the registers then hold half a row of points for a group of four
// tiles.
#include "backend/codelets/conv/winograd.h"

#if LANES == 16
#include "backend/codelets/conv/winograd_groups.h"
#include "backend/codelets/parts.h"

enum { CHUNK = 64 }; // of channels, so that their evaluated weights stay in the first-level cache

// One row of points, for a chunk. A group's function moves `inputs`, `halves` and `prefetch` on to the next group.
typedef struct {
    const float *inputs;
    float *halves;
    const float *weights; // three coefficients for each channel and panel
    int64_t channel_stride, panel_stride, halves_stride, group_stride, channels;
    bool adds;               // to what earlier chunks left in `halves`
    const char *prefetch[2]; // for each panel
    int64_t prefetch_step;
} Row;

typedef struct {
    int tiles, panels;
} Shape;

#define EACH_PANEL UNROLL for (int v = 0; v < s.panels; v++)
#define EACH_TILE UNROLL for (int t = 0; t < s.tiles; t++)
#define EACH_POINT UNROLL for (int j = 0; j < 3; j++)

INLINE void add_point(Shape s, Vec sums[GROUP][2], const float *inputs, const Vec *weights) {
    EACH_TILE {
        Vec x = splat(inputs[t * LANES]);
        EACH_PANEL sums[t][v] = accumulate(x, weights[v], sums[t][v]);
    }
}

// The first half of a row is the points 0 and +-A, and the second is infinity and +-B.
INLINE void sum_half(Shape s, Row *row, bool second, Vec sums[3][GROUP][2]) {
    EACH_POINT EACH_TILE EACH_PANEL sums[j][t][v] = splat(0);
    const float *inputs = row->inputs, *h = row->weights;
    const char *prefetch = row->prefetch[second];
    int64_t step = row->prefetch_step, channel_stride = row->channel_stride, panel_stride = row->panel_stride;
    Vec point = splat(second ? B : A), square = splat(second ? B * B : A * A);
    for (int64_t left = row->channels; left > 0; left -= LANES, inputs += GROUP_FLOATS - LANES)
        for (const float *end = inputs + MIN(left, LANES); inputs < end;
             inputs++, h += channel_stride, prefetch += step) {
            __builtin_prefetch(prefetch, 0, 2);
            Vec even[2], other[2];
            EACH_PANEL even[v] = load(h + v * panel_stride), other[v] = load(h + v * panel_stride + 2 * PANEL);
            add_point(s, sums[0], inputs + (second ? 5 : 0) * GROUP * LANES, second ? other : even);
            EACH_PANEL {
                even[v] = accumulate(square, other[v], even[v]);
                Vec odd = load(h + v * panel_stride + PANEL);
                other[v] = accumulate(point, odd, even[v]);
                even[v] = deduct(point, odd, even[v]);
            }
            add_point(s, sums[1], inputs + (second ? 3 : 1) * GROUP * LANES, other);
            add_point(s, sums[2], inputs + (second ? 4 : 2) * GROUP * LANES, even);
        }
    row->prefetch[second] = prefetch;
}

INLINE void multiply_group(Shape s, Row *row) {
    Vec sums[3][GROUP][2], first[3][GROUP][2];
    sum_half(s, row, false, sums);
    Vec(*waiting)[GROUP][2] = opaque(first);
    EACH_POINT EACH_TILE EACH_PANEL waiting[j][t][v] = sums[j][t][v];
    sum_half(s, row, true, sums);
    bool adds = row->adds;
    EACH_PANEL {
        float *half = row->halves + v * row->halves_stride;
        EACH_TILE {
            Vec line[SIDE] = {[3] = sums[1][t][v], sums[2][t][v], sums[0][t][v]}, out[4];
            EACH_POINT line[j] = waiting[j][t][v];
            transform_output(line, out);
            if (adds)
                UNROLL for (int j = 0; j < 4; j++) out[j] += load(half + t * HALF_FLOATS + j * LANES);
            UNROLL for (int j = 0; j < 4; j++) store(half + t * HALF_FLOATS + j * LANES, out[j]);
        }
    }
    row->inputs += row->group_stride;
    row->halves += GROUP * HALF_FLOATS;
}

// clang-format off
#define DEFINE(tiles, panels) \
    static void group_##tiles##x##panels(Row *row) { multiply_group((Shape){tiles, panels}, row); }
#define LIST(tiles, panels) [tiles][panels] = group_##tiles##x##panels,
#define FOR_EACH_GROUP(X) X(1, 1) X(2, 1) X(3, 1) X(4, 1) X(1, 2) X(2, 2) X(3, 2) X(4, 2)
// clang-format on

FOR_EACH_GROUP(DEFINE)
static void (*const group_functions[GROUP + 1][3])(Row *row) = {FOR_EACH_GROUP(LIST)};

// Evaluates the weights down their columns at +-A or +-B, into [channels][2][3][PANEL].
INLINE void evaluate_columns(const Block *b, const WinogradScratch *w, const float *weights, int64_t panels,
                             bool second, Row *row) {
    float *kept = w->kept, *negative = w->negative, p = second ? B : A;
    const char *prefetch = row->prefetch[second];
    int64_t step = row->prefetch_step, panel_stride = b->panel_stride;
    for (int64_t c = row->channels; c > 0; c--, weights += 9 * PANEL, kept += 6 * PANEL, negative += 6 * PANEL) {
        UNROLL for (int k = 0; k < 3; k++, prefetch += step) __builtin_prefetch(prefetch, 0, 2);
        for (int64_t v = 0; v < panels; v++)
            UNROLL for (int k = 0; k < 3; k++) {
                const float *g = weights + v * panel_stride + k * PANEL;
                Vec even = mul_add(splat(p * p), load(g + 6 * PANEL), load(g)), odd = load(g + 3 * PANEL);
                store(kept + (3 * v + k) * PANEL, mul_add(splat(p), odd, even));
                store(negative + (3 * v + k) * PANEL, mul_add(splat(-p), odd, even));
            }
    }
    row->prefetch[second] = prefetch;
}

__attribute__((noinline)) static void convolve_chunk(const Block *b, const WinogradScratch *w, int64_t column,
                                                     const float *weights, Range channels) {
    int64_t panels = MIN(2, ceil_div(b->end_column - column, PANEL)), groups = ceil_div(b->tile_count, GROUP);
    bool last = channels.end == b->channels;
    const float *g = weights + channels.begin * 9 * PANEL;
    // Narrow panels are unpacked whole, so the same channels of the next two are fetched.
    int64_t next = last || b->narrow.layout ? column + 2 * PANEL : column;
    int64_t next_channel = b->narrow.layout ? channels.begin : last ? 0 : channels.end;
    // For each channel and panel, a group prefetches once in each row, and an evaluation three times.
    Row row = {.channels = channels.end - channels.begin,
               .halves_stride = w->panel_stride,
               .group_stride = GROUP * SIDE * round_up(b->channels, LANES),
               .adds = channels.begin > 0,
               .prefetch = {stored_weights(b, next, next_channel), stored_weights(b, next + PANEL, next_channel)},
               .prefetch_step = ceil_div(stored_channel_bytes(b), SIDE * groups + 3)};
    for (int i = 0; i < SIDE; i++) {
        bool edge = i == 0 || i == SIDE - 1;
        if (!edge && i % 2)
            evaluate_columns(b, w, g, panels, i > 1, &row);
        row.inputs = w->inputs + i * w->row_stride + channels.begin * GROUP * SIDE;
        row.halves = w->halves + i * 4 * LANES;
        row.weights = edge ? g + (i ? 6 * PANEL : 0) : i % 2 ? w->kept : w->negative;
        row.channel_stride = edge ? 9 * PANEL : 6 * PANEL;
        row.panel_stride = edge ? b->panel_stride : 3 * PANEL;
        for (int64_t first = 0; first < b->tile_count; first += GROUP) {
            int64_t tiles = MIN(GROUP, b->tile_count - first);
            group_functions[tiles][panels](&row);
            for (int64_t v = 0; last && i == SIDE - 1 && v < panels; v++)
                store_tiles(b, w->halves + v * w->panel_stride, first, tiles, column + v * PANEL);
        }
    }
}

void convolve_block_paired(const Block *b) {
    WinogradScratch w = scratch_for(b->scratch, b->tile_count, b->channels, 2, MIN(CHUNK, b->channels));
    transform_block(b, &w);
    for (int64_t column = b->first_column; column < b->end_column; column += 2 * PANEL) {
        const float *weights = weights_of_panels(b, column, MIN(2, ceil_div(b->end_column - column, PANEL)));
        for (int64_t channel = 0; channel < b->channels; channel += CHUNK)
            convolve_chunk(b, &w, column, weights, (Range){channel, MIN(channel + CHUNK, b->channels)});
    }
}

#endif
