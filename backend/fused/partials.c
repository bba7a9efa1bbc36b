#include "backend/fused/contractions.h"

static bool infer_sum_partials(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const SumPartialsAttrs *attrs = op->attrs;
    const Epilogue *epilogue = &attrs->epilogue;
    if ((inputs[0].dtype != DT_F32 && inputs[0].dtype != DT_F16) || inputs[0].rank != 3 || inputs[0].dims[0] == 0)
        return fail(error, "the partial sums are %s, expected some f32 or f16 matrices", type_text(&inputs[0]).text);
    if (attrs->dtype != DT_F32 && attrs->dtype != DT_F16)
        return fail(error, "the result must be f32 or f16");
    if (!epilogue_check_activation(epilogue, error))
        return false;
    outputs[0] = type_make(attrs->dtype, DIMS(inputs[0].dims[1], inputs[0].dims[2]));
    Type bias = type_make(attrs->dtype, DIMS(inputs[0].dims[2]));
    if (op->input_count != 1 + epilogue->bias + epilogue->residual ||
        (epilogue->bias && !type_equal(&inputs[1], &bias)) ||
        (epilogue->residual && !type_equal(&inputs[op->input_count - 1], &outputs[0])))
        return fail(error, "the inputs do not match the epilogue");
    return true;
}

static bool evaluate_sum_partials(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    const Epilogue *epilogue = &((const SumPartialsAttrs *)op->attrs)->epilogue;
    FOR_EACH_INDEX (index, outputs->type.dims, 2) {
        double sum = epilogue->bias ? view_load(&inputs[1], &index[1]).f : 0;
        for (int64_t part = 0; part < inputs[0].type.dims[0]; part++)
            sum += view_load(&inputs[0], (int64_t[MAX_RANK]){part, index[0], index[1]}).f;
        if (epilogue->residual)
            sum += view_load(&inputs[op->input_count - 1], index).f;
        view_store(outputs, index, (Scalar){epilogue_activate(epilogue, sum)});
    }
    return true;
}

static const Field fields[] = {
    ENUM_FIELD(SumPartialsAttrs, dtype, dtype_enum_name),
    {"bias", FIELD_BOOL, offsetof(SumPartialsAttrs, epilogue.bias)},
    {"residual", FIELD_BOOL, offsetof(SumPartialsAttrs, epilogue.residual)},
    {"activation", FIELD_ENUM, offsetof(SumPartialsAttrs, epilogue.activation), scalar_op_name},
    {"low", FIELD_FLOAT, offsetof(SumPartialsAttrs, epilogue.low)},
    {"high", FIELD_FLOAT, offsetof(SumPartialsAttrs, epilogue.high)},
    {NULL},
};

const Primitive sum_partials_primitive = {"sum_partials",
                                          sizeof(SumPartialsAttrs),
                                          fields,
                                          1,
                                          3,
                                          .infer = infer_sum_partials,
                                          .evaluate = evaluate_sum_partials};
