// A pairwise sum is rounded as if every weight had the mean size. That harms a result which owes its precision to tiny
// or zero weights, as with a filter bank or a permutation, and one whose weights are huge. The limits here hold the
// loss in any column to about five bits; trained weights mostly lose one.
#include "backend/fused/pairwise.h"

#include <math.h>

enum {
    NEGLIGIBLE = 256,     // a weight is that if it is this many times under the mean,
    NEGLIGIBLE_SHARE = 8, // and one in this many may be, in each row and column
    LARGEST = 32,         // times the mean, for a column's root mean square
};

#define EACH_COLUMN for (int j = 0; j < PANEL; j++)

// Of a sample, since only its order of magnitude matters.
static float mean_size(PanelReader panels, int64_t columns, int64_t depth) {
    enum { PANELS = 8, ROWS = 128 };
    double sum = 0;
    int64_t count = 0;
    for (int64_t i = 0, whole = columns / PANEL; i < whole; i += whole / PANELS | 1) {
        const float *panel = panels.read(panels.data, i);
        for (int64_t row = 0; row < depth; row += depth / ROWS | 1, count += PANEL)
            EACH_COLUMN sum += fabsf(panel[row * PANEL + j]);
    }
    return (float)(sum / (double)count);
}

// Counts each row's negligible weights in `by_row`, which is laid out like the panel.
static bool columns_are_even(const float *restrict panel, int64_t columns, int64_t depth, float size,
                             int32_t *restrict by_row) {
    int32_t negligible[PANEL] = {0};
    float squares[PANEL] = {0};
    for (int64_t k = 0; k < depth * PANEL; k += PANEL)
        EACH_COLUMN {
            int32_t is_negligible = fabsf(panel[k + j]) < size / NEGLIGIBLE;
            negligible[j] += is_negligible;
            by_row[k + j] += is_negligible;
            squares[j] += panel[k + j] * panel[k + j];
        }
    for (int64_t j = 0; j < MIN(columns, PANEL); j++)
        if (negligible[j] > depth / NEGLIGIBLE_SHARE || !(squares[j] <= (float)depth * LARGEST * size * LARGEST * size))
            return false;
    return true;
}

// Returns false if the terms are so large that they would swamp the sums, as where two huge weights form a pair.
static bool sum_extra_terms(const float *restrict rows, int64_t depth, float size, float *restrict sums) {
    float sizes[PANEL] = {0};
    EACH_COLUMN sums[j] = 0;
    for (int64_t round = 0; round < depth / PAIRWISE_ROUND; round++)
        for (int pair = 0; pair < PAIRWISE_PAIRS; pair++) {
            const float *b = rows + (round * PAIRWISE_ROUND + 3 * pair) * PANEL, sign = (float)pairwise_sign(pair);
            EACH_COLUMN {
                sums[j] += sign * b[j] * b[PANEL + j];
                sizes[j] += fabsf(b[j] * b[PANEL + j]);
            }
        }
    bool modest = true;
    EACH_COLUMN modest &= sizes[j] <= (float)depth * LARGEST * size * LARGEST * size / 4;
    return modest;
}

bool find_corrections(PanelReader panels, int64_t columns, int64_t depth, float *corrections) {
    int64_t width = round_up(columns, PANEL), chunks = pairwise_chunks(depth);
    float size = corrections[chunks * width] = mean_size(panels, columns, depth);
    if (!(size > 0x1p-30F && size < 0x1p30F))
        return false;
    g_autofree int32_t *by_row = g_new0(int32_t, depth * PANEL);
    for (int64_t column = 0; column < columns; column += PANEL) {
        const float *panel = panels.read(panels.data, column / PANEL);
        if (!columns_are_even(panel, columns - column, depth, size, by_row))
            return false;
        for (int64_t chunk = 0; chunk < chunks; chunk++) {
            int64_t first = pairwise_chunk_start(depth, chunk), end = pairwise_chunk_start(depth, chunk + 1);
            if (!sum_extra_terms(panel + first * PANEL, end - first, size, corrections + chunk * width + column))
                return false;
        }
    }
    for (int64_t k = 0; k < depth; k++) {
        int64_t negligible = columns - width; // less the zeros that fill up the last panel
        EACH_COLUMN negligible += by_row[k * PANEL + j];
        if (negligible > columns / NEGLIGIBLE_SHARE)
            return false;
    }
    return true;
}
