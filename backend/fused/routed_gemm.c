#include "backend/fused/routed_gemm.h"

#include "ir/ops/common.h"

static bool infer_routed_gemm(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const Type *x = &inputs[0], *w = &inputs[1];
    if (!expect_rank(x, 3, 3, "the input", error) || !expect_type(x, DT_F32, type_dims(x), "the input", error) ||
        !expect_rank(w, 3, 4, "the weights", error) ||
        !expect_type(&inputs[2], DT_I64, DIMS(x->dims[0], x->dims[1]), "the experts", error))
        return false;
    Type operands[] = {type_make(DT_F32, DIMS(w->dims[0], 1, x->dims[2])), *w};
    if (!op_infer(&(Op){&gemm_primitive, op->attrs, 2, 1}, operands, outputs, error))
        return false;
    outputs[0] = type_make(DT_F32, DIMS(x->dims[0], x->dims[1], outputs->dims[2]));
    return true;
}

const Primitive routed_gemm_primitive = {
    .name = "routed_gemm",
    .attrs_size = sizeof(GemmAttrs),
    .fields = (const Field[]){FIELD(GemmAttrs, columns, INT),
                              WEIGHT_LAYOUT_FIELDS(GemmAttrs),
                              FIELD(GemmAttrs, byte_activations, BOOL),
                              {NULL}},
    .min_inputs = 3,
    .max_inputs = 3,
    .infer = infer_routed_gemm,
};
