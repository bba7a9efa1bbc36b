// An ONNX model, loaded and resolved: functions are expanded, nodes are sorted, and every name has become a slot, a
// number that is unique across all of the model's graphs. Sessions on several threads may share one model.
#pragma once

#include "frontend/additions.pb-c.h"
#include "frontend/files/run_value.h"
#include "frontend/op.h"

typedef int Slot;
enum { NO_SLOT = -1 }; // an omitted operand

typedef struct ModelGraph ModelGraph;

typedef struct {
    const char *name;
    const Onnx__AttributeProto *proto;
    const ModelGraph *graph; // for a graph attribute
} ModelAttribute;

typedef struct {
    const char *name;    // made up if the file has none
    const char *op_name; // as in OnnxOp
    const OnnxOp *op;    // NULL if it is not supported
    int opset;
    int id;       // unique in the model
    int position; // in its graph
    // The inputs are the first reads. The rest are what the node's subgraphs take from outside them.
    Slot *reads, *outputs;
    int input_count, read_count, output_count;
    ModelAttribute *attributes;
    int attribute_count;
    bool has_subgraph;
    Key meaning; // of its op and attributes, or zero: see frontend/import/importer.h
} ModelNode;

struct ModelGraph {
    const Onnx__GraphProto *proto;
    GPtrArray *nodes;                    // ModelNode *, in an order in which they can run
    GArray *inputs, *outputs, *captures; // Slot
};

typedef struct {
    const char *name;
    const ModelGraph *graph;
    const ModelNode *producer;
    const Onnx__TensorProto *initializer;
    const Onnx__SparseTensorProto *sparse_initializer;
    const Onnx__TypeProto *type; // as the file states it, if it does
} ModelValue;

typedef struct {
    GBytes *file;        // the .onnx file as it is, for those who write it again; NULL if loaded from a skeleton
    GBytes *mapping;     // set by the caller if the weights lie in a read-only mapping of a whole file
    GBytes *skeleton;    // see frontend/model/proto.h
    GPtrArray *payloads; // GBytes *
    Tessera__Model *proto;

    ModelGraph *graph;
    GPtrArray *graphs;   // all of them
    GArray *values;      // ModelValue, by slot
    GHashTable *names;   // in the main graph: name -> slot
    GPtrArray *memory;   // what the nodes point to
    GStringChunk *words; // the names of ops and attributes

    GMutex lock; // over what follows, which is filled in on demand
    struct ExternalFiles *external;
    GHashTable *tensors; // message or payload -> Tensor *
} OnnxModel;

// `path` says where external data is. Ops that are not supported are no error yet: see frontend/model/model.h.
OnnxModel *model_load(GBytes *file, const char *path, GError **error);
OnnxModel *model_ref(OnnxModel *model);
void model_unref(OnnxModel *model);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OnnxModel, model_unref)

// A new list of the files that the model says hold its external data.
char **model_external_paths(const OnnxModel *model);

// The model as it is stored: `skeleton`, and the raw data of all its tensors, external ones too (Tensor *, of bytes).
GPtrArray *model_stored_data(OnnxModel *model, GError **error);
OnnxModel *model_from_stored(GBytes *skeleton, const GPtrArray *data, GError **error);

// The contents of one of the model's messages. They are borrowed, and the same Tensor each time.
Tensor *model_tensor(OnnxModel *model, const Onnx__TensorProto *proto, GError **error);
Tensor *model_sparse_tensor(OnnxModel *model, const Onnx__SparseTensorProto *proto, GError **error);
// The bytes of a large tensor that the file holds at an odd address, or two elements to a byte, as a u8 tensor;
// NULL for any other. Unlike model_tensor, this makes no copy.
Tensor *model_misaligned_bytes(OnnxModel *model, const Onnx__TensorProto *proto, Type *type);
Tensor *model_initializer(OnnxModel *model, Slot slot, GError **error);

// Gives back the resident pages of the model's mapped files, as once its weights are packed. They return when read.
void model_release_pages(OnnxModel *model);

Slot model_find(const OnnxModel *model, const char *name); // in the main graph; NO_SLOT if there is none
// What the file says of a value; the element type is DT_NONE if it says nothing. The caller frees the name.
bool model_declare(const OnnxModel *model, Slot slot, ValueInfo *declared, GError **error);

static inline const ModelValue *model_value(const OnnxModel *model, Slot slot) {
    return &g_array_index(model->values, ModelValue, slot);
}
static inline bool has_initializer(const ModelValue *value) {
    return value->initializer || value->sparse_initializer;
}
static inline ModelNode *model_node(const ModelGraph *graph, int position) {
    return g_ptr_array_index(graph->nodes, position);
}
static inline Slot slot_at(const GArray *slots, int index) {
    return g_array_index(slots, Slot, index);
}
// Protobuf's absent string is the empty one.
static inline const char *text_or_empty(const char *text) {
    return text ? text : "";
}

// For model.c: fills in the graphs, the values and the names.
bool model_resolve(OnnxModel *model, GError **error);

// ---- The order of a resolved graph's nodes, and which of them matter.

// Puts each node after the ones that it reads, keeping the file's order where that allows. Fails on a cycle.
bool graph_sort_nodes(const OnnxModel *model, ModelGraph *graph, GError **error);
// For a sorted subgraph: drops the nodes that no output depends on, and lists what the rest read from outside it.
void subgraph_finish(const OnnxModel *model, ModelGraph *graph);

// Sets of a graph's nodes, a bit for each position.
static inline size_t node_set_bytes(const ModelGraph *graph) {
    return graph->nodes->len / 8 + 1;
}
static inline bool node_set_has_position(const uint8_t *set, int position) {
    return set[position / 8] >> (position % 8) & 1;
}
static inline bool node_set_has(const uint8_t *set, const ModelNode *node) {
    return node_set_has_position(set, node->position);
}
static inline void node_set_add(uint8_t *set, const ModelNode *node) {
    set[node->position / 8] |= 1 << (node->position % 8);
}

// The node of `graph` that makes a value, or NULL.
const ModelNode *producer_in(const OnnxModel *model, const ModelGraph *graph, Slot slot);
// The new set of the nodes that must still run to give `outputs`, once those in `done` (which may be NULL) have.
uint8_t *nodes_needed(const OnnxModel *model, const ModelGraph *graph, const GArray *outputs, const uint8_t *done);

// ---- What a model is made of, found without importing it.

typedef struct {
    char *producer;
    char *opsets; // "ai.onnx 17, com.acme 1"
    int64_t nodes, parameters, parameter_bytes;
    // Keys and values in turn, or NULL: the model's descriptive fields, by ONNX's names, and its metadata_props.
    char **properties, **metadata;
} ModelSummary;

typedef struct {
    const char *name; // borrowed from the model
    int opset;
    int count;
    const OnnxOp *op; // NULL if it is not supported
} UsedOp;

ModelSummary model_summarise(const OnnxModel *model);
ModelSummary model_summary_copy(const ModelSummary *summary);
void model_summary_clear(ModelSummary *summary);
// The version of the default domain that the model imports, or 0.
int64_t model_opset(const OnnxModel *model);

// A new array of UsedOp, by name: the ops that `outputs` depend on, those in subgraphs included. If `outputs` is NULL,
// all of the model's.
GArray *model_used_ops(const OnnxModel *model, const GArray *outputs);
// Fails, listing them all, if the outputs depend on ops that are not supported.
bool model_check_ops(const OnnxModel *model, const GArray *outputs, GError **error);
