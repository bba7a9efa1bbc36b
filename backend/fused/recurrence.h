// A recurrence as its codelet wants it: one step for a whole sequence, with each gate's weights in panels of their own.
#pragma once

#include "backend/fused/contractions.h"
#include "ir/ops/recurrence.h"

// packed_recurrence has the attributes, operands and results of a recurrence in f32, but for the weights. These are
// dense, and f32 [D * G, panels, H, PANEL] or, if quantised, i8 [D * G, panels, ceil(H / 4) + 1, 4 * PANEL], as
// pack_quads writes them.
extern const Primitive packed_recurrence_primitive;

Type packed_recurrence_weights(bool quantised, int64_t matrices, int64_t units);
