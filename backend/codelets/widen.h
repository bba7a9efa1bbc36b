// Runs a kernel with f16 operands through an f32 codelet, by converting them in the worker's scratch. That is the
// arithmetic that half precision promises: f16 in memory, f32 in the accumulators.
#pragma once

#include "backend/codelets/instruction_set.h"

// False if the kernel has no f16 operand, or no codelet takes its widened form.
bool plan_widened(const InstructionSet *set, const Kernel *kernel, Plan *plan);
