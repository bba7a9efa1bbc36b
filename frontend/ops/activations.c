// Activations. The common ones are single scalar ops, and the rest are short formulas that lowering fuses.
#include "frontend/ops/shared.h"

#include "frontend/ops/common.h"

// x where it is positive, and `otherwise` elsewhere.
static Value *positive_or(Builder *b, Value *x, Value *otherwise) {
    return build_select(b, below(b, build_number(b, x, 0), x), x, otherwise);
}

// alpha * (exp(x / divisor) - 1) where x is negative. The branch that is not taken sees 0, since an overflow there
// would put a NaN into the gradient.
static Value *exponential_tail(Builder *b, Value *x, double alpha, double divisor) {
    Value *negative = replaced_where(b, below(b, build_number(b, x, 0), x), x, 0);
    return positive_or(b, x, times(b, build_unary(b, OP_EXPM1, times(b, negative, 1 / divisor)), alpha));
}

static Value *elu(Builder *b, Value *x, const double *parameters) {
    return exponential_tail(b, x, parameters[0], 1);
}

static Value *selu(Builder *b, Value *x, const double *parameters) {
    return times(b, elu(b, x, parameters), parameters[1]);
}

static Value *celu(Builder *b, Value *x, const double *parameters) {
    return exponential_tail(b, x, parameters[0], parameters[0]);
}

static Value *leaky_relu(Builder *b, Value *x, const double *parameters) {
    return positive_or(b, x, times(b, x, parameters[0]));
}

static Value *thresholded_relu(Builder *b, Value *x, const double *parameters) {
    return where_else(b, below(b, build_number(b, x, parameters[0]), x), x, 0);
}

static Value *affine(Builder *b, Value *x, const double *parameters) {
    return plus(b, times(b, x, parameters[0]), parameters[1]);
}

static Value *hard_sigmoid(Builder *b, Value *x, const double *parameters) {
    return clamped(b, affine(b, x, parameters), 0, 1);
}

static Value *scaled_tanh(Builder *b, Value *x, const double *parameters) {
    return times(b, build_unary(b, OP_TANH, times(b, x, parameters[1])), parameters[0]);
}

static Value *parametric_softplus(Builder *b, Value *x, const double *parameters) {
    return times(b, build_unary(b, OP_SOFTPLUS, times(b, x, parameters[1])), parameters[0]);
}

static Value *softsign(Builder *b, Value *x, G_GNUC_UNUSED const double *parameters) {
    return build_div(b, x, plus(b, build_unary(b, OP_ABS, x), 1));
}

static Value *mish(Builder *b, Value *x, G_GNUC_UNUSED const double *parameters) {
    return build_mul(b, x, build_unary(b, OP_TANH, build_unary(b, OP_SOFTPLUS, x)));
}

static Value *swish(Builder *b, Value *x, const double *parameters) {
    if (parameters[0] == 1)
        return build_unary(b, OP_SILU, x);
    return build_mul(b, x, build_unary(b, OP_SIGMOID, times(b, x, parameters[0])));
}

static const NamedActivation ACTIVATIONS[] = {
    {"Relu", OP_RELU},
    {"Sigmoid", OP_SIGMOID},
    {"Tanh", OP_TANH},
    {"Softplus", OP_SOFTPLUS},
    {"HardSwish", OP_HARD_SWISH},
    {"Softsign", .formula = softsign},
    {"Mish", .formula = mish},
    {"Swish", .formula = swish, 1, {1}},
    {"Elu", .formula = elu, 1, {1}},
    {"Selu", .formula = selu, 2, {1.67326319F, 1.05070102F}},
    {"Celu", .formula = celu, 1, {1}},
    {"LeakyRelu", .formula = leaky_relu, 1, {0.01F}},
    {"ThresholdedRelu", .formula = thresholded_relu, 1, {1}},
    {"HardSigmoid", .formula = hard_sigmoid, 2, {0.2F, 0.5}},
    {"Affine", .formula = affine, 2, {1, 0}},
    {"ScaledTanh", .formula = scaled_tanh, 2, {1, 1}},
    {"ParametricSoftplus", .formula = parametric_softplus, 2, {1, 1}},
};

const NamedActivation *activation_named(Builder *b, const char *name) {
    for (size_t i = 0; i < G_N_ELEMENTS(ACTIVATIONS); i++)
        if (g_ascii_strcasecmp(ACTIVATIONS[i].name, name) == 0)
            return &ACTIVATIONS[i];
    build_fail(b, "there is no activation called \"%s\"", name);
}

