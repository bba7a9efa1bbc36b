// The convolution of backend/fused/winograd_1d.h. Inputs and weights are evaluated at 0, +-1/2, +-1, +-2 and infinity,
// which leaves eight ordinary matmuls whose rows are tiles. The weights are the direct convolution's, transformed in
// each run, so one packing serves every length.
#include "backend/fused/winograd_1d.h"
#include "backend/codelets/grid.h"
#include "backend/codelets/matmul/multiply.h"
#include "backend/codelets/taps.h"

enum { PAIRS = 3, INFINITE = FINITE_POINTS, LONGEST_TILE = 7 };

// Points 1 + 2i and 2 + 2i are plus and minus this.
static const float pair_points[PAIRS] = {0.5F, 1, 2};

#define EACH_PAIR UNROLL for (int i = 0; i < PAIRS; i++)

// The work is a list of pieces, each a few neighbouring tiles of one line. They are ordered by N, D, place along the
// line, line and H, so that those which read the same inputs fall in one block.
enum { BY_IMAGE, BY_DEPTH, BY_PLACE, BY_LINE, BY_ROW, PIECE_AXES };

typedef struct {
    Winograd1d plan;
    Window window;       // these four have the tiles along their width
    View x, y, residual; // of one group
    int64_t pieces[PIECE_AXES], piece_tiles, block_pieces;
    int64_t tile_floats, tile_stride;                            // of the transformed inputs, for one point
    int64_t chunk;                                               // of columns, whose weights are transformed together
    int64_t input_stride, weight_stride, sum_stride;             // from one point to the next
    int64_t table_at, sources_at, zeros_at, packing_at, room_at; // in the scratch, in bytes
    MatmulSplit split;                                           // its rows are pieces, and its batch is the groups
    Activation activation;
    bool streams; // it is one long signal, with weights that stay in the cache
} State;

// A piece's inputs from one row of the image.
typedef struct {
    const float *row; // NULL in the padding
    int64_t first, tiles;
    float *transformed;
} Source;

typedef struct {
    float *y;
    const float *residual; // or NULL
    int64_t outputs;
} Piece;

// Memory to prefetch.
typedef struct {
    const float *first;
    int64_t floats;
} Stretch;

enum { STRETCHES = 3 };

// What a thread has at hand.
typedef struct {
    const State *s;
    float *inputs, *weights, *sums, *zeros, *packing;
    const float **table; // [kernel rows][MOST_BLOCK_ROWS]
    Source *sources;
    const float *x, *bias, *residual; // from the group's first channel
    float *y;
    Matmul stored; // only its weights
    Piece pieces[MOST_BLOCK_ROWS];
    int64_t piece_count, source_count, tiles;
    Stretch upcoming[STRETCHES]; // of x, the residual and y
} Block;

// ---- Inputs

// Each point's value takes the coefficients of the product of (x - q) over the other finite points q.
INLINE void transform_inputs(const Vec *d, float *to, int64_t stride) {
    store(to, mul_add(d[2] - d[4], splat(5.25F), d[6] - d[0]));
    EACH_PAIR {
        float p = pair_points[i], sum = 5.25F - p * p, product = 1 / (p * p);
        Vec even = mul_add(d[2], splat(product), mul_add(d[4], splat(-sum), d[6]));
        Vec odd = mul_add(d[1], splat(product), mul_add(d[3], splat(-sum), d[5]));
        store(to = opaque(to + stride), mul_add(odd, splat(p), even));
        store(to = opaque(to + stride), mul_add(odd, splat(-p), even));
    }
    store(to + stride, mul_add(d[3] - d[5], splat(5.25F), d[7] - d[1]));
}

