// What the primitives' descriptors share: checks for `infer`, and pieces of region maps.
#pragma once

#include "ir/builder.h"

enum { INPLACE_PRIORITY = 10 };

// Each of these fails with a message that calls the operand `what`.
bool expect_kind(const Type *type, DTypeKind kinds, const char *what, GError **error);

bool expect_rank(const Type *type, int low, int high, const char *what, GError **error);
bool expect_type(const Type *type, DType dtype, Dims dims, const char *what, GError **error);
bool expect_axis(int64_t axis, int rank, GError **error);
// A list of distinct axes in ascending order.
bool expect_axes(Dims axes, int rank, GError **error);
// A list of `count` entries, each from `low` to `high`.
bool expect_list(Dims list, int count, int64_t low, int64_t high, const char *what, GError **error);
// The element type of a sum of products of x and y. `widen` takes i16 to i32.
bool expect_factors(const Type *x, const Type *y, bool widen, DType *result, GError **error);

// A half-open range along one axis.
typedef struct {
    int64_t begin, end;
} Span;

static inline Span box_span(const Box *box, int axis) {
    return (Span){box->begin[axis], box->end[axis]};
}
// Sets an axis of a box to the part of `span` that lies within it, which may be empty.
void box_narrow(Box *box, int axis, Span span);
// The positions begin + i * step for the i in `indices`, and the i whose positions are in `positions`.
Span span_of_steps(Span indices, int64_t begin, int64_t step);
Span steps_within(Span positions, int64_t begin, int64_t step);

static inline Box whole_input(const Node *node, int input) {
    return box_whole(&node->inputs[input]->type);
}
static inline Box whole_output(const Node *node) {
    return box_whole(&node->outputs[0].type);
}
// `whole`, narrowed to `region` on every axis but those of `except`.
Box box_across(Box whole, const Box *region, Dims except);
// A grain that keeps these axes of the output whole.
Dims grain_keeping(const Node *node, Dims axes);

int64_t greatest_common_divisor(int64_t a, int64_t b);
