// A few rows times a matrix that changes from run to run. Packing it would cost more than the product, so it is read
// once, in the order in which it lies.
#include "backend/codelets/lanes.h"
#include "backend/codelets/matmul/multiply.h"

enum {
    ROWS = 4,          // of a, at a time
    STREAMS = 4,       // rows or columns of the matrix, at a time
    BLOCK_SUMS = 4096, // which stay in the first-level cache
};

// Some columns of one product.
typedef struct {
    const float *a, *w;
    int64_t a_stride, w_stride; // the second along whichever axis is not contiguous
    int64_t depth, columns;
    float *sums;
    int64_t sums_stride;
} Block;

#define EACH_ROW UNROLL for (int r = 0; r < rows; r++)
#define EACH_STREAM UNROLL for (int i = 0; i < streams; i++)

// ---- Where the matrix's rows are contiguous

INLINE void add_vector(float *sums, int64_t sums_stride, Vec factors[][STREAMS], const float *w, int64_t w_stride,
                       int rows, int streams, int64_t lanes) {
    Vec weights[STREAMS];
    EACH_STREAM weights[i] = load_some(w + i * w_stride, lanes);
    EACH_ROW {
        Vec sum = load(sums + r * sums_stride);
        EACH_STREAM sum = mul_add(factors[r][i], weights[i], sum);
        store(sums + r * sums_stride, sum);
    }
}

INLINE void add_rows(Block b, int64_t k, int rows, int streams) {
    Vec factors[ROWS][STREAMS];
    EACH_ROW EACH_STREAM factors[r][i] = splat(b.a[r * b.a_stride + k + i]);
    const float *w = b.w + k * b.w_stride;
    int64_t at = 0;
    for (; at + LANES <= b.columns; at += LANES)
        add_vector(b.sums + at, b.sums_stride, factors, w + at, b.w_stride, rows, streams, LANES);
    if (at < b.columns)
        add_vector(b.sums + at, b.sums_stride, factors, w + at, b.w_stride, rows, streams, b.columns - at);
}

INLINE void sum_by_rows(Block b, int rows) {
    for (int64_t at = 0; at < b.columns; at += LANES)
        EACH_ROW store(b.sums + r * b.sums_stride + at, splat(0));
    int64_t k = 0;
    for (; k + STREAMS <= b.depth; k += STREAMS)
        add_rows(b, k, rows, STREAMS);
    for (; k < b.depth; k++)
        add_rows(b, k, rows, 1);
}

// ---- Where its columns are

INLINE void add_terms(Vec sums[][STREAMS], Block b, const float *const *columns, int64_t k, int rows, int64_t lanes) {
    const int streams = STREAMS;
    Vec weights[STREAMS];
    EACH_STREAM weights[i] = load_some(columns[i] + k, lanes);
    EACH_ROW {
        Vec x = load_some(b.a + r * b.a_stride + k, lanes);
        EACH_STREAM sums[r][i] = mul_add(x, weights[i], sums[r][i]);
    }
}

// The last column stands in for those that are missing.
INLINE void sum_by_columns(Block b, int rows) {
    const int streams = STREAMS;
    for (int64_t first = 0; first < b.columns; first += LANES) {
        Vec squares[ROWS][LANES];
        for (int lane = 0; lane < LANES; lane += STREAMS) {
            const float *columns[STREAMS];
            Vec sums[ROWS][STREAMS] = {0};
            EACH_STREAM columns[i] = b.w + MIN(first + lane + i, b.columns - 1) * b.w_stride;
            int64_t k = 0, depth = first + lane < b.columns ? b.depth : 0;
            for (; k + LANES <= depth; k += LANES)
                add_terms(sums, b, columns, k, rows, LANES);
            if (k < depth)
                add_terms(sums, b, columns, k, rows, depth - k);
            EACH_ROW EACH_STREAM squares[r][lane + i] = sums[r][i];
        }
        for (int r = 0; r < rows; r++)
            store(b.sums + r * b.sums_stride + first, sums_of_lanes(squares[r]));
    }
}

// ---- Blocks

INLINE void sum_rows(Block b, int rows, bool by_rows) {
    if (by_rows)
        sum_by_rows(b, rows);
    else
        sum_by_columns(b, rows);
}

