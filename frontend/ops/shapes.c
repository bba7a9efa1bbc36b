// Ops that give the same elements another shape or order, and those that read a shape. All become views.
#include "frontend/ops/common.h"

#include <inttypes.h>

static void import_reshape(OnnxCall *c) {
    Value *x = c->in[0];
    Dims dims = c->opset < 5 ? attr_dims(c, "shape", NO_DIMS) : input_dims(c, 1, NO_DIMS);
    bool zero_copies = !attr_int(c, "allowzero", 0);
    for (int axis = 0; axis < dims.count && zero_copies; axis++)
        if (dims.at[axis] == 0) {
            onnx_require(c, axis < rank_of(x), "the shape copies dimension %d, which %s does not have", axis,
                         type_text(&x->type).text);
            dims.at[axis] = dim_of(x, axis);
        }
    c->out[0] = build_reshape(c->b, x, dims);
}

static void import_flatten(OnnxCall *c) {
    int rank = rank_of(c->in[0]), axis = (int)attr_int_within(c, "axis", MIN(1, rank), -rank, rank);
    c->out[0] = flattened(c->b, c->in[0], axis < 0 ? axis + rank : axis);
}

static void import_squeeze(OnnxCall *c) {
    Value *x = c->in[0];
    Dims axes = distinct_axes(c->b, attr_or_input_ints(c, "axes", 1, 13), rank_of(x)), dims = NO_DIMS;
    bool all = !axes.count && !c->in[1];
    for (int axis = 0; axis < rank_of(x); axis++) {
        bool listed = dims_contain(axes, axis);
        onnx_require(c, !listed || dim_of(x, axis) == 1, "axis %d of %s cannot be squeezed: its size is not 1", axis,
                     type_text(&x->type).text);
        if (!listed && !(all && dim_of(x, axis) == 1))
            dims = dims_append(c->b, dims, dim_of(x, axis));
    }
    c->out[0] = build_reshape(c->b, x, dims);
}

static void import_unsqueeze(OnnxCall *c) {
    Value *x = c->in[0];
    if (c->opset < 13)
        attr_require(c, "axes");
    IntList listed = attr_or_input_ints(c, "axes", 1, 13);
    onnx_require(c, rank_of(x) + listed.count <= MAX_RANK, "the result would pass the limit of %d axes", MAX_RANK);
    int rank = rank_of(x) + (int)listed.count;
    Dims axes = distinct_axes(c->b, listed, rank), dims = dims_of(x);
    for (int axis = 0; axis < rank; axis++)
        if (dims_contain(axes, axis))
            dims = dims_insert(c->b, dims, axis, 1);
    c->out[0] = build_reshape(c->b, x, dims);
}

static void import_transpose(OnnxCall *c) {
    int rank = rank_of(c->in[0]);
    Dims permutation = distinct_axes(c->b, attr_ints(c, "perm"), rank);
    if (!permutation.count)
        for (int axis = rank - 1; axis >= 0; axis--)
            permutation = dims_append(c->b, permutation, axis);
    onnx_require(c, permutation.count == rank, "perm has %d entries, but the input has %d axes", permutation.count,
                 rank);
    c->out[0] = build_transpose(c->b, c->in[0], permutation);
}

static void import_expand(OnnxCall *c) {
    Dims dims = input_dims(c, 1, NO_DIMS);
    checked_type(c->b, dtype_of(c->in[0]), dims);
    c->out[0] = build_broadcast(c->b, c->in[0], broadcast_dims(c->b, dims_of(c->in[0]), dims));
}

// A broadcast along a new axis in front of each that repeats, which is then joined to it. As many go together as the
// limit on the rank allows, since each such step is a copy.
static Value *repeated(Builder *b, Value *x, Dims repeats) {
    Dims dims = dims_of(x), single = dims, spread = dims;
    for (int axis = repeats.count - 1; axis >= 0; axis--) {
        int64_t times = repeats.at[axis];
        build_require(b, times >= 0 && times <= MAX_ELEMENTS, "repeats has %" PRId64 ", which is negative or too large",
                      times);
        if (times == 1)
            continue;
        if (single.count == MAX_RANK) {
            x = build_reshape(b, build_broadcast(b, build_reshape(b, x, single), spread), dims);
            single = spread = dims;
        }
        single = dims_insert(b, single, axis, 1);
        spread = dims_insert(b, spread, axis, times);
        checked_type(b, dtype_of(x), spread);
        dims.at[axis] *= times;
    }
    return build_reshape(b, build_broadcast(b, build_reshape(b, x, single), spread), dims);
}

