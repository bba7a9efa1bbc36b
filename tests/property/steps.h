// What the steps of a random graph are written against.
//
// Results are compared across implementations that round differently, so a step keeps its result well conditioned, and
// applies a function that jumps (a comparison, a sort) only to an `exact` value: one that they all agree on to the bit.
#pragma once

#include "ir/ops.h"

enum { MAX_STEPS = 24 };

// A graph is made afresh from its recipe for each use, since passes change it. The masks are for shrinking.
typedef struct {
    uint32_t seed;
    DType dtype;
    bool differentiable; // every step has a gradient, and nothing is rounded to a narrower type
    bool large;          // tensors are large enough to be blocked, and shared among threads
    uint32_t cut;        // bit i: step i's result is a new input instead
    uint32_t hidden;     // bit i: step i's result is no output
    uint32_t shown;      // bit i: step i's result is an output
} GraphRecipe;

typedef struct {
    Builder *b;
    GRand *random;
    const GraphRecipe *recipe;
    int64_t most_elements; // of a step's result
    Value *pool[MAX_STEPS + 1];
    bool exact[MAX_STEPS + 1];
    int count;
    bool result_exact; // starts as its operands' exactness; a step that rounds clears it
} Generator;

typedef struct {
    Value *(*build)(Generator *g, Value *x); // may fail through the builder, and is then drawn again
    int weight;
    bool rounds;
} StepKindRow;

extern const StepKindRow step_kinds[]; // ends with a NULL function
const StepKindRow *draw_kind(Generator *g);

int64_t draw(Generator *g, int64_t low, int64_t high); // both ends included
bool chance(Generator *g, double probability);
// Mostly small, and sometimes near the edge of a vector or a register tile.
int64_t draw_size(Generator *g);
Dims draw_dims(Generator *g, int64_t count, int rank); // whose product is `count`
Dims draw_permutation(Generator *g, int rank);
Value *draw_constant(Generator *g, DType dtype, Dims dims, double low, double high);
Value *draw_input(Generator *g, DType dtype, Dims dims);
// A value of that shape: a view of an earlier one where there is such, or a new input or constant.
Value *draw_operand(Generator *g, Dims dims);
Value *draw_exact_operand(Generator *g, Dims dims);
