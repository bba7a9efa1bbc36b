// Every primitive, with the functions that build it.
#pragma once

#include "ir/builder.h"
#include "ir/ops/indexing.h"
#include "ir/ops/map.h"
#include "ir/ops/reduce.h"
#include "ir/ops/views.h"
#include "ir/ops/window.h"

// Lets primitive_named find a primitive that a layer above defines. It is for constructors: it takes no lock.
void primitive_register(const Primitive *primitive);

// ---- The matrix product.

// ([batch..., M, K], [batch..., K, N]) -> [batch..., M, N], with equal batch dimensions.
typedef struct {
    // i16 operands give an i32 result: the form that quantised products take, less their zero points. f16 operands
    // give f32, a form that only tiles take, and that has no gradient.
    bool widen;
} MatmulAttrs;

extern const Primitive matmul_primitive;

// numpy.matmul: broadcasts batches and accepts vectors. A right operand with no batch takes the left one's as rows.
Value *build_matmul(Builder *b, Value *x, Value *y);
Value *build_widening_matmul(Builder *b, Value *x, Value *y);

// ---- Softmax and normalisation: composites that stay whole, for their stable gradients and fused codelets.

typedef struct {
    int64_t axis;
    bool log;
} SoftmaxAttrs;

// (x [..., C] [, scale [C] [, bias [C]]]) -> (x - mean) / sqrt(variance + epsilon) * scale + bias, along the last
// axis. If `rms`, the mean is taken to be zero.
typedef struct {
    double epsilon;
    bool rms;
} NormalizeAttrs;

extern const Primitive softmax_primitive, normalize_primitive;

Value *build_softmax(Builder *b, Value *x, int axis, bool log);
// `scale` and `bias` may each be NULL.
Value *build_normalize(Builder *b, Value *x, Value *scale, Value *bias, double epsilon, bool rms);

// ---- Primitives that lay their operands side by side: concat and pad.

typedef struct {
    int64_t axis;
} ConcatAttrs;

// (x, scalar fill). Input index i lands at begin + i * step, inside an output of `dims`. Steps are positive.
typedef struct {
    Dims begin, step, dims;
} PadAttrs;

extern const Primitive concat_primitive, pad_primitive;

Value *build_concat(Builder *b, Value *const *parts, int count, int axis);
// Negative amounts crop. A NULL fill is zero.
Value *build_pad(Builder *b, Value *x, Dims before, Dims after, Value *fill);

// ---- Resizing, as tables made at compile time: along an axis, y[i] = sum over t of weights[i, t] * x[indices[i, t]].
// Every interpolation mode is such a table, and so is its gradient: the same table transposed.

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
