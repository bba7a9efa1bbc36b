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

    // The matrix unit holds a block of weights, so many columns by so many bytes deep, and streams rows through it.
    int matrix_columns, matrix_depth_bytes;
    int matrix_load_bytes; // of weights, a cycle
    // Multiply-adds a cycle a tile. With f16 operands, `fp16_macs` is for f16 partial sums and `mixed_macs` for f32.
    int fp32_macs, fp16_macs, mixed_macs, int8_macs;
    int fp8_macs;       // 0 if the unit has no such mode
    bool half_partials; // --partials fp16, which is no part of a device file

    int exchange_bytes; // a cycle a tile
    int sync_cycles;
    int exchange_latency_cycles;         // from the end of the sync until the first word has crossed the chip
    double host_gb_per_s, link_gb_per_s; // for each chip
    double host_latency_ns, link_latency_ns;

    int64_t offchip_bytes; // of memory beside each chip; 0 for none
    double offchip_gb_per_s, offchip_latency_ns;
} Device;

enum { MAX_TILES = 1 << 16, MAX_CHIPS = 64 }; // the first counts the tiles of all chips

// "mk1", "mk2", "bow", "host", or the path of a JSON file.
bool device_find(const char *name, Device *device, GError **error);
// Refuses a field that is out of range, by name. Call it after changing `tiles` or `chips`.
bool device_check(const Device *device, GError **error);

// The text of a device file that describes a tiled device.
char *device_describe(const Device *device);
// Completes a tiled device that has only the fields of the first executables. The others come from `description`, or,
// if that is NULL, from the built-in device of its name or from the defaults.
bool device_complete(Device *device, const char *description, GError **error);

static inline int device_tile_count(const Device *device) {
    return device->chips * device->tiles;
}
