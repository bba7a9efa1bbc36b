// Depthwise convolution, a vector of channels at a time. For the common kernel widths and strides, a run of
// neighbouring outputs is summed together, so that each input is loaded once for all the windows that it falls in.
#include "backend/codelets/codelets.h"
#include "backend/codelets/matmul/multiply.h"
#include "backend/codelets/taps.h"

enum { LONG_RUN = 7, SHORT_RUN = 4, MAX_KERNEL_ROWS = 64 };

// One row of the output, and the rows of the image that it reads.
typedef struct {
    const float *inputs[MAX_KERNEL_ROWS], *weights[MAX_KERNEL_ROWS];
    int count;
    int64_t channels, width, pad, x_step, w_step, y_step;
    const float *bias;
    float *y;
    Activation activation;
} Row;

// Only the first and last kernel_width / 2 columns that a run reads may be outside the image.
INLINE void sum_run(const Row *row, int64_t first, int run, int kernel_width, int stride) {
    int span = (run - 1) * stride + kernel_width, reach = kernel_width / 2;
    int64_t left = first * stride - row->pad, x_step = row->x_step, y_step = row->y_step, w_step = row->w_step;
    int64_t begin = -left, end = row->width - left;
    const Activation activation = row->activation;
    for (int64_t next = 0; next < row->channels; next += LANES) {
        int64_t c = MIN(next, row->channels - LANES); // a last vector overlaps the one before
        Vec sums[LONG_RUN], weights[LONG_RUN];
        UNROLL for (int i = 0; i < run; i++) sums[i] = row->bias ? load(row->bias + c) : splat(0);
        for (int r = 0; r < row->count; r++) {
            UNROLL for (int k = 0; k < kernel_width; k++) weights[k] = load(row->weights[r] + k * w_step + c);
            const float *x = row->inputs[r] + left * x_step + c;
            UNROLL for (int j = 0; j < span; j++, x += x_step) {
                if ((j < reach && j < begin) || (j >= span - reach && j >= end))
                    continue;
                Vec value = load(x);
                UNROLL for (int i = 0; i < run; i++) if (j >= i * stride && j < i * stride + kernel_width) sums[i] =
                    mul_add(value, weights[j - i * stride], sums[i]);
            }
        }
        float *y = row->y + first * y_step + c;
        UNROLL for (int i = 0; i < run; i++, y += y_step) store(y, clamped(&activation, sums[i]));
    }
}

// A last run that does not fit overlaps the one before it.
INLINE void sum_row(const Row *row, int64_t outputs, int kernel_width, int stride) {
    for (int64_t i = 0; i < outputs;)
        if (outputs - i > SHORT_RUN && outputs >= LONG_RUN) {
            sum_run(row, MIN(i, outputs - LONG_RUN), LONG_RUN, kernel_width, stride);
            i += LONG_RUN;
        } else {
            sum_run(row, MIN(i, outputs - SHORT_RUN), SHORT_RUN, kernel_width, stride);
            i += SHORT_RUN;
        }
}

typedef void RowFunction(const Row *row, int64_t outputs);

#define DEFINE_ROW(width, stride)                                             \
    static void sum_row_##width##_##stride(const Row *row, int64_t outputs) { \
        sum_row(row, outputs, width, stride);                                 \
    }
DEFINE_ROW(3, 1)
DEFINE_ROW(3, 2)
DEFINE_ROW(5, 1)
DEFINE_ROW(5, 2)
DEFINE_ROW(7, 1)

typedef struct {
    const Taps *taps;
    RowFunction *sum_row; // NULL for a pixel at a time
    Activation activation;
} DepthwiseState;

static void run_rows(const PreparedKernel *prepared, char *const *operands, int part, G_GNUC_UNUSED Worker *worker) {
    const DepthwiseState *state = prepared->state;
    const Taps *t = state->taps;
    const View *y = kernel_result(prepared->kernel);
    Row row;
    row.channels = y->type.dims[4], row.width = t->image[2], row.pad = t->pads[2], row.activation = state->activation;
    row.x_step = t->image_strides[3], row.w_step = prepared->kernel->operands[1].strides[0], row.y_step = y->strides[3];
    row.bias = prepared->kernel->op.input_count > 2 ? (const float *)operands[2] : NULL;
    Range range = range_of_part(t->pixels[0] * t->pixels[1] * t->pixels[2], prepared->parts, part);
    int64_t pixel[4] = {0};
    index_of(range.begin, t->pixels, 3, pixel);
    for (int64_t i = range.begin; i < range.end; i++, index_next(pixel, t->pixels, 3)) {
        row.count = 0;
        for (int64_t kd = 0, d = pixel[1] * t->strides[0] - t->pads[0]; kd < t->kernel[0]; kd++, d += t->dilations[0])
            for (int64_t kh = 0, h = pixel[2] * t->strides[1] - t->pads[1]; kh < t->kernel[1];
                 kh++, h += t->dilations[1])
                if (d >= 0 && d < t->image[0] && h >= 0 && h < t->image[1]) {
                    row.inputs[row.count] = (const float *)operands[0] + pixel[0] * t->image_strides[0] +
                                            d * t->image_strides[1] + h * t->image_strides[2];
                    row.weights[row.count++] =
                        (const float *)operands[1] + (kd * t->kernel[1] + kh) * t->kernel[2] * row.w_step;
                }
        row.y = (float *)operands[prepared->kernel->op.input_count] + pixel_offset(y, pixel);
        state->sum_row(&row, t->pixels[3]);
        activate_rows(&row.activation, row.y, t->pixels[3], row.channels, row.y_step);
    }
}

