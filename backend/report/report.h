// The report's data, as one JSON object. The terminal report and the page are both drawn from it, and docs/report.md
// lists its fields.
#pragma once

#include "backend/program/accounts.h"

#include <jansson.h>

typedef struct {
    const char *model; // what to call it
    const Device *device;
    const GPtrArray *programs; // Program *, in the order that they run; one may be there several times
    int interpreted_ops;
    bool with_maps;   // add each tile's memory by use and each tensor's bytes by tile, which are long
    int64_t examples; // that all the programs take together
} ReportRequest;

json_t *report_build(const ReportRequest *request);

// ---- The report's parts that are about memory.

// Any bytes, as a valid JSON string.
json_t *report_string(const char *text);

// Adds "tile_bytes" and "memory", and if `with_maps`, "tile_uses".
void report_tiles(json_t *report, const TileMemory *tiles, int count, bool with_maps);
// Adds "live" and "live_fullest" to the program's steps, which are the last in `steps`.
void report_liveness(json_t *steps, const Program *program);
// Appends the program's weights and activations. Its steps are numbered from `first_step`.
void report_tensors(json_t *tensors, const Program *program, int64_t first_step, bool with_maps);
