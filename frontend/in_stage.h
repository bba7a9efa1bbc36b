// If and Loop as control flow within a stage, for when they cannot be inlined.
#pragma once

#include "frontend/op.h"

// Each calls `inlined`. If the node then defers, it becomes an `if` or a `loop` primitive where it can: all that its
// bodies hand on must be tensors whose types do not change. Otherwise the deferral stands.
void import_if_in_stage(OnnxCall *c, void (*inlined)(OnnxCall *c));
void import_loop_in_stage(OnnxCall *c, void (*inlined)(OnnxCall *c));
