// The ends that regressors and classifiers share: their features, their post_transform and their labels.
#include "frontend/ops/ml/ml.h"

Value *feature_rows(OnnxCall *c) {
    Value *x = c->in[0];
    onnx_require(c, rank_of(x) <= 2, "X is %s, but must be a vector or a matrix", type_text(&x->type).text);
    return flattened(c->b, dtype_of(x) == DT_F64 ? x : build_cast(c->b, x, DT_F32), rank_of(x) - 1);
}

Value *required_floats(OnnxCall *c, const char *name, DType dtype) {
    Value *floats = attr_vector(c, name, DT_F32);
    onnx_require(c, floats, "the attribute %s is missing or empty", name);
    return build_cast(c->b, floats, dtype);
}

Value *listed_matrix(OnnxCall *c, const char *name, int64_t rows, int64_t columns, DType dtype) {
    Value *listed = with_dims(c->b, required_floats(c, name, dtype), DIMS(dims_product(DIMS(rows, columns))), name);
    return build_reshape(c->b, listed, DIMS(rows, columns));
}

Value *times_listed_rows(OnnxCall *c, Value *x, const char *name, int64_t rows) {
    return build_matmul(c->b, x, last_axes_swapped(c->b, listed_matrix(c, name, rows, dim_of(x, 1), dtype_of(x))));
}

// The inverse of the normal distribution function, by Newton's method on erf, from a logistic first guess.
static Value *probit(Builder *b, Value *chance) {
    enum { NEWTON_STEPS = 12 };
    Value *p = build_cast(b, chance, DT_F64), *odds = build_div(b, p, plus(b, build_unary(b, OP_NEG, p), 1));
    // The guess lies nearer to zero than the answer, from where the steps approach it steadily.
    Value *logit = build_unary(b, OP_LOG, odds),
          *root = build_unary(b, OP_SQRT, plus(b, build_unary(b, OP_ABS, logit), 2));
    Value *guess = times(b, build_div(b, logit, root), 0.85), *x = guess;
    for (int step = 0; step < NEWTON_STEPS; step++) {
        Value *excess = build_sub(b, times(b, plus(b, build_unary(b, OP_ERF, times(b, x, 1 / G_SQRT2)), 1), 0.5), p);
        Value *inverse_density = times(b, build_unary(b, OP_EXP, times(b, build_mul(b, x, x), 0.5)), sqrt(2 * G_PI));
        x = build_sub(b, x, build_mul(b, excess, inverse_density));
    }
    return build_cast(b, build_select(b, build_unary(b, OP_IS_INF, logit), logit, x), dtype_of(chance));
}

PostTransform attr_post_transform(OnnxCall *c) {
    return attr_choice(c, "post_transform", "NONE|SOFTMAX|LOGISTIC|SOFTMAX_ZERO|PROBIT");
}

Value *post_transformed(Builder *b, PostTransform transform, Value *y) {
    switch (transform) {
    case POST_SOFTMAX: return build_softmax(b, y, 1, false);
    case POST_LOGISTIC: return build_unary(b, OP_SIGMOID, y);
    case POST_PROBIT: return probit(b, y);
    case POST_SOFTMAX_ZERO: {
        Value *is_zero = build_binary_number(b, OP_EQUAL, y, 0);
        return replaced_where(b, is_zero, build_softmax(b, replaced_where(b, is_zero, y, -INFINITY), 1, false), 0);
    }
    default: return y;
    }
}

// The softmax of a lone score would always be 1, and is left out.
static PostTransform transform_of_one_score(OnnxCall *c) {
    PostTransform transform = attr_post_transform(c);
    return transform == POST_SOFTMAX || transform == POST_SOFTMAX_ZERO ? POST_NONE : transform;
}

Value *regressor_output(OnnxCall *c, Value *scores) {
    PostTransform transform = dim_of(scores, 1) == 1 ? transform_of_one_score(c) : attr_post_transform(c);
    return build_cast(c->b, post_transformed(c->b, transform, scores), DT_F32);
}

Value *two_class_scores(OnnxCall *c, Value *score, bool is_margin) {
    Builder *b = c->b;
    PostTransform transform = transform_of_one_score(c);
    is_margin = transform == POST_NONE ? is_margin : transform == POST_LOGISTIC;
    Value *opposite = plus(b, build_unary(b, OP_NEG, score), is_margin ? 0 : 1);
    return build_concat(b, (Value *[]){post_transformed(b, transform, opposite), post_transformed(b, transform, score)},
                        2, 1);
}

Value *class_labels(OnnxCall *c, const char *integers) {
    Value *strings = attr_vector(c, "classlabels_strings", DT_STRING), *numbers = attr_vector(c, integers, DT_I64);
    onnx_require(c, !strings != !numbers, "it needs either classlabels_strings or %s", integers);
    return strings ? strings : numbers;
}

Value *best_class(Builder *b, Value *scores) {
    return build_squeeze(b, build_cast(b, extreme_position(b, OP_MAX, scores, 1, false), DT_I64), 1);
}

Value *class_above(Builder *b, Value *score, double threshold) {
    return build_squeeze(b, build_cast(b, below(b, build_number(b, score, threshold), score), DT_I64), 1);
}

void set_classifier_outputs(OnnxCall *c, Value *labels, Value *classes, Value *scores) {
    const Tensor *listed = build_contents(c->b, labels);
    bool counts_up = dtype_of(labels) == DT_I64;
    for (int64_t i = 0; counts_up && i < count_of(labels); i++)
        counts_up = tensor_int(listed, i) == i;
    c->out[0] = counts_up ? classes : build_take(c->b, labels, classes, 0);
    c->out[1] = build_cast(c->b, scores, DT_F32);
}
