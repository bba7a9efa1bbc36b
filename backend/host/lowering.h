// What the files of the host lowering share. Every value becomes an Operand: a strided view of a buffer. Views cost
// nothing, and each group of nodes becomes a step, after whatever copies put its operands in the layout that its
// codelet needs.
#pragma once

#include "backend/fused/byte_conv.h"
#include "backend/fused/fusion.h"
#include "backend/host/host.h"
#include "backend/program/assembler.h"

typedef struct {
    bool overwritable; // it is the program's own, and no other value is laid out inside it
    bool is_state;     // it is the memory of an input that an output updates
    int read_until;    // the latest position at which a node that has been passed will read it
} BufferState;

typedef struct {
    Graph *graph;
    const LowerOptions *options;
    Assembler *assembler;
    WeightStore *store;
    const Operand *outputs; // where the graph's outputs go
    Operand **operands;     // by value, once it has been lowered
    Operand **destinations; // by value: its place in an output or a concatenation, if it has one
    int *last_read;         // by value: the last position at which it, or a view of it, is read
    GArray *buffers;        // BufferState

    // Of the group being lowered.
    int position;
    const char *name, *origin;

    GError *error; // the first; lowering goes on regardless, and what it made is thrown away
} Lowering;

// lower.c and control.c

// Lowers the whole graph, or a body, with state of its own. An input that an output updates lies in that output.
void lower_graph(Lowering *outer, Graph *graph, const Operand *inputs, const Operand *outputs);
void lower_control(Lowering *l, const Node *node);

// recurrence.c

bool recurrence_has_codelet(const Node *node);
void lower_recurrence(Lowering *l, const Node *node);

// operands.c

BufferState *buffer_state(Lowering *l, BufferId buffer);
Operand operand_for(Lowering *l, Value *value);
void set_operand(Lowering *l, Operand **table, const Value *value, Operand operand);
Operand new_operand(Lowering *l, const Type *type, Dims order);
// Where a computed value should go: its destination if that is contiguous along the same axis as `order`, and
// otherwise new memory in that order.
Operand place_value(Lowering *l, const Value *value, Dims order);
Dims order_with_innermost(Dims order, int rank, int axis);
bool same_innermost(const View *a, const View *b);
bool same_place(const Operand *a, const Operand *b);
Operand narrowed(Operand operand, const Box *box);
// Repeated axes are cut to one element, and then repeated again.
Operand without_repeats(Operand operand);
Operand repeated_to(Operand operand, Dims dims);

void begin_step(Lowering *l, double flops);
void begin_helper_step(Lowering *l, const char *purpose);
// These add to the current step.
void add_vertex(Lowering *l, const Primitive *primitive, const void *attrs, int input_count, const Operand *operands);
void add_conversion(Lowering *l, Operand from, Operand to); // a copy, or a cast if the element types differ
void add_zeros(Lowering *l, Operand to);

// Each of these returns its operand if it is already as asked, and otherwise a copy, made by a step of its own.
Operand contiguous_along(Lowering *l, Operand operand, int axis);
Operand reshaped_operand(Lowering *l, Operand operand, Dims dims);
Operand converted(Lowering *l, Operand operand, DType dtype);

// packing.c

// The right-hand side of a product. For a constant, `operand` only describes a view of `constant`, which is then
// packed at compile time. Anything else is packed by a step.
typedef struct {
    Operand operand;
    const Value *constant;
} Weights;

// Weights [matrices, columns, rows...] in panels.
typedef struct {
    Operand operand;
    WeightLayout layout;
    bool byte_activations; // may be used with them
    Weights from;
    const Tensor *tensor; // NULL unless they are constant
} Panels;

Operand constant_operand(Lowering *l, const Value *constant);
// These two are for a step that only moves bytes, and so can read a weight where it lies however that is aligned.
Operand constant_to_move(Lowering *l, const Value *constant);
Operand operand_to_move(Lowering *l, Value *value);
// For a copy or a packing to read: the result may be misaligned, and then has another type.
Tensor *contents_as(Lowering *l, const Value *constant, DType dtype);
// Names a view of a constant in the weight store. `form` tells apart the ways in which it may be packed.
Key packed_key(Key constant, const Operand *view, const char *form);

// A constant, as a view of the narrowest one that it is made from, whose element type may be another.
Weights stored_weights(Value *constant);
Weights weights_of(Lowering *l, Value *value);
Weights reshaped_weights(Lowering *l, Weights weights, Dims dims);
// In a narrow format, if the weights are stored in one, and otherwise as packed_in_panels.
Panels packed_weights(Lowering *l, Weights weights);
// Both give f32, except that i16 stays i16.
Operand packed_in_panels(Lowering *l, Weights weights);
Operand packed_densely(Lowering *l, Weights weights);
// For bytes, as pack_quads takes them.
Operand packed_in_quads(Lowering *l, Weights weights, PackQuadsAttrs attrs);
// For i16 [K, N]: false unless it is a constant that an integer gemm can take as bytes.
bool packed_in_bytes(Lowering *l, Weights weights, Operand *packed);

// The operands of a product's epilogue, and its result, all in f32 or i32 and with columns contiguous.
typedef struct {
    Epilogue epilogue;
    Operand bias, corrections, residual, y; // the last two have the shape of the group's head
} EpilogueOperands;

// Lets a product of `rows` rows go pairwise, if that would pay and the weights allow it.
void offer_pairwise(Lowering *l, const Panels *panels, int64_t rows, EpilogueOperands *tail);

// narrow_weights.c

// False unless the weights are a constant of 16-bit floats or of codes, which some format can hold.
bool packed_narrow(Lowering *l, Weights weights, Panels *panels);
// False, having done nothing, unless the node gathers from a table that is narrow or is also a matmul's weights.
bool lower_narrow_gather(Lowering *l, const Node *node);

// epilogue.c

// `reads` are the buffers of the two operands, which the product reads while it writes.
EpilogueOperands begin_contraction(Lowering *l, const Group *group, int column_axis, const BufferId reads[2]);
// Appends the bias, the residual and y to a product's two operands, and adds the vertex.
void add_contraction(Lowering *l, const Primitive *primitive, const void *attrs, Operand left, Operand right,
                     const EpilogueOperands *tail);
void end_contraction(Lowering *l, const Group *group, const EpilogueOperands *tail);

// For nodes that contraction_has_codelet accepts.
void lower_matmul(Lowering *l, const Group *group);
void lower_routed_matmul(Lowering *l, const Node *node);
void lower_conv(Lowering *l, const Group *group);
void lower_conv_transpose(Lowering *l, const Group *group);
void lower_conv_weight_grad(Lowering *l, const Group *group);

// integer_conv.c

bool integer_conv_has_codelet(const Node *node);
void lower_integer_conv(Lowering *l, const Node *node);
