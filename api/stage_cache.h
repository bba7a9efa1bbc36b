// The stages that a session has compiled, filed under the point in a graph at which each begins.
#pragma once

#include "api/stage.h"

typedef struct Frontier {
    const ModelGraph *graph;
    const uint8_t *done; // the nodes that have run by then; NULL at the start
    GQueue stages;       // the most recently used first
} Frontier;

typedef struct StageCache StageCache;

// Besides the newest stage at each frontier, it keeps at most so many, holding at most so much working memory.
enum { MAX_SPARE_STAGES = 512, MAX_SPARE_BYTES = 256 << 20 };

StageCache *stage_cache_new(SharedWeights *weights);
void stage_cache_free(StageCache *cache);

Frontier *stage_cache_frontier(StageCache *cache, const ModelGraph *graph, const uint8_t *done);
// A stage whose assumptions hold, or NULL. It stays valid until another is found or added at its frontier.
Stage *stage_cache_find(StageCache *cache, Frontier *frontier, const Environment *env);
void stage_cache_add(StageCache *cache, Frontier *frontier, Stage *stage); // takes the stage
