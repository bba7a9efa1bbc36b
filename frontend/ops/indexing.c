// Gathers and scatters. Each is reshaped to a table of rows [batch, rows, columns] and a list of row numbers.
// Indices are checked on the device, at run time.
#include "frontend/ops/common.h"

#include <inttypes.h>

static int64_t product_of(const Value *x, int begin, int end) {
    return dims_product(dims_range(dims_of(x), begin, end));
}

// [the axes before `begin`, those up to `end`, the rest]
static Value *as_table(Builder *b, Value *x, int begin, int end) {
    return build_reshape(b, x,
                         DIMS(product_of(x, 0, begin), product_of(x, begin, end), product_of(x, end, rank_of(x))));
}

static Value *gathered(Builder *b, Value *table, Value *rows) {
    return BUILD(b, &gather_primitive, &(GatherAttrs){0}, table, rows);
}

// Writes `updates` to the rows [batch, count] of a table.
static Value *scattered(Builder *b, Value *table, Value *rows, Value *updates, ScalarOp combine) {
    ScatterAttrs attrs = {combine};
    updates = build_reshape(b, updates, DIMS(dim_of(rows, 0), dim_of(rows, 1), dim_of(table, 2)));
    return BUILD(b, &scatter_primitive, &attrs, table, rows, updates);
}

static int read_axis(OnnxCall *c) {
    return attr_axis(c, "axis", 0, rank_of(c->in[0]));
}

static Value *indices_along(OnnxCall *c, int axis) {
    return build_checked_indices(c->b, c->in[1], dim_of(c->in[0], axis));
}

static void import_gather(OnnxCall *c) {
    int axis = read_axis(c);
    c->out[0] = build_take(c->b, c->in[0], indices_along(c, axis), axis);
}

// Exporters pick whole rows by expanding their indices over the later axes. For such indices this gives the row
// numbers [batch, count], so that rows move in one piece. Otherwise it gives NULL.
static Value *whole_rows(OnnxCall *c, int axis) {
    Value *x = c->in[0], *indices = c->in[1];
    Dims covering = dims_of(x);
    covering.at[axis] = dim_of(indices, axis);
    if (!made_by(indices, &broadcast_primitive) || !dims_equal(dims_of(indices), covering))
        return NULL;
    Value *source = indices->node->inputs[0];
    if (product_of(source, axis + 1, rank_of(source)) != 1)
        return NULL;
    source = build_reshape(c->b, source, dims_range(dims_of(source), 0, axis + 1));
    Value *rows = build_checked_indices(c->b, source, dim_of(x, axis));
    return flattened(c->b, build_broadcast(c->b, rows, dims_range(covering, 0, axis + 1)), axis);
}

static void import_gather_elements(OnnxCall *c) {
    Builder *b = c->b;
    int axis = read_axis(c);
    Value *x = c->in[0], *rows = whole_rows(c, axis);
    c->out[0] = rows ? build_reshape(b, gathered(b, as_table(b, x, axis, axis + 1), rows), dims_of(c->in[1]))
                     : build_take_along(b, x, indices_along(c, axis), axis);
}

static ScalarOp read_reduction(OnnxCall *c) {
    static const ScalarOp for_numbers[] = {OP_COPY, OP_ADD, OP_MUL, OP_MAX, OP_MIN};
    static const ScalarOp for_bools[] = {OP_COPY, OP_MAX, OP_MIN, OP_MAX, OP_MIN};
    int choice = attr_choice(c, "reduction", "none|add|mul|max|min");
    return dtype_of(c->in[0]) == DT_BOOL ? for_bools[choice] : for_numbers[choice];
}

static void import_scatter_elements(OnnxCall *c) {
    Builder *b = c->b;
    int axis = read_axis(c);
    ScalarOp combine = read_reduction(c);
    Value *x = c->in[0], *updates = c->in[2], *rows = whole_rows(c, axis);
    if (rows && type_same_shape(&updates->type, &c->in[1]->type))
        c->out[0] = build_reshape(b, scattered(b, as_table(b, x, axis, axis + 1), rows, updates, combine), dims_of(x));
    else
        c->out[0] = build_put_along(b, x, indices_along(c, axis), updates, axis, combine);
}

// How many axes of the data each index tuple covers.
static int tuple_length(OnnxCall *c, int batch_axes) {
    int64_t length = dim_of(c->in[1], -1);
    onnx_require(c, batch_axes + length <= rank_of(c->in[0]), "indices of %s cover more axes than data of %s has",
                 type_text(&c->in[1]->type).text, type_text(&c->in[0]->type).text);
    return (int)length;
}

// i64[batch, tuples]: the row that each index tuple picks from the axes of `x` after the batch.
static Value *tuple_rows(Builder *b, const Value *x, Value *tuples, int batch_axes) {
    tuples = as_table(b, tuples, batch_axes, rank_of(tuples) - 1);
    Value *rows = NULL;
    for (int64_t i = 0; i < dim_of(tuples, 2); i++) {
        int64_t size = dim_of(x, batch_axes + i);
        Value *index = build_checked_indices(b, build_squeeze(b, build_slice_axis(b, tuples, 2, i, i + 1), 2), size);
        rows = rows ? build_add(b, build_binary_number(b, OP_MUL, rows, (double)size), index) : index;
    }
    return rows ? rows : build_broadcast(b, build_scalar(b, DT_I64, 0), DIMS(dim_of(tuples, 0), dim_of(tuples, 1)));
}

