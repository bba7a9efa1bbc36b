// A tiled device: private memories joined by an exchange. Its programs run on the simulator.
#include "backend/program/link.h"
#include "backend/tile/cost/cycles.h"
#include "backend/tile/cost/memory.h"
#include "backend/tile/lower/order.h"
#include "backend/tile/simulator/simulator.h"

static void record_allocations(Program *program, const GArray *buffers) {
    uint32_t shift = program->setup_steps, end = program->steps->len - 1;
    for (guint i = 0; i < buffers->len; i++) {
        const Buffer *b = &g_array_index(buffers, Buffer, i);
        if (b->external || b->first_step < 0)
            continue;
        bool stays = b->kind == BUFFER_WEIGHT;
        Allocation allocation = {b->bytes,
                                 b->memory,
                                 (uint32_t)b->offset,
                                 stays ? 0 : b->first_step + shift,
                                 stays ? end : MIN(b->last_step + shift, end),
                                 b->name,
                                 b->kind};
        g_array_append_val(program->allocations, allocation);
    }
}

static bool record_and_check_fit(Program *program, const GArray *buffers, GError **error) {
    record_allocations(program, buffers);
    return check_tiles_fit(program, error);
}

const Target tile_target = {
    .tiled = true,
    .alignment = 8,
    .lower = lower_for_tiles,
    .after_placing = record_and_check_fit,
    .load = simulator_load,
    .run = simulator_run,
    .unload = simulator_unload,
    .account_cycles = account_cycles,
    .account_memory = account_memory,
};
