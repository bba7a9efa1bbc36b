// How codelets cut their work into parts. None of this affects a result.
#pragma once

#include "backend/codelets/codelet.h"

typedef struct {
    int64_t begin, end;
} Range;

// How many parts to make of `items` that take about `cycles` in all: a few for each thread, so that a slow one can
// be helped, but none so small that handing it over costs more than it saves.
int parts_for(int64_t items, double cycles, int threads);

static inline Range range_of_part(int64_t items, int64_t parts, int64_t part) {
    return parts == 1 ? (Range){0, items} : (Range){items * part / parts, items * (part + 1) / parts};
}

// The parts of `batch` products of [rows, depth] by [depth, columns].
typedef struct {
    int64_t batch, rows, columns;
    int64_t row_grain, column_grain;
    int batch_parts, row_parts, column_parts;
    bool shares_rows; // the batch's members lie side by side in each row, as a convolution's groups do
    bool packs_rows;  // which every part then does again for its columns
} MatmulSplit;

typedef struct {
    Range batch, rows, columns;
} MatmulPart;

// Fills in the numbers of parts, and returns their product.
int split_matmul(MatmulSplit *split, int64_t depth, int threads);
MatmulPart matmul_part(const MatmulSplit *split, int part);

// The coordinates of element number `flat` in row-major order.
void index_of(int64_t flat, const int64_t *dims, int rank, int64_t *index);

// Whether the elements along `axis` (negative: from the end) are adjacent.
static inline bool is_contiguous(const View *view, int axis) {
    axis += axis < 0 ? view->type.rank : 0;
    return view->strides[axis] == 1 || view->type.dims[axis] <= 1 || type_count(&view->type) == 0;
}

// Whether every operand is f32 and, if `rows` is set, has a contiguous last axis.
bool operands_are_floats(const Kernel *kernel, bool rows);
static inline const View *kernel_result(const Kernel *kernel) {
    return &kernel->operands[kernel->op.input_count];
}
