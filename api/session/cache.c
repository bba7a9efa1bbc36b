// A least-recently-used cache. The newest specialisation of each stage is never dropped: it may be running, and a model
// of many stages would otherwise drive out its own.
#include "api/session/specialisation.h"

#include "frontend/model/model.h"

struct SpecialisationCache {
    SharedWeights *weights;
    GHashTable *starts;       // ModelGraph * -> StageStart *
    GHashTable *stage_starts; // the bytes of a graph's address and its done nodes -> StageStart *
    GQueue spares;            // the stages that may be dropped, the most recently used first
    int64_t spare_bytes, budget;
};

static void count_weights(SpecialisationCache *cache, const Specialisation *specialisation,
                          void (*count)(WeightStore *, const GPtrArray *)) {
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&cache->weights->lock);
    if (specialisation->program)
        count(cache->weights->store, specialisation->program->weights);
}

static void drop(SpecialisationCache *cache, Specialisation *specialisation) {
    count_weights(cache, specialisation, weight_store_release);
    specialisation_free(specialisation);
}

static void empty_stage(G_GNUC_UNUSED void *key, void *stage_start, void *cache) {
    for (GList *link; (link = g_queue_pop_head_link(&((StageStart *)stage_start)->specialisations));)
        drop(cache, link->data);
    g_clear_pointer(&((StageStart *)stage_start)->templates, templates_free);
}

SpecialisationCache *specialisation_cache_new(SharedWeights *weights, int64_t budget) {
    SpecialisationCache *cache = g_new0(SpecialisationCache, 1);
    cache->weights = weights;
    cache->budget = budget;
    cache->starts = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    cache->stage_starts = g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, g_free);
    return cache;
}

void specialisation_cache_free(SpecialisationCache *cache) {
    g_hash_table_foreach(cache->starts, empty_stage, cache);
    g_hash_table_foreach(cache->stage_starts, empty_stage, cache);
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

static int64_t array_bytes(GArray *array) {
    return (int64_t)array->len * g_array_get_element_size(array);
}

// A program and its machine. On the host, all of a session's machines work in the same memory, which is not counted.
static int64_t program_bytes(const Program *program) {
    // Of a kernel, its codelet's state; of a step, its names and its tasks. The rest is doubled, for the machine.
    enum { KERNEL_BYTES = 1024, STEP_BYTES = 512 };
    int64_t bytes = 2 * (array_bytes(program->vertices) + array_bytes(program->addresses) +
                         array_bytes(program->copies) + array_bytes(program->allocations)) +
                    (int64_t)program->steps->len * STEP_BYTES;
    for (guint i = 0; i < program->kernels->len; i++)
        bytes += KERNEL_BYTES + kernel_operand_count(program_kernel(program, i)) * (int64_t)sizeof(View);
    for (guint i = 0; program->device.target->tiled && i < program->tile_bytes->len; i++)
        bytes += g_array_index(program->tile_bytes, int64_t, i);
    return bytes;
}

// What a tensor keeps alive, the text of its strings included.
static int64_t held_bytes(const Tensor *tensor) {
    enum { STRING_OVERHEAD = 64 }; // its header, and its place in the table of strings
    int64_t bytes = type_bytes(&tensor->type);
    for (int64_t i = 0; tensor->type.dtype == DT_STRING && i < type_count(&tensor->type); i++)
        bytes += STRING_OVERHEAD + (int64_t)strlen(tensor_string(tensor, i));
    return bytes;
}

static int64_t own_bytes(const Specialisation *specialisation) {
    const ImportedStage *imported = specialisation->imported;
    int64_t bytes = array_bytes(imported->assumptions) + array_bytes(imported->sources) +
                    specialisation->feed_count * (int64_t)(sizeof(StageInput) + sizeof(Port)) +
                    (specialisation->program ? program_bytes(specialisation->program) : 0);
    for (guint i = 0; i < imported->assumptions->len; i++) {
        const Tensor *contents = g_array_index(imported->assumptions, Assumption, i).contents;
        bytes += contents ? held_bytes(contents) : 0;
    }
    // Strings that were made from such contents. Constants of other types may be the model's own weights.
    for (guint i = 0; i < imported->sources->len; i++) {
        const Tensor *constant = g_array_index(imported->sources, Source, i).constant;
        bytes += constant && constant->type.dtype == DT_STRING ? held_bytes(constant) : 0;
    }
    return bytes;
}

// The weights of `program` that `other`, which may be NULL, does not share: constants that depend on a shape, mostly.
static int64_t unshared_bytes(const Program *program, const Program *other) {
    int64_t bytes = 0;
    guint count = other ? other->weights->len : 0, next = 0; // the two list their weights in nearly the same order
    for (guint i = 0; program && i < program->weights->len; i++) {
        const Tensor *tensor = program->weights->pdata[i];
        guint tried = 0;
        while (tried < count && ((Tensor *)other->weights->pdata[(next + tried) % count])->data != tensor->data)
            tried++;
        if (tried == count)
            bytes += type_bytes(&tensor->type) + (int64_t)sizeof *tensor;
        else
            next += tried + 1;
    }
    return bytes;
}

static void unlink_spare(SpecialisationCache *cache, Specialisation *specialisation) {
    g_queue_unlink(&specialisation->stage_start->specialisations, &specialisation->by_stage);
    g_queue_unlink(&cache->spares, &specialisation->by_age);
    cache->spare_bytes -= specialisation->spare_bytes;
}

static void make_newest(SpecialisationCache *cache, Specialisation *specialisation) {
    Specialisation *previous = g_queue_peek_head(&specialisation->stage_start->specialisations);
    if (previous) {
        g_queue_push_head_link(&cache->spares, &previous->by_age);
        previous->spare_bytes = previous->own_bytes + unshared_bytes(previous->program, specialisation->program);
        cache->spare_bytes += previous->spare_bytes;
    }
    g_queue_push_head_link(&specialisation->stage_start->specialisations, &specialisation->by_stage);
    while (cache->spares.length > MAX_SPARE_SPECIALISATIONS || cache->spare_bytes > cache->budget) {
        Specialisation *oldest = g_queue_peek_tail(&cache->spares);
        unlink_spare(cache, oldest);
        drop(cache, oldest);
    }
}

Specialisation *specialisation_cache_find(SpecialisationCache *cache, StageStart *stage_start, const Environment *env) {
    // From both ends in turn: a loop whose rounds each have their own wants the oldest next.
    GList *ends[] = {stage_start->specialisations.head, stage_start->specialisations.tail};
    for (guint tried = 0; tried < stage_start->specialisations.length; tried++) {
        GList *link = ends[tried % 2];
        ends[tried % 2] = tried % 2 ? link->prev : link->next;
        Specialisation *specialisation = link->data;
        if (specialisation->obsolete || !assumptions_hold(specialisation->imported, env))
            continue;
        if (link != stage_start->specialisations.head) {
            unlink_spare(cache, specialisation);
            make_newest(cache, specialisation);
        }
        return specialisation;
    }
    return NULL;
}

void specialisation_cache_add(SpecialisationCache *cache, StageStart *stage_start, Specialisation *specialisation) {
    specialisation->stage_start = stage_start;
    specialisation->next = specialisation->imported->last
                               ? NULL
                               : specialisation_cache_stage(cache, stage_start->graph, specialisation->imported->done);
    specialisation->by_stage.data = specialisation->by_age.data = specialisation;
    specialisation->own_bytes = own_bytes(specialisation);
    count_weights(cache, specialisation, weight_store_retain);
    make_newest(cache, specialisation);
}
