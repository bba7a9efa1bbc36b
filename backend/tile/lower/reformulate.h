// Gives an op another form where its own would not fit a tile, or would waste the matrix unit.
#pragma once

#include "backend/device.h"
#include "ir/graph.h"

// It comes after split_long_rows, and takes the rows that that leaves.
bool reformulate_for_tiles(Graph *graph, const Device *device, GError **error);
