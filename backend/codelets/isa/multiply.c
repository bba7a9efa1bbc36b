// A tile of up to TILE_ROWS rows and a few vectors of columns is summed in registers. A strip is a column of such
// tiles, which all read the same panel of b.
#include "backend/codelets/isa/multiply.h"

#include <math.h>

enum {
    MAX_VECTORS = 8,

    UNROLLED = 4,                 // steps of k between prefetches
    SMALL_BLOCK_FLOATS = 4 << 10, // of a, for a block that stays in the first-level cache
    LONGEST_CHUNK = 1024,         // of k
};

typedef struct {
    const Product *p;
    const float *b, *bias;
    int64_t column;
    int last_lanes; // of the last vector: only strips of one or two may end in a partial one
    const char *prefetch;
    int64_t prefetch_step;
    int64_t c_ahead, start_ahead; // how far from a tile to prefetch its successor
} Strip;

// A strip of floats reads its rows directly or through a table.
typedef enum { PLAIN, TABLED, PAIRS, QUADS, STRIP_KINDS } StripKind;

INLINE Vec add_product(StripKind kind, Vec a, Vec b, Vec sum) {
    return kind == PAIRS ? mul_add_pairs(a, b, sum) : kind == QUADS ? mul_add_quads(a, b, sum) : accumulate(a, b, sum);
}

INLINE Vec splat_element(StripKind kind, const float *element) {
    return kind >= PAIRS ? splat_bits(element) : splat(*element);
}

// Keeps the operand of which there are fewer in registers, and streams the other.
INLINE void step(Vec sums[][MAX_VECTORS], const float *const *a, int64_t k, const float *b, int64_t panel_stride,
                 int rows, int vectors, StripKind kind) {
    Vec held[MAX_VECTORS];
    if (vectors <= rows) {
        UNROLL for (int v = 0; v < vectors; v++) held[v] = load(b + vector_offset(v, panel_stride));
        UNROLL for (int r = 0; r < rows; r++) {
            Vec x = splat_element(kind, a[r] + k);
            UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = add_product(kind, x, held[v], sums[r][v]);
        }
    } else {
        UNROLL for (int r = 0; r < rows; r++) held[r] = splat_element(kind, a[r] + k);
        UNROLL for (int v = 0; v < vectors; v++) {
            Vec w = load(b + vector_offset(v, panel_stride));
            UNROLL for (int r = 0; r < rows; r++) sums[r][v] = add_product(kind, held[r], w, sums[r][v]);
        }
    }
}

// `lanes` is the width of the last vector.
INLINE void begin_tile(Vec sums[][MAX_VECTORS], const Strip *s, const float *start, int lanes, int rows, int vectors,
                       StripKind kind) {
    Vec bias[MAX_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) bias[v] = load_some(s->bias + v * LANES, v + 1 < vectors ? LANES : lanes);
    if (!start) {
        UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = bias[v];
        return;
    }
    int64_t stride = s->p->start_stride, ahead = s->start_ahead;
    UNROLL for (int r = 0; r < rows; r++, start += stride) UNROLL for (int v = 0; v < vectors; v++) {
        Vec value = load_some(start + v * LANES, v + 1 < vectors ? LANES : lanes);
        sums[r][v] = kind >= PAIRS ? (Vec)((UVec)value + (UVec)bias[v]) : value + bias[v];
        if (v * LANES % PANEL == 0)
            __builtin_prefetch(start + v * LANES + ahead, 0, 2);
    }
}

