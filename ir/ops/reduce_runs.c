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

// The second half goes on from the end of the first, so it overflows only where the whole would.
Value *scan_in_halves(Builder *b, const Node *node) {
    const ScanAttrs *scan = node->op.attrs;
    int axis = (int)scan->axis;
    Value *x = build_widened(b, node->inputs[0]);
    int64_t length = dim_of(x, axis), half = length / 2;
    Value *first = build_scan(b, scan->op, build_slice_axis(b, x, axis, 0, half), axis);
    Value *rest[] = {build_slice_axis(b, first, axis, half - 1, half), build_slice_axis(b, x, axis, half, length)};
    Value *second = build_scan(b, scan->op, build_concat(b, rest, 2, axis), axis);
    Value *halves[] = {build_slice_axis(b, first, axis, 0, half - 1), second};
    return build_cast(b, build_concat(b, halves, 2, axis), dtype_of(node->outputs));
}

// Keys, and the places in their row that they came from, as [rows, runs, length].
typedef struct {
    Value *keys, *places;
} Runs;

static Runs reordered(Builder *b, Runs runs, Value *order) {
    return (Runs){build_take_along(b, runs.keys, order, 2), build_take_along(b, runs.places, order, 2)};
}

// Joins each run of the first half of a group of 2 * `distance` with the one `distance` after it, or undoes that.
static Value *paired(Builder *b, Value *x, int64_t distance, bool undo) {
    int64_t rows = dim_of(x, 0), length = dim_of(x, 2) / (undo ? 2 : 1);
    Dims groups = DIMS(rows, -1, undo ? distance : 2, undo ? 2 : distance, length);
    Value *swapped = build_transpose(b, build_reshape(b, x, groups), DIMS(0, 1, 3, 2, 4));
    return build_reshape(b, swapped, DIMS(rows, -1, length * (undo ? 1 : 2)));
}

// Reverses the order of the runs in the second half of each group of 2 * `distance`.
static Value *mirrored(Builder *b, Value *x, int64_t distance) {
    Value *groups = build_reshape(b, x, DIMS(dim_of(x, 0), -1, 2, distance, dim_of(x, 2)));
    Value *halves[] = {build_slice_axis(b, groups, 2, 0, 1), build_flip(b, build_slice_axis(b, groups, 2, 1, 2), 3)};
    return build_reshape(b, build_concat(b, halves, 2, 2), dims_of(x));
}

// Of each pair of runs, the first gets the elements that come first. Sorting by place and then by key breaks ties.
static Runs merged(Builder *b, Runs runs, int64_t distance, bool descending) {
    Runs pairs = {paired(b, runs.keys, distance, false), paired(b, runs.places, distance, false)};
    int64_t length = dim_of(pairs.keys, 2);
    pairs = reordered(b, pairs, build_argsort(b, pairs.places, 2, length, false));
    pairs = reordered(b, pairs, build_argsort(b, pairs.keys, 2, length, descending));
    return (Runs){paired(b, pairs.keys, distance, true), paired(b, pairs.places, distance, true)};
}

// Batcher's bitonic network, in which a merge of two runs stands for each comparison of two elements.
Value *sort_by_merging(Builder *b, const Node *node, int64_t longest) {
    const SortAttrs *sort = node->op.attrs;
    Value *x = as_rows(b, node->inputs[0], (int)sort->axis);
    if (dtype_size(dtype_of(x)) == 1) // bytes may lack a value to fill the runs up with
        x = build_cast(b, x, DT_F32);
    int64_t count = 2;
    while (ceil_div(dim_of(x, 1), count) > longest)
        count *= 2;
    Dims dims = DIMS(dim_of(x, 0), count, ceil_div(dim_of(x, 1), count));
    Value *padded = build_pad(b, x, DIMS(0, 0), DIMS(0, count * dims.at[2] - dim_of(x, 1)),
                              last_in_order(b, dtype_of(x), sort->descending));
    Value *places = build_iota(b, dim_of(padded, 1) <= INT32_MAX ? DT_I32 : DT_I64, dims_of(padded), 1);
    Runs runs = {build_reshape(b, padded, dims), build_reshape(b, places, dims)};
    for (int64_t sorted = 1; sorted < count; sorted *= 2) {
        if (sorted > 1)
            runs = (Runs){mirrored(b, runs.keys, sorted), mirrored(b, runs.places, sorted)};
        for (int64_t distance = sorted; distance > 0; distance /= 2)
            runs = merged(b, runs, distance, sort->descending);
    }
    return from_rows(b, build_slice_axis(b, joined_runs(b, runs.places), 1, 0, sort->count), node->outputs,
                     (int)sort->axis);
}
