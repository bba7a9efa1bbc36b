// A region of a tensor: a half-open range on each axis.
#pragma once

#include "ir/type.h"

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
