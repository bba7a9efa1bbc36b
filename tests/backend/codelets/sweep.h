// Runs a seeded graph through the codelets of every instruction set that this processor has.
#pragma once

#include "ir/ops.h"
#include "tests/support/graphs.h"

typedef struct {
    Builder *b;
    GRand *random;
} Sweep;

int64_t between(Sweep *s, int low, int high); // inclusive
#define ONE_OF(s, ...) \
    ((int64_t[]){__VA_ARGS__}[between((s), 0, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t) - 1)])

// A graph input, seen through a random transposition, slice or flip, or as it is.
Value *any_input(Sweep *s, DType dtype, Dims dims);
Value *constant_weights(Sweep *s, DType dtype, Dims dims);
// Either of those.
Value *any_weights(Sweep *s, DType dtype, Dims dims);
// Follows a contraction with some of a bias, a residual and an activation.
Value *with_epilogue(Sweep *s, Value *y, int column_axis);

// Checks that the results match the reference evaluation, that they are the same to the bit on 1 and 5 threads, that
// no kernel fell back to the reference evaluation, and, unless it is NULL, that some kernel ran on `codelet`.
void sweep(int seed, Value *(*build)(Sweep *s), const char *codelet, double tolerance);
// The same, and returns the program.
Program *swept_program(int seed, Value *(*build)(Sweep *s), const char *codelet, double tolerance);
