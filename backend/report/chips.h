// The report's parts that are about several chips.
#pragma once

#include "backend/program/accounts.h"

#include <jansson.h>

// Adds a program's work, with each step done as often as `runs` says, to "chips". If it is a pipeline, adds "pipeline"
// too.
void report_chip_work(json_t *report, const Program *program, const StepCost *costs, const int64_t *runs);
// Adds each chip's memory, from an entry for each tile.
void report_chip_memory(json_t *report, const Device *device, const TileMemory *tiles);
