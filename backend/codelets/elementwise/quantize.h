// Quantisation, dequantisation, and a scale and a shift with a clamp, are each several ops of a chain. Where their
// parameters are single numbers, one loop does them all, with the very same result.
#pragma once

#include "backend/codelets/codelets.h"
#include "backend/fused/chain.h"

typedef struct Shortcut Shortcut;

// Operands are numbered as in a chain, and an absent one is -1.
struct Shortcut {
    // NULL if there is none. Returns false, having written nothing, if the numbers do not allow it.
    bool (*run)(const Shortcut *shortcut, char *const *operands, void *out, int64_t count);
    uint32_t members; // a bit for each earlier op that it stands for, and that nothing else reads
    int x, scale, zero_point, low, high;
    bool divides; // by the scale
};

#define quantize_row ISA(quantize_row)

// u8(clamp(round(x / scale) + zero_point)), or the same with x * scale.
void quantize_row(uint8_t *y, const float *x, int64_t count, bool divides, float scale, int16_t zero_point);

#define find_shortcut ISA(find_shortcut)

// For the ops that end with number `last`. `types` has an entry for each input, and `numbers` a bit for each that is
// one number.
Shortcut find_shortcut(const Chain *chain, int last, int input_count, const DType *types, uint32_t numbers);
