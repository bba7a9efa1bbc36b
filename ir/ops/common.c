// Checks and region arithmetic for the primitives' descriptors.
#include "ir/ops/common.h"

bool expect_kind(const Type *type, DTypeKind kinds, const char *what, GError **error) {
    return (dtype_kind(type->dtype) & kinds) || fail(error, "%s is %s, but must be %s", what, type_text(type).text,
                                                     kinds == KIND_FLOAT ? "floating" : "numeric");
}

static bool expect_dtype(const Type *type, DType dtype, const char *what, GError **error) {
    return type->dtype == dtype ||
           fail(error, "%s is %s, but its element type must be %s", what, type_text(type).text, dtype_name(dtype));
}

bool expect_rank(const Type *type, int low, int high, const char *what, GError **error) {
    return (type->rank >= low && type->rank <= high) || fail(error, "%s is %s, but must have rank %d%s", what,
                                                             type_text(type).text, low, high > low ? " or more" : "");
}

bool expect_type(const Type *type, DType dtype, Dims dims, const char *what, GError **error) {
    Type wanted = type_make(dtype, dims);
    return type_equal(type, &wanted) || fail(error, "%s is %s, but its type and shape must be %s", what,
                                             type_text(type).text, type_text(&wanted).text);
}

bool expect_axis(int64_t axis, int rank, GError **error) {
    return (axis >= 0 && axis < rank) ||
           fail(error, "axis %" G_GINT64_FORMAT " is out of range for rank %d", axis, rank);
}

bool expect_axes(Dims axes, int rank, GError **error) {
    for (int i = 0; i < axes.count; i++) {
        if (!expect_axis(axes.at[i], rank, error))
            return false;
        if (i > 0 && axes.at[i] <= axes.at[i - 1])
            return fail(error, "axes %s must be distinct and ascending", dims_text(axes).text);
    }
    return true;
}

bool expect_list(Dims list, int count, int64_t low, int64_t high, const char *what, GError **error) {
    if (list.count != count)
        return fail(error, "%s %s must have %d entries", what, dims_text(list).text, count);
    for (int i = 0; i < count; i++)
        if (list.at[i] < low || list.at[i] > high)
            return fail(error, "%s %s must be from %" G_GINT64_FORMAT " to %" G_GINT64_FORMAT, what,
                        dims_text(list).text, low, high);
    return true;
}

bool expect_factors(const Type *x, const Type *y, bool widen, DType *result, GError **error) {
    *result = !widen ? x->dtype : x->dtype == DT_F16 ? DT_F32 : DT_I32;
    return expect_kind(x, KIND_NUMBER, "the first operand", error) &&
           (!widen || x->dtype == DT_F16 || expect_dtype(x, DT_I16, "the first operand", error)) &&
           expect_dtype(y, x->dtype, "the second operand", error);
}

void box_narrow(Box *box, int axis, Span span) {
    box->begin[axis] = CLAMP(span.begin, box->begin[axis], box->end[axis]);
    box->end[axis] = CLAMP(span.end, box->begin[axis], box->end[axis]);
}

Span span_of_steps(Span indices, int64_t begin, int64_t step) {
    if (indices.end <= indices.begin)
        return (Span){0};
    int64_t first = begin + indices.begin * step, last = begin + (indices.end - 1) * step;
    return (Span){MIN(first, last), MAX(first, last) + 1};
}

Span steps_within(Span positions, int64_t begin, int64_t step) {
    if (step > 0)
        return (Span){ceil_div(positions.begin - begin, step), ceil_div(positions.end - begin, step)};
    return (Span){floor_div(begin - positions.end, -step) + 1, floor_div(begin - positions.begin, -step) + 1};
}

Box box_across(Box whole, const Box *region, Dims except) {
    bool kept_whole[MAX_RANK] = {0};
    for (int i = 0; i < except.count; i++)
        kept_whole[except.at[i]] = true;
    for (int axis = 0; axis < whole.rank; axis++)
        if (!kept_whole[axis])
            box_narrow(&whole, axis, box_span(region, axis));
    return whole;
}

Dims grain_keeping(const Node *node, Dims axes) {
    const Value *y = &node->outputs[0];
    Dims grain = dims_filled(rank_of(y), 1);
    for (int i = 0; i < axes.count; i++)
        grain.at[axes.at[i]] = MAX(dim_of(y, axes.at[i]), 1);
    return grain;
}

int64_t greatest_common_divisor(int64_t a, int64_t b) {
    while (b != 0) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}
