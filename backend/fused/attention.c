#include "backend/fused/contractions.h"

static bool infer_attention(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const int64_t *q = inputs[0].dims, keys = inputs[1].dims[2], width = inputs[2].dims[3];
    Dims wanted[] = {DIMS(q[0], q[1], q[2], q[3]), DIMS(q[0], q[1], keys, q[3]), DIMS(q[0], q[1], keys, width),
                     DIMS(q[0], q[1], q[2], keys)};
    for (int i = 0; i < op->input_count; i++)
        if (inputs[i].dtype != DT_F32 || !dims_equal(type_dims(&inputs[i]), wanted[i]))
            return fail(error, "input %d is %s, expected f32%s", i, type_text(&inputs[i]).text,
                        dims_text(wanted[i]).text);
    outputs[0] = type_make(DT_F32, DIMS(q[0], q[1], q[2], width));
    return true;
}

static const Field fields[] = {FIELD(AttentionAttrs, scale, FLOAT), FIELD(AttentionAttrs, nan_to_zero, BOOL), {NULL}};

const Primitive attention_primitive = {"attention", sizeof(AttentionAttrs), fields, 3, 4, .infer = infer_attention};
