#include "backend/tile/lower/blocks.h"

Dims linear_block(Dims extents, Dims order, int64_t parts) {
    Dims block = extents;
    for (int i = 0; i < order.count && parts > 1; i++) {
        int64_t axis = order.at[i];
        block.at[axis] = block_length(extents.at[axis], parts, i == order.count - 1 ? VECTOR_GRAIN : 1);
        if (block.at[axis] > 1)
            break;
        parts /= MAX(extents.at[axis], 1);
    }
    return block;
}

Dims compact_block(Dims extents, int inner, int64_t parts) {
    Dims block = extents, counts = dims_filled(extents.count, 1);
    if (extents.count > 2 && inner != 0) { // a batch, whose members are seldom wanted together
        block.at[0] = block_length(extents.at[0], parts, 1);
        counts.at[0] = MAX(ceil_div(extents.at[0], block.at[0]), 1);
    }
    for (;;) {
        // The innermost axis counts in grains, which keeps its runs long.
        int longest = -1;
        int64_t most = 1;
        for (int axis = 0; axis < block.count; axis++) {
            int64_t length = axis == inner ? ceil_div(block.at[axis], VECTOR_GRAIN) : block.at[axis];
            if (length > most) {
                most = length;
                longest = axis;
            }
        }
        if (longest < 0)
            return block;
        int64_t others = dims_product(counts) / counts.at[longest];
        int64_t length = block_length(extents.at[longest], MIN(2 * counts.at[longest], parts / others),
                                      longest == inner ? VECTOR_GRAIN : 1);
        if (length >= block.at[longest])
            return block;
        block.at[longest] = length;
        counts.at[longest] = ceil_div(extents.at[longest], length);
    }
}

static Dims counts_of(Dims extents, Dims block) {
    for (int axis = 0; axis < extents.count; axis++)
        extents.at[axis] = extents.at[axis] ? ceil_div(extents.at[axis], block.at[axis]) : 1;
    return extents;
}

int64_t block_count(Dims extents, Dims block) {
    return dims_product(counts_of(extents, block));
}

GArray *list_blocks(const Box *box, Dims block) {
    Dims counts = counts_of(box_dims(box), block);
    GArray *blocks = g_array_sized_new(false, false, sizeof(Box), dims_product(counts));
    FOR_EACH_INDEX (index, counts.at, counts.count) {
        Box part = {box->rank};
        for (int axis = 0; axis < box->rank; axis++) {
            part.begin[axis] = box->begin[axis] + index[axis] * block.at[axis];
            part.end[axis] = MIN(part.begin[axis] + block.at[axis], box->end[axis]);
        }
        g_array_append_val(blocks, part);
    }
    return blocks;
}
