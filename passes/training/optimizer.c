// Each optimiser is a few elementwise formulas, so each piece of its state is updated by one fused loop, in place. They
// are PyTorch's, apart from LAMB, which it lacks: that is Adam's direction, scaled to the length of the weight.
#include "passes/training/optimizer.h"

#include "ir/ops.h"
#include "ir/ops/collectives.h"

#include <math.h>

int build_state(Builder *b, const char *owner, const char *role, const Type *type) {
    build_input(b, graph_printf(b->graph, "%s$%s", owner, role), type);
    return (int)b->graph->inputs->len - 1;
}

Value *build_new_state(Builder *b, int state, Value *value) {
    graph_add_output(b->graph, graph_printf(b->graph, "%s$new", graph_input(b->graph, state)->name), value);
    graph_output(b->graph, (int)b->graph->outputs->len - 1)->updates = state;
    return value;
}

static Value *old_state(const Update *u, int state) {
    return build_own_part(u->b, graph_input(u->b->graph, state), MAX(u->shards, 1), u->shard_axis);
}

// `like` is one replica's part of it.
static int add_state(const Update *u, const char *role, const Value *like) {
    Type type = like->type;
    type.dims[u->shard_axis] *= MAX(u->shards, 1);
    return build_state(u->b, u->name, role, &type);
}

static Value *whole(const Update *u, Value *part) {
    return build_all_gather(u->b, part, MAX(u->shards, 1), u->shard_axis);
}

// The old value comes first so that it is the operand that the inplace pass overwrites.
static Value *commit(const Update *u, int state, Value *value) {
    Value *part = build_select(u->b, u->skip, old_state(u, state), value);
    build_new_state(u->b, state, whole(u, part));
    return part;
}

static Value *scaled(Builder *b, Value *x, double factor) {
    return factor == 1 ? x : build_binary_number(b, OP_MUL, x, factor);
}

static Value *scaled_by(Builder *b, Value *x, Value *scalar) {
    return build_mul(b, x, build_cast(b, scalar, dtype_of(x)));
}

static Value *squared(Builder *b, Value *x) {
    return build_mul(b, x, x);
}

static Value *root(Builder *b, Value *x) {
    return build_unary(b, OP_SQRT, x);
}

static Value *plus_epsilon(const Update *u, Value *x) {
    return build_binary_number(u->b, OP_ADD, x, u->optimizer->epsilon);
}

// State that is fed no gradient would decay to a subnormal number and stay there, and those are slow to multiply.
static Value *flushed(Builder *b, Value *x) {
    Value *is_tiny = build_binary_number(b, OP_LESS, build_unary(b, OP_ABS, x), 1e-30);
    return build_select(b, is_tiny, build_number(b, x, 0), x);
}

// state = keep * state + gain * term, from zero.
static Value *running(const Update *u, const char *role, double keep, double gain, Value *term) {
    Builder *b = u->b;
    int state = add_state(u, role, term);
    Value *kept = scaled(b, old_state(u, state), keep);
    return commit(u, state, flushed(b, build_add(b, kept, scaled(b, term, gain))));
}

static Value *mean_square(const Update *u, Value *gradient) {
    return running(u, "square", u->optimizer->beta2, 1 - u->optimizer->beta2, squared(u->b, gradient));
}

static Value *with_decay(const Update *u, Value *direction, Value *weight) {
    double decay = u->optimizer->weight_decay;
    return decay == 0 ? direction : build_add(u->b, direction, scaled(u->b, weight, decay));
}

static Value *with_momentum(const Update *u, Value *direction) {
    double momentum = u->optimizer->momentum;
    if (momentum == 0)
        return direction;
    Value *velocity = running(u, "velocity", momentum, 1, direction);
    return u->optimizer->nesterov ? build_add(u->b, direction, scaled(u->b, velocity, momentum)) : velocity;
}

static Value *descended(const Update *u, Value *weight, Value *direction) {
    return build_sub(u->b, weight, scaled_by(u->b, direction, u->rate));
}

static Value *sgd(const Update *u, Value *weight, Value *gradient) {
    return descended(u, weight, with_momentum(u, with_decay(u, gradient, weight)));
}

