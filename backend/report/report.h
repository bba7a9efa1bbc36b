// The report's data, as one JSON object. The terminal report and the page are both drawn from it, and docs/report.md
// lists its fields.
#pragma once

#include "backend/program/accounts.h"

#include <jansson.h>

// What advice must know of the flags.
typedef struct {
    bool half_precision, cuts, training;
    int64_t batch; // the examples in a run, or 0 if --batch cannot change them
    bool batch_can_halve;
} GivenFlags;

typedef struct {
    const char *model; // what to call it
    const Device *device;
    const GPtrArray *programs; // Program *, in the order that they run; one may be there several times
    int interpreted_ops;
    bool with_maps;   // add each tile's memory by use and each tensor's bytes by tile, which are long
    int64_t examples; // that all the programs take together
    GivenFlags given;
    // Compiles the model with one more flag, and returns its examples a second, or 0 if that fails. May be NULL.
    double (*try_flag)(const char *model, const char *flag, const char *value);
    GHashTable *jump_counts; // of one run (see backend/program/machine.h), or NULL if there was none
} ReportRequest;

json_t *report_build(const ReportRequest *request);

// Whether data decides how often some of its steps run.
bool has_conditional_jumps(const Program *program);

// Follows a path such as "cycles.total".
const json_t *report_member(const json_t *object, const char *path);

static inline double report_number(const json_t *object, const char *path) {
    return json_number_value(report_member(object, path));
}

// ---- The parts that are worked out from the rest.

// Gives each op a "kind" and a "layer", and adds "by_kind" and "by_layer".
void report_totals(json_t *report);

typedef struct {
    double half_flops, single_flops; // in f16 and in f32
    int half_macs;                   // a cycle a tile, with the partial sums that the programs use
    bool has_uncounted_jumps;
} Arithmetic;

json_t *report_advice(const json_t *report, const ReportRequest *request, const Arithmetic *arithmetic);

// ---- The report's parts that are about memory.

// Any bytes, as a valid JSON string.
json_t *report_string(const char *text);

// Adds "tile_bytes" and "memory", and if `with_maps`, "tile_uses".
void report_tiles(json_t *report, const TileMemory *tiles, int count, bool with_maps);
// Adds "live" and "live_fullest" to the program's steps, which are the last in `steps`.
void report_liveness(json_t *steps, const Program *program);
// Appends the program's weights and activations. Its steps are numbered from `first_step`.
void report_tensors(json_t *tensors, const Program *program, int64_t first_step, bool with_maps);
