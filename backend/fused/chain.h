// A chain of elementwise ops, run as one loop.
#pragma once

#include "ir/primitive.h"
#include "ir/scalar_ops.h"

enum { MAX_CHAIN_INPUTS = 12, MAX_CHAIN_LINKS = 24 };

// Operands number the chain's inputs, and after them the results of earlier links.
typedef struct {
    ScalarOp op;
    DType dtype; // of the result
    int operands[MAX_ARITY];
} ChainLink;

// The last link gives the output. All inputs have the output's shape.
typedef struct {
    int count;
    ChainLink links[MAX_CHAIN_LINKS];
} Chain;

typedef struct {
    const char *links; // such as "mul f32 0 1;relu f32 2"
} ChainAttrs;

extern const Primitive chain_primitive;

ChainAttrs chain_encode(const Chain *chain);
bool chain_decode(const ChainAttrs *attrs, Chain *chain, GError **error);