INLINE void end_tile(Vec sums[][MAX_VECTORS], const Strip *s, float *c, int lanes, int rows, int vectors) {
    const Activation *activation = &s->p->activation;
    if (activation->clamps) {
        Vec low = splat(activation->low), high = splat(activation->high);
        UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++) sums[r][v] =
            at_least(low, sums[r][v]);
        if (activation->high < INFINITY)
            UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++) sums[r][v] =
                at_most(high, sums[r][v]);
    }
    int64_t stride = s->p->c_stride, ahead = s->c_ahead;
    UNROLL for (int r = 0; r < rows; r++, c += stride) UNROLL for (int v = 0; v < vectors; v++) {
        store_some(c + v * LANES, sums[r][v], v + 1 < vectors ? LANES : lanes);
        if (v * LANES % PANEL == 0)
            __builtin_prefetch(c + v * LANES + ahead, 1);
    }
}

// Adds one run of k to the sums, and returns where b goes on.
INLINE const float *sum_run(Vec sums[][MAX_VECTORS], const Strip *s, const float *const *a, const float *b,
                            const char **prefetch, int rows, int vectors, StripKind kind) {
    int64_t k = 0, depth = s->p->depth, b_stride = s->p->b_stride, panel_stride = s->p->panel_stride;
    for (; k < depth - (UNROLLED - 1); k += UNROLLED, *prefetch += s->prefetch_step) {
        UNROLL for (int v = 0; v < vectors && rows > 3; v += PANEL / LANES)
            __builtin_prefetch(*prefetch + 4 * vector_offset(v, panel_stride), 0, 2);
        UNROLL for (int u = 0; u < UNROLLED; u++, b += b_stride)
            step(sums, a, k + u, b, panel_stride, rows, vectors, kind);
    }
    for (; k < depth; k++, b += b_stride)
        step(sums, a, k, b, panel_stride, rows, vectors, kind);
    return b;
}

INLINE void run_strip(Strip *s, int64_t row, int64_t tiles, int rows, int vectors, StripKind kind) {
    const Product *p = s->p;
    const char *prefetch = s->prefetch;
    bool whole = vectors > 2 || s->last_lanes == LANES;
    float *c = p->c + row * p->c_stride + s->column;
    const float *start = p->start ? p->start + row * p->start_stride + s->column : NULL;
    const float *next = kind == TABLED ? NULL : p->a + row * p->a_stride;
    for (; tiles > 0; tiles--, row += rows, c += rows * p->c_stride) {
        Vec sums[TILE_ROWS][MAX_VECTORS];
        if (whole)
            begin_tile(sums, s, start, LANES, rows, vectors, kind);
        else
            begin_tile(sums, s, start, s->last_lanes, rows, vectors, kind);
        if (start)
            start += rows * p->start_stride;
        const float *a[TILE_ROWS], *b = s->b;
        if (kind == TABLED) {
            const float *const *entry = p->table + row;
            for (int64_t left = p->segments; left > 0; left--, entry += p->table_stride) {
                UNROLL for (int r = 0; r < rows; r++) a[r] = entry[r] + p->table_offset;
                b = sum_run(sums, s, a, b, &prefetch, rows, vectors, kind);
            }
        } else {
            UNROLL for (int r = 0; r < rows; r++, next += p->a_stride) a[r] = next;
            sum_run(sums, s, a, b, &prefetch, rows, vectors, kind);
        }
        if (whole)
            end_tile(sums, s, c, LANES, rows, vectors);
        else
            end_tile(sums, s, c, s->last_lanes, rows, vectors);
    }
    s->prefetch = prefetch;
}

typedef void StripFunction(Strip *s, int64_t row, int64_t tiles);

#define DEFINE_KIND(rows, vectors, kind)                                                   \
    static void strip_##rows##x##vectors##_##kind(Strip *s, int64_t row, int64_t tiles) {  \
        if ((rows) * (vectors) <= ACCUMULATORS && ((rows) < TILE_ROWS || (kind) != QUADS)) \
            run_strip(s, row, tiles, rows, vectors, kind);                                 \
    }
#define LIST_KIND(rows, vectors, kind) [(rows)-1][vectors][kind] = strip_##rows##x##vectors##_##kind,
#define FOR_EACH_KIND(X, rows, vectors) \
    X(rows, vectors, PLAIN) X(rows, vectors, TABLED) X(rows, vectors, PAIRS) X(rows, vectors, QUADS)
