#include "ir/ops/collectives.h"

#include "ir/ops.h"

#include <string.h>

enum { MOST_REPLICAS = 1 << 16 };

static bool infer_collective(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const CollectiveAttrs *attrs = op->attrs;
    bool gathers = op->primitive == &all_gather_primitive, stacks = op->primitive == &all_to_all_primitive;
    if (attrs->replicas < 1 || attrs->replicas > MOST_REPLICAS || attrs->axis < 0 || attrs->axis >= inputs->rank ||
        inputs->rank + stacks > MAX_RANK)
        return fail(error, "its replicas or its axis do not suit %s", type_text(inputs).text);
    Dims dims = type_dims(inputs);
    if (gathers ? dims.at[attrs->axis] > MAX_ELEMENTS : dims.at[attrs->axis] % attrs->replicas != 0)
        return fail(error, "%s cannot be shared among %d replicas", type_text(inputs).text, (int)attrs->replicas);
    dims.at[attrs->axis] = gathers ? dims.at[attrs->axis] * attrs->replicas : dims.at[attrs->axis] / attrs->replicas;
    *outputs = (Type){inputs->dtype, dims.count + stacks, {attrs->replicas}};
    for (int axis = 0; axis < dims.count; axis++)
        outputs->dims[axis + stacks] = dims.at[axis];
    return true;
}

static bool evaluate_collective(G_GNUC_UNUSED const Op *op, const View *inputs, const View *outputs,
                                G_GNUC_UNUSED GError **error) {
    int rank = inputs->type.rank, added = outputs->type.rank - rank;
    FOR_EACH_INDEX (index, outputs->type.dims, outputs->type.rank) {
        int64_t source[MAX_RANK];
        for (int axis = 0; axis < rank; axis++)
            source[axis] = index[axis + added] % inputs->type.dims[axis];
        memcpy(view_at(outputs, index), view_at(inputs, source), dtype_size(inputs->type.dtype));
    }
    return true;
}

// The gradients are those of the sum of all replicas' losses.

static Value *all_gather_gradient(Builder *b, Node *node, Value *const *grads, G_GNUC_UNUSED int input) {
    const CollectiveAttrs *attrs = node->op.attrs;
    return build_reduce_scatter(b, OP_ADD, grads[0], (int)attrs->replicas, (int)attrs->axis);
}

static Value *all_to_all_gradient(Builder *b, Node *node, Value *const *grads, G_GNUC_UNUSED int input) {
    const CollectiveAttrs *attrs = node->op.attrs;
    Value *returned = BUILD(b, &all_to_all_primitive, (&(CollectiveAttrs){attrs->replicas, 0}), grads[0]);
    Dims order = dims_insert(b, dims_range(dims_iota(rank_of(grads[0])), 1, rank_of(grads[0])), (int)attrs->axis, 0);
    Value *parts = build_transpose(b, build_reshape(b, returned, dims_of(grads[0])), order);
    return build_reshape(b, parts, dims_of(node->inputs[0]));
}

static const Field collective_fields[] = {
    FIELD(CollectiveAttrs, replicas, INT), FIELD(CollectiveAttrs, axis, INT), {NULL}};

#define COLLECTIVE(label)                                                                                 \
    .name = (label), .attrs_size = sizeof(CollectiveAttrs), .fields = collective_fields, .min_inputs = 1, \
    .max_inputs = 1, .infer = infer_collective, .evaluate = evaluate_collective, .order = ORDER_ROW_MAJOR

const Primitive all_gather_primitive = {COLLECTIVE("all_gather"), .gradient = all_gather_gradient};
const Primitive all_to_all_primitive = {COLLECTIVE("all_to_all"), .gradient = all_to_all_gradient};
const Primitive own_part_primitive = {COLLECTIVE("own_part")};

static bool infer_same(G_GNUC_UNUSED const Op *op, const Type *inputs, Type *outputs, G_GNUC_UNUSED GError **error) {
    *outputs = *inputs;
    return true;
}

#define ALONE_AN_IDENTITY(label) \
    { .name = (label), .min_inputs = 1, .max_inputs = 1, .infer = infer_same, .evaluate = evaluate_collective }

const Primitive rank_sum_primitive = ALONE_AN_IDENTITY("rank_sum");
const Primitive after_batches_primitive = ALONE_AN_IDENTITY("after_batches");

__attribute__((constructor)) static void register_collectives(void) {
    primitive_register(&all_gather_primitive);
    primitive_register(&all_to_all_primitive);
    primitive_register(&own_part_primitive);
    primitive_register(&rank_sum_primitive);
    primitive_register(&after_batches_primitive);
}

const CollectiveAttrs *node_collective(const Node *node) {
    return node->op.primitive->fields == collective_fields ? node->op.attrs : NULL;
}

static Value *build_collective(Builder *b, const Primitive *primitive, Value *x, int replicas, int axis) {
    return replicas == 1 ? x : BUILD(b, primitive, (&(CollectiveAttrs){replicas, axis}), x);
}

Value *build_all_gather(Builder *b, Value *x, int replicas, int axis) {
    return build_collective(b, &all_gather_primitive, x, replicas, axis);
}

Value *build_own_part(Builder *b, Value *x, int replicas, int axis) {
    return build_collective(b, &own_part_primitive, x, replicas, axis);
}

static Value *combine_first_axis(Builder *b, ScalarOp op, Value *x) {
    return build_reshape(b, build_reduce(b, op, x, DIMS(0)), dims_remove(dims_of(x), 0));
}

Value *build_all_reduce(Builder *b, ScalarOp op, Value *x, int replicas) {
    return replicas == 1 ? x : combine_first_axis(b, op, build_all_gather(b, build_unsqueeze(b, x, 0), replicas, 0));
}

Value *build_reduce_scatter(Builder *b, ScalarOp op, Value *x, int replicas, int axis) {
    return replicas == 1 ? x : combine_first_axis(b, op, build_collective(b, &all_to_all_primitive, x, replicas, axis));
}
