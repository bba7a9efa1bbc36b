// Winograd's F(4x4, 3x3) in integers: a quarter of the products, and still exact.
//
// Without their fractions, the transforms multiply an input by 100 at most and a weight by 49, so both fit i16. The
// fractions move to the last transform, which then gives 576 times each sum, modulo 2^32. Nine has an inverse in that
// arithmetic, and 64 is a shift. That leaves 26 bits, so channels are taken in chunks whose sums cannot need more.
//
// Weights are transformed as they are needed, from the same panels of bytes that the direct method reads.
#include "backend/codelets/integer/byte_conv.h"

enum {
    SIDE = 6,
    POSITIONS = SIDE * SIDE,
    TILE_SIDE = 4,
    TILE_PIXELS = TILE_SIDE * TILE_SIDE,
    VECTORS = MAX(PANEL_VECTORS, 2), // of columns in a strip
    STRIP_COLUMNS = VECTORS * LANES,
    GROUP_TILES = REGISTERS * 3 / 4 / VECTORS, // that are multiplied together
    LINE_CHANNELS = 32,                        // as i16, in a cache line
    X_OFFSET = 128,                            // centres x, which halves the sums

    // 9 * channels * 128 * the largest weight stays under 2^25. A zero point doubles the largest weight.
    CHUNK_CHANNELS = 192,
    MOST_CHANNELS = 2048,
    KEPT_WEIGHT_BYTES = 448 << 10, // transformed weights up to this size are kept from one block to the next
    PAIR_BYTES = VECTORS * VECTOR_BYTES,
};
static const uint32_t INVERSE_OF_NINE = 0x38e38e39;

typedef struct {
    Requantizer requantizer;
    Blocks blocks; // of tiles
    int64_t channels, columns, lines;
    int row_parts, column_parts;
    bool keeps_weights;
    int64_t position_bytes; // of the transformed input: [position][line][tile][LINE_CHANNELS]
    int64_t inputs_at, weights_at, products_at, sums_at, rows_at; // in the scratch, which begins with the staged input
} WinogradState;

// ---- The three transforms

INLINE void transform_inputs(Shorts *d, int step) {
    Shorts d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step], d4 = d[4 * step], d5 = d[5 * step];
    Shorts even = d4 - (d2 << 2), odd = d3 - (d1 << 2), near = d4 - d2, far = d3 - d1;
    d[0] = ((d0 - d2) << 2) + near;
    d[step] = even + odd;
    d[2 * step] = even - odd;
    d[3 * step] = near + far + far;
    d[4 * step] = near - far - far;
    d[5 * step] = d5 - d3 - (far << 2);
}

INLINE void transform_weights(Shorts g0, Shorts g1, Shorts g2, Shorts *u, int step) {
    Shorts ends = g0 + g2, far = g0 + (g2 << 2), twice = g1 + g1;
    u[0] = g0;
    u[step] = ends + g1;
    u[2 * step] = ends - g1;
    u[3 * step] = far + twice;
    u[4 * step] = far - twice;
    u[5 * step] = g2;
}

// Gives 24 times the usual result.
INLINE void transform_products(const UVec *m, int64_t step, UVec *y, int y_step) {
    UVec near_sum = m[step] + m[2 * step], near = m[step] - m[2 * step];
    UVec far_sum = m[3 * step] + m[4 * step], far = m[3 * step] - m[4 * step];
    y[0] = ((m[0] - near_sum) << 2) + m[0] + m[0] + far_sum;
    y[y_step] = far + far - (near << 2);
    y[2 * y_step] = (far_sum - near_sum) << 2;
    y[3 * y_step] = ((far + m[5 * step] * 3) << 3) - (near << 2);
}

static void transform_tile(const WinogradState *s, const uint8_t *x, char *to) {
    int64_t channels = s->channels, row_bytes = s->blocks.axes[2].step * channels;
    for (int64_t c = 0; c < channels; c += 2 * LANES) {
        Shorts d[POSITIONS];
        UNROLL for (int i = 0; i < SIDE; i++) {
            const uint8_t *row = opaque(x + i * row_bytes + c);
            UNROLL for (int j = 0; j < SIDE; j++) d[i * SIDE + j] = load_as_shorts(row + j * channels);
            transform_inputs(d + i * SIDE, 1);
        }
        char *line = to + c / LINE_CHANNELS * s->blocks.pixels * 2 * LINE_CHANNELS + c % LINE_CHANNELS * 2;
        int64_t position_bytes = s->position_bytes;
        UNROLL for (int j = 0; j < SIDE; j++) {
            transform_inputs(d + j, SIDE);
            if (j == 1) // a constant image shows only here
                d[SIDE + 1] -= POSITIONS * X_OFFSET;
            UNROLL for (int i = 0; i < SIDE; i++) {
                store_bytes(line, (Bytes)d[i * SIDE + j]);
                line = opaque(line + position_bytes);
            }
        }
    }
}

