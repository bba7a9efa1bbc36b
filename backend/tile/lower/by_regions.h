// Splits an op into tasks, knowing only its region maps.
#pragma once

#include "backend/tile/lower/job.h"
#include "ir/graph.h"
#include "ir/ops/scalar_ops.h"

// ---- Some ops combine many terms into each element of their output. Those terms can be shared among tiles, each of
// which gives a partial result.

typedef struct {
    int64_t length; // of the axis that the terms lie along; 0 if the op has none that may be cut
    ScalarOp combine;
} Contraction;

Contraction find_contraction(const Node *node);
// As node_reads and the `localize` hook, for terms [begin, end) alone.
Box contraction_reads(const Node *node, int input, const Box *output, int64_t begin, int64_t end);
void contraction_localize(const Node *node, const Box *output, int64_t begin, int64_t end, void *attrs);

// ---- By_regions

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
} RegionSplit;

// Gives a job that has its feeds and outputs its `tasks`, `parts` and perhaps `tiles`. The caller frees those lists.
void plan_by_regions(RegionSplit *g);
// The job's `reads`.
Box region_task_reads(const Job *job, int feed, const Box *task);
// The op as one task runs it. Its attributes last until the next call.
Op region_task_op(const RegionSplit *g, const Box *task);
