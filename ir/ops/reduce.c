// Reduce, scan and sort. Each reads whole axes, and splits freely along the others.
#include "ir/ops/reduce.h"
#include "ir/ops/common.h"
#include "ir/ops/map.h"
#include "ir/ops/views.h"
#include "ir/ops/walk.h"

#include <math.h>

static Dims axes_of(const Node *node) {
    if (node->op.primitive == &reduce_primitive)
        return ((const ReduceAttrs *)node->op.attrs)->axes;
    if (node->op.primitive == &scan_primitive)
        return DIMS(((const ScanAttrs *)node->op.attrs)->axis);
    return DIMS(((const SortAttrs *)node->op.attrs)->axis);
}

static Box axes_reads(const Node *node, int input, const Box *output) {
    return box_across(whole_input(node, input), output, axes_of(node));
}

static Box axes_affects(const Node *node, G_GNUC_UNUSED int input, const Box *region) {
    return box_across(whole_output(node), region, axes_of(node));
}

static Dims axes_grain(const Node *node) {
    return grain_keeping(node, axes_of(node));
}

static bool expect_combinable(ScalarOp op, const Type *x, GError **error) {
    DType result;
    return scalar_op_infer(op, (DType[MAX_ARITY]){x->dtype, x->dtype}, DT_NONE, &result, error);
}

static Value *is_zero(Builder *b, Value *x) {
    return build_binary_number(b, OP_EQUAL, x, 0);
}

static Value *one_where(Builder *b, Value *condition, Value *x) {
    return build_select(b, condition, build_number(b, x, 1), x);
}

// ---- reduce

static bool reduce_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const ReduceAttrs *reduce = op->attrs;
    ScalarOp how = reduce->op;
    if (how != OP_ADD && how != OP_MUL && how != OP_MAX && how != OP_MIN && how != OP_AND && how != OP_OR)
        return fail(error, "a reduction must be by add, mul, max, min, and or or");
    if (!expect_combinable(how, &inputs[0], error) || !expect_axes(reduce->axes, inputs[0].rank, error))
        return false;
    if (reduce->to != DT_NONE && !(dtype_is_float(reduce->to) && dtype_is_float(inputs[0].dtype)))
        return fail(error, "only a reduction of floats can give another type, and only floats");
    outputs[0] = type_make(reduce->to != DT_NONE ? reduce->to : inputs[0].dtype, type_dims(&inputs[0]));
    for (int i = 0; i < reduce->axes.count; i++)
        outputs[0].dims[reduce->axes.at[i]] = 1;
    return true;
}

static bool reduce_evaluate(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    ScalarOp how = ((const ReduceAttrs *)op->attrs)->op;
    const View *x = &inputs[0], *y = &outputs[0];
    DType dtype = x->type.dtype;
    Dims xs = view_steps(x), ys = view_steps(y);
    Walk kept = {0}, terms = {0};
    for (int axis = 0; axis < x->type.rank; axis++)
        walk_add(y->type.dims[axis] == 1 ? &terms : &kept, (Axis){x->type.dims[axis], {xs.at[axis], ys.at[axis]}});
    Axis row = walk_take_row(&terms);
    for (Cursor at = walk_start(&kept); at.more; walk_next(&kept, &at))
        scalar_store(y->type.dtype, y->data + at.offset[1],
                     terms.empty ? scalar_op_identity(how, dtype)
                                 : walk_fold(&terms, row, how, dtype, x->data + at.offset[0]));
    return true;
}

// The product of the other elements, found without dividing by a zero.
static Value *product_gradient(Builder *b, Value *g, Value *x, Dims axes) {
    Value *zero = is_zero(b, x), *safe = one_where(b, zero, x), *zero_count = build_cast(b, zero, DT_I64);
    Value *others_nonzero = build_binary(b, OP_EQUAL, build_reduce(b, OP_ADD, zero_count, axes), zero_count);
    Value *others = build_div(b, build_reduce(b, OP_MUL, safe, axes), safe);
    return build_select(b, others_nonzero, build_mul(b, g, others), build_number(b, g, 0));
}

// Equal extremes share the gradient.
static Value *extreme_gradient(Builder *b, Value *g, Value *x, Value *y, Dims axes) {
    Value *wins = build_binary(b, OP_EQUAL, x, y), *wide = build_widened(b, g);
    Value *share = build_div(b, wide, build_reduce(b, OP_ADD, build_indicator(b, wins, wide), axes));
    return build_select(b, wins, build_cast(b, share, dtype_of(g)), build_number(b, g, 0));
}

