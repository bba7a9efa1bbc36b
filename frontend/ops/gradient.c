// Gradient, from ONNX's training preview. frontend/model/resolve.c has turned the function that it names into a
// subgraph.
#include "frontend/ops/shared.h"

Value *as_variable(Builder *b, Value *x) {
    bool merges = b->merges;
    b->folds = b->merges = false;
    Value *copy = BUILD(b, &map_primitive, &(MapAttrs){.op = OP_COPY}, x);
    b->folds = true;
    b->merges = merges;
    copy->is_constant = false;
    return copy;
}

static void import_gradient(OnnxCall *c) {
    int count = (int)attr_texts(c, "xs").count;
    Body *body = body_open(c, "body", c->input_count);
    onnx_require(c, !body_captures_from(body, c->op), "gradients of other Gradient nodes' outputs are not supported");
    Value **inputs = build_alloc(c->b, c->input_count, sizeof(Value *)), *y;
    for (int i = 0; i < c->input_count; i++) {
        onnx_require(c, i >= count || dtype_is_float(dtype_of(c->in[i])), "input %d is %s, and has no gradient", i,
                     type_text(&c->in[i]->type).text);
        inputs[i] = i < count ? as_variable(c->b, c->in[i]) : c->in[i];
    }
    attr_graph_call(c, "body", inputs, c->input_count, &y, 1);
    Value *seed = build_filled(c->b, &y->type, 1), **gradients = build_alloc(c->b, count, sizeof(Value *));
    build_gradients(c->b, &y, &seed, 1, inputs, gradients, count);
    for (int i = 0; i < MIN(count, c->output_count); i++)
        c->out[i] = gradients[i];
}

ONNX_OPS({"ai.onnx.preview.training::Gradient", 1, ONNX_LATEST, "inputs:a*", import_gradient})