// A last vector of channels is stored whole, over what is written next.
INLINE void transform_pixels(const float *const *pixels, int64_t channels, float *to, int64_t stride) {
    Vec d[POINTS_1D];
    int64_t c = 0;
    for (; c + LANES <= channels; c += LANES) {
        UNROLL for (int i = 0; i < POINTS_1D; i++) d[i] = load(pixels[i] + c);
        transform_inputs(d, to + c, stride);
    }
    if (c < channels) {
        UNROLL for (int i = 0; i < POINTS_1D; i++) d[i] = load_some(pixels[i] + c, channels - c);
        transform_inputs(d, to + c, stride);
    }
}

static void transform_source(const Block *b, const Source *source) {
    const State *s = b->s;
    int64_t channels = s->x.type.dims[4], stride = s->x.strides[3], gap = s->plan.phases * s->plan.dilation;
    uint64_t width = source->row ? s->x.type.dims[3] : 0;
    for (int64_t tile = 0; tile < source->tiles; tile++)
        for (int64_t phase = 0; phase < s->plan.phases; phase++) {
            int64_t at = source->first + tile * s->plan.outputs * gap + phase * s->plan.dilation;
            const float *pixels[POINTS_1D];
            UNROLL for (int i = 0; i < POINTS_1D; i++, at += gap) pixels[i] =
                (uint64_t)at < width ? source->row + at * stride : b->zeros;
            transform_pixels(pixels, channels, source->transformed + tile * s->tile_stride + phase * channels,
                             s->input_stride);
        }
}

// Transforms them, unless the block has them already.
static const float *transformed_inputs(Block *b, Source wanted) {
    Source *end = b->sources + b->source_count;
    for (const Source *known = end; b->s->plan.kernel_rows > 1 && known-- > b->sources;)
        if (known->row == wanted.row && known->first == wanted.first && known->tiles == wanted.tiles)
            return known->transformed;
    wanted.transformed = b->source_count++ ? end[-1].transformed + end[-1].tiles * b->s->tile_stride : b->inputs;
    *end = wanted;
    transform_source(b, end);
    return end->transformed;
}

static void add_piece(Block *b, const int64_t *at) {
    const State *s = b->s;
    const Window *w = &s->window;
    int64_t most = s->piece_tiles * s->plan.outputs;
    int64_t pixel[] = {at[BY_IMAGE], at[BY_DEPTH], at[BY_ROW], at[BY_PLACE] * most * s->plan.dilation + at[BY_LINE]};
    if (pixel[3] >= w->size.at[2])
        return;
    int64_t outputs = MIN(ceil_div(w->size.at[2] - pixel[3], s->plan.dilation), most);
    int64_t tiles = ceil_div(outputs, s->plan.outputs);
    b->pieces[b->piece_count++] =
        (Piece){b->y + pixel_offset(&s->y, pixel), b->residual ? b->residual + pixel_offset(&s->residual, pixel) : NULL,
                outputs};
    const float **table = b->table + b->tiles;
    for (int64_t kd = 0; kd < w->kernel.at[0]; kd++)
        for (int64_t kh = 0; kh < w->kernel.at[1]; kh++, table += MOST_BLOCK_ROWS) {
            int64_t d = pixel[1] * w->strides.at[0] - w->pads_begin.at[0] + kd * w->dilations.at[0];
            int64_t h = pixel[2] * w->strides.at[1] - w->pads_begin.at[1] + kh * w->dilations.at[1];
            bool inside = d >= 0 && d < s->x.type.dims[1] && h >= 0 && h < s->x.type.dims[2];
            const float *inputs = transformed_inputs(
                b, (Source){inside ? b->x + pixel_offset(&s->x, (int64_t[]){pixel[0], d, h, 0}) : NULL,
                            pixel[3] * s->plan.phases - w->pads_begin.at[2], tiles + s->plan.segments - 1});
            for (int64_t tile = 0; tile < tiles; tile++)
                table[tile] = inputs + tile * s->tile_stride;
        }
    b->tiles += tiles;
}

// ---- Weights

