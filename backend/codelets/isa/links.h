// Loops that apply one scalar op to contiguous arrays: the links of a chain, and the activations of an epilogue.
#pragma once

#include "backend/codelets/isa/vector.h"
#include "ir/scalar_ops.h"

// `out` may be one of the operands. Returns false, having written nothing, if the general loop must do it instead.
typedef bool LinkLoop(void *out, const void *const *in, int64_t count);

#define find_link_loop ISA(find_link_loop)
#define halves_to_floats ISA(halves_to_floats)
#define floats_to_halves ISA(floats_to_halves)

// `dtype` is the last operand's type. NULL if there is no such loop.
LinkLoop *find_link_loop(ScalarOp op, DType dtype, DType result);

void halves_to_floats(float *to, const uint16_t *from, int64_t count);
void floats_to_halves(uint16_t *to, const float *from, int64_t count);
