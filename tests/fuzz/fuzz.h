// What the fuzz targets share. tests/fuzz/run builds and runs them.
#pragma once

#include "api/session/session.h"

// libFuzzer's interface. Each target defines the first, and may define the two mutators.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other, size_t other_size,
                                 uint8_t *out, size_t max_size, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

// Starts an execution with a full budget of work, some instruction set and some number of threads: see budget.c.
void budget_reset(GRand *choices);

// Options that follow from an input's bytes, so that a saved input behaves the same when it is run again.
GRand *choices_for(const uint8_t *data, size_t size);
bool one_in(GRand *choices, int odds);
// The host, or a simulated device with a few small tiles.
Device choose_device(GRand *choices);

// The path of a file in memory that holds the bytes, until the next call.
const char *memory_file(const void *data, size_t size);
// Runs a session twice, on made-up inputs.
bool run_session(Session *session, GRand *choices, GError **error);
void build_report(const Session *session);
// Aborts unless a failure came with an error and a success with none.
void check_outcome(bool succeeded, const GError *error);

// What the target for small files and its seeds agree on.
#define CHECKPOINT_RUN "optimizer adam\nbatch 4"
GArray *checkpoint_state(void);
