// The transpose view: the axes in another order. A transpose of a transpose is built as one.
#include "ir/ops/common.h"
#include "ir/ops/views.h"

static Dims permutation_of(const Op *op) {
    return ((const TransposeAttrs *)op->attrs)->permutation;
}

static Dims inverted(Dims permutation) {
    Dims inverse = permutation;
    for (int axis = 0; axis < permutation.count; axis++)
        inverse.at[permutation.at[axis]] = axis;
    return inverse;
}

static Dims permuted(Dims list, Dims permutation) {
    for (int axis = 0; axis < permutation.count; axis++)
        permutation.at[axis] = list.at[permutation.at[axis]];
    return permutation;
}

static Box permuted_region(const Box *region, Dims permutation) {
    Box result = {.rank = region->rank};
    for (int axis = 0; axis < result.rank; axis++) {
        result.begin[axis] = region->begin[permutation.at[axis]];
        result.end[axis] = region->end[permutation.at[axis]];
    }
    return result;
}

static bool expect_permutation(Dims permutation, int rank, GError **error) {
    return dims_is_permutation(permutation, rank) ||
           fail(error, "%s is not a permutation of %d axes", dims_text(permutation).text, rank);
}

static bool transpose_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    if (!expect_permutation(permutation_of(op), inputs[0].rank, error))
        return false;
    outputs[0] = type_make(inputs[0].dtype, permuted(type_dims(&inputs[0]), permutation_of(op)));
    return true;
}

static bool transpose_restride(const Op *op, View *view, G_GNUC_UNUSED int64_t *offset) {
    *view = view_transposed(view, permutation_of(op));
    return true;
}

static Box transpose_reads(const Node *node, G_GNUC_UNUSED int input, const Box *output) {
    return permuted_region(output, inverted(permutation_of(&node->op)));
}

static Box transpose_affects(const Node *node, G_GNUC_UNUSED int input, const Box *region) {
    return permuted_region(region, permutation_of(&node->op));
}

static Value *transpose_gradient(Builder *b, Node *node, Value *const *output_grads, G_GNUC_UNUSED int input) {
    return build_transpose(b, output_grads[0], inverted(permutation_of(&node->op)));
}

const Primitive transpose_primitive = {
    .name = "transpose",
    .attrs_size = sizeof(TransposeAttrs),
    .fields = (const Field[]){FIELD(TransposeAttrs, permutation, DIMS), {0}},
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = transpose_infer,
    .restride = transpose_restride,
    .gradient = transpose_gradient,
    .reads = transpose_reads,
    .affects = transpose_affects,
};

Value *build_transpose(Builder *b, Value *x, Dims permutation) {
    GError *error = NULL;
    if (!expect_permutation(permutation, rank_of(x), &error))
        build_throw(b, error);
    Dims identity = dims_iota(rank_of(x));
    if (!dims_equal(permutation, identity) && made_by(x, &transpose_primitive)) {
        permutation = permuted(permutation_of(&x->node->op), permutation);
        x = x->node->inputs[0];
    }
    return dims_equal(permutation, identity) ? x : BUILD(b, &transpose_primitive, &(TransposeAttrs){permutation}, x);
}

Value *build_move_axis(Builder *b, Value *x, int from, int to) {
    from = checked_axis(b, from, rank_of(x));
    to = checked_axis(b, to, rank_of(x));
    return build_transpose(b, x, dims_insert(b, dims_remove(dims_iota(rank_of(x)), from), to, from));
}
