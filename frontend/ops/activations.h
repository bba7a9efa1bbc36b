// Activations by name, for the ops that take one as an attribute.
#pragma once

#include "frontend/op.h"

typedef struct {
    const char *name;
    ScalarOp op; // if there is no formula
    Value *(*formula)(Builder *b, Value *x, const double *parameters);
    int parameter_count;
    double defaults[2];
} Activation;

// Ignores case, and fails on a name that is not known.
const Activation *activation_named(Builder *b, const char *name);
// `parameters` has alpha and then beta, as far as the activation takes them.
Value *activated(Builder *b, const Activation *activation, Value *x, const double *parameters);
