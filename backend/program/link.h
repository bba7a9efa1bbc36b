// Linking turns an assembled program, whose addresses name buffers, into one whose addresses name memories.
#pragma once

#include "backend/program/program.h"

// ---- Placement gives each buffer its address, and reuses the addresses of buffers that are no longer live.

typedef struct {
    int64_t bytes;
    int64_t offset;
    int32_t memory;                // an unpinned buffer has its chip's first tile until it is placed
    int32_t first_step, last_step; // first_step is negative if no step names it
    uint32_t name;
    BufferKind kind;
    bool unpinned;
    bool lasts;    // for as long as the program is loaded
    bool external; // a port or a weight tensor, which needs no place
} Buffer;

// Sets each buffer's offset, and program->tile_bytes. `reserved` has, for each tile, the bytes that are taken by
// other things than buffers; unpinned buffers go where the sum of both is least.
void place_buffers(Program *program, GArray *buffers, const int64_t *reserved);

// ---- Link

// `buffers` are Buffer, and `preloads` the Copy list of the setup, which it appends to the program's.
bool link_program(Program *program, GArray *buffers, const GArray *preloads, GError **error);

// ---- Replicas

// `routes` has an entry for each copy. The program so far is the first replica's.
bool replicate_program(Program *program, const Route *routes, GError **error);
