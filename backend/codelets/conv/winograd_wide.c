// A block of Winograd's convolution, a row of points at a time. The sums of six points for a group of four tiles stay
// in registers over all the channels, and the weights are evaluated along the row in registers too.
//
// That is nearly free. With coefficient k scaled by A^k, the points are 0, +-1, +-2 and infinity, which take little but
// additions.
#include "backend/codelets/conv/winograd.h"

#if LANES == 16
#include "backend/codelets/conv/winograd_groups.h"

// Where a group's three coefficients for a channel come from. The first group works them out for the others.
typedef enum {
    KEPT,
    EDGE, // a row of the weights, at 0 or infinity
    PAIR, // all three rows, evaluated at p; it also leaves them for the next row of points, at -p
    SOURCES
} Source;

// One row of points, for one panel. A group's function moves `inputs`, `halves` and `prefetch` on to the next group.
typedef struct {
    const float *inputs;    // [groups][channels / LANES][SIDE][GROUP][LANES]
    float *halves;          // the sums, interpolated along the row: [tiles][SIDE][4][LANES]
    const float *weights;   // [channels][3][3][PANEL]
    float *kept, *negative; // [channels][3][PANEL]
    int64_t kept_stride;    // 0 if no other group will read them
    int64_t channels;
    const float (*factors)[3]; // of the weights: [k][row]
    const char *prefetch;
    int64_t prefetch_step;
} Row;

#define EACH_COEFFICIENT UNROLL for (int k = 0; k < 3; k++)
#define EACH_TILE UNROLL for (int t = 0; t < tiles; t++)

INLINE void evaluate_columns(const float *g, const float (*factors)[3], Source source, float *negative, Vec *h) {
    EACH_COEFFICIENT {
        Vec top = k == 0 ? load(g) : times_number(&factors[k][0], load(g + k * PANEL));
        if (source == EDGE) {
            h[k] = top;
            continue;
        }
        Vec even = accumulate_number(&factors[k][2], load(g + (6 + k) * PANEL), top);
        Vec odd = times_number(&factors[k][1], load(g + (3 + k) * PANEL));
        store(negative + k * PANEL, even - odd);
        h[k] = even + odd;
    }
}

INLINE void add_point(Vec sums[][SIDE], int tiles, const float *inputs, int j, Vec weights) {
    EACH_TILE sums[t][j] = accumulate_number(inputs + (j * GROUP + t) * LANES, weights, sums[t][j]);
}

INLINE void add_channel(Vec sums[][SIDE], int tiles, const float *inputs, const Vec *h) {
    add_point(sums, tiles, inputs, 0, h[0]);
    add_point(sums, tiles, inputs, 5, h[2]);
    Vec even = h[0] + h[2];
    add_point(sums, tiles, inputs, 1, even + h[1]);
    add_point(sums, tiles, inputs, 2, even - h[1]);
    even = mul_add(splat(4), h[2], h[0]);
    Vec odd = h[1] + h[1];
    add_point(sums, tiles, inputs, 3, even + odd);
    add_point(sums, tiles, inputs, 4, even - odd);
}

INLINE void multiply_group(Row *row, int tiles, Source source) {
    Vec sums[GROUP][SIDE];
    EACH_TILE UNROLL for (int j = 0; j < SIDE; j++) sums[t][j] = splat(0);
    const float *inputs = row->inputs, *g = row->weights, (*factors)[3] = row->factors;
    float *kept = row->kept, *negative = row->negative;
    const char *prefetch = row->prefetch;
    int64_t step = row->prefetch_step, kept_stride = source == KEPT ? 3 * PANEL : row->kept_stride;
    for (int64_t left = row->channels; left > 0; inputs += GROUP_FLOATS - MIN(left, LANES), left -= LANES)
        for (const float *end = inputs + MIN(left, LANES); inputs < end;
             inputs++, kept += kept_stride, prefetch += step) {
            __builtin_prefetch(prefetch, 0, 2);
            __builtin_prefetch(prefetch + 64, 0, 2);
            Vec h[3];
            if (source == KEPT) {
                EACH_COEFFICIENT h[k] = load(kept + k * PANEL);
            } else {
                evaluate_columns(g, factors, source, negative, h);
                EACH_COEFFICIENT store(kept + k * PANEL, h[k]);
                g += 9 * PANEL, negative += 3 * PANEL;
            }
            add_channel(sums, tiles, inputs, h);
        }
    EACH_TILE {
        Vec out[4];
        sums[t][5] *= 1 / (A * A);
        transform_output(sums[t], out);
        UNROLL for (int j = 0; j < 4; j++) store(row->halves + t * HALF_FLOATS + j * LANES, out[j]);
    }
    row->inputs = inputs;
    row->halves += GROUP * HALF_FLOATS;
    row->prefetch = prefetch;
}

