// A few filters over an image of one channel, as a blur, an edge detector or a sound's filter is. Neither the channels
// nor the filters fill a vector, so vectors run along the rows, and each tap is added into a run of sums.
#include "backend/codelets/codelets.h"
#include "backend/codelets/elementwise/plane_copy.h"
#include "backend/codelets/matmul/multiply.h"
#include "backend/codelets/taps.h"

enum { RUN = 512, MOST_COLUMNS = 4, MOST_STEP = 2 };

typedef struct {
    int64_t runs[4]; // N, D, H, and the runs in a row
    Activation activation;
    Meetings columns[]; // of each tap along the width
} ConvRowsState;

typedef struct {
    float sums[MOST_COLUMNS][RUN], gathered[RUN];
    int64_t first, count; // the run's pixels within their row
} Run;

INLINE void add_multiple(float *sums, const float *x, float weight, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store(sums + i, mul_add(load(x + i), splat(weight), load(sums + i)));
    if (i < count)
        store_some(sums + i, mul_add(load_some(x + i, count - i), splat(weight), load_some(sums + i, count - i)),
                   count - i);
}

// `weights` are those of the row's first tap.
static void take_row(const PreparedKernel *prepared, Run *run, const float *row, const float *weights) {
    const ConvRowsState *s = prepared->state;
    const PackedConvAttrs *attrs = prepared->kernel->op.attrs;
    const View *x = prepared->kernel->operands;
    int64_t channels = x->type.dims[4], weight_step = x[1].strides[2];
    for (int64_t tap = 0; tap < attrs->window.kernel.at[2]; tap++, weights += channels * weight_step) {
        const Meetings *m = &s->columns[tap];
        int64_t begin = MAX(m->window, run->first), pixels = MIN(m->window + m->count, run->first + run->count) - begin;
        int64_t step = m->position_step * x->strides[3];
        for (int64_t c = 0; pixels > 0 && c < channels; c++) {
            const float *from = row + m->position * x->strides[3] + (begin - m->window) * step + c;
            if (step > 1) {
                pack_plane((char *)run->gathered, (const char *)from, 4, 1, pixels, 0, 4 * step);
                from = run->gathered;
            }
            for (int64_t column = 0; column < attrs->columns; column++)
                add_multiple(run->sums[column] + (begin - run->first), from, weights[c * weight_step + column], pixels);
        }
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
            add_multiple(sums, run->gathered, 1, run->count);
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
        for (int64_t i = 0; i < run->count; i += LANES)
            store(run->sums[column] + i, bias);
    }
    Meetings depths = meetings_of_window(&attrs->window, 0, pixel[1], x->type.dims[1]);
    Meetings heights = meetings_of_window(&attrs->window, 1, pixel[2], x->type.dims[2]);
    for (int64_t d = 0; d < depths.count; d++)
        for (int64_t h = 0; h < heights.count; h++) {
            int64_t row[] = {pixel[0], depths.position + d * depths.position_step,
                             heights.position + h * heights.position_step, 0};
            int64_t first_tap = ((depths.tap + d) * kernel[1] + heights.tap + h) * kernel[2];
            take_row(prepared, run, (const float *)operands[0] + pixel_offset(x, row),
                     (const float *)operands[1] + first_tap * x->type.dims[4] * x[1].strides[2]);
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
    int64_t width = attrs->window.kernel.at[2], taps = dims_product(attrs->window.kernel);
    if (attrs->columns > MOST_COLUMNS || attrs->winograd || attrs->layout.format || attrs->epilogue.corrections ||
        x[1].type.dims[0] != 1 || !operands_are_floats(kernel, true) || taps > MAX_TAPS || type_count(&x->type) == 0 ||
        width * x->type.dims[4] < 2 || x->strides[3] < 1 || x->strides[3] > MOST_STEP / attrs->window.strides.at[2])
        return false;
    ConvRowsState *s = prepared->state = g_malloc(sizeof *s + width * sizeof(Meetings));
    *s = (ConvRowsState){{y->type.dims[0], y->type.dims[1], y->type.dims[2], ceil_div(y->type.dims[3], RUN)},
                         activation_of(&attrs->epilogue)};
    for (int64_t tap = 0; tap < width; tap++)
        s->columns[tap] = meetings_of_tap(&attrs->window, 2, tap, x->type.dims[3], y->type.dims[3]);
    prepared->parts = parts_for(s->runs[0] * s->runs[1] * s->runs[2] * s->runs[3],
                                (double)type_count(&y->type) * (double)taps * (double)x->type.dims[4] / 4, threads);
    prepared->scratch_bytes = sizeof(Run);
    prepared->run = run_conv_rows;
    return true;
}

const Codelet ISA(conv_rows_codelet) = {"conv_rows", &direct_conv_primitive, prepare_conv_rows};
