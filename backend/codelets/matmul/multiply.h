// Computes a Matmul. A level of Strassen's method would gain at most 5%, and would mix the rounding errors and NaNs of
// different rows.
#pragma once

#include "backend/codelets/matmul/matmul.h"

#define multiply ISA(multiply)
#define activation_of ISA(activation_of)
#define rows_per_block ISA(rows_per_block)
#define take_weights ISA(take_weights)
#define unpacking_bytes ISA(unpacking_bytes)

void multiply(const Matmul *product);
Activation activation_of(const Epilogue *epilogue);
// How many of `rows` to pass to one call of `multiply`, so that they stay in the cache while the panels go by.
int64_t rows_per_block(int64_t rows, int64_t columns, int64_t depth);

// Gives a product, whose columns and depth are set, the weights that start at `panels`. `w` is the kernel's operand.
// If they are narrow, `room` holds unpacking_bytes.
void take_weights(Matmul *p, const WeightLayout *layout, const View *w, const char *panels, void *room);
int64_t unpacking_bytes(const WeightLayout *layout, const Matmul *p);
