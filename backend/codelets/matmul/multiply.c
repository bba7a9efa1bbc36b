// Cuts a product into chunks of k that suit the caches, and each chunk into strips.
#include "backend/codelets/matmul/multiply.h"
#include "backend/codelets/matmul/microkernels.h"
#include "backend/codelets/matmul/pairwise.h"

#include <math.h>

enum {
    SMALL_BLOCK_FLOATS = 4 << 10, // of a, for a block that stays in the first-level cache
    LONGEST_CHUNK = 1024,         // of k
    // With fewer columns or less depth than these, packing the rows costs more than it saves.
    PACKING_COLUMNS = 12 * STRIP_COLUMNS,
    PACKING_DEPTH = 192,
};

// Rows are shared evenly between microtiles, because a last microtile of one or two would wait on its own sums.
typedef struct {
    int64_t count, low, tall; // `tall` of them have one row more than `low`
} Tiles;

// Four vectors of columns make one strip of the ordinary height, which beats two narrow ones.
static bool has_tall_tiles(const Matmul *p) {
    return LANES == PANEL && p->elements == FLOATS && p->rows > MICROTILE_ROWS && ceil_div(p->columns, LANES) != 4;
}

INLINE Tiles tiles_of_height(int64_t rows, int height) {
    int64_t count = ceil_div(rows, height), low = count == 1 ? rows : (uint32_t)rows / (uint32_t)count;
    return (Tiles){count, low, rows - low * count};
}

static Tiles tiles_of(const Matmul *p) {
    return has_tall_tiles(p)           ? tiles_of_height(p->rows, TALLEST_MICROTILE)
           : p->elements == BYTE_QUADS ? tiles_of_height(p->rows, microtile_rows(BYTE_QUADS))
                                       : tiles_of_height(p->rows, MICROTILE_ROWS);
}

static void pack_rows(const Matmul *p, Tiles microtiles) {
    typedef float Piece __attribute__((vector_size(4 * UNROLLED), aligned(1), may_alias));
    Piece *to = (Piece *)p->packing;
    for (int64_t microtile = 0, row = 0, rows; microtile < microtiles.count; microtile++, row += rows) {
        rows = microtiles.low + (microtile < microtiles.tall);
        for (int64_t segment = 0; segment < p->segments; segment++, to += rows * (p->depth / UNROLLED))
            for (int64_t r = 0; r < rows; r++) {
                const Piece *from = (const Piece *)(p->table[segment * p->table_stride + row + r] + p->table_offset);
                for (int64_t i = 0, count = p->depth / UNROLLED; i < count; i++)
                    to[i * rows + r] = from[i];
            }
    }
}

static bool should_pack(const Matmul *p, Tiles microtiles) {
    int64_t depth = p->segments * p->depth;
    return p->packing && depth >= PACKING_DEPTH && p->columns >= PACKING_COLUMNS && microtiles.count > 1 &&
           microtiles.low >= FEWEST_PACKED_ROWS && p->depth % UNROLLED == 0 && p->b_stride == PANEL &&
           p->rows * depth <= PACKING_FLOATS;
}

static int64_t rounds_of_strip(const Matmul *p, Tiles microtiles) {
    return microtiles.count * p->segments * (p->depth / UNROLLED);
}

// What all the strips of a chunk have in common.
static Strip microkernel_for(const Matmul *p, Tiles microtiles) {
    Strip s = {.table_stride = p->table_stride,
               .segments = p->segments,
               .first = 4 * p->table_offset,
               .end = 4 * (p->table_offset + p->depth),
               .rounds_end = 4 * (p->table_offset + p->depth / UNROLLED * UNROLLED),
               .packed_depth = p->segments * p->depth,
               .b_stride = p->b_stride,
               .panel_stride = p->panel_stride,
               .start_stride = p->start_stride,
               .c_stride = p->c_stride,
               .activation = p->activation,
               .has_high = p->activation.high < INFINITY};
    if (!p->cold && p->upcoming) {
        s.ahead = lookahead(p->upcoming, 4 * p->upcoming_floats, 1, 0,
                            rounds_of_strip(p, microtiles) * ceil_div(p->columns, STRIP_COLUMNS));
        s.c_ahead = p->rows * p->c_stride;
        s.start_ahead = p->rows * p->start_stride;
    }
    return s;
}

