// Each tile is swept through the steps, like a heap whose every call is known. Blocks are linked by address, so that
// free neighbours join at once, and free blocks are also linked by age, so that a buffer goes where the cache is
// still warm. Weights then go above the heap, and unpinned weights level the tiles. Only the sorting is not linear.
#include "backend/program/link.h"

#include "backend/target.h"

#include <stdlib.h>

// Looking only at the newest holes keeps the sweep linear however wide the graph is.
enum { HOLES_CONSIDERED = 64 };

typedef struct Block Block;
struct Block {
    int64_t offset, bytes;
    Block *below, *above;
    GList age; // its link in the heap's holes; `data` is NULL while it is in use
};

typedef struct {
    Block *top;
    GQueue holes; // the most recently freed first
    Block *spare; // room for two blocks a buffer
} Heap;

static int64_t heap_extent(const Heap *heap) {
    return heap->top ? heap->top->offset + heap->top->bytes : 0;
}

static bool is_hole(const Block *block) {
    return block && block->age.data;
}

static void claim_hole(Heap *heap, Block *block) {
    g_queue_unlink(&heap->holes, &block->age);
    block->age.data = NULL;
}

static void add_hole(Heap *heap, Block *block) {
    block->age.data = block;
    g_queue_push_head_link(&heap->holes, &block->age);
}

static Block *insert_above(Heap *heap, Block *below, int64_t bytes) {
    Block *block = heap->spare++;
    *block = (Block){below ? below->offset + below->bytes : 0, bytes, below, below ? below->above : NULL};
    if (below)
        below->above = block;
    *(block->above ? &block->above->below : &heap->top) = block;
    return block;
}

// The newest hole that fits, unless an older one is less than half its size.
static Block *choose_hole(const Heap *heap, int64_t bytes) {
    Block *best = NULL;
    GList *link = heap->holes.head;
    for (int i = 0; link && i < HOLES_CONSIDERED; i++, link = link->next) {
        Block *hole = link->data;
        if (hole->bytes >= bytes && (!best || 2 * hole->bytes <= best->bytes))
            best = hole;
    }
    return best;
}

static Block *heap_allocate(Heap *heap, int64_t bytes) {
    Block *block = choose_hole(heap, bytes);
    if (!block && !is_hole(heap->top))
        return insert_above(heap, heap->top, bytes);
    if (!block)
        block = heap->top;
    claim_hole(heap, block);
    int64_t rest = block->bytes - bytes;
    block->bytes = bytes;
    if (rest > 0)
        add_hole(heap, insert_above(heap, block, rest));
    return block;
}

static void absorb_above(Heap *heap, Block *block) {
    block->bytes += block->above->bytes;
    block->above = block->above->above;
    *(block->above ? &block->above->below : &heap->top) = block;
}

static void heap_release(Heap *heap, Block *block) {
    if (is_hole(block->above)) {
        claim_hole(heap, block->above);
        absorb_above(heap, block);
    }
    if (is_hole(block->below)) {
        block = block->below;
        claim_hole(heap, block);
        absorb_above(heap, block);
    }
    add_hole(heap, block);
}

// Sorting these orders buffers by two keys, and then by their number.
typedef struct {
    int64_t major, minor;
    guint index;
} SortKey;

static int compare_keys(const void *left, const void *right) {
    const SortKey *a = left, *b = right;
    if (a->major != b->major)
        return a->major < b->major ? -1 : 1;
    if (a->minor != b->minor)
        return a->minor < b->minor ? -1 : 1;
    return a->index < b->index ? -1 : a->index > b->index;
}

// Buffers are made in nearly the order of their steps, so insertion is tried first, for as long as it stays linear.
static void sort_keys(SortKey *keys, guint count) {
    enum { MOVES_A_KEY = 8 };
    int64_t moves_left = (int64_t)count * MOVES_A_KEY;
    for (guint i = 1; i < count && moves_left >= 0; i++) {
        SortKey key = keys[i];
        guint at = i;
        for (; at > 0 && compare_keys(&key, &keys[at - 1]) < 0; at--, moves_left--)
            keys[at] = keys[at - 1];
        keys[at] = key;
    }
    if (moves_left < 0)
        qsort(keys, count, sizeof *keys, compare_keys);
}