#define FOR_EACH_WIDTH(X, rows) \
    FOR_EACH_KIND(X, rows, 1) FOR_EACH_KIND(X, rows, 2) FOR_EACH_KIND(X, rows, 4) FOR_EACH_KIND(X, rows, 8)
#define FOR_EACH_STRIP(X) \
    FOR_EACH_WIDTH(X, 1)  \
    FOR_EACH_WIDTH(X, 2) FOR_EACH_WIDTH(X, 3) FOR_EACH_WIDTH(X, 4) FOR_EACH_WIDTH(X, 5) FOR_EACH_WIDTH(X, 6)

FOR_EACH_STRIP(DEFINE_KIND)
static StripFunction *const strips[TILE_ROWS][MAX_VECTORS + 1][STRIP_KINDS] = {FOR_EACH_STRIP(LIST_KIND)};

// One chunk of k, for all rows and columns. `next` is where b will be read after it.
static void multiply_chunk(const Product *p, const float *next) {
    // The rows are shared evenly, because a last tile of one or two rows would wait on its own sums.
    // Quads need two more registers than floats, and so a row less.
    int64_t tiles = p->elements == BYTE_QUADS ? ceil_div(p->rows, TILE_ROWS - 1) : ceil_div(p->rows, TILE_ROWS);
    int64_t low = tiles == 1 ? p->rows : p->rows / tiles, tall = p->rows - low * tiles;
    static const float no_bias[MAX_VECTORS * LANES];
    StripKind kind = p->elements == BYTE_QUADS ? QUADS : p->elements == SHORT_PAIRS ? PAIRS : p->table ? TABLED : PLAIN;
    int vectors = MAX_VECTORS;
    Strip s = {p, .prefetch = (const char *)(p->upcoming ? p->upcoming : p->b)};
    if (p->cold) {
        s.prefetch_step = MIN(ceil_div(UNROLLED * p->b_stride * 4, tiles), 64);
    } else if (p->upcoming) {
        int64_t prefetches = tiles * ceil_div(p->columns, STRIP_COLUMNS) * p->segments * (p->depth / UNROLLED);
        s.prefetch_step = MIN(ceil_div(p->upcoming_floats * 4, MAX(prefetches, 1)), 64);
        s.c_ahead = p->rows * p->c_stride;
        s.start_ahead = p->rows * p->start_stride;
    }
    for (; s.column < p->columns; s.column += (int64_t)vectors * LANES) {
        int64_t left = p->columns - s.column;
        while (vectors > 1 &&
               (vectors * (low + (tall > 0)) > ACCUMULATORS || left < (vectors == 2 ? LANES + 1 : vectors * LANES)))
            vectors /= 2;
        s.b = p->b + s.column / PANEL * p->panel_stride + s.column % PANEL;
        s.bias = p->bias ? p->bias + s.column : no_bias;
        s.last_lanes = (int)MIN(left - (int64_t)(vectors - 1) * LANES, LANES);
        if (p->cold) {
            int64_t ahead = ceil_div(s.column + (int64_t)vectors * LANES, PANEL);
            s.prefetch = (const char *)(ahead * PANEL < p->columns || !next ? p->b + ahead * p->panel_stride : next);
            s.c_ahead = s.start_ahead = MAX(vectors * LANES, PANEL);
        }
        if (tall)
            strips[low][vectors][kind](&s, 0, tall);
        strips[low - 1][vectors][kind](&s, tall * (low + 1), tiles - tall);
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
            p.table += first * p.table_stride;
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
    int64_t most = stays_cached(columns, depth) ? CLAMP(SMALL_BLOCK_FLOATS / MAX(depth, 1), 24, 96) : 256;
    return rows <= most ? rows : round_up(ceil_div(rows, ceil_div(rows, most)), TILE_ROWS);
}
