// Compares a model's compiled gradients with central differences of its reference evaluation.
#pragma once

#include "api/session.h"

typedef struct {
    char *name;
    bool passed;
    double error, tolerance; // the worst error, as a share of the gradient's size
    // Where the error was worst: an element's row-major index, or -1 for a random direction through all of them.
    int64_t element;
    double compiled, estimated;
    int probes;  // how many were compared
    int kinks;   // how many more fell on a kink or a jump, where differences prove nothing
    DType dtype; // of the differences: f64, unless an op has only narrower types
} GradientVerdict;

// Configures the session with `options`, differentiating by every floating input if they name none, and runs it.
// `given` maps input names to Datum *, and may be NULL; other inputs are made up from `seed`. Returns a verdict for
// each name. A wrong gradient is a verdict, not an error.
GArray *gradient_check(Session *session, const CompileOptions *options, GHashTable *given, uint32_t seed,
                       GError **error);
// One line, without the name: "worst error 2.1e-07 over 48 probes in f64".
char *gradient_verdict_text(const GradientVerdict *verdict);