// The taps of one pixel that lie inside the image.
typedef struct {
    const float **inputs, **weights;
    int64_t count;
    const float *bias, *residual;
    float *y;
} Pixel;

INLINE void sum_pixel(const Pixel *p, const Activation *activation, int64_t c, int vectors, int64_t lanes) {
    Vec sums[4];
    UNROLL for (int v = 0; v < vectors; v++) {
        sums[v] = p->bias ? load_some(p->bias + c + v * LANES, lanes) : splat(0);
        if (p->residual)
            sums[v] += load_some(p->residual + c + v * LANES, lanes);
    }
    for (int64_t i = 0; i < p->count; i++)
        UNROLL for (int v = 0; v < vectors; v++) sums[v] = mul_add(
            load_some(p->inputs[i] + c + v * LANES, lanes), load_some(p->weights[i] + c + v * LANES, lanes), sums[v]);
    UNROLL for (int v = 0; v < vectors; v++) store_some(p->y + c + v * LANES, clamped(activation, sums[v]), lanes);
}

static void run_pixels(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const DepthwiseState *state = prepared->state;
    const Epilogue *epilogue = &((const PackedConvAttrs *)prepared->kernel->op.attrs)->epilogue;
    const Taps *t = state->taps;
    const View *y = kernel_result(prepared->kernel);
    int out = prepared->kernel->op.input_count;
    int64_t channels = y->type.dims[4], w_step = prepared->kernel->operands[1].strides[0], at[4];
    Pixel p = {worker->scratch, (const float **)worker->scratch + t->count,
               .bias = epilogue->bias ? (const float *)operands[2] : NULL};
    Range range = range_of_part(type_count(&y->type) / channels, prepared->parts, part);
    index_of(range.begin, t->pixels, 4, at);
    for (int64_t i = range.begin; i < range.end; i++, next_pixel(t->pixels, at)) {
        taps_at(t, at, (const float *)operands[0], NULL, p.inputs);
        p.count = 0;
        for (int64_t tap = 0; tap < t->count; tap++)
            if (p.inputs[tap]) {
                p.weights[p.count] = (const float *)operands[1] + tap * w_step;
                p.inputs[p.count++] = p.inputs[tap];
            }
        p.y = (float *)operands[out] + pixel_offset(y, at);
        p.residual = epilogue->residual ? (const float *)operands[out - 1] + pixel_offset(y - 1, at) : NULL;
        int64_t c = 0;
        for (; c + 4 * LANES <= channels; c += 4 * LANES)
            sum_pixel(&p, &state->activation, c, 4, LANES);
        for (; c < channels; c += LANES)
            sum_pixel(&p, &state->activation, c, 1, channels - c);
        activate_row(&state->activation, p.y, channels);
    }
}

static RowFunction *find_row_function(const Taps *t, const PackedConvAttrs *attrs) {
    static RowFunction *const functions[8][3] = {
        [3] = {NULL, sum_row_3_1, sum_row_3_2}, [5] = {NULL, sum_row_5_1, sum_row_5_2}, [7] = {NULL, sum_row_7_1}};
    int64_t width = t->kernel[2], overhang = (t->pixels[3] - 1) * t->strides[2] - t->pads[2] + width - t->image[2];
    bool fits = width < 8 && t->strides[2] < 3 && t->dilations[2] == 1 && t->pixels[3] >= SHORT_RUN &&
                t->pads[2] <= width / 2 && overhang <= width / 2 && t->count / width <= MAX_KERNEL_ROWS &&
                attrs->columns >= LANES && !attrs->epilogue.residual;
    return fits ? functions[width][t->strides[2]] : NULL;
}

static bool prepare_depthwise(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const PackedConvAttrs *attrs = kernel->op.attrs;
    const Taps *taps;
    DepthwiseState *state = operands_are_floats(kernel, true)
                                ? state_with_taps(sizeof *state, &attrs->window, &kernel->operands[0], &taps)
                                : NULL;
    if (!state)
        return false;
    *state = (DepthwiseState){taps, find_row_function(taps, attrs), activation_of(&attrs->epilogue)};
    int64_t count = type_count(&kernel_result(kernel)->type), rows = count / attrs->columns / taps->pixels[3];
    if (rows < threads) // both ways sum in the same order
        state->sum_row = NULL;
    prepared->run = state->sum_row ? run_rows : run_pixels;
    prepared->parts =
        parts_for(state->sum_row ? rows : count / attrs->columns, (double)count * (double)taps->count / 8, threads);
    prepared->scratch_bytes = 2 * taps->count * sizeof(float *);
    prepared->state = state;
    return true;
}

const Codelet ISA(depthwise_codelet) = {"depthwise", &depthwise_conv_primitive, prepare_depthwise};
