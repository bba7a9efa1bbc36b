// From a graph to a program. Any valid graph lowers, whichever passes have run. It may be rewritten on the way,
// into one that computes the same.
#pragma once

#include "backend/program/program.h"
#include "backend/program/weights.h"
#include "backend/threads.h"

typedef struct {
    bool fuse;        // off at -O0
    char **cuts;      // with several chips, the values after which the next chip starts; or NULL
    ThreadPool *pool; // borrowed, to pack weights with; or NULL
} LowerOptions;

// Chooses one of the two below by the device's kind.
Program *lower(Graph *graph, const Device *device, const LowerOptions *options, WeightStore *store, GError **error);
Program *lower_for_host(Graph *graph, const Device *device, const LowerOptions *options, WeightStore *store,
                        GError **error);
Program *lower_for_tiles(Graph *graph, const Device *device, const LowerOptions *options, WeightStore *store,
                         GError **error);
