// Every matmul and convolution is planned as one problem, a grouped convolution in three dimensions:
//   y[n, g, d, h, w, m] = sum over kd, kh, kw, c of x[n, g, d', h', w', c] * weights[g, m, kd, kh, kw, c]
// A matmul has its batch as the groups, its rows along w, and a kernel of one tap.
#pragma once

#include "backend/tile/lower/mapper.h"

typedef enum {
    AXIS_BATCH,
    AXIS_GROUP,
    AXIS_SPACE, // three of them
    AXIS_COLUMN = AXIS_SPACE + 3,
    AXIS_TAP, // three of them; the sum runs over these and the next
    AXIS_CHANNEL = AXIS_TAP + 3,
    CONTRACTION_AXES,
    CONTRACTION_RANK = AXIS_TAP, // of x, the weights and y
} ContractionAxis;

typedef enum { FORM_MATMUL, FORM_CONV, FORM_DEPTHWISE } ContractionForm;

typedef struct {
    int64_t extents[CONTRACTION_AXES];
    int64_t image[3], strides[3], dilations[3], pads[3];
    int64_t spacing[3]; // x is read as if its neighbours were so far apart, with zeros between; the stride is then 1
    int64_t piece[CONTRACTION_RANK]; // the shape of a typical piece of x
    int64_t form;                    // ContractionForm. Every field is a whole word, so equal shapes have equal bytes.
    int64_t dtype;
    int64_t constant_weights;
    int64_t residual;
    int64_t half_partials, float8; // as matrix_mode takes them
} ContractionShape;

// The order in memory of the axes of x and of y.
Dims contraction_order(const ContractionShape *shape);
DType partial_dtype(const ContractionShape *shape);
// The shape of a task.
Dims plan_contraction(Mapper *m, const ContractionShape *shape);
// How many tasks read each block of weights.
int64_t weight_readers(const ContractionShape *shape, const int64_t *block);

// ---- A task is a box of the contraction's axes.

// Along spatial axis i, taps this far apart meet the same positions of the output: they are of one class.
int64_t tap_period(const ContractionShape *shape, int i);
// How many classes each spatial axis has. They are numbered in row-major order.
Dims tap_classes(const ContractionShape *shape);
// Axis i of the result is the task's axis axes[i], or has one element where that is -1.
Box box_of_axes(const Box *task, Dims axes);
// Never empty: a task that lies wholly in the padding gets one position that it does not read.
Box task_input_box(const ContractionShape *shape, const Box *task);
// Of the weights of one class of taps, in panels.
Box task_weight_box(const ContractionShape *shape, const Box *task, int class);
// Gives the epilogue's operands and the output, which follow `first` others, the shapes that a kernel expects.
void shape_results(const Epilogue *epilogue, Operand *operands, int first, Dims y);

typedef struct {
    const Device *device;
    const ContractionShape *shape;
    const Box *task;
    Epilogue epilogue;
    Assembler *assembler;
    int tile;
} TaskVertices;

// The operands are x, the weights of each class, the epilogue's, and the output.
void emit_task_vertices(const TaskVertices *t, const Operand *operands);

// ---- Puts a group's product into the form that contraction.h describes, and its result back into the graph's.

typedef struct {
    Mapper *m;
    const Group *group;
    ContractionShape shape;
    Mapping *x, *weights; // for the current group
} CanonicalForm;

// Like the functions of values.c, these may emit steps.

CanonicalForm canonical_form(Mapper *m, const Group *group);
// A view, for the current group, of a tensor that is shaped like the group's result.
Mapping *canonical_like_result(const CanonicalForm *p, Mapping *mapping);
// Returns a new mapping.
Mapping *result_from_canonical(const CanonicalForm *p, Mapping *y);
