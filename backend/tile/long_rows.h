// Softmax, normalisation, scan and sort keep each row on one tile. Where that does not suit, they are taken apart into
// ops that spread.
#pragma once

#include "backend/device.h"
#include "ir/graph.h"

// Rewrites those whose rows are too long for a tile, or are long and so few that most tiles would wait.
bool split_long_rows(Graph *graph, const Device *device, GError **error);
