// Products with so few columns that a microtile would mostly multiply padding. Each result is a dot product instead.
#include "backend/codelets/codelets.h"
#include "backend/codelets/elementwise/plane_copy.h"
#include "backend/codelets/matmul/multiply.h"

enum { ROWS = 4, BLOCK_ROWS = 64 };

INLINE void add_products(Vec *sums, const float *const *rows, const float *column, int64_t k, int64_t lanes) {
    Vec weights = load_some(column + k, lanes);
    UNROLL for (int r = 0; r < ROWS; r++) sums[r] = mul_add(load_some(rows[r] + k, lanes), weights, sums[r]);
}

// The last row stands in for those that are missing.
static void dot_rows(float *dots, const float *a, int64_t stride, int64_t count, const float *column, int64_t depth) {
    const float *rows[ROWS];
    Vec sums[ROWS] = {0};
    UNROLL for (int r = 0; r < ROWS; r++) rows[r] = a + MIN(r, count - 1) * stride;
    int64_t k = 0;
    for (; k + LANES <= depth; k += LANES)
        add_products(sums, rows, column, k, LANES);
    if (k < depth)
        add_products(sums, rows, column, k, depth - k);
    UNROLL for (int r = 0; r < ROWS; r++) dots[r] = sum_of_lanes(sums[r]);
}

static void multiply_block(const Kernel *kernel, char *const *operands, const float *weights, int64_t batch,
                           int64_t first, int64_t rows) {
    const GemmAttrs *attrs = kernel->op.attrs;
    const View *a = &kernel->operands[0], *y = kernel_result(kernel), *residual = y - 1;
    int out = kernel->op.input_count;
    int64_t depth = a->type.dims[2], columns = attrs->columns;
    float sums[BLOCK_ROWS * PANEL], dots[ROWS];
    for (int64_t row = 0; row < rows; row += ROWS)
        for (int64_t column = 0; column < columns; column++) {
            dot_rows(dots, (const float *)operands[0] + batch * a->strides[0] + (first + row) * a->strides[1],
                     a->strides[1], rows - row, weights + column * depth, depth);
            float bias = attrs->epilogue.bias ? ((const float *)operands[2])[column] : 0;
            UNROLL for (int r = 0; r < ROWS; r++) sums[(row + r) * columns + column] = dots[r] + bias;
        }
    for (int64_t row = 0; attrs->epilogue.residual && row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            sums[row * columns + column] +=
                ((const float *)
                     operands[out - 1])[batch * residual->strides[0] + (first + row) * residual->strides[1] + column];
    Activation activation = activation_of(&attrs->epilogue);
    for (int64_t i = 0; i < rows * columns; i += LANES)
        store(sums + i, clamped(&activation, load_some(sums + i, rows * columns - i)));
    activate_row(&activation, sums, rows * columns);
    unpack_plane(operands[out] + 4 * (batch * y->strides[0] + first * y->strides[1]), (char *)sums, 4, rows, columns,
                 4 * y->strides[1], 4);
}

static void run_few_columns(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const View *w = &prepared->kernel->operands[1];
    const int64_t *dims = kernel_result(prepared->kernel)->type.dims;
    Range range = range_of_part(dims[0] * dims[1], prepared->parts, part);
    for (int64_t i = range.begin, rows; i < range.end; i += rows) {
        int64_t batch = i / dims[1], row = i % dims[1];
        rows = MIN(BLOCK_ROWS, MIN(dims[1] - row, range.end - i));
        if (i == range.begin || row == 0)
            pack_plane(worker->scratch, operands[1] + 4 * batch * w->strides[0], 4, dims[2],
                       prepared->kernel->operands[0].type.dims[2], 4, 4 * w->strides[2]);
        multiply_block(prepared->kernel, operands, worker->scratch, batch, row, rows);
    }
}

// The number of rows does not count, so that a band sums as the whole does.
static bool prepare_few_columns(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    enum { FOLDING_TERMS = 128 }; // summing a vector's lanes costs about as much as so many terms
    const GemmAttrs *attrs = kernel->op.attrs;
    const Type *a = &kernel->operands[0].type;
    int64_t depth = a->dims[2];
    if (!operands_are_floats(kernel, true) || attrs->layout.format || attrs->columns > PANEL ||
        kernel->op.input_count != 2 + attrs->epilogue.bias + attrs->epilogue.residual ||
        2 * attrs->columns * (depth + FOLDING_TERMS) > depth * PANEL)
        return false;
    prepared->parts = parts_for(a->dims[0] * a->dims[1], (double)type_count(a) * (double)attrs->columns / 4, threads);
    prepared->scratch_bytes = attrs->columns * depth * sizeof(float);
    prepared->run = run_few_columns;
    return true;
}

const Codelet ISA(few_columns_codelet) = {"few_columns", &gemm_primitive, prepare_few_columns};
