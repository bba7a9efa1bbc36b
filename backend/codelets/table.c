#include "backend/codelets/codelet.h"
#include "backend/codelets/codelets.h"
#include "backend/codelets/matmul/pairwise.h"

// Enough independent sums to keep every multiply-add unit busy.
static double multiply_add_loop(int64_t rounds) {
    enum { SUMS = 12 };
    static volatile float opaque = 0.5F;
    Vec sums[SUMS], factor = splat(opaque);
    UNROLL for (int i = 0; i < SUMS; i++) sums[i] = splat((float)i);
    for (int64_t round = 0; round < rounds; round++)
        UNROLL for (int i = 0; i < SUMS; i++) sums[i] = mul_add(sums[i], factor, factor);
    UNROLL for (int i = 1; i < SUMS; i++) sums[0] += sums[i];
    G_GNUC_UNUSED volatile float sink = sum_of_lanes(sums[0]);
    return 2.0 * LANES * SUMS * (double)rounds;
}

#define LIST_CODELET(name) &ISA(name##_codelet),
static const Codelet *const codelets[] = {FOR_EACH_CODELET(LIST_CODELET) NULL};

const InstructionSet ISA(instruction_set) = {G_STRINGIFY(ISA_NAME), codelets, halves_to_floats, floats_to_halves,
                                             multiply_add_loop};

#if LANES == 16
static const Codelet *const pairwise_codelets[] = {FOR_EACH_PAIRWISE_CODELET(LIST_CODELET)
                                                       FOR_EACH_CODELET(LIST_CODELET) NULL};

const InstructionSet instruction_set_avx512_pairwise = {HAS_PAIRWISE_MATMUL ? "avx512-crossed" : "unpaired",
                                                        pairwise_codelets, halves_to_floats, floats_to_halves,
                                                        multiply_add_loop};

static const Codelet *const wide_pairwise_codelets[] = {FOR_EACH_WIDE_PAIRWISE_CODELET(LIST_CODELET)
                                                            FOR_EACH_CODELET(LIST_CODELET) NULL};

const InstructionSet instruction_set_avx512_wide_pairwise = {HAS_PAIRWISE_MATMUL ? "avx512-wide-crossed" : "unpaired",
                                                             wide_pairwise_codelets, halves_to_floats, floats_to_halves,
                                                             multiply_add_loop};
#endif
