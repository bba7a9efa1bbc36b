#include "ir/tensor/view.h"

#include <stdlib.h>
#include <string.h>

View view_ordered(const Type *type, Dims order, void *data) {
    View view = {.type = *type, .data = data};
    int64_t stride = 1;
    for (int i = type->rank - 1; i >= 0; i--) {
        int64_t axis = order.count ? order.at[i] : i;
        view.strides[axis] = stride;
        stride *= MAX(type->dims[axis], 1);
    }
    return view;
}

View view_dense(const Type *type, void *data) {
    return view_ordered(type, NO_DIMS, data);
}

Dims view_order(const View *view) {
    Dims order = dims_iota(view->type.rank);
    int places[MAX_RANK], count = 0;
    for (int axis = 0; axis < view->type.rank; axis++)
        if (view->type.dims[axis] > 1 && view->strides[axis] != 0)
            places[count++] = axis;
    for (int i = 1; i < count; i++) {
        int64_t axis = order.at[places[i]];
        int j = i;
        for (; j > 0 && llabs(view->strides[order.at[places[j - 1]]]) < llabs(view->strides[axis]); j--)
            order.at[places[j]] = order.at[places[j - 1]];
        order.at[places[j]] = axis;
    }
    return order;
}

bool view_same_layout(const View *a, const View *b) {
    if (!type_equal(&a->type, &b->type))
        return false;
    for (int axis = 0; axis < a->type.rank; axis++)
        if (a->type.dims[axis] > 1 && a->strides[axis] != b->strides[axis])
            return type_count(&a->type) == 0;
    return true;
}

bool view_is_dense(const View *view) {
    View dense = view_dense(&view->type, NULL);
    return view_same_layout(view, &dense);
}

bool view_reach(const View *view, int64_t *low, int64_t *high) {
    *low = *high = 0;
    if (dims_empty(view->type.dims, view->type.rank))
        return true;
    int64_t size = dtype_size(view->type.dtype);
    *high = size;
    for (int axis = 0; axis < view->type.rank; axis++) {
        int64_t span;
        if (__builtin_mul_overflow(view->strides[axis], (view->type.dims[axis] - 1) * size, &span))
            return false;
        int64_t *end = span < 0 ? low : high;
        if (__builtin_add_overflow(*end, span, end))
            return false;
    }
    return true;
}

int64_t view_narrow(View *view, const Box *box) {
    for (int axis = 0; axis < box->rank; axis++)
        view->type.dims[axis] = MAX(box->end[axis] - box->begin[axis], 0);
    return box_is_empty(box) ? 0 : view_offset(view, box->begin) * dtype_size(view->type.dtype);
}

View view_transposed(const View *view, Dims permutation) {
    View result = *view;
    for (int axis = 0; axis < permutation.count; axis++) {
        result.type.dims[axis] = view->type.dims[permutation.at[axis]];
        result.strides[axis] = view->strides[permutation.at[axis]];
    }
    return result;
}

// Works from the last axis outwards. `run` elements of the old view lie `stride` apart, and new axes are cut from
// that run; when it is too short for one, the next old axis must continue it.
bool view_reshape(View *view, Dims dims) {
    Type type = type_make(view->type.dtype, dims);
    View result = view_dense(&type, view->data);
    int old = view->type.rank - 1;
    int64_t run = 1, stride = 1;
    for (int axis = type_count(&type) ? dims.count - 1 : -1; axis >= 0; axis--) {
        for (; run % dims.at[axis] != 0; old--) {
            if (old < 0)
                return false;
            if (view->type.dims[old] == 1)
                continue;
            if (run == 1)
                stride = view->strides[old];
            else if (view->strides[old] != stride * run)
                return false;
            run *= view->type.dims[old];
        }
        result.strides[axis] = stride;
        stride *= dims.at[axis];
        run /= dims.at[axis];
    }
    *view = result;
    return true;
}

void views_simplify(View *views, int count) {
    Dims order = view_order(&views[0]);
    for (int i = 0; i < count; i++)
        views[i] = view_transposed(&views[i], order);
    int rank = 0;
    for (int axis = 0; axis < order.count; axis++) {
        int64_t size = views[0].type.dims[axis];
        if (size == 1)
            continue;
        bool joins = rank > 0;
        for (int i = 0; i < count && joins; i++)
            joins = views[i].strides[rank - 1] == views[i].strides[axis] * size;
        rank += !joins;
        for (int i = 0; i < count; i++) {
            views[i].type.dims[rank - 1] = joins ? views[i].type.dims[rank - 1] * size : size;
            views[i].strides[rank - 1] = views[i].strides[axis];
        }
    }
    for (int i = 0; i < count; i++) {
        for (int axis = rank; axis < MAX_RANK; axis++)
            views[i].type.dims[axis] = views[i].strides[axis] = rank == 0 && axis == 0;
        views[i].type.rank = MAX(rank, 1);
    }
}

// Rows and columns of a copy, with steps in bytes.
typedef struct {
    int64_t rows, columns, to_row, to_column, from_row, from_column;
} Plane;

// In square blocks, so that a transposition uses whole cache lines at both ends.
static inline __attribute__((always_inline)) void copy_plane(const Plane *p, char *to, const char *from, size_t size) {
    enum { BLOCK = 32 };
    if (p->to_column == (int64_t)size && p->from_column == (int64_t)size) {
        for (int64_t row = 0; row < p->rows; row++)
            memmove(to + row * p->to_row, from + row * p->from_row, p->columns * size);
        return;
    }
    for (int64_t top = 0; top < p->rows; top += BLOCK)
        for (int64_t left = 0; left < p->columns; left += BLOCK)
            for (int64_t row = top; row < MIN(top + BLOCK, p->rows); row++) {
                char *target = to + row * p->to_row;
                const char *source = from + row * p->from_row;
                int64_t right = MIN(left + BLOCK, p->columns), to_step = p->to_column, from_step = p->from_column;
                for (int64_t column = left; column < right; column++)
                    memmove(target + column * to_step, source + column * from_step, size);
            }
}

void view_copy(const View *to, const View *from) {
    if (type_count(&to->type) == 0)
        return;
    View views[] = {*to, *from};
    views_simplify(views, 2);
    int size = dtype_size(to->type.dtype), last = views[0].type.rank - 1;
    Plane plane = {1, views[0].type.dims[last], 0, views[0].strides[last] * size, 0, views[1].strides[last] * size};
    if (last > 0) {
        int rows = last - 1; // the axis along which the source is densest
        for (int axis = 0; axis < last; axis++)
            if (views[1].strides[last] != 1 && views[1].strides[axis] == 1)
                rows = axis;
        plane.rows = views[0].type.dims[rows];
        plane.to_row = views[0].strides[rows] * size;
        plane.from_row = views[1].strides[rows] * size;
        views[0].type.dims[rows] = 1;
    }
    FOR_EACH_INDEX (index, views[0].type.dims, last) {
        char *target = view_at(&views[0], index);
        const char *source = view_at(&views[1], index);
        switch (size) {
        case 1: copy_plane(&plane, target, source, 1); break;
        case 2: copy_plane(&plane, target, source, 2); break;
        case 4: copy_plane(&plane, target, source, 4); break;
        case 8: copy_plane(&plane, target, source, 8); break;
        default: copy_plane(&plane, target, source, 16); break;
        }
    }
}
