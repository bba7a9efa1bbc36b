// A chain of elementwise ops, run as one loop.
#pragma once

#include "ir/ops/scalar_ops.h"
#include "ir/primitive.h"

enum { MAX_CHAIN_INPUTS = 12, MAX_CHAIN_OPS = 24 };

// Operands number the chain's inputs, and after them the results of earlier ops.
typedef struct {
    ScalarOp op;
    DType dtype; // of the result
    int operands[MAX_ARITY];
} ChainOp;

// The last op gives the output. All inputs have the output's shape.
typedef struct {
    int count;
    ChainOp ops[MAX_CHAIN_OPS];
} Chain;

typedef struct {
    const char *links; // the ops, such as "mul f32 0 1;relu f32 2"
} ChainAttrs;

extern const Primitive chain_primitive;

ChainAttrs chain_encode(const Chain *chain);
bool chain_decode(const ChainAttrs *attrs, Chain *chain, GError **error);
