#include "ir/constant.h"

#include <string.h>

static bool infer_align(const Op *op, G_GNUC_UNUSED const Type *inputs, Type *outputs, G_GNUC_UNUSED GError **error) {
    const AlignAttrs *attrs = op->attrs;
    outputs[0] = type_make(attrs->dtype, attrs->dims);
    return true;
}

static bool evaluate_align(G_GNUC_UNUSED const Op *op, const View *inputs, const View *outputs,
                           G_GNUC_UNUSED GError **error) {
    memcpy(outputs[0].data, inputs[0].data, type_bytes(&outputs[0].type));
    return true;
}

const Primitive align_primitive = {
    .name = "align",
    .attrs_size = sizeof(AlignAttrs),
    .fields = (const Field[]){ENUM_FIELD(AlignAttrs, dtype, dtype_enum_name), FIELD(AlignAttrs, dims, DIMS), {0}},
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer_align,
    .evaluate = evaluate_align,
};
