// The lazy forms that read a tensor out of a model's file.
#include "ir/constant.h"
#include "ir/ops/dequantize.h"

#include <string.h>

uint64_t weight_checksum(const void *bytes, size_t size) {
    return key_of_bytes(bytes, size).low | 1;
}

bool check_weight_bytes(const void *bytes, size_t size, uint64_t checksum, GError **error) {
    return !checksum || weight_checksum(bytes, size) == checksum ||
           fail(error, "the executable is damaged: the checksum of a weight does not match");
}

static bool check_source(const Op *op, const View *bytes, GError **error) {
    return check_weight_bytes(bytes->data, type_bytes(&bytes->type), ((const AlignAttrs *)op->attrs)->checksum, error);
}

Tensor *aligned_source(const Node *lazy) {
    bool is_align = lazy && lazy->op.primitive == &align_primitive;
    return is_align && !((const AlignAttrs *)lazy->op.attrs)->checksum ? lazy->inputs[0]->node->tensor : NULL;
}

static bool infer_align(const Op *op, G_GNUC_UNUSED const Type *inputs, Type *outputs, G_GNUC_UNUSED GError **error) {
    const AlignAttrs *attrs = op->attrs;
    outputs[0] = type_make(attrs->dtype, attrs->dims);
    return true;
}

static bool evaluate_align(const Op *op, const View *inputs, const View *outputs, GError **error) {
    memcpy(outputs[0].data, inputs[0].data, type_bytes(&outputs[0].type));
    return check_source(op, inputs, error);
}

static bool evaluate_nibbles(const Op *op, const View *inputs, const View *outputs, GError **error) {
    const uint8_t *from = (const uint8_t *)inputs[0].data;
    uint8_t *to = (uint8_t *)outputs[0].data;
    int sign = dtype_kind(outputs[0].type.dtype) == KIND_SIGNED ? 8 : 0;
    for (int64_t i = 0, count = type_count(&outputs[0].type); i < count; i++)
        to[i] = ((from[i >> 1] >> 4 * (i & 1) & 15) ^ sign) - sign;
    return check_source(op, inputs, error);
}

static const Field fields[] = {ENUM_FIELD(AlignAttrs, dtype, dtype_enum_name), FIELD(AlignAttrs, dims, DIMS), {0}};

const Primitive nibbles_primitive = {
    "nibbles", sizeof(AlignAttrs), fields, 1, 1, .infer = infer_align, .evaluate = evaluate_nibbles};
const Primitive align_primitive = {
    .name = "align",
    .attrs_size = sizeof(AlignAttrs),
    .fields = fields,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer_align,
    .evaluate = evaluate_align,
};