static void sum_block(const Block *b, int64_t rows, bool by_rows) {
    switch (rows) {
    case 1: sum_rows(*b, 1, by_rows); break;
    case 2: sum_rows(*b, 2, by_rows); break;
    case 3: sum_rows(*b, 3, by_rows); break;
    default: sum_rows(*b, ROWS, by_rows); break;
    }
}

typedef struct {
    MatmulSplit split;
    Activation activation;
    bool by_rows;
    int64_t block_columns;
} State;

INLINE float *element_of(const View *view, char *data, int64_t batch, int64_t row, int64_t column) {
    return (float *)data + batch * view->strides[0] + row * view->strides[1] + column * view->strides[2];
}

static void finish_row(const State *s, const float *sums, const float *bias, const float *residual, float *y,
                       int64_t columns) {
    for (int64_t at = 0, left = columns; left > 0; at += LANES, left -= LANES) {
        Vec sum = load(sums + at);
        sum = bias ? sum + load_some(bias + at, left) : sum;
        sum = residual ? sum + load_some(residual + at, left) : sum;
        store_some(y + at, clamped(&s->activation, sum), left);
    }
    activate_row(&s->activation, y, columns);
}

static void run_unpacked_gemm(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const State *s = prepared->state;
    const Epilogue *epilogue = &((const GemmAttrs *)prepared->kernel->op.attrs)->epilogue;
    const View *views = prepared->kernel->operands;
    int out = prepared->kernel->op.input_count;
    MatmulPart mine = matmul_part(&s->split, part);
    Block b = {.a_stride = views[0].strides[1],
               .w_stride = views[1].strides[s->by_rows ? 1 : 2],
               .depth = views[0].type.dims[2],
               .sums = worker->scratch,
               .sums_stride = s->block_columns + PANEL};
    for (int64_t batch = mine.batch.begin; batch < mine.batch.end; batch++)
        for (int64_t column = mine.columns.begin; column < mine.columns.end; column += s->block_columns)
            for (int64_t first = mine.rows.begin; first < mine.rows.end; first += ROWS) {
                int64_t rows = MIN(mine.rows.end - first, ROWS);
                b.columns = MIN(mine.columns.end - column, s->block_columns);
                b.a = element_of(&views[0], operands[0], batch, first, 0);
                b.w = element_of(&views[1], operands[1], batch, 0, column);
                sum_block(&b, rows, s->by_rows);
                for (int64_t row = first; row < first + rows; row++)
                    finish_row(s, b.sums + (row - first) * b.sums_stride,
                               epilogue->bias ? (const float *)operands[2] + column : NULL,
                               epilogue->residual ? element_of(&views[out - 1], operands[out - 1], batch, row, column)
                                                  : NULL,
                               element_of(&views[out], operands[out], batch, row, column), b.columns);
            }
}

static bool prepare_unpacked_gemm(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    enum { SHORTEST_RUN = 256 }; // that is worth reading from each row of the matrix
    const View *a = &kernel->operands[0], *w = a + 1, *y = kernel_result(kernel);
    for (const View *view = a; view <= y; view++)
        if (view->type.dtype != DT_F32 || !(is_contiguous(view, -1) || (view == w && is_contiguous(w, 1))))
            return false;
    const int64_t *dims = y->type.dims;
    bool by_rows = !is_contiguous(w, 1) || (is_contiguous(w, 2) && w->type.dims[1] < dims[2]);
    // Further rows find a narrow block of columns still in the cache.
    State s = {
        {dims[0], dims[1], dims[2], dims[1], by_rows ? MAX(SHORTEST_RUN, round_up(dims[2] / threads, PANEL)) : PANEL},
        activation_of(&((const GemmAttrs *)kernel->op.attrs)->epilogue),
        by_rows,
        !by_rows && dims[1] > ROWS ? PANEL : BLOCK_SUMS / PANEL / MIN(dims[1], ROWS) * PANEL};
    prepared->parts = split_matmul(&s.split, a->type.dims[2], threads);
    prepared->scratch_bytes = (BLOCK_SUMS + ROWS * PANEL) * sizeof(float);
    prepared->state = g_memdup2(&s, sizeof s);
    prepared->run = run_unpacked_gemm;
    return true;
}

const Codelet ISA(unpacked_gemm_codelet) = {"unpacked_gemm", &unpacked_gemm_primitive, prepare_unpacked_gemm};