// Positions run down each column of a tile in turn. Those of a chunk's weights lie an odd number of lines apart.
static int64_t weight_position_bytes(int64_t channels) {
    return (channels / 2 * PAIR_BYTES) | 64;
}

// Some channels of one vector of columns, to [position][pair][vector].
static void transform_quads(const char *quads, int64_t tap_bytes, int64_t channels, IVec zero, char *to) {
    Shorts zeros = as_pairs(zero);
    int64_t position_bytes = weight_position_bytes(channels);
    for (int64_t c = 0; c < channels; c += QUAD, quads += PANEL_ROW_BYTES) {
        Shorts g[9][2];
        UNROLL for (int tap = 0; tap < 9; tap++) {
            __builtin_prefetch(quads + tap * tap_bytes + 4 * PANEL_ROW_BYTES);
            widen_quads(load_bytes(quads + tap * tap_bytes), g[tap]);
        }
        for (int pair = 0; pair < 2; pair++, to += PAIR_BYTES) {
            Shorts rows[3][SIDE], u[SIDE];
            char *line = to;
            UNROLL for (int i = 0; i < 3; i++) transform_weights(g[3 * i][pair] - zeros, g[3 * i + 1][pair] - zeros,
                                                                 g[3 * i + 2][pair] - zeros, rows[i], 1);
            UNROLL for (int j = 0; j < SIDE; j++) {
                transform_weights(rows[0][j], rows[1][j], rows[2][j], u, 1);
                UNROLL for (int i = 0; i < SIDE; i++) {
                    store_bytes(line, (Bytes)u[i]);
                    line = opaque(line + position_bytes);
                }
            }
        }
    }
}

// ---- The products

typedef struct {
    const char *inputs, *weights;
    int64_t channels, line_bytes, position_bytes;
    UVec *products; // [tile][vector][position]
} Products;

enum { PRODUCTS_STEP = POSITIONS + 1 }; // odd, to spread them over the cache's sets

INLINE void multiply_tiles(const Products *p, int tiles, bool has_dot_products) {
    for (int position = 0; position < POSITIONS && tiles <= GROUP_TILES; position++) {
        Vec sums[GROUP_TILES][VECTORS];
        UNROLL for (int t = 0; t < tiles; t++) UNROLL for (int v = 0; v < VECTORS; v++) sums[t][v] = (Vec){0};
        const char *w = p->weights + position * weight_position_bytes(p->channels);
        const char *line = p->inputs + position * p->position_bytes;
        for (int64_t left = p->channels; left > 0; left -= LINE_CHANNELS, line += p->line_bytes) {
            const char *next =
                left > LINE_CHANNELS ? line + p->line_bytes : p->inputs + (position + 1) * p->position_bytes;
            for (const char *x = line, *end = x + 2 * MIN(left, LINE_CHANNELS); x < end; x += 4, w += PAIR_BYTES) {
                Vec held[VECTORS];
                UNROLL for (int v = 0; v < VECTORS; v++) held[v] = (Vec)load_bytes(w + v * VECTOR_BYTES);
                __builtin_prefetch(next);
                next += 4 * tiles;
                UNROLL for (int t = 0; t < tiles; t++) {
                    Vec pair = splat_bits(x + t * 2 * LINE_CHANNELS);
                    UNROLL for (int v = 0; v < VECTORS; v++) if (has_dot_products)
                        DOT_PRODUCT("vpdpwssd", pair, held[v], sums[t][v]);
                    if (!has_dot_products)
                        add_pair_products(pair, held, sums[t], VECTORS);
                }
            }
        }
        UNROLL for (int t = 0; t < tiles; t++) UNROLL for (int v = 0; v < VECTORS; v++)
            p->products[(t * VECTORS + v) * PRODUCTS_STEP + position] = (UVec)sums[t][v];
    }
}

// clang-format off
#define DEFINE(tiles) \
    static void multiply_##tiles(const Products *p) { \
        if (HAS_DOT_PRODUCTS) multiply_tiles(p, tiles, true); else multiply_tiles(p, tiles, false); \
    }
#define LIST(tiles) multiply_##tiles,
#define FOR_EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12)
FOR_EACH_HEIGHT(DEFINE)
static void (*const multipliers[])(const Products *p) = {FOR_EACH_HEIGHT(LIST)};
// clang-format on

