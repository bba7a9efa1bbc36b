// A kernel is a self-contained piece of work: an op, and the layout of each operand. Vertices that differ only in
// their addresses share one. The op is an IR primitive or one of the fused primitives in backend/fused/.
#pragma once

#include "ir/primitive.h"

typedef struct {
    Op op;
    View *operands; // inputs, then outputs; `data` is NULL
} Kernel;

static inline int kernel_operand_count(const Kernel *kernel) {
    return kernel->op.input_count + kernel->op.output_count;
}

// Any primitive that a kernel may hold, by name; NULL if there is none.
const Primitive *kernel_primitive_named(const char *name);
