// Checkpoints: all that a run needs to go on as if it had never stopped.
#pragma once

#include "frontend/npz.h"

// Where a run is. The order of the examples and every random number follow from it.
typedef struct {
    int64_t step;       // how many have been taken
    int64_t epoch, row; // how many are complete, and the examples that this one has used
    uint64_t seed, draws;
    double loss_scale;
    int64_t steps_at_scale;
} Position;

// `run` describes, a line for each, what a run must share with the one that it resumes. `state` holds NamedTensor.
bool checkpoint_write(const char *path, const char *run, const Position *position, const GArray *state, GError **error);
// Reads into the tensors of `state`, which must be those that were written.
bool checkpoint_read(const char *path, const char *run, Position *position, const GArray *state, GError **error);
