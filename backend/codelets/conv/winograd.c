// Cuts Winograd's convolution into blocks of tiles, and finds where each tile's inputs and outputs lie.
#include "backend/codelets/conv/winograd.h"

#include "backend/codelets/codelets.h"
#include "backend/codelets/grid.h"
#include "backend/codelets/taps.h"

typedef struct {
    int64_t tiles[4];  // N, D, and how many tiles high and wide
    int64_t block;     // the most tiles at a time
    MatmulSplit split; // its rows are tiles
    Activation activation;
    void (*convolve)(const Block *block);
} WinogradState;

// `at` is as WinogradState.tiles. Inputs in the padding are read from `zeros`.
static void locate_tile(const Kernel *kernel, char *const *operands, const int64_t *at, const float *zeros,
                        WinogradTile *tile) {
    const PackedConvAttrs *attrs = kernel->op.attrs;
    const View *x = &kernel->operands[0], *y = kernel_result(kernel);
    const int64_t *pads = attrs->window.pads_begin.at, pixel[] = {at[0], at[1], 4 * at[2], 4 * at[3]};
    int out = kernel->op.input_count;
    tile->y = (float *)operands[out] + pixel_offset(y, pixel);
    tile->residual = attrs->epilogue.residual ? (const float *)operands[out - 1] + pixel_offset(y - 1, pixel) : NULL;
    tile->rows = (int)MIN(4, y->type.dims[2] - pixel[2]);
    tile->columns = (int)MIN(4, y->type.dims[3] - pixel[3]);
    int64_t d = at[1] - pads[0], left = pixel[3] - pads[2], step = x->strides[3];
    for (int64_t i = 0, h = pixel[2] - pads[1]; i < SIDE; i++, h++) {
        bool inside = d >= 0 && d < x->type.dims[1] && h >= 0 && h < x->type.dims[2];
        uint64_t width = inside ? x->type.dims[3] : 0;
        const float *row = (const float *)operands[0] + (inside ? pixel_offset(x, (int64_t[]){at[0], d, h, 0}) : 0);
        UNROLL for (int j = 0; j < SIDE; j++) tile->pixels[i * SIDE + j] =
            (uint64_t)(left + j) < width ? row + (left + j) * step : zeros;
    }
}

static void activate_tiles(const Block *b) {
    for (const WinogradTile *tile = b->tiles; tile < b->tiles + b->tile_count; tile++)
        for (int64_t i = 0; i < tile->rows; i++)
            activate_rows(&b->activation, tile->y + i * b->y_strides[0] + b->first_column, tile->columns,
                          b->end_column - b->first_column, b->y_strides[1]);
}

static void run_winograd(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const WinogradState *state = prepared->state;
    const View *x = &prepared->kernel->operands[0], *y = kernel_result(prepared->kernel);
    MatmulPart mine = matmul_part(&state->split, part);
    int64_t channels = x->type.dims[4], at[4];
    float *zeros = memset(worker->scratch, 0, channels * sizeof(float));
    WinogradTile tiles[MOST_TILES];
    Block block = {
        .tiles = tiles,
        .channels = channels,
        .ahead = (channels < 128 ? 8 : 4) * x->strides[3],
        .weights = (const float *)operands[1],
        .panel_stride = x[1].strides[1],
        .first_column = mine.columns.begin,
        .end_column = mine.columns.end,
        .bias =
            ((const PackedConvAttrs *)prepared->kernel->op.attrs)->epilogue.bias ? (const float *)operands[2] : NULL,
        .y_strides = {y->strides[2], y->strides[3]},
        .residual_strides = {y[-1].strides[2], y[-1].strides[3]},
        .activation = state->activation,
        .scratch = zeros + round_up(channels, PANEL),
    };
    const WeightLayout *layout = &((const PackedConvAttrs *)prepared->kernel->op.attrs)->layout;
    if (layout->format) {
        block.panel_stride = 9 * channels * PANEL;
        block.narrow = (NarrowPanels){layout, operands[1],   x[1].strides[1],
                                      0,      block.scratch, ceil_div(x[1].type.dims[2], 9 * channels)};
        block.scratch += 2 * block.panel_stride;
    }
    index_of(mine.rows.begin, state->tiles, 4, at);
    int64_t left = mine.rows.end - mine.rows.begin;
    for (int64_t blocks = ceil_div(left, state->block); left > 0; blocks--, left -= block.tile_count) {
        block.tile_count = MIN(round_up(ceil_div(left, blocks), TILE_GRAIN), left);
        for (int64_t i = 0; i < block.tile_count; i++, index_next(at, state->tiles, 4))
            locate_tile(prepared->kernel, operands, at, zeros, &tiles[i]);
        state->convolve(&block);
        if (block.activation.goes_on)
            activate_tiles(&block);
    }
}