static Value *reduce_gradient(Builder *b, Node *node, Value *const *output_grads, int input) {
    const ReduceAttrs *reduce = node->op.attrs;
    Value *g = output_grads[0], *x = node->inputs[input];
    switch (reduce->op) {
    case OP_ADD: return build_broadcast(b, g, dims_of(x));
    case OP_MUL: return product_gradient(b, g, x, reduce->axes);
    default: return extreme_gradient(b, g, x, &node->outputs[0], reduce->axes);
    }
}

// They are cut along the longest of the reduced axes.
static Terms reduce_terms(const Node *node) {
    const ReduceAttrs *reduce = node->op.attrs;
    Terms terms = {.combine = reduce->op, .axes = {-1}};
    for (int i = 0; i < reduce->axes.count; i++) {
        int axis = (int)reduce->axes.at[i];
        if (dim_of(node->inputs[0], axis) > terms.count) {
            terms.count = dim_of(node->inputs[0], axis);
            terms.axes[0] = axis;
        }
    }
    return terms;
}

const Primitive reduce_primitive = {
    .name = "reduce",
    .attrs_size = sizeof(ReduceAttrs),
    .fields = (const Field[]){ENUM_FIELD(ReduceAttrs, op, scalar_op_name),
                              FIELD(ReduceAttrs, axes, DIMS),
                              ENUM_FIELD(ReduceAttrs, to, dtype_enum_name),
                              {0}},
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = reduce_infer,
    .evaluate = reduce_evaluate,
    .gradient = reduce_gradient,
    .reads = axes_reads,
    .affects = axes_affects,
    .terms = reduce_terms,
};

static Dims ascending_axes(Builder *b, Dims axes, int rank) {
    bool named[MAX_RANK] = {0};
    for (int i = 0; i < axes.count; i++)
        named[checked_axis(b, axes.at[i], rank)] = true;
    Dims ascending = NO_DIMS;
    for (int axis = 0; axis < rank; axis++)
        if (named[axis])
            ascending.at[ascending.count++] = axis;
    return ascending;
}

Value *build_reduce(Builder *b, ScalarOp op, Value *x, Dims axes) {
    ReduceAttrs reduce = {op, ascending_axes(b, axes, rank_of(x))};
    return axes.count == 0 ? x : BUILD(b, &reduce_primitive, &reduce, x);
}

// The sum is taken in a type wide enough for it and for the count.
Value *build_mean(Builder *b, Value *x, Dims axes) {
    axes = ascending_axes(b, axes, rank_of(x));
    if (axes.count == 0)
        return x;
    int64_t count = 1;
    for (int i = 0; i < axes.count; i++)
        count *= dim_of(x, axes.at[i]);
    bool narrow_integer = (dtype_kind(dtype_of(x)) & KIND_INTEGER) && dtype_size(dtype_of(x)) < 8;
    Value *sum = build_reduce(b, OP_ADD, narrow_integer ? build_cast(b, x, DT_I64) : build_widened(b, x), axes);
    return build_cast(b, build_binary_number(b, OP_DIV, sum, (double)count), dtype_of(x));
}

Value *build_sum_to(Builder *b, Value *x, Dims dims) {
    Dims axes = NO_DIMS;
    int added = rank_of(x) - dims.count;
    for (int axis = 0; axis < rank_of(x); axis++)
        if (dim_of(x, axis) != (axis < added ? 1 : dims.at[axis - added]))
            axes.at[axes.count++] = axis;
    return build_reshape(b, build_reduce(b, OP_ADD, x, axes), dims);
}

// ---- scan

static bool scan_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const ScanAttrs *scan = op->attrs;
    if (scan->op != OP_ADD && scan->op != OP_MUL)
        return fail(error, "a scan must be by add or mul");
    outputs[0] = inputs[0];
    return expect_combinable(scan->op, &inputs[0], error) && expect_axis(scan->axis, inputs[0].rank, error);
}

