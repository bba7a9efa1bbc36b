// Fills what lies past a length that is known at run time. Around a softmax and its weighted sum, the attention pass
// turns it into spans, and then nothing reads the padding at all.
#include "ir/ops.h"
#include "ir/ops/common.h"
#include "ir/ops/composites.h"

#include <math.h>

enum { X, LENGTH };

static const FillPaddingAttrs *attrs_of(const Op *op) {
    return op->attrs;
}

static double fill_of(const Op *op) {
    return attrs_of(op)->lowest ? -INFINITY : 0;
}

static bool fill_padding_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    outputs[0] = inputs[X];
    return expect_kind(&inputs[X], attrs_of(op)->lowest ? KIND_FLOAT : KIND_NUMBER, "the input", error) &&
           expect_axis(attrs_of(op)->axis, inputs[X].rank, error) &&
           expect_type(&inputs[LENGTH], DT_I64, NO_DIMS, "the length", error);
}

static bool fill_padding_evaluate(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    int64_t length = view_load(&inputs[LENGTH], (int64_t[]){0}).i;
    Scalar fill = attrs_of(op)->lowest ? (Scalar){.f = fill_of(op)} : (Scalar){0};
    FOR_EACH_INDEX (at, outputs->type.dims, outputs->type.rank)
        view_store(outputs, at, at[attrs_of(op)->axis] < length ? view_load(&inputs[X], at) : fill);
    return true;
}

static Box fill_padding_reads(const Node *node, int input, const Box *output) {
    return input == X ? *output : whole_input(node, input);
}

static Dims fill_padding_grain(const Node *node) {
    return grain_keeping(node, DIMS(attrs_of(&node->op)->axis));
}

static Value *fill_padding_decompose(Builder *b, const Node *node) {
    Value *x = node->inputs[X];
    int axis = (int)attrs_of(&node->op)->axis;
    Dims along = dims_filled(rank_of(x), 1);
    along.at[axis] = dim_of(x, axis);
    Value *is_real = build_binary(b, OP_LESS, build_iota(b, DT_I64, along, axis), node->inputs[LENGTH]);
    return build_select(b, is_real, x, build_number(b, x, fill_of(&node->op)));
}

const Primitive fill_padding_primitive = {
    .name = "fill_padding",
    .attrs_size = sizeof(FillPaddingAttrs),
    .fields = (const Field[]){FIELD(FillPaddingAttrs, axis, INT), FIELD(FillPaddingAttrs, lowest, BOOL), {0}},
    .min_inputs = 2,
    .max_inputs = 2,
    .infer = fill_padding_infer,
    .evaluate = fill_padding_evaluate,
    .gradients = gradients_by_decomposition,
    .reads = fill_padding_reads,
    .grain = fill_padding_grain,
    .decompose = fill_padding_decompose,
};
