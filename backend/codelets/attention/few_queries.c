// Attention for a query or two, as in a decoder. The time goes into reading the cache, so keys and values are read
// where they lie, once for all the heads that share them.
//
// A decoder has few key heads, so each span is cut into pieces for the threads. A piece gives its own softmax's
// result, and a weighted mean joins those. The cuts depend on the span alone, and so the result does too.
#include "backend/codelets/attention/attention.h"
#include "backend/codelets/weights/narrow.h"

enum {
    FEW_QUERIES = 3,
    LONGEST_PIECE = 256,
    SHORTEST_CUT = 64, // a span of fewer keys is one piece
    ROWS = 3,          // heads at a time
    VECTORS = 4,       // of a value at a time
    LINE = 64,
};

// What a piece gives for one head.
typedef struct {
    float top, sum; // its largest score, and the sum of e^(score - top)
    _Alignas(LINE) float mean[];
} Partial;

typedef struct {
    const AttentionProblem *p;
    char *const *operands;
    int64_t batch, query;
    Range span;
    int64_t pieces;
    char *partials; // [pieces][heads]
} Round;

static int64_t count_pieces(int64_t keys) {
    return keys < SHORTEST_CUT ? 1 : 2 * ceil_div(keys, 2 * LONGEST_PIECE);
}

static int64_t partial_bytes(const AttentionProblem *p) {
    return (int64_t)sizeof(Partial) + round_up(p->width * (int64_t)sizeof(float), LINE);
}

static Partial *partial_of(const Round *round, int64_t piece, int64_t head) {
    return (Partial *)(round->partials + (piece * round->p->heads + head) * partial_bytes(round->p));
}

// Some rows of the keys or of the values.
typedef struct {
    const char *first;
    int64_t count, stride, bytes; // the last two of a row
} Rows;

// Items count the pieces of each key head in turn.
static Rows rows_of_item(const Round *round, int operand, int64_t item, int64_t *first_key) {
    const View *view = operand == ATTENTION_KEY ? round->p->k : round->p->v;
    int64_t size = round->p->halves ? 2 : 4;
    Range keys = range_of_part(round->span.end - round->span.begin, round->pieces, item % round->pieces);
    *first_key = round->span.begin + keys.begin;
    return (Rows){round->operands[operand] + size * row_offset(view, round->batch, item / round->pieces, *first_key),
                  keys.end - keys.begin, size * view->strides[2], size * view->type.dims[3]};
}

// Turn by turn it takes a row from each quarter, since memory serves four streams faster than one.
INLINE void prefetch_row(const Rows *rows, int64_t row) {
    int64_t quarter = rows->count >> 2;
    if (row < 4 * quarter)
        row = (row & 3) * quarter + (row >> 2);
    for (int64_t i = 0; row < rows->count && i < rows->bytes; i += LINE)
        __builtin_prefetch(rows->first + row * rows->stride + i, 0, 2);
}

INLINE Vec load_cached(const char *row, int64_t at, int64_t lanes, bool halves) {
    return halves ? load_f16(row + 2 * at) : load_some((const float *)row + at, lanes);
}

// The products of a query with LANES keys, of which those past `count` repeat the last.
INLINE Vec dot_products(const float *q, float scale, int64_t depth, const char *keys, int64_t stride, int64_t count,
                        bool halves) {
    Vec sums[LANES];
    UNROLL for (int k = 0; k < LANES; k++) sums[k] = splat(0);
    int64_t i = 0;
    for (; i + LANES <= depth; i += LANES) {
        Vec x = load(q + i) * scale;
        const char *key = keys;
        UNROLL for (int k = 0; k < LANES; k++, key = opaque(k < count ? key + stride : key)) sums[k] =
            mul_add(x, load_cached(key, i, LANES, halves), sums[k]);
    }
    if (!halves && i < depth) {
        Vec x = load_some(q + i, depth - i) * scale;
        UNROLL for (int k = 0; k < LANES; k++) sums[k] =
            mul_add(x, load_cached(keys + MIN(k, count - 1) * stride, i, depth - i, false), sums[k]);
    }
    return sums_of_lanes(sums);
}

// Some heads of a piece. While one operand is read, `upcoming` is fetched.
typedef struct {
    const AttentionProblem *p;
    int rows;
    const float *queries[ROWS];
    Partial *partials[ROWS];
    float scale;
    Rows upcoming;
    _Alignas(LINE) float weights[ROWS][LONGEST_PIECE];
} Heads;

INLINE void multiply_by_keys(Heads *h, Rows keys, bool halves) {
    for (int64_t key = 0; key < keys.count; key += LANES) {
        const char *first = keys.first + key * keys.stride;
        int64_t left = keys.count - key, depth = h->p->depth;
        for (int r = 0; r < h->rows; r++) {
            for (int k = LANES * r / h->rows; k < LANES * (r + 1) / h->rows; k++)
                prefetch_row(&h->upcoming, key + k);
            store(h->weights[r] + key,
                  left >= LANES ? dot_products(h->queries[r], h->scale, depth, first, keys.stride, LANES, halves)
                                : dot_products(h->queries[r], h->scale, depth, first, keys.stride, left, halves));
        }
    }
}

