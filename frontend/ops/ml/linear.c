// LinearRegressor and LinearClassifier: a matmul and a bias.
#include "frontend/ops/ml/ml.h"

static Value *linear_scores(OnnxCall *c, Value *x, int64_t count) {
    Builder *b = c->b;
    Value *y = times_listed_rows(c, x, "coefficients", count);
    Value *intercepts = with_dims(b, attr_vector(c, "intercepts", DT_F32), DIMS(count), "intercepts");
    return intercepts ? build_add(b, y, build_cast(b, intercepts, dtype_of(y))) : y;
}

static void import_regressor(OnnxCall *c) {
    c->out[0] = regressor_output(c, linear_scores(c, feature_rows(c), attr_int_within(c, "targets", 1, 1, INT32_MAX)));
}

// Two classes may share one row of coefficients. multi_class changes nothing: post_transform says all.
static void import_classifier(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = feature_rows(c), *labels = class_labels(c, "classlabels_ints");
    bool shares_row = count_of(labels) == 2 && count_of(required_floats(c, "coefficients", DT_F32)) == dim_of(x, 1);
    Value *scores = linear_scores(c, x, shares_row ? 1 : count_of(labels));
    Value *classes = shares_row ? class_above(b, scores, 0) : best_class(b, scores);
    scores = shares_row ? two_class_scores(c, scores, false) : post_transformed(b, attr_post_transform(c), scores);
    set_classifier_outputs(c, labels, classes, scores);
}

ONNX_OPS({"ai.onnx.ml::LinearRegressor", 1, ONNX_LATEST, "X:n1+", import_regressor},
         {"ai.onnx.ml::LinearClassifier", 1, ONNX_LATEST, "X:n1+", import_classifier})
