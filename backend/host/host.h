// The host: one memory, shared by the threads of this process. These make up its row of Target.
#pragma once

#include "backend/target.h"

Program *host_lower(Graph *graph, const Device *device, const LowerOptions *options, WeightStore *store,
                    GError **error);
Machine *host_load(Program *program, ThreadPool *pool, const MachineOptions *options, GError **error);
bool host_run(Machine *machine, void *const *inputs, void *const *outputs, double *step_seconds, GError **error);
void host_unload(Machine *loaded);

// How many parts each step has when its work is cut for so many threads. The steps of a banded run each have that
// run's. Free it with g_free.
int *host_count_parts(const Program *program, int threads);
