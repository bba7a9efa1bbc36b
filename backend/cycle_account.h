// Adds up the modelled cycles of a tiled program, step by step, from its vertices and copies.
#pragma once

#include "backend/program.h"

typedef struct {
    int64_t compute, exchange, sync, host; // cycles, which follow one another
    int64_t link;                          // how long the links between chips are busy, within `exchange`
    int tiles;                             // that compute
    int64_t bytes_moved;                   // written by copies
    int64_t host_bytes;                    // to and from the host
    int64_t streamed_bytes;                // the weights among those
    int64_t link_bytes;
} StepCost;

// An entry for each step, the setup's included. Free it with g_free.
StepCost *account_cycles(const Program *program);
void step_cost_add(StepCost *sum, const StepCost *cost, int64_t times);

static inline int64_t step_cost_total(const StepCost *cost) {
    return cost->compute + cost->exchange + cost->sync + cost->host;
}
// The cycles of one run, which leaves the setup out.
int64_t program_cycles(const Program *program);
