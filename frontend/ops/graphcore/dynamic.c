// PopART's slices at offsets that are known only at run time, which are gathers and scatters, and Init, which makes
// the tensors that they fill.
#include "frontend/ops/graphcore/graphcore.h"

Value *put_slices(Builder *b, Value *x, int axis, Value *positions, Value *updates, ScalarOp combine) {
    Dims dims = dims_of(x);
    int64_t before = dims_product(dims_range(dims, 0, axis)),
            after = dims_product(dims_range(dims, axis + 1, dims.count));
    positions = flattened(b, build_broadcast(b, positions, dims_range(dims_of(updates), 0, axis + 1)), axis);
    Value *table =
        BUILD(b, &scatter_primitive, &(ScatterAttrs){combine}, build_reshape(b, x, DIMS(before, dims.at[axis], after)),
              positions, build_reshape(b, updates, DIMS(before, dim_of(updates, axis), after)));
    return build_reshape(b, table, dims);
}

typedef struct {
    Dims axes;
    Value *positions[MAX_RANK]; // for each of those, i64[size]
    Dims dims;
} DynamicSlice;

// A slice starts inside the tensor, and wraps around its end.
static DynamicSlice read_slice(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    attr_require(c, "axes");
    DynamicSlice slice = {distinct_axes(b, attr_ints(c, "axes"), rank_of(x)), .dims = dims_of(x)};
    Dims sizes = attr_dims(c, "sizes", NO_DIMS);
    onnx_require(c, slice.axes.count > 0 && sizes.count == slice.axes.count && count_of(c->in[1]) == sizes.count,
                 "there are %d axes, %d sizes and %" PRId64 " offsets, but each axis needs one of each",
                 slice.axes.count, sizes.count, count_of(c->in[1]));
    Value *offsets = build_reshape(b, c->in[1], DIMS(sizes.count));
    for (int i = 0; i < sizes.count; i++) {
        int64_t length = dim_of(x, slice.axes.at[i]);
        onnx_require(c, sizes.at[i] > 0 && sizes.at[i] <= length,
                     "a slice of %" PRId64 " does not fit an axis of %" PRId64, sizes.at[i], length);
        slice.dims.at[slice.axes.at[i]] = sizes.at[i];
        Value *start = checked_positions(b, entry_at(b, offsets, 0, i), length);
        Value *unwrapped = build_add(b, build_iota(b, DT_I64, DIMS(sizes.at[i]), 0), start);
        slice.positions[i] = build_binary_number(b, OP_MOD, unwrapped, (double)length);
    }
    return slice;
}

// A slice that is given may leave out its axes of one element.
static Value *as_slice(OnnxCall *c, Value *given, const DynamicSlice *slice) {
    onnx_require(c,
                 rank_of(given) < slice->dims.count ? count_of(given) == dims_product(slice->dims)
                                                    : dims_equal(dims_of(given), slice->dims),
                 "the slice is %s, but axes and sizes call for %s", type_text(&given->type).text,
                 dims_text(slice->dims).text);
    return build_reshape(c->b, given, slice->dims);
}

// A third input only gives the result its shape.
static void import_dynamic_slice(OnnxCall *c) {
    DynamicSlice slice = read_slice(c);
    Value *y = c->in[0];
    for (int i = 0; i < slice.axes.count; i++)
        y = build_take(c->b, y, slice.positions[i], (int)slice.axes.at[i]);
    if (c->in[2])
        as_slice(c, c->in[2], &slice);
    c->out[0] = c->in[2] ? build_reshape(c->b, y, dims_of(c->in[2])) : y;
}

// Takes out the band along one axis, updates that along the rest, and puts it back.
static Value *updated(Builder *b, Value *x, const DynamicSlice *slice, int i, Value *update, ScalarOp combine) {
    int axis = (int)slice->axes.at[i];
    if (i == slice->axes.count - 1)
        return put_slices(b, x, axis, slice->positions[i], update, combine);
    Value *band = updated(b, build_take(b, x, slice->positions[i], axis), slice, i + 1, update, combine);
    return put_slices(b, x, axis, slice->positions[i], band, OP_COPY);
}

