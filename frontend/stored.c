// Protobuf does not align what it stores, so three in four float tensors cannot be read where they lie in the mapped
// file. An aligned copy of each would stay in memory beside its packed form. Instead such a weight is a recipe (see
// ir/constant.h) that makes the copy only while it is being packed.
#include "frontend/stored.h"

#include <string.h>

typedef struct {
    DType dtype;
    Dims dims;
} AlignAttrs;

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

// It is always folded, so it never stands in a graph or a program, and its operands are always dense.
static const Primitive align_primitive = {
    .name = "align",
    .attrs_size = sizeof(AlignAttrs),
    .fields = (const Field[]){ENUM_FIELD(AlignAttrs, dtype, dtype_enum_name), FIELD(AlignAttrs, dims, DIMS), {0}},
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer_align,
    .evaluate = evaluate_align,
};

Value *stored_constant(Builder *b, OnnxModel *model, const Onnx__TensorProto *dense,
                       const Onnx__SparseTensorProto *sparse) {
    Type type;
    Tensor *bytes = dense ? model_misaligned_bytes(model, dense, &type) : NULL;
    if (bytes)
        return BUILD(b, &align_primitive, (&(AlignAttrs){type.dtype, type_dims(&type)}), build_constant(b, bytes));
    GError *error = NULL;
    Tensor *tensor = dense ? model_tensor(model, dense, &error) : model_sparse_tensor(model, sparse, &error);
    if (!tensor)
        build_throw(b, error);
    return build_constant(b, tensor);
}
