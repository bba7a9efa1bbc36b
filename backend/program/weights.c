#include "backend/program/weights.h"

#include <string.h>

// Each slab is larger than the last, so a small model pays for little and a large one wastes little.
enum { FIRST_SLAB = 128 << 10, LARGEST_SLAB = 64 << 20, CACHE_LINE = 64 };
enum { GROWTH_PER_RELEASE = 4 << 20 };

typedef struct {
    Key key;
    Tensor *tensor;
    int users;
} Entry;

struct WeightStore {
    GHashTable *entries;   // by key
    GHashTable *by_tensor; // the same
    bool has_forgotten, has_adopted;
    int64_t additions;
    GBytes *slab;
    int64_t slab_used;
    void (*release)(void *data);
    void *release_data;
    int64_t growth; // in bytes, since it was last called
};

static void entry_free(void *entry) {
    tensor_unref(((Entry *)entry)->tensor);
    g_free(entry);
}

WeightStore *weight_store_new(void) {
    WeightStore *store = g_new0(WeightStore, 1);
    store->entries = g_hash_table_new_full(key_hash, key_equal, NULL, entry_free);
    store->by_tensor = g_hash_table_new(NULL, NULL);
    return store;
}

void weight_store_free(WeightStore *store) {
    if (!store)
        return;
    g_hash_table_unref(store->entries);
    g_hash_table_unref(store->by_tensor);
    g_bytes_unref(store->slab);
    g_free(store);
}

Tensor *weight_store_find(WeightStore *store, Key key) {
    Entry *entry = g_hash_table_lookup(store->entries, &key);
    return entry ? tensor_ref(entry->tensor) : NULL;
}

static void forget(WeightStore *store, Entry *entry) {
    if (g_hash_table_lookup(store->by_tensor, entry->tensor) == entry)
        g_hash_table_remove(store->by_tensor, entry->tensor);
    g_hash_table_remove(store->entries, &entry->key);
}

static void insert(WeightStore *store, Key key, Tensor *tensor, int users) {
    Entry *entry = g_new(Entry, 1), *old = g_hash_table_lookup(store->entries, &key);
    *entry = (Entry){key, tensor_ref(tensor), users};
    if (old)
        forget(store, old);
    g_hash_table_insert(store->entries, &entry->key, entry);
    g_hash_table_insert(store->by_tensor, tensor, entry);
}

void weight_store_add(WeightStore *store, Key key, Tensor *tensor) {
    insert(store, key, tensor, 0);
    store->additions++;
}

void weight_store_retain(WeightStore *store, const GPtrArray *weights) {
    for (guint i = 0; i < weights->len; i++) {
        Entry *entry = g_hash_table_lookup(store->by_tensor, weights->pdata[i]);
        if (entry)
            entry->users++;
    }
}

void weight_store_release(WeightStore *store, const GPtrArray *weights) {
    for (guint i = 0; i < weights->len; i++) {
        Entry *entry = g_hash_table_lookup(store->by_tensor, weights->pdata[i]);
        if (entry && --entry->users <= 0) {
            forget(store, entry);
            store->has_forgotten = true;
        }
    }
}

static void stored_weight_clear(void *weight) {
    tensor_unref(((StoredWeight *)weight)->tensor);
}

GArray *stored_weights_new(void) {
    GArray *weights = g_array_new(false, false, sizeof(StoredWeight));
    g_array_set_clear_func(weights, stored_weight_clear);
    return weights;
}

static int compare_keys(const void *a, const void *b) {
    return memcmp(&((const StoredWeight *)a)->key, &((const StoredWeight *)b)->key, sizeof(Key));
}

GArray *weight_store_list(const WeightStore *store) {
    GArray *weights = stored_weights_new();
    GHashTableIter entries;
    g_hash_table_iter_init(&entries, store->entries);
    for (void *value; g_hash_table_iter_next(&entries, NULL, &value);) {
        Entry *entry = value;
        Key own_key = tensor_key(entry->tensor);
        if (!key_is_transient(entry->key) && !key_equal(&own_key, &entry->key) &&
            entry->tensor->type.dtype != DT_STRING)
            g_array_append_vals(weights, &(StoredWeight){entry->key, tensor_ref(entry->tensor)}, 1);
    }
    g_array_sort(weights, compare_keys);
    return weights;
}

void weight_store_adopt(WeightStore *store, const GArray *weights) {
    for (guint i = 0; i < weights->len; i++)
        insert(store, g_array_index(weights, StoredWeight, i).key, g_array_index(weights, StoredWeight, i).tensor, 1);
    store->has_adopted |= weights->len > 0;
}

bool weight_store_has_adopted(const WeightStore *store) {
    return store->has_adopted;
}

int64_t weight_store_additions(const WeightStore *store) {
    return store->additions;
}

void weight_store_on_growth(WeightStore *store, void (*release)(void *data), void *data) {
    store->release = release;
    store->release_data = data;
}

Tensor *weight_store_allocate(WeightStore *store, const Type *type, GError **error) {
    if (!type_check(type, error))
        return NULL;
    int64_t size = type_bytes(type), capacity = store->slab ? (int64_t)g_bytes_get_size(store->slab) : 0;
    store->growth += size;
    if (store->release && store->growth >= GROWTH_PER_RELEASE) {
        store->growth = 0;
        store->release(store->release_data);
    }
    if (size > LARGEST_SLAB / 4) {
        g_autoptr(GBytes) own = bytes_allocate_dense(size, error);
        return own ? tensor_from_bytes(type, own, error) : NULL;
    }
    // Once weights come and go with shapes, one that stayed would hold on to a whole slab.
    if (size == 0 || store->has_forgotten)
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
