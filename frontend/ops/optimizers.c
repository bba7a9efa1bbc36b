// The optimiser ops. Each takes a rate, a step count, and then lists of equal length: the weights, their gradients,
// and one list for each kind of state. It gives the new weights and the new states.
#include "frontend/ops/common.h"

enum { MAX_STATES = 2 };

// One weight tensor's update. A rule replaces `weights` and `states`.
typedef struct {
    Value *rate, *step; // scalars of the weights' type
    Value *weights, *gradient, *states[MAX_STATES];
} Update;

static void update_each(OnnxCall *c, int states, void (*rule)(OnnxCall *c, Update *u)) {
    Builder *b = c->b;
    int lists = 2 + states, count = (c->input_count - 2) / lists;
    onnx_require(c, c->input_count == 2 + count * lists && c->output_count == count * (1 + states),
                 "each weight needs %d inputs and %d outputs, but there are %d and %d", lists, 1 + states,
                 c->input_count - 2, c->output_count);
    for (int i = 2; i < c->input_count; i++)
        onnx_require(c, c->in[i], "input %d is missing", i);
    for (int i = 0; i < count; i++) {
        Update u = {.weights = c->in[2 + i]};
        u.rate = build_cast(b, as_scalar(b, c->in[0], "R"), dtype_of(u.weights));
        u.step = build_cast(b, as_scalar(b, c->in[1], "T"), dtype_of(u.weights));
        u.gradient = build_add(b, c->in[2 + count + i], times(b, u.weights, attr_float(c, "norm_coefficient", 0)));
        for (int state = 0; state < states; state++)
            u.states[state] = c->in[2 + (2 + state) * count + i];
        rule(c, &u);
        c->out[i] = u.weights;
        for (int state = 0; state < states; state++)
            c->out[(1 + state) * count + i] = u.states[state];
    }
}

static void descend(Builder *b, Update *u, Value *direction) {
    u->weights = build_sub(b, u->weights, build_mul(b, u->rate, direction));
}

static Value *over_root(OnnxCall *c, Value *x, Value *squares) {
    return build_div(c->b, x, plus(c->b, build_unary(c->b, OP_SQRT, squares), attr_float(c, "epsilon", 1e-6F)));
}

static Value *is_first_step(Builder *b, const Update *u) {
    return build_binary_number(b, OP_LESS_EQUAL, u->step, 0);
}

static void adagrad_rule(OnnxCall *c, Update *u) {
    Builder *b = c->b;
    u->rate = build_div(b, u->rate, plus(b, times(b, u->step, attr_float(c, "decay_factor", 0)), 1));
    u->states[0] = build_add(b, u->states[0], build_mul(b, u->gradient, u->gradient));
    descend(b, u, over_root(c, u->gradient, u->states[0]));
}

static void momentum_rule(OnnxCall *c, Update *u) {
    Builder *b = c->b;
    attr_require(c, "alpha");
    attr_require(c, "beta");
    double alpha = attr_float(c, "alpha", 0);
    Value *beta = replaced_where(b, is_first_step(b, u), build_number(b, u->step, attr_float(c, "beta", 0)), 1);
    Value *velocity = times(b, u->states[0], alpha);
    u->states[0] = velocity = build_add(b, velocity, build_mul(b, beta, u->gradient));
    bool looks_ahead = attr_choice(c, "mode", "standard|nesterov");
    descend(b, u, looks_ahead ? build_add(b, u->gradient, times(b, velocity, alpha)) : velocity);
}

static Value *moving_average(Builder *b, Value *average, Value *sample, double decay) {
    Value *kept = times(b, average, decay);
    return build_add(b, kept, times(b, sample, 1 - decay));
}

// 1 - decay ^ step: the share of a moving average that came from samples rather than from its start at zero.
static Value *filled_share(Builder *b, const Update *u, double decay) {
    Value *left = build_binary(b, OP_POW, build_number(b, u->step, decay), u->step);
    return plus(b, build_unary(b, OP_NEG, left), 1);
}

static void adam_rule(OnnxCall *c, Update *u) {
    Builder *b = c->b;
    double alpha = attr_float(c, "alpha", 0.9F), beta = attr_float(c, "beta", 0.999F);
    u->states[0] = moving_average(b, u->states[0], u->gradient, alpha);
    u->states[1] = moving_average(b, u->states[1], build_mul(b, u->gradient, u->gradient), beta);
    Value *correction = build_unary(b, OP_SQRT, filled_share(b, u, beta));
    correction = build_div(b, correction, filled_share(b, u, alpha));
    u->rate = build_mul(b, u->rate, replaced_where(b, is_first_step(b, u), correction, 1));
    descend(b, u, over_root(c, u->states[0], u->states[1]));
    u->weights = times(b, u->weights, 1 - attr_float(c, "norm_coefficient_post", 0));
}

static void import_adagrad(OnnxCall *c) {
    update_each(c, 1, adagrad_rule);
}

static void import_momentum(OnnxCall *c) {
    update_each(c, 1, momentum_rule);
}

static void import_adam(OnnxCall *c) {
    update_each(c, 2, adam_rule);
}

ONNX_OPS({"ai.onnx.preview.training::Adagrad", 1, ONNX_LATEST, "R:f T:i inputs:f*", import_adagrad},
         {"ai.onnx.preview.training::Momentum", 1, ONNX_LATEST, "R:f T:i inputs:f*", import_momentum},
         {"ai.onnx.preview.training::Adam", 1, ONNX_LATEST, "R:f T:i inputs:f*", import_adam})
