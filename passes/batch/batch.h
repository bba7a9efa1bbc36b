// Turns the graph of one batch into that of several, as JAX's vmap does. Each copy computes what the graph computed,
// so nothing need be known of where the model keeps its batch axis, or of the sizes that an exporter baked in.
#pragma once

#include "ir/graph.h"

typedef enum {
    INPUT_SHARED, // every copy reads the same one
    INPUT_JOINED, // the copies' inputs come joined along the first axis
    INPUT_KEYS,   // the keys of random ops, from which each copy derives its own
} InputRole;

// Outputs whose first axis has `examples` elements are joined along it. Any other gains a first axis of `copies`.
typedef struct {
    int64_t copies, examples;
    const InputRole *roles; // for each input
    int running_averages;   // so many of the last outputs are such averages, which take in the copies one by one
    bool multiplies_bytes;  // as in PassOptions
    GPtrArray *notes;       // receives char *, if not NULL
} Batching;

// For a graph as imported. After a failure it can only be freed.
bool graph_batch(Graph *graph, const Batching *batching, GError **error);