static bool scan_evaluate(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    const ScanAttrs *scan = op->attrs;
    const View *x = &inputs[0], *y = &outputs[0];
    DType dtype = x->type.dtype;
    int64_t x_step = view_steps(x).at[scan->axis], y_step = view_steps(y).at[scan->axis];
    Walk lines = walk_lines(x, y, (int)scan->axis);
    for (Cursor at = walk_start(&lines); at.more; walk_next(&lines, &at)) {
        Scalar total = scalar_op_identity(scan->op, dtype);
        for (int64_t i = 0; i < x->type.dims[scan->axis]; i++) {
            total = scalar_combine(scan->op, dtype, total, scalar_load(dtype, x->data + at.offset[0] + i * x_step));
            scalar_store(dtype, y->data + at.offset[1] + i * y_step, total);
        }
    }
    return true;
}

static Value *sums_from_the_end(Builder *b, Value *x, int axis) {
    return build_flip(b, build_scan(b, OP_ADD, build_flip(b, x, axis), axis), axis);
}

// dx[i] is the sum over j >= i of g[j] y[j] / x[i]. Past a zero of x that is zero, and at the first zero the products
// are formed again without it.
static Value *running_product_gradient(Builder *b, Value *g, Value *x, Value *y, int axis) {
    Value *zero = is_zero(b, x);
    Value *zeros_so_far = build_scan(b, OP_ADD, build_cast(b, zero, DT_I64), axis);
    Value *first_zero = build_binary(b, OP_AND, zero, build_binary_number(b, OP_EQUAL, zeros_so_far, 1));
    Value *y_without = build_scan(b, OP_MUL, one_where(b, first_zero, x), axis);
    Value *at_zero = sums_from_the_end(b, build_mul(b, g, y_without), axis);
    Value *elsewhere = build_div(b, sums_from_the_end(b, build_mul(b, g, y), axis), one_where(b, zero, x));
    return build_select(b, first_zero, at_zero, elsewhere);
}

static Value *scan_gradient(Builder *b, Node *node, Value *const *output_grads, int input) {
    const ScanAttrs *scan = node->op.attrs;
    if (scan->op == OP_ADD)
        return sums_from_the_end(b, output_grads[0], (int)scan->axis);
    return running_product_gradient(b, output_grads[0], node->inputs[input], &node->outputs[0], (int)scan->axis);
}

static int scan_inplace(G_GNUC_UNUSED const Node *node, InplaceVariant *variants) {
    variants[0] = (InplaceVariant){"ScanInplace", 0, 0, INPLACE_PRIORITY};
    return 1;
}

// The product of one run might overflow where the whole does not.
static int scan_row_axis(const Node *node) {
    const ScanAttrs *scan = node->op.attrs;
    return scan->op == OP_ADD ? (int)scan->axis : -1;
}

static OpWork scan_work(G_GNUC_UNUSED const Op *op, G_GNUC_UNUSED const View *inputs,
                        G_GNUC_UNUSED const View *outputs) {
    return (OpWork){.operations = 1, .serial = true};
}

const Primitive scan_primitive = {
    .name = "scan",
    .attrs_size = sizeof(ScanAttrs),
    .fields = (const Field[]){ENUM_FIELD(ScanAttrs, op, scalar_op_name), FIELD(ScanAttrs, axis, INT), {0}},
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = scan_infer,
    .evaluate = scan_evaluate,
    .gradient = scan_gradient,
    .reads = axes_reads,
    .affects = axes_affects,
    .grain = axes_grain,
    .inplace = scan_inplace,
    .row_axis = scan_row_axis,
    .decompose = scan_in_runs,
    .work = scan_work,
};

Value *build_scan(Builder *b, ScalarOp op, Value *x, int axis) {
    ScanAttrs scan = {op, checked_axis(b, axis, rank_of(x))};
    return BUILD(b, &scan_primitive, &scan, x);
}

// ---- sort

static bool sort_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const SortAttrs *sort = op->attrs;
    const Type *x = &inputs[0];
    if (!expect_kind(x, KIND_NUMBER | KIND_BOOL, "the input", error) || !expect_axis(sort->axis, x->rank, error))
        return false;
    outputs[0] = type_make(DT_I64, type_dims(x));
    outputs[0].dims[sort->axis] = sort->count;
    return (sort->count >= 0 && sort->count <= x->dims[sort->axis]) ||
           fail(error, "cannot take %" G_GINT64_FORMAT " elements from axis %d of %s", sort->count, (int)sort->axis,
                type_text(x).text);
}

