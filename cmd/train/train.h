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

// Opens the log for steps after the first `kept`, whose lines stay.
FILE *log_open(const char *path, int64_t kept, GError **error);
// Adds the trainer's last step. A score that is NaN is left out.
bool log_step(FILE *log, const char *path, const Trainer *trainer, int64_t epoch, double seconds,
              const Metrics *metrics, GError **error);
