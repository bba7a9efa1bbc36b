// What a tiled program keeps off its chips between steps: the weights that it streams, and all that it spills.
#pragma once

#include "backend/program/program.h"

// SPILL_NONE for any memory but that of an output which holds what was spilled.
Spill spill_in(const Program *program, uint32_t memory);

// Whether it all fits in the memory beside the chips, and so lies there. Otherwise it lies on the host.
bool fits_offchip(const Program *program);
