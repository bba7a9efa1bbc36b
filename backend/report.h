// The report's data, as one JSON object. The terminal report and the page are both drawn from it, and docs/report.md
// lists its fields.
#pragma once

#include "backend/program.h"

#include <jansson.h>

typedef struct {
    const char *model; // what to call it
    const Device *device;
    const GPtrArray *programs; // Program *, in the order that they run; one may be there several times
    int host_steps;
    bool with_maps; // add each tile's memory by use and each tensor's bytes by tile, which are long
} ReportRequest;

json_t *report_build(const ReportRequest *request);
