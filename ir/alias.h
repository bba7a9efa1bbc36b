// Which memory a value stands for, and who reads it. A view's memory is its root's. Any other value is a root, even
// the result of an in-place variant: by the time that is written, nobody needs what it overwrote.
#pragma once

#include "ir/graph.h"

// A read of a root, by a node that is no view or by a graph output.
typedef struct {
    Node *reader; // NULL for a graph output
    int index;    // among the reader's inputs, or the graph's outputs
    Value *value; // the root, or a view of it
} Use;

typedef struct Aliases Aliases;

// Stays valid while the graph's nodes are only reordered.
Aliases *aliases_new(const Graph *graph);
void aliases_free(Aliases *aliases);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Aliases, aliases_free)

Value *alias_root(const Aliases *aliases, const Value *value);
// Whether two of the value's elements may be one element of its root.
bool alias_repeats(const Aliases *aliases, const Value *value);
// The uses of the value's root.
const Use *alias_uses(const Aliases *aliases, const Value *value, int *count);

// Boxes around the part of the root that a value covers, and that a use reads.
Box alias_region(const Aliases *aliases, const Value *value);
Box use_region(const Aliases *aliases, const Use *use);

// The graph output that updates the value's root, or NULL.
const GraphOutput *alias_updated_by(const Aliases *aliases, const Value *value);
// Whether this use, by the node that would overwrite its memory, reads each element only to write that same element.
bool use_is_in_step(const Use *use, const InplaceVariant *variant);
