// Depthwise convolution, a vector of channels at a time, and a run of neighbouring outputs together. For the common
// kernel widths and strides, each input is loaded once for all the windows that it falls in.
#include "backend/codelets/codelets.h"
#include "backend/codelets/matmul/multiply.h"
#include "backend/codelets/taps.h"

enum { LONG_RUN = 7, SHORT_RUN = 4, MOST_ROWS = 4, LINE = 16 };

// One row of the output, and the rows of the image that it reads.
typedef struct {
    const float **inputs, **weights;
    int64_t count;
    const float *residual; // or NULL
    float *y;
} Row;

// A few rows go together, a cache line of channels at a time, so that the inputs that they share are still in the
// first-level cache however wide the image is.
typedef struct {
    Row rows[MOST_ROWS];
    int count;
    int64_t channels, width, pad, kernel_width, stride, dilation;
    int64_t x_step, w_step, y_step, residual_step;
    const float *bias; // or NULL
    Activation activation;
} Rows;

// What is known about a run at compile time. A kernel width of 0 stands for any window.
typedef struct {
    int length, kernel_width, stride;
} Run;

#define EACH_OUTPUT UNROLL for (int i = 0; i < run.length; i++)

// Only the first and last kernel_width / 2 columns that a run reads may be outside the image.
INLINE void add_shared_inputs(Run run, const Rows *b, const float *x, const float *w, int64_t left, Vec *sums) {
    int span = (run.length - 1) * run.stride + run.kernel_width, reach = run.kernel_width / 2;
    Vec weights[LONG_RUN];
    UNROLL for (int k = 0; k < run.kernel_width; k++) weights[k] = load(w + k * b->w_step);
    UNROLL for (int j = 0; j < span; j++, x += b->x_step) {
        if ((j < reach && j < -left) || (j >= span - reach && j >= b->width - left))
            continue;
        if (run.kernel_width > 3) // it reads more rows at once than the hardware follows, and has loads to spare
            __builtin_prefetch(x + 2 * LINE);
        Vec value = load(x);
        EACH_OUTPUT if (j >= i * run.stride && j < i * run.stride + run.kernel_width) sums[i] =
            accumulate(value, weights[j - i * run.stride], sums[i]);
    }
}

INLINE void add_taps(Run run, const Rows *b, const float *x, const float *w, int64_t left, int64_t lanes, Vec *sums) {
    int64_t next = b->stride * b->x_step, span = (run.length - 1) * b->stride;
    for (int64_t k = b->kernel_width; k > 0; k--, left += b->dilation, x += b->dilation * b->x_step, w += b->w_step) {
        Vec weight = load_some(w, lanes);
        if (left >= 0 && left + span < b->width)
            EACH_OUTPUT sums[i] = mul_add(load_some(x + i * next, lanes), weight, sums[i]);
        else
            EACH_OUTPUT if ((uint64_t)(left + i * b->stride) < (uint64_t)b->width) sums[i] =
                mul_add(load_some(x + i * next, lanes), weight, sums[i]);
    }
}

INLINE void sum_vector(Run run, const Rows *b, const Row *row, int64_t first, int64_t c, int64_t lanes) {
    int64_t left = first * (run.kernel_width ? run.stride : b->stride) - b->pad;
    Vec sums[LONG_RUN];
    EACH_OUTPUT sums[i] = b->bias ? load_some(b->bias + c, lanes) : splat(0);
    if (row->residual)
        EACH_OUTPUT sums[i] += load_some(row->residual + (first + i) * b->residual_step + c, lanes);
    for (int64_t r = 0; r < row->count; r++) {
        const float *x = row->inputs[r] + left * b->x_step + c, *w = row->weights[r] + c;
        if (run.kernel_width)
            add_shared_inputs(run, b, x, w, left, sums);
        else
            add_taps(run, b, x, w, left, lanes, sums);
    }
    float *y = row->y + first * b->y_step + c;
    int64_t y_step = b->y_step;
    if (b->activation.clamps)
        EACH_OUTPUT sums[i] = clamped(&b->activation, sums[i]);
    EACH_OUTPUT store_some(y + i * y_step, sums[i], lanes);
}

INLINE void sum_run(Run run, const Rows *b, int64_t first) {
    for (int64_t line = 0; line < b->channels; line += LINE)
        for (const Row *row = b->rows; row < b->rows + b->count; row++)
            for (int64_t c = line; c < MIN(line + LINE, b->channels); c += LANES)
                if (run.kernel_width) // a last vector overlaps the one before
                    sum_vector(run, b, row, first, MIN(c, b->channels - LANES), LANES);
                else if (c + LANES <= b->channels)
                    sum_vector(run, b, row, first, c, LANES);
                else
                    sum_vector(run, b, row, first, c, b->channels - c);
}

