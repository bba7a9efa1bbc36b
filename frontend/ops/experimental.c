// The experimental ops that ONNX dropped after opset 9, and that files from Core ML and Caffe2 still carry. Those that
// are forms of a standard op are rows beside it.
#include "frontend/ops/common.h"

static void import_image_scaler(OnnxCall *c) {
    Builder *b = c->b;
    Value *y = times(b, build_widened(b, c->in[0]), attr_float(c, "scale", 1));
    if (attr_given(c, "bias")) {
        Value *bias = with_dims(b, float_vector(b, attr_floats(c, "bias")), DIMS(dim_of(y, 1)), "bias");
        y = build_add(b, y, along_axis(b, build_cast(b, bias, dtype_of(y)), 1, rank_of(y)));
    }
    c->out[0] = build_cast(b, y, dtype_of(c->in[0]));
}

static void import_scale(OnnxCall *c) {
    c->out[0] = times(c->b, c->in[0], attr_float(c, "scale", 1));
}

// The border is left, top, right and bottom. `scale` is a height and a width to keep, in place of the last two.
static void import_crop(OnnxCall *c) {
    Dims border = attr_dims(c, "border", NO_DIMS), kept = attr_dims(c, "scale", NO_DIMS);
    onnx_require(c, border.count == 4 && (kept.count == 0 || kept.count == 2),
                 "border must have 4 entries, and scale 2 if it is given");
    c->out[0] = c->in[0];
    for (int axis = 2; axis < 4; axis++) {
        int64_t size = dim_of(c->in[0], axis), before = border.at[3 - axis], after = border.at[5 - axis];
        bool fits = before >= 0 && before <= size && after >= 0;
        int64_t length = kept.count ? kept.at[axis - 2] : fits ? size - before - after : -1;
        onnx_require(c, fits && length >= 0 && length <= size - before, "the crop does not lie within the image");
        c->out[0] = build_slice_axis(c->b, c->out[0], axis, before, before + length);
    }
}

// The input's shape, or its contents as a shape, and then extra_shape; or with no input, `shape`.
static Dims filled_dims(OnnxCall *c) {
    if (!c->in[0])
        return attr_dims(c, "shape", NO_DIMS);
    Dims dims = attr_int(c, "input_as_shape", 0) ? input_dims(c, 0, NO_DIMS) : dims_of(c->in[0]);
    return dims_join(c->b, dims, attr_dims(c, "extra_shape", NO_DIMS));
}

static void import_constant_fill(OnnxCall *c) {
    Type type = checked_type(c->b, attr_dtype(c, "dtype", DT_F32), filled_dims(c));
    onnx_require(c, dtype_kind(type.dtype) & (KIND_NUMBER | KIND_BOOL), "it cannot fill %s", type_text(&type).text);
    c->out[0] = build_filled(c->b, &type, attr_float(c, "value", 0));
}

static void import_given_tensor_fill(OnnxCall *c) {
    Type type = checked_type(c->b, DT_F32, filled_dims(c));
    Value *values = with_dims(c->b, float_vector(c->b, attr_floats(c, "values")), DIMS(type_count(&type)), "values");
    c->out[0] = build_reshape(c->b, values, type_dims(&type));
}

ONNX_OPS({"ImageScaler", 1, ONNX_LATEST, "input:f2+", import_image_scaler},
         {"Scale", 1, ONNX_LATEST, "input:f", import_scale}, {"Crop", 1, ONNX_LATEST, "input:a4", import_crop},
         {"ConstantFill", 1, ONNX_LATEST, "input:a?", import_constant_fill, 0, ONNX_NO_GRADIENT},
         {"GivenTensorFill", 1, ONNX_LATEST, "shape:a?", import_given_tensor_fill, 0, ONNX_NO_GRADIENT})
