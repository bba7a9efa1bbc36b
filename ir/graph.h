// The IR: a typed SSA graph with static shapes, whose nodes stand in an order in which they can run.
// Everything that a graph points to lives in its arena, and is freed with it.
#pragma once

#include "ir/primitive.h"
#include "ir/tensor/tensor.h"

typedef struct Graph Graph;

struct Value {
    Type type;
    Node *node;       // its producer
    int id;           // below graph->value_count, for side tables
    const char *name; // its name in the model, or NULL
    bool is_constant; // it depends on constants alone: see ir/constant.h
    Key key;          // set if known
    Dims order;       // its axes in memory, outermost first, from the layout pass; empty for row-major

    Value *root;        // for a view that is in the graph, what view_root gives
    int readers;        // node inputs and graph outputs that it feeds, as of the last graph_count_readers
    Value *replacement; // what a rewrite put in its place
};

struct Node {
    Op op;
    Value **inputs;
    Value *outputs;
    int position;        // its index in graph->nodes
    const char *display; // a name beside the primitive's, such as MaxPool or AddBiasBiasGrad, or NULL
    const char *origin;  // the ONNX node that it came from, or NULL

    // A constant has its tensor, or a lazy form: the node, no longer in the graph, that computes it when asked.
    Tensor *tensor;
    Node *lazy;

    bool exact; // from the exactness pass: a contraction that must add up its terms as they stand

    // From the inplace pass. The variant is a permission: a backend may always write to fresh memory instead.
    InplaceVariant inplace; // `name` is NULL if there is none
    Node **after;           // nodes that must run first, besides the producers of its inputs
    int after_count;
    const char *note; // shown in dumps, such as why a proposal was turned down
};

typedef struct {
    const char *name;
    Value *value;
    // For training state: the index of the input whose memory receives this output, or -1. Such an input is the
    // only kind that may be overwritten.
    int updates;
} GraphOutput;

struct Graph {
    GPtrArray *nodes;  // Node *, inputs and constants included
    GPtrArray *inputs; // Value *
    GArray *outputs;   // GraphOutput
    int value_count;
    bool canonical; // no node would fold or merge, so a rewrite need not try; adding a node clears it
    // Arithmetic on 16-bit constants is not folded yet, since the precision pass may do it in float32.
    bool awaits_precision;
    struct Arena *arena;
};

// The two leaves. They have no attributes: the type is their output's.
extern const Primitive input_primitive, constant_primitive;

Graph *graph_new(void);
void graph_free(Graph *graph);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Graph, graph_free)

// Zeroed memory, text, and other objects that last as long as the graph.
void *graph_alloc(Graph *graph, size_t size);
const char *graph_printf(Graph *graph, const char *format, ...) G_GNUC_PRINTF(2, 3);
void *graph_own(Graph *graph, void *object, GDestroyNotify destroy);

// Makes a node, with copies of the attributes and the input list, and without checking it. It is not yet in the graph.
Node *graph_new_node(Graph *graph, const Op *op, Value *const *inputs, const Type *output_types);
// The same for a node like `node`, over the same inputs, with its display name, origin and contents.
Node *graph_copy_node(Graph *graph, const Node *node);
void graph_append(Graph *graph, Node *node);
void graph_add_output(Graph *graph, const char *name, Value *value);
void graph_count_readers(Graph *graph);
// Drops the nodes that no output depends on, except inputs, and counts readers.
void graph_remove_dead(Graph *graph);

static inline Node *graph_node(const Graph *graph, int position) {
    return g_ptr_array_index(graph->nodes, position);
}
static inline Value *graph_input(const Graph *graph, int index) {
    return g_ptr_array_index(graph->inputs, index);
}
static inline GraphOutput *graph_output(const Graph *graph, int index) {
    return &g_array_index(graph->outputs, GraphOutput, index);
}

#define FOR_EACH_NODE(node, graph)                                                                                   \
    for (Node **node##_slot = (Node **)(graph)->nodes->pdata, *node;                                                 \
         node##_slot && node##_slot < (Node **)(graph)->nodes->pdata + (graph)->nodes->len && (node = *node##_slot); \
         node##_slot++)

static inline DType dtype_of(const Value *value) {
    return value->type.dtype;
}
static inline int rank_of(const Value *value) {
    return value->type.rank;
}
static inline Dims dims_of(const Value *value) {
    return type_dims(&value->type);
}
static inline int64_t count_of(const Value *value) {
    return type_count(&value->type);
}
// A negative axis counts from the end. An axis that the value lacks has one element, as in broadcasting.
static inline int64_t dim_of(const Value *value, int64_t axis) {
    int64_t from_start = axis < 0 ? axis + value->type.rank : axis;
    return from_start >= 0 && from_start < value->type.rank ? value->type.dims[from_start] : 1;
}
static inline bool made_by(const Value *value, const Primitive *primitive) {
    return value->node->op.primitive == primitive;
}
// What a chain of views starts from.
Value *view_root(Value *value);

// ---- The verifier: checks every invariant that passes and lowerings rely on.

// An error names the node and the invariant.
bool graph_verify(const Graph *graph, GError **error);

// ---- The reference evaluation of a whole graph.

// Evaluates one node into new tensors.
bool node_evaluate(const Node *node, Tensor *const *inputs, Tensor **outputs, GError **error);
// `inputs` follow graph->inputs. Returns a tensor for each graph output, or NULL.
GPtrArray *graph_evaluate(const Graph *graph, Tensor *const *inputs, GError **error);

// ---- How much arithmetic a model states, whatever algorithm carries it out.

// Two for each multiply-add of a matmul or convolution, and none for any other node.
double node_flops(const Node *node);
// The hooks of a node's primitive, with their defaults applied.
int node_inner_axis(const Node *node, int operand);
Terms node_terms(const Node *node);
Box node_reads(const Node *node, int input, const Box *output);
Box node_affects(const Node *node, int input, const Box *region);
Dims node_grain(const Node *node);
// As node_reads and the `localize` hook, for terms [begin, end) alone.
Box node_reads_terms(const Node *node, int input, const Box *output, int64_t begin, int64_t end);
void node_localize_terms(const Node *node, const Box *output, int64_t begin, int64_t end, void *attrs);
