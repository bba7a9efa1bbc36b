// Attention for many queries, a block of them at a time, with one query in each lane of a few vectors. The softmax then
// never sums across lanes, heads of any size fill the vectors, and keys and values are read a number at a time, however
// they lie. Heads that share a key head share its blocks.
//
// Keys go by in stretches whose scores stay in the first-level cache, and what has been summed is rescaled as the
// largest score grows. A block takes only the keys that its spans reach, which for a causal model is half the work.
#include "backend/codelets/attention/attention.h"
#include "backend/fused/weight_formats.h"

#include <float.h>

enum {
    VECTORS = 3,
    BLOCK = VECTORS * LANES,   // queries
    TILE_ROWS = REGISTERS / 4, // keys, or columns of the values, whose sums are in registers together
    STRETCH = 128,             // keys
    FEWEST_BLOCKS_TO_COPY = 4, // of a key head, to repay making its rows dense
};

// The keys or the values of one key head.
typedef struct {
    const float *first;
    int64_t stride, step; // from key to key, and within one
} Rows;

typedef struct {
    const AttentionProblem *p;
    char *const *operands;
    int64_t batch, number, first_key; // the last is that of the first rows
    Rows keys, values;
    bool is_cold;
    Vec *queries, *sums, *scores; // [depth], [width] and [STRETCH] by [VECTORS]
    float *copies;
} KeyHead;

typedef struct {
    const KeyHead *head;
    int lanes, vectors;
    Range keys;
    float damping; // of the weights
    bool shares_mask;
    const float *q[BLOCK], *masks[BLOCK];
    float *y[BLOCK];
    IVec begins[VECTORS], ends[VECTORS];
    Range common; // the keys that every lane sees
    Vec tops[VECTORS], totals[VECTORS], decays[VECTORS];
} Block;

#define EACH_ROW UNROLL for (int r = 0; r < TILE_ROWS; r++)
#define EACH_VECTOR UNROLL for (int v = 0; v < vectors; v++)

// ---- Products

// Row r of the result is the sum over k of a[r * a_stride + k * a_step] b[k], plus its old value times `decays`.
typedef struct {
    const float *a;
    int64_t rows, a_stride, a_step, depth;
    const Vec *b, *decays; // the last may be NULL, for zeros
    Vec *c;                // with room for whole tiles
} Product;

INLINE void multiply_tile(const Product *p, int64_t first, int vectors) {
    Vec sums[TILE_ROWS][VECTORS], *c = p->c + first * VECTORS;
    const float *a = p->a + first * p->a_stride;
    int64_t offsets[TILE_ROWS], step = p->a_step;
    EACH_ROW offsets[r] = MIN(r, p->rows - 1 - first) * p->a_stride;
    if (p->decays)
        EACH_ROW EACH_VECTOR sums[r][v] = c[r * VECTORS + v] * p->decays[v];
    else
        EACH_ROW EACH_VECTOR sums[r][v] = splat(0);
    for (const Vec *b = p->b, *end = b + p->depth * VECTORS; b < end; b += VECTORS, a = opaque(a + step)) {
        Vec held[VECTORS];
        EACH_VECTOR held[v] = b[v];
        EACH_ROW {
            Vec number = splat(a[offsets[r]]);
            EACH_VECTOR sums[r][v] = accumulate(number, held[v], sums[r][v]);
        }
    }
    EACH_ROW EACH_VECTOR c[r * VECTORS + v] = sums[r][v];
}

static void multiply_rows(const Product *p, int64_t first, int vectors) {
    switch (vectors) {
    case 1: multiply_tile(p, first, 1); break;
    case 2: multiply_tile(p, first, 2); break;
    default: multiply_tile(p, first, VECTORS); break;
    }
}

INLINE void prefetch_floats(const float *first, int64_t count) {
    for (int64_t i = 0; i < count; i += PANEL)
        __builtin_prefetch(first + i, 0, 2);
}

