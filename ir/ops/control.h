// Control flow within a stage: `if`, `loop` and `counted_loop`, whose bodies are closed graphs.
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
// counted_loop (carried..., sequences..., x...) -> carried..., stacks...
//     A loop of a known number of rounds, which JAX and ONNX call a scan. The body takes the carried values, a row of
//     each sequence, and x...; it gives the next carried values and a row of each stack. Rows lie along the first axis.
//     The first carried value is their index, an i64 that must name each row once.
typedef struct {
    int64_t serial; // unique, so that no two such nodes are ever merged
    int body_count;
    Graph *bodies[2];                   // owned by an enclosing graph
    int64_t rounds, carried, sequences; // of a counted loop
} ControlAttrs;

enum {
    MAX_CONTROL_DEPTH = 32,    // whatever reaches into bodies may recurse
    MAX_LOOP_ROUNDS = 1 << 22, // of a loop, which might otherwise never end
};

extern const Primitive if_primitive, loop_primitive, counted_loop_primitive;
extern const Field counted_loop_fields[];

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

// ---- Builds a counted loop. Whatever does not depend on the round stays outside its body, so merging may be left on.

typedef struct CountedLoop CountedLoop;

// There is one round at least.
CountedLoop *loop_begin(Builder *b, int64_t rounds, bool backwards);
// These give what the body sees in a round: its rows' index, a carried value, and a row of a sequence.
Value *loop_index(const CountedLoop *loop);
Value *loop_carry(CountedLoop *loop, Value *initial);
Value *loop_row(CountedLoop *loop, Value *sequence);
// Has the body read a row of `sequence` instead of computing `value`.
void loop_recall(CountedLoop *loop, Value *value, Value *sequence);
// These take what a round gives. loop_end then sets `*result`, to the last carried value or to the stack of rows.
// Each carried value needs its next one.
void loop_next(CountedLoop *loop, Value *carried, Value *next, Value **result);
void loop_stack(CountedLoop *loop, Value *row, Value **result);
void loop_end(CountedLoop *loop);

// ---- The three primitives' `gradients` hooks.

JointGradient if_gradients, loop_gradients, counted_loop_gradients;

// For a node that is only a name for what `build` makes of its operands: the gradients of that.
void gradients_of_expansion(Builder *b, Node *node, Value *const *output_grads, const bool *wanted, Value **grads,
                            void (*build)(Builder *b, const Op *op, Value *const *inputs, Value **outputs));
