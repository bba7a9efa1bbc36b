// Winograd's F(4x4, 3x3): a 4x4 tile of outputs from a 6x6 tile of inputs, in 36 multiplications instead of 144.
//
// Inputs and weights are evaluated as polynomials at 0, +-A, +-B and infinity along both axes. That leaves 36
// independent matrix products over the channels, whose results are interpolated back. Transformed weights would be
// four times the size, and deep layers would wait on memory for them, so they are never stored: a few channels at a
// time are transformed into the first-level cache, just before they are used.
#include "backend/codelets/isa/codelets.h"
#include "backend/codelets/isa/multiply.h"

// Points on either side of 1 lose about a quarter as much precision as the textbook's 1 and 2.
#define A 0.625F
#define B 1.5F

enum {
    SIDE = 6,
    POINTS = SIDE * SIDE,
    CHUNK = 32,                            // channels
    WIDTH = MIN(STRIP_COLUMNS, 2 * PANEL), // output channels at a time
    VECTORS = TILE_COLUMNS / LANES < WIDTH / LANES ? TILE_COLUMNS / LANES : WIDTH / LANES,
    MOST_ROWS = ACCUMULATORS / VECTORS,
    // Tiles at a time. Few keep the transformed inputs in the cache; many make large weights go by less often.
    SMALL_BLOCK = 24,
    LARGE_BLOCK = 60,
    SMALL_WEIGHTS = 64 * 64,
};

typedef struct {
    int64_t tiles[4]; // N, D, and how many tiles high and wide
    int64_t channels;
    int64_t block;      // the most tiles transformed at a time
    ProductSplit split; // its rows are tiles
    Activation activation;
} WinogradState;

// Scratch, for `tiles` tiles. Each point's matrix is padded by a cache line so that the 36 do not share cache sets.
typedef struct {
    int64_t tiles;
    float *evaluated, *rows; // weights, wholly and half transformed
    float *sums;             // [POINTS][tiles][WIDTH]
    float *inputs;           // [channels / CHUNK][POINTS][tiles][CHUNK]
    float *zeros;            // [channels]
    int64_t sums_stride, inputs_stride, floats;
} Workspace;

static Workspace workspace_for(float *scratch, int64_t tiles, int64_t channels) {
    Workspace w = {tiles, .sums_stride = (tiles * WIDTH) | PANEL, .inputs_stride = tiles * CHUNK + PANEL};
    int64_t sums = (int64_t)(1 + SIDE) * CHUNK * WIDTH, inputs = sums + POINTS * w.sums_stride;
    int64_t zeros = inputs + ceil_div(channels, CHUNK) * POINTS * w.inputs_stride;
    w.floats = zeros + channels;
    if (scratch) {
        w.evaluated = scratch;
        w.rows = scratch + (int64_t)CHUNK * WIDTH;
        w.sums = scratch + sums;
        w.inputs = scratch + inputs;
        w.zeros = scratch + zeros;
    }
    return w;
}

// Row p holds the coefficients of the product of (x - q) over the other finite points q.
INLINE void transform_input(const Vec *d, Vec *out) {
    Vec even_a = mul_add(splat(-B * B), d[2], d[4]), odd_a = mul_add(splat(-B * B), d[1], d[3]);
    Vec even_b = mul_add(splat(-A * A), d[2], d[4]), odd_b = mul_add(splat(-A * A), d[1], d[3]);
    out[0] = mul_add(splat(A * A * B * B), d[0], mul_add(splat(-A * A - B * B), d[2], d[4]));
    out[1] = mul_add(splat(A), odd_a, even_a);
    out[2] = mul_add(splat(-A), odd_a, even_a);
    out[3] = mul_add(splat(B), odd_b, even_b);
    out[4] = mul_add(splat(-B), odd_b, even_b);
    out[5] = mul_add(splat(A * A * B * B), d[1], mul_add(splat(-A * A - B * B), d[3], d[5]));
}

