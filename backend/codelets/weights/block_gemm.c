// A gemm over blocks of codes, whose rows are rounded to bytes in runs of 32 that each have a scale. A run times a
// block is then an exact sum of integers, and only the two scales are applied in floats.
//
// The codes are the unsigned operand of the processor's byte products, as they lie in the panel. That they count from
// the middle of their range is made good by where each sum starts, which depends on the row alone.
#include "backend/codelets/integer/bytes.h"
#include "backend/codelets/weights/strips.h"

enum {
    RUN = 32, // or BLOCK_GRAIN, for blocks that are no multiple of it
    TILE_ROWS = REGISTERS == 32 ? 6 : 4,
    VECTORS = 2,
    STRIP = VECTORS * LANES,
    MOST_STREAMS = 4, // strips that a tile of few rows reads at once: see multiply_few_rows
    AHEAD = 512,      // how far it prefetches, in bytes
    LONG_PART_BYTES = 512 << 10,
    FEW_ROWS = 3,                   // up to this many, the time goes into reading the weights
    ROW_BLOCK_BYTES = 192 << 10,    // of rounded rows, which stay in the second-level cache while the weights go by
    ACTIVATED_COLUMNS = 16 * PANEL, // at a time, while they are still in the cache
};

// How four products of bytes are added to a lane.
typedef enum {
    QUADS,               // by mul_add_quads
    DOT_PRODUCTS,        // in one instruction
    SIGNED_DOT_PRODUCTS, // Arm's takes no unsigned bytes, so codes of eight bits are centred for it
    // AVX2 adds products in pairs, saturating at 16 bits. Codes of four bits cannot reach that in a whole run, so a
    // lane holds two sums of 16 bits until then. Codes of eight are centred, and hand their signs to the row.
    SHORT_SUMS,
    SIGNED_PAIRS,
} Products;

INLINE Products products_for(int bits, bool has_dot_products) {
#if defined(__AVX2__)
    return has_dot_products ? DOT_PRODUCTS : bits < 8 ? SHORT_SUMS : SIGNED_PAIRS;
#else
    return !has_dot_products ? QUADS : bits < 8 ? DOT_PRODUCTS : SIGNED_DOT_PRODUCTS;
#endif
}

// ---- Rounding the rows

typedef struct {
    int8_t codes[RUN]; // in the order in which shifting and masking take them out of the weights' words
    float scale;
    float sum;      // of the numbers that the codes stand for
    uint32_t start; // of each integer sum
} Run;

typedef struct {
    MatmulSplit split;
    NarrowGemm gemm;
    int bits;
    Products products;
    int64_t run_length, runs, block_rows;
    uint8_t order[BLOCK_GRAIN]; // which element goes to each place in Run.codes
} BlockGemmState;

// `codes` holds BLOCK_GRAIN numbers.
INLINE void store_codes(int8_t *to, const IVec *codes, const uint8_t *order) {
#if defined(__AVX512F__)
    __m128i bytes = _mm512_cvtepi32_epi8((Native)codes[0]);
#elif defined(__AVX2__)
    __m256i shorts = _mm256_permute4x64_epi64(_mm256_packs_epi32((Native)codes[0], (Native)codes[1]), 0xd8);
    __m128i bytes = _mm_packs_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1));
#endif
#if defined(__AVX2__)
    _mm_storeu_si128((__m128i *)to, _mm_shuffle_epi8(bytes, _mm_loadu_si128((const __m128i *)order)));
#else
    for (int i = 0; i < BLOCK_GRAIN; i++)
        to[i] = (int8_t)codes[order[i] / LANES][order[i] % LANES];
#endif
}

typedef int32_t Four __attribute__((vector_size(16)));

INLINE Four combined(Four a, Four b, bool adds) {
    typedef uint32_t Wrapping __attribute__((vector_size(16)));
    if (adds)
        return (Four)((Wrapping)a + (Wrapping)b);
#if defined(__AVX2__)
    return (Four)_mm_max_epi32((__m128i)a, (__m128i)b);
#else
    return (a & (a > b)) | (b & (a <= b));
#endif
}

