// Direct convolution: a matrix product whose rows are output pixels, read through a table with a pointer for each
// tap. Taps in the padding point at a row of zeros, so nothing is copied.
#include "backend/codelets/codelets.h"
#include "backend/codelets/grid.h"
#include "backend/codelets/matmul/multiply.h"
#include "backend/codelets/matmul/pairwise.h"
#include "backend/codelets/taps.h"

typedef struct {
    const Taps *taps;
    MatmulSplit split; // its batch is the groups
    Matmul product;
    int64_t block;                         // the most pixels in one product
    int64_t run;                           // how many consecutive pixels lie evenly spaced in y and the residual
    int64_t zeros_at, packing_at, room_at; // in the scratch, after the table
    bool padded;
} ConvState;

// The distance between consecutive pixels, if the trailing `axes` of N, D, H, W have one; otherwise false.
static bool pixel_stride(const View *view, int axes, int64_t *stride) {
    View pixels = {{DT_F32, axes}};
    memcpy(pixels.type.dims, view->type.dims + 4 - axes, axes * sizeof(int64_t));
    memcpy(pixels.strides, view->strides + 4 - axes, axes * sizeof(int64_t));
    bool even = view_reshape(&pixels, DIMS(type_count(&pixels.type)));
    *stride = pixels.strides[0];
    return even;
}

static void run_conv(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const ConvState *state = prepared->state;
    const PackedConvAttrs *attrs = prepared->kernel->op.attrs;
    const Epilogue *epilogue = &attrs->epilogue;
    const View *views = prepared->kernel->operands;
    const Taps *taps = state->taps;
    int out = prepared->kernel->op.input_count;
    MatmulPart mine = matmul_part(&state->split, part);
    Matmul p = state->product;
    const float **table = worker->scratch;
    float *zeros = (float *)((char *)worker->scratch + state->zeros_at);
    if (state->padded)
        memset(zeros, 0, views[0].type.dims[4] * sizeof(float));
    p.table = table;
    p.packing = (float *)((char *)worker->scratch + state->packing_at);
    p.columns = mine.columns.end - mine.columns.begin;
    if (p.pairwise_vectors)
        take_corrections(&p, operands[2 + epilogue->bias], state->split.columns, mine.columns.begin);
    int64_t block = MIN(rows_per_block(mine.rows.end - mine.rows.begin, p.columns, p.segments * p.depth), state->block);

    const float *image = (const float *)operands[0];
    int64_t pixel[4], weights = (mine.batch.end - mine.batch.begin) * p.columns;
    bool one_group = mine.batch.end - mine.batch.begin == 1;
    p.rereads_weights = one_group && MIN(block, state->run) < mine.rows.end - mine.rows.begin;
    index_of(mine.rows.begin, taps->pixels, 4, pixel);
    for (int64_t row = mine.rows.begin; row < mine.rows.end; row += p.rows) {
        p.table_stride = p.rows = MIN(MIN(block, mine.rows.end - row), state->run - row % state->run);
        int64_t y_at = pixel_offset(&views[out], pixel),
                residual_at = epilogue->residual ? pixel_offset(&views[out - 1], pixel) : 0;
        taps_of_pixels(taps, pixel, p.rows, image, zeros, table);
        p.cold = state->product.cold && (row == mine.rows.begin || !stays_cached(weights, p.segments * p.depth));
        p.upcoming = image + taps_origin(taps, pixel) + taps->offsets[taps->count - 1]; // only the last row is new
        p.upcoming_floats = p.rows * taps->strides[2] * taps->image_strides[3] / views[1].type.dims[0];
        for (int64_t group = mine.batch.begin; group < mine.batch.end; group++, p.upcoming += p.upcoming_floats) {
            int64_t column = group * state->split.columns + mine.columns.begin;
            p.table_offset = group * p.depth;
            int64_t first = group * views[1].strides[0] + mine.columns.begin / PANEL * views[1].strides[1];
            if (!one_group || row == mine.rows.begin)
                take_weights(&p, &attrs->layout, &views[1], operands[1] + first * dtype_size(views[1].type.dtype),
                             (char *)worker->scratch + state->room_at);
            p.bias = epilogue->bias ? (const float *)operands[2] + column : NULL;
            p.start = epilogue->residual ? (const float *)operands[out - 1] + residual_at + column : NULL;
            p.c = (float *)operands[out] + y_at + column;
            multiply(&p);
        }
    }
}