Value *activated(Builder *b, const NamedActivation *activation, Value *x, const double *parameters) {
    if (!activation->formula)
        return build_unary(b, activation->op, x);
    return build_cast(b, activation->formula(b, build_widened(b, x), parameters), dtype_of(x));
}

Value *activated_by_attributes(OnnxCall *c, const char *name, const char *prefix, Value *x) {
    const NamedActivation *activation = activation_named(c->b, name);
    const char *names[] = {"alpha", activation->formula == selu ? "gamma" : "beta"};
    double parameters[2] = {0};
    for (int i = 0; i < activation->parameter_count; i++)
        parameters[i] = attr_float(c, graph_printf(c->b->graph, "%s%s", prefix, names[i]), activation->defaults[i]);
    return activated(c->b, activation, x, parameters);
}

static void import_activation(OnnxCall *c) {
    c->out[0] = activated_by_attributes(c, c->op->name, "", c->in[0]);
}

// The first version's defaults had fewer digits.
static void import_first_selu(OnnxCall *c) {
    double parameters[] = {attr_float(c, "alpha", 1.6732F), attr_float(c, "gamma", 1.0507F)};
    c->out[0] = activated(c->b, activation_named(c->b, "Selu"), c->in[0], parameters);
}

static void import_gelu(OnnxCall *c) {
    c->out[0] = build_unary(c->b, attr_choice(c, "approximate", "none|tanh") ? OP_GELU_TANH : OP_GELU, c->in[0]);
}

static void import_prelu(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *slope = c->in[1];
    // Before opset 7 there was no broadcasting, and a vector held a slope for each channel.
    if (c->opset < 7 && rank_of(slope) == 1 && rank_of(x) >= 2)
        slope = along_axis(b, slope, 1, rank_of(x));
    c->out[0] = positive_or(b, x, build_mul(b, x, slope));
}

static void import_shrink(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = as_real(b, c->in[0]);
    double lambda = attr_float(c, "lambd", 0.5), bias = attr_float(c, "bias", 0);
    Value *upper = where_else(b, below(b, build_number(b, x, lambda), x), plus(b, x, -bias), 0);
    Value *y = build_select(b, build_binary_number(b, OP_LESS, x, -lambda), plus(b, x, bias), upper);
    c->out[0] = build_cast(b, y, dtype_of(c->in[0]));
}

ONNX_OPS({"Relu", 1, ONNX_LATEST, "X:n", import_activation}, {"Sigmoid", 1, ONNX_LATEST, "X:f", import_activation},
         {"Tanh", 1, ONNX_LATEST, "input:f", import_activation}, {"Softplus", 1, ONNX_LATEST, "X:f", import_activation},
         {"Softsign", 1, ONNX_LATEST, "input:f", import_activation},
         {"HardSwish", 14, ONNX_LATEST, "X:f", import_activation},
         {"HardSigmoid", 1, ONNX_LATEST, "X:f", import_activation}, {"Mish", 18, ONNX_LATEST, "X:f", import_activation},
         {"Swish", 24, ONNX_LATEST, "X:f", import_activation}, {"Elu", 1, ONNX_LATEST, "X:f", import_activation},
         {"Celu", 12, ONNX_LATEST, "X:f", import_activation}, {"LeakyRelu", 1, ONNX_LATEST, "X:f", import_activation},
         {"ThresholdedRelu", 1, ONNX_LATEST, "X:f", import_activation}, {"Selu", 1, 5, "X:f", import_first_selu},
         {"Selu", 6, ONNX_LATEST, "X:f", import_activation}, {"Gelu", 20, ONNX_LATEST, "X:f", import_gelu},
         {"PRelu", 1, ONNX_LATEST, "X:N slope:N~", import_prelu}, {"Shrink", 9, ONNX_LATEST, "input:n", import_shrink},
         // ONNX dropped these experimental ops. ONNX Runtime keeps them, and its optimiser fuses the last two.
         {"Affine", 1, ONNX_LATEST, "X:f", import_activation},
         {"ScaledTanh", 1, ONNX_LATEST, "input:f", import_activation},
         {"ParametricSoftplus", 1, ONNX_LATEST, "X:f", import_activation})
