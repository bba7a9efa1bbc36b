// GEMV: a few rows of floats times narrow weights. Each weight is used so few times that it is widened in a register,
// and the time goes into reading it from memory.
#include "backend/codelets/weights/strips.h"

enum {
    TILE_ROWS = 2,
    VECTORS = 4,
    STRIP = VECTORS * LANES,
};

#define EACH_ROW UNROLL for (int r = 0; r < rows; r++)
#define EACH_VECTOR UNROLL for (int v = 0; v < VECTORS; v++)
#define SUM(array) array[r * VECTORS + v]

// The place in a strip that has been reached.
typedef struct {
    const float *a;
    int64_t a_stride;
    const char *panels[VECTORS];
    int64_t ahead; // the same place in the next strip, which is prefetched
} Cursor;

INLINE int64_t lane(int v) {
    return lane_of_vector(0, v, VECTORS);
}

INLINE void prefetch_line(const Cursor *at, int64_t offset) {
    EACH_VECTOR if (lane(v) == 0) __builtin_prefetch(at->panels[v] + offset + at->ahead, 0, 2);
}

INLINE void add_row(Vec *sums, int rows, const Cursor *at, int64_t k, const Vec *weights) {
    EACH_ROW {
        Vec x = splat(at->a[r * at->a_stride + k]);
        EACH_VECTOR SUM(sums) = accumulate(x, weights[v], SUM(sums));
    }
}

INLINE void sum_halves(Vec *sums, int rows, DType dtype, const Cursor *at, int64_t depth) {
    for (int64_t k = 0; k < depth; k++) {
        Vec weights[VECTORS];
        prefetch_line(at, 2 * PANEL * k);
        EACH_VECTOR weights[v] = load_numbers(dtype, at->panels[v] + 2 * PANEL * k, lane(v));
        add_row(sums, rows, at, k, weights);
    }
}

// `shifts` is NULL without zero points.
INLINE void add_code(Vec *sums, int rows, int bits, const Cursor *at, int64_t line, int index, const Vec *shifts) {
    Vec weights[VECTORS];
    EACH_VECTOR {
        weights[v] = centred_code(load_words(at->panels[v] + 4 * (line * PANEL + lane(v))), bits, index);
        if (shifts)
            weights[v] += shifts[v];
    }
    add_row(sums, rows, at, line * (32 / bits) + index, weights);
}

INLINE void sum_block(Vec *sums, int rows, int bits, const Cursor *at, int64_t length, const Vec *shifts) {
    int per_word = 32 / bits;
    int64_t lines = length / per_word;
    for (int64_t line = 0; line < lines; line++) {
        prefetch_line(at, 4 * PANEL * line);
        UNROLL for (int i = 0; i < per_word; i++) add_code(sums, rows, bits, at, line, i, shifts);
    }
    for (int i = 0; i < length % per_word; i++)
        add_code(sums, rows, bits, at, lines, i, shifts);
}

INLINE void sum_codes(Vec *sums, int rows, int bits, const NarrowGemm *g, Cursor *at) {
    const WeightLayout *layout = g->layout;
    for (int64_t left = g->depth; left > 0; left -= layout->block, at->a += layout->block) {
        Vec unscaled[TILE_ROWS * VECTORS], shifts[VECTORS];
        EACH_ROW EACH_VECTOR SUM(unscaled) = splat(0);
        prefetch_line(at, g->bytes.scales_at);
        if (layout->zero_points) {
            EACH_VECTOR shifts[v] = load_shifts(layout, bits, at->panels[v] + g->bytes.zero_points_at, lane(v));
            sum_block(unscaled, rows, bits, at, MIN(left, layout->block), shifts);
        } else {
            sum_block(unscaled, rows, bits, at, MIN(left, layout->block), NULL);
        }
        EACH_VECTOR {
            Vec scales = load_numbers(layout->scales, at->panels[v] + g->bytes.scales_at, lane(v));
            EACH_ROW SUM(sums) = mul_add(SUM(unscaled), scales, SUM(sums));
            at->panels[v] += g->bytes.size;
        }
    }
}

INLINE void run_tile(const NarrowGemm *g, int64_t row, int64_t column, int rows, DType dtype, int bits) {
    Cursor at = {g->a + row * g->a_stride, g->a_stride, .ahead = STRIP / PANEL * g->panel_bytes};
    Vec sums[TILE_ROWS * VECTORS], results[TILE_ROWS * VECTORS];
    EACH_VECTOR at.panels[v] = panel_of_vector(g, column, v);
    EACH_ROW EACH_VECTOR SUM(sums) = splat(0);
    if (dtype)
        sum_halves(sums, rows, dtype, &at, g->depth);
    else
        sum_codes(sums, rows, bits, g, &at);
    EACH_ROW EACH_VECTOR SUM(results) = SUM(sums);
    store_sums(g, results, rows, VECTORS, row, column);
}

typedef void Tile(const NarrowGemm *g, int64_t row, int64_t column);

// clang-format off
#define DEFINE(rows, format, dtype, bits) \
    static void tile_##format##_##rows(const NarrowGemm *g, int64_t row, int64_t column) { \
        run_tile(g, row, column, rows, dtype, bits); \
    }
#define LIST(rows, format, dtype, bits) [WEIGHTS_##format][rows] = tile_##format##_##rows,
#define FOR_EACH_FORMAT(X, rows) \
    X(rows, F16, DT_F16, 16) X(rows, BF16, DT_BF16, 16) \
    X(rows, Q8, DT_NONE, 8) X(rows, Q4, DT_NONE, 4) X(rows, Q2, DT_NONE, 2)
#define FOR_EACH_TILE(X) FOR_EACH_FORMAT(X, 1) FOR_EACH_FORMAT(X, 2)
// clang-format on

FOR_EACH_TILE(DEFINE)
static Tile *const tiles[WEIGHT_FORMATS][TILE_ROWS + 1] = {FOR_EACH_TILE(LIST)};

typedef struct {
    MatmulSplit split;
    NarrowGemm gemm;
} GemvState;

static void run_gemv(const PreparedKernel *prepared, char *const *operands, int part, G_GNUC_UNUSED Worker *worker) {
    const GemvState *state = prepared->state;
    MatmulPart mine = matmul_part(&state->split, part);
    NarrowGemm g = state->gemm;
    int64_t rows = state->split.rows;
    for (int64_t batch = mine.batch.begin; batch < mine.batch.end; batch++) {
        point_at_matrix(&g, prepared->kernel, operands, batch);
        for (int64_t column = mine.columns.begin; column < mine.columns.end; column += STRIP)
            for (int64_t row = 0; row < rows; row += TILE_ROWS)
                tiles[g.layout->format][MIN(rows - row, TILE_ROWS)](&g, row, column);
        activate_rows(&g.activation, g.c + mine.columns.begin, rows, mine.columns.end - mine.columns.begin, g.c_stride);
    }
}

static bool prepare_gemv(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const GemmAttrs *attrs = kernel->op.attrs;
    const int64_t *dims = kernel->operands->type.dims;
    if (!suits_narrow_gemm(kernel) || attrs->byte_activations || !has_float_rows(kernel, &attrs->layout))
        return false;
    GemvState *state = prepared->state = g_new(GemvState, 1);
    *state = (GemvState){{dims[0], dims[1], attrs->columns, MOST_GEMV_ROWS, STRIP}, narrow_gemm_for(kernel)};
    prepared->parts = split_matmul(&state->split, dims[2] / 2, threads);
    prepared->run = run_gemv;
    return true;
}

const Codelet ISA(gemv_codelet) = {"gemv", &gemm_primitive, prepare_gemv};