static void import_tile_one_axis(OnnxCall *c) {
    int axis = checked_axis(c->b, input_int(c, 2, 0), rank_of(c->in[0]));
    Dims repeats = dims_filled(rank_of(c->in[0]), 1);
    repeats.at[axis] = input_int(c, 1, 1);
    c->out[0] = repeated(c->b, c->in[0], repeats);
}

static void import_tile(OnnxCall *c) {
    Value *x = c->in[0];
    Dims repeats = input_dims(c, 1, NO_DIMS);
    onnx_require(c, repeats.count == rank_of(x), "repeats has %d entries, but the input has %d axes", repeats.count,
                 rank_of(x));
    c->out[0] = repeated(c->b, x, repeats);
}

static int64_t read_block_size(OnnxCall *c) {
    attr_require(c, "blocksize");
    return attr_int_within(c, "blocksize", 1, 1, 1 << 14);
}

static void import_depth_to_space(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    int64_t block = read_block_size(c), batch = dim_of(x, 0), height = dim_of(x, 2), width = dim_of(x, 3);
    onnx_require(c, dim_of(x, 1) % (block * block) == 0,
                 "the channels of %s do not divide into blocks of %" PRId64 " by %" PRId64, type_text(&x->type).text,
                 block, block);
    int64_t depth = dim_of(x, 1) / (block * block);
    if (attr_choice(c, "mode", "DCR|CRD"))
        x = build_transpose(b, build_reshape(b, x, DIMS(batch, depth, block, block, height, width)),
                            DIMS(0, 1, 4, 2, 5, 3));
    else
        x = build_transpose(b, build_reshape(b, x, DIMS(batch, block, block, depth, height, width)),
                            DIMS(0, 3, 4, 1, 5, 2));
    c->out[0] = build_reshape(b, x, DIMS(batch, depth, height * block, width * block));
}

static void import_space_to_depth(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    int64_t block = read_block_size(c), batch = dim_of(x, 0), depth = dim_of(x, 1);
    onnx_require(c, dim_of(x, 2) % block == 0 && dim_of(x, 3) % block == 0,
                 "the image of %s does not divide into blocks of %" PRId64 " by %" PRId64, type_text(&x->type).text,
                 block, block);
    int64_t height = dim_of(x, 2) / block, width = dim_of(x, 3) / block;
    x = build_reshape(b, x, DIMS(batch, depth, height, block, width, block));
    x = build_transpose(b, x, attr_choice(c, "mode", "DCR|CRD") ? DIMS(0, 1, 3, 5, 2, 4) : DIMS(0, 3, 5, 1, 2, 4));
    c->out[0] = build_reshape(b, x, DIMS(batch, depth * block * block, height, width));
}

static int64_t clamped_axis(int64_t axis, int rank) {
    return axis < 0 ? MAX(axis + rank, 0) : MIN(axis, rank);
}

static void import_shape(OnnxCall *c) {
    const Type *type = &c->in[0]->type;
    int64_t start = clamped_axis(attr_int(c, "start", 0), type->rank);
    int64_t end = clamped_axis(attr_int(c, "end", type->rank), type->rank);
    c->out[0] = build_ints(c->b, type->dims + start, MAX(end - start, 0));
}

static void import_size(OnnxCall *c) {
    c->out[0] = build_scalar(c->b, DT_I64, (double)count_of(c->in[0]));
}

ONNX_OPS({"Reshape", 1, 4, "data:a", import_reshape}, {"Reshape", 5, ONNX_LATEST, "data:a shape:i1!", import_reshape},
         {"Flatten", 1, ONNX_LATEST, "input:a", import_flatten}, {"Squeeze", 1, 12, "data:a", import_squeeze},
         {"Squeeze", 13, ONNX_LATEST, "data:a axes:i1-!?", import_squeeze},
         {"Unsqueeze", 1, 12, "data:a", import_unsqueeze},
         {"Unsqueeze", 13, ONNX_LATEST, "data:a axes:i1-!", import_unsqueeze},
         {"Transpose", 1, ONNX_LATEST, "data:a", import_transpose},
         {"Expand", 8, ONNX_LATEST, "input:a shape:i1-!", import_expand},
         {"Tile", 1, 5, "input:a tiles:n! axis:n!", import_tile_one_axis},
         {"Tile", 6, ONNX_LATEST, "input:a repeats:i1!", import_tile},
         {"DepthToSpace", 1, ONNX_LATEST, "input:a4", import_depth_to_space},
         {"SpaceToDepth", 1, ONNX_LATEST, "input:a4", import_space_to_depth},
         {"Shape", 1, ONNX_LATEST, "data:a", import_shape, 0, ONNX_NO_GRADIENT},
         {"Size", 1, ONNX_LATEST, "data:a", import_size, 0, ONNX_NO_GRADIENT})
