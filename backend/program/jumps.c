// A compiled loop checks its own trip number, but a program from a file need not. A loop's count starts again only
// when a later step jumps back, so the last loop ends, and by induction they all do.
#include "backend/program/machine.h"

bool take_jump(Loops *loops, const Program *program, uint32_t index, uint32_t *next, GError **error) {
    *next = program_step(program, index)->first;
    if (*next > index)
        return true;
    while (loops->depth > 0 && loops->open[loops->depth - 1].end < index)
        loops->depth--;
    if (loops->depth == 0 || loops->open[loops->depth - 1].end > index) {
        if (loops->depth == MAX_CONTROL_DEPTH)
            return fail(error, "step %u: loops nest more than %d deep", index, MAX_CONTROL_DEPTH);
        loops->open[loops->depth].end = index;
        loops->open[loops->depth++].rounds = 0;
    }
    int64_t done = ++loops->open[loops->depth - 1].rounds, rounds = program_step(program, index)->rounds;
    if (done == rounds) {
        loops->depth--;
        *next = index + 1;
    }
    return rounds > 0 || done <= MAX_LOOP_ROUNDS ||
           fail(error, "step %u: a loop has passed the limit of %d iterations", index, MAX_LOOP_ROUNDS);
}
