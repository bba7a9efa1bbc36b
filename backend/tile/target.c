// A tiled device: private memories joined by an exchange. Its programs run on the simulator.
#include "backend/tile/cost/cycles.h"
#include "backend/tile/cost/memory.h"
#include "backend/tile/lower/order.h"
#include "backend/tile/simulator/simulator.h"

const Target tile_target = {
    .tiled = true,
    .alignment = 8,
    .lower = lower_for_tiles,
    .check_fit = check_tiles_fit,
    .load = simulator_load,
    .run = simulator_run,
    .unload = simulator_unload,
    .move_state = simulator_move_state,
    .account_cycles = account_cycles,
    .account_memory = account_memory,
};
