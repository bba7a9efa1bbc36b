// A tile of up to TILE_ROWS rows and a few vectors of columns is summed in registers. A strip is a column of such
// tiles, which all read the same panel of b.
#include "backend/codelets/isa/multiply.h"

enum {
    MAX_VECTORS = 8,
    UNROLLED = 4,                 // steps of k between prefetches
    BLOCK_FLOATS = 64 << 10,      // of a, for one pass over the panels: half of a second-level cache
    SMALL_BLOCK_FLOATS = 4 << 10, // the same for the first level
    LONGEST_CHUNK = 1024,         // of k
};

typedef struct {
    const Product *p;
    const float *b;
    int64_t column;
    int last_lanes; // of the last vector
    const char *prefetch;
    int64_t prefetch_step;
} Strip;

INLINE int64_t vector_offset(int v, int64_t panel_stride) {
    return v * LANES / PANEL * panel_stride + v * LANES % PANEL;
}

// Keeps the operand of which there are fewer in registers, and streams the other.
INLINE void step(Vec sums[][MAX_VECTORS], const float *const *a, int64_t k, const float *b, int64_t panel_stride,
                 int rows, int vectors, bool pairs) {
    Vec held[MAX_VECTORS];
    if (vectors <= rows) {
        UNROLL for (int v = 0; v < vectors; v++) held[v] = load(b + vector_offset(v, panel_stride));
        UNROLL for (int r = 0; r < rows; r++) {
            Vec x = pairs ? splat_bits(a[r] + k) : splat(a[r][k]);
            UNROLL for (int v = 0; v < vectors; v++) sums[r][v] =
                pairs ? mul_add_pairs(x, held[v], sums[r][v]) : mul_add(x, held[v], sums[r][v]);
        }
    } else {
        UNROLL for (int r = 0; r < rows; r++) held[r] = pairs ? splat_bits(a[r] + k) : splat(a[r][k]);
        UNROLL for (int v = 0; v < vectors; v++) {
            Vec w = load(b + vector_offset(v, panel_stride));
            UNROLL for (int r = 0; r < rows; r++) sums[r][v] =
                pairs ? mul_add_pairs(held[r], w, sums[r][v]) : mul_add(held[r], w, sums[r][v]);
        }
    }
}

// Only a strip of one vector can be narrower than its vectors.
INLINE void begin_tile(Vec sums[][MAX_VECTORS], const Strip *s, int64_t row, int rows, int vectors) {
    const Product *p = s->p;
    int lanes = vectors == 1 ? s->last_lanes : LANES;
    UNROLL for (int v = 0; v < vectors; v++) {
        Vec bias = p->bias ? load_some(p->bias + s->column + v * LANES, lanes) : splat(0);
        UNROLL for (int r = 0; r < rows; r++) sums[r][v] = bias;
    }
    if (!p->start)
        return;
    const float *start = p->start + row * p->start_stride + s->column;
    UNROLL for (int r = 0; r < rows; r++, start += p->start_stride) UNROLL for (int v = 0; v < vectors; v++) {
        Vec value = load_some(start + v * LANES, lanes);
        sums[r][v] = p->bias ? sums[r][v] + value : value;
    }
}

INLINE void end_tile(Vec sums[][MAX_VECTORS], const Strip *s, int64_t row, int rows, int vectors) {
    const Product *p = s->p;
    if (p->activation.clamps) {
        Vec low = splat(p->activation.low), high = splat(p->activation.high);
        UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++) sums[r][v] =
            at_most(high, at_least(low, sums[r][v]));
    }
    int64_t stride = p->c_stride;
    int lanes = vectors == 1 ? s->last_lanes : LANES;
    float *c = p->c + row * stride + s->column;
    UNROLL for (int r = 0; r < rows; r++, c += stride) UNROLL for (int v = 0; v < vectors; v++)
        store_some(c + v * LANES, sums[r][v], lanes);
}

INLINE void run_strip(Strip *s, int64_t row, int64_t tiles, int rows, int vectors, bool pairs) {
    const Product *p = s->p;
    const char *prefetch = s->prefetch;
    for (; tiles > 0; tiles--, row += rows) {
        Vec sums[TILE_ROWS][MAX_VECTORS];
        begin_tile(sums, s, row, rows, vectors);
        const float *b = s->b;
        for (int64_t segment = 0; segment < p->segments; segment++) {
            const float *a[TILE_ROWS];
            if (p->table)
                UNROLL for (int r = 0; r < rows; r++) a[r] = p->table[(row + r) * p->table_stride + segment];
            else
                UNROLL for (int r = 0; r < rows; r++) a[r] = p->a + (row + r) * p->a_stride;
            int64_t k = 0, depth = p->depth, b_stride = p->b_stride, panel_stride = p->panel_stride;
            for (; k + UNROLLED <= depth; k += UNROLLED, prefetch += s->prefetch_step) {
                UNROLL for (int v = 0; v < vectors && rows > 3; v += PANEL / LANES)
                    __builtin_prefetch(prefetch + 4 * vector_offset(v, panel_stride), 0, 2);
                UNROLL for (int u = 0; u < UNROLLED; u++, b += b_stride)
                    step(sums, a, k + u, b, panel_stride, rows, vectors, pairs);
            }
            for (; k < depth; k++, b += b_stride)
                step(sums, a, k, b, panel_stride, rows, vectors, pairs);
        }
        end_tile(sums, s, row, rows, vectors);
    }
    s->prefetch = prefetch;
}

