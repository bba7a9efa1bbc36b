// The matmul of a mixture of experts, in which each row chooses its matrix at run time.
#include "ir/ops.h"
#include "ir/ops/common.h"
#include "ir/ops/composites.h"

enum { X, WEIGHTS, EXPERTS };

static bool routed_infer(G_GNUC_UNUSED const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const Type *x = &inputs[X], *w = &inputs[WEIGHTS];
    if (!expect_kind(x, KIND_FLOAT, "the input", error) || !expect_rank(x, 3, 3, "the input", error) ||
        !expect_rank(w, 3, 3, "the weights", error))
        return false;
    outputs[0] = type_make(x->dtype, DIMS(x->dims[0], x->dims[1], w->dims[2]));
    return expect_type(w, x->dtype, DIMS(w->dims[0], x->dims[2], w->dims[2]), "the weights", error) &&
           expect_type(&inputs[EXPERTS], DT_I64, DIMS(x->dims[0], x->dims[1]), "the experts", error);
}

static bool routed_evaluate(G_GNUC_UNUSED const Op *op, const View *inputs, const View *outputs,
                            G_GNUC_UNUSED GError **error) {
    const View *w = &inputs[WEIGHTS];
    FOR_EACH_INDEX (at, outputs->type.dims, 3) {
        int64_t expert = view_load(&inputs[EXPERTS], at).i;
        double sum = 0;
        for (int64_t k = 0; expert >= 0 && expert < w->type.dims[0] && k < w->type.dims[1]; k++)
            sum +=
                view_load(&inputs[X], (int64_t[]){at[0], at[1], k}).f * view_load(w, (int64_t[]){expert, k, at[2]}).f;
        view_store(outputs, at, (Scalar){.f = sum});
    }
    return true;
}

static Box routed_reads(const Node *node, int input, const Box *output) {
    return box_across(whole_input(node, input), output, input == WEIGHTS ? DIMS(0, 1) : input == X ? DIMS(2) : NO_DIMS);
}

static int routed_inner_axis(G_GNUC_UNUSED const Node *node, int operand) {
    return operand == WEIGHTS || operand == EXPERTS ? -1 : 2;
}

// Every expert takes every row, which then keeps one result.
static Value *routed_decompose(Builder *b, const Node *node) {
    Value *x = node->inputs[X], *w = node->inputs[WEIGHTS];
    int64_t rows = dim_of(x, 0) * dim_of(x, 1);
    Value *all = build_matmul(b, build_reshape(b, x, DIMS(rows, dim_of(x, 2))), w);
    Value *kept = BUILD(b, &gather_primitive, &(GatherAttrs){0}, build_move_axis(b, all, 0, 1),
                        build_reshape(b, node->inputs[EXPERTS], DIMS(rows, 1)));
    return build_reshape(b, kept, dims_of(node->outputs));
}

static OpWork routed_work(G_GNUC_UNUSED const Op *op, const View *inputs, const View *outputs) {
    double depth = (double)inputs[X].type.dims[2];
    return (OpWork){.multiply_adds = (double)type_count(&outputs->type) * depth, .terms = depth};
}

const Primitive routed_matmul_primitive = {
    .name = "routed_matmul",
    .min_inputs = 3,
    .max_inputs = 3,
    .infer = routed_infer,
    .evaluate = routed_evaluate,
    .gradients = gradients_by_decomposition,
    .reads = routed_reads,
    .order = ORDER_ROW_MAJOR,
    .inner_axis = routed_inner_axis,
    .decompose = routed_decompose,
    .work = routed_work,
};