// Output j sums p^j m[p], each divided by the product of p's distances to the other points.
INLINE void transform_output(const Vec *m, Vec *out) {
    const float a = 1 / (2 * A * A * (A * A - B * B)), b = 1 / (2 * B * B * (B * B - A * A));
    Vec even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
    out[0] = mul_add(splat(a), even_a, mul_add(splat(b), even_b, m[0] * (1 / (A * A * B * B))));
    out[1] = mul_add(splat(a * A), odd_a, odd_b * (b * B));
    out[2] = mul_add(splat(a * A * A), even_a, even_b * (b * B * B));
    out[3] = mul_add(splat(a * A * A * A), odd_a, mul_add(splat(b * B * B * B), odd_b, m[5]));
}

static void transform_tile(const Workspace *w, const float *const *pixels, int64_t tile, int64_t channels,
                           int64_t ahead) {
    int64_t stride = w->inputs_stride;
    for (int64_t c = 0; c < channels; c += LANES) {
        Vec half[SIDE][SIDE], line[SIDE], out[SIDE];
        for (int j = 0; j < SIDE; j++) {
            UNROLL for (int i = 0; i < SIDE; i++) {
                line[i] = load(pixels[i * SIDE + j] + c);
                __builtin_prefetch(pixels[i * SIDE + j] + c + ahead);
            }
            transform_input(line, out);
            UNROLL for (int i = 0; i < SIDE; i++) half[i][j] = out[i];
        }
        float *to = w->inputs + c / CHUNK * POINTS * stride + tile * CHUNK + c % CHUNK;
        for (int i = 0; i < SIDE; i++) {
            transform_input(half[i], out);
            UNROLL for (int j = 0; j < SIDE; j++, to += stride) store(to, out[j]);
        }
    }
}

static void transform_inputs(const Plan *plan, const Workspace *w, const float *image, int64_t first) {
    const WinogradState *state = plan->state;
    const View *x = &plan->kernel->operands[0];
    const int64_t *pads = ((const PackedConvAttrs *)plan->kernel->op.attrs)->window.pads_begin.at;
    int64_t at[4];
    index_of(first, state->tiles, 4, at);
    for (int64_t tile = 0; tile < w->tiles; tile++, index_next(at, state->tiles, 4)) {
        const float *pixels[POINTS];
        int64_t d = at[1] - pads[0];
        for (int64_t i = 0, h = 4 * at[2] - pads[1]; i < SIDE; i++, h++)
            for (int64_t j = 0, column = 4 * at[3] - pads[2]; j < SIDE; j++, column++) {
                bool inside = d >= 0 && d < x->type.dims[1] && h >= 0 && h < x->type.dims[2] && column >= 0 &&
                              column < x->type.dims[3];
                pixels[i * SIDE + j] = inside ? image + at[0] * x->strides[0] + d * x->strides[1] + h * x->strides[2] +
                                                    column * x->strides[3]
                                              : w->zeros;
            }
        transform_tile(w, pixels, tile, state->channels, (state->channels < 128 ? 8 : 4) * x->strides[3]);
    }
}

// Weights for a chunk of channels, as three coefficients PANEL apart for each channel and panel.
typedef struct {
    const float *start;
    int64_t channel_stride, panel_stride;
} Weights;

// Evaluates the 3x3 weights down their columns at p and -p, into [panels][depth][2][3][PANEL].
static void transform_weight_rows(float *to, const Weights *g, int64_t depth, float p) {
    for (int64_t panel = 0; panel < WIDTH / PANEL; panel++) {
        const float *from = g->start + panel * g->panel_stride;
        float *out = to + panel * CHUNK * 6 * PANEL;
        for (int64_t k = 0; k < depth; k++, from += 9 * PANEL, out += 6 * PANEL)
            UNROLL for (int i = 0; i < 3 * PANEL; i += LANES) {
                Vec even = mul_add(splat(p * p), load(from + 6 * PANEL + i), load(from + i)),
                    odd = load(from + 3 * PANEL + i) * p;
                store(out + i, even + odd);
                store(out + 3 * PANEL + i, even - odd);
            }
    }
}

