// A job is a group of nodes, split into tasks. A task is a box of the iteration space, whose first axes are the
// output's and whose others, if any, are summed over. Each task becomes one vertex.
#pragma once

#include "backend/tile/lower/mapper.h"

typedef struct Job Job;
struct Job {
    const char *name, *origin;
    double flops;

    GArray *tasks; // Box; the `parts` tasks that share a box of the output are adjacent
    int parts;     // 1 unless the tasks give partial results, which are then combined
    GArray *tiles; // int, for each task; or NULL, to take tiles in turn, in as many phases as that needs
    bool pins_weights;

    const Feed *feeds;
    int feed_count;
    int late_feeds; // so many of the last feeds are read where the result is complete
    int overwrites; // the feed whose memory the first output may take, or -1

    Mapping **outputs; // empty, to be filled
    int output_count;
    Dims order; // of the first output's axes in memory
    DType partial_dtype;
    ScalarOp combine; // how partial results are joined

    // The box of a feed that a task reads. For a late feed, only the output's axes of the task are given.
    Box (*reads)(const Job *job, int feed, const Box *task);
    // Emits a task's vertex. The operands are the feeds (less the late ones if `parts` > 1) and then the outputs.
    void (*emit)(const Job *job, Assembler *assembler, int tile, const Box *task, Operand *operands);
    // Emits the vertex that combines partial results. The operands are these, as [parts, elements], then the late
    // feeds, and then the output.
    void (*emit_combine)(const Job *job, Assembler *assembler, int tile, Operand *operands);
};

void lower_job(Mapper *m, const Job *job);

// How the partial results for one box of the output are combined.
typedef struct {
    int runs;      // if above 1, the parts are first combined in so many runs, and then those
    double cycles; // modelled
    int64_t bytes; // that a tile receives and writes
} Combining;

Combining plan_combining(const Device *device, Dims extents, Dims order, DType dtype, int64_t parts);

// An `emit_combine` for a job with no late feeds. OP_OR joins the bits of elements of any type.
void emit_reduction(Assembler *assembler, int tile, ScalarOp op, Operand *operands);
// The same dense memory under another shape.
Operand operand_as(const Operand *operand, Dims dims);

// What the planners minimise: cycles, weighed against taking tiles that gain next to nothing. Those would make the
// program longer and leave the tensor in smaller pieces for whatever reads it.
static inline double plan_score(double cycles, int64_t tasks, const Device *device) {
    enum { CYCLES_FOR_ALL_TILES = 1500 };
    return cycles + CYCLES_FOR_ALL_TILES * (double)MIN(tasks, device->tiles) / device->tiles;
}
