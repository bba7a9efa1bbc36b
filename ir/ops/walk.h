// The loops that the reference evaluations share: a walk over several strided operands at once, and the work on one
// row of it. Offsets and steps are in bytes.
#pragma once

#include "ir/ops/scalar_ops.h"
#include "ir/tensor/view.h"

enum {
    WALK_LANES = 3, // operands that one walk can carry
    CHUNK = 256,    // elements of a row that are widened at a time, on the stack
};

typedef struct {
    int64_t count;
    int64_t step[WALK_LANES];
} Axis;

// Nested loops, outermost first. A zeroed walk visits one element.
typedef struct {
    int rank;
    bool empty;
    Axis axes[MAX_RANK];
} Walk;

typedef struct {
    bool more;
    int64_t offset[WALK_LANES];
    int64_t index[MAX_RANK];
} Cursor;

// Adds an innermost loop. It is joined to the one outside it where that leaves the order of visits unchanged.
void walk_add(Walk *walk, Axis axis);
// Removes the innermost loop, for the caller to run.
Axis walk_take_row(Walk *walk);

static inline Cursor walk_start(const Walk *walk) {
    return (Cursor){.more = !walk->empty};
}

static inline void walk_next(const Walk *walk, Cursor *at) {
    for (int level = walk->rank - 1; level >= 0; level--) {
        const Axis *axis = &walk->axes[level];
        bool wraps = ++at->index[level] == axis->count;
        for (int lane = 0; lane < WALK_LANES; lane++)
            at->offset[lane] += axis->step[lane] * (wraps ? 1 - axis->count : 1);
        if (!wraps)
            return;
        at->index[level] = 0;
    }
    at->more = false;
}

// A view's strides in bytes. Those that no index ever multiplies are zero, whatever the view says.
Dims view_steps(const View *view);
// The sum of index[axis] * steps[axis] over the first `rank` axes.
int64_t steps_offset(const Dims *steps, const int64_t *index, int rank);
// Visits the start of each line along `axis`, with x in lane 0 and y in lane 1.
Walk walk_lines(const View *x, const View *y, int axis);
// The elements in a box.
View view_part(const View *view, const Box *box);
// Sets every element to the bytes of `element`, or to zero bits if that is NULL.
void view_fill(const View *view, const void *element);

typedef struct {
    DType dtype;
    char *data;
    int64_t step;
} Row;

static inline Row row_from(Row row, int64_t first) {
    row.data += first * row.step;
    return row;
}

void row_load(Row row, int64_t count, Scalar *values);
void row_store(Row row, int64_t count, const Scalar *values);
void row_copy(Row to, Row from, int64_t count);
void row_clear(Row row, int64_t count); // to zero bits
// sums[i] += factor * row[i]. Integers wrap, here and in walk_dot.
void row_add_scaled(Row row, int64_t count, Scalar factor, Scalar *sums);

// Negative, zero or positive as x is below, equal to or above y. NaN counts as the largest.
int scalar_order(DType dtype, Scalar x, Scalar y);
// Combines two numbers by an operation that cannot fail: ADD, MUL, MAX, MIN, AND or OR.
Scalar scalar_combine(ScalarOp op, DType dtype, Scalar x, Scalar y);
// These two visit every element of `row` at every position of `outer`, with x in lane 0 and y in lane 1.
Scalar walk_fold(const Walk *outer, Axis row, ScalarOp op, DType dtype, char *x);
Scalar walk_dot(const Walk *outer, Axis row, DType dtype, const char *x, const char *y);

// Elements may be unaligned.
static inline float load_f32(const char *element) {
    float value;
    memcpy(&value, element, sizeof value);
    return value;
}
static inline void store_f32(char *element, float value) {
    memcpy(element, &value, sizeof value);
}