static Value *adam_direction(const Update *u, Value *gradient) {
    Builder *b = u->b;
    Value *mean = running(u, "mean", u->optimizer->beta1, 1 - u->optimizer->beta1, gradient);
    Value *size = scaled_by(b, root(b, mean_square(u, gradient)), u->root_gain);
    return build_div(b, scaled_by(b, mean, u->mean_gain), plus_epsilon(u, size));
}

static Value *adam(const Update *u, Value *weight, Value *gradient) {
    return descended(u, weight, adam_direction(u, with_decay(u, gradient, weight)));
}

static Value *adamw(const Update *u, Value *weight, Value *gradient) {
    return descended(u, weight, with_decay(u, adam_direction(u, gradient), weight));
}

static Value *length(const Update *u, Value *x) {
    Value *sum = build_reduce(u->b, OP_ADD, squared(u->b, x), dims_iota(rank_of(x)));
    return root(u->b,
                u->shards
                    ? build_reshape(u->b, build_all_reduce(u->b, OP_ADD, build_reshape(u->b, sum, NO_DIMS), u->shards),
                                    dims_of(sum))
                    : sum);
}

static Value *lamb(const Update *u, Value *weight, Value *gradient) {
    Builder *b = u->b;
    Value *direction = with_decay(u, adam_direction(u, gradient), weight);
    Value *wanted = length(u, weight), *found = length(u, direction);
    Value *either_zero = build_binary_number(b, OP_EQUAL, build_binary(b, OP_MIN, wanted, found), 0);
    Value *trust = build_select(b, either_zero, build_number(b, weight, 1), build_div(b, wanted, found));
    return descended(u, weight, build_mul(b, direction, trust));
}

static Value *adagrad(const Update *u, Value *weight, Value *gradient) {
    Builder *b = u->b;
    gradient = with_decay(u, gradient, weight);
    Value *size = root(b, running(u, "square", 1, 1, squared(b, gradient)));
    return descended(u, weight, build_div(b, gradient, plus_epsilon(u, size)));
}

static Value *rmsprop(const Update *u, Value *weight, Value *gradient) {
    gradient = with_decay(u, gradient, weight);
    Value *size = root(u->b, mean_square(u, gradient));
    return descended(u, weight, with_momentum(u, build_div(u->b, gradient, plus_epsilon(u, size))));
}

static Value *adadelta(const Update *u, Value *weight, Value *gradient) {
    Builder *b = u->b;
    double keep = u->optimizer->beta2;
    gradient = with_decay(u, gradient, weight);
    Value *size = root(b, plus_epsilon(u, mean_square(u, gradient)));
    int state = add_state(u, "step_square", weight);
    Value *steps = old_state(u, state);
    Value *direction = build_mul(b, build_div(b, root(b, plus_epsilon(u, steps)), size), gradient);
    commit(u, state, flushed(b, build_add(b, scaled(b, steps, keep), scaled(b, squared(b, direction), 1 - keep))));
    return descended(u, weight, direction);
}

const Optimizer *optimizer_named(const char *name) {
    // clang-format off
    static const Optimizer optimizers[] = {
        //                     rate  decay momentum beta1 beta2  epsilon
        {"sgd",      sgd,      1e-3, 0,    0,       NAN,  NAN,   NAN},
        {"adam",     adam,     1e-3, 0,    NAN,     0.9,  0.999, 1e-8},
        {"adamw",    adamw,    1e-3, 0.01, NAN,     0.9,  0.999, 1e-8},
        {"lamb",     lamb,     1e-3, 0,    NAN,     0.9,  0.999, 1e-6},
        {"adagrad",  adagrad,  1e-2, 0,    NAN,     NAN,  NAN,   1e-10},
        {"rmsprop",  rmsprop,  1e-2, 0,    0,       NAN,  0.99,  1e-8},
        {"adadelta", adadelta, 1,    0,    NAN,     NAN,  0.9,   1e-6},
    };
    // clang-format on
    for (size_t i = 0; i < G_N_ELEMENTS(optimizers); i++)
        if (g_str_equal(optimizers[i].name, name))
            return &optimizers[i];
    return NULL;
}

void build_update(const Update *update, int weight, int master, Value *gradient) {
    Value *next = commit(update, master, update->optimizer->step(update, old_state(update, master), gradient));
    if (master != weight)
        build_new_state(update->b, weight,
                        whole(update, build_cast(update->b, next, dtype_of(graph_input(update->b->graph, weight)))));
}
