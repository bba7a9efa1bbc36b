#pragma once

#include "backend/codelets/codelet.h"
#include "backend/program.h"

// Takes a worker's error, if it has one. The first of a step sets `failed`, and is passed on with the step's nodes.
static inline void take_step_error(Worker *worker, const Step *step, bool *failed, GError **error) {
    if (!worker->error)
        return;
    if (!*failed)
        g_propagate_prefixed_error(error, g_steal_pointer(&worker->error),
                                   "node %s: ", step->origin && *step->origin ? step->origin : step->name);
    g_clear_error(&worker->error);
    *failed = true;
}