// Without a slice, as for DynamicZero, it writes zeros.
static void import_dynamic_update(OnnxCall *c) {
    DynamicSlice slice = read_slice(c);
    Value *update = c->in[2] ? as_slice(c, c->in[2], &slice) : build_zeros(c->b, dtype_of(c->in[0]), slice.dims);
    c->out[0] = updated(c->b, c->in[0], &slice, 0, update, c->op->variant);
}

// Copies runs of rows. Each row of the destination looks for the run that covers it.
static void import_sequence_slice(OnnxCall *c) {
    Builder *b = c->b;
    Value *source = flattened(b, c->in[0], 1), *destination = flattened(b, c->in[1], 1);
    int64_t rows = dim_of(destination, 0);
    onnx_require(c, dim_of(source, 1) == dim_of(destination, 1), "the rows of %s and %s differ in size",
                 type_text(&c->in[0]->type).text, type_text(&c->in[1]->type).text);
    Value *lengths = checked_positions(b, c->in[2], rows + 1), *empty = build_binary_number(b, OP_EQUAL, lengths, 0);
    Value *from = build_cast(b, with_dims(b, c->in[3], dims_of(lengths), "sourceOffset"), DT_I64);
    Value *to = build_cast(b, with_dims(b, c->in[4], dims_of(lengths), "destinationOffset"), DT_I64);
    from = checked_positions(b, replaced_where(b, empty, from, 0), dim_of(source, 0) + 1);
    to = checked_positions(b, replaced_where(b, empty, to, 0), rows + 1);
    Value *row = build_iota(b, DT_I64, DIMS(rows, 1), 0),
          *ends = checked_positions(b, build_add(b, to, lengths), rows + 1);
    Value *covers = build_binary(b, OP_AND, at_most(b, to, row), below(b, row, ends));
    Value *picked =
        build_reduce(b, OP_MAX, where_else(b, covers, build_add(b, build_sub(b, row, to), from), -1), DIMS(1));
    Value *unused = build_binary_number(b, OP_LESS, picked, 0);
    picked = checked_positions(b, replaced_where(b, unused, picked, 0), dim_of(source, 0));
    Value *copied = build_take(b, source, build_squeeze(b, picked, 1), 0);
    Value *kept = attr_int(c, "zeroUnused", 0) ? build_zeros(b, dtype_of(source), NO_DIMS) : destination;
    c->out[0] = build_reshape(b, build_select(b, unused, kept, copied), dims_of(c->in[1]));
}

// Zeros, also where the node leaves the contents open. The type's number is PopART's, not ONNX's.
static void import_init(OnnxCall *c) {
    static const DType dtypes[] = {DT_U8,  DT_I8,   DT_U16, DT_I16, DT_I32,  DT_I64, DT_U32,
                                   DT_U64, DT_BOOL, DT_F32, DT_F16, DT_BF16, DT_F64};
    attr_require(c, "shape");
    attr_int_within(c, "init_type", 0, 0, 1);
    DType dtype = dtypes[attr_int_within(c, "data_type", -1, 0, G_N_ELEMENTS(dtypes) - 1)];
    Type type = checked_type(c->b, dtype, attr_dims(c, "shape", NO_DIMS));
    c->out[0] = build_zeros(c->b, dtype, type_dims(&type));
}

ONNX_OPS({GRAPHCORE("DynamicSlice"), "X:A1+ offset:i slice:A?", import_dynamic_slice},
         {GRAPHCORE("DynamicUpdate"), "X:A1+ offset:i slice:A", import_dynamic_update, OP_COPY},
         {GRAPHCORE("DynamicAdd"), "X:N1+ offset:i slice:N", import_dynamic_update, OP_ADD},
         {GRAPHCORE("DynamicZero"), "X:n1+ offset:i", import_dynamic_update, OP_COPY},
         {GRAPHCORE("SequenceSlice"), "source:N2+ destination:N2+ N:i1 sourceOffset:i1 destinationOffset:i1",
          import_sequence_slice},
         {GRAPHCORE("Init"), "", import_init, 0, ONNX_NO_GRADIENT})
