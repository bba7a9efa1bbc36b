#include "backend/fused/winograd_1d.h"

bool plan_winograd_1d(const Window *window, Winograd1d *plan) {
    enum { MOST_TAPS = 1 << 12, MOST_KERNEL_ROWS = 64, LARGEST_STEP = 1 << 16 };
    int axis = window->kernel.at[2] > 1 ? 2 : 1;
    Winograd1d p = {axis, window->kernel.at[axis], window->strides.at[axis], window->dilations.at[axis]};
    p.kernel_rows = dims_product(window->kernel) / p.taps;
    if (p.taps <= p.phases || p.taps > MOST_TAPS || p.kernel_rows > MOST_KERNEL_ROWS || p.dilation > LARGEST_STEP ||
        window->size.at[axis] == 0)
        return false;
    int64_t longest = ceil_div(p.taps, p.phases);
    p.outputs = POINTS_1D + 1 - MIN(longest, SEGMENT_TAPS + 1);
    p.segments = ceil_div(longest - 1, SEGMENT_TAPS);
    bool reaches_infinity = longest - (p.segments - 1) * SEGMENT_TAPS + p.outputs - 1 == POINTS_1D;
    p.full_phases = reaches_infinity ? (p.taps - 1) % p.phases + 1 : 0;
    p.lines = MIN(p.dilation, window->size.at[axis]);
    p.line_tiles = ceil_div(window->size.at[axis], p.dilation * p.outputs);
    *plan = p;
    return true;
}

// In cycles, with vectors of eight.
double winograd_1d_gain(const Window *window, int64_t images, int64_t channels, int64_t columns) {
    enum { INPUT_CYCLES = 16, OUTPUT_CYCLES = 40, TILE_CYCLES = 30, WEIGHT_CYCLES = 3, FIXED_CYCLES = 3000 };
    Winograd1d p;
    if (!plan_winograd_1d(window, &p))
        return 0;
    double pixels = (double)images * (double)dims_product(window->size);
    double tiles = pixels / (double)window->size.at[p.axis] * (double)(p.lines * p.line_tiles);
    double vectors = (double)ceil_div(columns, 8), weights = (double)(p.kernel_rows * channels) * vectors;
    double products = weights * (double)(FINITE_POINTS * p.segments * p.phases + p.full_phases);
    double inputs = (double)(p.kernel_rows * p.phases * ceil_div(channels, 8));
    double cycles = tiles * (products / 2 + inputs * INPUT_CYCLES + vectors * OUTPUT_CYCLES + TILE_CYCLES) +
                    products * WEIGHT_CYCLES + FIXED_CYCLES;
    return pixels * weights * (double)p.taps / 2 / cycles;
}