// Adds a chunk's share to sums[pixel][vector], or to `start` if that is not NULL.
static void add_tile(const UVec *products, const IVec *start, IVec *sums) {
    for (int v = 0; v < VECTORS; v++, products += PRODUCTS_STEP) {
        UVec half[TILE_SIDE * SIDE], y[TILE_SIDE];
        UNROLL for (int j = 0; j < SIDE; j++) transform_products(products + j * SIDE, 1, half + j, SIDE);
        UNROLL for (int i = 0; i < TILE_SIDE; i++) {
            transform_products(half + i * SIDE, 1, y, 1);
            UNROLL for (int j = 0; j < TILE_SIDE; j++) {
                IVec *sum = &sums[(i * TILE_SIDE + j) * VECTORS + v];
                *sum = (IVec)((UVec)((IVec)(y[j] * INVERSE_OF_NINE) >> 6) + (UVec)(start ? start[v] : *sum));
            }
        }
    }
}

// ---- The loop nest

typedef struct {
    const WinogradState *state;
    Call call;
    char *scratch;
    int64_t tiles; // of the block
    int64_t *y_rows, *residual_rows;
    uint16_t *inside; // for each tile, a bit for each of its pixels that the result has
    Requantizer requantizer;
    IVec start[VECTORS], w_zero[VECTORS];
} Work;

// Transforms the block's input, and lists where its pixels go.
static void begin_block(Work *w, int64_t index) {
    const WinogradState *s = w->state;
    const Kernel *kernel = w->call.kernel;
    const View *y = kernel_result(kernel), *residual = &kernel->operands[INTEGER_RESIDUAL];
    Block block = block_at(&s->blocks, index);
    View x = kernel->operands[INTEGER_X];
    x.data = w->call.operands[INTEGER_X];
    stage_block(&s->blocks, &block, &x, *w->call.operands[INTEGER_X_ZERO], STAGE_BYTES, w->scratch);
    int y_size = dtype_size(y->type.dtype), residual_size = dtype_size(residual->type.dtype);
    w->tiles = 0;
    FOR_EACH_INDEX (tile, block.windows, 4) {
        int64_t staged = 0, pixel[4], y_at = 0, residual_at = 0;
        for (int axis = 0; axis < 4; axis++) {
            staged += tile[axis] * window_step(&s->blocks.axes[axis]);
            pixel[axis] = (block.first[axis] + tile[axis]) * (axis < 2 ? 1 : TILE_SIDE);
            y_at += pixel[axis] * y->strides[axis];
            residual_at += pixel[axis] * residual->strides[axis];
        }
        transform_tile(s, (const uint8_t *)w->scratch + staged * s->channels,
                       w->scratch + s->inputs_at + w->tiles * 2 * LINE_CHANNELS);
        int64_t *y_row = w->y_rows + w->tiles * TILE_PIXELS, *residual_row = w->residual_rows + w->tiles * TILE_PIXELS;
        int64_t height = MIN(y->type.dims[2] - pixel[2], TILE_SIDE), width = MIN(y->type.dims[3] - pixel[3], TILE_SIDE);
        w->inside[w->tiles++] = 0x1111 * ((1 << width) - 1) & ((1 << TILE_SIDE * height) - 1);
        for (int64_t i = 0; i < height; i++)
            for (int64_t j = 0; j < width; j++) {
                *y_row++ = (y_at + i * y->strides[2] + j * y->strides[3]) * y_size;
                *residual_row++ = (residual_at + i * residual->strides[2] + j * residual->strides[3]) * residual_size;
            }
    }
}

// The pixels that the result has move to the front, as their offsets did.
static void end_tile(const Work *w, int64_t tile, IVec *sums) {
    int count = w->inside[tile] == UINT16_MAX ? TILE_PIXELS : 0;
    for (unsigned left = count ? 0 : w->inside[tile]; left; left &= left - 1)
        memmove(sums + count++ * VECTORS, sums + __builtin_ctz(left) * VECTORS, PAIR_BYTES);
    requantize_rows_for(&w->requantizer, STRIP_COLUMNS / PANEL)(&w->requantizer, tile * TILE_PIXELS, count, sums);
}

