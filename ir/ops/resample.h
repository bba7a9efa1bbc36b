// Resizing, as tables made at compile time: along an axis, y[i] = sum over t of weights[i, t] * x[indices[i, t]].
// Every interpolation mode is such a table, and so is its gradient: the same table transposed.
#pragma once

#include "ir/builder.h"

// (x, then for each of `axes`: constant i32 indices [size, taps], and, if `weighted`, constant weights [size, taps]).
// Weights are f64 for f64 data and otherwise f32. `origin` is subtracted from each axis's indices, and a tap that
// then falls outside x adds nothing, so -1 fills short rows. Unweighted, there is one tap, and any type is copied.
typedef struct {
    Dims axes; // ascending
    Dims origin;
    bool weighted;
} ResampleAttrs;

extern const Primitive resample_primitive;

typedef struct {
    int axis;
    int64_t size, taps;
    const int32_t *indices; // [size, taps]
    const double *weights;  // [size, taps], or NULL for one tap of weight 1
} ResampleTable;

// Tables are in ascending order of axis. Those that change nothing are left out, unless all are such.
Value *build_resample(Builder *b, Value *x, const ResampleTable *tables, int count);
