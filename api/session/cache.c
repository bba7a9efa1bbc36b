// A least-recently-used cache. The newest specialisation of each stage is never dropped: it may be running, and a model
// of many stages would otherwise drive out its own.
#include "api/session/specialisation.h"

#include "frontend/model/model.h"

struct SpecialisationCache {
    SharedWeights *weights;
    GHashTable *starts;       // ModelGraph * -> Frontier *
    GHashTable *stage_starts; // the bytes of a graph's address and its done nodes -> Frontier *
    GQueue spares;            // the stages that may be dropped, the most recently used first
    int64_t spare_bytes;
    guint drops_since_pruning;
};

static void stage_start_free(void *data) {
    StageStart *stage_start = data;
    for (GList *link; (link = g_queue_pop_head_link(&stage_start->specialisations));)
        specialisation_free(link->data);
    g_free(stage_start);
}

SpecialisationCache *specialisation_cache_new(SharedWeights *weights) {
    SpecialisationCache *cache = g_new0(SpecialisationCache, 1);
    cache->weights = weights;
    cache->starts = g_hash_table_new_full(NULL, NULL, NULL, stage_start_free);
    cache->stage_starts =
        g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, stage_start_free);
    return cache;
}

void specialisation_cache_free(SpecialisationCache *cache) {
    g_hash_table_unref(cache->starts);
    g_hash_table_unref(cache->stage_starts);
    g_free(cache);
}

static StageStart *stage_start_new(const ModelGraph *graph, const uint8_t *done) {
    StageStart *stage_start = g_new(StageStart, 1);
    *stage_start = (StageStart){graph, done, G_QUEUE_INIT};
    return stage_start;
}

StageStart *specialisation_cache_stage(SpecialisationCache *cache, const ModelGraph *graph, const uint8_t *done) {
    if (!done) {
        StageStart *start = g_hash_table_lookup(cache->starts, graph);
        if (!start)
            g_hash_table_insert(cache->starts, (void *)graph, start = stage_start_new(graph, NULL));
        return start;
    }
    uintptr_t address = (uintptr_t)graph;
    GByteArray *bytes = g_byte_array_append(g_byte_array_new(), (const guint8 *)&address, sizeof address);
    g_autoptr(GBytes) key = g_byte_array_free_to_bytes(g_byte_array_append(bytes, done, node_set_bytes(graph)));
    StageStart *stage_start = g_hash_table_lookup(cache->stage_starts, key);
    if (!stage_start) {
        stage_start = stage_start_new(graph, (const uint8_t *)g_bytes_get_data(key, NULL) + sizeof address);
        g_hash_table_insert(cache->stage_starts, g_bytes_ref(key), stage_start);
    }
    return stage_start;
}

// What a stage holds on its own. On the host, all of a session's stages work in the same memory.
static int64_t working_bytes(const Specialisation *specialisation) {
    int64_t bytes = 0;
    bool tiled = specialisation->program && specialisation->program->device.target->tiled;
    for (guint i = 0; tiled && i < specialisation->program->tile_bytes->len; i++)
        bytes += g_array_index(specialisation->program->tile_bytes, int64_t, i);
    for (int i = 0; i < specialisation->feed_count; i++)
        bytes += specialisation->feeds[i].contents ? type_bytes(&specialisation->feeds[i].type) : 0;
    return bytes;
}

static void unlink_spare(SpecialisationCache *cache, Specialisation *specialisation) {
    g_queue_unlink(&specialisation->stage_start->specialisations, &specialisation->by_stage);
    g_queue_unlink(&cache->spares, &specialisation->by_age);
    cache->spare_bytes -= specialisation->working_bytes;
}

static void make_newest(SpecialisationCache *cache, Specialisation *specialisation) {
    Specialisation *previous = g_queue_peek_head(&specialisation->stage_start->specialisations);
    if (previous) {
        g_queue_push_head_link(&cache->spares, &previous->by_age);
        cache->spare_bytes += previous->working_bytes;
    }
    g_queue_push_head_link(&specialisation->stage_start->specialisations, &specialisation->by_stage);
}

Specialisation *specialisation_cache_find(SpecialisationCache *cache, StageStart *stage_start, const Environment *env) {
    for (GList *link = stage_start->specialisations.head; link; link = link->next) {
        Specialisation *specialisation = link->data;
        if (!assumptions_hold(specialisation->imported, env))
            continue;
        if (link != stage_start->specialisations.head) {
            unlink_spare(cache, specialisation);
            make_newest(cache, specialisation);
        }
        return specialisation;
    }
    return NULL;
}

void specialisation_cache_drop(SpecialisationCache *cache, StageStart *stage_start) {
    specialisation_free(g_queue_pop_head_link(&stage_start->specialisations)->data);
    Specialisation *newest = g_queue_peek_head(&stage_start->specialisations);
    if (newest) {
        g_queue_unlink(&cache->spares, &newest->by_age);
        cache->spare_bytes -= newest->working_bytes;
    }
}

// Constants that depend on a shape, such as masks, would pile up in the store. Once the cache has turned over, what no
// stage has asked for since is unlikely to be asked for again.
static void prune_weights(SpecialisationCache *cache) {
    enum { FEWEST_DROPS = 64 };
    if (++cache->drops_since_pruning < MAX(cache->spares.length, FEWEST_DROPS))
        return;
    cache->drops_since_pruning = 0;
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cache->weights->lock);
    weight_store_prune(cache->weights->store);
}

void specialisation_cache_add(SpecialisationCache *cache, StageStart *stage_start, Specialisation *specialisation) {
    specialisation->stage_start = stage_start;
    specialisation->next = specialisation->imported->last
                               ? NULL
                               : specialisation_cache_stage(cache, stage_start->graph, specialisation->imported->done);
    specialisation->by_stage.data = specialisation->by_age.data = specialisation;
    specialisation->working_bytes = working_bytes(specialisation);
    make_newest(cache, specialisation);
    while (cache->spares.length > MAX_SPARE_SPECIALISATIONS || cache->spare_bytes > MAX_SPARE_BYTES) {
        Specialisation *oldest = g_queue_peek_tail(&cache->spares);
        unlink_spare(cache, oldest);
        specialisation_free(oldest);
        prune_weights(cache);
    }
}
