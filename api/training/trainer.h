// The trainer: it feeds a compiled step with shuffled batches, and holds the weights as they change.
#pragma once

#include "api/training/checkpoint.h"
#include "api/training/plan.h"
#include "api/training/ranks.h"
#include "api/training/schedule.h"
#include "api/training/workspace.h"

typedef struct {
    StepOptions step;
    Schedule schedule;
    int64_t steps, epochs; // one of them is negative
    bool shuffle;
    const char *validation; // a path, or NULL
    Ranks ranks;
    const volatile sig_atomic_t *stop; // once it is set, waiting for other ranks fails
} TrainerOptions;

typedef struct {
    TrainerOptions options;
    TrainingPlan *plan;
    Dataset *validation_data;
    Workspace *workspace;
    BoundProgram *first, *update, *validation; // a whole step is `first`, with no `update`
    GArray *state;                             // NamedTensor: what a checkpoint holds
    GArray *trained;                           // NamedTensor: the weights that move, and the statistics
    GArray *probes;                            // NamedTensor: by the weight's name
    GPtrArray *statistics, *old_statistics;    // Tensor *: as they are, and as they were before this step
    GArray *summands;                          // Summand: the sums of gradients, the statistics, and `loss`
    char *description;                         // of the run, for checkpoints

    Position position;
    int64_t step_rows, total_steps;
    int64_t *order, order_epoch; // the rows, as that epoch takes them
    double loss, rate;           // of the last step
    bool diverged;               // a step failed for its numbers, as it then has on every rank
    bool partly_updated;         // and the weights with finite gradients took it all the same
} Trainer;

// The session must be configured, and outlive the trainer. It receives the notes.
Trainer *trainer_new(Session *session, const TrainerOptions *options, GError **error);
void trainer_free(Trainer *trainer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Trainer, trainer_free)

bool trainer_save(const Trainer *trainer, const char *path, GError **error);
// The model's file, with the weights as they are now.
bool trainer_write_model(const Trainer *trainer, const char *path, GError **error);
// Settles where the run starts: at a checkpoint or, if `path` is NULL, at the beginning.
bool trainer_start(Trainer *trainer, const char *path, GError **error);

// A step that fails leaves the position as it was, and the state too unless it sets `partly_updated`.
bool trainer_step(Trainer *trainer, GError **error);

typedef struct {
    double loss, accuracy; // the second is NAN unless the target holds labels
} Scores;
bool trainer_validate(Trainer *trainer, Scores *scores, GError **error);
