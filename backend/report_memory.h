// The report's parts that are about memory.
#pragma once

#include "backend/memory_account.h"

#include <jansson.h>

// Any bytes, as a valid JSON string.
json_t *report_string(const char *text);

// Adds "tile_bytes" and "memory", and if `with_maps`, "tile_uses".
void report_tiles(json_t *report, const TileMemory *tiles, int count, bool with_maps);
// Adds "live" and "live_fullest" to the program's steps, which are the last in `steps`.
void report_liveness(json_t *steps, const Program *program);
// Appends the program's weights and activations. Its steps are numbered from `first_step`.
void report_tensors(json_t *tensors, const Program *program, int64_t first_step, bool with_maps);
