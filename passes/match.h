// Questions that rewrite rules ask about how a value was made. All accept NULL and then answer no, so they chain.
#pragma once

#include "ir/builder.h"
#include "ir/graph.h"
#include "ir/ops.h"

// Operand `index` of the map of `op` that makes `value`, or NULL.
Value *map_operand(const Value *value, ScalarOp op, int index);
// What a broadcast repeats, or the value itself.
Value *unbroadcast(Value *value);
// A rule's own new values have no readers yet.
static inline bool has_one_reader(const Value *value) {
    return value->readers <= 1;
}

// Whether both nodes are parts of one ONNX node.
static inline bool in_one_op(const Node *a, const Node *b) {
    return a->origin && b->origin && g_str_equal(a->origin, b->origin);
}
// A map's scalar op; OP_ADD for add_bias, and OP_COPY for any other node.
ScalarOp elementwise_op(const Node *node);

// Whether every element is one known number. It looks at small constants only.
bool uniform_number(const Value *value, double *number);
bool is_number(const Value *value, double number);
// Whether a small constant's numbers all have such sizes. Moving extreme ones past a sum would change what overflows or
// cancels.
bool is_moderate(const Value *constant, double smallest, double largest);

// If `value` varies along `axis` at most, the same numbers as a vector; otherwise NULL.
Value *build_axis_vector(Builder *b, Value *value, int axis);

// Builds `like`'s op over other operands or with other attributes (NULL keeps them), under its display name and origin.
Value *build_like(Builder *b, const Node *like, const void *attrs, Value *const *inputs);

// value = scale * core + shift
typedef struct {
    Value *core;
    double scale, shift;
} Affine;

// Looks through one arithmetic step with a number, such as 0.5 * x or 1 - x. False if the core is not made by one.
bool affine_peel(Affine *affine);
// Looks through a few of them.
Affine affine_of(Value *value);
// Whether a model's constant is `exact`, as well as exporters and the element type write it.
bool is_about(double number, double exact, DType dtype);

// ---- A node's predecessors: the producers of its inputs, then the nodes that it must run after. One may appear twice.

static inline int node_predecessor_count(const Node *node) {
    return node->op.input_count + node->after_count;
}
static inline Node *node_predecessor(const Node *node, int index) {
    return index < node->op.input_count ? node->inputs[index]->node : node->after[index - node->op.input_count];
}

// ---- The families of patterns that the recognise pass knows. Each returns the composite that a node completes, or
// NULL.

Value *recognise_activation(Builder *b, Node *node);
Value *recognise_softmax(Builder *b, Node *node);
Value *recognise_normalization(Builder *b, Node *node);
Value *recognise_quantized_product(Builder *b, Node *node);

// ---- The larger families of rules that the streamline pass applies. Each returns a faster form, or NULL.

Value *streamline_convolution(Builder *b, Node *conv);
Value *streamline_normalization(Builder *b, Node *normalize);
Value *streamline_one_hot_product(Builder *b, Node *matmul);

// ---- The two families of rules that the simplify pass applies. Each returns a simpler value, or NULL.

// With `keep_kinks`, the result also has the same gradient at the points where it has no derivative.
Value *simplify_map(Builder *b, Node *node, bool keep_kinks);
// Views, and the other primitives that only move elements.
Value *simplify_movement(Builder *b, Node *node);
