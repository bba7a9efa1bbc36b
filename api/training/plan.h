// What a training step is to be, worked out from a model, its data and the options; and that step, compiled.
#pragma once

#include "api/session.h"
#include "api/training/dataset.h"
#include "api/training/variables.h"
#include "passes/training/step.h"

#define TARGET_ARRAY "target"

typedef struct {
    const char *loss;
    const char *data; // may be NULL where the step is only to be shown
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
    CompileOptions compile;
    TrainingOptions training;
    bool noted; // the passes have given their notes, which are the same for each part
} TrainingPlan;

TrainingPlan *plan_new(Session *session, const StepOptions *options, GError **error);
void plan_free(TrainingPlan *plan);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TrainingPlan, plan_free)

// As session_observe.
bool plan_observe(TrainingPlan *plan, StepPart part, PassObserver observe, void *data, GError **error);
Program *plan_compile(TrainingPlan *plan, StepPart part, GError **error);
