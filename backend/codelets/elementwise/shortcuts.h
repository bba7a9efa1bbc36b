// Quantisation, dequantisation, and the affine step of a normalisation are each several ops of a chain. One loop does
// them all, with the very same result.
#pragma once

#include "backend/codelets/codelets.h"
#include "backend/fused/chain.h"

typedef struct Shortcut Shortcut;

// (x - centre) * inverse deviation * scale + shift + residual
enum { AFFINE_CENTRE, AFFINE_INVERSE_DEVIATION, AFFINE_SCALE, AFFINE_SHIFT, AFFINE_RESIDUAL, AFFINE_TERMS };

// Operands are numbered as in a chain, and an absent one is -1.
struct Shortcut {
    // NULL if there is none. Returns false, having written nothing, if the numbers do not allow it.
    bool (*run)(const Shortcut *shortcut, char *const *operands, void *out, int64_t count);
    uint32_t members; // a bit for each earlier op that it stands for, and that nothing else reads
    int x;
    int scale, zero_point, low, high; // each is one number
    int terms[AFFINE_TERMS];
    bool divides; // by the scale
    bool rectifies;
};

#define quantize_row ISA(quantize_row)

// u8(clamp(round(x / scale) + zero_point)), or the same with x * scale.
void quantize_row(uint8_t *y, const float *x, int64_t count, bool divides, float scale, int16_t zero_point);

#define find_shortcut ISA(find_shortcut)

// For the ops that end with number `last`. `types` has an entry for each input, and `numbers` a bit for each that is
// one number.
Shortcut find_shortcut(const Chain *chain, int last, int input_count, const DType *types, uint32_t numbers);