// Each point's value is divided by the product of its distances to the other finite points.
INLINE void transform_filters(const float *from, int64_t tap_stride, int taps, int64_t floats, float *to,
                              int64_t stride) {
    for (int64_t at = 0; at < floats; at += LANES) {
        Vec g[SEGMENT_TAPS + 1];
        UNROLL for (int k = 0; k < taps; k++) g[k] = load(from + k * tap_stride + at);
        float *out = to + at;
        store(out, -g[0]);
        EACH_PAIR {
            float p = pair_points[i], square = p * p, factor = 1 / (2 * square * square * (2 * square - 5.25F) + 2);
            Vec sums[2] = {0};
            UNROLL for (int k = 0; k < taps; k++) {
                sums[k % 2] = k < 2 ? g[k] * factor : mul_add(g[k], splat(factor), sums[k % 2]);
                factor *= p;
            }
            store(out = opaque(out + stride), sums[0] + sums[1]);
            store(out = opaque(out + stride), sums[0] - sums[1]);
        }
    }
}

static void transform_segment(const float *from, int64_t tap_stride, int64_t taps, int64_t floats, float *to,
                              int64_t stride) {
    switch (taps) {
    case 1: transform_filters(from, tap_stride, 1, floats, to, stride); break;
    case 2: transform_filters(from, tap_stride, 2, floats, to, stride); break;
    case 3: transform_filters(from, tap_stride, 3, floats, to, stride); break;
    case 4: transform_filters(from, tap_stride, 4, floats, to, stride); break;
    default: transform_filters(from, tap_stride, 5, floats, to, stride); break;
    }
}

// How deep a point's product is, for each row of the kernel.
static int64_t depth_of_point(const State *s, int point) {
    return point == INFINITE ? s->plan.full_phases * s->x.type.dims[4] : s->plan.segments * s->tile_floats;
}

// Lays them out as [points][panels][kernel rows][segments][phases][channels][PANEL].
static void transform_weights(const Block *b, Range columns) {
    const State *s = b->s;
    const Winograd1d *plan = &s->plan;
    int64_t floats = s->x.type.dims[4] * PANEL, depth = plan->kernel_rows * plan->taps * s->x.type.dims[4], unused;
    float *finite = b->weights, *infinite = b->weights + INFINITE * s->weight_stride;
    for (int64_t column = columns.begin; column < columns.end; column += PANEL) {
        const float *row = strip_of_panels(&b->stored, column / PANEL, 1, depth, &unused);
        for (int64_t left = plan->kernel_rows; left > 0; left--, row += plan->taps * floats) {
            for (int64_t segment = 0; segment < plan->segments; segment++)
                for (int64_t phase = 0; phase < plan->phases; phase++, finite += floats) {
                    int64_t first = segment * SEGMENT_TAPS * plan->phases + phase;
                    int64_t taps =
                        segment + 1 < plan->segments ? SEGMENT_TAPS : ceil_div(plan->taps - first, plan->phases);
                    transform_segment(row + first * floats, plan->phases * floats, taps, floats, finite,
                                      s->weight_stride);
                }
            memcpy(infinite, row + (plan->taps - plan->full_phases) * floats, 4 * plan->full_phases * floats);
            infinite += plan->full_phases * floats;
        }
    }
}

// ---- Products and outputs

// Nothing else would keep a long signal's memory busy during the products. The lines of one place are interleaved, so
// each piece fetches an even share of the next place. `at` is the first piece of the next block.
static void plan_prefetches(Block *b, const int64_t *at) {
    const State *s = b->s;
    int64_t most = s->piece_tiles * s->plan.outputs, pixels = b->piece_count * most;
    int64_t next = ((at[BY_PLACE] + 1) * s->plan.dilation + at[BY_LINE] - 1) * most;
    const View *views[] = {&s->x, &s->residual, &s->y};
    const float *starts[] = {b->x, b->residual, b->y};
    for (int i = 0; i < STRETCHES; i++) {
        int64_t first = i == 0 ? next * s->plan.phases : next - pixels, step = views[i]->strides[3];
        int64_t count = MIN(i == 0 ? pixels * s->plan.phases : pixels, views[i]->type.dims[3] - first);
        b->upcoming[i] = (Stretch){0};
        if (starts[i] && first >= 0 && count > 0 && step > 0 && step < 2 * views[i]->type.dims[4])
            b->upcoming[i] =
                (Stretch){starts[i] + pixel_offset(views[i], (int64_t[]){at[BY_IMAGE], 0, 0, first}), count * step};
    }
}