// The sum or the largest of a run's integers. Narrow vectors move their lanes faster than wide ones.
INLINE int32_t fold_run(const IVec *parts, bool adds) {
    union {
        IVec whole;
        Four fours[LANES / 4];
    } all = {parts[0]};
    UNROLL for (int i = 1; i < RUN / LANES; i++) all.whole =
        adds ? (IVec)((UVec)all.whole + (UVec)parts[i])
             : (IVec)choose(all.whole > parts[i], (Vec)all.whole, (Vec)parts[i]);
    Four four = all.fours[0];
    UNROLL for (int i = 1; i < LANES / 4; i++) four = combined(four, all.fours[i], adds);
    four = combined(four, __builtin_shufflevector(four, four, 2, 3, 0, 1), adds);
    return combined(four, __builtin_shufflevector(four, four, 1, 0, 3, 2), adds)[0];
}

// A NaN may become any integer.
INLINE IVec nearest_integers(Vec x) {
#if defined(X86)
    return (IVec)X86(cvtps_epi32)(x);
#else
    return __builtin_convertvector(round_to_even(choose(nan_lanes(x), splat(0), x)), IVec);
#endif
}

// Sizes compare as their bits do, and then a NaN is the largest. So a run that is not finite gets a scale that is not,
// and makes every result of its row NaN or infinite.
INLINE void round_run(const BlockGemmState *s, const float *from, int64_t count, Run *run) {
    enum { PARTS = RUN / LANES, LEAST_SIZE = 8 << 23 }; // 2^-119, over which 127 is finite
    Vec x[PARTS];
    IVec sizes[PARTS], codes[PARTS];
    UNROLL for (int i = 0; i < PARTS; i++) {
        x[i] = count > i * LANES ? load_some(from + i * LANES, count - i * LANES) : splat(0);
        sizes[i] = (IVec)absolute(x[i]);
    }
    int32_t largest = fold_run(sizes, false);
    float size = splat_bits(&(int32_t){MAX(largest, LEAST_SIZE)})[0], scale = size * (1.0F / INT8_MAX);
    UNROLL for (int i = 0; i < PARTS; i++) codes[i] = nearest_integers(x[i] * (INT8_MAX / size));
    int32_t total = fold_run(codes, true);
    uint32_t start =
        s->products == SIGNED_PAIRS || s->products == SIGNED_DOT_PRODUCTS ? 0 : -(uint32_t)total << (s->bits - 1);
    UNROLL for (int i = 0; i < RUN; i += BLOCK_GRAIN) store_codes(run->codes + i, codes + i / LANES, s->order);
    run->scale = scale;
    run->sum = (float)total * scale;
    run->start = s->products == SHORT_SUMS ? (start >> 1 & UINT16_MAX) * 0x10001 : start;
}

// Lays a tile's rows out as [runs][rows].
static void round_rows(const BlockGemmState *s, const float *a, int64_t rows, Run *runs) {
    int64_t depth = s->gemm.depth, length = s->run_length;
    for (int64_t r = 0; r < rows; r++, a += s->gemm.a_stride) {
        Run *run = runs + r;
        int64_t k = 0;
        for (; length == RUN && k + RUN <= depth; k += RUN, run += rows)
            round_run(s, a + k, RUN, run);
        for (; k < depth; k += length, run += rows)
            round_run(s, a + k, MIN(length, depth - k), run);
    }
}

// ---- Microkernels

// What is known about a tile at compile time.
typedef struct {
    int rows, bits;
    Products products;
} Shape;

INLINE int streams_for(int64_t rows) {
    return rows == 1 ? MOST_STREAMS : rows == 2 ? MOST_STREAMS / 2 : 1;
}

typedef struct {
    const NarrowGemm *gemm;
    const Run *runs;
    int64_t run_length, run_count, row, column;
    int64_t stream_gap, end; // in columns: from one stream to the next, and where they stop
    const char *prefetch;    // with many rows, the tiles of a strip share the fetching of the next
    int64_t prefetch_step;
} Tile;

#define EACH_STREAM UNROLL for (int s = 0; s < streams_for(t.rows); s++)
#define EACH_ROW UNROLL for (int r = 0; r < t.rows; r++)
#define EACH_VECTOR UNROLL for (int v = 0; v < VECTORS; v++)
#define SUM(array) array[r * VECTORS + v]

