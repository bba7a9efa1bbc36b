// An integer gemm over weights of seven bits, which is how quantisers leave them for x86.
//
// One instruction multiplies unsigned by signed bytes and adds neighbours, but saturates at 16 bits. With weights
// within +-64 it cannot. The rows are made unsigned bytes by taking away their least element, which is then added
// back times the weights' column sums. So the result is exact.
#include "backend/codelets/codelets.h"
#include "backend/codelets/matmul/multiply.h"

enum { MOST_ROWS = 260, BLOCK_BYTES = 256 << 10 };

typedef struct {
    MatmulSplit split;
    int64_t block; // of rows
} ByteGemmState;

typedef struct {
    const int16_t *start;
    int64_t rows, depth, stride;
    int16_t least, greatest;
} Rows;

static void find_range(Rows *a) {
    int16_t least = INT16_MAX, greatest = INT16_MIN;
    for (int64_t row = 0; row < a->rows; row++)
        for (int64_t k = 0; k < a->depth; k++) {
            int16_t value = a->start[row * a->stride + k];
            least = MIN(least, value);
            greatest = MAX(greatest, value);
        }
    a->least = least;
    a->greatest = greatest;
}

INLINE void take_bytes(uint8_t *restrict to, int64_t to_stride, Rows a, int shift) {
    for (int64_t row = 0; row < a.rows; row++)
        for (int64_t k = 0; k < a.depth; k++)
            to[row * to_stride + k] = (uint8_t)((uint16_t)(a.start[row * a.stride + k] - a.least) >> shift);
}

// `p` is complete but for where its sums start.
static void multiply_rows(Matmul p, Rows a, uint8_t *bytes, uint32_t *offsets) {
    find_range(&a);
    if (a.greatest - a.least > UINT8_MAX) { // not from eight-bit data: the high bytes get a pass of their own
        take_bytes(bytes, 4 * p.a_stride, a, 8);
        multiply(&p);
        for (int64_t row = 0; row < p.rows; row++)
            for (int64_t column = 0; column < p.columns; column++)
                ((uint32_t *)p.c)[row * p.c_stride + column] <<= 8;
        p.start = p.c;
        p.start_stride = p.c_stride;
    }
    for (int64_t column = 0; column < p.columns; column += LANES) {
        const float *sums = p.b + column / PANEL * p.panel_stride + p.depth * PANEL + column % PANEL;
        store((float *)offsets + column, (Vec)((UVec)load(sums) * (uint32_t)a.least));
    }
    p.bias = (const float *)offsets;
    take_bytes(bytes, 4 * p.a_stride, a, 0);
    multiply(&p);
}

static void run_byte_gemm(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const ByteGemmState *state = prepared->state;
    const View *a = &prepared->kernel->operands[0], *w = a + 1, *y = a + 2;
    MatmulPart mine = matmul_part(&state->split, part);
    uint32_t *offsets = worker->scratch;
    uint8_t *bytes = (uint8_t *)(offsets + w->type.dims[1] * PANEL);
    Matmul p = {
        .elements = BYTE_QUADS,
        .columns = mine.columns.end - mine.columns.begin,
        .segments = 1,
        .depth = a->type.dims[2] / 4,
        .a = (const float *)bytes,
        .a_stride = a->type.dims[2] / 4 + PANEL,
        .b_stride = PANEL,
        .panel_stride = w->type.dims[2] * PANEL,
        .cold = true,
        .c_stride = y->strides[1],
    };
    p.b = (const float *)operands[1] + mine.columns.begin / PANEL * p.panel_stride;
    for (int64_t row = mine.rows.begin; row < mine.rows.end; row += state->block) {
        p.rows = MIN(state->block, mine.rows.end - row);
        p.c = (float *)operands[2] + row * p.c_stride + mine.columns.begin;
        multiply_rows(
            p, (Rows){(const int16_t *)operands[0] + row * a->strides[1], p.rows, a->type.dims[2], a->strides[1]},
            bytes, offsets);
    }
}

static bool prepare_byte_gemm(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const View *a = &kernel->operands[0], *w = a + 1, *y = kernel_result(kernel);
    if (w->type.dtype != DT_I8 || !view_is_dense(w) || !is_contiguous(a, -1) || !is_contiguous(y, -1))
        return false;
    int64_t rows = y->type.dims[1], depth = a->type.dims[2];
    ByteGemmState *state = prepared->state = g_new(ByteGemmState, 1);
    *state = (ByteGemmState){{1, rows, y->type.dims[2], MICROTILE_ROWS, 4 * PANEL},
                             MIN(rows, CLAMP(BLOCK_BYTES / depth, 5, MOST_ROWS))};
    prepared->parts = split_matmul(&state->split, depth / 2, threads);
    prepared->scratch_bytes = w->type.dims[1] * PANEL * sizeof(uint32_t) + state->block * (depth + 4 * PANEL);
    prepared->run = run_byte_gemm;
    return true;
}

const Codelet ISA(byte_gemm_codelet) = {"byte_gemm", &gemm_primitive, prepare_byte_gemm};