// A last run that does not fit overlaps the one before it.
INLINE void sum_common_rows(const Rows *b, Range outputs, int kernel_width, int stride) {
    for (int64_t i = outputs.begin; i < outputs.end;)
        if (outputs.end - i > SHORT_RUN && outputs.end - outputs.begin >= LONG_RUN) {
            sum_run((Run){LONG_RUN, kernel_width, stride}, b, MIN(i, outputs.end - LONG_RUN));
            i += LONG_RUN;
        } else {
            sum_run((Run){SHORT_RUN, kernel_width, stride}, b, MIN(i, outputs.end - SHORT_RUN));
            i += SHORT_RUN;
        }
}

// Nothing overlaps here, since the residual may be y.
static void sum_any_rows(const Rows *b, Range outputs) {
    int64_t i = outputs.begin;
    for (; i + LONG_RUN <= outputs.end; i += LONG_RUN)
        sum_run((Run){LONG_RUN}, b, i);
    for (; i + SHORT_RUN - 1 <= outputs.end; i += SHORT_RUN - 1)
        sum_run((Run){SHORT_RUN - 1}, b, i);
    for (; i < outputs.end; i++)
        sum_run((Run){1}, b, i);
}

typedef void RowsFunction(const Rows *b, Range outputs);

#define DEFINE_ROWS(width, stride)                                          \
    static void sum_rows_##width##_##stride(const Rows *b, Range outputs) { \
        sum_common_rows(b, outputs, width, stride);                         \
    }
DEFINE_ROWS(3, 1)
DEFINE_ROWS(3, 2)
DEFINE_ROWS(5, 1)
DEFINE_ROWS(5, 2)
DEFINE_ROWS(7, 1)

typedef struct {
    const Taps *taps;
    RowsFunction *sum_rows;
    Activation activation;
    int64_t pieces; // of each row, where rows are too few to share
    int64_t phases; // a dilated row is so many undilated ones, interleaved
} DepthwiseState;

// The row begins at `pixel` of the output, and at `column` of the image.
static void locate_row(const PreparedKernel *prepared, char *const *operands, const int64_t *pixel, int64_t column,
                       Row *row) {
    const Taps *t = ((const DepthwiseState *)prepared->state)->taps;
    const Kernel *kernel = prepared->kernel;
    const View *y = kernel_result(kernel);
    int out = kernel->op.input_count;
    row->count = 0;
    for (int64_t kd = 0, d = pixel[1] * t->strides[0] - t->pads[0]; kd < t->kernel[0]; kd++, d += t->dilations[0])
        for (int64_t kh = 0, h = pixel[2] * t->strides[1] - t->pads[1]; kh < t->kernel[1]; kh++, h += t->dilations[1])
            if (d >= 0 && d < t->image[0] && h >= 0 && h < t->image[1]) {
                row->inputs[row->count] = (const float *)operands[0] + pixel[0] * t->image_strides[0] +
                                          d * t->image_strides[1] + h * t->image_strides[2] +
                                          column * t->image_strides[3];
                row->weights[row->count++] = (const float *)operands[1] +
                                             (kd * t->kernel[1] + kh) * t->kernel[2] * kernel->operands[1].strides[0];
            }
    row->y = (float *)operands[out] + pixel_offset(y, pixel);
    row->residual = ((const PackedConvAttrs *)kernel->op.attrs)->epilogue.residual
                        ? (const float *)operands[out - 1] + pixel_offset(y - 1, pixel)
                        : NULL;
}

