// Views: primitives that give the same elements other coordinates. The functions here return their operand where
// nothing would change.
#pragma once

#include "ir/builder.h"

typedef struct {
    Dims dims;
} ShapeAttrs;

// Output axis i is input axis permutation[i].
typedef struct {
    Dims permutation;
} TransposeAttrs;

// Output index i reads begin + i * step. A negative step flips the axis.
typedef struct {
    Dims begin, step, dims;
} SliceAttrs;

// A broadcast keeps the rank and repeats axes of one element.
extern const Primitive reshape_primitive, transpose_primitive, slice_primitive, broadcast_primitive;

Value *build_reshape(Builder *b, Value *x, Dims dims); // one dimension may be -1
Value *build_unsqueeze(Builder *b, Value *x, int axis);
Value *build_squeeze(Builder *b, Value *x, int axis);
Value *build_transpose(Builder *b, Value *x, Dims permutation);
Value *build_move_axis(Builder *b, Value *x, int from, int to); // negative axes count from the end, here and below
Value *build_slice(Builder *b, Value *x, const SliceAttrs *slice);
Value *build_slice_axis(Builder *b, Value *x, int axis, int64_t begin, int64_t end);
Value *build_flip(Builder *b, Value *x, int axis);
// Aligns the last axes, as NumPy does.
Value *build_broadcast(Builder *b, Value *x, Dims dims);
// The shape that two shapes broadcast to.
Dims broadcast_dims(Builder *b, Dims x, Dims y);
