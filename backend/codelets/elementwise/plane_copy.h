// Copies a matrix from one pair of strides to another: the innermost two loops of every move.
#pragma once

#include "backend/codelets/vector.h"

// Steps are in bytes, and elements have 1, 2, 4 or 8.
typedef struct {
    int size;
    int64_t rows, columns;
    int64_t to_row, to_column, from_row, from_column;
} Plane;

#define copy_plane ISA(copy_plane)

// The two must not overlap. They need no alignment, since weights are copied from wherever they lie in a file.
void copy_plane(const Plane *plane, char *to, const char *from);

// Packs `rows` rows of `columns` elements one after another.
INLINE void pack_plane(char *to, const char *from, int size, int64_t rows, int64_t columns, int64_t row_step,
                       int64_t column_step) {
    copy_plane(&(Plane){size, rows, columns, columns * size, size, row_step, column_step}, to, from);
}

INLINE void unpack_plane(char *to, const char *from, int size, int64_t rows, int64_t columns, int64_t row_step,
                         int64_t column_step) {
    copy_plane(&(Plane){size, rows, columns, row_step, column_step, columns * size, size}, to, from);
}
