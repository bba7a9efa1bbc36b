// The pairwise matmul of backend/fused/pairwise.h. Rows are scaled and packed a chunk of k at a time, and then go by
// each panel of weights in microtiles.
#include "backend/codelets/matmul/pairwise.h"

#if HAS_PAIRWISE_MATMUL
#include "backend/codelets/lanes.h"

#include <math.h>

// One chunk of k for a block of rows, which are shared evenly between microtiles.
typedef struct {
    const Matmul *product; // with this chunk's b, corrections, start and epilogue
    int64_t first, depth;
    const char *next;              // where b will be read after this chunk
    int64_t microtiles, low, tall; // `tall` microtiles have one row more than `low`
    float extras[MOST_BLOCK_ROWS], unscales[MOST_BLOCK_ROWS];
    int plain_rows[MOST_BLOCK_ROWS], plain_count;
    void (*plainly)(const Matmul *);
} Chunk;

// ---- Packing

INLINE int64_t tile_start(const Chunk *c, int64_t microtile) {
    return microtile * c->low + MIN(microtile, c->tall);
}

// Where the microtile that starts at `row` lies.
INLINE float *packed_rows(const Chunk *c, int64_t row) {
    return c->product->packing + PAIRWISE_GATHERING_FLOATS + row * round_up(c->depth, PAIRWISE_ROUND);
}

// The chunk's part of a row, in one piece. There are PAIRWISE_ROWS places to gather one in.
INLINE const float *gather_row(const Chunk *c, int64_t row, int64_t place) {
    const Matmul *p = c->product;
    float *room = p->packing + place * GATHERED_STRIDE;
    if (p->segments == 1)
        return p->table[row] + p->table_offset + c->first;
    int64_t segment = c->first ? (uint32_t)c->first / (uint32_t)p->depth : 0, from = c->first - segment * p->depth;
    for (int64_t done = 0; done < c->depth; done += p->depth - from, from = 0, segment++) {
        const float *run = p->table[segment * p->table_stride + row] + p->table_offset + from;
        int64_t count = MIN(p->depth - from, c->depth - done), i = 0;
        for (; i + LANES <= count; i += LANES)
            store(room + done + i, load(run + i));
        if (i < count && count > LANES)
            store(room + done + count - LANES, load(run + count - LANES));
        else if (i < count)
            store(room + done, load_some(run, count));
    }
    return room;
}

INLINE unsigned lanes_set(IVec mask) {
    return _mm512_movepi32_mask((Native)mask);
}

// Lays each microtile's rows out as [rounds][rows][PAIRWISE_ROUND], each times the power of two that brings it to the
// weights' size. A row is left as zeros, and listed for a plain product, if it is not finite, if it is near an end of
// float's range, or if four elements outweigh the rest: a one-hot row, for one, should give the weights exactly.
static void pack_tiles(Chunk *c, int64_t first_tile, int64_t end_tile) {
    static const Vec signs = {1, 0, 0, -1, 0, 0, 1, 0, 0, -1, 0, 0, 1, 0, 0, 0};
    int64_t first = tile_start(c, first_tile), rows = tile_start(c, end_tile) - first;
    const float *from[PAIRWISE_ROWS];
    for (int64_t r = 0; r < rows; r++)
        from[r] = gather_row(c, first + r, r);
    Vec sizes[LANES], squares[LANES], extras[LANES];
    int64_t depth = c->depth, whole = depth / PAIRWISE_ROUND * PAIRWISE_ROUND;
    for (int64_t r = 0; r < rows; r++) {
        Vec x = load_some(from[r] + whole, depth - whole), size = absolute(x), square = x * x, extra = splat(0);
        for (int64_t k = 0; k < whole; k += PAIRWISE_ROUND) {
            x = load(from[r] + k);
            size += absolute(x);
            square = mul_add(x, x, square);
            extra = mul_add(x, (Vec)_mm512_alignr_epi32((Native)x, (Native)x, 1), extra);
        }
        sizes[r] = size, squares[r] = square, extras[r] = extra * signs;
    }
    for (int64_t r = rows; r < LANES; r++)
        sizes[r] = squares[r] = extras[r] = splat(0);
    Vec size = sums_of_lanes(sizes), square = sums_of_lanes(squares);
    unsigned crosses = lanes_set((size * size > 4.5F * square) & (square > 0x1p-60F) & (square < 0x1p60F));
    for (unsigned plain = lanes_set(size != 0) & ~crosses; plain; plain &= plain - 1)
        c->plain_rows[c->plain_count++] = (int)first + __builtin_ctz(plain);

    // The root mean square over the weights', times the root of two, so that dropping the fraction rounds it.
    Vec ratio = square_root(square * (2 / (float)depth)) / (1.25F * c->product->weight_size);
    Vec unscale = _mm512_maskz_mov_ps(crosses, (Vec)((IVec)ratio & 0x7f800000));
    Vec scale = _mm512_maskz_div_ps(crosses, splat(1), unscale);
    store_some(c->unscales + first, unscale, rows);
    store_some(c->extras + first, _mm512_maskz_mul_ps(crosses, sums_of_lanes(extras) * scale, -scale), rows);
    for (int64_t r = 0, microtile = first_tile; microtile < end_tile; microtile++) {
        int64_t top = tile_start(c, microtile), height = tile_start(c, microtile + 1) - top;
        for (int64_t i = 0; i < height; i++, r++) {
            float *to = packed_rows(c, top) + i * PAIRWISE_ROUND;
            __mmask16 kept = crosses >> r & 1 ? 0xffff : 0;
            Vec factor = splat(scale[r]);
            for (int64_t k = 0; k < whole; k += PAIRWISE_ROUND, to += height * PAIRWISE_ROUND)
                store(to, _mm512_maskz_mul_ps(kept, factor, load(from[r] + k)));
            if (whole < depth)
                store(to, _mm512_maskz_mul_ps(kept, factor, load_some(from[r] + whole, depth - whole)));
        }
    }
}

