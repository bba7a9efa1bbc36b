// What a file from PopART says of one of its nodes, besides what the node computes.
#pragma once

#include "ir/graph.h"

typedef enum { RECOMPUTE_IF_NEEDED, RECOMPUTE_NEVER, RECOMPUTE_ALWAYS } Recomputation;

typedef struct {
    int chip, pipeline_stage; // -1 where it does not say
    Recomputation recomputation;
    DType partials;                 // of a contraction's sums, or DT_NONE
    GHashTable *inplace_priorities; // variant name -> GINT_TO_POINTER(priority), or NULL
} Annotation;

// That of the ONNX node that a node, or the node that it is a gradient of, came from; or NULL. The table, which may be
// NULL, goes by the address of an origin, since names need not differ.
static inline const Annotation *node_annotation(GHashTable *annotations, const Node *node) {
    return annotations ? g_hash_table_lookup(annotations, node->origin) : NULL;
}
