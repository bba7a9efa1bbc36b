// A matmul or convolution whose running sums are rounded to f16, on operands that have been widened to f32. A product
// of two halves is exact in f32, so every instruction set gives the same sums.
#include "backend/fused/half_partials.h"

#include "backend/codelets/codelets.h"
#include "backend/codelets/matmul/multiply.h"

#include <math.h>

enum { VECTORS = PANEL / LANES, ROWS = VECTORS > 2 ? 2 : 4, RANK = 6, COLUMN_AXIS = 5 };

// Some positions of the output, by one panel of columns.
typedef struct {
    int64_t index[ROWS][MAX_RANK];
    Vec sums[ROWS][VECTORS];
    Vec overflowed[VECTORS]; // in each column, a finite sum that became infinite, or 0
} Block;

// Adding 2^13 times a number's power of two leaves it the 11 bits of a half. Below 2^-14, halves are evenly spaced.
INLINE Vec rounded_to_half(Vec x, Vec *overflowed) {
    Vec size = absolute(x), shift = at_least(splat(0x1p-14F), (Vec)((IVec)size & 0x7f800000)) * 0x1p13F;
    IVec too_large = size >= 65520;
    *overflowed = choose(too_large & (size < INFINITY), x, *overflowed);
    return with_sign_of(choose(too_large, splat(INFINITY), size + shift - shift), x);
}

INLINE void round_sums(Vec sums[ROWS][VECTORS], Block *block) {
    UNROLL for (int row = 0; row < ROWS; row++) {
        UNROLL for (int v = 0; v < VECTORS; v++) sums[row][v] = rounded_to_half(sums[row][v], &block->overflowed[v]);
    }
}

static void sum_block(const Kernel *kernel, const float *x, const float *panel, Block *block) {
    static const float zero;
    const HalfPartialsAttrs *attrs = kernel->op.attrs;
    const View *image = &kernel->operands[0];
    int64_t left_in_run = attrs->run;
    Vec sums[ROWS][VECTORS] = {0};
    FOR_EACH_INDEX (tap, attrs->window.kernel.at, 3) {
        const float *pixels[ROWS];
        int64_t steps[ROWS], offset; // in the padding, every channel is the one zero
        for (int row = 0; row < ROWS; row++) {
            bool inside = half_partials_tap(&attrs->window, image, block->index[row], tap, &offset);
            pixels[row] = inside ? x + offset : &zero;
            steps[row] = inside;
        }
        for (int64_t channel = 0; channel < image->type.dims[COLUMN_AXIS]; channel++) {
            UNROLL for (int row = 0; row < ROWS; row++) {
                Vec a = splat(pixels[row][channel * steps[row]]);
                UNROLL for (int64_t v = 0; v < VECTORS; v++) {
                    sums[row][v] = mul_add(a, load(panel + v * LANES), sums[row][v]);
                }
            }
            panel += kernel->operands[1].strides[2];
            if (--left_in_run == 0) {
                round_sums(sums, block);
                left_in_run = attrs->run;
            }
        }
    }
    round_sums(sums, block);
    memcpy(block->sums, sums, sizeof sums);
}

// Applies the epilogue to `count` columns, from `index` on, and stores them.
static void store_row(const PreparedKernel *prepared, char *const *operands, const int64_t *index, const Vec *sums,
                      int64_t count) {
    const Epilogue *epilogue = &((const HalfPartialsAttrs *)prepared->kernel->op.attrs)->epilogue;
    const View *views = prepared->kernel->operands;
    int out = prepared->kernel->op.input_count;
    float *y = (float *)operands[out] + view_offset(&views[out], index);
    for (int64_t at = 0; at < count; at += LANES) {
        Vec sum = sums[at / LANES];
        if (epilogue->bias)
            sum +=
                load_some((float *)operands[2] + index[1] * views[2].strides[0] + index[COLUMN_AXIS] + at, count - at);
        if (epilogue->residual)
            sum += load_some((float *)operands[out - 1] + view_offset(&views[out - 1], index) + at, count - at);
        store_some(y + at, clamped(prepared->state, sum), count - at);
    }
    activate_row(prepared->state, y, count);
}

static void run_half_partials(const PreparedKernel *prepared, char *const *operands, G_GNUC_UNUSED int part,
                              Worker *worker) {
    const Kernel *kernel = prepared->kernel;
    const View *w = &kernel->operands[1];
    Type positions = kernel_result(kernel)->type;
    int64_t groups = positions.dims[1], columns = positions.dims[COLUMN_AXIS];
    positions.dims[1] = positions.dims[COLUMN_AXIS] = 1;
    int64_t rows = type_count(&positions);
    for (int64_t first = 0; first < rows; first += ROWS) {
        Block block = {0};
        for (int row = 0; row < ROWS; row++) // the last is repeated to fill the block
            index_of(MIN(first + row, rows - 1), positions.dims, RANK, block.index[row]);
        FOR_EACH_INDEX (panel, ((int64_t[]){groups, ceil_div(columns, PANEL)}), 2) {
            int64_t count = MIN(PANEL, columns - panel[1] * PANEL);
            for (int row = 0; row < ROWS; row++) {
                block.index[row][1] = panel[0];
                block.index[row][COLUMN_AXIS] = panel[1] * PANEL;
            }
            memset(block.overflowed, 0, sizeof block.overflowed);
            sum_block(kernel, (float *)operands[0],
                      (float *)operands[1] + panel[0] * w->strides[0] + panel[1] * w->strides[1], &block);
            trap_overflow(worker, (float *)block.overflowed, count);
            for (int row = 0; row < MIN(ROWS, rows - first); row++)
                store_row(prepared, operands, block.index[row], block.sums[row], count);
        }
    }
}

static bool prepare_half_partials(const Kernel *kernel, G_GNUC_UNUSED int threads, PreparedKernel *prepared) {
    if (!operands_are_floats(kernel, true))
        return false;
    Activation activation = activation_of(&((const HalfPartialsAttrs *)kernel->op.attrs)->epilogue);
    prepared->state = g_memdup2(&activation, sizeof activation);
    prepared->run = run_half_partials;
    return true;
}

const Codelet ISA(half_partials_codelet) = {"half_partials", &half_partials_primitive, prepare_half_partials};