// The products of one chunk of channels at one point.
typedef struct {
    float *sums;
    const float *inputs;
    Weights weights;
    float point;      // where the first tiles evaluate the weights along their rows
    float *evaluated; // where they leave that for the other tiles: [panels][CHUNK][PANEL]
    int64_t depth;
    bool first;
    const char *prefetch;
    int64_t prefetch_step;
} PointProduct;

INLINE void multiply_step(Vec sums[][VECTORS], const float *a, const float *b, int64_t panel_stride, Vec point,
                          float *evaluated, int rows, bool evaluates) {
    Vec weights[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++) {
        const float *t = b + vector_offset(v, panel_stride);
        weights[v] =
            evaluates ? mul_add(mul_add(load(t + 2 * PANEL), point, load(t + PANEL)), point, load(t)) : load(t);
        if (evaluates)
            store(evaluated + vector_offset(v, CHUNK * PANEL), weights[v]);
    }
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < VECTORS; v++) sums[r][v] =
        accumulate(splat(a[r * CHUNK]), weights[v], sums[r][v]);
}

INLINE void multiply_tiles(PointProduct *p, int64_t count, int rows, bool evaluates) {
    const char *prefetch = p->prefetch;
    int64_t step = p->weights.channel_stride, panel_stride = p->weights.panel_stride;
    for (; count > 0; count--, p->sums += (int64_t)rows * WIDTH, p->inputs += (int64_t)rows * CHUNK)
        for (int column = 0; column < WIDTH; column += VECTORS * LANES) {
            Vec sums[MOST_ROWS][VECTORS], point = splat(p->point);
            float *c = p->sums + column, *evaluated = p->evaluated + column;
            UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < VECTORS; v++) sums[r][v] =
                p->first ? splat(0) : load(c + r * WIDTH + v * LANES);
            const float *a = p->inputs, *b = p->weights.start + column;
            for (const float *end = a + p->depth; a < end; prefetch += p->prefetch_step) {
                __builtin_prefetch(prefetch, 0, 2);
                UNROLL for (int u = 0; u < 4; u++, a++, b += step, evaluated += PANEL)
                    multiply_step(sums, a, b, panel_stride, point, evaluated, rows, evaluates);
            }
            UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < VECTORS; v++)
                store(c + r * WIDTH + v * LANES, sums[r][v]);
        }
    p->prefetch = prefetch;
}

typedef void TileFunction(PointProduct *p, int64_t count);

#define DEFINE_TILES(rows)                                          \
    static void plain_##rows(PointProduct *p, int64_t count) {      \
        if ((rows) <= MOST_ROWS)                                    \
            multiply_tiles(p, count, rows, false);                  \
    }                                                               \
    static void evaluating_##rows(PointProduct *p, int64_t count) { \
        if ((rows) <= MOST_ROWS)                                    \
            multiply_tiles(p, count, rows, true);                   \
    }
#define LIST_TILES(rows) [rows] = {plain_##rows, evaluating_##rows},
#define FOR_EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12)

FOR_EACH_HEIGHT(DEFINE_TILES)
static TileFunction *const tile_functions[][2] = {FOR_EACH_HEIGHT(LIST_TILES)};

// The tiles of a block, in even groups that fit the registers: `low` tiles each, and one more in `tall` of them.
typedef struct {
    int64_t count, low, tall;
} Groups;

// The six points of one row. At 0 and infinity the weights are a coefficient as it stands.
static void multiply_row(PointProduct *p, const Workspace *w, const Groups *groups, const float *inputs, int row,
                         Weights weights) {
    static const float points[] = {0, A, -A, B, -B, 0};
    for (int j = 0; j < SIDE; j++) {
        bool evaluates = j > 0 && j < SIDE - 1;
        p->sums = w->sums + (row * SIDE + j) * w->sums_stride;
        p->inputs = inputs + (row * SIDE + j) * w->inputs_stride;
        p->weights = weights;
        p->weights.start += j == SIDE - 1 ? 2 * PANEL : 0;
        p->point = points[j];
        tile_functions[groups->low][evaluates](p, 1);
        if (evaluates)
            p->weights = (Weights){p->evaluated, PANEL, (int64_t)CHUNK * PANEL};
        if (groups->tall > 0)
            tile_functions[groups->low + 1][false](p, groups->tall);
        if (groups->count > groups->tall + 1)
            tile_functions[groups->low][false](p, groups->count - groups->tall - 1);
    }
}

