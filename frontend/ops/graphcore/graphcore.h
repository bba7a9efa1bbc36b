// What the ops of PopART's domain, ai.graphcore, share. docs/popart.md gives their meanings.
#pragma once

#include "frontend/ops/common.h"

#define GRAPHCORE(name) "ai.graphcore::" name, 1, ONNX_LATEST

// Imports the node as the standard op of the same name, in its version `opset`, on these inputs. There are
// ONNX_OPERAND_SLOTS of them.
void import_as_standard(OnnxCall *c, int opset, Value **inputs);

// The same numbers, through which no gradient flows.
Value *detached(Builder *b, Value *x);

// Combines whole slices of `updates` into x along `axis`. The i64 positions broadcast to the axes of `updates` as far
// as that one, and one that is out of range writes nothing.
Value *put_slices(Builder *b, Value *x, int axis, Value *positions, Value *updates, ScalarOp combine);

// Whether a loss is left as one for each example, or what is made of those.
typedef enum { LOSS_MEAN, LOSS_SUM, LOSS_EACH } LossReduction;
LossReduction read_loss_reduction(OnnxCall *c);
Value *reduced_loss(Builder *b, Value *losses, LossReduction reduction);
