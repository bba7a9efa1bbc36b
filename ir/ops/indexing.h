// Gather and scatter, each in one form that every ONNX variant is reshaped to.
//
// The table holds rows `origin` to `origin + N`. An index outside them gathers zero bits and scatters nothing, which
// lets a table be split over tiles. Indices from a model first go through OP_CHECK_INDEX, which reports a bad one.
#pragma once

#include "ir/builder.h"
#include "ir/ops/scalar_ops.h"

// (table [B, N, C], i64 indices [B, M]) -> [B, M, C]
typedef struct {
    int64_t origin;
} GatherAttrs;

// (table [B, N, C], i64 indices [B, M], updates [B, M, C]) -> [B, N, C], applying updates in order.
typedef struct {
    ScalarOp combine; // OP_COPY replaces; or ADD, MUL, MAX, MIN
    int64_t origin;
} ScatterAttrs;

extern const Primitive gather_primitive, scatter_primitive;

// Casts to i64, counts negative indices from `size`, and makes one that is out of range a run-time error.
Value *build_checked_indices(Builder *b, Value *indices, int64_t size);
// numpy.take, take_along_axis and put_along_axis. The indices are i64 and taken as they are. The last two do not
// broadcast: on the other axes the indices may be shorter than x, and then reach only its start.
Value *build_take(Builder *b, Value *x, Value *indices, int axis);
Value *build_take_along(Builder *b, Value *x, Value *indices, int axis);
Value *build_put_along(Builder *b, Value *x, Value *indices, Value *updates, int axis, ScalarOp combine);