// ---- Tiles

// A column of microtiles. Its function moves `row` and `ahead` past those that it has done.
typedef struct {
    const Chunk *chunk;
    int64_t row, column;
    const float *b; // the column's panels
    int64_t panel_stride;
    Lookahead ahead;
} Strip;

#define EACH_ROW UNROLL for (int r = 0; r < rows; r++)
#define EACH_VECTOR UNROLL for (int v = 0; v < vectors; v++)

typedef Vec Sums[PAIRWISE_ROWS][WIDE_PAIRWISE_VECTORS];

// On Zen 4 a broadcast of its own takes a turn of an adder or a multiplier, and one within an instruction takes none.
// So a narrow microtile reads its numbers in place, and a wide one shares each between its vectors.
INLINE Vec plus_number(Vec b, const float *a, int sign, int vectors) {
    Vec sum;
    if (vectors > 1)
        sum = sign > 0 ? b + *a : b - *a;
    else if (sign > 0)
        __asm__ volatile("vaddps %2%{1to16%}, %1, %0" : "=v"(sum) : "v"(b), "m"(*a));
    else
        __asm__ volatile("vsubps %2%{1to16%}, %1, %0" : "=v"(sum) : "v"(b), "m"(*a));
    return sum;
}

INLINE void add_step(Vec *sums, int vectors, const float *a, const Vec *b) {
    EACH_VECTOR sums[v] = vectors > 1 ? accumulate(splat(*a), b[v], sums[v]) : accumulate_number(a, b[v], sums[v]);
}

INLINE void add_pair(Vec *sums, int vectors, const float *a, const Vec *b0, const Vec *b1, int sign) {
    EACH_VECTOR {
        Vec left = plus_number(b1[v], a, sign, vectors), right = plus_number(b0[v], a + 1, sign, vectors);
        sums[v] = sign > 0 ? accumulate(left, right, sums[v]) : deduct(left, right, sums[v]);
    }
}

// A pair and the step after it, row by row, so that both kinds of unit are always busy.
INLINE void sum_triple(Sums sums, int rows, int vectors, const float *a, const float *const *panels, int step,
                       int sign) {
    Vec weights[3][WIDE_PAIRWISE_VECTORS];
    UNROLL for (int k = 0; k < 3; k++) EACH_VECTOR weights[k][v] = load(panels[v] + (step + k) * PANEL);
    EACH_ROW {
        add_step(sums[r], vectors, a + r * PAIRWISE_ROUND + step + 2, weights[2]);
        add_pair(sums[r], vectors, a + r * PAIRWISE_ROUND + step, weights[0], weights[1], sign);
    }
}

INLINE void sum_step(Sums sums, int rows, int vectors, const float *a, const float *const *panels, int step) {
    Vec weights[WIDE_PAIRWISE_VECTORS];
    EACH_VECTOR weights[v] = load(panels[v] + step * PANEL);
    EACH_ROW add_step(sums[r], vectors, a + r * PAIRWISE_ROUND + step, weights);
}

