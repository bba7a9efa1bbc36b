// Primitives that lay their operands side by side: concat and pad.
#pragma once

#include "ir/builder.h"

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
