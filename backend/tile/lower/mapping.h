// Where a tensor's elements are: a list of pieces that partition it. Views and concat move nothing; they only give
// the same pieces other coordinates.
#pragma once

#include "backend/program/assembler.h"

enum {
    TILE_OFF_CHIP = -1, // in the host's memory
    TILE_UNPINNED = -2, // on a tile that placement will choose
};

typedef struct {
    Box box;
    int tile;
    BufferId buffer;
    int64_t offset; // in bytes, of the box's first element
    int64_t strides[MAX_RANK];
} Piece;

typedef struct {
    Type type;
    const char *name;
    GArray *pieces; // Piece
    int inner;      // the axis that is innermost in the pieces' memory
    bool constant;  // its pieces are in the program's weight tensors
    bool at_home;   // they are where state lasts, so an op that overwrites them should run there
    GArray *bounds; // a tree of boxes around runs of pieces, built by the first search
} Mapping;

Mapping *mapping_new(const Type *type, const char *name, int inner);
void mapping_free(Mapping *mapping);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Mapping, mapping_free)

// The operand has the box's shape.
void mapping_add(Mapping *mapping, const Box *box, int tile, const Operand *operand);
// Sets `found` to the pieces that overlap the box: const Piece *.
void mapping_find(Mapping *mapping, const Box *box, GPtrArray *found);
// A bit for each axis of several elements along which every piece repeats one.
unsigned mapping_repeats(const Mapping *mapping);
// The elements of a box, counting once those that repeat.
int64_t distinct_elements(const Box *box, unsigned repeats);

static inline Piece *mapping_piece(const Mapping *mapping, guint index) {
    return &g_array_index(mapping->pieces, Piece, index);
}
Piece piece_make(const Box *box, int tile, const Operand *operand);
// A part of a piece, given in the tensor's coordinates.
Operand piece_operand(const Piece *piece, DType dtype, const Box *part);
// Row-major, but with one axis moved last.
static inline Dims order_with_inner(int rank, int inner) {
    return dims_moved_last(dims_iota(rank), inner);
}
static inline int last_axis(const Type *type) {
    return MAX(type->rank - 1, 0);
}

// Each of these returns a new mapping.

Mapping *mapping_copy(const Mapping *mapping);
// Axis i of the result is axis axes[i], or a new axis of one element where that is -1. Those left out have one element.
Mapping *mapping_select_axes(const Mapping *mapping, Dims axes);
// Cuts an axis into runs of `length`, as two axes. If the last run is short, no piece covers the rest of it.
Mapping *mapping_split_axis(const Mapping *mapping, int axis, int64_t length);
Mapping *mapping_slice(const Mapping *mapping, Dims begin, Dims step, Dims dims);
// One of `count` equal slices along an axis.
Mapping *mapping_part(const Mapping *mapping, int axis, int64_t index, int64_t count);
Mapping *mapping_broadcast(const Mapping *mapping, Dims dims);
// NULL if that would break the tensor into more than `most_pieces`.
Mapping *mapping_reshape(const Mapping *mapping, Dims dims, int64_t most_pieces);
Mapping *mapping_concat(Mapping *const *parts, int count, int axis, const Type *type);
