// Brings boxes of a tensor to the tiles that need them. Tiles that need the same box share one send. A weight is
// stored in the very layout that its reader wants: on that reader's tile if it has only one, and otherwise once, in
// slices that placement uses to level the tiles.
#include "backend/tile/lower/mapper.h"

#include <stdlib.h>
#include <string.h>

enum { SLICE_BYTES = 8192, SLICES_A_TILE = 32 }; // slices are smaller where fewer would fill a tile

typedef struct {
    Mapper *m;
    const Feed *feed;
    DType dtype;
    BufferKind kind;
    GPtrArray *found; // the pieces that overlap the box at hand
} Delivery;

Operand allocate_box(Mapper *m, int tile, DType dtype, const Box *box, Dims order, BufferKind kind, const char *name) {
    Type type = type_make(dtype, box_dims(box));
    BufferId buffer = tile == TILE_UNPINNED ? assembler_unpinned_buffer(m->assembler, m->chip, type_bytes(&type), name)
                                            : assembler_buffer(m->assembler, tile, type_bytes(&type), kind, name);
    return (Operand){view_ordered(&type, order, NULL), buffer};
}

static Operand allocate(const Delivery *d, int tile, const Box *box, BufferKind kind) {
    return allocate_box(d->m, tile, d->dtype, box, d->feed->order, kind, d->feed->mapping->name);
}

// Fills a piece from those that were last found.
static void copy_found(const Delivery *d, const Piece *target, CopyFunction copy) {
    for (guint i = 0; i < d->found->len; i++) {
        const Piece *piece = d->found->pdata[i];
        Box part = box_intersection(&piece->box, &target->box);
        Operand from = piece_operand(piece, d->dtype, &part), to = piece_operand(target, d->dtype, &part);
        copy(d->m->assembler, &from, &to);
    }
}

void copy_mapping_by(Mapper *m, Mapping *from, const Mapping *to, CopyFunction copy) {
    g_autoptr(GPtrArray) found = g_ptr_array_new();
    for (guint i = 0; i < to->pieces->len; i++) {
        mapping_find(from, &mapping_piece(to, i)->box, found);
        copy_found(&(Delivery){m, .dtype = to->type.dtype, .found = found}, mapping_piece(to, i), copy);
    }
}

void copy_mapping(Mapper *m, Mapping *from, const Mapping *to) {
    copy_mapping_by(m, from, to, assembler_copy);
}

static bool layout_suits(const Feed *feed, const View *view) {
    if (!feed->any_strides) {
        View dense = view_ordered(&view->type, feed->order, NULL);
        return view_same_layout(view, &dense);
    }
    int64_t inner = feed->order.count ? feed->order.at[feed->order.count - 1] : 0;
    return view->type.rank == 0 || view->type.dims[inner] == 1 || view->strides[inner] == 0 ||
           view->strides[inner] == 1;
}

// Uses the found piece where it lies, if it is the only one and is on the right tile.
static bool use_in_place(const Delivery *d, Need *need) {
    const Piece *piece = d->found->len == 1 ? d->found->pdata[0] : NULL;
    if (!piece || piece->tile != need->tile || !box_contains(&piece->box, &need->box))
        return false;
    need->operand = piece_operand(piece, d->dtype, &need->box);
    if (!layout_suits(d->feed, &need->operand.view))
        return false;
    if (!d->feed->any_strides) // so that equal vertices share a kernel, whatever their unused strides were
        need->operand.view = view_ordered(&need->operand.view.type, d->feed->order, NULL);
    return true;
}

// Vertices on one tile that read the same box read one copy of it.
static bool shares_with_previous(Need **needs, int i) {
    bool shares = i > 0 && needs[i - 1]->tile == needs[i]->tile;
    if (shares)
        needs[i]->operand = needs[i - 1]->operand;
    return shares;
}

// All the needs are for one box.
static void multicast(const Delivery *d, Mapping *source, Need **needs, int count) {
    mapping_find(source, &needs[0]->box, d->found);
    const Need *first = NULL;
    for (int i = 0; i < count; i++) {
        Need *need = needs[i];
        if (shares_with_previous(needs, i) || use_in_place(d, need))
            continue;
        if (!first) {
            need->operand = allocate(d, need->tile, &need->box, d->kind);
            Piece target = piece_make(&need->box, need->tile, &need->operand);
            copy_found(d, &target, assembler_copy);
            first = need;
            continue;
        }
        Assembler *assembler = d->m->assembler;
        need->operand = first->operand;
        need->operand.buffer = assembler_buffer(assembler, need->tile, type_bytes(&first->operand.view.type), d->kind,
                                                d->feed->mapping->name);
        if (d->found->len > 0)
            assembler_add_receiver(assembler, need->operand.buffer);
    }
}

