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

// Asks for the first few cache lines at both ends.
static inline void move_prefetch(const Move *move, char *to, const char *from) {
    enum { LINE = 64, MOST_LINES = 4 };
    int64_t from_step = move->run > LINE ? LINE : move->from_steps[2],
            to_step = move->run > LINE ? LINE : move->to_steps[2];
    int lines = MIN(move->run > LINE ? move->run / LINE : move->counts[2], MOST_LINES);
    for (int64_t i = 0; i < lines; i++) {
        __builtin_prefetch(from + i * from_step);
        __builtin_prefetch(to + i * to_step, 1);
    }
}
