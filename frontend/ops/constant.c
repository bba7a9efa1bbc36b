// Constant, in each of its spellings, and Identity.
#include "frontend/control.h"

static Value *floats_constant(Builder *b, Dims dims, const double *numbers) {
    Tensor *tensor = build_tensor(b, DT_F32, dims);
    for (int64_t i = 0; i < dims_product(dims); i++)
        tensor_set_double(tensor, i, numbers[i]);
    return build_constant(b, tensor);
}

static Value *strings_constant(Builder *b, Dims dims, const char *const *texts) {
    Tensor *tensor = build_tensor(b, DT_STRING, dims);
    for (int64_t i = 0; i < dims_product(dims); i++)
        ((uint32_t *)tensor->data)[i] = string_element(texts[i]);
    return build_constant(b, tensor);
}

static Value *constant_value(OnnxCall *c) {
    if (attr_given(c, "value"))
        return attr_tensor(c, "value");
    if (attr_given(c, "sparse_value"))
        return attr_tensor(c, "sparse_value");
    if (attr_given(c, "value_int"))
        return build_exact_scalar(c->b, DT_I64, (Scalar){.i = attr_int(c, "value_int", 0)});
    if (attr_given(c, "value_ints"))
        return build_ints(c->b, attr_ints(c, "value_ints").at, attr_ints(c, "value_ints").count);
    if (attr_given(c, "value_float"))
        return build_scalar(c->b, DT_F32, attr_float(c, "value_float", 0));
    if (attr_given(c, "value_floats")) {
        FloatList list = attr_floats(c, "value_floats");
        return floats_constant(c->b, DIMS(list.count), list.at);
    }
    if (attr_given(c, "value_string"))
        return strings_constant(c->b, NO_DIMS, (const char *[]){attr_text(c, "value_string", "")});
    onnx_require(c, attr_given(c, "value_strings"), "the attribute value is missing");
    TextList list = attr_texts(c, "value_strings");
    return strings_constant(c->b, DIMS(list.count), list.at);
}

static void import_constant(OnnxCall *c) {
    c->out[0] = constant_value(c);
}

static void import_identity(OnnxCall *c) {
    set_output(c, 0, input_operand(c, 0));
}

ONNX_OPS({"Constant", 1, ONNX_LATEST, "", import_constant}, {"Identity", 1, ONNX_LATEST, "input:x", import_identity})
