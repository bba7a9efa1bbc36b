// Splits an op into tasks, knowing only its region maps.
#pragma once

#include "backend/tile/lower/job.h"

typedef struct {
    Job job; // first, so that the hooks can find the rest
    Mapper *m;
    const Node *node; // NULL for a chain
    Op op;
    const Type *type; // of the first output
    Terms terms;
    Dims extents, grain; // of the iteration space
    View *views;         // room for a trial vertex's operands
    void *attrs;         // and for its attributes
} RegionSplit;

// Gives a job that has its feeds and outputs its `tasks`, `parts` and perhaps `tiles`. The caller frees those lists.
void plan_by_regions(RegionSplit *g);
// The job's `reads`.
Box region_task_reads(const Job *job, int feed, const Box *task);
// The op as one task runs it. Its attributes last until the next call.
Op region_task_op(const RegionSplit *g, const Box *task);