// Shares the stretches among the finite points.
static Stretch prefetched_with(const Block *b, int point) {
    static const struct {
        int stretch, part, parts;
    } shares[][POINTS_1D] = {{{0, 0, 4}, {0, 1, 4}, {0, 2, 4}, {0, 3, 4}, {2, 0, 3}, {2, 1, 3}, {2, 2, 3}, {1, 0, 1}},
                             {{0, 0, 3}, {0, 1, 3}, {0, 2, 3}, {1, 0, 2}, {1, 1, 2}, {2, 0, 2}, {2, 1, 2}, {2, 1, 2}}};
    typeof(**shares) share = shares[b->residual != NULL][point];
    Stretch whole = b->upcoming[share.stretch];
    int64_t floats = whole.floats / share.parts;
    return whole.first ? (Stretch){whole.first + share.part * floats, floats} : whole;
}

static void multiply_points(const Block *b, int64_t columns) {
    const State *s = b->s;
    for (int point = 0; point < FINITE_POINTS + (s->plan.full_phases > 0); point++) {
        int64_t depth = depth_of_point(s, point), skipped = point == INFINITE ? s->plan.segments - 1 : 0;
        Stretch upcoming = s->streams ? prefetched_with(b, point) : (Stretch){0};
        multiply(&(Matmul){.rows = b->tiles,
                           .columns = round_up(columns, LANES),
                           .segments = s->plan.kernel_rows,
                           .depth = depth,
                           .table = b->table,
                           .table_stride = MOST_BLOCK_ROWS,
                           .table_offset = point * s->input_stride + skipped * s->tile_stride,
                           .packing = b->packing,
                           .b = b->weights + point * s->weight_stride,
                           .b_stride = PANEL,
                           .panel_stride = s->plan.kernel_rows * depth * PANEL,
                           .cold = !s->streams,
                           .upcoming = upcoming.first,
                           .upcoming_floats = upcoming.floats,
                           .c = b->sums + point * s->sum_stride,
                           .c_stride = s->chunk});
    }
}

// Output j sums p^j times the value at p.
INLINE void transform_sums(const float *from, int64_t stride, int outputs, bool has_infinity, Vec bias, Vec *y) {
    UNROLL for (int j = 0; j < outputs; j++) y[j] = j == 0 ? bias + load(from) : bias;
    EACH_PAIR {
        Vec plus = load(from = opaque(from + stride)), minus = load(from = opaque(from + stride));
        Vec sums[] = {plus + minus, plus - minus};
        float power = 1;
        UNROLL for (int j = 0; j < outputs; j++) {
            y[j] = power == 1 ? y[j] + sums[j % 2] : mul_add(sums[j % 2], splat(power), y[j]);
            power *= pair_points[i];
        }
    }
    if (has_infinity)
        y[outputs - 1] += load(from + stride);
}

// What the tiles of a block have in common, where the compiler can see that no store changes it.
typedef struct {
    const float *bias;
    int64_t sum_stride, y_step, residual_step;
    bool has_infinity;
    Activation activation;
} Ending;

INLINE void store_vector(const Ending *e, Piece tile, const float *sums, int64_t column, int64_t lanes, int outputs) {
    Vec values[LONGEST_TILE];
    transform_sums(sums, e->sum_stride, outputs, e->has_infinity,
                   e->bias ? load_some(e->bias + column, lanes) : splat(0), values);
    if (tile.residual)
        UNROLL for (int j = 0; j < outputs; j++) if (j < tile.outputs) values[j] +=
            load_some(tile.residual + j * e->residual_step + column, lanes);
    UNROLL for (int j = 0; j < outputs; j++) if (j < tile.outputs)
        store_some(tile.y + j * e->y_step + column, clamped(&e->activation, values[j]), lanes);
}

