// Splits an op into tasks, knowing only its region maps.
#pragma once

#include "backend/tile/contraction.h"
#include "backend/tile/job.h"

typedef struct {
    Job job; // first, so that the hooks can find the rest
    Mapper *m;
    const Node *node; // NULL for a chain
    Op op;
    const Type *type; // of the first output
    Contraction contraction;
    Dims extents, grain; // of the iteration space
    View *views;         // room for a trial vertex's operands
    void *attrs;         // and for its attributes
} General;

// Gives a job that has its feeds and outputs its `tasks`, `parts` and perhaps `tiles`. The caller frees those lists.
void plan_general(General *g);
// The job's `reads`.
Box general_reads(const Job *job, int feed, const Box *task);
// The op as one task runs it. Its attributes last until the next call.
Op general_task_op(const General *g, const Box *task);
