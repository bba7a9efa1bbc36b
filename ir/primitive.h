// A primitive is one descriptor: all that the compiler knows about an operation.
#pragma once

#include "ir/ops/fields.h"
#include "ir/ops/scalar_ops.h"
#include "ir/tensor/view.h"

typedef struct Builder Builder;
typedef struct Node Node;
typedef struct Value Value;
typedef struct Primitive Primitive;

// A primitive with its attributes. It knows nothing of the graph, so a vertex of a program carries one too.
typedef struct {
    const Primitive *primitive;
    const void *attrs;
    int input_count;
    int output_count;
} Op;

// An offer to write an output over an input of the same type. It modifies and aliases all of that input.
typedef struct {
    const char *name; // as dumps and --inplace-priority spell it; static or interned
    int input;
    int output;
    int priority; // the highest goes first
} InplaceVariant;

enum { MAX_INPLACE_VARIANTS = 4 };

// The order in memory in which a primitive would write its output.
typedef enum {
    ORDER_OF_INPUTS,     // that of its largest input, but with `inner_axis` innermost
    ORDER_CHANNELS_LAST, // row-major, but with axis 1 innermost
    ORDER_ROW_MAJOR,
    ORDER_MATRICES, // row-major, though it reads and writes the last two axes either way round at no cost
} OutputOrder;

// How much an op computes, on any device. It states `terms` or `operations`; with neither, it takes one operation for
// each input.
typedef struct {
    double multiply_adds; // of a matmul or convolution as the model states it, whatever algorithm carries it out
    double terms;         // that are combined into each element of the output
    double operations;    // scalar ops on each element of the largest operand
    ScalarOp dearest;     // one of those operations, if it may cost more than an addition
    bool serial;          // each element waits for the one before it, so vectors do not help
} OpWork;

// The terms behind each element of the output, where runs of them can give partial results.
typedef struct {
    int64_t count; // 0 if they cannot
    ScalarOp combine;
    int axes[2]; // of the first two inputs, that the terms lie along; -1 for none, or if `keep_terms` sees to it
} Terms;

// Sets the gradient of each input that is `wanted`, or leaves it NULL where that is zero.
typedef void JointGradient(Builder *b, Node *node, Value *const *output_grads, const bool *wanted, Value **grads);

struct Primitive {
    const char *name;
    size_t attrs_size;
    const Field *fields; // NULL if there are no attributes
    int min_inputs;
    int max_inputs;       // negative for any number
    bool several_outputs; // otherwise there is exactly one

    // Gives the output types. It checks everything that `evaluate` relies on, attribute ranges included, because
    // it is also what verifies a vertex from an untrusted executable.
    bool (*infer)(const Op *op, const Type *inputs, Type *outputs, GError **error);

    // The reference evaluation: plain loops over views with any strides, summing in double. It folds constants,
    // runs where no codelet applies, and is the oracle for every codelet. Outputs are never empty, and may be the
    // very memory of an input for which there is an in-place variant.
    bool (*evaluate)(const Op *op, const View *inputs, const View *outputs, GError **error);

    // Views have this in place of `evaluate`: it turns a view of the input into one of the output, and adds to
    // `offset` the bytes by which the first element moves. False if strides cannot express it.
    bool (*restride)(const Op *op, View *view, int64_t *offset);

    // Builds the gradient of input `input`, or returns NULL where that is zero. An entry of `output_grads` is NULL
    // where it is zero, but not all are. The hook is NULL for a primitive with no gradient.
    Value *(*gradient)(Builder *b, Node *node, Value *const *output_grads, int input);
    JointGradient *gradients; // in its place, where the inputs' gradients come from one computation

    // Region maps: a box around what a region of the outputs reads from an input, and a box around the outputs that
    // a region of an input affects. NULL means the whole tensor.
    Box (*reads)(const Node *node, int input, const Box *output);
    Box (*affects)(const Node *node, int input, const Box *region);

    // A region of the output is computed as a small problem of its own: the same primitive, applied to the boxes
    // that `reads` gives, with a copy of the attributes that `localize` has adjusted (if there is such a hook).
    // The region's edges must be multiples of `grain` (or the axis's end); NULL means 1 on every axis. Without
    // `reads`, only the whole output is such a region.
    void (*localize)(const Node *node, const Box *output, void *attrs);
    Dims (*grain)(const Node *node);

    // Fills `variants` and returns how many there are.
    int (*inplace)(const Node *node, InplaceVariant *variants);

    // Layout. `inner_axis` is the axis along which the op runs over an operand, which should therefore be contiguous;
    // -1 or NULL if any order will do. Operands number the inputs, and then the output.
    OutputOrder order;
    int (*inner_axis)(const Node *node, int operand);
    bool is_lookup; // input 0 is a table, some of whose rows are copied to the output

    // Ways to cut an op that its regions do not offer. `keep_terms` adjusts a copy of the attributes, so that the op
    // combines only terms [begin, end); it is NULL where narrowing the inputs is enough.
    Terms (*terms)(const Node *node);
    void (*keep_terms)(void *attrs, int64_t begin, int64_t end);
    // `decompose` builds the same result from ops that need no whole row of input 0 in one place. The rows lie along
    // `row_axis`, which is -1 for a node that cannot be decomposed. A primitive has both hooks or neither.
    int (*row_axis)(const Node *node);
    Value *(*decompose)(Builder *b, const Node *node);

    // Only the operands' types matter. NULL states nothing.
    OpWork (*work)(const Op *op, const View *inputs, const View *outputs);
    // Modelled cycles for one worker of a tile to compute the op. NULL, or a negative result, leaves that to the
    // device's model.
    int64_t (*cycles)(const Op *op, const Type *inputs);
};

// Built-in primitives by name; NULL if there is none.
const Primitive *primitive_named(const char *name);

// Checks the operand counts, runs the primitive's inference, and checks the results against the size limits.
bool op_infer(const Op *op, const Type *inputs, Type *outputs, GError **error);
// Evaluates any primitive, views too, into outputs that may be empty.
bool op_evaluate(const Op *op, const View *inputs, const View *outputs, GError **error);
bool op_equal(const Op *a, const Op *b);
static inline bool op_is_view(const Op *op) {
    return op->primitive->restride != NULL;
}

// The hooks with their defaults applied.
OpWork op_work(const Op *op, const View *inputs, const View *outputs);

// The region map, either way, of a primitive whose operands all have one shape.
Box same_region(const Node *node, int input, const Box *region);