INLINE void mix_columns(const Heads *h, Rows values, int64_t column, int rows, int vectors, int64_t lanes,
                        bool halves) {
    Vec sums[ROWS][VECTORS];
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = splat(0);
    // The first two passes over the values share the fetching.
    Rows upcoming = h->upcoming;
    int halved = h->p->width >= 2 * VECTORS * LANES;
    int64_t first = column == 0 ? 0 : halved && column == VECTORS * LANES ? (values.count + 1) >> 1 : upcoming.count;
    for (int64_t key = 0; key < values.count; key++) {
        if (!(key & halved))
            prefetch_row(&upcoming, first + (key >> halved));
        UNROLL for (int v = 0; v < vectors; v++) {
            Vec value = load_cached(values.first + key * values.stride, column + v * LANES, lanes, halves);
            UNROLL for (int r = 0; r < rows; r++) sums[r][v] = mul_add(splat(h->weights[r][key]), value, sums[r][v]);
        }
    }
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++)
        store(h->partials[r]->mean + column + v * LANES, sums[r][v]);
}

INLINE void mix_rows(const Heads *h, Rows values, int rows, bool halves) {
    int64_t column = 0, width = h->p->width;
    for (; column + VECTORS * LANES <= width; column += VECTORS * LANES)
        mix_columns(h, values, column, rows, VECTORS, LANES, halves);
    for (; column < width; column += LANES)
        mix_columns(h, values, column, rows, 1, width - column, halves);
}

INLINE void multiply_by_values(const Heads *h, Rows values, bool halves) {
    if (h->rows == 1)
        mix_rows(h, values, 1, halves);
    else if (h->rows == 2)
        mix_rows(h, values, 2, halves);
    else
        mix_rows(h, values, ROWS, halves);
}

INLINE Vec score_vector(const float *x, const float *mask, float scale, float softcap, int64_t lanes) {
    Vec score = capped(load(x) * scale, softcap);
    if (mask)
        score += load_some(mask, lanes);
    return lanes < LANES ? choose(lane_numbers() < (int32_t)lanes, score, splat(-INFINITY)) : score;
}

INLINE float score_vectors(float *x, const float *mask, float scale, float softcap, int64_t count) {
    Vec top = splat(-INFINITY);
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        store(x + i, score_vector(x + i, mask ? mask + i : NULL, scale, softcap, LANES));
        top = at_least(load(x + i), top);
    }
    if (i < count) {
        store(x + i, score_vector(x + i, mask ? mask + i : NULL, scale, softcap, count - i));
        top = at_least(load(x + i), top);
    }
    return maximum_of_lanes(top);
}

// Turns products into scores, and fills the last vector with scores that count for nothing. Returns the largest. A NaN
// may be missed here; it comes back through its own exponential.
INLINE float finish_scores(float *x, const float *mask, float scale, float softcap, int64_t count) {
    if (softcap > 0)
        return score_vectors(x, mask, scale, softcap, count);
    return mask ? score_vectors(x, mask, scale, 0, count) : score_vectors(x, NULL, scale, 0, count);
}

INLINE Vec exponentiate_vectors(float *x, float top, int count) {
    Vec e[TOGETHER], sum = splat(0);
    EACH e[v] = load(x + v * LANES) - top;
    exp_of_negative(e, count);
    EACH {
        store(x + v * LANES, e[v]);
        sum = v ? sum + e[v] : e[v];
    }
    return sum;
}

// Turns finished scores into e^(x - top), and returns their sum.
INLINE float exponentiate(float *x, float top, int64_t count) {
    Vec sum = splat(0);
    int64_t i = 0;
    for (; i + (TOGETHER - 1) * LANES < count; i += TOGETHER * LANES)
        sum += exponentiate_vectors(x + i, top, TOGETHER);
    for (; i < count; i += LANES)
        sum += exponentiate_vectors(x + i, top, 1);
    return sum_of_lanes(sum);
}

// The weights are divided before they meet the values, whose sum might overflow where their mean does not.
static void weigh_keys(const AttentionProblem *p, float *x, const float *mask, float scale, int64_t count,
                       Partial *partial) {
    partial->top = finish_scores(x, mask, scale, p->softcap, count);
    partial->sum = exponentiate(x, partial->top == -INFINITY ? 0 : partial->top, count);
    for (int64_t i = 0; i < count; i += LANES)
        store(x + i, partial->sum > 0 ? load(x + i) * (1 / partial->sum) : splat(0));
}

