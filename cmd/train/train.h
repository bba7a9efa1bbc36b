// What the files of `tessera train` share, and what `dump` and `report` use to show a training step.
#pragma once

#include "cmd/io/runner.h"
#include "train/trainer.h"

#include <stdio.h>

#define TRAINING_OPTION(name, value, help) \
    { name, 0, FLAG_TRAINING, NULL, value, help }

// The flags that decide what a step computes.
extern const FlagGroup training_flags;
// Whether any of them is given.
bool training_requested(void);
// New options, as the command line has set them, and settled.
bool training_options(TrainerOptions *options, GError **error);
// As session_observe and runner_programs, for the step.
bool training_observe(Runner *runner, PassObserver observe, void *data, GError **error);
// A program is listed once for each time that it runs, and `examples` is set to those of them all.
GPtrArray *training_programs(Runner *runner, int accumulate, int64_t *examples, int64_t *batch, GError **error);

// Joins the other ranks, if an MPI launcher has started several.
bool ranks_join(Ranks *ranks, GError **error);

// ---- The model and the data, fitted to each other.

typedef struct {
    char *normalize;
    bool new_head;
} FitFlags;
extern FitFlags fit_flags;

typedef struct {
    RowSource *images, *validation_images; // these four may be NULL
    char **classes, **metadata;
    Adaptation *adaptation;
} Fit;

// Opens any folders of images, and changes the runner's model as the flags ask. The options borrow from `fit`.
bool fit_prepare(Fit *fit, const Runner *runner, TrainerOptions *options, GError **error);
// Fails unless the model scores as many classes as the images have.
bool fit_check(const Fit *fit, const TrainingSetup *setup, GError **error);
void fit_clear(Fit *fit);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Fit, fit_clear)

// ---- How a run went.

typedef struct {
    double step, value;
} Point;

typedef struct {
    GArray *loss, *validation_loss, *accuracy; // Point; all NULL where none are kept
} Curves;

Curves curves_new(void);
void curves_clear(Curves *curves);
// A figure that is NaN is left out.
void curves_add(const Curves *curves, int64_t step, double loss, const Metrics *metrics);
bool curves_plot(const Curves *curves, int64_t steps, const char *path, GError **error);

// `names` may be NULL.
void print_accuracy_by_class(const ClassTally *tallies, int64_t classes, char **names);

// Opens the log for steps after the first `kept`, whose lines stay, and go into the curves.
FILE *log_open(const char *path, int64_t kept, const Curves *curves, GError **error);
// Adds the trainer's last step. A score that is NaN is left out.
bool log_step(FILE *log, const char *path, const Trainer *trainer, int64_t epoch, double seconds,
              const Metrics *metrics, GError **error);
