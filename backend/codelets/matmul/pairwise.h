// The pairwise form of the matrix product. Only AVX-512 has the registers, and the room in its decoder, to gain by it.
#pragma once

#include "backend/codelets/matmul/matmul.h"
#include "backend/fused/contractions.h"
#include "backend/fused/pairwise.h"
#include "backend/program/kernel.h"

#if defined(__AVX512F__)
#define HAS_PAIRWISE_MATMUL 1
#else
#define HAS_PAIRWISE_MATMUL 0
#endif

enum {
    PAIRWISE_ROWS = 16, // in a microtile of one vector
    // That microtile loads a number for each step of each sum. Zen 5 computes twice as fast as Zen 4 and would wait on
    // them.
    WIDE_PAIRWISE_ROWS = 6,
    WIDE_PAIRWISE_VECTORS = 3,
    GATHERED_STRIDE = PAIRWISE_CHUNK + PANEL,
    PAIRWISE_GATHERING_FLOATS = PAIRWISE_ROWS * GATHERED_STRIDE,
    PAIRWISE_BLOCK_FLOATS = 100 << 10,
    PAIRWISE_PACKING_FLOATS = PAIRWISE_GATHERING_FLOATS + PAIRWISE_BLOCK_FLOATS,
};

#define multiply_pairwise ISA(multiply_pairwise)

// As `multiply` but for the activation's loop, for a product with a table, corrections, and room to pack
// PAIRWISE_PACKING_FLOATS. Rows that would lose precision go to `plainly`.
void multiply_pairwise(const Matmul *whole, void (*plainly)(const Matmul *));

INLINE bool can_go_pairwise(const Kernel *kernel, const Epilogue *epilogue) {
    return HAS_PAIRWISE_MATMUL && epilogue->corrections && has_dense_panels(&kernel->operands[1]);
}

// Gives a product the corrections for its columns from `column` on, out of a kernel's for `columns`.
INLINE void take_corrections(Matmul *p, const char *corrections, int64_t columns, int64_t column) {
    p->corrections = (const float *)corrections + column;
    p->corrections_stride = round_up(columns, PANEL);
    p->weight_size = ((const float *)corrections)[correction_count(columns, p->segments * p->depth) - 1];
}