typedef void StripFunction(Strip *s, int64_t row, int64_t tiles);

#define DEFINE_STRIP(rows, vectors)                                               \
    static void floats_##rows##x##vectors(Strip *s, int64_t row, int64_t tiles) { \
        if ((rows) * (vectors) <= ACCUMULATORS)                                   \
            run_strip(s, row, tiles, rows, vectors, false);                       \
    }                                                                             \
    static void pairs_##rows##x##vectors(Strip *s, int64_t row, int64_t tiles) {  \
        if ((rows) * (vectors) <= ACCUMULATORS)                                   \
            run_strip(s, row, tiles, rows, vectors, true);                        \
    }
#define LIST_STRIP(rows, vectors) [(rows)-1][vectors] = {floats_##rows##x##vectors, pairs_##rows##x##vectors},
#define FOR_EACH_WIDTH(X, rows) X(rows, 1) X(rows, 2) X(rows, 4) X(rows, 8)
#define FOR_EACH_STRIP(X) \
    FOR_EACH_WIDTH(X, 1)  \
    FOR_EACH_WIDTH(X, 2) FOR_EACH_WIDTH(X, 3) FOR_EACH_WIDTH(X, 4) FOR_EACH_WIDTH(X, 5) FOR_EACH_WIDTH(X, 6)

FOR_EACH_STRIP(DEFINE_STRIP)
static StripFunction *const strips[TILE_ROWS][MAX_VECTORS + 1][2] = {FOR_EACH_STRIP(LIST_STRIP)};

// One chunk of k, for all rows and columns. `next` is where b will be read after it.
static void multiply_chunk(const Product *p, const float *next) {
    // The rows are shared evenly, because a last tile of one or two rows would wait on its own sums.
    int64_t tiles = ceil_div(p->rows, TILE_ROWS), low = tiles == 1 ? p->rows : p->rows / tiles,
            tall = p->rows - low * tiles;
    int vectors = MAX_VECTORS;
    for (int64_t column = 0; column < p->columns; column += (int64_t)vectors * LANES) {
        int64_t left = p->columns - column;
        while (vectors > 1 && (vectors * (low + (tall > 0)) > ACCUMULATORS || (int64_t)vectors * LANES > left))
            vectors /= 2;
        Strip s = {p, p->b + column / PANEL * p->panel_stride + column % PANEL, column, (int)MIN(left, LANES)};
        s.prefetch = (const char *)s.b;
        if (p->cold) {
            int64_t ahead = ceil_div(column + (int64_t)vectors * LANES, PANEL);
            s.prefetch = (const char *)(ahead * PANEL < p->columns || !next ? p->b + ahead * p->panel_stride : next);
            s.prefetch_step = MIN(ceil_div(UNROLLED * p->b_stride * 4, tiles), 64);
        }
        if (tall)
            strips[low][vectors][p->pairs](&s, 0, tall);
        strips[low - 1][vectors][p->pairs](&s, tall * (low + 1), tiles - tall);
    }
}

// A long sum is cut into chunks whose part of a stays in the cache. Between chunks the sums wait in c.
void multiply(const Product *product) {
    int64_t total = product->segments * product->depth,
            longest = CLAMP(BLOCK_FLOATS / product->rows, 256, LONGEST_CHUNK);
    int64_t units = product->table ? product->segments : product->depth / PANEL;
    int64_t chunks = total <= longest || product->rows <= TILE_ROWS ? 1 : MIN(ceil_div(total, longest), units);
    if (chunks == 1)
        multiply_chunk(product, NULL);
    for (int64_t chunk = 0; chunks > 1 && chunk < chunks; chunk++) {
        Product p = *product;
        int64_t first = units * chunk / chunks, end = units * (chunk + 1) / chunks;
        bool last = chunk == chunks - 1;
        if (p.table) {
            p.table += first;
            p.segments = end - first;
            p.b += first * p.depth * p.b_stride;
        } else {
            p.a += first * PANEL;
            p.depth = (last ? p.depth : end * PANEL) - first * PANEL;
            p.b += first * PANEL * p.b_stride;
        }
        if (chunk > 0) {
            p.bias = NULL;
            p.start = p.c;
            p.start_stride = p.c_stride;
        }
        p.activation.clamps &= last;
        multiply_chunk(&p, last ? product->b + ceil_div(p.columns, PANEL) * p.panel_stride
                                : p.b + p.segments * p.depth * p.b_stride);
    }
    for (int64_t row = 0; product->activation.loop && row < product->rows; row++)
        activate_row(&product->activation, product->c + row * product->c_stride, product->columns);
}

Activation activation_of(const Epilogue *epilogue) {
    LinkLoop *loop =
        epilogue_supports(epilogue->activation) ? find_link_loop(epilogue->activation, DT_F32, DT_F32) : NULL;
    return (Activation){epilogue->activation == OP_CLAMP, (float)epilogue->low, (float)epilogue->high, loop};
}

// Small weights stay in the cache however often they are read, so the rows can be few enough for the first level.
// Large ones should go by as few times as possible.
int64_t rows_per_block(int64_t rows, int64_t columns, int64_t depth) {
    int64_t most = columns * depth <= BLOCK_FLOATS ? CLAMP(SMALL_BLOCK_FLOATS / MAX(depth, 1), 24, 96) : 256;
    return rows <= most ? rows : round_up(ceil_div(rows, ceil_div(rows, most)), TILE_ROWS);
}
