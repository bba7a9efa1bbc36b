// A model's inputs and outputs, as the compile options leave them.
#pragma once

#include "api/session/compile.h"
#include "frontend/import/import.h"

typedef struct {
    Environment *env;
    // The inputs are the model's, then the other initializers that --grad names, then the gradients' seeds.
    GArray *inputs;      // ValueInfo
    GArray *input_slots; // Slot, for each input; a seed's is beyond the model's
    int first_seed;
    GArray *variables; // Slot: the inputs that are neither constants nor seeds
    // The outputs are values of the model, then gradients.
    GArray *outputs;      // ValueInfo
    GArray *output_slots; // Slot, for each value
    int64_t own_batch;    // with --batch, the size at which the model fixes its first axis, or 0
    int64_t copies;       // how many such batches --batch asks for; 1 without it
    GHashTable *batched;  // the slots of the inputs that hold them
    int64_t batches;      // in a run, over all replicas, each of --batch examples
    GHashTable *stacked;  // the slots of the inputs that hold those
} ModelSignature;

ModelSignature *signature_new(OnnxModel *model, const CompileOptions *options, GError **error);
void signature_free(ModelSignature *signature);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ModelSignature, signature_free)

// An input with an initializer is a constant until someone gives it. This makes variables of those that are given, and
// returns whether there were any, in which case all that was compiled before is void.
bool signature_override(ModelSignature *signature, const RunValue *const *inputs);
// Puts the inputs, or their defaults, into the environment.
bool signature_bind(ModelSignature *signature, const RunValue *const *inputs, GError **error);
// Binds stand-ins of the declared types. If an input's type is open, sets `open` to a message that says so instead.
bool signature_bind_declared(ModelSignature *signature, char **open, GError **error);
void signature_unbind(ModelSignature *signature);
// Makes any values of the main graph the only outputs, with nothing declared of them. For before anything is compiled.
void signature_expose(ModelSignature *signature, const GArray *slots);

// ---- From batch.c.

// Whether a model whose first axis has `own` elements, or 0 if it has none, can be given this batch.
bool check_batch(int64_t batch, int64_t own, GError **error);
// Gives the inputs and outputs the size that --batch asks for.
bool signature_apply_batch(ModelSignature *signature, const CompileOptions *options, GError **error);
// Whether an input holds several of the model's own batches.
bool signature_is_batched(const ModelSignature *signature, Slot slot);
// What an output is declared as when it holds `count` batches, each of so many examples, or of -1.
void declare_joined_output(ValueInfo *output, int64_t examples, int64_t count);
// As import_stage, but the graph computes all of those batches.
ImportedStage *signature_import(const ModelSignature *signature, const ImportRequest *request,
                                const PassOptions *options, GError **error);

// ---- From stacking.c.

static inline int64_t batches_in_run(const ChipOptions *chips) {
    return (int64_t)MAX(chips->batches_per_step, 1) * MAX(chips->replicas, 1);
}
// Gives the inputs and outputs room for a run's batches.
bool signature_apply_stacking(ModelSignature *signature, const CompileOptions *options, GError **error);
bool signature_is_stacked(const ModelSignature *signature, Slot slot);
// Tells lowering which of the stage's inputs those are.
void signature_describe_stacking(const ModelSignature *signature, const ImportedStage *stage, LowerOptions *options);

// ---- Lists of declarations and of values.

// These arrays own their elements' contents. The second starts with `count` empty ones.
GArray *value_info_array_new(void);
GArray *run_value_array_new(guint count);

// Checks a run's inputs against their declarations.
bool inputs_check(const GArray *declared, const RunValue *const *inputs, GError **error);
