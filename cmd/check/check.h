// What `tessera check` compares a model with.
#pragma once

#include "api/session/session.h"
#include "ir/graph.h"
#include "ir/support/error.h"

// ---- A case is a folder in ONNX's test layout: model.onnx, test_data_set_N/ with input_N.pb and output_N.pb, and
// perhaps a case.json with `rtol`, `atol`, `flags` for the compiler, and `refuse`, a pattern that the error must match.

// The cases at or below `folder`, sorted: appends char *.
bool cases_find(const char *folder, GPtrArray *cases, GError **error);
// Runs a case with the command line's flags and its own. The error says how it failed.
bool case_check(const char *folder, GError **error);

// ---- Runs a model's compiled program beside the reference evaluation of its unoptimised IR, and finds where they
// part.

typedef struct {
    bool agrees;
    double tolerance; // an element may be off by this share of its own size plus its tensor's root mean square
    double worst;     // the largest such share over the outputs
    // If they do not agree: the first node after which they differ, its op, and the value that does. Where only a
    // gradient differs, there is no node.
    char *node, *op, *value;
    char *difference; // such as "3 of 8 elements differ; number 2 is 1.5, and the reference has 1.25"
} ReferenceVerdict;

// The session is configured, and is left as it is. Returns false only if something could not be run.
bool reference_check(Session *session, const RunValue *const *inputs, ReferenceVerdict *verdict, GError **error);
void reference_verdict_clear(ReferenceVerdict *verdict);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ReferenceVerdict, reference_verdict_clear)

// A clone with the same threads and seed, whose options may be changed until it runs; and its outputs (RunValue).
Session *clone_to_check(Session *session, GError **error);
GArray *outputs_of_run(Session *session, const RunValue *const *inputs, GError **error);

// ---- Measures what the options that trade accuracy for size or speed cost. reference_check leaves those off.

typedef struct {
    char *name;
    double relative; // the norm of the change over the norm of the value
    double cosine;   // of the angle between the two
    double largest;  // change in one element
} Distance;

// Both are empty if no layer loses anything.
typedef struct {
    GArray *outputs; // Distance
    GArray *layers;  // Distance, furthest first: that of the output which the layer alone moves most
} Movement;

bool measure_movement(Session *session, const RunValue *const *inputs, Movement *movement, GError **error);
void movement_clear(Movement *movement);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Movement, movement_clear)

// ---- Compares a model's compiled gradients with central differences of its reference evaluation.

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
// `given` maps input names to RunValue *, and may be NULL; other inputs are made up from `seed`. Returns a verdict for
// each name. A wrong gradient is a verdict, not an error.
GArray *gradient_check(Session *session, const CompileOptions *options, GHashTable *given, uint32_t seed,
                       GError **error);
// One line, without the name: "worst error 2.1e-07 over 48 probes in f64".
char *gradient_verdict_text(const GradientVerdict *verdict);

// ---- Copies a graph into float64, where differences of its outputs have digits to spare.

// Every floating value becomes f64, and casts between floats vanish. A node that does not take f64 keeps its types,
// between casts. The copy shares only tensors with the original.
Graph *graph_to_f64(const Graph *graph, GError **error);
// The floating type with the fewest bits among the values that depend on an input; f64 if there is none.
DType narrowest_float(const Graph *graph);