// How many vectors of the `left` columns the next strip takes, given that the last took `vectors`.
static int strip_width(const Matmul *p, Tiles microtiles, int64_t left, int vectors) {
    if (has_tall_tiles(p))
        return next_strip_vectors(ceil_div(left, LANES), 3);
    while (vectors > 1 && (vectors * (microtiles.low + (microtiles.tall > 0)) > ACCUMULATORS ||
                           left < (vectors == 2 ? LANES + 1 : vectors * LANES)))
        vectors /= 2;
    return vectors;
}

// One chunk of k, for all rows and columns. `next` is where b will be read after it.
static void multiply_chunk(const Matmul *p, const char *next) {
    static const float no_bias[MAX_VECTORS * LANES];
    Tiles microtiles = tiles_of(p);
    bool packs = should_pack(p, microtiles);
    if (packs)
        pack_rows(p, microtiles);
    Strip s = microkernel_for(p, microtiles);
    int vectors = WIDEST_MICROTILE;
    const float *panels = NULL;
    for (int64_t column = 0; column < p->columns; column += (int64_t)vectors * LANES) {
        int64_t left = p->columns - column;
        vectors = strip_width(p, microtiles, left, vectors);
        // The last three vectors go together, in lower microtiles, since one alone would wait on its own sums.
        if (LANES == 8 && vectors == 2 && ceil_div(left, LANES) == 3 && p->elements == FLOATS && !packs) {
            vectors = 3;
            microtiles = tiles_of_height(p->rows, ACCUMULATORS / 3);
        }
        s.last_lanes = (int)MIN(left - (int64_t)(vectors - 1) * LANES, LANES);
        MicrokernelKind kind = s.last_lanes < LANES || p->b_stride != PANEL ? STRIP_IRREGULAR_FLOATS + p->elements
                               : packs                                      ? STRIP_PACKED
                                                                            : STRIP_FLOATS + p->elements;
        s.rows = p->table;
        s.packed = p->packing;

        if (column % PANEL == 0)
            panels = strip_of_panels(p, column / PANEL, ceil_div(MIN((int64_t)vectors * LANES, left), PANEL),
                                     p->segments * p->depth, &s.panel_stride);
        s.b = panels + column % PANEL;
        s.bias = p->bias ? p->bias + column : no_bias;
        s.start = p->start ? p->start + column : NULL;
        s.c = p->c + column;
        if (p->cold) {
            int64_t ahead = ceil_div(column + (int64_t)vectors * LANES, PANEL);
            s.ahead =
                panels_ahead(p, ahead * PANEL < p->columns || !next ? panel_address(p, ahead) : next,
                             ceil_div(vectors * LANES, PANEL), p->segments * p->depth, rounds_of_strip(p, microtiles));
            s.c_ahead = s.start_ahead = MAX(vectors * LANES, PANEL);
        }
        if (microtiles.tall)
            microkernels[microtiles.low][vectors][kind](&s, microtiles.tall);
        microkernels[microtiles.low - 1][vectors][kind](&s, microtiles.count - microtiles.tall);
    }
}

// A long sum is cut into chunks whose part of a stays in the cache. Between chunks the sums wait in c.
static void multiply_in_chunks(const Matmul *whole, int64_t longest) {
    bool by_segments = whole->segments > 1;
    int64_t units = by_segments ? whole->segments : whole->depth / PANEL;
    int64_t chunks = MIN(ceil_div(whole->segments * whole->depth, longest), units);
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
        Matmul p = *whole;
        int64_t first = units * chunk / chunks, end = units * (chunk + 1) / chunks;
        bool last = chunk == chunks - 1;
        int64_t first_row = first * (by_segments ? p.depth : PANEL);
        skip_weights(&p, first_row, 0);
        if (by_segments) {
            p.table += first * p.table_stride;
            p.segments = end - first;
        } else {
            p.table_offset += first * PANEL;
            p.depth = (last ? p.depth : end * PANEL) - first * PANEL;
        }
        if (chunk > 0) {
            p.bias = NULL;
            p.start = p.c;
            p.start_stride = p.c_stride;
        }
        p.activation.clamps &= last;
        multiply_chunk(&p, weights_after(*whole, first_row + p.segments * p.depth));
    }
}

