// A copy kernel made ready. An exchange is mostly copies of a few short rows, so these avoid all set-up.
#pragma once

#include "backend/kernel.h"

typedef struct {
    const Kernel *kernel;
    int64_t bytes;
    // Up to three loops, outermost first, around a contiguous run. Steps are in bytes. `run` is 0 if that cannot
    // describe the copy.
    int32_t run;
    int32_t counts[3], from_steps[3], to_steps[3];
} Move;

Move move_plan(const Kernel *copy);
void move_run(const Move *move, char *to, const char *from);
