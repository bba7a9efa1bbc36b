// Weights in the form that codelets read, kept by key so that every program of a session shares them.
#pragma once

#include "ir/constant.h"

typedef struct WeightStore WeightStore;

WeightStore *weight_store_new(void);
void weight_store_free(WeightStore *store);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(WeightStore, weight_store_free)

// A new reference, or NULL.
Tensor *weight_store_find(WeightStore *store, Key key);
void weight_store_add(WeightStore *store, Key key, Tensor *tensor);
// Count the programs that use these weights (Tensor *). One that loses its last user is forgotten.
void weight_store_retain(WeightStore *store, const GPtrArray *weights);
void weight_store_release(WeightStore *store, const GPtrArray *weights);
// How many tensors have been added, ever: tests use it to show that nothing is packed twice.
int64_t weight_store_additions(const WeightStore *store);

// Has the store call `release` each time that it has handed out a few more megabytes. The weights that were packed into
// those can then leave memory as the packed ones arrive, and not only at the end.
void weight_store_on_growth(WeightStore *store, void (*release)(void *data), void *data);
// A zeroed tensor to fill and add. Weights are cut from shared slabs so that small ones sit in huge pages too.
Tensor *weight_store_allocate(WeightStore *store, const Type *type, GError **error);

// ---- Weights in an executable.

typedef struct {
    Key key;
    Tensor *tensor;
} StoredWeight;

// A new array of StoredWeight, which owns its tensors.
GArray *stored_weights_new(void);
// The same, with all that were computed and that another process could find, in the order of their keys.
GArray *weight_store_list(const WeightStore *store);
// Adds weights that are never forgotten. They come from a file, so from now on what is found may be of any type.
void weight_store_adopt(WeightStore *store, const GArray *weights);
bool weight_store_has_adopted(const WeightStore *store);
