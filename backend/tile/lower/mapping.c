// Lists of pieces, and finding those that a box overlaps. Neighbouring pieces are near each other in the list, so a
// tree of bounding boxes over the list, as it stands, is a good index.
#include "backend/tile/lower/mapping.h"

#include <string.h>

Mapping *mapping_new(const Type *type, const char *name, int inner) {
    Mapping *mapping = g_new(Mapping, 1);
    *mapping = (Mapping){*type, name, g_array_new(false, false, sizeof(Piece)), inner};
    return mapping;
}

void mapping_free(Mapping *mapping) {
    if (!mapping)
        return;
    g_array_unref(mapping->pieces);
    g_clear_pointer(&mapping->bounds, g_array_unref);
    g_free(mapping);
}

Piece piece_make(const Box *box, int tile, const Operand *operand) {
    Piece piece = {*box, tile, operand->buffer, operand->offset};
    memcpy(piece.strides, operand->view.strides, sizeof piece.strides);
    return piece;
}

void mapping_add(Mapping *mapping, const Box *box, int tile, const Operand *operand) {
    Piece piece = piece_make(box, tile, operand);
    if (!box_is_empty(box))
        g_array_append_val(mapping->pieces, piece);
}

Operand piece_operand(const Piece *piece, DType dtype, const Box *part) {
    Operand operand; // set field by field: this is hot, and zeroing it first is slow
    int64_t elements = 0;
    for (int axis = 0; axis < part->rank; axis++)
        elements += (part->begin[axis] - piece->box.begin[axis]) * piece->strides[axis];
    for (int axis = 0; axis < MAX_RANK; axis++) {
        operand.view.type.dims[axis] = axis < part->rank ? part->end[axis] - part->begin[axis] : 0;
        operand.view.strides[axis] = axis < part->rank ? piece->strides[axis] : 0;
    }
    operand.view.type.dtype = dtype;
    operand.view.type.rank = part->rank;
    operand.view.data = NULL;
    operand.buffer = piece->buffer;
    operand.offset = piece->offset + elements * dtype_size(dtype);
    return operand;
}

unsigned mapping_repeats(const Mapping *mapping) {
    unsigned repeats = 0;
    for (int axis = 0; axis < mapping->type.rank; axis++) {
        int64_t size = mapping->type.dims[axis];
        bool all = size > 1 && mapping->pieces->len > 0;
        for (guint i = 0; all && i < mapping->pieces->len; i++) {
            const Piece *piece = mapping_piece(mapping, i);
            all = piece->strides[axis] == 0 && piece->box.end[axis] - piece->box.begin[axis] == size;
        }
        repeats |= (unsigned)all << axis;
    }
    return repeats;
}

int64_t distinct_elements(const Box *box, unsigned repeats) {
    Dims dims = box_dims(box);
    for (int axis = 0; axis < dims.count; axis++)
        dims.at[axis] = repeats >> axis & 1 ? MIN(dims.at[axis], 1) : dims.at[axis];
    return dims_product(dims);
}

// The tree's node over pieces [first, end) is numbered by the place where it divides them, which no other shares.
static guint middle_of(guint first, guint end) {
    return first + (end - first) / 2;
}

static const Box *bounds_of(const Mapping *mapping, guint first, guint end) {
    return end - first == 1 ? &mapping_piece(mapping, first)->box
                            : &g_array_index(mapping->bounds, Box, middle_of(first, end));
}

static void build_bounds(Mapping *mapping, guint first, guint end) {
    if (end - first < 2)
        return;
    guint middle = middle_of(first, end);
    build_bounds(mapping, first, middle);
    build_bounds(mapping, middle, end);
    Box box = *bounds_of(mapping, first, middle);
    const Box *other = bounds_of(mapping, middle, end);
    for (int axis = 0; axis < box.rank; axis++) {
        box.begin[axis] = MIN(box.begin[axis], other->begin[axis]);
        box.end[axis] = MAX(box.end[axis], other->end[axis]);
    }
    g_array_index(mapping->bounds, Box, middle) = box;
}

static void search(const Mapping *mapping, const Box *box, guint first, guint end, GPtrArray *found) {
    if (!box_overlaps(bounds_of(mapping, first, end), box))
        return;
    if (end - first == 1) {
        g_ptr_array_add(found, mapping_piece(mapping, first));
        return;
    }
    search(mapping, box, first, middle_of(first, end), found);
    search(mapping, box, middle_of(first, end), end, found);
}

void mapping_find(Mapping *mapping, const Box *box, GPtrArray *found) {
    guint count = mapping->pieces->len;
    g_ptr_array_set_size(found, 0);
    if (count == 0)
        return;
    if (!mapping->bounds) {
        mapping->bounds = g_array_set_size(g_array_new(false, false, sizeof(Box)), count);
        build_bounds(mapping, 0, count);
    }
    search(mapping, box, 0, count, found);
}
