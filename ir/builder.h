// The builder adds nodes to a graph. It infers types, folds constants and merges equal nodes as it goes.
//
// Building runs under build_guarded, and the first failure jumps straight back there. So code that builds reads like
// formulas, never sees a bad value, and checks nothing twice. In return it must hold no heap memory of its own
// across a build_* call, not even in a g_autoptr: it allocates from the graph (build_alloc, graph_own).
#pragma once

#include "ir/graph.h"

#include <setjmp.h>

struct Builder {
    Graph *graph;
    const char *origin; // given to each new node
    bool folds;         // both are on unless a caller turns them off
    bool merges;
    bool canonical; // nothing has been left unfolded or unmerged: see Graph

    GHashTable *seen;      // Node *
    int unlisted;          // the graph's first nodes, which enter `seen` only once it is searched
    GByteArray *key_bytes; // scratch
    jmp_buf *escape;
    GError *error;
};

Builder *builder_new(Graph *graph);
void builder_free(Builder *b);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Builder, builder_free)

// Calls `build`, and returns false if it failed. Guards nest. What was built before a failure stays, as dead code.
bool build_guarded(Builder *b, void (*build)(Builder *b, void *data), void *data, GError **error);
G_NORETURN void build_fail(Builder *b, const char *format, ...) G_GNUC_PRINTF(2, 3);
G_NORETURN void build_throw(Builder *b, GError *error); // takes the error
#define build_require(b, condition, ...) ((condition) ? (void)0 : build_fail((b), __VA_ARGS__))

// Zeroed memory that lasts as long as the graph. A size beyond what can be had is a failure, not an abort.
void *build_alloc(Builder *b, int64_t count, size_t size);

// Applies a primitive. The result may be an older value, or a constant.
void build_op(Builder *b, const Op *op, Value *const *inputs, Value **outputs);
// The types that the op would give, or NULL if it does not take such inputs.
const Type *build_infer(Builder *b, const Op *op, Value *const *inputs);
Value *build_one(Builder *b, const Primitive *primitive, const void *attrs, int input_count, Value *const *inputs);
#define BUILD(b, primitive, attrs, ...) \
    build_one((b), (primitive), (attrs), sizeof((Value *[]){__VA_ARGS__}) / sizeof(Value *), (Value *[]){__VA_ARGS__})

// Sets the display name (static or interned) of the node that makes `value`, unless it is a leaf or has one.
Value *build_named(Value *value, const char *display);

Value *build_input(Builder *b, const char *name, const Type *type);
// The tensor must not change afterwards.
Value *build_constant(Builder *b, Tensor *tensor);
// A zeroed tensor that the graph owns, to fill and pass to build_constant.
Tensor *build_tensor(Builder *b, DType dtype, Dims dims);
Value *build_scalar(Builder *b, DType dtype, double number);
Value *build_exact_scalar(Builder *b, DType dtype, Scalar number);
Value *build_ints(Builder *b, const int64_t *numbers, int64_t count); // i64[count]
Value *build_filled(Builder *b, const Type *type, double number);     // a broadcast scalar
// Counts 0, 1, 2... along `axis`, broadcast along the others.
Value *build_iota(Builder *b, DType dtype, Dims dims, int axis);

// The contents of a known value, which the graph then keeps. Any other value fails with ERROR_DEFERRED.
Tensor *build_contents(Builder *b, Value *value);

// Counts a negative axis from the end, and fails if it is out of range.
int checked_axis(Builder *b, int64_t axis, int rank);
// Dims helpers that fail where a list would pass MAX_RANK.
Dims dims_insert(Builder *b, Dims dims, int position, int64_t value);
Dims dims_append(Builder *b, Dims dims, int64_t value);
Dims dims_join(Builder *b, Dims first, Dims second);
Dims dims_remove(Dims dims, int position);

// Puts a node whose inputs are in the graph back into it, as a rewrite does with the nodes that it keeps. If it
// folds, or equals an earlier node, its outputs get replacements instead.
void build_keep(Builder *b, Node *node);
// The same for a node of a tidy graph whose inputs are unchanged, at almost no cost. False, and nothing is done, once
// the builder has built or kept anything in another way.
bool build_keep_untouched(Builder *b, Node *node);

// ---- Rewriting a graph in one linear sweep.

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

// ---- Reverse-mode differentiation of values in a graph.

// Sets grads[i] to the gradient, by xs[i], of the sum over j of sum(seeds[j] * ys[j]). An x may be any floating value.
// Only what those gradients need is built. One that no y depends on through floating values gets constant zeros, and
// a path through a node with no gradient fails, naming it.
void build_gradients(Builder *b, Value *const *ys, Value *const *seeds, int y_count, Value *const *xs, Value **grads,
                     int x_count);
