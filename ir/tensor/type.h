// Static tensor types, and short lists with an entry for each axis.
#pragma once

#include "ir/support/error.h"
#include "ir/tensor/dtype.h"

enum { MAX_RANK = 10 };
// Bounds each dimension and the product of the non-zero ones, so size arithmetic on a checked type cannot overflow.
#define MAX_ELEMENTS ((int64_t)1 << 34)

typedef struct {
    int count;
    int64_t at[MAX_RANK];
} Dims;

#define DIMS(...) ((Dims){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})
#define NO_DIMS ((Dims){0})

typedef struct {
    DType dtype;
    int rank;
    int64_t dims[MAX_RANK];
} Type;

// Short text returned by value, for messages: printf("%s", type_text(&type).text).
typedef struct {
    char text[24 * MAX_RANK];
} Label;

Dims dims_filled(int count, int64_t value);
Dims dims_iota(int count);
Dims dims_range(Dims dims, int begin, int end);
Dims dims_moved_last(Dims dims, int64_t value); // moves the entry that holds `value`
int64_t dims_product(Dims dims);                // saturates
bool dims_equal(Dims a, Dims b);
bool dims_is_permutation(Dims dims, int rank);
Label dims_text(Dims dims); // "[1,3,224,224]"

Type type_make(DType dtype, Dims dims);
Dims type_dims(const Type *type);
int64_t type_count(const Type *type);
int64_t type_bytes(const Type *type);
bool type_equal(const Type *a, const Type *b);
bool type_same_shape(const Type *a, const Type *b);
Label type_text(const Type *type); // "f32[1,3,224,224]"
// The number in as few digits, `digits` at least, as give the same element of a floating type again.
Label float_text(DType dtype, double number, int digits);
// Refuses an unknown element type, a negative dimension, and a rank or size beyond the limits.
bool type_check(const Type *type, GError **error);

static inline int64_t ceil_div(int64_t a, int64_t positive) {
    return a / positive + (a % positive > 0);
}
static inline int64_t floor_div(int64_t a, int64_t positive) {
    return a / positive - (a % positive < 0);
}
static inline int64_t round_up(int64_t a, int64_t multiple) {
    return ceil_div(a, multiple) * multiple;
}

// Steps `index` through `dims` in row-major order; false once it wraps round to zero.
bool index_next(int64_t *index, const int64_t *dims, int rank);
bool dims_empty(const int64_t *dims, int rank);

// Runs the body with `index` at every coordinate of `dims`: once for rank 0, never where a dimension is 0.
#define FOR_EACH_INDEX(index, dims, rank)                                                         \
    for (int64_t index[MAX_RANK] = {0}, index##_more = !dims_empty((dims), (rank)); index##_more; \
         index##_more = index_next(index, (dims), (rank)))