INLINE void store_tiles(const Block *b, Range columns, int outputs) {
    const State *s = b->s;
    const Ending e = {b->bias,
                      s->sum_stride,
                      s->y.strides[3] * s->plan.dilation,
                      s->residual.strides[3] * s->plan.dilation,
                      s->plan.full_phases > 0,
                      s->activation};
    const float *sums = b->sums;
    for (const Piece *piece = b->pieces; piece < b->pieces + b->piece_count; piece++) {
        for (int64_t done = 0; done < piece->outputs; done += outputs, sums += s->chunk) {
            Piece tile = {piece->y + done * e.y_step, piece->residual ? piece->residual + done * e.residual_step : NULL,
                          outputs};
            int64_t column = columns.begin, left = piece->outputs - done;
            for (; left >= outputs && column + LANES <= columns.end; column += LANES)
                store_vector(&e, tile, sums + column - columns.begin, column, LANES, outputs);
            for (tile.outputs = left; column < columns.end; column += LANES)
                store_vector(&e, tile, sums + column - columns.begin, column, columns.end - column, outputs);
        }
        activate_rows(&e.activation, piece->y + columns.begin, piece->outputs, columns.end - columns.begin, e.y_step);
    }
}

static void store_block(const Block *b, Range columns) {
    switch (b->s->plan.outputs) {
    case 4: store_tiles(b, columns, 4); break;
    case 5: store_tiles(b, columns, 5); break;
    case 6: store_tiles(b, columns, 6); break;
    default: store_tiles(b, columns, 7); break;
    }
}

// Weights that make one chunk are transformed for the first block alone.
static void convolve_group(Block *b, const MatmulPart *mine) {
    const State *s = b->s;
    int64_t at[PIECE_AXES], left = mine->rows.end - mine->rows.begin;
    bool has_weights = false;
    index_of(mine->rows.begin, s->pieces, PIECE_AXES, at);
    for (int64_t blocks = ceil_div(left, s->block_pieces); blocks > 0; blocks--) {
        b->piece_count = b->source_count = b->tiles = 0;
        for (int64_t count = left / blocks; count > 0; count--, left--, index_next(at, s->pieces, PIECE_AXES))
            add_piece(b, at);
        if (s->streams)
            plan_prefetches(b, at);
        for (int64_t first = mine->columns.begin; b->tiles > 0 && first < mine->columns.end; first += s->chunk) {
            Range columns = {first, MIN(first + s->chunk, mine->columns.end)};
            if (!has_weights)
                transform_weights(b, columns);
            has_weights = mine->columns.end - mine->columns.begin <= s->chunk;
            multiply_points(b, columns.end - columns.begin);
            store_block(b, columns);
        }
    }
}

static void run_winograd_1d(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const State *s = prepared->state;
    const PackedConvAttrs *attrs = prepared->kernel->op.attrs;
    const View *w = &prepared->kernel->operands[1];
    int out = prepared->kernel->op.input_count;
    int64_t channels = s->x.type.dims[4], columns = s->split.columns;
    char *scratch = worker->scratch;
    Block b;
    b.s = s;
    b.weights = worker->scratch;
    b.sums = b.weights + POINTS_1D * s->weight_stride;
    b.inputs = b.sums + POINTS_1D * s->sum_stride;
    b.table = (const float **)(scratch + s->table_at);
    b.sources = (Source *)(scratch + s->sources_at);
    b.zeros = memset(scratch + s->zeros_at, 0, channels * sizeof(float));
    b.packing = (float *)(scratch + s->packing_at);
    MatmulPart mine = matmul_part(&s->split, part);
    for (int64_t group = mine.batch.begin; group < mine.batch.end; group++) {
        b.x = (const float *)operands[0] + group * channels;
        b.bias = attrs->epilogue.bias ? (const float *)operands[2] + group * columns : NULL;
        b.residual = attrs->epilogue.residual ? (const float *)operands[out - 1] + group * columns : NULL;
        b.y = (float *)operands[out] + group * columns;
        b.stored =
            (Matmul){.segments = s->plan.kernel_rows * s->plan.taps, .depth = channels, .panel_stride = w->strides[1]};
        take_weights(&b.stored, &attrs->layout, w, operands[1] + group * w->strides[0] * dtype_size(w->type.dtype),
                     scratch + s->room_at);
        convolve_group(&b, &mine);
    }
}