// Fills w->sums for the output channels whose weights, [channels][3][3][PANEL] in each panel, are `g`.
static void multiply_points(const Workspace *w, Weights g, int64_t channels) {
    Groups groups = {ceil_div(w->tiles, MOST_ROWS)};
    groups.low = w->tiles / groups.count;
    groups.tall = w->tiles % groups.count;
    for (int64_t c = 0; c < channels; c += CHUNK, g.start += 9 * CHUNK * PANEL) {
        // Each group of tiles makes as many prefetches as the next chunk's weights have cache lines.
        PointProduct p = {.evaluated = w->evaluated,
                          .depth = MIN(CHUNK, channels - c),
                          .first = c == 0,
                          .prefetch_step = ceil_div(64, groups.count)};
        p.prefetch = (const char *)(g.start + 9 * p.depth * PANEL);
        const float *inputs = w->inputs + c / CHUNK * POINTS * w->inputs_stride;
        multiply_row(&p, w, &groups, inputs, 0, g);
        for (int row = 1; row < SIDE - 1; row++) {
            if (row % 2)
                transform_weight_rows(w->rows, &g, p.depth, row == 1 ? A : B);
            multiply_row(&p, w, &groups, inputs, row,
                         (Weights){w->rows + (row % 2 ? 0 : 3 * PANEL), 6 * PANEL, (int64_t)CHUNK * 6 * PANEL});
        }
        multiply_row(&p, w, &groups, inputs, SIDE - 1,
                     (Weights){g.start + 6 * PANEL, g.channel_stride, g.panel_stride});
    }
}

// Where one tile's results go.
typedef struct {
    float *y;
    const float *bias, *residual;
    const int64_t *y_strides, *residual_strides;
    int64_t rows, columns;
} Destination;

INLINE void store_tile(const Workspace *w, const float *sums, const Destination *to, const Activation *activation,
                       int64_t v, int64_t rows, int64_t columns) {
    Vec half[4][SIDE], line[SIDE], out[4];
    for (int j = 0; j < SIDE; j++) {
        UNROLL for (int i = 0; i < SIDE; i++) line[i] = load(sums + (i * SIDE + j) * w->sums_stride + v);
        transform_output(line, out);
        UNROLL for (int i = 0; i < 4; i++) half[i][j] = out[i];
    }
    Vec bias = to->bias ? load(to->bias + v) : splat(0);
    for (int64_t i = 0; i < rows; i++) {
        transform_output(half[i], out);
        UNROLL for (int j = 0; j < 4; j++) if (j < columns) {
            Vec value = out[j] + bias;
            if (to->residual) {
                const float *residual = to->residual + i * to->residual_strides[2] + j * to->residual_strides[3] + v;
                value += load(residual);
                __builtin_prefetch(residual + 8 * to->residual_strides[3]);
            }
            __builtin_prefetch(to->y + i * to->y_strides[2] + (j + 8) * to->y_strides[3] + v, 1);
            store(to->y + i * to->y_strides[2] + j * to->y_strides[3] + v, clamped(activation, value));
        }
    }
}

static void transform_outputs(const Plan *plan, const Workspace *w, char *const *operands, int64_t first,
                              int64_t column, int64_t width) {
    const WinogradState *state = plan->state;
    const Epilogue *epilogue = &((const PackedConvAttrs *)plan->kernel->op.attrs)->epilogue;
    const Activation activation = state->activation;
    int out = plan->kernel->op.input_count;
    const View *y = kernel_result(plan->kernel);
    int64_t at[4];
    index_of(first, state->tiles, 4, at);
    for (int64_t tile = 0; tile < w->tiles; tile++, index_next(at, state->tiles, 4)) {
        int64_t pixel[] = {at[0], at[1], 4 * at[2], 4 * at[3], column};
        Destination to = {
            (float *)operands[out] + view_offset(y, pixel),
            epilogue->bias ? (const float *)operands[2] + column : NULL,
            epilogue->residual ? (const float *)operands[out - 1] + view_offset(y - 1, pixel) : NULL,
            y->strides,
            y[-1].strides,
            MIN(4, y->type.dims[2] - pixel[2]),
            MIN(4, y->type.dims[3] - pixel[3]),
        };
        for (int64_t v = 0; v < width; v += LANES)
            store_tile(w, w->sums + tile * WIDTH, &to, &activation, v, to.rows, to.columns);
        for (int64_t i = 0; activation.loop && i < to.rows * to.columns; i++)
            activate_row(&activation, to.y + i / to.columns * y->strides[2] + i % to.columns * y->strides[3], width);
    }
}

