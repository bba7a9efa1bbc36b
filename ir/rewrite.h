// Rewriting a graph in one linear sweep.
#pragma once

#include "ir/builder.h"

// Called for each node in order, after its inputs have been replaced. It returns NULL to keep the node, or builds
// and returns a value of the same type to stand for its first output. For further outputs it sets `replacement`.
typedef Value *(*RewriteRule)(Builder *b, Node *node, void *data);

typedef enum {
    REWRITE_FOLD = 1,  // kept nodes are folded if their inputs are known
    REWRITE_MERGE = 2, // kept nodes are merged with equal ones
} RewriteFlags;

// Applies `rule` (which may be NULL) and removes dead nodes. During the sweep `readers` is right for old values, and
// a replacement gains the readers of the value that it replaces. After a failure the graph can only be freed.
bool graph_rewrite(Graph *graph, RewriteRule rule, void *data, RewriteFlags flags, GError **error);