// `pairwise_vectors` is 0 for a plain product.
static bool prepare_matmul(const Kernel *kernel, int pairwise_vectors, int threads, PreparedKernel *prepared) {
    enum { TABLE_ENTRIES = 1 << 14 };
    const PackedConvAttrs *attrs = kernel->op.attrs;
    bool pairwise = pairwise_vectors > 0;
    if (pairwise && !can_go_pairwise(kernel, &attrs->epilogue))
        return false;
    const View *x = &kernel->operands[0], *w = &kernel->operands[1], *y = kernel_result(kernel);
    const Taps *taps;
    ConvState *state = has_float_rows(kernel, &attrs->layout) && !attrs->winograd
                           ? state_with_taps(sizeof *state, &attrs->window, x, &taps)
                           : NULL;
    if (!state)
        return false;
    int64_t groups = w->type.dims[0], pixels = type_count(&y->type) / attrs->columns;
    state->taps = taps;
    state->product = (Matmul){
        .segments = taps->count,
        .depth = x->type.dims[4] / groups,
        .b_stride = w->strides[2],
        .panel_stride = w->strides[1],
        .cold = has_dense_panels(w),
        .pairwise_vectors = pairwise_vectors,
        .activation = activation_of(&attrs->epilogue),
    };
    int axes = 4;
    while (!pixel_stride(y, axes, &state->product.c_stride) ||
           (attrs->epilogue.residual && !pixel_stride(y - 1, axes, &state->product.start_stride)))
        axes--;
    state->run = dims_product(dims_range(type_dims(&y->type), 4 - axes, 4));
    for (int axis = 0; axis < 3; axis++)
        state->padded |= taps->inner_begin[axis] > 0 || taps->inner_end[axis] < taps->pixels[axis + 1];
    state->block = MIN(CLAMP(TABLE_ENTRIES / taps->count, MICROTILE_ROWS, MOST_BLOCK_ROWS), pixels);
    state->zeros_at = round_up(state->block * taps->count * (int64_t)sizeof(float *), 64);
    state->split = (MatmulSplit){groups,
                                 pixels,
                                 attrs->columns / groups,
                                 MICROTILE_ROWS,
                                 pairwise ? 2 * PANEL : STRIP_COLUMNS,
                                 .shares_rows = true,
                                 .packs_rows = pairwise};
    prepared->parts = split_panels(&state->split, taps->count * state->product.depth, threads);
    state->packing_at = round_up(state->zeros_at + 4 * x->type.dims[4], 64);
    state->room_at = state->packing_at + 4 * (int64_t)(pairwise ? PAIRWISE_PACKING_FLOATS : PACKING_FLOATS);
    prepared->scratch_bytes = state->room_at + unpacking_bytes(&attrs->layout, &state->product);
    prepared->state = state;
    prepared->run = run_conv;
    return true;
}

static bool prepare_conv(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    return prepare_matmul(kernel, 0, threads, prepared);
}

static bool prepare_pairwise_conv(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    return prepare_matmul(kernel, 1, threads, prepared);
}

static bool prepare_wide_pairwise_conv(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    return prepare_matmul(kernel, WIDE_PAIRWISE_VECTORS, threads, prepared);
}

const Codelet ISA(pairwise_conv_codelet) = {"pairwise_direct_conv", &direct_conv_primitive, prepare_pairwise_conv};
const Codelet ISA(wide_pairwise_conv_codelet) = {"pairwise_direct_conv", &direct_conv_primitive,
                                                 prepare_wide_pairwise_conv};
const Codelet ISA(direct_conv_codelet) = {"direct_conv", &direct_conv_primitive, prepare_conv};
