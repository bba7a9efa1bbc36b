// Takes a program's jumps, for the host and the simulator alike, and sees to it that every run ends.
#pragma once

#include "backend/program.h"
#include "ir/control.h"

// The loops that a run is in, outermost first. It starts with a depth of 0.
typedef struct {
    int depth;
    struct {
        uint32_t end; // the step of its backward jump
        uint32_t rounds;
    } open[MAX_CONTROL_DEPTH];
} Loops;

// Sets `*next` to the target of the jump at step `index`. Fails if that sends a loop round too many times.
bool take_jump(Loops *loops, const Program *program, uint32_t index, uint32_t *next, GError **error);
