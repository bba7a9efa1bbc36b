// Shorthand that keeps the ops with long formulas readable.
#include "frontend/ops/formulas.h"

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