INLINE void prefetch_rows(const Rows *rows, int64_t first, int64_t count, int64_t floats) {
    for (int64_t row = first; rows->step == 1 && row < first + count; row++)
        prefetch_floats(rows->first + row * rows->stride, floats);
}

static void multiply_by_keys(const Block *b, Range keys) {
    const KeyHead *h = b->head;
    int64_t first = keys.begin - h->first_key, count = keys.end - keys.begin;
    Product product = {h->keys.first + first * h->keys.stride,
                       count,
                       h->keys.stride,
                       h->keys.step,
                       h->p->depth,
                       h->queries,
                       .c = h->scores};
    // A mask of its own for each query is as large as the scores. The next block's most likely follows this one's.
    Rows masks = {b->shares_mask ? NULL : b->masks[b->lanes - 1] + keys.begin,
                  b->shares_mask ? 0 : h->p->mask->strides[2], 1};
    int64_t masks_in_turn = b->shares_mask ? 0 : ceil_div(b->lanes, h->p->group * ceil_div(count, TILE_ROWS));
    for (int64_t row = 0; row < count; row += TILE_ROWS) {
        prefetch_rows(&masks, 1 + row / TILE_ROWS * masks_in_turn, masks_in_turn, count + PANEL - 1);
        if (h->is_cold) {
            prefetch_rows(&h->keys, first + row + 2 * TILE_ROWS, TILE_ROWS, h->p->depth);
            prefetch_rows(&h->values, first + row, TILE_ROWS, h->p->width);
        }
        multiply_rows(&product, row, b->vectors);
    }
}

static void multiply_by_values(const Block *b, Range keys) {
    const KeyHead *h = b->head;
    Product product = {h->values.first + (keys.begin - h->first_key) * h->values.stride,
                       h->p->width,
                       h->values.step,
                       h->values.stride,
                       keys.end - keys.begin,
                       h->scores,
                       keys.begin > b->keys.begin ? b->decays : NULL,
                       h->sums};
    for (int64_t row = 0; row < product.rows; row += TILE_ROWS)
        multiply_rows(&product, row, b->vectors);
}

// ---- Between rows and lanes

// Lane i of square[j] becomes element first + j of row i, for as many as `count`.
INLINE void load_square(Vec *square, const float *const *rows, int64_t first, int64_t count) {
    UNROLL for (int i = 0; i < LANES; i++) square[i] = load_some(rows[i] + first, count);
    transpose_square(square);
}

// A scale that shrinks is applied before the product, which might otherwise overflow; any other, after it.
INLINE bool scales_queries(const AttentionProblem *p) {
    return fabsf(p->scale) < 1;
}

static void load_queries(const Block *b) {
    const AttentionProblem *p = b->head->p;
    float scale = scales_queries(p) ? p->scale : 1;
    for (int v = 0; v < b->vectors; v++)
        for (int64_t first = 0; first < p->depth; first += LANES) {
            Vec square[LANES], *to = b->head->queries + first * VECTORS + v;
            load_square(square, b->q + v * LANES, first, p->depth - first);
            UNROLL for (int i = 0; i < LANES; i++) to[i * VECTORS] = square[i] * scale;
        }
}

static void add_masks(const Block *b, Range keys) {
    Vec *scores = b->head->scores;
    for (int v = 0; v < b->vectors; v++) {
        for (int64_t key = keys.begin; b->shares_mask && key < keys.end; key++)
            scores[(key - keys.begin) * VECTORS + v] += b->masks[0][key];
        for (int64_t first = keys.begin; !b->shares_mask && first < keys.end; first += LANES) {
            Vec square[LANES], *to = scores + (first - keys.begin) * VECTORS + v;
            load_square(square, b->masks + v * LANES, first, keys.end - first);
            UNROLL for (int i = 0; i < LANES; i++) to[i * VECTORS] += square[i];
        }
    }
}

