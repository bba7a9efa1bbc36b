// The passes, and the flat list that orders them.
#pragma once

#include "ir/graph.h"

// What the weights pass may round.
typedef struct {
    DType weights;     // --weights: f16, bf16, i8 or i4; DT_NONE leaves them as they are
    DType activations; // --activations, of matmuls by codes: i8 or f32; DT_NONE does as the model says
    const char *only;  // if not NULL, no ONNX node but this one loses anything
    GPtrArray *nodes;  // if not NULL, receives the names (char *) of those that do
} LossyOptions;

// Those types as the flags spell them: "fp16", "int4". DT_NONE, or NULL, for any other.
DType width_named(const char *name);
const char *width_name(DType dtype);

typedef struct {
    bool optimize;                // false at -O0, where only the required passes run
    char **disabled;              // pass names, or NULL
    GHashTable *inplace_priority; // variant name -> GINT_TO_POINTER(priority), or NULL
    GHashTable *annotations;      // borrowed, or NULL: see ir/annotations.h
    char **grad;                  // names of graph inputs to differentiate by, or NULL
    bool half_precision;          // --precision fp16
    LossyOptions lossy;
    char **keep_fp32;       // names of ONNX nodes, with * for any text, or NULL
    bool stores_halves;     // the device keeps activations in 16 bits, as tiles do
    bool feeds_later_stage; // what reads the outputs is not in the graph
    bool awaits_gradients;  // it is a body within a graph of which `grad` is asked
    bool multiplies_bytes;  // the device has codelets for integer_conv
    bool verify;            // run the verifier after every pass
    GPtrArray *notes;       // receives char * for the user, if not NULL
    // If not NULL, autodiff builds a whole training step: see passes/training/step.h.
    const struct TrainingOptions *training;
} PassOptions;

typedef struct {
    const char *name;
    const char *summary;
    bool required; // it changes what the graph means, so -O0 and --disable-pass leave it on
    bool (*run)(Graph *graph, const PassOptions *options, GError **error);
} Pass;

// Ends with a NULL name. A pass that runs twice is listed twice under one name: disabling it disables both.
extern const Pass passes[];

// Called after each entry of the list, whether or not it was enabled. Returns false to stop there.
typedef bool (*PassObserver)(const Pass *pass, const Graph *graph, void *data);

const Pass *pass_named(const char *name); // NULL if there is none

// Fails with ERROR_USAGE if the options disable a pass that does not exist or is required.
bool pass_options_check(const PassOptions *options, GError **error);
bool run_passes(Graph *graph, const PassOptions *options, PassObserver observe, void *data, GError **error);

// One file each.
bool fold_pass(Graph *graph, const PassOptions *options, GError **error);
bool dead_code_pass(Graph *graph, const PassOptions *options, GError **error);
bool common_subexpressions_pass(Graph *graph, const PassOptions *options, GError **error);
// Leaves alone what would change a gradient that is still to be built.
bool simplify_forward_pass(Graph *graph, const PassOptions *options, GError **error);
bool absorb_pass(Graph *graph, const PassOptions *options, GError **error);
bool recognise_pass(Graph *graph, const PassOptions *options, GError **error);
bool trim_pass(Graph *graph, const PassOptions *options, GError **error);
bool exactness_pass(Graph *graph, const PassOptions *options, GError **error);
bool autodiff_pass(Graph *graph, const PassOptions *options, GError **error);
bool integer_pass(Graph *graph, const PassOptions *options, GError **error);
bool weights_pass(Graph *graph, const PassOptions *options, GError **error);
bool stored_bytes_pass(Graph *graph, const PassOptions *options, GError **error);
bool precision_pass(Graph *graph, const PassOptions *options, GError **error);
bool simplify_pass(Graph *graph, const PassOptions *options, GError **error);
bool recompute_pass(Graph *graph, const PassOptions *options, GError **error);
bool streamline_pass(Graph *graph, const PassOptions *options, GError **error);
bool attention_pass(Graph *graph, const PassOptions *options, GError **error);
bool float64_pass(Graph *graph, const PassOptions *options, GError **error);
bool layout_pass(Graph *graph, const PassOptions *options, GError **error);
bool inplace_pass(Graph *graph, const PassOptions *options, GError **error);
bool schedule_pass(Graph *graph, const PassOptions *options, GError **error);
