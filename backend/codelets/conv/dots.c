// A convolution with so few output channels that they would leave most of a vector empty, as the last layer of a mask,
// a depth map or a waveform has. Vectors run along the input channels instead, and each output is a dot product.
#include "backend/codelets/codelets.h"
#include "backend/codelets/matmul/multiply.h"
#include "backend/codelets/taps.h"

enum { MOST_COLUMNS = 4, MOST_PIXELS = 8, BLOCK = 72, MOST_TAPS = 1 << 10 };

typedef struct {
    const Taps *taps;
    Activation activation;
    int64_t padded_channels;
} DotsState;

typedef struct {
    const float *const *table; // [taps][pixels]
    int64_t taps, pixels, channels;
    const float *weights; // [taps][vectors of channels][columns][LANES]
    float *sums;          // [pixels][columns]
} Block;

INLINE void add_vector(Vec sums[][MOST_COLUMNS], const float *const *x, int64_t c, int64_t lanes, const float *w,
                       int pixels, int columns) {
    Vec weights[MOST_COLUMNS];
    UNROLL for (int m = 0; m < columns; m++) weights[m] = load(w + m * LANES);
    UNROLL for (int p = 0; p < pixels; p++) {
        Vec value = load_some(x[p] + c, lanes);
        UNROLL for (int m = 0; m < columns; m++) sums[p][m] = accumulate(value, weights[m], sums[p][m]);
    }
}

INLINE void sum_pixels(const Block *b, int64_t first, int pixels, int columns) {
    Vec sums[MOST_PIXELS][MOST_COLUMNS];
    UNROLL for (int p = 0; p < pixels; p++) UNROLL for (int m = 0; m < columns; m++) sums[p][m] = splat(0);
    const float *w = b->weights;
    for (int64_t tap = 0; tap < b->taps; tap++) {
        const float *const *x = b->table + tap * b->pixels + first;
        int64_t c = 0;
        for (; c + LANES <= b->channels; c += LANES, w += columns * LANES)
            add_vector(sums, x, c, LANES, w, pixels, columns);
        if (c < b->channels) {
            add_vector(sums, x, c, b->channels - c, w, pixels, columns);
            w += columns * LANES;
        }
    }
    UNROLL for (int p = 0; p < pixels; p++) UNROLL for (int m = 0; m < columns; m++)
        b->sums[(first + p) * columns + m] = sum_of_lanes(sums[p][m]);
}

INLINE void sum_block(const Block *b, int pixels, int columns) {
    int64_t first = 0;
    for (; first + pixels <= b->pixels; first += pixels)
        sum_pixels(b, first, pixels, columns);
    for (; first < b->pixels; first++)
        sum_pixels(b, first, 1, columns);
}

static void transpose_weights(float *to, const float *panel, int64_t row_stride, const Block *b, int64_t columns) {
    for (int64_t tap = 0; tap < b->taps; tap++, panel += b->channels * row_stride)
        for (int64_t first = 0; first < b->channels; first += LANES)
            for (int64_t m = 0; m < columns; m++)
                for (int64_t c = first; c < first + LANES; c++)
                    *to++ = c < b->channels ? panel[c * row_stride + m] : 0;
}

// `pixel` is the block's first.
static void finish_block(const PreparedKernel *prepared, char *const *operands, const Block *b, const int64_t *pixel) {
    const Activation *activation = &((const DotsState *)prepared->state)->activation;
    const Epilogue *epilogue = &((const PackedConvAttrs *)prepared->kernel->op.attrs)->epilogue;
    const View *y = kernel_result(prepared->kernel);
    int out = prepared->kernel->op.input_count;
    int64_t columns = y->type.dims[4], count = b->pixels * columns, at[4];
    memcpy(at, pixel, sizeof at);
    for (float *sum = b->sums; sum < b->sums + count; next_pixel(y->type.dims, at))
        for (int64_t m = 0; m < columns; m++, sum++)
            *sum += (epilogue->bias ? ((const float *)operands[2])[m] : 0) +
                    (epilogue->residual ? ((const float *)operands[out - 1])[pixel_offset(y - 1, at) + m] : 0);
    for (int64_t i = 0; i < count; i += LANES)
        store_some(b->sums + i, clamped(activation, load_some(b->sums + i, count - i)), count - i);
    activate_row(activation, b->sums, count);
    memcpy(at, pixel, sizeof at);
    for (const float *sum = b->sums; sum < b->sums + count; sum += columns, next_pixel(y->type.dims, at))
        store_some((float *)operands[out] + pixel_offset(y, at), load(sum), columns);
}

static void run_dots(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const DotsState *state = prepared->state;
    const Taps *t = state->taps;
    const View *views = prepared->kernel->operands, *y = kernel_result(prepared->kernel);
    int64_t columns = y->type.dims[4], pixel[4], first[4];
    const float **table = worker->scratch;
    float *zeros = (float *)(table + BLOCK * t->count), *weights = zeros + state->padded_channels;
    float sums[BLOCK * MOST_COLUMNS + LANES] = {0};
    Block b = {table, t->count, 0, views[0].type.dims[4], weights, sums};
    memset(zeros, 0, b.channels * sizeof(float));
    transpose_weights(weights, (const float *)operands[1], views[1].strides[2], &b, columns);
    Range range = range_of_part(type_count(&y->type) / columns, prepared->parts, part);
    index_of(range.begin, t->pixels, 4, pixel);
    for (int64_t left = range.end - range.begin; left > 0; left -= b.pixels) {
        b.pixels = MIN(BLOCK, left);
        memcpy(first, pixel, sizeof first);
        taps_of_pixels(t, pixel, b.pixels, (const float *)operands[0], zeros, table);
        switch (columns) {
        case 1: sum_block(&b, MOST_PIXELS, 1); break;
        case 2: sum_block(&b, REGISTERS / 4, 2); break;
        case 3: sum_block(&b, REGISTERS / 4, 3); break;
        default: sum_block(&b, REGISTERS / 8, MOST_COLUMNS); break;
        }
        finish_block(prepared, operands, &b, first);
    }
}

static bool prepare_dots(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    enum { FINISHING = 24 }; // what an output costs besides, in multiply-adds
    const PackedConvAttrs *attrs = kernel->op.attrs;
    int64_t channels = kernel->operands[0].type.dims[4], count = dims_product(attrs->window.kernel);
    if (attrs->columns > MOST_COLUMNS || count > MOST_TAPS || attrs->winograd || attrs->layout.format ||
        attrs->epilogue.corrections || kernel->operands[1].type.dims[0] != 1 || !operands_are_floats(kernel, true))
        return false;
    int64_t vectors = ceil_div(channels, LANES),
            cost = attrs->columns * (count * ceil_div(channels, PANEL) + FINISHING);
    if (cost > count * channels)
        return false;
    const Taps *taps;
    DotsState *state = state_with_taps(sizeof *state, &attrs->window, &kernel->operands[0], &taps);
    *state = (DotsState){taps, activation_of(&attrs->epilogue), vectors * LANES};
    int64_t pixels = type_count(&kernel_result(kernel)->type) / attrs->columns;
    prepared->parts = parts_for(ceil_div(pixels, BLOCK), (double)pixels * (double)cost, threads);
    prepared->scratch_bytes =
        BLOCK * count * sizeof(float *) + (1 + count * attrs->columns) * state->padded_channels * sizeof(float);
    prepared->state = state;
    prepared->run = run_dots;
    return true;
}

const Codelet ISA(dots_codelet) = {"dots", &direct_conv_primitive, prepare_dots};