INLINE Vec add_products(Shape t, Vec codes, Vec x, Vec sum) {
    if (t.products == DOT_PRODUCTS)
        return add_byte_products(codes, x, sum);
    if (t.products == SIGNED_DOT_PRODUCTS)
        return add_byte_products((Vec)((UVec)codes ^ 0x80808080), x, sum);
#if defined(__AVX2__)
    if (t.products == SIGNED_PAIRS) {
        Native centred = (Native)((UVec)codes ^ 0x80808080);
#if LANES == 16
        x = (Vec)_mm512_mask_sub_epi8((Native)x, _mm512_movepi8_mask(centred), (Native){0}, (Native)x);
#else
        x = (Vec)_mm256_sign_epi8((Native)x, centred);
#endif
        return mul_add_quads((Vec)X86(abs_epi8)(centred), x, sum);
    }
    Vec pairs;
    __asm__ volatile("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0" : "+v"(sum), "=&v"(pairs) : "v"(codes), "v"(x));
    return sum;
#else
    return mul_add_quads(codes, x, sum);
#endif
}

INLINE Vec sum_as_float(Shape t, Vec sum) {
#if defined(__AVX2__)
    if (t.products == SHORT_SUMS)
        sum = (Vec)X86(madd_epi16)((Native)sum, X86(set1_epi16)(1));
#else
    (void)t;
#endif
    return __builtin_convertvector((IVec)sum, Vec);
}

// BLOCK_GRAIN steps of k, from number `first` of the run. Vector v's words are at words + v * gap.
INLINE void sum_grain(Shape t, Vec *sums, const Run *runs, int first, const char *words, int64_t gap) {
    int fields = 8 / t.bits;
    UNROLL for (int line = 0; line < t.bits / 2; line++, words += 4 * PANEL) {
        UVec packed[VECTORS];
        EACH_VECTOR {
            packed[v] = load_words(words + v * gap);
            if (t.rows <= FEW_ROWS && v * LANES % PANEL == 0)
                __builtin_prefetch(words + v * gap + AHEAD, 0, 2);
        }
        UNROLL for (int field = 0; field < fields; field++) {
            Vec codes[VECTORS];
            EACH_VECTOR codes[v] = (Vec)(packed[v] >> field * t.bits & 0x01010101U * ((1U << t.bits) - 1));
            EACH_ROW {
                Vec x = splat_bits(runs[r].codes + first + 4 * (line * fields + field));
                EACH_VECTOR SUM(sums) = add_products(t, codes[v], x, SUM(sums));
            }
        }
    }
}

// Where a strip's weights are, from the first stream's.
typedef struct {
    int64_t offset, panel_gap;
} Stream;

// Adds one run of k to the totals of one strip.
INLINE void add_run(Shape t, Vec *totals, const Run *runs, const Tile *tile, const WeightLayout *layout,
                    BlockBytes bytes, const char *block, const char *words, int64_t panel_gap) {
    int64_t lane = lane_of_vector(tile->column, 0, VECTORS), lane_gap = LANES % PANEL, gap = panel_gap + 4 * lane_gap;
    Vec sums[TILE_ROWS * VECTORS], scales[VECTORS];
    EACH_ROW EACH_VECTOR SUM(sums) = splat_bits(&runs[r].start);
    sum_grain(t, sums, runs, 0, words + 4 * lane, gap);
    if (__builtin_expect(tile->run_length == RUN, true))
        sum_grain(t, sums, runs, BLOCK_GRAIN, words + BLOCK_GRAIN * PANEL * t.bits / 8 + 4 * lane, gap);
    EACH_VECTOR {
        const char *parameters = block + v * panel_gap + bytes.scales_at;
        scales[v] = load_numbers(layout->scales, parameters, lane + v * lane_gap);
        if (t.rows <= FEW_ROWS && v * LANES % PANEL == 0)
            __builtin_prefetch(parameters + AHEAD, 0, 2);
    }
    EACH_ROW {
        Vec scale = splat(runs[r].scale);
        EACH_VECTOR SUM(totals) = accumulate(sum_as_float(t, SUM(sums)), scales[v] * scale, SUM(totals));
    }
    if (layout->zero_points) {
        EACH_VECTOR scales[v] *=
            load_shifts(layout, t.bits, block + v * panel_gap + bytes.zero_points_at, lane + v * lane_gap);
        EACH_ROW EACH_VECTOR SUM(totals) = accumulate(splat(runs[r].sum), scales[v], SUM(totals));
    }
}