// ---- Planning

// An odd number of cache lines, so that the eight points do not share cache sets, with one to spare.
static int64_t spaced(int64_t floats) {
    return ((ceil_div(floats, PANEL) + 1) | 1) * PANEL;
}

// A block is small enough for the second-level cache, unless it has to repay transforming the weights again.
static void choose_blocks(State *s, int64_t columns) {
    enum { CACHED_WEIGHTS = 64 << 10, KEPT_WEIGHTS = 256 << 10, CHUNK_WEIGHTS = 128 << 10 }; // in floats
    enum { SMALL_BLOCK = 48 << 10, LARGE_BLOCK = 1 << 20 };
    enum { FEWEST_TILES = 48, SHORT_PIECE = 8, LONG_PIECE = 24 };
    const Winograd1d *plan = &s->plan;
    int64_t depth = plan->kernel_rows * depth_of_point(s, 0), width = round_up(columns, PANEL);
    bool keeps = POINTS_1D * depth * width <= KEPT_WEIGHTS;
    s->chunk = keeps ? width : MAX(CHUNK_WEIGHTS / (POINTS_1D * depth) / STRIP_COLUMNS, 1) * STRIP_COLUMNS;
    int64_t tiles = (keeps ? SMALL_BLOCK : LARGE_BLOCK) / (POINTS_1D * (s->tile_floats + s->chunk));
    tiles = CLAMP(tiles, FEWEST_TILES, MOST_BLOCK_ROWS);
    int64_t longest = CLAMP(2 * FEWEST_TILES / plan->lines, SHORT_PIECE, LONG_PIECE); // all the lines share the cache
    int64_t places = ceil_div(plan->line_tiles, longest);
    s->piece_tiles = ceil_div(plan->line_tiles, places);
    s->block_pieces = tiles / s->piece_tiles;
    const int64_t *dims = s->y.type.dims;
    memcpy(s->pieces, (int64_t[]){dims[0], dims[1], places, plan->lines, dims[2]}, sizeof s->pieces);
    s->streams = dims[1] * dims[2] == 1 && POINTS_1D * depth * width <= CACHED_WEIGHTS;
}

// Cutting the tiles repeats the weights' transform, and cutting the columns repeats the inputs'.
static int split_pieces(State *s, int64_t groups, int64_t columns, int threads) {
    enum { OWN_TILES = 96, MACS_PER_CYCLE = 16 };
    int64_t pieces = s->pieces[0] * s->pieces[1] * s->pieces[2] * s->pieces[3] * s->pieces[4];
    int64_t tiles = pieces * s->piece_tiles, strips = ceil_div(columns, STRIP_COLUMNS);
    double macs =
        (double)(groups * columns) * (double)tiles * (double)(POINTS_1D * s->plan.kernel_rows * depth_of_point(s, 0));
    int64_t wanted = parts_for(groups * pieces * strips, macs / MACS_PER_CYCLE, threads);
    MatmulSplit *split = &s->split;
    *split = (MatmulSplit){groups, pieces, columns, 1, STRIP_COLUMNS, (int)MIN(wanted, groups)};
    wanted = ceil_div(wanted, split->batch_parts);
    int64_t least = MIN(wanted, ceil_div(threads, split->batch_parts));
    int64_t rows = CLAMP(tiles / OWN_TILES, 1, least);
    while (least % rows != 0)
        rows--;
    split->column_parts = (int)MIN(least / rows, strips);
    rows = least / split->column_parts;
    split->row_parts = (int)MIN(rows * CLAMP(tiles / (rows * 2 * MOST_BLOCK_ROWS), 1, wanted / least), pieces);
    if (threads > FEW_THREADS)
        split->column_grain = PANEL;
    PartCost cost = {.fewest_rows = OWN_TILES / 3.0 / (double)s->piece_tiles,
                     .extra_columns = 24,
                     .cycles = macs / MACS_PER_CYCLE / (double)(groups * pieces * columns)};
    return balance_grid(split, cost, threads);
}

