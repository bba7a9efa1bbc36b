// Gather and scatter, and the builders that reshape NumPy's forms of indexing to them.
#include "ir/ops/indexing.h"
#include "ir/constant.h"
#include "ir/ops.h"
#include "ir/ops/common.h"
#include "ir/ops/map.h"
#include "ir/ops/views.h"
#include "ir/ops/walk.h"

enum { TABLE, INDICES, UPDATES };

// Checks a table and its indices, and gives the type of the rows that they pick.
static bool infer_picked(const Type *inputs, int64_t origin, Type *picked, GError **error) {
    const Type *table = &inputs[TABLE], *indices = &inputs[INDICES];
    if (!expect_rank(table, 3, 3, "the table", error) || !expect_rank(indices, 2, 2, "the indices", error) ||
        !expect_type(indices, DT_I64, DIMS(table->dims[0], indices->dims[1]), "the indices", error))
        return false;
    *picked = type_make(table->dtype, DIMS(table->dims[0], indices->dims[1], table->dims[2]));
    return expect_list(DIMS(origin), 1, -MAX_ELEMENTS, MAX_ELEMENTS, "the origin", error);
}

// The table's row for an index, or -1 if the table does not hold it.
static int64_t row_number(const View *table, int64_t origin, const View *indices, const int64_t *at) {
    int64_t index = view_load(indices, at).i;
    return index >= origin && index < origin + table->type.dims[1] ? index - origin : -1;
}

static Row row_at(const View *view, const Dims *steps, int64_t batch, int64_t number) {
    return (Row){view->type.dtype, view->data + batch * steps->at[0] + number * steps->at[1], steps->at[2]};
}

static Value *gather_rows(Builder *b, int64_t origin, Value *table, Value *indices) {
    return BUILD(b, &gather_primitive, &(GatherAttrs){origin}, table, indices);
}

static Value *scatter_rows(Builder *b, ScalarOp combine, int64_t origin, Value *table, Value *indices, Value *updates) {
    ScatterAttrs scatter = {combine, origin};
    return BUILD(b, &scatter_primitive, &scatter, table, indices, updates);
}

static Value *zeros_like(Builder *b, const Value *x) {
    return build_zeros(b, dtype_of(x), dims_of(x));
}

// ---- gather

static bool gather_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    return infer_picked(inputs, ((const GatherAttrs *)op->attrs)->origin, outputs, error);
}

static bool gather_evaluate(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    int64_t origin = ((const GatherAttrs *)op->attrs)->origin;
    const View *table = &inputs[TABLE], *y = &outputs[0];
    Dims table_steps = view_steps(table), y_steps = view_steps(y);
    FOR_EACH_INDEX (at, y->type.dims, 2) {
        int64_t number = row_number(table, origin, &inputs[INDICES], at);
        Row to = row_at(y, &y_steps, at[0], at[1]);
        if (number >= 0)
            row_copy(to, row_at(table, &table_steps, at[0], number), y->type.dims[2]);
        else
            row_clear(to, y->type.dims[2]);
    }
    return true;
}

static Box gather_reads(const Node *node, int input, const Box *output) {
    return box_across(whole_input(node, input), output, input == TABLE ? DIMS(1) : NO_DIMS);
}

static Box gather_affects(const Node *node, int input, const Box *region) {
    return box_across(whole_output(node), region, DIMS(input == TABLE ? 1 : 2));
}

static Value *gather_gradient(Builder *b, Node *node, Value *const *output_grads, G_GNUC_UNUSED int input) {
    // A row that is picked often sums many terms, and a scatter rounds after each.
    Value *g = build_widened(b, output_grads[0]), *table = node->inputs[TABLE];
    Value *sums = scatter_rows(b, OP_ADD, ((const GatherAttrs *)node->op.attrs)->origin,
                               build_zeros(b, dtype_of(g), dims_of(table)), node->inputs[INDICES], g);
    return build_cast(b, sums, dtype_of(table));
}

static int gather_inner_axis(G_GNUC_UNUSED const Node *node, int operand) {
    return operand == INDICES ? -1 : 2;
}

