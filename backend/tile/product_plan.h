// Every matmul and convolution is planned as one problem, a grouped convolution in three dimensions:
//   y[n, g, d, h, w, m] = sum over kd, kh, kw, c of x[n, g, d', h', w', c] * weights[g, m, kd, kh, kw, c]
// A matmul has its batch as the groups, its rows along w, and a kernel of one tap.
#pragma once

#include "backend/tile/mapper.h"

typedef enum {
    AXIS_BATCH,
    AXIS_GROUP,
    AXIS_SPACE, // three of them
    AXIS_COLUMN = AXIS_SPACE + 3,
    AXIS_TAP, // three of them; the sum runs over these and the next
    AXIS_CHANNEL = AXIS_TAP + 3,
    PRODUCT_AXES,
    PRODUCT_RANK = AXIS_TAP, // of x, the weights and y
} ProductAxis;

typedef enum { FORM_MATMUL, FORM_CONV, FORM_DEPTHWISE } ProductForm;

typedef struct {
    int64_t extents[PRODUCT_AXES];
    int64_t image[3], strides[3], dilations[3], pads[3];
    int64_t piece[PRODUCT_RANK]; // the shape of a typical piece of x
    int64_t form;                // ProductForm. Every field is a whole word, so equal shapes have equal bytes.
    int64_t dtype;
    int64_t constant_weights;
    int64_t residual;
} ProductShape;

// The order in memory of the axes of x and of y.
Dims product_order(const ProductShape *shape);
// The shape of a task.
Dims plan_product(Mapper *m, const ProductShape *shape);
// How many tasks read each block of weights.
int64_t weight_readers(const ProductShape *shape, const int64_t *block);
