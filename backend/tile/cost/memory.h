// Accounts for every byte on every tile of a tiled device.
#pragma once

#include "backend/program/accounts.h"

// The room that planning leaves on each tile for code, before there is a program to count it from.
static inline int64_t device_code_bytes(const Device *device) {
    return device->bytes_per_tile / 32;
}

// For each tile, its stacks, codelets, control code and exchange code. Free it with g_free.
int64_t *count_code(const Program *program);
// An entry for each tile. Free it with g_free.
TileMemory *account_memory(const Program *program);
// Fails if a tile overflows, naming the tile, the step and the largest tensors that are live there.
bool check_tiles_fit(const Program *program, GError **error);