// A part of the table that lacks a row gives zero bits for it, so the parts' results are combined as integers.
static Terms gather_terms(const Node *node) {
    const Value *table = node->inputs[TABLE];
    bool fits_integer = dtype_size(dtype_of(table)) <= 8;
    return (Terms){
        .count = fits_integer ? dim_of(table, 1) : 0, .combine = OP_OR, .axes = {[TABLE] = 1, [INDICES] = -1}};
}

static void gather_keep_terms(void *attrs, int64_t begin, G_GNUC_UNUSED int64_t end) {
    ((GatherAttrs *)attrs)->origin += begin;
}

static OpWork gather_work(G_GNUC_UNUSED const Op *op, G_GNUC_UNUSED const View *inputs,
                          G_GNUC_UNUSED const View *outputs) {
    return (OpWork){.terms = 1};
}

const Primitive gather_primitive = {
    .name = "gather",
    .attrs_size = sizeof(GatherAttrs),
    .fields = (const Field[]){FIELD(GatherAttrs, origin, INT), {0}},
    .min_inputs = 2,
    .max_inputs = 2,
    .infer = gather_infer,
    .evaluate = gather_evaluate,
    .gradient = gather_gradient,
    .reads = gather_reads,
    .affects = gather_affects,
    .order = ORDER_ROW_MAJOR,
    .inner_axis = gather_inner_axis,
    .is_lookup = true,
    .terms = gather_terms,
    .keep_terms = gather_keep_terms,
    .work = gather_work,
};

// ---- scatter

static bool scatter_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const ScatterAttrs *scatter = op->attrs;
    ScalarOp how = scatter->combine;
    if (how != OP_COPY && how != OP_ADD && how != OP_MUL && how != OP_MAX && how != OP_MIN)
        return fail(error, "a scatter must combine by copy, add, mul, max or min");
    outputs[0] = inputs[TABLE];
    DType dtype = inputs[TABLE].dtype;
    Type picked;
    return infer_picked(inputs, scatter->origin, &picked, error) &&
           expect_type(&inputs[UPDATES], dtype, type_dims(&picked), "the updates", error) &&
           (how == OP_COPY || scalar_op_infer(how, (DType[MAX_ARITY]){dtype, dtype}, DT_NONE, &dtype, error));
}

static void row_combine(ScalarOp op, Row to, Row from, int64_t count) {
    Scalar old[CHUNK], updates[CHUNK];
    for (int64_t first = 0; first < count; first += CHUNK) {
        int64_t run = MIN(count - first, CHUNK);
        row_load(row_from(to, first), run, old);
        row_load(row_from(from, first), run, updates);
        for (int64_t i = 0; i < run; i++)
            old[i] = scalar_combine(op, to.dtype, old[i], updates[i]);
        row_store(row_from(to, first), run, old);
    }
}

static bool scatter_evaluate(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    const ScatterAttrs *scatter = op->attrs;
    const View *updates = &inputs[UPDATES], *y = &outputs[0];
    if (y->data != inputs[TABLE].data)
        view_copy(y, &inputs[TABLE]);
    Dims update_steps = view_steps(updates), y_steps = view_steps(y);
    FOR_EACH_INDEX (at, updates->type.dims, 2) {
        int64_t number = row_number(y, scatter->origin, &inputs[INDICES], at);
        if (number < 0)
            continue;
        Row to = row_at(y, &y_steps, at[0], number), from = row_at(updates, &update_steps, at[0], at[1]);
        if (scatter->combine == OP_COPY)
            row_copy(to, from, y->type.dims[2]);
        else
            row_combine(scatter->combine, to, from, y->type.dims[2]);
    }
    return true;
}

static Box scatter_reads(const Node *node, int input, const Box *output) {
    return box_across(whole_input(node, input), output, input == TABLE ? NO_DIMS : DIMS(1));
}

static Box scatter_affects(const Node *node, int input, const Box *region) {
    if (input == TABLE)
        return *region;
    return box_across(whole_output(node), region, input == INDICES ? DIMS(1, 2) : DIMS(1));
}

static void scatter_localize(G_GNUC_UNUSED const Node *node, const Box *output, void *attrs) {
    ((ScatterAttrs *)attrs)->origin += output->begin[1];
}

// The rows that a scatter's indices pick from `table`, and its updates applied to another table.
static Value *picked(Builder *b, const Node *node, Value *table) {
    return gather_rows(b, ((const ScatterAttrs *)node->op.attrs)->origin, table, node->inputs[INDICES]);
}