static void sum_phase(const PreparedKernel *prepared, char *const *operands, int part, int64_t phase, Worker *worker) {
    const DepthwiseState *state = prepared->state;
    const Taps *t = state->taps;
    const View *y = kernel_result(prepared->kernel);
    int64_t phases = state->phases, column = phases > 1 ? (phase + (phases - 1) * t->pads[2]) % phases : 0;
    Rows b;
    b.channels = y->type.dims[4], b.activation = state->activation;
    b.width = ceil_div(t->image[2] - column, phases), b.pad = (t->pads[2] + column - phase) / phases;
    b.kernel_width = t->kernel[2], b.stride = t->strides[2], b.dilation = t->dilations[2] / phases;
    b.x_step = t->image_strides[3] * phases, b.w_step = prepared->kernel->operands[1].strides[0];
    b.y_step = y->strides[3] * phases, b.residual_step = y[-1].strides[3] * phases;
    b.bias = ((const PackedConvAttrs *)prepared->kernel->op.attrs)->epilogue.bias ? (const float *)operands[2] : NULL;
    Range rows = range_of_part(t->pixels[0] * t->pixels[1] * t->pixels[2], prepared->parts / state->pieces,
                               part / state->pieces);
    Range outputs = range_of_part(ceil_div(t->pixels[3] - phase, phases), state->pieces, part % state->pieces);
    int64_t pixel[4] = {[3] = phase}, kernel_rows = t->kernel[0] * t->kernel[1];
    index_of(rows.begin, t->pixels, 3, pixel);
    for (int64_t left = rows.end - rows.begin; left > 0; left -= b.count) {
        b.count = (int)MIN(left, MOST_ROWS);
        for (Row *row = b.rows; row < b.rows + b.count; row++, index_next(pixel, t->pixels, 3)) {
            row->inputs = (const float **)worker->scratch + 2 * (row - b.rows) * kernel_rows;
            row->weights = row->inputs + kernel_rows;
            locate_row(prepared, operands, pixel, column, row);
        }
        (b.rows->residual == b.rows->y ? sum_any_rows : state->sum_rows)(&b, outputs);
        for (const Row *row = b.rows; row < b.rows + b.count; row++)
            activate_rows(&b.activation, row->y + outputs.begin * b.y_step, outputs.end - outputs.begin, b.channels,
                          b.y_step);
    }
}

static void run_depthwise(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    for (int64_t phase = 0; phase < ((const DepthwiseState *)prepared->state)->phases; phase++)
        sum_phase(prepared, operands, part, phase, worker);
}

// All of them sum in the same order.
static RowsFunction *find_rows_function(const Taps *t, const PackedConvAttrs *attrs) {
    static RowsFunction *const functions[8][3] = {
        [3] = {NULL, sum_rows_3_1, sum_rows_3_2}, [5] = {NULL, sum_rows_5_1, sum_rows_5_2}, [7] = {NULL, sum_rows_7_1}};
    int64_t width = t->kernel[2], stride = t->strides[2], dilation = t->dilations[2], reach = width / 2 * dilation;
    int64_t overhang = (t->pixels[3] - 1) * stride - t->pads[2] + (width - 1) * dilation + 1 - t->image[2];
    bool is_common = width < 8 && stride < 3 && (dilation == 1 || (stride == 1 && t->pads[2] >= 0)) &&
                     t->pixels[3] >= SHORT_RUN * dilation && t->image[2] >= dilation && t->pads[2] <= reach &&
                     overhang <= reach && attrs->columns >= LANES && functions[width][stride];
    return is_common ? functions[width][stride] : sum_any_rows;
}

static bool prepare_depthwise(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const PackedConvAttrs *attrs = kernel->op.attrs;
    const Taps *taps;
    DepthwiseState *state = operands_are_floats(kernel, true)
                                ? state_with_taps(sizeof *state, &attrs->window, &kernel->operands[0], &taps)
                                : NULL;
    if (!state)
        return false;
    RowsFunction *sum_rows = find_rows_function(taps, attrs);
    int64_t phases = sum_rows == sum_any_rows ? 1 : taps->dilations[2];
    int64_t rows = taps->pixels[0] * taps->pixels[1] * taps->pixels[2];
    int64_t most_pieces = MAX(taps->pixels[3] / phases / LONG_RUN, 1);
    double cycles = (double)type_count(&kernel_result(kernel)->type) * (double)taps->count / 8;
    int parts = parts_for(rows * most_pieces, cycles, threads);
    int64_t pieces = rows < threads ? CLAMP(parts / rows, 1, most_pieces) : 1;
    *state = (DepthwiseState){taps, sum_rows, activation_of(&attrs->epilogue), pieces, phases};
    prepared->run = run_depthwise;
    prepared->parts = (int)(pieces > 1 ? rows * pieces : parts_for(rows, cycles, threads));
    prepared->scratch_bytes = 2 * MOST_ROWS * taps->kernel[0] * taps->kernel[1] * sizeof(float *);
    prepared->state = state;
    return true;
}

const Codelet ISA(depthwise_codelet) = {"depthwise", &depthwise_conv_primitive, prepare_depthwise};
