// A least-recently-used cache. The newest stage at each frontier is never dropped: it may be running, and a model of
// many stages would otherwise drive out its own.
#include "api/stage_cache.h"

#include "frontend/order.h"

struct StageCache {
    SharedWeights *weights;
    GHashTable *starts;    // ModelGraph * -> Frontier *
    GHashTable *frontiers; // the bytes of a graph's address and its done nodes -> Frontier *
    GQueue spares;         // the stages that may be dropped, the most recently used first
    int64_t spare_bytes;
    guint drops_since_pruning;
};

static void frontier_free(void *data) {
    Frontier *frontier = data;
    for (GList *link; (link = g_queue_pop_head_link(&frontier->stages));)
        stage_free(link->data);
    g_free(frontier);
}

StageCache *stage_cache_new(SharedWeights *weights) {
    StageCache *cache = g_new0(StageCache, 1);
    cache->weights = weights;
    cache->starts = g_hash_table_new_full(NULL, NULL, NULL, frontier_free);
    cache->frontiers = g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, frontier_free);
    return cache;
}

void stage_cache_free(StageCache *cache) {
    g_hash_table_unref(cache->starts);
    g_hash_table_unref(cache->frontiers);
    g_free(cache);
}

static Frontier *frontier_new(const ModelGraph *graph, const uint8_t *done) {
    Frontier *frontier = g_new(Frontier, 1);
    *frontier = (Frontier){graph, done, G_QUEUE_INIT};
    return frontier;
}

Frontier *stage_cache_frontier(StageCache *cache, const ModelGraph *graph, const uint8_t *done) {
    if (!done) {
        Frontier *start = g_hash_table_lookup(cache->starts, graph);
        if (!start)
            g_hash_table_insert(cache->starts, (void *)graph, start = frontier_new(graph, NULL));
        return start;
    }
    uintptr_t address = (uintptr_t)graph;
    GByteArray *bytes = g_byte_array_append(g_byte_array_new(), (const guint8 *)&address, sizeof address);
    g_autoptr(GBytes) key = g_byte_array_free_to_bytes(g_byte_array_append(bytes, done, node_set_bytes(graph)));
    Frontier *frontier = g_hash_table_lookup(cache->frontiers, key);
    if (!frontier) {
        frontier = frontier_new(graph, (const uint8_t *)g_bytes_get_data(key, NULL) + sizeof address);
        g_hash_table_insert(cache->frontiers, g_bytes_ref(key), frontier);
    }
    return frontier;
}

// What a stage holds on its own. On the host, all of a session's stages work in the same memory.
static int64_t working_bytes(const Stage *stage) {
    int64_t bytes = 0;
    bool tiled = stage->program && stage->program->device.kind != DEVICE_HOST;
    for (guint i = 0; tiled && i < stage->program->tile_bytes->len; i++)
        bytes += g_array_index(stage->program->tile_bytes, int64_t, i);
    for (int i = 0; i < stage->feed_count; i++)
        bytes += stage->feeds[i].contents ? type_bytes(&stage->feeds[i].type) : 0;
    return bytes;
}

static void unlink_spare(StageCache *cache, Stage *stage) {
    g_queue_unlink(&stage->frontier->stages, &stage->by_frontier);
    g_queue_unlink(&cache->spares, &stage->by_age);
    cache->spare_bytes -= stage->working_bytes;
}

static void make_newest(StageCache *cache, Stage *stage) {
    Stage *previous = g_queue_peek_head(&stage->frontier->stages);
    if (previous) {
        g_queue_push_head_link(&cache->spares, &previous->by_age);
        cache->spare_bytes += previous->working_bytes;
    }
    g_queue_push_head_link(&stage->frontier->stages, &stage->by_frontier);
}

Stage *stage_cache_find(StageCache *cache, Frontier *frontier, const Environment *env) {
    for (GList *link = frontier->stages.head; link; link = link->next) {
        Stage *stage = link->data;
        if (!assumptions_hold(stage->imported, env))
            continue;
        if (link != frontier->stages.head) {
            unlink_spare(cache, stage);
            make_newest(cache, stage);
        }
        return stage;
    }
    return NULL;
}

// Constants that depend on a shape, such as masks, would pile up in the store. Once the cache has turned over, what no
// stage has asked for since is unlikely to be asked for again.
static void prune_weights(StageCache *cache) {
    enum { FEWEST_DROPS = 64 };
    if (++cache->drops_since_pruning < MAX(cache->spares.length, FEWEST_DROPS))
        return;
    cache->drops_since_pruning = 0;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cache->weights->lock);
    weight_store_prune(cache->weights->store);
}

void stage_cache_add(StageCache *cache, Frontier *frontier, Stage *stage) {
    stage->frontier = frontier;
    stage->next = stage->imported->last ? NULL : stage_cache_frontier(cache, frontier->graph, stage->imported->done);
    stage->by_frontier.data = stage->by_age.data = stage;
    stage->working_bytes = working_bytes(stage);
    make_newest(cache, stage);
    while (cache->spares.length > MAX_SPARE_STAGES || cache->spare_bytes > MAX_SPARE_BYTES) {
        Stage *oldest = g_queue_peek_tail(&cache->spares);
        unlink_spare(cache, oldest);
        stage_free(oldest);
        prune_weights(cache);
    }
}