static void run_chunk(const Work *w, Range channels, const char *weights) {
    const WinogradState *s = w->state;
    bool is_first = channels.begin == 0, is_last = channels.end == s->channels;
    Products p = {.weights = weights,
                  .channels = channels.end - channels.begin,
                  .line_bytes = s->blocks.pixels * 2 * LINE_CHANNELS,
                  .position_bytes = s->position_bytes,
                  .products = (UVec *)(w->scratch + s->products_at)};
    for (int64_t group = 0, groups = ceil_div(w->tiles, GROUP_TILES); group < groups; group++) {
        Range tiles = range_of_part(w->tiles, groups, group);
        p.inputs =
            w->scratch + s->inputs_at + channels.begin / LINE_CHANNELS * p.line_bytes + tiles.begin * 2 * LINE_CHANNELS;
        multipliers[tiles.end - tiles.begin - 1](&p);
        for (int64_t tile = tiles.begin; tile < tiles.end; tile++) {
            IVec *sums = (IVec *)(w->scratch + s->sums_at) + (is_first && is_last ? 0 : tile * TILE_PIXELS * VECTORS);
            add_tile(p.products + (tile - tiles.begin) * VECTORS * PRODUCTS_STEP, is_first ? w->start : NULL, sums);
            if (is_last)
                end_tile(w, tile, sums);
        }
    }
}

// Room for the transformed weights of so many channels, in however many chunks.
static int64_t weight_bytes(int64_t channels) {
    return POSITIONS * (channels / 2 * PAIR_BYTES + ceil_div(channels, LINE_CHANNELS) * 64);
}

static void run_strip(Work *w, int64_t strip, char *weights, bool transforms) {
    const WinogradState *s = w->state;
    int64_t tap_bytes = s->channels * PANEL, panel_bytes = 9 * tap_bytes + PANEL_ROW_BYTES;
    Columns columns = {strip * STRIP_COLUMNS, MIN(STRIP_COLUMNS, s->columns - strip * STRIP_COLUMNS),
                       w->call.operands[INTEGER_W] + strip * (STRIP_COLUMNS / PANEL) * panel_bytes};
    bool is_asymmetric = begin_strip(&w->call, &columns, X_OFFSET, &w->requantizer, w->start, w->w_zero);
    aim_requantizer(&w->call, (int64_t[4]){0}, columns.first, &w->requantizer);
    int64_t chunks = ceil_div(s->channels, CHUNK_CHANNELS >> is_asymmetric);
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
        Range lines = range_of_part(s->lines, chunks, chunk);
        Range channels = {lines.begin * LINE_CHANNELS, MIN(lines.end * LINE_CHANNELS, s->channels)};
        char *own = weights + (s->keeps_weights ? weight_bytes(channels.begin) : 0);
        for (int v = 0; transforms && v * LANES < columns.count; v++)
            transform_quads(columns.packed + v / PANEL_VECTORS * panel_bytes + v % PANEL_VECTORS * VECTOR_BYTES +
                                channels.begin * PANEL,
                            tap_bytes, channels.end - channels.begin, w->w_zero[v], own + v * VECTOR_BYTES);
        run_chunk(w, channels, own);
    }
}

static void run_winograd(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const WinogradState *s = prepared->state;
    Work w = {s, {prepared->kernel, operands}, worker->scratch, .requantizer = s->requantizer};
    w.requantizer.y_rows = w.y_rows = (int64_t *)(w.scratch + s->rows_at);
    w.requantizer.residual_rows = w.residual_rows = w.y_rows + s->blocks.pixels * TILE_PIXELS;
    w.inside = (uint16_t *)(w.residual_rows + s->blocks.pixels * TILE_PIXELS);
    Range blocks = range_of_part(s->blocks.count, s->row_parts, part / s->column_parts);
    Range strips = range_of_part(ceil_div(s->columns, STRIP_COLUMNS), s->column_parts, part % s->column_parts);
    for (int64_t block = blocks.begin; block < blocks.end; block++) {
        begin_block(&w, block);
        for (int64_t strip = strips.begin; strip < strips.end; strip++) {
            int64_t kept_at = s->keeps_weights ? (strip - strips.begin) * weight_bytes(s->channels) : 0;
            run_strip(&w, strip, w.scratch + s->weights_at + kept_at, !s->keeps_weights || block == blocks.begin);
        }
    }
}

// ---- Preparing