INLINE void sum_tile(Strip *s, Sums sums, int rows, int vectors) {
    int64_t depth = s->chunk->depth;
    const float *a = packed_rows(s->chunk, s->row), *panels[WIDE_PAIRWISE_VECTORS];
    EACH_VECTOR panels[v] = opaque(s->b + v * s->panel_stride);
    Lookahead ahead = s->ahead;
    for (; depth >= PAIRWISE_ROUND; depth -= PAIRWISE_ROUND, a += rows * PAIRWISE_ROUND) {
        look_ahead(&ahead);
        UNROLL for (int pair = 0; pair < PAIRWISE_PAIRS; pair++)
            sum_triple(sums, rows, vectors, a, panels, 3 * pair, pairwise_sign(pair));
        sum_step(sums, rows, vectors, a, panels, PAIRWISE_ROUND - 1);
        EACH_VECTOR panels[v] = opaque(panels[v] + PAIRWISE_ROUND * PANEL);
    }
    for (; depth > 0; depth--, a++) {
        sum_step(sums, rows, vectors, a, panels, 0);
        EACH_VECTOR panels[v] += PANEL;
    }
    s->ahead = ahead;
}

INLINE void prefetch_rows(const float *first, int64_t stride, int rows, int vectors) {
    EACH_ROW {
        EACH_VECTOR __builtin_prefetch(first + v * LANES);
        first = opaque(first + stride);
    }
}

INLINE void begin_tile(const Strip *s, Sums sums, int rows, int vectors) {
    const Matmul *p = s->chunk->product;
    EACH_VECTOR {
        Vec corrections = load(p->corrections + s->column + v * LANES);
        EACH_ROW sums[r][v] = s->chunk->extras[s->row + r] - corrections;
    }
    prefetch_rows(p->c + s->row * p->c_stride + s->column, p->c_stride, rows, vectors);
    if (p->start && p->start != p->c)
        prefetch_rows(p->start + s->row * p->start_stride + s->column, p->start_stride, rows, vectors);
}

INLINE void end_vector(const Strip *s, Sums sums, int rows, int v) {
    const Matmul *p = s->chunk->product;
    int64_t column = s->column + v * LANES;
    __mmask16 lanes = (1U << MIN(p->columns - column, LANES)) - 1;
    Vec bias = p->bias ? (Vec)_mm512_maskz_loadu_ps(lanes, p->bias + column) : splat(0);
    EACH_ROW sums[r][v] = mul_add(sums[r][v], splat(s->chunk->unscales[s->row + r]), bias);
    if (p->start) {
        const float *start = p->start + s->row * p->start_stride + column;
        EACH_ROW sums[r][v] += _mm512_maskz_loadu_ps(lanes, start), start = opaque(start + p->start_stride);
    }
    if (p->activation.clamps && s->chunk->plain_count == 0) {
        Vec low = splat(p->activation.low), high = splat(p->activation.high);
        EACH_ROW sums[r][v] = at_least(low, sums[r][v]);
        if (p->activation.high < INFINITY)
            EACH_ROW sums[r][v] = at_most(high, sums[r][v]);
    }
    int64_t stride = p->c_stride;
    float *c = p->c + s->row * stride + column;
    EACH_ROW _mm512_mask_storeu_ps(c, lanes, sums[r][v]), c = opaque(c + stride);
}

INLINE void run_strip(Strip *s, int64_t microtiles, int rows, int vectors) {
    for (; microtiles > 0; microtiles--, s->row += rows) {
        Sums sums;
        begin_tile(s, sums, rows, vectors);
        sum_tile(s, sums, rows, vectors);
        EACH_VECTOR end_vector(s, sums, rows, v);
    }
}

// clang-format off
#define DEFINE(rows, vectors) \
    static void strip_##rows##_##vectors(Strip *s, int64_t microtiles) { run_strip(s, microtiles, rows, vectors); }
#define LIST(rows, vectors) [rows][vectors] = strip_##rows##_##vectors,
#define LOW_TILES(X, vectors) X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#define FOR_EACH_TILE(X) LOW_TILES(X, 1) LOW_TILES(X, 2) LOW_TILES(X, 3) \
    X(7, 1) X(8, 1) X(9, 1) X(10, 1) X(11, 1) X(12, 1) X(13, 1) X(14, 1) X(15, 1) X(16, 1)
// clang-format on

FOR_EACH_TILE(DEFINE)
static void (*const microkernels[PAIRWISE_ROWS + 1][WIDE_PAIRWISE_VECTORS + 1])(Strip *s, int64_t microtiles) = {
    FOR_EACH_TILE(LIST)};

// ---- Chunks

