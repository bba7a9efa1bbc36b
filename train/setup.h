// What a training step is to be, worked out from a model, its data and the options; and that step, compiled.
#pragma once

#include "api/session/session.h"
#include "frontend/model/model.h"
#include "passes/training/step.h"
#include "train/adaptation.h"
#include "train/dataset.h"

// ---- Which of a model's initializers training changes.

// Lists of names, which may be empty.
typedef struct {
    char **weights;
    char **statistics, **new_statistics; // of BatchNorms in training mode, and the values that follow them
} Variables;

// `train` and `freeze` are lists of patterns with * and ?, or NULL. An adaptation's new weights are trained whatever
// those say and, with LoRA, no others are. `notes` receives char *.
bool variables_choose(Variables *variables, OnnxModel *model, char **train, char **freeze, const Adaptation *adaptation,
                      GPtrArray *notes, GError **error);
void variables_clear(Variables *variables);

// ---- Setup

#define TARGET_ARRAY "target"

typedef struct {
    const char *loss;
    const char *data;             // may be NULL where the step is only to be shown
    GArray *arrays;               // NamedTensor, in place of that file, which then only names them; or NULL
    RowSource *source;            // the same
    const Adaptation *adaptation; // of the session's model
    int64_t lora_rank;            // or 0
    LabelWeights labels;
    Optimizer optimizer;
    double clip_norm;
    int64_t batch; // 0 for the model's own
    int64_t accumulate;
    char **train, **freeze; // patterns, or NULL
    bool recompute;
} StepOptions;

typedef struct {
    Session *session; // borrowed: it has the model and the compile options, and receives the notes
    Dataset *data;    // or NULL
    Variables variables;
    char **inputs;             // the model's, which the data feeds
    int64_t batch, accumulate; // the examples in one run of the graph, and the runs in one step
    // A run is so many of the model's own batches, each with its own statistics and random numbers.
    int64_t copies;
    bool open_batch; // the model leaves the size open
    CompileOptions compile;
    TrainingOptions training;
    TrainingStep on_tiles;
    int replicas, laps;  // a run on tiles takes so many steps
    Shortfall shortfall; // of what was last compiled
    bool noted;          // the passes have given their notes, which are the same for each part
} TrainingSetup;

// Whether the session is one that can be trained.
bool training_check_session(const Session *session, GError **error);
TrainingSetup *training_setup_new(Session *session, const StepOptions *options, GError **error);
void training_setup_free(TrainingSetup *setup);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TrainingSetup, training_setup_free)

// As session_observe.
bool training_setup_observe(TrainingSetup *setup, StepPart part, PassObserver observe, void *data, GError **error);
Program *training_setup_compile(TrainingSetup *setup, StepPart part, GError **error);
// Compiles the step, for one of so many ranks. If several of the model's own batches do not fit at once, it settles on
// fewer, and more runs. On the host, a step of several runs or ranks has two halves, and `update` is set to the second.
Program *training_setup_compile_step(TrainingSetup *setup, int ranks, Program **update, GError **error);

static inline bool training_is_on_tiles(const TrainingSetup *setup) {
    return setup->compile.device.target->tiled;
}
