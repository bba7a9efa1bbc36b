// What the two gemms that read narrow panels in place share. Each goes over its columns in strips of a few vectors,
// sums a few rows of a strip in registers, and then applies the epilogue.
#pragma once

#include "backend/codelets/matmul/multiply.h"

// One matrix of a kernel.
typedef struct {
    const WeightLayout *layout;
    BlockBytes bytes; // if it has codes
    int64_t depth, columns;
    const float *a, *bias, *residual;
    const char *panels;
    float *c;
    int64_t a_stride, panel_bytes, residual_stride, c_stride;
    Activation activation;
} NarrowGemm;

// All but the pointers.
INLINE NarrowGemm narrow_gemm_for(const Kernel *kernel) {
    const GemmAttrs *attrs = kernel->op.attrs;
    const View *a = kernel->operands, *y = kernel_result(kernel);
    return (NarrowGemm){.layout = &attrs->layout,
                        .bytes = has_codes(&attrs->layout) ? block_bytes(&attrs->layout) : (BlockBytes){0},
                        .depth = a->type.dims[2],
                        .columns = attrs->columns,
                        .a_stride = a->strides[1],
                        .panel_bytes = a[1].strides[1],
                        .residual_stride = y[-1].strides[1],
                        .c_stride = y->strides[1],
                        .activation = activation_of(&attrs->epilogue)};
}

INLINE void point_at_matrix(NarrowGemm *g, const Kernel *kernel, char *const *operands, int64_t batch) {
    const Epilogue *epilogue = &((const GemmAttrs *)kernel->op.attrs)->epilogue;
    const View *views = kernel->operands;
    int out = kernel->op.input_count;
    g->a = (const float *)operands[0] + batch * views[0].strides[0];
    g->panels = operands[1] + batch * views[1].strides[0];
    g->bias = epilogue->bias ? (const float *)operands[2] : NULL;
    g->residual = epilogue->residual ? (const float *)operands[out - 1] + batch * views[out - 1].strides[0] : NULL;
    g->c = (float *)operands[out] + batch * views[out].strides[0];
}

// The panel of vector `v` in the strip that starts at `column`. Past the last panel, it is that one again.
INLINE const char *panel_of_vector(const NarrowGemm *g, int64_t column, int v) {
    return g->panels + MIN(column + v * LANES, g->columns - 1) / PANEL * g->panel_bytes;
}

// Where that vector starts in its panel. A strip is whole panels, or a whole fraction of one.
INLINE int64_t lane_of_vector(int64_t column, int v, int vectors) {
    return vectors * LANES >= PANEL ? v * LANES % PANEL : column % PANEL + v * LANES;
}

// `sums` are [rows][vectors]. All of the epilogue but the activation's loop.
INLINE void store_sums(const NarrowGemm *g, const Vec *sums, int rows, int vectors, int64_t row, int64_t column) {
    UNROLL for (int v = 0; v < vectors; v++, column += LANES) {
        int64_t left = g->columns - column;
        if (left <= 0)
            return;
        Vec bias = g->bias ? load_some(g->bias + column, left) : splat(0);
        for (int r = 0; r < rows; r++) {
            Vec y = sums[r * vectors + v] + bias;
            if (g->residual)
                y += load_some(g->residual + (row + r) * g->residual_stride + column, left);
            store_some(g->c + (row + r) * g->c_stride + column, clamped(&g->activation, y), left);
        }
    }
}
