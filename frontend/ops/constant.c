// Constant, in each of its spellings, and Identity.
#include "frontend/op.h"
#include "frontend/ops/common.h"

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
    if (attr_given(c, "value_floats"))
        return float_vector(c->b, attr_floats(c, "value_floats"));
    if (attr_given(c, "value_string"))
        return build_exact_scalar(c->b, DT_STRING, (Scalar){.u = string_element(attr_text(c, "value_string", ""))});
    onnx_require(c, attr_given(c, "value_strings"), "the attribute value is missing");
    return string_vector(c->b, attr_texts(c, "value_strings"));
}

static void import_constant(OnnxCall *c) {
    c->out[0] = constant_value(c);
}

static void import_identity(OnnxCall *c) {
    set_output_value(c, 0, input_onnx_value(c, 0));
}

ONNX_OPS({"Constant", 1, ONNX_LATEST, "", import_constant}, {"Identity", 1, ONNX_LATEST, "input:x", import_identity},
         // ONNX Runtime writes these, in the default domain, where it moves a tensor to or from an accelerator.
         {"MemcpyFromHost", 1, ONNX_LATEST, "input:x", import_identity},
         {"MemcpyToHost", 1, ONNX_LATEST, "input:x", import_identity})
