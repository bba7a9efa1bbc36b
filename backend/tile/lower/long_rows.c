// Softmax and normalisation become reductions and maps. A scan or a sort is done on runs of each row, and then once
// more on what the runs give.
#include "backend/tile/lower/mapper.h"

#include "backend/tile/cost/cycles.h"
#include "ir/builder.h"
#include "ir/ops.h"

#include <math.h>

enum {
    SHORTEST_ROW = 16,
    ROWS_A_TILE = 3,     // room for a row, its result, and whatever else is live
    SPLIT_WORK = 3,      // the parts read and move each element about so many times as often as the whole
    SPLIT_CYCLES = 6000, // and their dozen or so further steps cost this much
};

// Runs help only where most of the row is dropped. They are filled up with an infinity or NaN, which bytes may lack.
static bool can_split_sort(const SortAttrs *sort, const Value *x) {
    DType dtype = dtype_of(x);
    return 4 * sort->count <= dim_of(x, sort->axis) &&
           (dtype_kind(dtype) & KIND_INTEGER || (dtype_is_float(dtype) && dtype_size(dtype) > 1));
}

// The axis that the rows lie along, or -1 if the node cannot be taken apart. A product of one run might overflow where
// the whole does not.
static int row_axis(const Node *node) {
    const Op *op = &node->op;
    if (op->primitive == &softmax_primitive)
        return (int)((const SoftmaxAttrs *)op->attrs)->axis;
    if (op->primitive == &scan_primitive && ((const ScanAttrs *)op->attrs)->op == OP_ADD)
        return (int)((const ScanAttrs *)op->attrs)->axis;
    if (op->primitive == &sort_primitive && can_split_sort(op->attrs, node->inputs[0]))
        return (int)((const SortAttrs *)op->attrs)->axis;
    return op->primitive == &normalize_primitive ? rank_of(node->outputs) - 1 : -1;
}

static bool has_long_rows(const Node *node, const Device *device) {
    int axis = row_axis(node);
    if (axis < 0 || count_of(node->outputs) == 0)
        return false;
    const Value *x = node->inputs[0];
    View row = {type_make(dtype_of(x), dims_filled(rank_of(x), 1))};
    row.type.dims[axis] = dim_of(x, axis);
    int64_t bytes = type_bytes(&row.type), rows = count_of(x) / dim_of(x, axis);
    Kernel kernel = {node->op, (View[]){row, row, row, row}};
    double cycles = receive_cycles(device, bytes, 1) + vertex_cycles(device, &kernel);
    return dim_of(x, axis) >= SHORTEST_ROW &&
           (ROWS_A_TILE * bytes > device->bytes_per_tile ||
            SPLIT_CYCLES + SPLIT_WORK * cycles * (double)rows / device->tiles < cycles);
}

static Value *softmax_in_parts(Builder *b, const Node *node, Value *x, Dims axes) {
    Value *shifted = build_sub(b, x, build_reduce(b, OP_MAX, x, axes)), *powers = build_unary(b, OP_EXP, shifted);
    Value *sum = build_reduce(b, OP_ADD, powers, axes);
    return ((const SoftmaxAttrs *)node->op.attrs)->log ? build_sub(b, shifted, build_unary(b, OP_LOG, sum))
                                                       : build_div(b, powers, sum);
}

static Value *normalize_in_parts(Builder *b, const Node *node, Value *x, Dims axes) {
    const NormalizeAttrs *attrs = node->op.attrs;
    Value *centred = attrs->rms ? x : build_sub(b, x, build_mean(b, x, axes));
    Value *variance = build_mean(b, build_mul(b, centred, centred), axes);
    Value *y = build_div(b, centred, build_unary(b, OP_SQRT, build_binary_number(b, OP_ADD, variance, attrs->epsilon)));
    if (node->op.input_count > 1)
        y = build_mul(b, y, build_widened(b, node->inputs[1]));
    return node->op.input_count > 2 ? build_add(b, y, build_widened(b, node->inputs[2])) : y;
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

static Value *scan_in_parts(Builder *b, Value *x) {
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
static Value *sort_in_parts(Builder *b, const SortAttrs *sort, Value *x) {
    int64_t length = (int64_t)sqrt((double)dim_of(x, 1) * (double)sort->count); // both sorts are then equally long
    Value *runs = in_runs(b, x, length, last_in_order(b, dtype_of(x), sort->descending));
    Value *within = build_argsort(b, runs, 2, sort->count, sort->descending);
    Value *starts = build_binary_number(b, OP_MUL, build_iota(b, DT_I64, DIMS(dim_of(runs, 1), 1), 0), (double)length);
    Value *finalists = joined_runs(b, build_take_along(b, runs, within, 2));
    Value *winners = build_argsort(b, finalists, 1, sort->count, sort->descending);
    return build_take_along(b, joined_runs(b, build_add(b, within, starts)), winners, 1);
}

static Value *split_as_matrix(Builder *b, const Node *node, int axis) {
    Value *x = build_move_axis(b, node->inputs[0], axis, -1), *matrix = build_reshape(b, x, DIMS(-1, dim_of(x, -1)));
    Value *y =
        node->op.primitive == &scan_primitive ? scan_in_parts(b, matrix) : sort_in_parts(b, node->op.attrs, matrix);
    Dims dims = dims_of(x);
    dims.at[dims.count - 1] = dim_of(y, 1);
    return build_move_axis(b, build_reshape(b, y, dims), -1, axis);
}

static Value *split_node(Builder *b, Node *node, void *device) {
    if (!has_long_rows(node, device))
        return NULL;
    int axis = row_axis(node);
    Value *y;
    if (node->op.primitive == &softmax_primitive)
        y = softmax_in_parts(b, node, build_widened(b, node->inputs[0]), DIMS(axis));
    else if (node->op.primitive == &normalize_primitive)
        y = normalize_in_parts(b, node, build_widened(b, node->inputs[0]), DIMS(axis));
    else
        y = split_as_matrix(b, node, axis);
    return build_cast(b, y, dtype_of(node->outputs));
}

static bool any_long_rows(const Graph *graph, const Device *device) {
    FOR_EACH_NODE (node, graph)
        if (has_long_rows(node, device))
            return true;
    return false;
}

// Runs may still be long, but each sweep shortens them by a quarter or more.
bool split_long_rows(Graph *graph, const Device *device, GError **error) {
    while (any_long_rows(graph, device))
        if (!graph_rewrite(graph, split_node, (void *)device, 0, error))
            return false;
    return true;
}
