// The gradient of a convolution's weights: for each tap, a product of y [M, pixels] with the pixels that the tap
// reads, which are gathered into a panel of input channels.
#include "backend/codelets/codelets.h"
#include "backend/codelets/matmul/multiply.h"
#include "backend/codelets/taps.h"

enum { PIXEL_CHUNK = 256, ROW_BLOCK = 128, WIDTH = STRIP_COLUMNS };

typedef struct {
    const Taps *taps;
    MatmulSplit split; // groups, output channels and input channels
    int64_t pixels, chunk, block;
} GradState;

// Writes sums [rows][taps][width, in rows of `row_width`] to the result, whose axes are (M, C, KD, KH, KW).
static void store_sums(const View *w, char *data, int64_t row, int64_t rows, int64_t column, int64_t width, float *sums,
                       int64_t row_width) {
    View to = *w;
    to.data = data + (row * w->strides[0] + column * w->strides[1]) * (int64_t)sizeof(float);
    Type stored = w->type;
    stored.dims[1] = row_width;
    View from = view_ordered(&stored, DIMS(0, 2, 3, 4, 1), sums);
    to.type.dims[0] = from.type.dims[0] = rows;
    to.type.dims[1] = from.type.dims[1] = width;
    copy_strided(&to, &from);
}

static void gather_panels(float *panels, const float *const *table, int64_t pixels, int64_t width) {
    for (int64_t i = 0; i < pixels; i++, panels += WIDTH) {
        const float *from = table[i];
        UNROLL for (int v = 0; v < WIDTH; v += LANES)
            store(panels + v, from && v < width ? load_some(from + v, width - v) : splat(0));
    }
}

// Sums [rows][taps][WIDTH] for the `width` channels at `image`.
static void sum_block(const GradState *state, const float *image, const float *y, int64_t y_stride, int64_t rows,
                      int64_t width, float *sums) {
    const Taps *taps = state->taps;
    float *panels = sums + state->block * taps->count * WIDTH;
    const float **table = (const float **)(panels + state->chunk * WIDTH);
    Matmul p = {.rows = rows,
                .columns = round_up(width, LANES),
                .segments = 1,
                .a_stride = y_stride,
                .b = panels,
                .b_stride = WIDTH,
                .panel_stride = PANEL};
    p.c_stride = p.start_stride = taps->count * WIDTH;
    int64_t pixel[4] = {0}, first = 0;
    do {
        p.depth = MIN(state->chunk, state->pixels - first);
        p.a = y + first;
        taps_of_pixels(taps, pixel, p.depth, image, NULL, table);
        for (int64_t tap = 0; tap < taps->count; tap++) {
            gather_panels(panels, table + tap * p.depth, p.depth, width);
            p.c = sums + tap * WIDTH;
            p.start = first ? p.c : NULL;
            multiply(&p);
        }
        first += state->chunk;
    } while (first < state->pixels);
}

static void run_weight_grad(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const GradState *state = prepared->state;
    int64_t y_stride = prepared->kernel->operands[1].strides[0];
    MatmulPart mine = matmul_part(&state->split, part);
    for (int64_t group = mine.batch.begin; group < mine.batch.end; group++)
        for (int64_t first = mine.rows.begin; first < mine.rows.end; first += state->block)
            for (int64_t column = mine.columns.begin; column < mine.columns.end; column += WIDTH) {
                int64_t row = group * state->split.rows + first, rows = MIN(state->block, mine.rows.end - first);
                int64_t width = MIN(WIDTH, mine.columns.end - column);
                const float *image = (const float *)operands[0] + group * state->split.columns + column;
                sum_block(state, image, (const float *)operands[1] + row * y_stride, y_stride, rows, width,
                          worker->scratch);
                store_sums(kernel_result(prepared->kernel), operands[2], row, rows, column, width, worker->scratch,
                           WIDTH);
            }
}

static GradState *new_state(const Kernel *kernel, int y_rank) {
    const View *x = &kernel->operands[0], *y = &kernel->operands[1];
    if (!operands_are_floats(kernel, false) || y->type.rank != y_rank || !is_contiguous(x, -1) || !is_contiguous(y, -1))
        return NULL;
    const Taps *taps;
    GradState *state = state_with_taps(sizeof *state, &((const WeightGradAttrs *)kernel->op.attrs)->window, x, &taps);
    if (state)
        *state = (GradState){taps, .pixels = taps->pixels[0] * taps->pixels[1] * taps->pixels[2] * taps->pixels[3]};
    return state;
}