static Value *applied(Builder *b, const Node *node, ScalarOp combine, Value *table, Value *updates) {
    return scatter_rows(b, combine, ((const ScatterAttrs *)node->op.attrs)->origin, table, node->inputs[INDICES],
                        updates);
}

// Of several updates to one row, only the last reaches the output.
static Value *replacement_gradient(Builder *b, Node *node, Value *g, int input) {
    Value *updates = node->inputs[UPDATES];
    if (input == TABLE)
        return applied(b, node, OP_COPY, g, zeros_like(b, updates));
    Value *turns = build_iota(b, DT_I64, DIMS(dim_of(updates, 0), dim_of(updates, 1), 1), 1);
    Value *last_turns = applied(b, node, OP_COPY, build_zeros(b, DT_I64, DIMS(dim_of(g, 0), dim_of(g, 1), 1)), turns);
    Value *is_last = build_binary(b, OP_EQUAL, picked(b, node, last_turns), turns);
    return build_select(b, is_last, picked(b, node, g), build_number(b, g, 0));
}

// The product of the other factors, found without dividing by a zero.
static Value *factor_gradient(Builder *b, Node *node, Value *g, int input) {
    Value *table = node->inputs[TABLE], *updates = node->inputs[UPDATES];
    if (input == TABLE)
        return applied(b, node, OP_MUL, g, updates);
    Value *zero = build_binary_number(b, OP_EQUAL, updates, 0), *zero_count = build_cast(b, zero, DT_I64);
    Value *safe = build_select(b, zero, build_number(b, updates, 1), updates);
    Value *row_zeros = applied(b, node, OP_ADD, build_zeros(b, DT_I64, dims_of(table)), zero_count);
    Value *others = build_div(b, picked(b, node, applied(b, node, OP_MUL, build_mul(b, g, table), safe)), safe);
    return build_select(b, build_binary(b, OP_EQUAL, picked(b, node, row_zeros), zero_count), others,
                        build_number(b, g, 0));
}

// Equal extremes share the gradient.
static Value *contender_gradient(Builder *b, Node *node, Value *g, int input) {
    Value *y = &node->outputs[0];
    Value *table_wins = build_binary(b, OP_EQUAL, node->inputs[TABLE], y);
    Value *update_wins = build_binary(b, OP_EQUAL, node->inputs[UPDATES], picked(b, node, y));
    Value *winners = applied(b, node, OP_ADD, build_indicator(b, table_wins, g), build_indicator(b, update_wins, g));
    Value *share = build_div(b, g, winners), *zero = build_number(b, g, 0);
    return input == TABLE ? build_select(b, table_wins, share, zero)
                          : build_select(b, update_wins, picked(b, node, share), zero);
}

static Value *scatter_gradient(Builder *b, Node *node, Value *const *output_grads, int input) {
    Value *g = output_grads[0];
    switch (((const ScatterAttrs *)node->op.attrs)->combine) {
    case OP_ADD: return input == TABLE ? g : picked(b, node, g);
    case OP_COPY: return replacement_gradient(b, node, g, input);
    case OP_MUL: return factor_gradient(b, node, g, input);
    default: return contender_gradient(b, node, g, input);
    }
}

static int scatter_inplace(G_GNUC_UNUSED const Node *node, InplaceVariant *variants) {
    variants[0] = (InplaceVariant){"ScatterInplace", TABLE, 0, INPLACE_PRIORITY};
    return 1;
}

// The table is only copied, as a whole.
static int scatter_inner_axis(G_GNUC_UNUSED const Node *node, int operand) {
    return operand == TABLE || operand == INDICES ? -1 : 2;
}

const Primitive scatter_primitive = {
    .name = "scatter",
    .attrs_size = sizeof(ScatterAttrs),
    .fields = (const Field[]){ENUM_FIELD(ScatterAttrs, combine, scalar_op_name), FIELD(ScatterAttrs, origin, INT), {0}},
    .min_inputs = 3,
    .max_inputs = 3,
    .infer = scatter_infer,
    .evaluate = scatter_evaluate,
    .gradient = scatter_gradient,
    .reads = scatter_reads,
    .affects = scatter_affects,
    .localize = scatter_localize,
    .inplace = scatter_inplace,
    .order = ORDER_ROW_MAJOR,
    .inner_axis = scatter_inner_axis,
};

