// PopART's L1, negative log-likelihood and identity losses.
#include "frontend/ops/graphcore/graphcore.h"

#include <float.h>

LossReduction read_loss_reduction(OnnxCall *c) {
    return attr_choice(c, "reduction", "Mean|Sum|None");
}

Value *reduced_loss(Builder *b, Value *losses, LossReduction reduction) {
    if (reduction == LOSS_EACH)
        return losses;
    Dims axes = dims_iota(rank_of(losses));
    Value *loss = reduction == LOSS_MEAN ? build_mean(b, losses, axes) : build_reduce(b, OP_ADD, losses, axes);
    return build_reshape(b, loss, NO_DIMS);
}

static void output_loss(OnnxCall *c, Value *losses) {
    c->out[0] = build_cast(c->b, reduced_loss(c->b, losses, read_loss_reduction(c)), dtype_of(c->in[0]));
}

static void import_identity_loss(OnnxCall *c) {
    output_loss(c, build_widened(c->b, c->in[0]));
}

static void import_l1(OnnxCall *c) {
    Builder *b = c->b;
    output_loss(c, times(b, build_unary(b, OP_ABS, build_widened(b, c->in[0])), attr_float(c, "lambda", 1)));
}

// max(x, least), but with the gradient of x: the worst mistakes are still unlearned.
static Value *floored(Builder *b, Value *x, double least) {
    Value *finite = build_binary_number(b, OP_MAX, x, -FLT_MAX);
    Value *raised = plus(b, build_sub(b, finite, detached(b, finite)), least);
    return build_select(b, build_binary_number(b, OP_LESS, x, least), raised, x);
}

static Value *at_labels(Builder *b, Value *x, Value *labels) {
    return build_squeeze(b, build_take_along(b, build_widened(b, x), build_unsqueeze(b, labels, -1), -1), -1);
}

// A probability has a floor. Behind a softmax the logarithm is taken of the logits, where it cannot underflow.
static Value *log_likelihoods(OnnxCall *c, Value *labels) {
    Builder *b = c->b;
    Value *x = c->in[0];
    if (attr_int(c, "inputIsLogProbability", 0))
        return at_labels(b, x, labels);
    double least = dtype_of(x) == DT_F16 ? 0x1p-14 : 1e-7;
    const SoftmaxAttrs *softmax = made_by(x, &softmax_primitive) ? x->node->op.attrs : NULL;
    if (!softmax || softmax->log)
        return build_unary(b, OP_LOG, floored(b, at_labels(b, x, labels), least));
    Value *logarithms = build_softmax(b, build_widened(b, x->node->inputs[0]), (int)softmax->axis, true);
    return floored(b, at_labels(b, logarithms, labels), log(least));
}

// The classes are on the last axis. A mean is over the labels that are not ignored.
static void import_nll(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *labels = with_dims(b, c->in[1], dims_remove(dims_of(x), rank_of(x) - 1), "the label");
    if (!attr_given(c, "ignoreIndex")) {
        output_loss(c, build_unary(b, OP_NEG, log_likelihoods(c, checked_positions(b, labels, dim_of(x, -1)))));
        return;
    }
    // Converted as in C, so that unsigned labels can ignore -1.
    Value *index = build_exact_scalar(b, DT_I64, (Scalar){.i = attr_int(c, "ignoreIndex", 0)});
    bool wraps = dtype_of(labels) == DT_U32;
    labels = build_cast(b, wraps ? build_convert(b, OP_BITCAST, labels, DT_I32) : labels, DT_I64);
    Value *ignored = build_binary(b, OP_EQUAL, labels, index);
    labels = checked_positions(b, replaced_where(b, ignored, labels, 0), dim_of(x, -1));
    Value *losses = replaced_where(b, ignored, build_unary(b, OP_NEG, log_likelihoods(c, labels)), 0);
    if (read_loss_reduction(c) == LOSS_MEAN) {
        Value *counted = reduced_loss(b, build_indicator(b, build_unary(b, OP_NOT, ignored), losses), LOSS_SUM);
        losses = build_div(b, reduced_loss(b, losses, LOSS_SUM), build_binary_number(b, OP_MAX, counted, 1));
    }
    output_loss(c, losses);
}

ONNX_OPS({GRAPHCORE("IdentityLoss"), "X:f", import_identity_loss}, {GRAPHCORE("L1"), "X:f", import_l1},
         {GRAPHCORE("Nll"), "probabilities:f1+ label:i", import_nll})
