// Linking turns an assembled program, whose addresses name buffers, into one whose addresses name memories.
#pragma once

#include "backend/placement.h"

// `buffers` are Buffer, and `preloads` the Copy list of the setup. Fails, with the figures, if a memory overflows.
bool link_program(Program *program, GArray *buffers, const GArray *preloads, GError **error);
