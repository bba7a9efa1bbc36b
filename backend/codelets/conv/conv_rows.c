// A few filters over an image of one channel, as a blur, an edge detector or a sound's filter is. Neither the channels
// nor the filters fill a vector, so vectors run along the rows, and a row's taps are added into a run of sums.
#include "backend/codelets/codelets.h"
#include "backend/codelets/elementwise/plane_copy.h"
#include "backend/codelets/matmul/multiply.h"
#include "backend/codelets/taps.h"

enum { RUN = 512, MOST_COLUMNS = 4, MOST_STEP = 2, VECTORS = 4 };

typedef struct {
    int64_t runs[4]; // N, D, H, and the runs in a row
    Activation activation;
    int64_t step;      // between windows, in floats
    int64_t reach;     // of a window, in steps
    int64_t count;     // of a row's weights
    int32_t offsets[]; // of what each of them meets, in the phases
} ConvRowsState;

typedef struct {
    float sums[MOST_COLUMNS][RUN], gathered[RUN];
    int64_t first, count; // the run's pixels within their row
    float phases[]; // [step][RUN + reach]: a row of the image with its padding, dealt so that windows are adjacent
} Run;

static void deal_row(const PreparedKernel *prepared, Run *run, const float *row) {
    const ConvRowsState *s = prepared->state;
    const View *x = prepared->kernel->operands;
    int64_t pad = ((const PackedConvAttrs *)prepared->kernel->op.attrs)->window.pads_begin.at[2] * x->strides[3];
    int64_t floats = (x->type.dims[3] - 1) * x->strides[3] + x->type.dims[4];
    int64_t length = round_up(run->count, VECTORS * LANES) + s->reach;
    for (int64_t phase = 0; phase < s->step; phase++) {
        float *to = run->phases + phase * (RUN + s->reach);
        int64_t start = run->first * s->step + phase - pad;
        int64_t begin = MIN(ceil_div(MAX(-start, 0), s->step), length);
        int64_t end = CLAMP(ceil_div(MAX(floats - start, 0), s->step), begin, length);
        memset(to, 0, begin * sizeof *to);
        if (begin < end)
            pack_plane((char *)(to + begin), (const char *)(row + start + begin * s->step), 4, 1, end - begin, 0,
                       4 * s->step);
        memset(to + end, 0, (length - end) * sizeof *to);
    }
}

// `weights` are those of the row's first tap.
static void take_row(const PreparedKernel *prepared, Run *run, const float *weights) {
    const ConvRowsState *s = prepared->state;
    int64_t columns = ((const PackedConvAttrs *)prepared->kernel->op.attrs)->columns;
    int64_t weight_step = prepared->kernel->operands[1].strides[2];
    for (int64_t column = 0; column < columns; column++)
        for (int64_t first = 0; first < run->count; first += VECTORS * LANES) {
            Vec sums[VECTORS];
            UNROLL for (int v = 0; v < VECTORS; v++) sums[v] = load(run->sums[column] + first + v * LANES);
            for (int64_t k = 0; k < s->count; k++) {
                const float *x = run->phases + first + s->offsets[k];
                Vec weight = splat(weights[k * weight_step + column]);
                UNROLL for (int v = 0; v < VECTORS; v++) sums[v] = mul_add(load(x + v * LANES), weight, sums[v]);
            }
            UNROLL for (int v = 0; v < VECTORS; v++) store(run->sums[column] + first + v * LANES, sums[v]);
        }
}

static void finish_run(const PreparedKernel *prepared, Run *run, char *const *operands, const int64_t *pixel) {
    const Activation *activation = &((const ConvRowsState *)prepared->state)->activation;
    const PackedConvAttrs *attrs = prepared->kernel->op.attrs;
    const View *y = kernel_result(prepared->kernel), *residual = y - 1;
    int out = prepared->kernel->op.input_count;
    for (int64_t column = 0; column < attrs->columns; column++) {
        float *sums = run->sums[column];
        if (attrs->epilogue.residual) {
            pack_plane((char *)run->gathered, operands[out - 1] + 4 * (pixel_offset(residual, pixel) + column), 4, 1,
                       run->count, 0, 4 * residual->strides[3]);
            for (int64_t i = 0; i < run->count; i += LANES)
                store(sums + i, load(sums + i) + load_some(run->gathered + i, run->count - i));
        }
        for (int64_t i = 0; activation->clamps && i < run->count; i += LANES)
            store(sums + i, clamped(activation, load_some(sums + i, run->count - i)));
        activate_row(activation, sums, run->count);
    }
    copy_plane(&(Plane){4, run->count, attrs->columns, 4 * y->strides[3], 4, 4, sizeof *run->sums},
               operands[out] + 4 * pixel_offset(y, pixel), (const char *)run->sums);
}

