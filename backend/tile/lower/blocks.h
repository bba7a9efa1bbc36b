// Ways to cut a box into blocks of one shape. The last block on each axis may be smaller.
#pragma once

#include "ir/tensor/view.h"

enum {
    VECTOR_GRAIN = 16,     // elements: the innermost axis is cut at multiples of this
    MIN_BLOCK_BYTES = 128, // less is not worth a tile
};

// The shape of at most `parts` blocks, each contiguous when the axes are stored in `order`.
Dims linear_block(Dims extents, Dims order, int64_t parts);
// The shape of at most `parts` blocks that are about as long on every axis, so that any box overlaps few of them.
Dims compact_block(Dims extents, int inner, int64_t parts);
int64_t block_count(Dims extents, Dims block);
// The blocks, in row-major order: Box. An axis with no elements counts as one block.
GArray *list_blocks(const Box *box, Dims block);

// How many tiles, of `tiles`, are worth giving a share of `bytes`.
static inline int64_t worthwhile_parts(int64_t bytes, int64_t tiles) {
    return CLAMP(bytes / MIN_BLOCK_BYTES, 1, tiles);
}
// The length of a block when an axis is cut into at most `parts`, at multiples of `grain`.
static inline int64_t block_length(int64_t extent, int64_t parts, int64_t grain) {
    return CLAMP(round_up(ceil_div(extent, parts), grain), 1, MAX(extent, 1));
}
