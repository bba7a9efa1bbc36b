// Puts a group's product into the form that product_plan.h describes, and its result back into the graph's.
#pragma once

#include "backend/tile/product_plan.h"

typedef struct {
    Mapper *m;
    const Group *group;
    ProductShape shape;
    Mapping *x, *weights; // for the current group
} PosedProduct;

// Like the functions of values.c, these may emit steps.

PosedProduct pose_product(Mapper *m, const Group *group);
// A view, for the current group, of a tensor that is shaped like the group's result.
Mapping *pose_like_result(const PosedProduct *p, Mapping *mapping);
// Returns a new mapping.
Mapping *unpose_result(const PosedProduct *p, Mapping *y);
