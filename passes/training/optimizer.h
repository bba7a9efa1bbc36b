// The optimisers: their defaults, and their updates as IR.
#pragma once

#include "ir/builder.h"

typedef struct Update Update;

// NAN stands for a setting that an optimiser does not have.
typedef struct {
    const char *name;
    Value *(*step)(const Update *update, Value *weight, Value *gradient); // the new weight
    double rate, weight_decay, momentum;
    double beta1, beta2; // how slowly the running means of the gradient and of its square forget
    double epsilon;
    bool nesterov;
} Optimizer;

// With its defaults; NULL if there is none.
const Optimizer *optimizer_named(const char *name);

// The update of one weight. The values are scalars.
struct Update {
    Builder *b;
    const Optimizer *optimizer;
    const char *name; // the weight's
    Value *rate;
    Value *mean_gain, *root_gain; // at step t, 1 / (1 - beta1^t) and 1 / sqrt(1 - beta2^t)
    Value *skip;                  // where true, all state stays as it is
    // If not 0, each of so many replicas updates its own part along `shard_axis`. The gradient is then that part.
    int shards, shard_axis;
};

// Adds the optimiser's state as inputs, and outputs that update them and two other inputs: the weight, and its master,
// which is of the gradient's type and may be the same.
void build_update(const Update *update, int weight, int master, Value *gradient);

// Adds an input named OWNER$ROLE, and returns its index.
int build_state(Builder *b, const char *owner, const char *role, const Type *type);
// Makes `value` the output that updates input number `state`, and returns it.
Value *build_new_state(Builder *b, int state, Value *value);
