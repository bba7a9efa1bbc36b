// Pooling over any number of spatial axes, and its transpose.
#pragma once

#include "ir/ops/window.h"

typedef enum {
    POOL_MAX,
    POOL_AVERAGE,        // over the taps inside the image
    POOL_AVERAGE_PADDED, // over the taps inside the image or its pads, but not those that overhang the pads
    POOL_SUM,
    POOL_ARGMAX, // i32: the row-major number, within the kernel, of the first tap that holds the maximum
} PoolKind;

typedef struct {
    PoolKind kind;
    Window window;
} PoolAttrs;

// (y [, taps]) -> image. Each position sums the windows that cover it; with `taps` from POOL_ARGMAX, only those
// that chose it. Written as a gather, so that no two tiles write one element.
typedef struct {
    Window window;
} UnpoolAttrs;

extern const Primitive pool_primitive, unpool_primitive;