// In the time of one instruction that multiplies, for each vector of columns.
static bool is_faster(const WinogradState *s, const Type *y) {
    enum { TO_END_TILE = 220, TO_TRANSFORM_LINE = 220, TO_TRANSFORM_PAIR = 150 };
    double channels = (double)s->channels, pixels = (double)type_count(y) / (double)s->columns;
    double tiles =
        (double)dims_product(DIMS(s->blocks.size[0], s->blocks.size[1], s->blocks.size[2], s->blocks.size[3]));
    double vectors = (double)ceil_div(s->columns, LANES), padded = (double)round_up((int64_t)vectors, VECTORS);
    double each_tile = POSITIONS * channels / 2 + TO_END_TILE * (double)ceil_div(s->channels, CHUNK_CHANNELS);
    double transforms = s->keeps_weights ? s->row_parts : (double)s->blocks.count;
    double winograd = tiles * (each_tile * padded + TO_TRANSFORM_LINE * channels / (2 * LANES) * s->column_parts) +
                      transforms * vectors * TO_TRANSFORM_PAIR * channels / 2;
    double products_each = has_byte_products() ? QUAD : LANES == 8 ? 3 : 2; // AVX2's, if the input can be narrowed
    return winograd < 0.95 * pixels * vectors * 9 * channels / products_each;
}

// Kept weights leave blocks free to be small. Otherwise each block transforms them all, and should be large.
static void split_work(WinogradState *s, const Window *tiles, const View *x, int threads) {
    enum { FEWEST_TILES = 24, SMALL_BLOCK_BYTES = 160 << 10, LARGE_BLOCK_TILES = 64, STAGED_A_TILE = 26 };
    int64_t count = x->type.dims[0] * dims_product(tiles->size), strips = ceil_div(s->columns, STRIP_COLUMNS);
    s->row_parts = (int)CLAMP(count / FEWEST_TILES, 1, threads);
    s->column_parts = (int)MIN(threads / s->row_parts, strips);
    s->keeps_weights = ceil_div(strips, s->column_parts) * weight_bytes(s->channels) <= KEPT_WEIGHT_BYTES;
    int64_t most = s->keeps_weights
                       ? CLAMP(SMALL_BLOCK_BYTES / (2 * POSITIONS * s->channels), FEWEST_TILES, LARGE_BLOCK_TILES)
                       : LARGE_BLOCK_TILES;
    s->blocks = choose_blocks(tiles, x, s->row_parts, most * STAGED_A_TILE);
    if (!s->keeps_weights && threads > 1) // more parts then cost nothing
        s->row_parts = parts_for(s->blocks.count, 1e9, threads);
    s->row_parts = (int)MIN(s->row_parts, s->blocks.count);
}

static int64_t place_scratch(WinogradState *s) {
    int64_t tiles = s->blocks.pixels, strips = ceil_div(ceil_div(s->columns, STRIP_COLUMNS), s->column_parts);
    s->position_bytes = (s->lines * tiles | 1) * 2 * LINE_CHANNELS;
    s->inputs_at = round_up(s->blocks.staged_pixels * s->channels, 64) + 64;
    s->weights_at = s->inputs_at + POSITIONS * s->position_bytes;
    s->products_at =
        s->weights_at + (s->keeps_weights ? strips * weight_bytes(s->channels) : weight_bytes(CHUNK_CHANNELS));
    s->sums_at = s->products_at + round_up((int64_t)GROUP_TILES * PRODUCTS_STEP * PAIR_BYTES, 64);
    s->rows_at = s->sums_at + tiles * TILE_PIXELS * PAIR_BYTES;
    return s->rows_at + tiles * (int64_t)(sizeof(int64_t) * 2 * TILE_PIXELS + sizeof(uint16_t));
}

bool prepare_byte_winograd(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const ByteConvAttrs *attrs = kernel->op.attrs;
    const View *x = &kernel->operands[INTEGER_X];
    Window tiles = attrs->window;
    WinogradState s = {requantizer_for(kernel), .channels = x->type.dims[4], .columns = attrs->columns,
                       .lines = ceil_div(x->type.dims[4], LINE_CHANNELS)};
    if (attrs->groups != 1 || !dims_equal(tiles.kernel, DIMS(1, 3, 3)) || !dims_equal(tiles.strides, DIMS(1, 1, 1)) ||
        !dims_equal(tiles.dilations, DIMS(1, 1, 1)) || s.channels % QUAD != 0 || s.channels > MOST_CHANNELS)
        return false;
    for (int axis = 1; axis < 3; axis++) {
        tiles.kernel.at[axis] = SIDE;
        tiles.strides.at[axis] = TILE_SIDE;
        tiles.size.at[axis] = ceil_div(tiles.size.at[axis], TILE_SIDE);
    }
    split_work(&s, &tiles, x, threads);
    if (!is_faster(&s, &kernel_result(kernel)->type))
        return false;
    prepared->scratch_bytes = place_scratch(&s);
    prepared->state = copy_with_vectors(&s, sizeof s);
    prepared->free_state = g_aligned_free;
    prepared->codelet = "byte_winograd";
    prepared->parts = s.row_parts * s.column_parts;
    prepared->run = run_winograd;
    return true;
}