static void convolve_run(const PreparedKernel *prepared, Run *run, char *const *operands, const int64_t *pixel) {
    const PackedConvAttrs *attrs = prepared->kernel->op.attrs;
    const View *x = prepared->kernel->operands;
    const int64_t *kernel = attrs->window.kernel.at;
    for (int64_t column = 0; column < attrs->columns; column++) {
        Vec bias = splat(attrs->epilogue.bias ? ((const float *)operands[2])[column] : 0);
        for (int64_t i = 0; i < round_up(run->count, VECTORS * LANES); i += LANES)
            store(run->sums[column] + i, bias);
    }
    Meetings depths = meetings_of_window(&attrs->window, 0, pixel[1], x->type.dims[1]);
    Meetings heights = meetings_of_window(&attrs->window, 1, pixel[2], x->type.dims[2]);
    for (int64_t d = 0; d < depths.count; d++)
        for (int64_t h = 0; h < heights.count; h++) {
            int64_t row[] = {pixel[0], depths.position + d * depths.position_step,
                             heights.position + h * heights.position_step, 0};
            int64_t first_tap = ((depths.tap + d) * kernel[1] + heights.tap + h) * kernel[2];
            deal_row(prepared, run, (const float *)operands[0] + pixel_offset(x, row));
            take_row(prepared, run, (const float *)operands[1] + first_tap * x->type.dims[4] * x[1].strides[2]);
        }
    finish_run(prepared, run, operands, pixel);
}

static void run_conv_rows(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const ConvRowsState *s = prepared->state;
    Run *run = worker->scratch;
    Range range = range_of_part(s->runs[0] * s->runs[1] * s->runs[2] * s->runs[3], prepared->parts, part);
    int64_t index[4];
    index_of(range.begin, s->runs, 4, index);
    for (int64_t i = range.begin; i < range.end; i++, next_pixel(s->runs, index)) {
        run->first = index[3] * RUN;
        run->count = MIN(RUN, kernel_result(prepared->kernel)->type.dims[3] - run->first);
        convolve_run(prepared, run, operands, (int64_t[]){index[0], index[1], index[2], run->first});
    }
}

// The lowering may have made channels of a window's width, in pixels that overlap; so it is the step between windows
// that shows a narrow image. The image's size does not count, so that a band sums as the whole does.
static bool prepare_conv_rows(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const PackedConvAttrs *attrs = kernel->op.attrs;
    const View *x = &kernel->operands[0], *y = kernel_result(kernel);
    const Window *window = &attrs->window;
    int64_t width = window->kernel.at[2], taps = dims_product(window->kernel);
    if (attrs->columns > MOST_COLUMNS || attrs->winograd || attrs->layout.format || attrs->epilogue.corrections ||
        x[1].type.dims[0] != 1 || !operands_are_floats(kernel, true) || taps > MAX_TAPS || type_count(&x->type) == 0 ||
        width * x->type.dims[4] < 2 || x->strides[3] < 1 || x->strides[3] > MOST_STEP / window->strides.at[2])
        return false;
    int64_t channels = x->type.dims[4], count = width * channels, step = x->strides[3] * window->strides.at[2];
    int64_t tap_step = window->dilations.at[2] * x->strides[3], reach = ((width - 1) * tap_step + channels) / step;
    // Padding would overlap the image, if pixels overlap each other.
    bool is_unpadded = width == 1 && window->pads_begin.at[2] <= 0 &&
                       (y->type.dims[3] - 1) * window->strides.at[2] - window->pads_begin.at[2] < x->type.dims[3];
    if (count > MAX_TAPS || reach > RUN + count || (channels > x->strides[3] && !is_unpadded))
        return false;
    ConvRowsState *s = prepared->state = g_malloc(sizeof *s + count * sizeof *s->offsets);
    *s = (ConvRowsState){{y->type.dims[0], y->type.dims[1], y->type.dims[2], ceil_div(y->type.dims[3], RUN)},
                         activation_of(&attrs->epilogue),
                         step,
                         reach,
                         count};
    for (int64_t k = 0; k < count; k++) {
        int64_t at = k / channels * tap_step + k % channels;
        s->offsets[k] = (int32_t)(at % step * (RUN + reach) + at / step);
    }
    prepared->parts = parts_for(s->runs[0] * s->runs[1] * s->runs[2] * s->runs[3],
                                (double)type_count(&y->type) * (double)taps * (double)channels / 8, threads);
    prepared->scratch_bytes = sizeof(Run) + step * (RUN + reach) * sizeof(float);
    prepared->run = run_conv_rows;
    return true;
}

const Codelet ISA(conv_rows_codelet) = {"conv_rows", &direct_conv_primitive, prepare_conv_rows};