static int64_t lay_out_scratch(State *s, bool is_narrow) {
    const Winograd1d *plan = &s->plan;
    int64_t sources = s->block_pieces * plan->kernel_rows, channels = s->x.type.dims[4];
    s->weight_stride = spaced(plan->kernel_rows * depth_of_point(s, 0) * s->chunk);
    s->sum_stride = spaced(s->block_pieces * s->piece_tiles * s->chunk);
    s->input_stride = spaced(sources * (s->piece_tiles + plan->segments - 1) * s->tile_stride);
    s->table_at = 4 * (POINTS_1D * (s->weight_stride + s->sum_stride + s->input_stride));
    s->sources_at = s->table_at + plan->kernel_rows * MOST_BLOCK_ROWS * (int64_t)sizeof(float *);
    s->zeros_at = round_up(s->sources_at + sources * (int64_t)sizeof(Source), 64);
    s->packing_at = round_up(s->zeros_at + 4 * channels, 64);
    s->room_at = s->packing_at + 4 * (int64_t)PACKING_FLOATS;
    return s->room_at + (is_narrow ? 4 * plan->kernel_rows * plan->taps * channels * PANEL : 0);
}

static void swap_height_and_width(State *s) {
    Window *w = &s->window;
    Dims *lists[] = {&w->kernel, &w->strides, &w->dilations, &w->pads_begin, &w->size};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        *lists[i] = DIMS(lists[i]->at[0], lists[i]->at[2], lists[i]->at[1]);
    View *views[] = {&s->x, &s->y, &s->residual};
    for (size_t i = 0; i < G_N_ELEMENTS(views); i++)
        *views[i] = view_transposed(views[i], DIMS(0, 1, 3, 2, 4));
}

static bool prepare_winograd_1d(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const PackedConvAttrs *attrs = kernel->op.attrs;
    const View *x = kernel->operands, *w = x + 1, *y = kernel_result(kernel);
    Winograd1d plan;
    if (!attrs->winograd_1d || attrs->winograd || !has_float_rows(kernel, &attrs->layout) || !has_dense_panels(w) ||
        type_count(&x->type) == 0 || !plan_winograd_1d(&attrs->window, &plan))
        return false;
    State *s = g_new(State, 1);
    *s = (State){
        plan, attrs->window, *x, *y, y[-attrs->epilogue.residual], .activation = activation_of(&attrs->epilogue)};
    if (plan.axis == 1)
        swap_height_and_width(s);
    int64_t groups = w->type.dims[0], columns = attrs->columns / groups;
    s->x.type.dims[4] /= groups;
    s->tile_floats = plan.phases * s->x.type.dims[4];
    // Segments run on into the next tiles. Otherwise tiles are kept from lying a multiple of 1 KB apart.
    s->tile_stride = s->tile_floats + (plan.segments == 1 && s->tile_floats % 256 == 0 ? PANEL : 0);
    choose_blocks(s, columns);
    prepared->parts = split_pieces(s, groups, columns, threads);
    prepared->scratch_bytes = lay_out_scratch(s, attrs->layout.format);
    prepared->state = s;
    prepared->run = run_winograd_1d;
    return true;
}

const Codelet ISA(winograd_1d_codelet) = {"winograd_1d", &direct_conv_primitive, prepare_winograd_1d};
