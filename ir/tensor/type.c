#include "ir/tensor/type.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

Dims dims_filled(int count, int64_t value) {
    Dims dims = {count};
    for (int i = 0; i < count; i++)
        dims.at[i] = value;
    return dims;
}

Dims dims_iota(int count) {
    Dims dims = {count};
    for (int i = 0; i < count; i++)
        dims.at[i] = i;
    return dims;
}

Dims dims_range(Dims dims, int begin, int end) {
    Dims range = {0};
    for (int i = MAX(begin, 0); i < MIN(end, dims.count); i++)
        range.at[range.count++] = dims.at[i];
    return range;
}

Dims dims_moved_last(Dims dims, int64_t value) {
    for (int i = 0; i + 1 < dims.count; i++)
        if (dims.at[i] == value) {
            dims.at[i] = dims.at[i + 1];
            dims.at[i + 1] = value;
        }
    return dims;
}

int64_t dims_product(Dims dims) {
    int64_t product = 1;
    for (int i = 0; i < dims.count; i++)
        if (__builtin_mul_overflow(product, dims.at[i], &product))
            product = INT64_MAX;
    return product;
}

bool dims_equal(Dims a, Dims b) {
    return a.count == b.count && memcmp(a.at, b.at, a.count * sizeof *a.at) == 0;
}

bool dims_is_permutation(Dims dims, int rank) {
    unsigned seen = 0;
    for (int i = 0; i < dims.count; i++)
        if (dims.at[i] >= 0 && dims.at[i] < rank)
            seen |= 1U << dims.at[i];
    return dims.count == rank && seen == (1U << rank) - 1;
}

bool dims_empty(const int64_t *dims, int rank) {
    for (int i = 0; i < rank; i++)
        if (dims[i] <= 0)
            return true;
    return false;
}

Label dims_text(Dims dims) {
    Label label = {"["};
    size_t length = 1;
    for (int i = 0; i < dims.count; i++)
        length += snprintf(label.text + length, sizeof label.text - length, "%s%" PRId64, i ? "," : "", dims.at[i]);
    label.text[length] = ']';
    return label;
}

// The loops here and below have a fixed length, which costs far less than a call of memcpy.
Dims type_dims(const Type *type) {
    Dims dims;
    dims.count = type->rank;
    for (int axis = 0; axis < MAX_RANK; axis++)
        dims.at[axis] = axis < type->rank ? type->dims[axis] : 0;
    return dims;
}

Type type_make(DType dtype, Dims dims) {
    Type type;
    type.dtype = dtype;
    type.rank = dims.count;
    for (int axis = 0; axis < MAX_RANK; axis++)
        type.dims[axis] = axis < dims.count ? dims.at[axis] : 0;
    return type;
}

int64_t type_count(const Type *type) {
    int64_t count = 1;
    for (int axis = 0; axis < type->rank; axis++)
        count *= type->dims[axis];
    return count;
}

int64_t type_bytes(const Type *type) {
    return type_count(type) * dtype_size(type->dtype);
}

bool type_same_shape(const Type *a, const Type *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, a->rank * sizeof *a->dims) == 0;
}

bool type_equal(const Type *a, const Type *b) {
    return a->dtype == b->dtype && type_same_shape(a, b);
}

Label type_text(const Type *type) {
    Label label;
    g_snprintf(label.text, sizeof label.text, "%s%s", dtype_name(type->dtype), dims_text(type_dims(type)).text);
    return label;
}

Label float_text(DType dtype, double number, int digits) {
    Label label;
    for (;; digits++) {
        char format[16];
        g_snprintf(format, sizeof format, "%%.%dg", digits);
        g_ascii_formatd(label.text, sizeof label.text, format, number);
        if (digits >= DBL_DECIMAL_DIG ||
            scalar_round(dtype, (Scalar){.f = g_ascii_strtod(label.text, NULL)}).f == number)
            return label;
    }
}

bool type_check(const Type *type, GError **error) {
    if (!dtype_is_valid(type->dtype))
        return fail(error, "element type %d is unknown", (int)type->dtype);
    if (type->rank < 0 || type->rank > MAX_RANK)
        return fail(error, "rank %d is beyond the limit of %d", type->rank, MAX_RANK);
    int64_t count = 1;
    for (int axis = 0; axis < type->rank; axis++) {
        if (type->dims[axis] < 0)
            return fail(error, "%s has a negative dimension", type_text(type).text);
        if (__builtin_mul_overflow(count, MAX(type->dims[axis], 1), &count) || count > MAX_ELEMENTS)
            return fail(error, "%s is too large: the limit is %" PRId64 " elements", type_text(type).text,
                        MAX_ELEMENTS);
    }
    return true;
}

bool index_next(int64_t *index, const int64_t *dims, int rank) {
    for (int axis = rank - 1; axis >= 0; axis--) {
        if (++index[axis] < dims[axis])
            return true;
        index[axis] = 0;
    }
    return false;
}
