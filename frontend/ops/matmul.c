// MatMul and Gemm.
#include "frontend/ops/shared.h"

#include "frontend/ops/common.h"

static void import_matmul(OnnxCall *c) {
    c->out[0] = build_matmul(c->b, c->in[0], c->in[1]);
}

static Value *transposed_if(OnnxCall *c, const char *name, Value *matrix) {
    return attr_int(c, name, 0) ? build_transpose(c->b, matrix, DIMS(1, 0)) : matrix;
}

static Value *scaled(Builder *b, Value *x, double factor, bool as_fractions) {
    return times(b, as_fractions ? as_real(b, x) : x, factor);
}

Value *onnx_gemm(OnnxCall *c) {
    Builder *b = c->b;
    double alpha = attr_float(c, "alpha", 1), beta = attr_float(c, "beta", 1);
    bool as_fractions = alpha != trunc(alpha) || beta != trunc(beta);
    Value *product = build_matmul(b, transposed_if(c, "transA", c->in[0]), transposed_if(c, "transB", c->in[1]));
    Value *y = scaled(b, product, alpha, as_fractions);
    if (c->in[2] && beta != 0)
        y = build_add(b, y, broadcast_named(b, scaled(b, c->in[2], beta, as_fractions), dims_of(y), "the bias C"));
    return build_cast(b, y, dtype_of(product));
}

static void import_gemm(OnnxCall *c) {
    c->out[0] = onnx_gemm(c);
}

ONNX_OPS({"MatMul", 1, ONNX_LATEST, "A:N1+~ B:N1+~", import_matmul},
         {"Gemm", 1, ONNX_LATEST, "A:N2~ B:N2~ C:N~?", import_gemm})