INLINE void attend_to_piece(const Round *round, int64_t item, bool halves) {
    const AttentionProblem *p = round->p;
    int64_t first_key, unused, first_head = item / round->pieces * p->group;
    Rows keys = rows_of_item(round, ATTENTION_KEY, item, &first_key);
    Rows values = rows_of_item(round, ATTENTION_VALUE, item, &unused);
    bool shrinks = fabsf(p->scale) < 1, has_next = item + 1 < round->pieces * (p->heads / p->group);
    Heads h;
    h.p = p;
    h.scale = shrinks ? p->scale : 1;
    for (int64_t head = first_head, end = head + p->group; head < end; head += h.rows) {
        h.rows = (int)ceil_div(end - head, ceil_div(end - head, ROWS));
        for (int r = 0; r < h.rows; r++) {
            h.queries[r] = float_row(p->q, round->operands[ATTENTION_QUERY], round->batch, head + r, round->query);
            h.partials[r] = partial_of(round, item % round->pieces, head + r);
        }
        h.upcoming = head == first_head ? values : (Rows){0};
        multiply_by_keys(&h, keys, halves);
        for (int r = 0; r < h.rows; r++) {
            const float *mask =
                p->mask ? float_row(p->mask, round->operands[p->at.mask], round->batch, head + r, round->query) : NULL;
            weigh_keys(p, h.weights[r], mask ? mask + first_key : NULL, shrinks ? 1 : p->scale, keys.count,
                       h.partials[r]);
        }
        h.upcoming = head == first_head && has_next ? rows_of_item(round, ATTENTION_KEY, item + 1, &unused) : (Rows){0};
        multiply_by_values(&h, values, halves);
    }
}

static void run_piece(void *data, int item, G_GNUC_UNUSED int thread) {
    const Round *round = data;
    if (round->p->halves)
        attend_to_piece(round, item, true);
    else
        attend_to_piece(round, item, false);
}

static void join_pieces(const Round *round, int64_t head, float *y) {
    const AttentionProblem *p = round->p;
    float sink = sink_of(p, round->operands, head), top = sink;
    for (int64_t piece = 0; piece < round->pieces; piece++)
        top = MAX(partial_of(round, piece, head)->top, top);
    float total = p->sinks ? expf(sink - top) : 0;
    for (int64_t piece = 0; piece < round->pieces; piece++) {
        Partial *partial = partial_of(round, piece, head);
        total += partial->sum *= partial->top - top == 0 ? 1 : expf(partial->top - top);
    }
    for (int64_t piece = 0; piece < round->pieces; piece++) {
        Partial *partial = partial_of(round, piece, head);
        partial->sum = p->nan_to_zero && isnan(total) ? 0 : partial->sum / total;
    }
    for (int64_t i = 0; i < p->width; i += LANES) {
        Vec sum = splat(0);
        for (int64_t piece = 0; piece < round->pieces; piece++) {
            const Partial *partial = partial_of(round, piece, head);
            sum = mul_add(splat(partial->sum), load(partial->mean + i), sum);
        }
        store_some(y + i, sum, p->width - i);
    }
}

// A round is one query of one example. With one part, the threads share each round; otherwise they share the rounds.
static void run_few_queries(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    enum { FEWEST_SHARED_NUMBERS = 16 << 10 };
    const AttentionProblem *p = prepared->state;
    Range rounds = range_of_part(p->batch * p->queries, prepared->parts, part);
    for (int64_t index = rounds.begin; index < rounds.end; index++) {
        Round round = {p, operands, index / p->queries, index % p->queries, .partials = worker->scratch};
        round.span = span_of(p, operands, round.batch, round.query);
        int64_t keys = round.span.end - round.span.begin, key_heads = p->heads / p->group;
        round.pieces = keys > 0 ? count_pieces(keys) : 0;
        bool shares = p->heads * keys * (p->depth + p->width) >= FEWEST_SHARED_NUMBERS;
        thread_pool_run(shares ? worker->pool : NULL, (int)(key_heads * round.pieces), run_piece, &round);
        for (int64_t i = 0; shares && i < round.pieces * p->heads * partial_bytes(p); i += LINE)
            __builtin_prefetch(round.partials + i, 1);
        for (int64_t head = 0; head < p->heads; head++)
            join_pieces(&round, head, float_row(p->y, operands[p->output], round.batch, head, round.query));
    }
}

static bool prepare_few_queries(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    AttentionProblem p;
    if (!read_attention(kernel, &p) || p.queries > FEW_QUERIES || !is_contiguous(p.k, -1) ||
        (p.halves && (p.depth % LANES || p.width % LANES)) || p.heads * count_pieces(p.keys) > INT32_MAX)
        return false;
    int64_t rounds = p.batch * p.queries;
    double cycles = (double)(rounds * p.heads) * (double)p.keys * (double)(p.depth + p.width) / 4;
    prepared->parts = p.batch >= threads ? parts_for(rounds, cycles, threads) : 1;
    prepared->scratch_bytes = count_pieces(p.keys) * p.heads * partial_bytes(&p);
    prepared->state = g_memdup2(&p, sizeof p);
    prepared->run = run_few_queries;
    return true;
}

const Codelet ISA(few_queries_codelet) = {"few_queries", &attention_primitive, prepare_few_queries};
