// AddBias: adds a vector along axis 1. It is a primitive of its own so that the bias stays a vector for every pass.
#include "ir/ops/common.h"
#include "ir/ops/map.h"
#include "ir/ops/reduce.h"
#include "ir/ops/views.h"
#include "ir/ops/window.h"

enum { DATA, BIAS };

static bool add_bias_infer(G_GNUC_UNUSED const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const Type *data = &inputs[DATA];
    outputs[0] = *data;
    return expect_kind(data, KIND_NUMBER, "the data", error) && expect_rank(data, 2, MAX_RANK, "the data", error) &&
           expect_type(&inputs[BIAS], data->dtype, DIMS(data->dims[1]), "the bias", error);
}

static bool add_bias_evaluate(G_GNUC_UNUSED const Op *op, const View *inputs, const View *outputs, GError **error) {
    View repeated = {inputs[DATA].type, {[1] = inputs[BIAS].strides[0]}, inputs[BIAS].data};
    Op add = {&map_primitive, &(MapAttrs){OP_ADD}, 2, 1};
    return map_primitive.evaluate(&add, (View[]){inputs[DATA], repeated}, outputs, error);
}

static Box add_bias_reads(G_GNUC_UNUSED const Node *node, int input, const Box *output) {
    return input == DATA ? *output : (Box){1, {output->begin[1]}, {output->end[1]}};
}

static Box add_bias_affects(const Node *node, int input, const Box *region) {
    if (input == DATA)
        return *region;
    Box box = whole_output(node);
    box_narrow(&box, 1, box_span(region, 0));
    return box;
}

static Value *add_bias_gradient(Builder *b, Node *node, Value *const *output_grads, int input) {
    Value *g = output_grads[0];
    if (input == DATA)
        return build_named(BUILD(b, &map_primitive, &(MapAttrs){OP_COPY}, g), "AddBiasDataGrad");
    Value *sum = build_reduce(b, OP_ADD, g, dims_remove(dims_iota(rank_of(g)), 1));
    return build_reshape(b, build_named(sum, "AddBiasBiasGrad"), dims_of(node->inputs[BIAS]));
}

static int add_bias_inplace(G_GNUC_UNUSED const Node *node, InplaceVariant *variants) {
    variants[0] = (InplaceVariant){"AddBiasInplace", DATA, 0, INPLACE_PRIORITY};
    return 1;
}

const Primitive add_bias_primitive = {
    .name = "add_bias",
    .min_inputs = 2,
    .max_inputs = 2,
    .infer = add_bias_infer,
    .evaluate = add_bias_evaluate,
    .gradient = add_bias_gradient,
    .reads = add_bias_reads,
    .affects = add_bias_affects,
    .inplace = add_bias_inplace,
};

Value *build_add_bias(Builder *b, Value *data, Value *bias) {
    return build_named(BUILD(b, &add_bias_primitive, NULL, data, bias), "AddBias");
}
