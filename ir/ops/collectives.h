// Primitives that join what the replicas, the ranks or the batches of one step have computed. Every replica runs the
// same graph on examples of its own. The reference evaluation is that of the first, with all others alike.
#pragma once

#include "ir/builder.h"

typedef struct {
    int64_t replicas, axis;
} CollectiveAttrs;

// all_gather: each replica's x, joined along `axis`.
// own_part: x is cut along `axis` into a part for each replica, and each keeps its own.
// all_to_all: each replica's own part of every replica's x, stacked along a new first axis.
extern const Primitive all_gather_primitive, own_part_primitive, all_to_all_primitive;

// rank_sum: the sum of x over the processes that train together. The host adds it up.
// after_batches: x, the new value of some state, as the step's last batch leaves it. What reads it runs once a step.
extern const Primitive rank_sum_primitive, after_batches_primitive;

// With one replica, these give x.
Value *build_all_gather(Builder *b, Value *x, int replicas, int axis);
Value *build_own_part(Builder *b, Value *x, int replicas, int axis);
// Combines the replicas' x, in their order. The second gives each only its own part of that.
Value *build_all_reduce(Builder *b, ScalarOp op, Value *x, int replicas);
Value *build_reduce_scatter(Builder *b, ScalarOp op, Value *x, int replicas, int axis);

// NULL unless the node is one of the three that have these.
const CollectiveAttrs *node_collective(const Node *node);