// A stream that has passed the end repeats the first, and stores nothing.
INLINE void run_tile(Shape t, Tile *given) {
    const Tile tile = *given;
    const NarrowGemm *g = tile.gemm;
    const WeightLayout layout = *g->layout;
    const BlockBytes bytes = g->bytes;
    const char *block = panel_of_vector(g, tile.column, 0), *words = block, *prefetch = tile.prefetch;
    Stream streams[MOST_STREAMS];
    Vec totals[MOST_STREAMS][TILE_ROWS * VECTORS], results[TILE_ROWS * VECTORS];
    EACH_STREAM {
        int64_t column = tile.column + (tile.column + s * tile.stream_gap < tile.end ? s * tile.stream_gap : 0);
        const char *panel = panel_of_vector(g, column, 0);
        streams[s] = (Stream){s ? panel - block : 0, LANES == PANEL ? panel_of_vector(g, column, 1) - panel : 0};
        EACH_ROW EACH_VECTOR SUM(totals[s]) = splat(0);
    }
    int64_t run_bytes = tile.run_length * PANEL * t.bits / 8;
    for (const Run *runs = tile.runs, *end = runs + tile.run_count * t.rows; runs < end; runs += t.rows) {
        EACH_STREAM add_run(t, totals[s], runs, &tile, &layout, bytes, block + streams[s].offset,
                            words + streams[s].offset, streams[s].panel_gap);
        if (t.rows > FEW_ROWS) {
            UNROLL for (int line = 0; line < 2; line++) __builtin_prefetch(prefetch + 64 * line, 0, 2);
            prefetch += tile.prefetch_step;
        }
        words += run_bytes;
        if (words == block + bytes.scales_at)
            words = block += bytes.size;
    }
    given->prefetch = prefetch;
    EACH_STREAM {
        EACH_ROW EACH_VECTOR SUM(results) = SUM(totals[s]);
        if (s == 0 || tile.column + s * tile.stream_gap < tile.end)
            store_sums(g, results, t.rows, VECTORS, tile.row, tile.column + s * tile.stream_gap);
    }
}

// clang-format off
#define DEFINE(rows, bits) \
    static void tile_##rows##_##bits(Tile *tile) { \
        if (has_byte_products()) \
            run_tile((Shape){rows, bits, products_for(bits, true)}, tile); \
        else \
            run_tile((Shape){rows, bits, products_for(bits, false)}, tile); \
    }
#define LIST(rows, bits) [WEIGHTS_Q##bits][rows] = tile_##rows##_##bits,
#define FOR_EACH_WIDTH(X, rows) X(rows, 8) X(rows, 4) X(rows, 2)
#define FOR_EACH_LOW_TILE(X) FOR_EACH_WIDTH(X, 1) FOR_EACH_WIDTH(X, 2) FOR_EACH_WIDTH(X, 3) FOR_EACH_WIDTH(X, 4)
#if REGISTERS == 32
#define FOR_EACH_TILE(X) FOR_EACH_LOW_TILE(X) FOR_EACH_WIDTH(X, 5) FOR_EACH_WIDTH(X, 6)
#else
#define FOR_EACH_TILE(X) FOR_EACH_LOW_TILE(X)
#endif
// clang-format on

FOR_EACH_TILE(DEFINE)
static void (*const microkernels[WEIGHT_FORMATS][TILE_ROWS + 1])(Tile *tile) = {FOR_EACH_TILE(LIST)};

// ---- Blocks of rows

// A core reads memory a third faster from four places that are far apart than from one. So the columns are cut into
// streams, and a tile takes a strip from each.
static void multiply_few_rows(const BlockGemmState *s, const NarrowGemm *g, Range rows, Range columns, Run *runs) {
    int64_t count = rows.end - rows.begin, width = columns.end - columns.begin;
    round_rows(s, g->a + rows.begin * g->a_stride, count, runs);
    Tile tile = {g,
                 runs,
                 s->run_length,
                 s->runs,
                 rows.begin,
                 columns.begin,
                 round_up(ceil_div(width, streams_for(count)), MAX(STRIP, PANEL)),
                 columns.end};
    for (; tile.column < MIN(columns.begin + tile.stream_gap, columns.end); tile.column += STRIP)
        microkernels[g->layout->format][count](&tile);
    activate_rows(&g->activation, g->c + rows.begin * g->c_stride + columns.begin, count, width, g->c_stride);
}

