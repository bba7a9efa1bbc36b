#include "backend/program/weights.h"

// Each slab is larger than the last, so a small model pays for little and a large one wastes little.
enum { FIRST_SLAB = 128 << 10, LARGEST_SLAB = 64 << 20, CACHE_LINE = 64 };

typedef struct {
    Key key;
    Tensor *tensor;
    bool used;
} Entry;

struct WeightStore {
    GHashTable *entries;
    int64_t additions;
    GBytes *slab;
    int64_t slab_used;
};

static void entry_free(void *entry) {
    tensor_unref(((Entry *)entry)->tensor);
    g_free(entry);
}

WeightStore *weight_store_new(void) {
    WeightStore *store = g_new0(WeightStore, 1);
    store->entries = g_hash_table_new_full(key_hash, key_equal, NULL, entry_free);
    return store;
}

void weight_store_free(WeightStore *store) {
    if (!store)
        return;
    g_hash_table_unref(store->entries);
    g_bytes_unref(store->slab);
    g_free(store);
}

Tensor *weight_store_find(WeightStore *store, Key key) {
    Entry *entry = g_hash_table_lookup(store->entries, &key);
    if (!entry)
        return NULL;
    entry->used = true;
    return tensor_ref(entry->tensor);
}

void weight_store_add(WeightStore *store, Key key, Tensor *tensor) {
    Entry *entry = g_new(Entry, 1);
    *entry = (Entry){key, tensor_ref(tensor), true};
    g_hash_table_replace(store->entries, &entry->key, entry);
    store->additions++;
}

static gboolean take_unused(G_GNUC_UNUSED void *key, void *value, G_GNUC_UNUSED void *data) {
    Entry *entry = value;
    bool unused = !entry->used;
    entry->used = false;
    return unused;
}

void weight_store_prune(WeightStore *store) {
    g_hash_table_foreach_remove(store->entries, take_unused, NULL);
}

int64_t weight_store_additions(const WeightStore *store) {
    return store->additions;
}

Tensor *weight_store_allocate(WeightStore *store, const Type *type, GError **error) {
    if (!type_check(type, error))
        return NULL;
    int64_t size = type_bytes(type), capacity = store->slab ? (int64_t)g_bytes_get_size(store->slab) : 0;
    if (size == 0 || size > LARGEST_SLAB / 4)
        return tensor_new(type, error);
    if (store->slab_used + size > capacity) {
        GBytes *slab = bytes_allocate_dense(MAX(size, CLAMP(4 * capacity, FIRST_SLAB, LARGEST_SLAB)), error);
        if (!slab)
            return NULL;
        g_bytes_unref(store->slab);
        store->slab = slab;
        store->slab_used = 0;
    }
    g_autoptr(GBytes) bytes = g_bytes_new_from_bytes(store->slab, store->slab_used, size);
    store->slab_used += round_up(size, CACHE_LINE);
    return tensor_from_bytes(type, bytes, error);
}
