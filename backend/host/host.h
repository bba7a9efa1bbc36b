// The host: one memory, shared by the threads of this process. These make up its row of Target.
#pragma once

#include "backend/program/assembler.h"
#include "backend/target.h"

Program *lower_for_host(Graph *graph, const Device *device, const LowerOptions *options, WeightStore *store,
                        GError **error);
// For each state that is an append: lays its input and its output in one memory, and says so in the program's ports.
void place_appends(Graph *graph, const GArray *states, Operand *inputs, Operand *outputs);
void declare_appends(const Graph *graph, const GArray *states, Program *program);

Machine *host_load(Program *program, ThreadPool *pool, const MachineOptions *options, GError **error);
bool host_run(Machine *machine, void *const *inputs, void *const *outputs, double *step_seconds, GError **error);
void host_unload(Machine *machine);