void multiply(const Matmul *product) {
    Matmul p = *product;
    const float *rows[MOST_BLOCK_ROWS];
    for (int64_t row = 0; !product->table && row < p.rows; row++)
        rows[row] = p.a + row * p.a_stride;
    p.table = p.table ? p.table : rows;
    int64_t depth = p.segments * p.depth;

    if (HAS_PAIRWISE_MATMUL && p.corrections)
        multiply_pairwise(&p, multiply);
    else if ((p.rows > MICROTILE_ROWS || p.narrow.layout) && (depth > LONGEST_CHUNK || p.rows * depth > PACKING_FLOATS))
        multiply_in_chunks(&p, MIN(PACKING_FLOATS / p.rows / PANEL * PANEL, LONGEST_CHUNK));
    else
        multiply_chunk(&p, NULL);
    activate_rows(&p.activation, p.c, p.rows, p.columns, p.c_stride);
}

// A chunk may overshoot by one of the units in which it is cut.
int64_t unpacking_bytes(const WeightLayout *layout, const Matmul *p) {
    int64_t chunk = MIN(p->segments * p->depth, LONGEST_CHUNK + (p->segments > 1 ? p->depth : 2 * PANEL));
    return layout->format ? 4 * MAX(BLOCK_FLOATS, chunk * MAX(WIDEST_MICROTILE * LANES, PANEL)) : 0;
}

// Narrow weights that would stay in the cache as floats are unpacked here, once for all the blocks of rows.
void take_weights(Matmul *p, const WeightLayout *layout, const View *w, const char *panels, void *room) {
    int64_t depth = p->segments * p->depth, count = ceil_div(p->columns, PANEL);
    p->b = (const float *)panels;
    if (!layout->format)
        return;
    p->narrow = (NarrowPanels){layout, panels, w->strides[1], 0, room, ceil_div(w->type.dims[2], MAX(depth, 1))};
    p->b_stride = PANEL;
    p->panel_stride = depth * PANEL;
    if (p->rereads_weights && stays_cached(count * PANEL, depth)) {
        p->b = unpack_panels(&p->narrow, 0, count, depth);
        p->narrow.layout = NULL;
    }
}

// The slope is one number.
static bool leaky_relu(void *out, const void *const *in, int64_t count) {
    const float *x = in[0];
    Vec slope = splat(*(const float *)in[1]);
    for (int64_t i = 0; i < count; i += LANES) {
        Vec value = load_some(x + i, count - i);
        store_some((float *)out + i, choose(value > 0, value, value * slope), count - i);
    }
    return true;
}

Activation activation_of(const Epilogue *epilogue) {
    ScalarLoop *loop = epilogue->activation == OP_LEAKY_RELU ? leaky_relu
                       : epilogue_supports(epilogue->activation)
                           ? find_scalar_loop(epilogue->activation, DT_F32, DT_F32)
                           : NULL;
    return (Activation){epilogue->activation == OP_CLAMP,
                        (float)epilogue->low,
                        (float)epilogue->high,
                        loop || epilogue->rescales,
                        loop,
                        epilogue->rescales,
                        (float)epilogue->scale,
                        (float)epilogue->shift};
}

void finish_activation(const Activation *activation, float *row, int64_t count) {
    enum { PIECE = 2048 }; // which stays in the first-level cache between the two passes
    Vec scale = splat(activation->scale), shift = splat(activation->shift);
    for (int64_t length; count > 0; count -= length, row += length) {
        length = MIN(count, PIECE);
        if (activation->loop)
            activation->loop(row, (const void *[]){row, &activation->low}, length);
        if (!activation->rescales)
            continue;
        int64_t i = 0;
        for (; i + LANES <= length; i += LANES)
            store(row + i, load(row + i) * scale + shift);
        if (i < length)
            store_some(row + i, load_some(row + i, length - i) * scale + shift, length - i);
    }
}

// Small weights stay in the cache however often they are read, so the rows can be few enough for the first level.
// Large ones should go by as few times as possible.
int64_t rows_per_block(int64_t rows, int64_t columns, int64_t depth) {
    int64_t most = stays_cached(columns, depth) ? CLAMP(SMALL_BLOCK_FLOATS / MAX(depth, 1), 48, 192) : 256;
    return rows <= most ? rows : round_up(ceil_div(rows, ceil_div(rows, most)), MICROTILE_ROWS);
}