// Returns false if a result is not finite although its weights are.
static bool store_results(const Block *b) {
    const AttentionProblem *p = b->head->p;
    int64_t width = p->width;
    Vec poison = splat(0);
    for (int v = 0; v < b->vectors; v++) {
        const Vec *sums = b->head->sums + v;
        IVec has_weights = b->totals[v] > 0;
        IVec is_zero = (b->begins[v] == b->ends[v]) | (~has_weights & -(int32_t)p->nan_to_zero);
        Vec factor = 1 / (b->totals[v] * b->damping);
        int lanes = b->lanes - v * LANES;
        for (int64_t first = 0; first < width; first += LANES) {
            Vec square[LANES], check = splat(0);
            UNROLL for (int i = 0; i < LANES; i++) {
                square[i] = (Vec)((IVec)(sums[MIN(first + i, width - 1) * VECTORS] * factor) & ~is_zero);
                check += square[i] * 0;
            }
            poison += (Vec)((IVec)check & has_weights);
            transpose_square(square);
            UNROLL for (int i = 0; i < LANES; i++) if (i < lanes)
                store_some(b->y[v * LANES + i] + first, square[i], width - first);
        }
    }
    return !isnan(sum_of_lanes(poison));
}

// ---- The softmax

static void finish_products(const Block *b, Range keys) {
    const AttentionProblem *p = b->head->p;
    int64_t count = keys.end - keys.begin;
    float scale = scales_queries(p) ? 1 : p->scale;
    Vec *scores = b->head->scores;
    for (int v = 0; (scale != 1 || p->softcap > 0) && v < b->vectors; v++)
        for (int64_t i = v; i < count * VECTORS; i += VECTORS)
            scores[i] = capped(scores[i] * scale, p->softcap);
    if (p->mask)
        add_masks(b, keys);
    for (int v = 0; (keys.begin < b->common.begin || keys.end > b->common.end) && v < b->vectors; v++) {
        IVec begins = b->begins[v], ends = b->ends[v];
        Vec *score = scores + v;
        for (int32_t key = (int32_t)keys.begin; key < keys.end; key++, score += VECTORS)
            *score = choose((begins <= key) & (ends > key), *score, splat(-INFINITY));
    }
}

// A NaN may be missed in the largest score; it comes back through its own exponential.
static void weigh_keys(Block *b, int vector, int64_t keys) {
    enum { count = TOGETHER };
    Vec *scores = b->head->scores + vector, *end = scores + round_up(keys, count) * VECTORS, x[count];
    for (Vec *spare = scores + keys * VECTORS; spare < end; spare += VECTORS)
        *spare = splat(-INFINITY);
    Vec old_top = b->tops[vector], top = old_top, total = splat(0);
    for (const Vec *at = scores; at < end; at += count * VECTORS)
        top = at_least(at_least(at_least(at[0], at[VECTORS]), at_least(at[2 * VECTORS], at[3 * VECTORS])), top);
    for (Vec *at = scores; at < end; at += count * VECTORS) {
        EACH x[v] = at[v * VECTORS] - top;
        exp_of_negative(x, count);
        EACH at[v * VECTORS] = x[v];
        total += x[0] + x[1] + (x[2] + x[3]);
    }
    for (Vec *at = scores; b->damping != 1 && at < end; at += VECTORS)
        *at *= b->damping;
    b->decays[vector] = old_top - top;
    exp_of_negative(b->decays + vector, 1);
    b->totals[vector] = mul_add(b->totals[vector], b->decays[vector], total);
    b->tops[vector] = top;
}

// ---- Blocks

