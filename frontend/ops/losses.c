// The two classification losses. Scores are [batch, classes, ...], and labels have their shape without the classes.
#include "frontend/ops/common.h"

enum { REDUCE_MEAN, REDUCE_SUM, REDUCE_NONE };

static Value *sum_of_all(Builder *b, Value *x) {
    return build_reshape(b, build_reduce(b, OP_ADD, x, dims_iota(rank_of(x))), NO_DIMS);
}

// Whether each label is the one to ignore, or NULL if there is none.
static Value *ignored_labels(OnnxCall *c, Value *labels) {
    if (!attr_given(c, "ignore_index"))
        return NULL;
    Value *ignored = build_exact_scalar(c->b, DT_I64, (Scalar){.i = attr_int(c, "ignore_index", 0)});
    return build_binary(c->b, OP_EQUAL, labels, ignored);
}

// A mean divides by the total weight of the labels that count.
static Value *negative_log_likelihood(OnnxCall *c, Value *log_probabilities) {
    Builder *b = c->b;
    int64_t classes = dim_of(log_probabilities, 1);
    Value *labels = with_dims(b, c->in[1], dims_remove(dims_of(log_probabilities), 1), "the target");
    labels = build_cast(b, labels, DT_I64);
    Value *ignored = ignored_labels(c, labels);
    labels = checked_positions(b, ignored ? replaced_where(b, ignored, labels, 0) : labels, classes);

    Value *picked = build_squeeze(b, build_take_along(b, log_probabilities, build_unsqueeze(b, labels, 1), 1), 1);
    Value *losses = build_unary(b, OP_NEG, picked);
    Value *weights = build_broadcast(b, build_number(b, losses, 1), dims_of(losses));
    if (c->in[2]) {
        weights = build_take(b, build_widened(b, with_dims(b, c->in[2], DIMS(classes), "the weight")), labels, 0);
        losses = build_mul(b, losses, weights);
    }
    if (ignored) {
        losses = replaced_where(b, ignored, losses, 0);
        weights = replaced_where(b, ignored, weights, 0);
    }
    int reduction = attr_choice(c, "reduction", "mean|sum|none");
    if (reduction != REDUCE_NONE)
        losses = sum_of_all(b, losses);
    if (reduction == REDUCE_MEAN)
        losses = build_div(b, losses, sum_of_all(b, weights));
    return build_cast(b, losses, dtype_of(c->in[0]));
}

static void import_likelihood(OnnxCall *c) {
    c->out[0] = negative_log_likelihood(c, build_widened(c->b, c->in[0]));
}

static void import_cross_entropy(OnnxCall *c) {
    Value *log_probabilities = build_softmax(c->b, build_widened(c->b, c->in[0]), 1, true);
    c->out[0] = negative_log_likelihood(c, log_probabilities);
    c->out[1] = build_cast(c->b, log_probabilities, dtype_of(c->in[0]));
}

ONNX_OPS({"NegativeLogLikelihoodLoss", 12, ONNX_LATEST, "input:F2+ target:i weight:F1=?", import_likelihood},
         {"SoftmaxCrossEntropyLoss", 12, ONNX_LATEST, "scores:F2+ labels:i weights:F1=?", import_cross_entropy})
