// Decomposes a scan or a sort of long rows: it is done on runs of each row, and then once more on what the runs give.
#include "ir/ops.h"

#include <math.h>

static Value *as_rows(Builder *b, Value *x, int axis) {
    return build_reshape(b, build_move_axis(b, x, axis, -1), DIMS(-1, dim_of(x, axis)));
}

// Gives `rows` the type of `like`, whose `axis` they lie along.
static Value *from_rows(Builder *b, Value *rows, const Value *like, int axis) {
    Dims dims = dims_append(b, dims_remove(dims_of(like), axis), dim_of(like, axis));
    return build_cast(b, build_move_axis(b, build_reshape(b, rows, dims), -1, axis), dtype_of(like));
}

// [rows, n] as [rows, runs, length].
static Value *in_runs(Builder *b, Value *x, int64_t length, Value *fill) {
    int64_t runs = ceil_div(dim_of(x, 1), length);
    Value *padded = build_pad(b, x, DIMS(0, 0), DIMS(0, runs * length - dim_of(x, 1)), fill);
    return build_reshape(b, padded, DIMS(dim_of(x, 0), runs, length));
}

static Value *joined_runs(Builder *b, Value *runs) {
    return build_reshape(b, runs, DIMS(dim_of(runs, 0), -1));
}

static Value *scan_rows(Builder *b, Value *x) {
    int64_t length = (int64_t)sqrt((double)dim_of(x, 1));
    Value *within = build_scan(b, OP_ADD, in_runs(b, build_widened(b, x), length, NULL), 2);
    Value *totals = build_scan(b, OP_ADD, build_slice_axis(b, within, 2, length - 1, length), 1);
    Value *before = build_pad(b, totals, DIMS(0, 1, 0), DIMS(0, -1, 0), NULL);
    return build_slice_axis(b, joined_runs(b, build_add(b, within, before)), 1, 0, dim_of(x, 1));
}

// What sorts after everything else, or ties with it.
static Value *last_in_order(Builder *b, DType dtype, bool descending) {
    if (dtype_is_float(dtype))
        return build_scalar(b, dtype, descending ? -INFINITY : NAN);
    return build_exact_scalar(b, dtype, descending ? dtype_lowest(dtype) : dtype_highest(dtype));
}

// The first of each run go through to a final. They keep the order of their runs, so the whole is stable too.
static Value *sort_rows(Builder *b, const SortAttrs *sort, Value *x) {
    int64_t length = (int64_t)sqrt((double)dim_of(x, 1) * (double)sort->count); // both sorts are then equally long
    Value *runs = in_runs(b, x, length, last_in_order(b, dtype_of(x), sort->descending));
    Value *within = build_argsort(b, runs, 2, sort->count, sort->descending);
    Value *starts = build_binary_number(b, OP_MUL, build_iota(b, DT_I64, DIMS(dim_of(runs, 1), 1), 0), (double)length);
    Value *finalists = joined_runs(b, build_take_along(b, runs, within, 2));
    Value *winners = build_argsort(b, finalists, 1, sort->count, sort->descending);
    return build_take_along(b, joined_runs(b, build_add(b, within, starts)), winners, 1);
}

Value *scan_in_runs(Builder *b, const Node *node) {
    int axis = (int)((const ScanAttrs *)node->op.attrs)->axis;
    return from_rows(b, scan_rows(b, as_rows(b, node->inputs[0], axis)), node->outputs, axis);
}

Value *sort_in_runs(Builder *b, const Node *node) {
    const SortAttrs *sort = node->op.attrs;
    int axis = (int)sort->axis;
    return from_rows(b, sort_rows(b, sort, as_rows(b, node->inputs[0], axis)), node->outputs, axis);
}