// A key head's rows count its heads for each query in turn. Spare lanes repeat the last.
static void begin_block(Block *b, Range rows) {
    const KeyHead *h = b->head;
    const AttentionProblem *p = h->p;
    b->lanes = (int)(rows.end - rows.begin);
    b->vectors = (int)ceil_div(b->lanes, LANES);
    b->keys = (Range){p->keys, 0};
    b->common = (Range){0, p->keys};
    b->shares_mask = true;
    int64_t query = rows.begin / p->group, member = rows.begin % p->group;
    int32_t begins[BLOCK] = {0}, ends[BLOCK] = {0};
    float tops[BLOCK] = {0}, totals[BLOCK] = {0};
    for (int lane = 0; lane < b->vectors * LANES; lane++) {
        int64_t head = h->number * p->group + member;
        b->q[lane] = float_row(p->q, h->operands[ATTENTION_QUERY], h->batch, head, query);
        b->y[lane] = float_row(p->y, h->operands[p->output], h->batch, head, query);
        b->masks[lane] = p->mask ? float_row(p->mask, h->operands[p->at.mask], h->batch, head, query) : NULL;
        b->shares_mask &= b->masks[lane] == b->masks[0];
        prefetch_floats(b->q[lane], p->depth);
        Range span = span_of(p, h->operands, h->batch, query);
        begins[lane] = (int32_t)span.begin, ends[lane] = (int32_t)span.end;
        b->common = (Range){MAX(b->common.begin, span.begin), MIN(b->common.end, span.end)};
        if (span.begin < span.end)
            b->keys = (Range){MIN(b->keys.begin, span.begin), MAX(b->keys.end, span.end)};
        // Scores of minus infinity are then never taken from each other.
        float sink = sink_of(p, h->operands, head);
        tops[lane] = sink == -INFINITY ? -FLT_MAX : sink;
        totals[lane] = sink != -INFINITY;
        if (lane + 1 < b->lanes && ++member == p->group)
            member = 0, query++;
    }
    memcpy(b->begins, begins, sizeof begins), memcpy(b->ends, ends, sizeof ends);
    memcpy(b->tops, tops, sizeof tops), memcpy(b->totals, totals, sizeof totals);
}

static bool attend(const KeyHead *head, Range rows, float damping) {
    Block b;
    b.head = head, b.damping = damping;
    begin_block(&b, rows);
    load_queries(&b);
    for (int64_t first = b.keys.begin; first < b.keys.end; first += STRETCH) {
        Range keys = {first, MIN(first + STRETCH, b.keys.end)};
        multiply_by_keys(&b, keys);
        finish_products(&b, keys);
        for (int lane = 0; keys.end == b.keys.end && lane < b.lanes; lane++)
            prefetch_floats(b.y[lane], head->p->width);
        for (int v = 0; v < b.vectors; v++)
            weigh_keys(&b, v, keys.end - keys.begin);
        multiply_by_values(&b, keys);
    }
    return store_results(&b);
}

// The sum of the values may overflow where their mean does not, and a NaN among them reaches all the queries of a
// block, even those that cannot see it.
static void attend_with_care(const KeyHead *head, Range rows) {
    float damping = ldexpf(1, -(int)g_bit_storage(head->p->keys));
    int64_t together = head->p->spans ? 1 : BLOCK;
    for (int64_t row = rows.begin; row < rows.end; row += together)
        attend(head, (Range){row, MIN(row + together, rows.end)}, damping);
}

// ---- Key heads

static int64_t vectors_of_key_head(const AttentionProblem *p) {
    return ceil_div(p->queries * p->group, LANES);
}

static int64_t blocks_of_key_head(const AttentionProblem *p) {
    return ceil_div(vectors_of_key_head(p), VECTORS);
}

// Rows that lie far apart crowd into a few sets of the caches.
static bool should_copy(const AttentionProblem *p, const View *view) {
    return p->halves || (view->strides[2] != view->type.dims[3] && blocks_of_key_head(p) >= FEWEST_BLOCKS_TO_COPY);
}

