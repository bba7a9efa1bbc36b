// The broadcast view: axes of one element, repeated. A broadcast of a broadcast is built as one.
#include "ir/ops/common.h"
#include "ir/ops/reduce.h"
#include "ir/ops/views.h"

static bool expect_broadcast(const Type *x, Dims dims, GError **error) {
    bool fits = x->rank <= dims.count;
    for (int axis = 0; fits && axis < x->rank; axis++)
        fits = x->dims[axis] == 1 || x->dims[axis] == dims.at[dims.count - x->rank + axis];
    return fits || fail(error, "cannot broadcast %s to shape %s", type_text(x).text, dims_text(dims).text);
}

static bool broadcast_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    Dims dims = ((const ShapeAttrs *)op->attrs)->dims;
    outputs[0] = type_make(inputs[0].dtype, dims);
    return expect_list(dims, inputs[0].rank, 0, MAX_ELEMENTS, "the shape", error) &&
           expect_broadcast(&inputs[0], dims, error);
}

static bool broadcast_restride(const Op *op, View *view, G_GNUC_UNUSED int64_t *offset) {
    Dims dims = ((const ShapeAttrs *)op->attrs)->dims;
    for (int axis = 0; axis < dims.count; axis++)
        if (view->type.dims[axis] != dims.at[axis])
            view->strides[axis] = 0;
    view->type = type_make(view->type.dtype, dims);
    return true;
}

static Dims repeated_axes(const Node *node) {
    Dims axes = NO_DIMS;
    for (int axis = 0; axis < rank_of(node->inputs[0]); axis++)
        if (dim_of(node->inputs[0], axis) != dim_of(&node->outputs[0], axis))
            axes.at[axes.count++] = axis;
    return axes;
}

static Box broadcast_reads(const Node *node, int input, const Box *output) {
    return box_across(whole_input(node, input), output, repeated_axes(node));
}

static Box broadcast_affects(const Node *node, G_GNUC_UNUSED int input, const Box *region) {
    return box_across(whole_output(node), region, repeated_axes(node));
}

static void broadcast_localize(G_GNUC_UNUSED const Node *node, const Box *output, void *attrs) {
    ((ShapeAttrs *)attrs)->dims = box_dims(output);
}

static Value *broadcast_gradient(Builder *b, Node *node, Value *const *output_grads, int input) {
    return build_sum_to(b, output_grads[0], dims_of(node->inputs[input]));
}

const Primitive broadcast_primitive = {
    .name = "broadcast",
    .attrs_size = sizeof(ShapeAttrs),
    .fields = (const Field[]){FIELD(ShapeAttrs, dims, DIMS), {0}},
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = broadcast_infer,
    .restride = broadcast_restride,
    .gradient = broadcast_gradient,
    .reads = broadcast_reads,
    .affects = broadcast_affects,
    .localize = broadcast_localize,
};

Value *build_broadcast(Builder *b, Value *x, Dims dims) {
    if (dims_equal(dims, dims_of(x)))
        return x;
    GError *error = NULL;
    if (!expect_broadcast(&x->type, dims, &error))
        build_throw(b, error);
    if (made_by(x, &broadcast_primitive))
        x = x->node->inputs[0];
    if (rank_of(x) < dims.count)
        x = build_reshape(b, x, dims_join(b, dims_filled(dims.count - rank_of(x), 1), dims_of(x)));
    return dims_equal(dims, dims_of(x)) ? x : BUILD(b, &broadcast_primitive, &(ShapeAttrs){dims}, x);
}

Dims broadcast_dims(Builder *b, Dims x, Dims y) {
    Dims result = x.count >= y.count ? x : y, shorter = x.count >= y.count ? y : x;
    int64_t *aligned = &result.at[result.count - shorter.count];
    for (int axis = 0; axis < shorter.count; axis++) {
        if (aligned[axis] == 1)
            aligned[axis] = shorter.at[axis];
        build_require(b, shorter.at[axis] == 1 || shorter.at[axis] == aligned[axis],
                      "shapes %s and %s do not broadcast", dims_text(x).text, dims_text(y).text);
    }
    return result;
}
