// Control flow within a stage: `if` and `loop`, whose bodies are closed graphs.
//
// A body is built inline, with the same builder as the graph around it, and may read any earlier value. build_if and
// build_loop then copy what was built since `mark` into a graph of its own, whose inputs stand for the outer values
// that it reads; known ones are copied in as constants. The originals stay as dead code, which must then be removed.
// Turn the builder's merging off meanwhile, or a node that can fail may merge with such an original and so leave the
// body that guards it.
#pragma once

#include "ir/builder.h"

// if   (bool condition, x...) -> y...      Both bodies map x... to y...; the first runs if the condition holds.
// loop (carried..., x...) -> carried...    The body maps all operands to the next carried values, each output updating
//                                          its input. It runs while the first carried value, a bool, holds.
typedef struct {
    int64_t serial; // unique, so that no two such nodes are ever merged
    int body_count;
    Graph *bodies[2]; // owned by an enclosing graph
} ControlAttrs;

enum {
    MAX_CONTROL_DEPTH = 32, // whatever reaches into bodies may recurse
    MAX_LOOP_ROUNDS = 1 << 22,
};

extern const Primitive if_primitive, loop_primitive;

// NULL for any other node.
const ControlAttrs *node_control(const Node *node);
// A new array of the bodies (Graph *) of control flow, at any depth.
GPtrArray *graph_bodies(const Graph *graph);
ControlAttrs control_attrs(Graph *first, Graph *second); // `second` is NULL for a loop

static inline int control_mark(const Builder *b) {
    return (int)b->graph->nodes->len;
}
// Stands for a carried value while a loop's body is built. It must be made after the mark.
Value *build_parameter(Builder *b, const Type *type);

// Each array has `count` entries, at least one.
void build_if(Builder *b, int mark, Value *condition, int count, Value *const *if_true, Value *const *if_false,
              Value **results);
void build_loop(Builder *b, int mark, int count, Value *const *initial, Value *const *parameters, Value *const *next,
                Value **results);