// ---- NumPy's forms

Value *build_checked_indices(Builder *b, Value *indices, int64_t size) {
    build_require(b, dtype_kind(dtype_of(indices)) & KIND_INTEGER, "the indices are %s, but must be integers",
                  type_text(&indices->type).text);
    return build_binary_number(b, OP_CHECK_INDEX, build_cast(b, indices, DT_I64), (double)size);
}

Value *build_take(Builder *b, Value *x, Value *indices, int axis) {
    axis = checked_axis(b, axis, rank_of(x));
    Dims before = dims_range(dims_of(x), 0, axis), after = dims_range(dims_of(x), axis + 1, rank_of(x));
    Dims dims = dims_join(b, dims_join(b, before, dims_of(indices)), after);
    double index;
    if (count_of(indices) == 1 && constant_scalar(indices, &index) && index >= 0 && index < (double)dim_of(x, axis))
        return build_reshape(b, build_slice_axis(b, x, axis, (int64_t)index, (int64_t)index + 1), dims);
    Value *table = build_reshape(b, x, DIMS(dims_product(before), dim_of(x, axis), dims_product(after)));
    indices = build_reshape(b, indices, DIMS(1, count_of(indices)));
    indices = build_broadcast(b, indices, DIMS(dim_of(table, 0), count_of(indices)));
    return build_reshape(b, gather_rows(b, 0, table, indices), dims);
}

// How much shorter the indices are than x on each axis but `axis`.
static Dims shortfall(Builder *b, const Value *x, const Value *indices, int axis) {
    Dims missing = dims_filled(rank_of(x), 0);
    bool fits = rank_of(indices) == rank_of(x);
    for (int other = 0; fits && other < rank_of(x); other++) {
        missing.at[other] = other == axis ? 0 : dim_of(x, other) - dim_of(indices, other);
        fits = missing.at[other] >= 0;
    }
    build_require(b, fits, "indices %s must have the rank of %s, and fit its shape on every axis but %d",
                  type_text(&indices->type).text, type_text(&x->type).text, axis);
    return missing;
}

// [lines, length, 1], with a line for each coordinate of the other axes.
static Value *as_lines(Builder *b, Value *x, int axis) {
    Dims dims = DIMS(dims_product(dims_remove(dims_of(x), axis)), dim_of(x, axis), 1);
    return build_reshape(b, build_move_axis(b, x, axis, -1), dims);
}

static Value *from_lines(Builder *b, Value *lines, Dims dims, int axis) {
    return build_move_axis(b, build_reshape(b, lines, dims_append(b, dims_remove(dims, axis), dims.at[axis])), -1,
                           axis);
}

Value *build_take_along(Builder *b, Value *x, Value *indices, int axis) {
    axis = checked_axis(b, axis, rank_of(x));
    Dims missing = shortfall(b, x, indices, axis);
    for (int other = 0; other < rank_of(x); other++)
        x = build_slice_axis(b, x, other, 0, dim_of(x, other) - missing.at[other]);
    Value *lines = gather_rows(b, 0, as_lines(b, x, axis), build_squeeze(b, as_lines(b, indices, axis), 2));
    return from_lines(b, lines, dims_of(indices), axis);
}

Value *build_put_along(Builder *b, Value *x, Value *indices, Value *updates, int axis, ScalarOp combine) {
    axis = checked_axis(b, axis, rank_of(x));
    build_require(b, type_same_shape(&indices->type, &updates->type), "indices %s and updates %s differ in shape",
                  type_text(&indices->type).text, type_text(&updates->type).text);
    // Lines that the indices do not reach get ones that scatter nothing.
    Dims none = dims_filled(rank_of(x), 0), missing = shortfall(b, x, indices, axis);
    indices = build_pad(b, indices, none, missing, build_number(b, indices, -1));
    updates = build_pad(b, updates, none, missing, NULL);
    Value *lines = scatter_rows(b, combine, 0, as_lines(b, x, axis), build_squeeze(b, as_lines(b, indices, axis), 2),
                                as_lines(b, updates, axis));
    return from_lines(b, lines, dims_of(x), axis);
}