// The first indices of a line are chosen in a heap that is the output itself, so sorting needs no memory. The index
// that comes last in the order is on top.
typedef struct {
    Row line, indices;
    bool descending;
} Heap;

static bool comes_before(const Heap *heap, int64_t i, int64_t j) {
    DType dtype = heap->line.dtype;
    int order = scalar_order(dtype, scalar_load(dtype, row_from(heap->line, i).data),
                             scalar_load(dtype, row_from(heap->line, j).data));
    return order == 0 ? i < j : (order > 0) == heap->descending;
}

static int64_t heap_get(const Heap *heap, int64_t place) {
    return scalar_load(DT_I64, row_from(heap->indices, place).data).i;
}

static void heap_set(const Heap *heap, int64_t place, int64_t index) {
    scalar_store(DT_I64, row_from(heap->indices, place).data, (Scalar){.i = index});
}

// Puts `index` at `place`, or as far below it as it belongs.
static void sift_down(const Heap *heap, int64_t size, int64_t place, int64_t index) {
    for (int64_t child; (child = 2 * place + 1) < size; place = child) {
        child += child + 1 < size && comes_before(heap, heap_get(heap, child), heap_get(heap, child + 1));
        if (!comes_before(heap, index, heap_get(heap, child)))
            break;
        heap_set(heap, place, heap_get(heap, child));
    }
    heap_set(heap, place, index);
}

static void sort_line(const Heap *heap, int64_t length, int64_t count) {
    for (int64_t i = count - 1; i >= 0; i--)
        sift_down(heap, count, i, i);
    for (int64_t i = count; i < length; i++)
        if (comes_before(heap, i, heap_get(heap, 0)))
            sift_down(heap, count, 0, i);
    for (int64_t size = count - 1; size > 0; size--) {
        int64_t last = heap_get(heap, 0);
        sift_down(heap, size, 0, heap_get(heap, size));
        heap_set(heap, size, last);
    }
}

static bool sort_evaluate(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    const SortAttrs *sort = op->attrs;
    const View *x = &inputs[0], *y = &outputs[0];
    int64_t x_step = view_steps(x).at[sort->axis], y_step = view_steps(y).at[sort->axis];
    Walk lines = walk_lines(x, y, (int)sort->axis);
    for (Cursor at = walk_start(&lines); at.more; walk_next(&lines, &at)) {
        Heap heap = {{x->type.dtype, x->data + at.offset[0], x_step},
                     {DT_I64, y->data + at.offset[1], y_step},
                     sort->descending};
        sort_line(&heap, x->type.dims[sort->axis], sort->count);
    }
    return true;
}

// Runs help only where most of the row is dropped. They are filled up with an infinity or NaN, which bytes may lack.
static int sort_row_axis(const Node *node) {
    const SortAttrs *sort = node->op.attrs;
    DType dtype = dtype_of(node->inputs[0]);
    bool can_fill = dtype_kind(dtype) & KIND_INTEGER || (dtype_is_float(dtype) && dtype_size(dtype) > 1);
    return can_fill && 4 * sort->count <= dim_of(node->inputs[0], sort->axis) ? (int)sort->axis : -1;
}

static OpWork sort_work(const Op *op, const View *inputs, G_GNUC_UNUSED const View *outputs) {
    enum { OPERATIONS_A_LEVEL = 8 }; // of the heap
    int64_t length = inputs[0].type.dims[((const SortAttrs *)op->attrs)->axis];
    return (OpWork){.operations = OPERATIONS_A_LEVEL * log2(2 + (double)length)};
}

const Primitive sort_primitive = {
    .name = "sort",
    .attrs_size = sizeof(SortAttrs),
    .fields =
        (const Field[]){
            FIELD(SortAttrs, axis, INT), FIELD(SortAttrs, count, INT), FIELD(SortAttrs, descending, BOOL), {0}},
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = sort_infer,
    .evaluate = sort_evaluate,
    .reads = axes_reads,
    .affects = axes_affects,
    .grain = axes_grain,
    .row_axis = sort_row_axis,
    .decompose = sort_in_runs,
    .work = sort_work,
};

Value *build_argsort(Builder *b, Value *x, int axis, int64_t count, bool descending) {
    SortAttrs sort = {checked_axis(b, axis, rank_of(x)), count, descending};
    return BUILD(b, &sort_primitive, &sort, x);
}
