// Walks and rows. Whole models run through these, in float32 and, to check gradients, in float64, so those types have
// loops of their own where it counts. All else goes by scalar_load.
#include "ir/ops/walk.h"

#include <math.h>

static double load_f64(const char *element) {
    double value;
    memcpy(&value, element, sizeof value);
    return value;
}

static bool continues(const Axis *outer, const Axis *inner) {
    for (int lane = 0; lane < WALK_LANES; lane++)
        if (outer->step[lane] != inner->step[lane] * inner->count)
            return false;
    return true;
}

void walk_add(Walk *walk, Axis axis) {
    walk->empty |= axis.count == 0;
    if (axis.count <= 1)
        return;
    if (walk->rank > 0 && continues(&walk->axes[walk->rank - 1], &axis))
        axis.count *= walk->axes[--walk->rank].count;
    walk->axes[walk->rank++] = axis;
}

Axis walk_take_row(Walk *walk) {
    return walk->rank > 0 ? walk->axes[--walk->rank] : (Axis){.count = 1};
}

Dims view_steps(const View *view) {
    Dims steps = dims_filled(view->type.rank, 0);
    int64_t size = type_count(&view->type) > 0 ? dtype_size(view->type.dtype) : 0;
    for (int axis = 0; axis < steps.count; axis++)
        if (view->type.dims[axis] > 1)
            steps.at[axis] = view->strides[axis] * size;
    return steps;
}

int64_t steps_offset(const Dims *steps, const int64_t *index, int rank) {
    int64_t offset = 0;
    for (int axis = 0; axis < rank; axis++)
        offset += index[axis] * steps->at[axis];
    return offset;
}

Walk walk_lines(const View *x, const View *y, int axis) {
    Dims xs = view_steps(x), ys = view_steps(y);
    Walk lines = {0};
    for (int other = 0; other < y->type.rank; other++)
        if (other != axis)
            walk_add(&lines, (Axis){y->type.dims[other], {xs.at[other], ys.at[other]}});
    return lines;
}

View view_part(const View *view, const Box *box) {
    View part = *view;
    int64_t moved = view_narrow(&part, box);
    part.data += moved;
    return part;
}

void view_fill(const View *view, const void *element) {
    Scalar bits[2] = {0}; // room for the widest element
    if (element)
        memcpy(bits, element, dtype_size(view->type.dtype));
    view_copy(view, &(View){.type = view->type, .data = (char *)bits});
}

void row_load(Row row, int64_t count, Scalar *values) {
    if (row.dtype == DT_F32)
        for (int64_t i = 0; i < count; i++)
            values[i].f = load_f32(row.data + i * row.step);
    else
        for (int64_t i = 0; i < count; i++)
            values[i] = scalar_load(row.dtype, row.data + i * row.step);
}

void row_store(Row row, int64_t count, const Scalar *values) {
    if (row.dtype == DT_F32)
        for (int64_t i = 0; i < count; i++)
            store_f32(row.data + i * row.step, (float)values[i].f);
    else
        for (int64_t i = 0; i < count; i++)
            scalar_store(row.dtype, row.data + i * row.step, values[i]);
}

void row_copy(Row to, Row from, int64_t count) {
    int64_t size = dtype_size(to.dtype);
    if (to.step == size && from.step == size)
        memmove(to.data, from.data, count * size);
    else
        for (int64_t i = 0; i < count; i++)
            memmove(to.data + i * to.step, from.data + i * from.step, size);
}

void row_clear(Row row, int64_t count) {
    Scalar zero_bits[2] = {0};
    row_copy(row, (Row){.data = (char *)zero_bits}, count);
}

void row_add_scaled(Row row, int64_t count, Scalar factor, Scalar *sums) {
    if (row.dtype == DT_F32)
        for (int64_t i = 0; i < count; i++)
            sums[i].f += factor.f * load_f32(row.data + i * row.step);
    else if (row.dtype == DT_F64)
        for (int64_t i = 0; i < count; i++)
            sums[i].f += factor.f * load_f64(row.data + i * row.step);
    else if (dtype_is_float(row.dtype))
        for (int64_t i = 0; i < count; i++)
            sums[i].f += factor.f * scalar_load(row.dtype, row.data + i * row.step).f;
    else
        for (int64_t i = 0; i < count; i++)
            sums[i].u += factor.u * scalar_load(row.dtype, row.data + i * row.step).u;
}

int scalar_order(DType dtype, Scalar x, Scalar y) {
    switch (dtype_kind(dtype)) {
    case KIND_FLOAT: return isnan(x.f) || isnan(y.f) ? !isnan(y.f) - !isnan(x.f) : (x.f > y.f) - (x.f < y.f);
    case KIND_SIGNED: return (x.i > y.i) - (x.i < y.i);
    default: return (x.u > y.u) - (x.u < y.u);
    }
}

Scalar scalar_combine(ScalarOp op, DType dtype, Scalar x, Scalar y) {
    Scalar result = {0};
    scalar_op_apply(op, dtype, dtype, (Scalar[MAX_ARITY]){x, y}, &result, NULL);
    return result;
}

static Scalar row_fold(Row row, int64_t count, ScalarOp op, Scalar total) {
    if (row.dtype == DT_F32 && op == OP_ADD)
        for (int64_t i = 0; i < count; i++)
            total.f += load_f32(row.data + i * row.step);
    else
        for (int64_t i = 0; i < count; i++)
            total = scalar_combine(op, row.dtype, total, scalar_load(row.dtype, row.data + i * row.step));
    return total;
}

Scalar walk_fold(const Walk *outer, Axis row, ScalarOp op, DType dtype, char *x) {
    Scalar total = scalar_op_identity(op, dtype);
    for (Cursor at = walk_start(outer); at.more; walk_next(outer, &at))
        total = row_fold((Row){dtype, x + at.offset[0], row.step[0]}, row.count, op, total);
    return total;
}

static Scalar row_dot(Axis row, DType dtype, const char *x, const char *y, Scalar sum) {
    int64_t x_step = row.step[0], y_step = row.step[1];
    if (dtype == DT_F32) {
        double total = sum.f;
        for (int64_t i = 0; i < row.count; i++)
            total += (double)load_f32(x + i * x_step) * load_f32(y + i * y_step);
        sum.f = total;
    } else if (dtype == DT_F64) {
        double total = sum.f;
        for (int64_t i = 0; i < row.count; i++)
            total += load_f64(x + i * x_step) * load_f64(y + i * y_step);
        sum.f = total;
    } else if (dtype_is_float(dtype)) {
        for (int64_t i = 0; i < row.count; i++)
            sum.f += scalar_load(dtype, x + i * x_step).f * scalar_load(dtype, y + i * y_step).f;
    } else {
        for (int64_t i = 0; i < row.count; i++)
            sum.u += scalar_load(dtype, x + i * x_step).u * scalar_load(dtype, y + i * y_step).u;
    }
    return sum;
}

Scalar walk_dot(const Walk *outer, Axis row, DType dtype, const char *x, const char *y) {
    Scalar sum = {0};
    for (Cursor at = walk_start(outer); at.more; walk_next(outer, &at))
        sum = row_dot(row, dtype, x + at.offset[0], y + at.offset[1], sum);
    return sum;
}