static bool prepare_weight_grad(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    GradState *state = prepared->state = new_state(kernel, 2);
    if (!state)
        return false;
    const int64_t *dims = kernel_result(kernel)->type.dims;
    int64_t groups = ((const WeightGradAttrs *)kernel->op.attrs)->groups, taps = state->taps->count;
    state->chunk = CLAMP((1 << 16) / taps, 1, PIXEL_CHUNK);
    state->block = MIN(dims[0] / groups, CLAMP((1 << 12) / taps, MICROTILE_ROWS, ROW_BLOCK));
    // Gathering is paid once for each block of rows, so they are cut coarsely.
    int64_t row_grain = ceil_div(dims[1], WIDTH) * groups >= threads ? state->block : 2 * MICROTILE_ROWS;
    state->split = (MatmulSplit){groups, dims[0] / groups, dims[1], row_grain, WIDTH};
    prepared->parts = split_matmul(&state->split, state->pixels * taps, threads);
    prepared->scratch_bytes =
        (state->block * taps + state->chunk) * WIDTH * sizeof(float) + state->chunk * taps * sizeof(float *);
    prepared->run = run_weight_grad;
    return true;
}

// Depthwise, each channel is its own sum. Pixels are added in chunks, which keeps the rounding error small.
static void run_depthwise_grad(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const GradState *state = prepared->state;
    const Taps *taps = state->taps;
    const View *y = &prepared->kernel->operands[1], *w = kernel_result(prepared->kernel);
    int64_t channels = y->type.dims[4], floats = taps->count * PANEL;
    float *totals = worker->scratch, *sums = totals + floats;
    const float **inputs = (const float **)(sums + floats);
    Range range = range_of_part(ceil_div(channels, PANEL), prepared->parts, part);
    for (int64_t c = range.begin * PANEL; c < range.end * PANEL; c += PANEL) {
        int64_t pixel[4] = {0}, width = MIN(PANEL, channels - c);
        memset(totals, 0, 2 * floats * sizeof(float));
        for (int64_t i = 1; i <= state->pixels; i++, next_pixel(taps->pixels, pixel)) {
            taps_at(taps, pixel, (const float *)operands[0] + c, NULL, inputs);
            for (int64_t v = 0; v < width; v += LANES) {
                Vec grad = load_some((const float *)operands[1] + pixel_offset(y, pixel) + c + v, width - v);
                for (int64_t tap = 0; tap < taps->count; tap++)
                    if (inputs[tap])
                        store(sums + tap * PANEL + v,
                              mul_add(grad, load_some(inputs[tap] + v, width - v), load(sums + tap * PANEL + v)));
            }
            for (int64_t k = 0; (i % PIXEL_CHUNK == 0 || i == state->pixels) && k < floats; k += LANES) {
                store(totals + k, load(totals + k) + load(sums + k));
                store(sums + k, splat(0));
            }
        }
        View to = *w,
             from = view_ordered(&(Type){DT_F32, 5, {PANEL, 1, w->type.dims[2], w->type.dims[3], w->type.dims[4]}},
                                 DIMS(1, 2, 3, 4, 0), totals);
        to.data = operands[2] + c * w->strides[0] * (int64_t)sizeof(float);
        to.type.dims[0] = from.type.dims[0] = width;
        copy_strided(&to, &from);
    }
}

static bool prepare_depthwise_grad(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    GradState *state = prepared->state = new_state(kernel, 5);
    if (!state)
        return false;
    const Type *y = &kernel->operands[1].type;
    prepared->parts =
        parts_for(ceil_div(y->dims[4], PANEL), (double)type_count(y) * (double)state->taps->count / 4, threads);
    prepared->scratch_bytes = state->taps->count * (sizeof(float) * 2 * PANEL + sizeof(float *));
    prepared->run = run_depthwise_grad;
    return true;
}

const Codelet ISA(weight_grad_codelet) = {"weight_grad", &weight_grad_primitive, prepare_weight_grad};
const Codelet ISA(depthwise_grad_codelet) = {"depthwise_grad", &weight_grad_primitive, prepare_depthwise_grad};
