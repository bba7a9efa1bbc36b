// Pairwise matmuls, after Winograd's inner product of 1968:
//
//     a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1
//
// The last two terms belong to a row and to a column, so they are summed once and not for each result. What is left
// trades one multiply-add for two additions, which pays on a core whose adders are separate from its multipliers.
//
// Adding a to b is accurate only if they are alike in size. So each row is scaled to the size of the weights, and the
// weights must be dense and evenly sized, which is checked when they are compiled.
#pragma once

#include "backend/fused/weight_formats.h"

// A round of 16 steps of k is five pairs, each followed by a plain step, and one more plain step: 11
// multiply-adds and 10 additions. Steps after the last whole round are plain.
enum { PAIRWISE_ROUND = 16, PAIRWISE_PAIRS = 5, PAIRWISE_CHUNK = 768 };

// Pair i is steps 3i and 3i + 1. Every other one uses (a0 - b1)(b0 - a1) instead, which turns the signs of its extra
// terms. Otherwise those would pile up in rows that are all positive, and take precision from the sums.
static inline int pairwise_sign(int pair) {
    return pair % 2 ? -1 : 1;
}

// The depth is cut into chunks of whole rounds, each with its own scales and corrections.
static inline int64_t pairwise_chunks(int64_t depth) {
    return ceil_div(depth, PAIRWISE_CHUNK);
}

static inline int64_t pairwise_chunk_start(int64_t depth, int64_t chunk) {
    return MIN(ceil_div(depth, PAIRWISE_ROUND) * chunk / pairwise_chunks(depth) * PAIRWISE_ROUND, depth);
}

// A product's corrections are the extra terms of its columns, as [chunks][panels * PANEL], and then the mean size of
// its weights.
static inline int64_t correction_count(int64_t columns, int64_t depth) {
    return pairwise_chunks(depth) * round_up(columns, PANEL) + 1;
}

// Gives a matrix a panel at a time, as dense floats that last until the next call.
typedef struct {
    const float *(*read)(void *data, int64_t panel);
    void *data;
} PanelReader;

// Returns false if going pairwise would cost these weights precision.
bool find_corrections(PanelReader panels, int64_t columns, int64_t depth, float *corrections);