static void run_winograd(const Plan *plan, char *const *operands, int part, Worker *worker) {
    const WinogradState *state = plan->state;
    int64_t panel_stride = plan->kernel->operands[1].strides[1];
    ProductPart mine = product_part(&state->split, part);
    int64_t tiles = mine.rows.end - mine.rows.begin, blocks = ceil_div(tiles, state->block);
    for (int64_t block = 0; block < blocks; block++) {
        Range range = range_of_part(tiles, blocks, block);
        Workspace w = workspace_for(worker->scratch, range.end - range.begin, state->channels);
        memset(w.zeros, 0, state->channels * sizeof(float));
        transform_inputs(plan, &w, (const float *)operands[0], mine.rows.begin + range.begin);
        for (int64_t column = mine.columns.begin; column < mine.columns.end; column += WIDTH) {
            int64_t width = MIN(WIDTH, mine.columns.end - column);
            // A missing second panel repeats the first.
            Weights g = {(const float *)operands[1] + column / PANEL * panel_stride, 9 * PANEL,
                         width > PANEL ? panel_stride : 0};
            multiply_points(&w, g, state->channels);
            transform_outputs(plan, &w, operands, mine.rows.begin + range.begin, column, width);
        }
    }
}

// Cutting the tiles repeats the weights' transform, and cutting the channels repeats the inputs'.
static int split_winograd(WinogradState *state, int64_t tiles, int64_t columns, int threads) {
    ProductSplit *s = &state->split;
    *s = (ProductSplit){1, tiles, columns, 1, WIDTH, 1};
    int64_t blocks = ceil_div(tiles, state->block);
    bool by_tiles = tiles >= SMALL_BLOCK * (int64_t)threads;
    s->row_parts = (int)(threads == 1 ? 1
                         : by_tiles   ? MIN(round_up(blocks, threads), 8 * threads)
                                      : MIN(blocks, threads));
    s->column_parts = (int)CLAMP(threads / s->row_parts, 1, ceil_div(columns, WIDTH));
    return s->row_parts * s->column_parts;
}

static bool plan_winograd(const Kernel *kernel, int threads, Plan *plan) {
    const PackedConvAttrs *attrs = kernel->op.attrs;
    const View *w = &kernel->operands[1], *y = kernel_result(kernel);
    if (!attrs->winograd || !operands_are_floats(kernel, true) || w->strides[2] != PANEL)
        return false;
    WinogradState *state = g_new(WinogradState, 1);
    *state = (WinogradState){
        .tiles = {y->type.dims[0], y->type.dims[1], ceil_div(y->type.dims[2], 4), ceil_div(y->type.dims[3], 4)},
        .channels = kernel->operands[0].type.dims[4],
        .activation = activation_of(&attrs->epilogue),
    };
    int64_t tiles = state->tiles[0] * state->tiles[1] * state->tiles[2] * state->tiles[3];
    state->block = MIN(tiles, state->channels * attrs->columns <= SMALL_WEIGHTS ? SMALL_BLOCK : LARGE_BLOCK);
    plan->parts = split_winograd(state, tiles, attrs->columns, threads);
    plan->scratch_bytes = (workspace_for(NULL, state->block, state->channels).floats + POINTS * PANEL) * sizeof(float);
    plan->state = state;
    plan->run = run_winograd;
    return true;
}

const Codelet ISA(winograd_codelet) = {"winograd", &direct_conv_primitive, plan_winograd};
