#include "ir/tensor/view.h"

#include <inttypes.h>
#include <string.h>

Box box_whole(const Type *type) {
    Box box = {type->rank};
    memcpy(box.end, type->dims, type->rank * sizeof *box.end);
    return box;
}

Dims box_dims(const Box *box) {
    Dims dims = {box->rank};
    for (int axis = 0; axis < box->rank; axis++)
        dims.at[axis] = MAX(box->end[axis] - box->begin[axis], 0);
    return dims;
}

int64_t box_count(const Box *box) {
    return dims_product(box_dims(box));
}

bool box_is_empty(const Box *box) {
    for (int axis = 0; axis < box->rank; axis++)
        if (box->end[axis] <= box->begin[axis])
            return true;
    return false;
}

bool box_equal(const Box *a, const Box *b) {
    size_t size = a->rank * sizeof *a->begin;
    return a->rank == b->rank && memcmp(a->begin, b->begin, size) == 0 && memcmp(a->end, b->end, size) == 0;
}

bool box_contains(const Box *outer, const Box *inner) {
    for (int axis = 0; axis < outer->rank; axis++)
        if (inner->begin[axis] < outer->begin[axis] || inner->end[axis] > outer->end[axis])
            return box_is_empty(inner);
    return true;
}

bool box_overlaps(const Box *a, const Box *b) {
    for (int axis = 0; axis < a->rank; axis++)
        if (MAX(a->begin[axis], b->begin[axis]) >= MIN(a->end[axis], b->end[axis]))
            return false;
    return true;
}

Box box_intersection(const Box *a, const Box *b) {
    Box box = {a->rank};
    for (int axis = 0; axis < a->rank; axis++) {
        box.begin[axis] = MAX(a->begin[axis], b->begin[axis]);
        box.end[axis] = MAX(MIN(a->end[axis], b->end[axis]), box.begin[axis]);
    }
    return box;
}

Label box_text(const Box *box) {
    Label label = {"["};
    for (int axis = 0; axis < box->rank; axis++) {
        size_t length = strlen(label.text);
        g_snprintf(label.text + length, sizeof label.text - length, "%s%" PRId64 ":%" PRId64, axis ? "," : "",
                   box->begin[axis], box->end[axis]);
    }
    g_strlcat(label.text, "]", sizeof label.text);
    return label;
}
