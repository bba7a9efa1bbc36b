// What training reads from an ONNX graph: its weights, and the linear layers that they belong to.
#pragma once

#include "frontend/model/model.h"

static inline bool is_one_of(const ModelNode *node, const char *const *ops) {
    return node && g_strv_contains(ops, node->op_name);
}
#define IS_OP(node, ...) is_one_of((node), (const char *const[]){__VA_ARGS__, NULL})

bool is_floating_initializer(const OnnxModel *model, const ModelValue *value);
// Whether --train and --freeze, lists of patterns or NULL, leave a weight to be trained.
bool patterns_choose(char **train, char **freeze, const char *name);
// An initializer's bytes, which may be misaligned, and its type. Borrowed.
const Tensor *stored_weight(OnnxModel *model, const Onnx__TensorProto *proto, Type *type, GError **error);

typedef struct {
    const ModelNode *node; // a MatMul, a Gemm or a Conv
    const Onnx__TensorProto *weight;
    int output_axis; // of the weight
    Slot transposed; // the value that the node reads, if that is the weight's transposition
    bool is_shared;  // something else reads the weight too
} LinearLayer;

// By slot: how often each value is read, be it by a node or as an output.
int *count_readers(const OnnxModel *model);
// False unless the node multiplies its first input by a floating initializer.
bool find_linear_layer(const OnnxModel *model, const ModelNode *node, const int *readers, LinearLayer *layer);
const Onnx__AttributeProto *stated_attribute(const ModelNode *node, const char *name); // or NULL
// An attribute that is one number.
double number_attribute(const ModelNode *node, const char *name, double fallback);
// PyTorch's first values for a layer with so many inputs to each output.
Tensor *fresh_weight(const Type *type, int64_t fan_in, const char *name, uint64_t seed, GError **error);