// Cutting the tiles repeats the weights' transform, and cutting the channels repeats the inputs'.
static int split_winograd(WinogradState *state, int64_t tiles, int64_t channels, int64_t columns, int panels,
                          int threads) {
    enum { FEWEST_OWN_TILES = 24 };
    MatmulSplit *s = &state->split;
    *s = (MatmulSplit){1, tiles, columns, TILE_GRAIN, (int64_t)panels * PANEL, 1};
    int64_t blocks = ceil_div(tiles, state->block);
    bool by_tiles = tiles >= FEWEST_OWN_TILES * (int64_t)threads;
    s->row_parts = (int)(threads == 1 ? 1
                         : by_tiles   ? MIN(round_up(blocks, threads), 8 * threads)
                                      : MIN(blocks, threads));
    s->row_parts = (int)MIN(s->row_parts, ceil_div(tiles, TILE_GRAIN));
    s->column_parts = (int)CLAMP(threads / s->row_parts, 1, ceil_div(columns, s->column_grain));
    PartCost cost = {.fewest_rows = 9, .extra_columns = 20, .cycles = (double)channels * POINTS / LANES};
    return balance_grid(s, cost, threads);
}

static bool prepare_blocks(const Kernel *kernel, bool paired, int threads, PreparedKernel *prepared) {
    const PackedConvAttrs *attrs = kernel->op.attrs;
    const View *w = &kernel->operands[1], *y = kernel_result(kernel);
    if (!attrs->winograd || !has_float_rows(kernel, &attrs->layout) || !has_dense_panels(w))
        return false;
    WinogradState *state = g_new(WinogradState, 1);
    *state = (WinogradState){
        .tiles = {y->type.dims[0], y->type.dims[1], ceil_div(y->type.dims[2], 4), ceil_div(y->type.dims[3], 4)},
        .activation = activation_of(&attrs->epilogue),
        .convolve = convolve_block,
    };
#if LANES == 16
    if (paired)
        state->convolve = convolve_block_paired;
#endif
    int64_t tiles = state->tiles[0] * state->tiles[1] * state->tiles[2] * state->tiles[3];
    int64_t channels = kernel->operands[0].type.dims[4];
    state->block = MIN(round_up(tiles, TILE_GRAIN), tiles_per_block(channels, attrs->columns));
    prepared->parts = split_winograd(state, tiles, channels, attrs->columns, paired ? 2 : 1, threads);
    int64_t unpacked = attrs->layout.format ? 2 * (9 * channels * PANEL) : 0;
    prepared->scratch_bytes =
        (round_up(channels, PANEL) + unpacked + block_scratch_floats(state->block, channels)) * sizeof(float);
    prepared->state = state;
    prepared->run = run_winograd;
    return true;
}

static bool prepare_winograd(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    return prepare_blocks(kernel, LANES == PANEL, threads, prepared);
}

// For the cores that cross products, which load as fast as they multiply, and add at the same time.
static bool prepare_unpaired_winograd(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    return prepare_blocks(kernel, false, threads, prepared);
}

const Codelet ISA(unpaired_winograd_codelet) = {"winograd", &direct_conv_primitive, prepare_unpaired_winograd};
const Codelet ISA(winograd_codelet) = {"winograd", &direct_conv_primitive, prepare_winograd};
