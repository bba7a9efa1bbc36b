// A matmul or convolution of f16 whose running sums are f16 too, as a tile's matrix unit keeps them under
// `--partials fp16`: it adds up `run` products exactly, adds those to the running sum, and rounds.
#pragma once

#include "backend/fused/contractions.h"

// (x [N, G, D, H, W, C], w [G, panels, KD * KH * KW * C, PANEL] [, bias [G, M]] [, residual])
//   -> y [N, G, D', H', W', M]
// The epilogue is applied to the finished sum, in f32.
typedef struct {
    Window window;
    int64_t columns; // M
    int64_t run;
    Epilogue epilogue;
} HalfPartialsAttrs;

extern const Primitive half_partials_primitive;

// Where a tap of the window for `index`, which is y's, reads x: its first channel, in elements. False in the padding.
bool half_partials_tap(const Window *window, const View *x, const int64_t *index, const int64_t *tap, int64_t *offset);