// Places one tile's buffers, and returns the extent that they take.
static int64_t sweep(const GPtrArray *members, int alignment) {
    guint count = members->len;
    if (count == 0)
        return 0;
    Buffer **buffers = (Buffer **)members->pdata;
    g_autofree SortKey *births = g_new(SortKey, count);
    g_autofree SortKey *deaths = g_new(SortKey, count);
    for (guint i = 0; i < count; i++) {
        births[i] = (SortKey){buffers[i]->first_step, -buffers[i]->bytes, i};
        deaths[i] = (SortKey){buffers[i]->last_step, 0, i};
    }
    sort_keys(births, count);
    sort_keys(deaths, count);

    g_autofree Block *storage = g_new(Block, 2 * (size_t)count);
    g_autofree Block **blocks = g_new0(Block *, count);
    Heap heap = {.spare = storage};
    for (guint born = 0, dead = 0; born < count; born++) {
        while (deaths[dead].major < births[born].major)
            heap_release(&heap, blocks[deaths[dead++].index]);
        guint i = births[born].index;
        blocks[i] = heap_allocate(&heap, round_up(MAX(buffers[i]->bytes, 1), alignment));
        buffers[i]->offset = blocks[i]->offset;
    }
    return heap_extent(&heap);
}

static void stack_on_tile(Buffer *buffer, int64_t *extents, int alignment) {
    buffer->offset = extents[buffer->memory];
    extents[buffer->memory] += round_up(buffer->bytes, alignment);
}

// Each goes on the emptiest tile of the chip that starts at `first_tile`. Those of one step go on different tiles as
// far as they can, since a tile sends them one after another.
static void level_chip(GArray *buffers, int first_tile, int tiles, int alignment, int64_t *extents,
                       const int64_t *reserved) {
    g_autofree SortKey *loads = g_new(SortKey, tiles);
    int taken = tiles, step = -1;
    for (guint i = 0; i < buffers->len; i++) {
        Buffer *buffer = &g_array_index(buffers, Buffer, i);
        if (!buffer->unpinned || buffer->first_step < 0 || buffer->memory / tiles != first_tile / tiles)
            continue;
        if (taken == tiles || buffer->last_step != step) {
            for (int tile = 0; tile < tiles; tile++)
                loads[tile] = (SortKey){extents[first_tile + tile] + reserved[first_tile + tile], 0, first_tile + tile};
            qsort(loads, tiles, sizeof *loads, compare_keys);
            taken = 0;
            step = buffer->last_step;
        }
        buffer->memory = (int32_t)loads[taken++].index;
        stack_on_tile(buffer, extents, alignment);
    }
}

void place_buffers(Program *program, GArray *buffers, const int64_t *reserved) {
    const Device *device = &program->device;
    int tiles = device_tile_count(device);
    int alignment = device->target->alignment;
    int64_t *extents = &g_array_index(program->tile_bytes, int64_t, 0);

    g_autoptr(GPtrArray) by_tile = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    for (int tile = 0; tile < tiles; tile++)
        g_ptr_array_add(by_tile, g_ptr_array_new());
    for (guint i = 0; i < buffers->len; i++) {
        Buffer *buffer = &g_array_index(buffers, Buffer, i);
        if (!buffer->external && buffer->first_step >= 0 && !buffer->lasts)
            g_ptr_array_add(by_tile->pdata[buffer->memory], buffer);
    }
    for (int tile = 0; tile < tiles; tile++)
        extents[tile] = sweep(by_tile->pdata[tile], alignment);

    for (guint i = 0; i < buffers->len; i++) {
        Buffer *buffer = &g_array_index(buffers, Buffer, i);
        if (!buffer->external && buffer->first_step >= 0 && buffer->lasts && !buffer->unpinned)
            stack_on_tile(buffer, extents, alignment);
    }
    for (int chip = 0; chip < device->chips; chip++)
        level_chip(buffers, chip * device->tiles, device->tiles, alignment, extents, reserved);
}
