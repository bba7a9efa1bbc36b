#include "ir/ops/moments.h"

#include "ir/support/error.h"

static bool infer(const Op *op, const Type *x, Type *outputs, GError **error) {
    if (op->output_count != MOMENTS_OUTPUTS || x->dtype != DT_F32 || x->rank != 4 || x->dims[3] == 0)
        return fail(error, "it takes rows of f32 in four axes and has two outputs, but is given %s and has %d",
                    type_text(x).text, op->output_count);
    outputs[MOMENTS_MEAN] = outputs[MOMENTS_VARIANCE] = type_make(DT_F32, DIMS(x->dims[0], x->dims[1], x->dims[2], 1));
    return true;
}

static double mean_about(const View *x, const int64_t *row, double centre, bool squared) {
    double sum = 0;
    for (int64_t i = 0; i < x->type.dims[3]; i++) {
        double deviation = view_load(x, (int64_t[MAX_RANK]){row[0], row[1], row[2], i}).f - centre;
        sum += squared ? deviation * deviation : deviation;
    }
    return sum / (double)x->type.dims[3];
}

static bool evaluate(G_GNUC_UNUSED const Op *op, const View *x, const View *outputs, G_GNUC_UNUSED GError **error) {
    FOR_EACH_INDEX (row, outputs->type.dims, 4) {
        double mean = mean_about(x, row, 0, false);
        view_store(&outputs[MOMENTS_MEAN], row, (Scalar){mean});
        view_store(&outputs[MOMENTS_VARIANCE], row, (Scalar){mean_about(x, row, mean, true)});
    }
    return true;
}

static int channel_axis(G_GNUC_UNUSED const Node *node, G_GNUC_UNUSED int operand) {
    return 1;
}

const Primitive moments_primitive = {
    .name = "moments",
    .min_inputs = 1,
    .max_inputs = 1,
    .several_outputs = true,
    .infer = infer,
    .evaluate = evaluate,
    .order = ORDER_CHANNELS_LAST,
    .inner_axis = channel_axis,
};