static Rows rows_of(const KeyHead *h, const View *view, char *data, int64_t count, float *room) {
    enum { AHEAD = 16 };
    int64_t offset = row_offset(view, h->batch, h->number, h->first_key), columns = view->type.dims[3];
    data += offset * dtype_size(view->type.dtype);
    Rows rows = {(const float *)data, view->strides[2], view->strides[3]};
    if (!should_copy(h->p, view))
        return rows;
    if (h->p->halves) {
        for (int64_t row = 0; row < count; row++)
            halves_to_floats(room + row * columns, (const uint16_t *)data + row * rows.stride, columns);
    } else if (rows.step == 1) {
        for (int64_t row = 0; row < count; row++) {
            prefetch_rows(&rows, row + AHEAD, 1, columns);
            copy_bytes((char *)(room + row * columns), data + 4 * row * rows.stride, 4 * columns);
        }
    } else if (count > 0) {
        View from = {{DT_F32, 2, {count, columns}}, {rows.stride, rows.step}, data};
        copy_strided((View[]){view_dense(&from.type, room)}, &from);
    }
    return (Rows){room, columns, 1};
}

static void take_key_head(KeyHead *h, int64_t batch, int64_t number) {
    const AttentionProblem *p = h->p;
    Range all = p->spans ? (Range){p->keys, 0} : (Range){0, p->keys};
    for (int64_t query = 0; p->spans && query < p->queries; query++) {
        Range span = span_of(p, h->operands, batch, query);
        if (span.begin < span.end)
            all = (Range){MIN(all.begin, span.begin), MAX(all.end, span.end)};
    }
    h->batch = batch, h->number = number, h->first_key = MIN(all.begin, all.end);
    int64_t count = all.end - h->first_key;
    h->keys = rows_of(h, p->k, h->operands[ATTENTION_KEY], count, h->copies);
    h->values = rows_of(h, p->v, h->operands[ATTENTION_VALUE], count, h->copies + round_up(count * p->depth, PANEL));
    h->is_cold = !should_copy(p, p->v);
    if (h->is_cold)
        prefetch_rows(&h->keys, 0, 2 * TILE_ROWS, p->depth);
}

static void run_attention(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const AttentionProblem *p = prepared->state;
    int64_t blocks = blocks_of_key_head(p), key_heads = p->heads / p->group;
    KeyHead head = {p, operands, .scores = worker->scratch};
    head.queries = head.scores + STRETCH * VECTORS;
    head.sums = head.queries + round_up(p->depth, PANEL) * VECTORS;
    head.copies = (float *)(head.sums + round_up(p->width, PANEL) * VECTORS);
    Range items = range_of_part(p->batch * key_heads * blocks, prepared->parts, part);
    for (int64_t item = items.begin; item < items.end; item++, head.is_cold = false) {
        if (item == items.begin || item % blocks == 0)
            take_key_head(&head, item / blocks / key_heads, item / blocks % key_heads);
        Range vectors = range_of_part(vectors_of_key_head(p), blocks, item % blocks);
        Range rows = {vectors.begin * LANES, MIN(vectors.end * LANES, p->queries * p->group)};
        if (!attend(&head, rows, 1))
            attend_with_care(&head, rows);
    }
}

static bool prepare_attention(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    AttentionProblem p;
    if (!read_attention(kernel, &p) || p.keys >= INT32_MAX)
        return false;
    enum { SOFTMAX_STEPS = 16, STEPS_PER_CYCLE = 2 };
    int64_t key_heads = p.batch * (p.heads / p.group);
    double steps =
        (double)(key_heads * vectors_of_key_head(&p)) * (double)p.keys * (double)(p.depth + p.width + SOFTMAX_STEPS);
    prepared->parts = parts_for(key_heads * blocks_of_key_head(&p), steps / STEPS_PER_CYCLE, threads);
    int64_t floats = (STRETCH + round_up(p.depth, PANEL) + round_up(p.width, PANEL)) * BLOCK;
    if (should_copy(&p, p.k) || should_copy(&p, p.v))
        floats += p.keys * (p.depth + p.width) + PANEL;
    prepared->scratch_bytes = floats * sizeof(float);
    prepared->state = g_memdup2(&p, sizeof p);
    prepared->run = run_attention;
    return true;
}

const Codelet ISA(attention_codelet) = {"attention", &attention_primitive, prepare_attention};
