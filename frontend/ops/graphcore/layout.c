// PopART's ops that only rearrange or hand on their inputs: views, identities and Call.
#include "frontend/ops/graphcore/graphcore.h"

#include <string.h>

void import_as_standard(OnnxCall *c, int opset, Value **inputs) {
    OnnxCall standard = *c;
    standard.op = onnx_find_op(strrchr(c->op->name, ':') + 1, opset);
    standard.opset = opset;
    standard.in = inputs;
    standard.op->import(&standard);
}

// These take as attributes what ONNX's first versions did.
static void import_old_standard(OnnxCall *c) {
    import_as_standard(c, 1, c->in);
}

static void import_reverse(OnnxCall *c) {
    Dims axes = distinct_axes(c->b, attr_ints(c, "dimensions"), rank_of(c->in[0]));
    c->out[0] = c->in[0];
    for (int i = 0; i < axes.count; i++)
        c->out[0] = build_flip(c->b, c->out[0], (int)axes.at[i]);
}

static void import_subsample(OnnxCall *c) {
    Value *x = c->in[0];
    Dims strides = attr_dims(c, "strides", NO_DIMS);
    SliceAttrs slice = {dims_filled(rank_of(x), 0), dims_filled(rank_of(x), 1), dims_of(x)};
    for (int axis = 0; axis < strides.count; axis++) {
        onnx_require(c, axis < rank_of(x) && strides.at[axis] > 0,
                     "strides is %s, but must have one positive entry at most for each axis", dims_text(strides).text);
        slice.step.at[axis] = MIN(strides.at[axis], MAX(dim_of(x, axis), 1));
        slice.dims.at[axis] = ceil_div(dim_of(x, axis), slice.step.at[axis]);
    }
    c->out[0] = build_slice(c->b, x, &slice);
}

static void import_identity(OnnxCall *c) {
    c->out[0] = c->in[0];
}

// Gradients stop at integers.
Value *detached(Builder *b, Value *x) {
    static const DType integers[] = {[2] = DT_I16, [4] = DT_I32, [8] = DT_I64};
    if (!dtype_is_float(dtype_of(x)))
        return x;
    Value *wide = dtype_size(dtype_of(x)) < 2 ? build_widened(b, x) : x;
    Value *bits = build_convert(b, OP_BITCAST, wide, integers[dtype_size(dtype_of(wide))]);
    return build_cast(b, build_convert(b, OP_BITCAST, bits, dtype_of(wide)), dtype_of(x));
}

static void import_detach(OnnxCall *c) {
    c->out[0] = detached(c->b, c->in[0]);
}

static void import_call(OnnxCall *c) {
    Body *body = body_open(c, "callee", c->input_count);
    onnx_require(c, body_output_count(body) == c->output_count, "it has %d outputs, and its callee has %d",
                 c->output_count, body_output_count(body));
    for (int i = 0; i < c->input_count; i++) {
        onnx_require(c, input_onnx_value(c, i), "input %d is missing", i);
        body_set(body, i, input_onnx_value(c, i));
    }
    body_run(body);
    for (int i = 0; i < c->output_count; i++)
        set_output_value(c, i, body_get(body, i));
}

ONNX_OPS({GRAPHCORE("Reshape"), "data:a", import_old_standard}, {GRAPHCORE("Slice"), "data:a", import_old_standard},
         {GRAPHCORE("DepthToSpace"), "input:a4", import_old_standard}, {GRAPHCORE("Reverse"), "data:a", import_reverse},
         {GRAPHCORE("Subsample"), "data:a", import_subsample}, {GRAPHCORE("Nop"), "X:a", import_identity},
         {GRAPHCORE("PrintTensor"), "X:a", import_identity},
         {GRAPHCORE("TensorRemap"), "X:a reference:a?", import_identity}, {GRAPHCORE("Detach"), "X:a", import_detach},
         {GRAPHCORE("Call"), "inputs:x?*", import_call})