static void multiply_block(const BlockGemmState *s, const NarrowGemm *g, Range rows, Range columns, Run *runs) {
    // Rows are shared evenly between tiles: `tall` of them have one more than `low`.
    int64_t count = rows.end - rows.begin, tiles = ceil_div(count, TILE_ROWS), low = count / tiles,
            tall = count % tiles;
    for (int64_t i = 0, row = 0; i < tiles; row += low + (i++ < tall))
        round_rows(s, g->a + (rows.begin + row) * g->a_stride, low + (i < tall), runs + row * s->runs);

    int64_t strip_bytes = ceil_div(STRIP, PANEL) * g->panel_bytes;
    Tile tile = {g, .run_length = s->run_length, .run_count = s->runs, .stream_gap = g->columns,
                 .prefetch_step = MIN(ceil_div(strip_bytes, MAX(tiles * s->runs, 1)), 128)};
    for (int64_t first = columns.begin; first < columns.end; first += ACTIVATED_COLUMNS) {
        int64_t end = MIN(first + ACTIVATED_COLUMNS, columns.end);
        for (tile.column = first; tile.column < end; tile.column += STRIP) {
            tile.prefetch = panel_of_vector(g, tile.column, 0) + strip_bytes;
            tile.row = rows.begin;
            for (int64_t i = 0; i < tiles; tile.row += low + (i++ < tall)) {
                tile.runs = runs + (tile.row - rows.begin) * s->runs;
                microkernels[g->layout->format][low + (i < tall)](&tile);
            }
        }
        activate_rows(&g->activation, g->c + rows.begin * g->c_stride + first, count, end - first, g->c_stride);
    }
}

static void run_block_gemm(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const BlockGemmState *s = prepared->state;
    MatmulPart mine = matmul_part(&s->split, part);
    NarrowGemm g = s->gemm;
    int64_t rows = mine.rows.end - mine.rows.begin, blocks = ceil_div(rows, s->block_rows);
    for (int64_t batch = mine.batch.begin; batch < mine.batch.end; batch++) {
        point_at_matrix(&g, prepared->kernel, operands, batch);
        for (int64_t i = 0; i < blocks; i++) {
            Range block = range_of_part(rows, blocks, i);
            block = (Range){mine.rows.begin + block.begin, mine.rows.begin + block.end};
            (block.end - block.begin <= FEW_ROWS ? multiply_few_rows : multiply_block)(s, &g, block, mine.columns,
                                                                                       worker->scratch);
        }
    }
}

static bool prepare_block_gemm(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const GemmAttrs *attrs = kernel->op.attrs;
    const int64_t *dims = kernel->operands->type.dims;
    if (!attrs->byte_activations || !has_float_rows(kernel, &attrs->layout))
        return false;
    BlockGemmState *s = prepared->state = g_new(BlockGemmState, 1);
    *s = (BlockGemmState){{dims[0], dims[1], attrs->columns, 2, MAX(STRIP, PANEL), .packs_rows = dims[1] > FEW_ROWS},
                          narrow_gemm_for(kernel),
                          .bits = weight_formats[attrs->layout.format].bits,
                          .run_length = attrs->layout.block % RUN == 0 ? RUN : BLOCK_GRAIN};
    s->products = products_for(s->bits, has_byte_products());
    s->runs = ceil_div(dims[2], s->run_length);
    int64_t row_bytes = MAX(s->runs, 1) * (int64_t)sizeof(Run);
    s->block_rows = MIN(dims[1], MAX(ROW_BLOCK_BYTES / row_bytes, 4 * TILE_ROWS));
    for (int i = 0, per_word = 32 / s->bits; i < BLOCK_GRAIN; i++)
        s->order[i] = i / per_word * per_word + i % 4 * (per_word / 4) + i % per_word / 4;
    s->split.row_grain = dims[1] > 4 * TILE_ROWS ? 2 : dims[1];
    prepared->parts = split_matmul(&s->split, dims[2] / 4, threads);
    // Short streams are slow, so a thread gets more than one part only if each is still long.
    int64_t long_parts = attrs->columns / PANEL * s->gemm.panel_bytes / LONG_PART_BYTES / threads * threads;
    if (dims[1] <= FEW_ROWS && prepared->parts == s->split.column_parts)
        prepared->parts = s->split.column_parts = (int)MIN(prepared->parts, MAX(long_parts, threads));
    prepared->scratch_bytes = s->block_rows * row_bytes;
    prepared->run = run_block_gemm;
    return true;
}

const Codelet ISA(block_gemm_codelet) = {"block_gemm", &gemm_primitive, prepare_block_gemm};