static Operand preload(const Delivery *d, int tile, const Box *box) {
    Operand operand = allocate(d, tile, box, BUFFER_WEIGHT);
    Piece target = piece_make(box, tile, &operand);
    mapping_find(d->feed->mapping, box, d->found);
    copy_found(d, &target, assembler_preload);
    int64_t bytes = type_bytes(&operand.view.type);
    d->m->resident[d->m->chip] += bytes;
    if (tile != TILE_UNPINNED)
        d->m->weight_bytes[tile] += bytes;
    return operand;
}

// Where a block of weights is stored. A large model has very many, so the pieces are worked out again when needed.
typedef struct {
    Key key;
    int tile;             // or TILE_UNPINNED, if it is in slices
    BufferId first_slice; // the others follow it
    uint8_t order[MAX_RANK];
} Home;

static GArray *list_slices(const Delivery *d, const Box *box, Dims order, int tile) {
    int64_t slice_bytes = MIN(SLICE_BYTES, d->m->device->bytes_per_tile / SLICES_A_TILE);
    int64_t parts = tile == TILE_UNPINNED ? ceil_div(box_count(box) * dtype_size(d->dtype), slice_bytes) : 1;
    return list_blocks(box, linear_block(box_dims(box), order, parts));
}

static Home *make_home(const Delivery *d, Key key, const Box *box, int tile) {
    Home *home = g_new(Home, 1);
    *home = (Home){key, tile};
    for (int i = 0; i < box->rank; i++)
        home->order[i] = d->feed->order.at[i];
    g_autoptr(GArray) slices = list_slices(d, box, d->feed->order, tile);
    home->first_slice = preload(d, tile, &g_array_index(slices, Box, 0)).buffer;
    for (guint i = 1; i < slices->len; i++)
        preload(d, tile, &g_array_index(slices, Box, i));
    return home;
}

static Mapping *home_mapping(const Delivery *d, const Home *home, const Box *box) {
    const Mapping *source = d->feed->mapping;
    Mapping *mapping = mapping_new(&source->type, source->name, source->inner);
    Dims order = {box->rank};
    for (int i = 0; i < box->rank; i++)
        order.at[i] = home->order[i];
    g_autoptr(GArray) slices = list_slices(d, box, order, home->tile);
    for (guint i = 0; i < slices->len; i++) {
        const Box *slice = &g_array_index(slices, Box, i);
        Type type = type_make(d->dtype, box_dims(slice));
        mapping_add(mapping, slice, home->tile, &(Operand){view_ordered(&type, order, NULL), home->first_slice + i});
    }
    return mapping;
}

// Names the elements of a box of weights by where they lie in the program's tensors, so that a weight that is read
// again, as in an unrolled recurrence, finds the home that it has.
static Key home_key(const Delivery *d, const Box *box) {
    Key key = {d->m->chip, d->dtype};
    mapping_find(d->feed->mapping, box, d->found);
    for (guint i = 0; i < d->found->len; i++) {
        const Piece *piece = d->found->pdata[i];
        Box part = box_intersection(&piece->box, box);
        int64_t words[2 + 3 * MAX_RANK] = {piece->buffer, piece_operand(piece, d->dtype, &part).offset};
        for (int axis = 0; axis < part.rank; axis++)
            memcpy(&words[2 + 3 * axis], (int64_t[]){part.begin[axis], part.end[axis], piece->strides[axis]},
                   3 * sizeof *words);
        key = key_derive(key, words, (2 + 3 * part.rank) * sizeof *words);
    }
    return key;
}

