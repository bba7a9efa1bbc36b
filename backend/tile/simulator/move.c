#include "backend/tile/simulator/simulator.h"

#include <string.h>

enum { LOOPS = 3, LONG_RUN = 512, LONG_TRANSPOSITION = 4096 };

static bool fits(int64_t number) {
    return number >= INT32_MIN && number <= INT32_MAX;
}

Move move_prepare(const Kernel *copy) {
    View views[] = {copy->operands[1], copy->operands[0]};
    const Move general = {copy, type_bytes(&views[0].type)};
    views_simplify(views, 2);
    const View *to = &views[0], *from = &views[1];
    int rank = to->type.rank;
    int64_t size = dtype_size(to->type.dtype), run = size;
    if (to->strides[rank - 1] == 1 && from->strides[rank - 1] == 1)
        run *= to->type.dims[--rank];
    else if (type_count(&to->type) > LONG_TRANSPOSITION)
        return general;
    if (rank > LOOPS || !fits(general.bytes) || general.bytes == 0)
        return general;
    Move move = {copy, general.bytes, (int32_t)run, {1, 1, 1}};
    for (int axis = 0; axis < rank; axis++) {
        if (!fits(from->strides[axis] * size) || !fits(to->strides[axis] * size))
            return general;
        int loop = LOOPS - rank + axis;
        move.counts[loop] = (int32_t)to->type.dims[axis];
        move.from_steps[loop] = (int32_t)(from->strides[axis] * size);
        move.to_steps[loop] = (int32_t)(to->strides[axis] * size);
    }
    return move;
}

// Copies each run in chunks of a constant size, the last of which may overlap the one before.
static inline __attribute__((always_inline)) void move_in_chunks(const Move *move, char *to, const char *from,
                                                                 int64_t chunk, bool one_chunk) {
    const Move m = *move;
    for (int64_t i = 0; i < m.counts[0]; i++)
        for (int64_t j = 0; j < m.counts[1]; j++) {
            char *target = to + i * m.to_steps[0] + j * m.to_steps[1];
            const char *source = from + i * m.from_steps[0] + j * m.from_steps[1];
            for (int64_t k = 0; k < m.counts[2]; k++) {
                char *run_to = target + k * m.to_steps[2];
                const char *run_from = source + k * m.from_steps[2];
                int64_t last = one_chunk ? 0 : m.run - chunk;
                for (int64_t at = 0; at < last; at += chunk)
                    memmove(run_to + at, run_from + at, chunk);
                memmove(run_to + last, run_from + last, chunk);
            }
        }
}

void move_run(const Move *move, char *to, const char *from) {
    int32_t run = move->run;
    if (run == move->bytes) {
        memmove(to, from, run);
    } else if (run == 0) {
        View source = move->kernel->operands[0], target = move->kernel->operands[1];
        source.data = (char *)from;
        target.data = to;
        view_copy(&target, &source);
    } else if (run >= LONG_RUN) {
        move_in_chunks(move, to, from, run, true);
    } else if (run >= 64) {
        move_in_chunks(move, to, from, 64, false);
    } else if (run >= 16) {
        move_in_chunks(move, to, from, 16, false);
    } else if (run == 4) {
        move_in_chunks(move, to, from, 4, true);
    } else if (run > 4) {
        move_in_chunks(move, to, from, 4, false);
    } else {
        move_in_chunks(move, to, from, run, true);
    }
}
