// The crossed form of the matrix product. Only AVX-512 has the registers, and the room in its decoder, to gain by it.
#pragma once

#include "backend/codelets/isa/multiply.h"
#include "backend/fused/crossing.h"
#include "backend/kernel.h"

#if defined(__AVX512F__)
#define HAS_CROSSED_PRODUCT 1
#else
#define HAS_CROSSED_PRODUCT 0
#endif

enum {
    CROSSED_ROWS = 16, // in a tile of one vector
    // That tile loads a number for each step of each sum. Zen 5 computes twice as fast as Zen 4 and would wait on them.
    WIDE_CROSSED_ROWS = 6,
    WIDE_CROSSED_VECTORS = 3,
    GATHERED_STRIDE = CROSSED_CHUNK + PANEL,
    CROSSED_GATHERING_FLOATS = CROSSED_ROWS * GATHERED_STRIDE,
    CROSSED_BLOCK_FLOATS = 100 << 10,
    CROSSED_PACKING_FLOATS = CROSSED_GATHERING_FLOATS + CROSSED_BLOCK_FLOATS,
};

#define multiply_crossed ISA(multiply_crossed)

// As `multiply` but for the activation's loop, for a product with a table, corrections, and room to pack
// CROSSED_PACKING_FLOATS.
void multiply_crossed(const Product *whole);

INLINE bool can_cross(const Kernel *kernel, const Epilogue *epilogue) {
    return HAS_CROSSED_PRODUCT && epilogue->corrections && kernel->operands[1].strides[2] == PANEL;
}

// Gives a product the corrections for its columns from `column` on, out of a kernel's for `columns`.
INLINE void take_corrections(Product *p, const char *corrections, int64_t columns, int64_t column) {
    p->corrections = (const float *)corrections + column;
    p->corrections_stride = round_up(columns, PANEL);
    p->weight_size = ((const float *)corrections)[correction_count(columns, p->segments * p->depth) - 1];
}