static void deliver_weights(const Delivery *d, Need **needs, int count) {
    Mapper *m = d->m;
    const Box *box = &needs[0]->box;
    int64_t bytes = box_count(box) * dtype_size(d->dtype);
    int64_t room = m->strategy->resident_bytes * m->device->tiles - m->resident[m->chip];
    if (bytes <= MIN_BLOCK_BYTES && bytes * count <= room) { // a copy for each costs little more than the instructions
        for (int i = 0; i < count; i++)
            if (!shares_with_previous(needs, i))
                needs[i]->operand = preload(d, needs[i]->tile, box);
        return;
    }
    Key key = home_key(d, box);
    Home *home = g_hash_table_lookup(m->homes, &key);
    if (!home && bytes <= room) {
        // A block that would swell one tile far past the others floats too.
        int tile = needs[0]->tile;
        bool floats = tile != needs[count - 1]->tile || m->weight_bytes[tile] + bytes > m->strategy->pinned_bytes;
        home = make_home(d, key, box, floats ? TILE_UNPINNED : tile);
        g_hash_table_add(m->homes, home);
    }
    g_autoptr(Mapping) resident = home ? home_mapping(d, home, box) : NULL;
    multicast(d, resident ? resident : d->feed->mapping, needs, count);
}

// By box, and then by tile.
static int compare_needs(const void *left, const void *right) {
    const Need *a = *(Need *const *)left, *b = *(Need *const *)right;
    for (int axis = 0; axis < a->box.rank; axis++) {
        if (a->box.begin[axis] != b->box.begin[axis])
            return a->box.begin[axis] < b->box.begin[axis] ? -1 : 1;
        if (a->box.end[axis] != b->box.end[axis])
            return a->box.end[axis] < b->box.end[axis] ? -1 : 1;
    }
    return (a->tile > b->tile) - (a->tile < b->tile);
}

// Along an axis that only repeats, one element is fetched.
static void drop_repeats(Need *need, unsigned repeats) {
    for (int axis = 0; axis < need->box.rank; axis++)
        if (repeats >> axis & 1 && need->box.end[axis] > need->box.begin[axis]) {
            need->box.begin[axis] = 0;
            need->box.end[axis] = 1;
        }
}

static void restore_repeats(Need *need, const Box *box, unsigned repeats) {
    need->box = *box;
    for (int axis = 0; axis < box->rank; axis++)
        if (repeats >> axis & 1) {
            need->operand.view.type.dims[axis] = MAX(box->end[axis] - box->begin[axis], 0);
            need->operand.view.strides[axis] = 0;
        }
}

void deliver(Mapper *m, const Feed *feed, Need *needs, int count, BufferKind kind) {
    g_autoptr(GPtrArray) found = g_ptr_array_new();
    Delivery d = {m, feed, feed->mapping->type.dtype, kind, found};
    unsigned repeats = feed->any_strides ? mapping_repeats(feed->mapping) : 0;
    g_autofree Box *asked = g_new(Box, repeats ? count : 0);
    g_autofree Need **sorted = g_new(Need *, count + 1);
    for (int i = 0; i < count; i++) {
        sorted[i] = &needs[i];
        if (repeats) {
            asked[i] = needs[i].box;
            drop_repeats(&needs[i], repeats);
        }
    }
    qsort((void *)sorted, count, sizeof(Need *), compare_needs);
    for (int first = 0, end = 0; first < count; first = end) {
        while (end < count && box_equal(&sorted[first]->box, &sorted[end]->box))
            end++;
        if (feed->mapping->constant && !box_is_empty(&sorted[first]->box))
            deliver_weights(&d, sorted + first, end - first);
        else
            multicast(&d, feed->mapping, sorted + first, end - first);
    }
    for (int i = 0; repeats && i < count; i++)
        restore_repeats(&needs[i], &asked[i], repeats);
}

static int compare_weight_bytes(const void *left, const void *right, void *data) {
    int64_t a = ((const int64_t *)data)[*(const int *)left], b = ((const int64_t *)data)[*(const int *)right];
    return (a > b) - (a < b);
}

void choose_tiles(Mapper *m, int count, bool for_weights, int *tiles) {
    int per_chip = m->device->tiles, listed = for_weights ? per_chip : count;
    g_autofree int *turns = g_new(int, listed + 1);
    for (int i = 0; i < listed; i++)
        turns[i] = m->chip * per_chip + (m->next_tile + i) % per_chip;
    if (for_weights)
        g_qsort_with_data(turns, listed, sizeof *turns, compare_weight_bytes, m->weight_bytes); // stable
    memcpy(tiles, turns, count * sizeof *tiles);
    m->next_tile = (m->next_tile + count) % per_chip;
}

bool is_crowded(const Mapper *m, int tile) {
    enum { TILE_BYTES_A_TASK = 256 }; // a task's state is about an eighth of this
    int64_t mean = m->chip_tasks[tile / m->device->tiles] / m->device->tiles;
    return m->tile_tasks[tile] - mean > m->device->bytes_per_tile / TILE_BYTES_A_TASK;
}
