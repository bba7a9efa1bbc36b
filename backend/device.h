// Devices are data: a description of a tiled machine, or the host.
#pragma once

#include "ir/support/error.h"

#include <stdint.h>

typedef struct Target Target; // see backend/target.h

typedef struct {
    const Target *target;
    const char *name; // interned
    int chips;
    int tiles; // on each chip; the host has one, its arena
    int64_t bytes_per_tile;
    int workers;
    double ghz;
    int fp32_macs, fp16_macs; // a cycle a tile
    int exchange_bytes;       // a cycle a tile
    int sync_cycles;
    double host_gb_per_s, link_gb_per_s;
} Device;

enum { MAX_TILES = 1 << 16, MAX_CHIPS = 64 }; // the first counts the tiles of all chips

// "mk1", "mk2", "bow", "host", or the path of a JSON file.
bool device_find(const char *name, Device *device, GError **error);
// Refuses a field that is out of range, by name. Call it after changing `tiles` or `chips`.
bool device_check(const Device *device, GError **error);

static inline int device_tile_count(const Device *device) {
    return device->chips * device->tiles;
}
