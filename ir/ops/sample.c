// A composite: its pieces are a gather for each combination of taps, which give gradients for the image and the
// weights.
#include "ir/ops/sample.h"

#include "ir/ops.h"
#include "ir/ops/common.h"
#include "ir/ops/composites.h"
#include "ir/ops/walk.h"

static int positions_of(int axis) {
    return 1 + 2 * axis;
}

static int weights_of(int axis) {
    return 2 + 2 * axis;
}

static bool sample_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    ScalarOp combine = ((const SampleAttrs *)op->attrs)->combine;
    const Type *image = &inputs[0];
    int axes = image->rank - 2;
    if (combine != OP_ADD && combine != OP_MAX)
        return fail(error, "samples must combine their taps by add or max");
    if (!expect_kind(image, KIND_FLOAT, "the image", error) || !expect_rank(image, 3, MAX_RANK, "the image", error))
        return false;
    if (op->input_count != 1 + 2 * axes)
        return fail(error, "an image of %s takes positions and weights for %d axes", type_text(image).text, axes);
    for (int axis = 0; axis < axes; axis++) {
        const Type *positions = &inputs[positions_of(axis)];
        if (!expect_kind(positions, KIND_FLOAT, "the positions", error) ||
            !expect_rank(positions, 3, 3, "the positions", error))
            return false;
        Dims dims = DIMS(image->dims[0], MAX(positions->dims[1], 1), inputs[1].dims[2]);
        if (!expect_type(positions, positions->dtype, dims, "the positions", error) ||
            !expect_type(&inputs[weights_of(axis)], image->dtype, dims, "the weights", error))
            return false;
    }
    outputs[0] = type_make(image->dtype, DIMS(image->dims[0], inputs[1].dims[2], image->dims[axes + 1]));
    return true;
}

static Dims tap_counts(const View *inputs) {
    Dims counts = dims_filled(inputs[0].type.rank - 2, 0);
    for (int axis = 0; axis < counts.count; axis++)
        counts.at[axis] = inputs[positions_of(axis)].type.dims[1];
    return counts;
}

// `at` is an index of the output.
static double weighted_pixel(const View *inputs, const int64_t *at, const int64_t *choice) {
    int axes = inputs[0].type.rank - 2;
    int64_t pixel[MAX_RANK] = {at[0]};
    pixel[axes + 1] = at[2];
    double weight = 1;
    bool inside = true;
    for (int axis = 0; axis < axes; axis++) {
        int64_t tap[MAX_RANK] = {at[0], choice[axis], at[1]};
        double position = view_load(&inputs[positions_of(axis)], tap).f;
        weight *= view_load(&inputs[weights_of(axis)], tap).f;
        inside &= position >= 0 && position < (double)inputs[0].type.dims[axis + 1];
        pixel[axis + 1] = inside ? (int64_t)position : 0;
    }
    return weight * (inside ? view_load(&inputs[0], pixel).f : 0);
}

static bool sample_evaluate(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    ScalarOp combine = ((const SampleAttrs *)op->attrs)->combine;
    Dims counts = tap_counts(inputs);
    FOR_EACH_INDEX (at, outputs->type.dims, 3) {
        Scalar result = scalar_op_identity(combine, DT_F64);
        FOR_EACH_INDEX (choice, counts.at, counts.count)
            result = scalar_combine(combine, DT_F64, result, (Scalar){.f = weighted_pixel(inputs, at, choice)});
        view_store(outputs, at, result);
    }
    return true;
}

static Value *tap_of(Builder *b, Value *taps, int64_t tap) {
    return build_squeeze(b, build_slice_axis(b, taps, 1, tap, tap + 1), 1);
}

static Value *gathered_tap(Builder *b, const Node *node, Value *table, const int64_t *choice) {
    Value *flat = NULL, *inside = NULL, *weight = NULL;
    for (int axis = 0; axis < rank_of(node->inputs[0]) - 2; axis++) {
        Value *position = tap_of(b, node->inputs[positions_of(axis)], choice[axis]);
        Value *factor = tap_of(b, node->inputs[weights_of(axis)], choice[axis]);
        double size = (double)dim_of(node->inputs[0], axis + 1);
        // Just outside the image is as good as far outside, and is safe to convert. NaN fails the comparisons.
        Value *near = build_clamp(b, position, build_number(b, position, -1), build_number(b, position, size));
        Value *index = build_cast(b, near, DT_I64);
        Value *within = build_binary(b, OP_AND, build_binary(b, OP_LESS_EQUAL, build_number(b, position, 0), position),
                                     build_binary_number(b, OP_LESS, index, size));
        inside = axis ? build_binary(b, OP_AND, inside, within) : within;
        flat = axis ? build_add(b, build_binary_number(b, OP_MUL, flat, size), index) : index;
        weight = axis ? build_mul(b, weight, factor) : factor;
    }
    Value *rows = build_select(b, inside, flat, build_scalar(b, DT_I64, -1));
    return build_mul(b, BUILD(b, &gather_primitive, &(GatherAttrs){0}, table, rows), build_unsqueeze(b, weight, 2));
}

static Value *sample_decompose(Builder *b, const Node *node) {
    Value *image = node->inputs[0], *result = NULL;
    Dims counts = dims_range(dims_of(image), 1, rank_of(image) - 1);
    Value *table = build_reshape(b, image, DIMS(dim_of(image, 0), dims_product(counts), dim_of(image, -1)));
    for (int axis = 0; axis < counts.count; axis++)
        counts.at[axis] = dim_of(node->inputs[positions_of(axis)], 1);
    FOR_EACH_INDEX (choice, counts.at, counts.count) {
        Value *term = gathered_tap(b, node, table, choice);
        result = result ? build_binary(b, ((const SampleAttrs *)node->op.attrs)->combine, result, term) : term;
    }
    return result;
}

// An image of which little is read is not worth laying out with its channels innermost.
static int sample_inner_axis(const Node *node, int operand) {
    enum { MOST_UNREAD = 4 };
    if (operand > 0)
        return 2;
    double read = (double)count_of(node->outputs);
    for (int axis = 0; axis < rank_of(node->inputs[0]) - 2; axis++)
        read *= (double)dim_of(node->inputs[positions_of(axis)], 1);
    return read * MOST_UNREAD < (double)count_of(node->inputs[0]) ? -1 : rank_of(node->inputs[0]) - 1;
}

static OpWork sample_work(G_GNUC_UNUSED const Op *op, const View *inputs, G_GNUC_UNUSED const View *outputs) {
    return (OpWork){.terms = (double)dims_product(tap_counts(inputs))};
}

const Primitive sample_primitive = {
    .name = "sample",
    .attrs_size = sizeof(SampleAttrs),
    .fields = (const Field[]){ENUM_FIELD(SampleAttrs, combine, scalar_op_name), {0}},
    .min_inputs = 3,
    .max_inputs = 2 * MAX_RANK,
    .infer = sample_infer,
    .evaluate = sample_evaluate,
    .gradients = gradients_by_decomposition,
    .order = ORDER_ROW_MAJOR,
    .inner_axis = sample_inner_axis,
    .decompose = sample_decompose,
    .work = sample_work,
};
