// Placement gives each buffer its address, and reuses the addresses of buffers that are no longer live.
#pragma once

#include "backend/program.h"

typedef struct {
    int64_t bytes;
    int64_t offset;
    int32_t memory;                // a floating buffer has its chip's first tile until it is placed
    int32_t first_step, last_step; // first_step is negative if no step names it
    uint32_t name;
    BufferKind kind;
    bool floating;
    bool external; // a port or a weight tensor, which needs no place
} Buffer;

// Sets each buffer's offset, and program->tile_bytes. `reserved` has, for each tile, the bytes that are taken by
// other things than buffers; floating buffers go where the sum of both is least.
void place_buffers(Program *program, GArray *buffers, const int64_t *reserved);
