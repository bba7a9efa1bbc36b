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
// Forgets the weights that have been neither found nor added since the last call. Programs keep their own.
void weight_store_prune(WeightStore *store);
// How many tensors have been added, ever: tests use it to show that nothing is packed twice.
int64_t weight_store_additions(const WeightStore *store);

// A zeroed tensor to fill and add. Weights are cut from shared slabs so that small ones sit in huge pages too.
Tensor *weight_store_allocate(WeightStore *store, const Type *type, GError **error);
