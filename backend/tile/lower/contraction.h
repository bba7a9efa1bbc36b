// Every matmul and convolution is planned as one problem, a grouped convolution in three dimensions:
//   y[n, g, d, h, w, m] = sum over kd, kh, kw, c of x[n, g, d', h', w', c] * weights[g, m, kd, kh, kw, c]
// A matmul has its batch as the groups, its rows along w, and a kernel of one tap.
#pragma once

#include "backend/tile/lower/mapper.h"

typedef enum {
    AXIS_BATCH,
    AXIS_GROUP,
    AXIS_SPACE, // three of them
    AXIS_COLUMN = AXIS_SPACE + 3,
    AXIS_TAP, // three of them; the sum runs over these and the next
    AXIS_CHANNEL = AXIS_TAP + 3,
    CONTRACTION_AXES,
    CONTRACTION_RANK = AXIS_TAP, // of x, the weights and y
} ContractionAxis;

typedef enum { FORM_MATMUL, FORM_CONV, FORM_DEPTHWISE } ContractionForm;

typedef struct {
    int64_t extents[CONTRACTION_AXES];
    int64_t image[3], strides[3], dilations[3], pads[3];
    int64_t piece[CONTRACTION_RANK]; // the shape of a typical piece of x
    int64_t form;                    // ContractionForm. Every field is a whole word, so equal shapes have equal bytes.
    int64_t dtype;
    int64_t constant_weights;
    int64_t residual;
} ContractionShape;

// The order in memory of the axes of x and of y.
Dims contraction_order(const ContractionShape *shape);
// The shape of a task.
Dims plan_contraction(Mapper *m, const ContractionShape *shape);
// How many tasks read each block of weights.
int64_t weight_readers(const ContractionShape *shape, const int64_t *block);

// ---- Puts a group's product into the form that contraction.h describes, and its result back into the graph's.

typedef struct {
    Mapper *m;
    const Group *group;
    ContractionShape shape;
    Mapping *x, *weights; // for the current group
} CanonicalForm;

// Like the functions of values.c, these may emit steps.

CanonicalForm canonical_form(Mapper *m, const Group *group);
// A view, for the current group, of a tensor that is shaped like the group's result.
Mapping *canonical_like_result(const CanonicalForm *p, Mapping *mapping);
// Returns a new mapping.
Mapping *result_from_canonical(const CanonicalForm *p, Mapping *y);
