// The simulator runs a program for a tiled device. Each tile has a memory of its own, and only exchanges move data.
#pragma once

#include "backend/runtime/machine.h"

typedef struct Simulator Simulator;

// Verifies the program and runs its setup. It keeps a reference to the program and borrows the pool. `options` may be
// NULL.
Simulator *simulator_new(Program *program, Pool *pool, const MachineOptions *options, GError **error);
void simulator_free(Simulator *simulator);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Simulator, simulator_free)

// As machine_run.
bool simulator_run(Simulator *simulator, void *const *inputs, void *const *outputs, double *step_seconds,
                   GError **error);
// The bytes that the last run's exchanges wrote, counted as they were copied.
int64_t simulator_bytes_moved(const Simulator *simulator);
