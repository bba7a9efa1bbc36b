// The forms in which a target accounts for a program's cycles and memory.
#pragma once

#include "backend/program/program.h"

typedef struct {
    int64_t compute, exchange, sync, host; // cycles, which follow one another
    int64_t link;                          // how long the links between chips are busy, within `exchange`
    int tiles;                             // that compute
    int64_t bytes_moved;                   // written by copies
    int64_t host_bytes;                    // to and from the host
    int64_t streamed_bytes;                // the weights among those
    int64_t link_bytes;
    int64_t spilled_bytes; // of state and stashes, that leave the chips or come back
} StepCost;

void step_cost_add(StepCost *sum, const StepCost *cost, int64_t times);

static inline int64_t step_cost_total(const StepCost *cost) {
    return cost->compute + cost->exchange + cost->sync + cost->host;
}
// What one run takes, from an entry for each step. Where a program repeats, its chips and its transfers overlap, and
// the cycles are those of the longest chain of steps that wait for one another.
StepCost elapsed_cost(const Program *program, const StepCost *costs);
// For each step, a bit for each chip that takes part. Free it with g_free.
uint64_t *chips_of_steps(const Program *program);
// The cycles of one run, which leaves the setup out.
int64_t program_cycles(const Program *program);

typedef enum {
    // The first four are the BufferKinds.
    USE_PADDING = BUFFER_KIND_COUNT, // alignment, and holes between live buffers
    USE_STATE,                       // vertex state and exchange instructions
    USE_CODE,
    USE_COUNT,
} MemoryUse;

const char *memory_use_name(int use);

// A tile at the step when most of it is live. The uses add up to `total`.
typedef struct {
    int64_t total;
    int64_t bytes[USE_COUNT];
    uint32_t step;
} TileMemory;

enum { INSTRUCTION_BYTES = 4 }; // to send or to receive one strided copy
