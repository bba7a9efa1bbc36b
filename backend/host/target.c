#include "backend/host/bands.h"
#include "backend/host/host.h"

static bool check_arena_fits(const Program *program, GError **error) {
    int64_t bytes = g_array_index(program->tile_bytes, int64_t, 0);
    return bytes >> ADDRESS_OFFSET_BITS == 0 ||
           fail(error, "the model needs %.0f GB of working memory", (double)bytes / 1e9);
}

// The host's time is measured, never modelled.
static StepCost *no_cycles(const Program *program) {
    return g_new0(StepCost, program->steps->len + 1);
}

static TileMemory *account_arena(const Program *program) {
    TileMemory *arena = g_new0(TileMemory, 1);
    arena->total = arena->bytes[BUFFER_ACTIVATION] = g_array_index(program->tile_bytes, int64_t, 0);
    return arena;
}

const Target host_target = {
    .alignment = 64,
    .lower = host_lower,
    .before_placing = mark_banded_runs,
    .check_fit = check_arena_fits,
    .load = host_load,
    .run = host_run,
    .unload = host_unload,
    .account_cycles = no_cycles,
    .account_memory = account_arena,
};
