// What each compilation of the files in isa/ provides.
#pragma once

#include "backend/codelets/codelet.h"

typedef struct {
    const char *name;
    const Codelet *const *codelets; // in order of preference, ending with NULL
    void (*halves_to_floats)(float *to, const uint16_t *from, int64_t count);
    void (*floats_to_halves)(uint16_t *to, const float *from, int64_t count);
    double (*multiply_add_loop)(int64_t rounds); // returns the flops that it did
} InstructionSet;

extern const InstructionSet instruction_set_baseline, instruction_set_avx2, instruction_set_avx512,
    instruction_set_avx512_crossed, instruction_set_avx512_wide_crossed, instruction_set_neon;

bool plan_with_codelet(const InstructionSet *set, const Kernel *kernel, int threads, Plan *plan);
