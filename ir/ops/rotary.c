// Rotary position embedding.
#include "ir/ops.h"
#include "ir/ops/common.h"
#include "ir/ops/composites.h"

enum { X, COSINES, SINES };

static bool is_interleaved(const Op *op) {
    return ((const RotaryAttrs *)op->attrs)->interleaved;
}

static bool rotary_infer(G_GNUC_UNUSED const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const Type *x = &inputs[X];
    if (!expect_kind(x, KIND_FLOAT, "the input", error) || !expect_rank(x, 4, 4, "the input", error) ||
        !expect_rank(&inputs[COSINES], 3, 3, "the cosines", error))
        return false;
    Dims angles = DIMS(x->dims[0], x->dims[2], MIN(inputs[COSINES].dims[2], x->dims[3] / 2));
    outputs[0] = *x;
    return expect_type(&inputs[COSINES], x->dtype, angles, "the cosines", error) &&
           expect_type(&inputs[SINES], x->dtype, angles, "the sines", error);
}

static bool rotary_evaluate(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    int64_t pairs = inputs[COSINES].type.dims[2];
    view_copy(outputs, &inputs[X]);
    FOR_EACH_INDEX (at, outputs->type.dims, 3)
        for (int64_t pair = 0; pair < pairs; pair++) {
            int64_t angle[] = {at[0], at[2], pair};
            int64_t first[] = {at[0], at[1], at[2], is_interleaved(op) ? 2 * pair : pair};
            int64_t second[] = {at[0], at[1], at[2], first[3] + (is_interleaved(op) ? 1 : pairs)};
            double cosine = view_load(&inputs[COSINES], angle).f, sine = view_load(&inputs[SINES], angle).f;
            double real = view_load(&inputs[X], first).f, imaginary = view_load(&inputs[X], second).f;
            view_store(outputs, first, (Scalar){.f = real * cosine - imaginary * sine});
            view_store(outputs, second, (Scalar){.f = real * sine + imaginary * cosine});
        }
    return true;
}

static Box rotary_reads(const Node *node, int input, const Box *output) {
    Box box = whole_input(node, input);
    if (input == X)
        return box_across(box, output, DIMS(3));
    box_narrow(&box, 0, box_span(output, 0));
    box_narrow(&box, 1, box_span(output, 2));
    return box;
}

static Dims rotary_grain(const Node *node) {
    return grain_keeping(node, DIMS(3));
}

static int rotary_inner_axis(G_GNUC_UNUSED const Node *node, int operand) {
    return operand == COSINES || operand == SINES ? 2 : 3;
}

static Value *rotary_decompose(Builder *b, const Node *node) {
    Value *x = node->inputs[X];
    int64_t pairs = dim_of(node->inputs[COSINES], 2), size = dim_of(x, 3);
    int axis = is_interleaved(&node->op) ? 4 : 3;
    Value *cosines = build_unsqueeze(b, build_unsqueeze(b, node->inputs[COSINES], 1), axis);
    Value *sines = build_unsqueeze(b, build_unsqueeze(b, node->inputs[SINES], 1), axis);
    Value *front = build_slice_axis(b, x, 3, 0, 2 * pairs);
    Value *paired =
        build_reshape(b, front, dims_insert(b, DIMS(dim_of(x, 0), dim_of(x, 1), dim_of(x, 2), pairs), axis, 2));
    Value *real = build_slice_axis(b, paired, axis, 0, 1), *imaginary = build_slice_axis(b, paired, axis, 1, 2);
    Value *turned[2];
    turned[0] = build_sub(b, build_mul(b, real, cosines), build_mul(b, imaginary, sines));
    turned[1] = build_add(b, build_mul(b, real, sines), build_mul(b, imaginary, cosines));
    front = build_reshape(b, build_concat(b, turned, 2, axis), dims_of(front));
    if (2 * pairs == size)
        return front;
    return build_concat(b, (Value *[]){front, build_slice_axis(b, x, 3, 2 * pairs, size)}, 2, 3);
}

const Primitive rotary_primitive = {
    .name = "rotary",
    .attrs_size = sizeof(RotaryAttrs),
    .fields = (const Field[]){FIELD(RotaryAttrs, interleaved, BOOL), {0}},
    .min_inputs = 3,
    .max_inputs = 3,
    .infer = rotary_infer,
    .evaluate = rotary_evaluate,
    .gradients = gradients_by_decomposition,
    .reads = rotary_reads,
    .grain = rotary_grain,
    .inner_axis = rotary_inner_axis,
    .decompose = rotary_decompose,
};
