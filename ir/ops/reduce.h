// Primitives that run along whole axes: reduce, scan and sort.
#pragma once

#include "ir/builder.h"
#include "ir/ops/scalar_ops.h"

// The reduced axes stay, with one element.
typedef struct {
    ScalarOp op; // ADD, MUL, MAX, MIN, AND or OR
    Dims axes;   // ascending
    DType to;    // the result's type, if floats are to give other floats: a form that only vertices take
} ReduceAttrs;

// Inclusive and forwards; flips and pads give the other forms.
typedef struct {
    ScalarOp op; // ADD or MUL
    int64_t axis;
} ScanAttrs;

// The i64 indices of the first `count` elements in stable sorted order. NaN counts as the largest.
typedef struct {
    int64_t axis, count;
    bool descending;
} SortAttrs;

extern const Primitive reduce_primitive, scan_primitive, sort_primitive;

// Axes may be negative and in any order.
Value *build_reduce(Builder *b, ScalarOp op, Value *x, Dims axes);
Value *build_mean(Builder *b, Value *x, Dims axes);
// Undoes a broadcast from `dims` by summing.
Value *build_sum_to(Builder *b, Value *x, Dims dims);
Value *build_scan(Builder *b, ScalarOp op, Value *x, int axis);
Value *build_argsort(Builder *b, Value *x, int axis, int64_t count, bool descending);

// The `decompose` hooks of scan and sort.
Value *scan_in_runs(Builder *b, const Node *node);
Value *sort_in_runs(Builder *b, const Node *node);
// Slower forms, for the rows that those hooks leave: a scan as one half after the other, and a sort as a network of
// merges of runs that have at most `longest` elements.
Value *scan_in_halves(Builder *b, const Node *node);
Value *sort_by_merging(Builder *b, const Node *node, int64_t longest);