// clang-format off
#define DEFINE(tiles, source) static void group_##tiles##_##source(Row *row) { multiply_group(row, tiles, source); }
#define LIST(tiles, source) [tiles][source] = group_##tiles##_##source,
#define FOR_EACH_SOURCE(X, tiles) X(tiles, KEPT) X(tiles, EDGE) X(tiles, PAIR)
#define FOR_EACH_GROUP(X) FOR_EACH_SOURCE(X, 1) FOR_EACH_SOURCE(X, 2) FOR_EACH_SOURCE(X, 3) FOR_EACH_SOURCE(X, 4)
// clang-format on

FOR_EACH_GROUP(DEFINE)
static void (*const group_functions[GROUP + 1][SOURCES])(Row *row) = {FOR_EACH_GROUP(LIST)};

#define FACTORS(p)                                          \
    {                                                       \
        {1, (p), (p) * (p)}, {A, A * (p), A * (p) * (p)}, { \
            A *A, A *A *(p), A *A *(p) * (p)                \
        }                                                   \
    }

static void convolve_panel(const Block *b, const WinogradScratch *w, int64_t column) {
    static const float factors[][3][3] = {FACTORS(A), FACTORS(B)};
    static const Source sources[SIDE] = {EDGE, PAIR, KEPT, PAIR, KEPT, EDGE};
    const float *g = weights_of_panels(b, column, 1);
    int64_t groups = ceil_div(b->tile_count, GROUP);
    Row row = {.negative = w->negative,
               .kept_stride = groups > 1 ? 3 * PANEL : 0,
               .channels = b->channels,
               .prefetch = stored_weights(b, column + PANEL, 0),
               .prefetch_step = ceil_div(stored_channel_bytes(b), SIDE * groups)};
    for (int i = 0; i < SIDE; i++) {
        row.inputs = w->inputs + i * w->row_stride;
        row.halves = w->halves + i * 4 * LANES;
        row.weights = i == SIDE - 1 ? g + 6 * PANEL : g;
        row.kept = sources[i] == KEPT ? w->negative : w->kept;
        row.factors = factors[i > 2];
        for (int64_t first = 0; first < b->tile_count; first += GROUP) {
            int64_t tiles = MIN(GROUP, b->tile_count - first);
            group_functions[tiles][first ? KEPT : sources[i]](&row);
            if (i == SIDE - 1)
                store_tiles(b, w->halves, first, tiles, column);
        }
    }
}

void convolve_block(const Block *b) {
    WinogradScratch w = scratch_for(b->scratch, b->tile_count, b->channels, 1, b->channels);
    transform_block(b, &w);
    for (int64_t column = b->first_column; column < b->end_column; column += PANEL)
        convolve_panel(b, &w, column);
}

int64_t block_scratch_floats(int64_t tiles, int64_t channels) {
    return scratch_for(NULL, tiles, channels, 2, channels).floats; // enough for the paired form too
}

// The transformed inputs should stay in the second-level cache, but each block evaluates the weights again.
int64_t tiles_per_block(int64_t channels, G_GNUC_UNUSED int64_t columns) {
    enum { BLOCK_INPUTS = 100 << 10 };
    return CLAMP(BLOCK_INPUTS / (POINTS * channels) / GROUP * GROUP, 4 * GROUP, MOST_TILES);
}

#endif