// The shape of what index tuples pick: one slice for each, of the axes of `x` from `first_whole` on.
static Dims picked_dims(Builder *b, const Value *x, const Value *tuples, int first_whole) {
    return dims_join(b, dims_range(dims_of(tuples), 0, rank_of(tuples) - 1),
                     dims_range(dims_of(x), first_whole, rank_of(x)));
}

static void import_gather_nd(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *tuples = c->in[1];
    int batch_axes = (int)attr_int_within(c, "batch_dims", 0, 0, MIN(rank_of(x), rank_of(tuples)) - 1);
    onnx_require(c, dims_equal(dims_range(dims_of(x), 0, batch_axes), dims_range(dims_of(tuples), 0, batch_axes)),
                 "data of %s and indices of %s differ in their first %d axes", type_text(&x->type).text,
                 type_text(&tuples->type).text, batch_axes);
    int first_whole = batch_axes + tuple_length(c, batch_axes);
    Value *picked = gathered(b, as_table(b, x, batch_axes, first_whole), tuple_rows(b, x, tuples, batch_axes));
    c->out[0] = build_reshape(b, picked, picked_dims(b, x, tuples, first_whole));
}

static void import_scatter_nd(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *tuples = c->in[1], *updates = c->in[2];
    int first_whole = tuple_length(c, 0);
    Dims expected = picked_dims(b, x, tuples, first_whole);
    onnx_require(c, dims_equal(dims_of(updates), expected), "the updates are %s, but the indices call for %s",
                 dims_text(dims_of(updates)).text, dims_text(expected).text);
    Value *table =
        scattered(b, as_table(b, x, 0, first_whole), tuple_rows(b, x, tuples, 0), updates, read_reduction(c));
    c->out[0] = build_reshape(b, table, dims_of(x));
}

// i64[batch, 1], from an input with a number for each example.
static Value *per_example(Builder *b, Value *numbers, int64_t batch, const char *what) {
    build_require(b, count_of(numbers) == batch, "%s is %s, but the batch has %" PRId64 " examples", what,
                  type_text(&numbers->type).text, batch);
    return build_reshape(b, build_cast(b, numbers, DT_I64), DIMS(batch, 1));
}

static void import_tensor_scatter(OnnxCall *c) {
    Builder *b = c->b;
    Value *cache = c->in[0], *update = c->in[1];
    int axis = attr_axis(c, "axis", -2, rank_of(cache));
    int64_t batch = dim_of(cache, 0), capacity = dim_of(cache, axis), length = dim_of(update, axis);
    Dims expected = dims_of(cache);
    expected.at[axis] = MIN(length, capacity);
    onnx_require(c, axis > 0, "axis must not be the batch axis");
    onnx_require(c, dims_equal(dims_of(update), expected), "an update of %s does not fit a cache of %s along axis %d",
                 type_text(&update->type).text, type_text(&cache->type).text, axis);
    Value *rows = build_iota(b, DT_I64, DIMS(batch, length), 1);
    if (c->in[2])
        rows = build_add(b, rows, per_example(b, c->in[2], batch, "write_indices"));
    rows = attr_choice(c, "mode", "linear|circular") ? build_binary_number(b, OP_MOD, rows, (double)capacity)
                                                     : checked_positions(b, rows, capacity);
    rows = build_broadcast(b, build_unsqueeze(b, rows, 1), DIMS(batch, product_of(cache, 1, axis), length));
    Value *table = scattered(b, as_table(b, cache, axis, axis + 1), flattened(b, rows, 2), update, OP_COPY);
    c->out[0] = build_reshape(b, table, dims_of(cache));
}

static void import_reverse_sequence(OnnxCall *c) {
    Builder *b = c->b;
    int batch_axis = (int)attr_int_within(c, "batch_axis", 1, 0, 1);
    onnx_require(c, attr_int_within(c, "time_axis", 0, 0, 1) != batch_axis, "time_axis and batch_axis must differ");
    Value *x = build_move_axis(b, c->in[0], batch_axis, 0);
    int64_t batch = dim_of(x, 0), steps = dim_of(x, 1);
    Value *lengths = checked_positions(b, per_example(b, c->in[1], batch, "sequence_lens"), steps + 1);
    Value *times = build_iota(b, DT_I64, DIMS(batch, steps), 1);
    Value *mirrored = build_sub(b, build_binary_number(b, OP_SUB, lengths, 1), times);
    Value *rows = build_select(b, build_binary(b, OP_LESS, times, lengths), mirrored, times);
    Value *reversed = gathered(b, as_table(b, x, 1, 2), rows);
    c->out[0] = build_move_axis(b, build_reshape(b, reversed, dims_of(x)), 0, batch_axis);
}

ONNX_OPS({"Gather", 1, ONNX_LATEST, "data:a1+ indices:i", import_gather},
         {"GatherElements", 11, ONNX_LATEST, "data:a1+ indices:i1+", import_gather_elements},
         {"GatherND", 11, ONNX_LATEST, "data:a1+ indices:i1+", import_gather_nd},
         {"Scatter", 9, ONNX_LATEST, "data:A1+ indices:i1+ updates:A1+", import_scatter_elements},
         {"ScatterElements", 11, ONNX_LATEST, "data:A1+ indices:i1+ updates:A1+", import_scatter_elements},
         {"ScatterND", 11, ONNX_LATEST, "data:A1+ indices:i1+ updates:A", import_scatter_nd},
         {"TensorScatter", 24, ONNX_LATEST, "past_cache:A2+ update:A2+ write_indices:i1?", import_tensor_scatter},
         {"ReverseSequence", 10, ONNX_LATEST, "input:a2+ sequence_lens:i1", import_reverse_sequence})
