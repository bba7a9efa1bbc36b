// Strided access to elements that someone else owns.
#pragma once

#include "ir/tensor/type.h"

// ---- A region of a tensor: a half-open range on each axis.

typedef struct {
    int rank;
    int64_t begin[MAX_RANK];
    int64_t end[MAX_RANK];
} Box;

Box box_whole(const Type *type);
Dims box_dims(const Box *box);
int64_t box_count(const Box *box);
bool box_is_empty(const Box *box);
bool box_equal(const Box *a, const Box *b);
bool box_contains(const Box *outer, const Box *inner);
bool box_overlaps(const Box *a, const Box *b);
Box box_intersection(const Box *a, const Box *b); // never has end < begin
Label box_text(const Box *box);                   // "[0:1,8:16]"

// ---- View

typedef struct {
    Type type;
    int64_t strides[MAX_RANK]; // in elements: zero repeats, negative runs backwards
    char *data;                // the element at index 0; NULL where the view only describes a layout
} View;

View view_dense(const Type *type, void *data);
// Dense, with the axes stored in `order`, outermost first.
View view_ordered(const Type *type, Dims order, void *data);
// The axes from the largest stride to the smallest. Axes of one element, and repeated ones, keep their place.
Dims view_order(const View *view);
bool view_is_dense(const View *view);
bool view_same_layout(const View *a, const View *b);
// The bytes that the view touches are [data + *low, data + *high). False if that overflows.
bool view_reach(const View *view, int64_t *low, int64_t *high);

static inline int64_t view_offset(const View *view, const int64_t *index) {
    int64_t offset = 0;
    for (int axis = 0; axis < view->type.rank; axis++)
        offset += index[axis] * view->strides[axis];
    return offset;
}
static inline char *view_at(const View *view, const int64_t *index) {
    return view->data + view_offset(view, index) * dtype_size(view->type.dtype);
}
static inline Scalar view_load(const View *view, const int64_t *index) {
    return scalar_load(view->type.dtype, view_at(view, index));
}
static inline void view_store(const View *view, const int64_t *index, Scalar value) {
    scalar_store(view->type.dtype, view_at(view, index), value);
}

// Narrows a view to a box, and returns how many bytes its first element moved. `data` is left alone.
int64_t view_narrow(View *view, const Box *box);
View view_transposed(const View *view, Dims permutation);
// Gives the view new dimensions over the same row-major sequence; false if no strides can express that.
bool view_reshape(View *view, Dims dims);
// Sorts the axes of same-shaped views by the first one's strides, drops those of one element, and joins those that
// are adjacent in all. The elements still correspond, and the rank is at least 1.
void views_simplify(View *views, int count);
// Copies between views of the same type that do not overlap.
void view_copy(const View *to, const View *from);
