// Winograd's method along one axis of a convolution, over eight points: F(7, 2), F(6, 3), F(5, 4) or F(4, 5).
//
// A stride parts the taps into phases, and a dilation parts the outputs into lines. Each phase is then a plain filter
// over each line. A longer filter is cut into segments of four taps. Those are as far apart as the tiles, so a segment
// reads the inputs that were transformed for a later tile. Phases, segments and the kernel's other axes all just deepen
// the products.
//
// The eighth point is infinity. It takes only the last tap of a phase, and only if that ends a tile's eight inputs.
#pragma once

#include "ir/ops/window.h"

enum { FINITE_POINTS = 7, POINTS_1D = FINITE_POINTS + 1, SEGMENT_TAPS = 4 };

typedef struct {
    int axis; // of the window's three: the width, or the height if the kernel is one pixel wide
    int64_t taps, phases, dilation;
    int64_t kernel_rows; // the taps along the other two axes
    int64_t outputs;     // of a tile
    int64_t segments;
    int64_t full_phases;       // the first few, which need infinity
    int64_t lines, line_tiles; // in a row of the output; the later lines may be a tile short
} Winograd1d;

// False if no phase has two taps, or the window is vast.
bool plan_winograd_1d(const Window *window, Winograd1d *plan);

// An estimate of how many times as fast as the direct method this one is; 0 where it does not apply. `channels` and
// `columns` are those of a group.
double winograd_1d_gain(const Window *window, int64_t images, int64_t channels, int64_t columns);

// With less gain than this, the direct method is kept.
#define LEAST_WINOGRAD_1D_GAIN 1.18
