// The tensors that the parts of a training step share, by name, and programs bound to them.
#pragma once

#include "api/session.h"
#include "frontend/npz.h"

typedef struct Workspace Workspace;
typedef struct BoundProgram BoundProgram;

Workspace *workspace_new(void);
void workspace_free(Workspace *workspace);

// Makes a zeroed tensor for each port whose name is new. The workspace owns the result.
BoundProgram *workspace_bind(Workspace *workspace, Program *program, Pool *pool, const MachineOptions *options,
                             GError **error);
bool bound_program_run(const BoundProgram *bound, GError **error);
// The first starts timing the program's steps. The second appends each one's shortest time since, as a StepTime.
void bound_program_profile(BoundProgram *bound);
void bound_program_times(const BoundProgram *bound, GArray *times);

// Borrowed; NULL if no program has such a port.
Tensor *workspace_find(const Workspace *workspace, const char *name);
Tensor *workspace_find_state(const Workspace *workspace, const char *owner, const char *role);
// Sets a scalar input, if there is one.
void workspace_set(const Workspace *workspace, const char *name, double number);
// A new array of NamedTensor: the inputs that programs update, by name.
GArray *workspace_state(const Workspace *workspace);
