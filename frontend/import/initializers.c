// Protobuf does not align what it stores, so three in four float tensors cannot be read where they lie in the mapped
// file. An aligned copy of each would stay in memory beside its packed form. Instead such a weight is a lazy form (see
// ir/constant.h) that makes the copy only while it is being packed. So is one of four bits, whose elements
// take a byte each in memory, and an executable's spare, which is checked only then.
#include "frontend/import/importer.h"

#include "frontend/model/spares.h"
#include "ir/constant.h"
#include "ir/ops/dequantize.h"

Value *initializer_constant(Builder *b, OnnxModel *model, const Onnx__TensorProto *dense,
                            const Onnx__SparseTensorProto *sparse) {
    Type type;
    uint64_t checksum = 0;
    Tensor *bytes = dense ? model_spare_bytes(model, dense, &type, &checksum) : NULL;
    bytes = bytes || !dense ? bytes : model_misaligned_bytes(model, dense, &type);
    if (bytes)
        return BUILD(b, dtype_bits(type.dtype) == 4 ? &nibbles_primitive : &align_primitive,
                     (&(AlignAttrs){type.dtype, type_dims(&type), checksum}), build_constant(b, bytes));
    GError *error = NULL;
    Tensor *tensor = dense ? model_tensor(model, dense, &error) : model_sparse_tensor(model, sparse, &error);
    if (!tensor)
        build_throw(b, error);
    return build_constant(b, tensor);
}