static void run_strips(const Chunk *c) {
    const Matmul *p = c->product;
    int widest = p->pairwise_vectors;
    int64_t panels = ceil_div(p->columns, PANEL), rounds = c->microtiles * (c->depth / PAIRWISE_ROUND);
    // Weights come first. Once they are in the cache, there is time to fetch the next rows.
    Strip s = {c, .ahead = lookahead(p->upcoming, 4 * p->upcoming_floats, 1, 0, rounds * ceil_div(panels, widest))};
    for (int64_t panel = 0, vectors; panel < panels; panel += vectors) {
        vectors = next_strip_vectors(panels - panel, widest);
        s.row = 0, s.column = panel * PANEL;
        s.b = strip_of_panels(p, panel, vectors, c->depth, &s.panel_stride);
        if (p->cold)
            s.ahead = panels_ahead(p, panel + vectors < panels ? panel_address(p, panel + vectors) : c->next, vectors,
                                   c->depth, rounds);
        if (c->tall)
            microkernels[c->low + 1][vectors](&s, c->tall);
        microkernels[c->low][vectors](&s, c->microtiles - c->tall);
    }
}

// Adds the products of some of the rows that were left out.
static void add_plain_rows(const Chunk *c, const int *rows, int count) {
    enum { COLUMNS = PAIRWISE_BLOCK_FLOATS / PAIRWISE_ROWS };
    const Matmul *p = c->product;
    const float *table[PAIRWISE_ROWS];
    for (int r = 0; r < count; r++)
        table[r] = gather_row(c, rows[r], r);
    Matmul plain = {.rows = count,
                    .segments = 1,
                    .depth = c->depth,
                    .table = table,
                    .b = p->b,
                    .narrow = p->narrow,
                    .b_stride = PANEL,
                    .panel_stride = p->panel_stride,
                    .cold = p->cold,
                    .c = packed_rows(c, 0)};
    for (int64_t column = 0; column < p->columns; column += COLUMNS) {
        plain.c_stride = plain.columns = MIN(COLUMNS, p->columns - column);
        skip_weights(&plain, 0, column ? COLUMNS / PANEL : 0);
        c->plainly(&plain);
        for (int r = 0; r < count; r++)
            for (int64_t i = 0; i < plain.columns; i++)
                p->c[rows[r] * p->c_stride + column + i] += plain.c[r * plain.c_stride + i];
    }
}

static void multiply_block(Chunk *c, int64_t rows) {
    const Matmul *p = c->product;
    int64_t height = p->pairwise_vectors > 1 ? WIDE_PAIRWISE_ROWS : PAIRWISE_ROWS, together = PAIRWISE_ROWS / height;
    c->microtiles = ceil_div(rows, height), c->low = rows / c->microtiles, c->tall = rows % c->microtiles;
    c->plain_count = 0;
    for (int64_t microtile = 0; microtile < c->microtiles; microtile += together)
        pack_tiles(c, microtile, MIN(microtile + together, c->microtiles));
    run_strips(c);
    for (int done = 0; done < c->plain_count; done += PAIRWISE_ROWS)
        add_plain_rows(c, c->plain_rows + done, MIN(c->plain_count - done, PAIRWISE_ROWS));
    for (int64_t row = 0; p->activation.clamps && c->plain_count > 0 && row < rows; row++)
        for (int64_t i = 0; i < p->columns; i += LANES) {
            float *y = p->c + row * p->c_stride + i;
            store_some(y, clamped(&p->activation, load_some(y, p->columns - i)), p->columns - i);
        }
}

static void multiply_chunk(Matmul p, int64_t first, int64_t depth, const char *next, void (*plainly)(const Matmul *)) {
    Chunk c;
    c.product = &p, c.first = first, c.depth = depth, c.next = next, c.plainly = plainly;
    int64_t most = PAIRWISE_BLOCK_FLOATS / round_up(depth, PAIRWISE_ROUND);
    for (int64_t blocks = ceil_div(p.rows, most); blocks > 0; blocks--) {
        int64_t rows = p.rows / blocks;
        multiply_block(&c, rows);
        p.rows -= rows;
        p.table += rows;
        p.c += rows * p.c_stride;
        p.start = p.start ? p.start + rows * p.start_stride : NULL;
    }
}

void multiply_pairwise(const Matmul *whole, void (*plainly)(const Matmul *)) {
    int64_t depth = whole->segments * whole->depth, chunks = pairwise_chunks(depth);
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
        int64_t first = pairwise_chunk_start(depth, chunk), end = pairwise_chunk_start(depth, chunk + 1);
        Matmul p = *whole;
        skip_weights(&p, first, 0);
        p.corrections += chunk * p.corrections_stride;
        p.activation.clamps &= end == depth;
        if (chunk > 0) {
            p.bias = NULL;
            p.start = p.c;
            p.start_stride = p.c_stride;
        }
        multiply_chunk(p, first, end - first, weights_after(*whole, end), plainly);
    }
}

#endif
