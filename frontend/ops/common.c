// Small pieces that the ops of several families are built from.
#include "frontend/ops/common.h"

#include <inttypes.h>

enum { MAX_TABLE_ENTRIES = 1 << 25 };

Value *float_vector(Builder *b, FloatList numbers) {
    Tensor *tensor = build_tensor(b, DT_F32, DIMS(numbers.count));
    for (int64_t i = 0; i < numbers.count; i++)
        tensor_set_double(tensor, i, numbers.at[i]);
    return build_constant(b, tensor);
}

Value *string_vector(Builder *b, TextList texts) {
    Tensor *tensor = build_tensor(b, DT_STRING, DIMS(texts.count));
    for (int64_t i = 0; i < texts.count; i++)
        tensor_set_string(tensor, i, texts.at[i]);
    return build_constant(b, tensor);
}

Value *as_real(Builder *b, Value *x) {
    return dtype_is_float(dtype_of(x)) ? build_widened(b, x) : build_cast(b, x, DT_F64);
}

Value *times(Builder *b, Value *x, double number) {
    if (number == 1)
        return x;
    bool fits = !dtype_is_float(dtype_of(x)) || scalar_round(dtype_of(x), (Scalar){.f = number}).f == number;
    return build_cast(b, build_binary_number(b, OP_MUL, fits ? x : build_widened(b, x), number), dtype_of(x));
}

Value *as_scalar(Builder *b, Value *x, const char *what) {
    build_require(b, count_of(x) == 1, "%s must have one element, but is %s", what, type_text(&x->type).text);
    return build_reshape(b, x, NO_DIMS);
}

Value *broadcast_named(Builder *b, Value *x, Dims dims, const char *what) {
    bool fits = rank_of(x) <= dims.count;
    for (int back = 1; fits && back <= rank_of(x); back++)
        fits = dim_of(x, -back) == 1 || dim_of(x, -back) == dims.at[dims.count - back];
    build_require(b, fits, "%s is %s, which does not broadcast to %s", what, type_text(&x->type).text,
                  dims_text(dims).text);
    return build_broadcast(b, x, dims);
}

Value *along_axis(Builder *b, Value *vector, int axis, int rank) {
    Dims dims = dims_filled(rank, 1);
    dims.at[axis] = count_of(vector);
    return build_reshape(b, vector, dims);
}

Value *flattened(Builder *b, Value *x, int axis) {
    Dims dims = dims_of(x);
    return build_reshape(
        b, x, DIMS(dims_product(dims_range(dims, 0, axis)), dims_product(dims_range(dims, axis, dims.count))));
}

Dims distinct_axes(Builder *b, IntList axes, int rank) {
    Dims distinct = NO_DIMS;
    for (int64_t i = 0; i < axes.count; i++) {
        int axis = checked_axis(b, axes.at[i], rank);
        build_require(b, !dims_contain(distinct, axis), "axis %" PRId64 " is listed twice", axes.at[i]);
        distinct = dims_append(b, distinct, axis);
    }
    return distinct;
}

bool dims_contain(Dims dims, int64_t value) {
    for (int i = 0; i < dims.count; i++)
        if (dims.at[i] == value)
            return true;
    return false;
}

IntList attr_or_input_ints(OnnxCall *c, const char *name, int input, int since) {
    return c->opset < since ? attr_ints(c, name) : input_ints(c, input);
}

Value *diagonal_numbers(Builder *b, int64_t rows, int64_t columns) {
    Dims dims = DIMS(rows, columns);
    return build_sub(b, build_iota(b, DT_I64, dims, 1), build_iota(b, DT_I64, dims, 0));
}

int32_t *table_indices(Builder *b, int64_t length, int64_t size, int64_t taps) {
    int64_t entries = dims_product(DIMS(size, taps));
    build_require(b, length <= INT32_MAX && entries <= MAX_TABLE_ENTRIES,
                  "an axis that goes from %" PRId64 " to %" PRId64
                  " elements is too large: its table is limited to %d entries",
                  length, size, MAX_TABLE_ENTRIES);
    return build_alloc(b, entries, sizeof(int32_t));
}

Type checked_type(Builder *b, DType dtype, Dims dims) {
    Type type = type_make(dtype, dims);
    GError *error = NULL;
    if (!type_check(&type, &error))
        build_throw(b, error);
    return type;
}

Value *checked_positions(Builder *b, Value *positions, int64_t size) {
    positions = build_cast(b, positions, DT_I64);
    // No index is in the range of an empty axis.
    Value *sizes = build_select(b, build_binary_number(b, OP_LESS, positions, 0), build_number(b, positions, 0),
                                build_number(b, positions, (double)size));
    return build_binary(b, OP_CHECK_INDEX, positions, sizes);
}

// Shorthand that keeps the ops with long formulas readable.

Value *joined(Builder *b, ScalarOp op, Value *x, Value *y) {
    if (x && y)
        return build_binary(b, op, x, y);
    return x ? x : y;
}

Value *entry_at(Builder *b, Value *x, int axis, int64_t index) {
    return build_squeeze(b, build_slice_axis(b, x, axis, index, index + 1), axis);
}

Value *part_of(Builder *b, Value *x, int axis, int64_t index, int64_t count) {
    int64_t size = dim_of(x, axis) / count;
    return build_slice_axis(b, x, axis, index * size, (index + 1) * size);
}

Value *stacked(Builder *b, Value *const *parts, int64_t count, int axis) {
    axis = checked_axis(b, axis, rank_of(parts[0]) + 1);
    Value **slabs = build_alloc(b, count, sizeof(Value *));
    for (int64_t i = 0; i < count; i++)
        slabs[i] = build_unsqueeze(b, parts[i], axis);
    return build_concat(b, slabs, (int)count, axis);
}

Value *fitted(Builder *b, Value *x, int axis, int64_t length, Value *fill) {
    if (length <= dim_of(x, axis))
        return build_slice_axis(b, x, axis, 0, length);
    Dims before = dims_filled(rank_of(x), 0), after = before;
    after.at[checked_axis(b, axis, rank_of(x))] = length - dim_of(x, axis);
    return build_pad(b, x, before, after, fill);
}

Value *last_axes_swapped(Builder *b, Value *x) {
    return build_move_axis(b, x, -1, -2);
}

Value *with_dims(Builder *b, Value *x, Dims dims, const char *what) {
    build_require(b, !x || dims_equal(dims_of(x), dims), "%s is %s, but its shape must be %s", what,
                  type_text(&x->type).text, dims_text(dims).text);
    return x;
}

void require_unrollable(Builder *b, int64_t steps, const char *what) {
    build_require(b, steps <= MAX_UNROLLED_STEPS, "%" PRId64 " %s are beyond the limit of %d", steps, what,
                  MAX_UNROLLED_STEPS);
}

int64_t attr_positive(OnnxCall *c, const char *name) {
    attr_require(c, name);
    return attr_int_within(c, name, 1, 1, INT32_MAX);
}

void refuse_attribute(OnnxCall *c, const char *name) {
    onnx_require(c, !attr_int(c, name, 0), "the attribute %s is not supported", name);
}

void refuse_input(OnnxCall *c, int input, const char *name) {
    onnx_require(c, !c->in[input], "the input %s is not supported", name);
}
