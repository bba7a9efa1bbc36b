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

// Until then, an address holds a buffer's number where its memory will go. The last sixteenth of those numbers is a
// mark for an address with a longer number, and an offset of only 32 bits, which is enough on a tile.
enum { SHORT_NUMBERS = 15 << (60 - ADDRESS_OFFSET_BITS), MAX_BUFFERS = 1 << 28 };

static inline Address buffer_address(uint32_t buffer, uint64_t offset) {
    g_assert(buffer < SHORT_NUMBERS || offset <= UINT32_MAX);
    return buffer < SHORT_NUMBERS ? address_make(buffer, offset)
                                  : address_make(SHORT_NUMBERS, offset) | (Address)buffer << 32;
}
static inline uint32_t address_buffer(Address address) {
    return address_memory(address) < SHORT_NUMBERS ? address_memory(address) : (address >> 32) % MAX_BUFFERS;
}
static inline uint64_t offset_in_buffer(Address address) {
    return address_memory(address) < SHORT_NUMBERS ? address_offset(address) : (uint32_t)address;
}

// `buffers` are Buffer, and `preloads` the Copy list of the setup, which it appends to the program's.
bool link_program(Program *program, GArray *buffers, const GArray *preloads, GError **error);

// ---- Replicas

// `routes` has an entry for each copy. The program so far is the first replica's.
bool replicate_program(Program *program, const Route *routes, GError **error);
