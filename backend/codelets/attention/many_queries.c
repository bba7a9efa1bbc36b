// Attention for many queries, one head and one block of them at a time: scores, softmax and the weighted sum, all in
// the cache. A block takes only the keys that its spans reach, which for a causal model is half the work.
#include "backend/codelets/attention/attention.h"
#include "backend/codelets/matmul/multiply.h"

enum { QUERY_BLOCK = 48 };

// A key head's rows from number `first`, in panels, and what else a thread keeps in its scratch.
typedef struct {
    int64_t batch, head, first, count;
    float *keys, *values;
    float *scores, *scaled_queries, *widened;
} Packed;

// A row of scores starts up to a panel before its first key, and its last vector may end a panel after its last.
static int64_t score_stride(int64_t keys) {
    return round_up(keys, 2 * PANEL) + 3 * PANEL;
}

// Lays out the scratch for so many keys. Returns how many floats that takes.
static int64_t lay_out(const AttentionProblem *p, int64_t keys, float *scratch, Packed *packed) {
    int64_t sizes[] = {QUERY_BLOCK * score_stride(keys), round_up(keys, PANEL) * p->depth,
                       keys * round_up(p->width, PANEL), QUERY_BLOCK * p->depth,
                       p->halves ? keys * MAX(p->depth, p->width) : 0};
    float **places[] = {&packed->scores, &packed->keys, &packed->values, &packed->scaled_queries, &packed->widened};
    int64_t total = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); total += sizes[i++])
        *places[i] = scratch ? scratch + total : NULL;
    return total;
}

// Copies a [rows, columns] matrix into panels.
static void pack_matrix(float *panels, const View *matrix) {
    int64_t rows = matrix->type.dims[0], columns = matrix->type.dims[1], whole = columns / PANEL;
    View from = {{DT_F32, 3, {whole, rows, PANEL}},
                 {PANEL * matrix->strides[1], matrix->strides[0], matrix->strides[1]},
                 matrix->data};
    View to = view_dense(&from.type, panels);
    copy_strided(&to, &from);
    if (columns % PANEL == 0)
        return;
    to.data = memset(panels + whole * rows * PANEL, 0, rows * PANEL * sizeof(float));
    from.data += whole * from.strides[0] * (int64_t)sizeof(float);
    to.type = from.type = type_make(DT_F32, DIMS(1, rows, columns % PANEL));
    copy_strided(&to, &from);
}

// Rows lie far apart, and often in another core's cache, so it pays to ask for them all before waiting for any.
static void prefetch_rows(const float *first, int64_t rows, int64_t columns, int64_t stride) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < columns; i += PANEL)
            __builtin_prefetch(first + row * stride + i, 0, 2);
}

// The rows of the keys or the values that are to be packed, as floats.
static View rows_to_pack(const Packed *packed, const View *view, char *data) {
    int64_t offset = row_offset(view, packed->batch, packed->head, packed->first), columns = view->type.dims[3];
    View rows = {{DT_F32, 2, {packed->count, columns}},
                 {view->strides[2], view->strides[3]},
                 data + offset * dtype_size(view->type.dtype)};
    if (view->type.dtype == DT_F32) {
        prefetch_rows((const float *)rows.data, packed->count, rows.strides[1] == 1 ? columns : 0, rows.strides[0]);
        return rows;
    }
    for (int64_t row = 0; row < packed->count; row++)
        halves_to_floats(packed->widened + row * columns, (const uint16_t *)rows.data + row * rows.strides[0], columns);
    return view_dense(&rows.type, packed->widened);
}

static Range span_of_block(const AttentionProblem *p, char *const *operands, int64_t batch, Range queries) {
    Range all = p->spans ? (Range){p->keys, 0} : (Range){0, p->keys};
    for (int64_t query = queries.begin; p->spans && query < queries.end; query++) {
        Range span = span_of(p, operands, batch, query);
        if (span.begin < span.end)
            all = (Range){MIN(all.begin, span.begin), MAX(all.end, span.end)};
    }
    return (Range){MIN(all.begin, all.end), all.end};
}

static void pack_head(const AttentionProblem *p, char *const *operands, int64_t batch, int64_t head, float *scratch,
                      Packed *packed) {
    Range span = span_of_block(p, operands, batch, (Range){0, p->queries});
    *packed = (Packed){batch, head, span.begin, span.end - span.begin};
    lay_out(p, packed->count, scratch, packed);
    if (packed->count == 0)
        return;
    View keys = rows_to_pack(packed, p->k, operands[ATTENTION_KEY]);
    pack_matrix(packed->keys, (View[]){view_transposed(&keys, DIMS(1, 0))});
    pack_matrix(packed->values, (View[]){rows_to_pack(packed, p->v, operands[ATTENTION_VALUE])});
}

// Returns whether all the quotients are finite.
static bool divide_rows(float *matrix, int64_t rows, int64_t columns, int64_t stride, const float *sums) {
    Vec poison = splat(0);
    for (int64_t row = 0; row < rows; row++) {
        float *y = matrix + row * stride, factor = 1 / sums[row];
        for (int64_t i = 0; i < columns; i += LANES) {
            Vec quotient = load_some(y + i, columns - i) * factor;
            store_some(y + i, quotient, columns - i);
            poison = mul_add(quotient, splat(0), poison);
        }
    }
    return !isnan(sum_of_lanes(poison));
}

// Some queries of one head.
typedef struct {
    const AttentionProblem *p;
    char *const *operands;
    const Packed *packed;
    int64_t head;
    Range queries, keys;
} Block;

// The block's scores start at the panel of its first key. This is where key number `key` has its column.
INLINE float *score_of(const Block *block, int64_t row, int64_t key) {
    const Packed *packed = block->packed;
    int64_t first_column = (block->keys.begin - packed->first) / PANEL * PANEL;
    return packed->scores + row * score_stride(block->keys.end - block->keys.begin) +
           (key - packed->first - first_column);
}

static void multiply_by_keys(const Block *block, const float *queries, int64_t stride) {
    const Packed *packed = block->packed;
    int64_t depth = block->p->depth, first_panel = (block->keys.begin - packed->first) / PANEL;
    multiply(&(Matmul){.rows = block->queries.end - block->queries.begin,
                       .columns = round_up(block->keys.end - packed->first, PANEL) - first_panel * PANEL,
                       .segments = 1,
                       .depth = depth,
                       .a = queries,
                       .a_stride = stride,
                       .b = packed->keys + first_panel * depth * PANEL,
                       .b_stride = PANEL,
                       .panel_stride = depth * PANEL,
                       .c = packed->scores,
                       .c_stride = score_stride(block->keys.end - block->keys.begin)});
}

static void multiply_by_values(const Block *block, float *y) {
    const Packed *packed = block->packed;
    multiply(&(Matmul){.rows = block->queries.end - block->queries.begin,
                       .columns = block->p->width,
                       .segments = 1,
                       .depth = block->keys.end - block->keys.begin,
                       .a = score_of(block, 0, block->keys.begin),
                       .a_stride = score_stride(block->keys.end - block->keys.begin),
                       .b = packed->values + (block->keys.begin - packed->first) * PANEL,
                       .b_stride = PANEL,
                       .panel_stride = packed->count * PANEL,
                       .c = y,
                       .c_stride = block->p->y->strides[2]});
}

INLINE void clear_floats(float *x, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        store_some(x + i, splat(0), count - i);
}

// Leaves the softmax's numerators in the scores, and its denominators in `sums`. Each pass goes over all the rows
// before the next begins, so that no row waits for its own maximum.
static void weigh_keys(const Block *block, float scale, bool nan_to_zero, float *sums) {
    const AttentionProblem *p = block->p;
    int64_t rows = block->queries.end - block->queries.begin, batch = block->packed->batch;
    float sink = sink_of(p, block->operands, block->head), tops[QUERY_BLOCK];
    Range spans[QUERY_BLOCK];
    for (int64_t row = 0, query = block->queries.begin; row < rows; row++, query++) {
        Range span = span_of(p, block->operands, batch, query);
        spans[row] = span = span.begin < span.end ? span : (Range){block->keys.begin, block->keys.begin};
        const float *mask =
            p->mask ? float_row(p->mask, block->operands[p->at.mask], batch, block->head, query) + span.begin : NULL;
        float top = finish_scores(score_of(block, row, span.begin), mask, scale, p->softcap, span.end - span.begin);
        tops[row] = MAX(top, sink);
    }
    for (int64_t row = 0; row < rows; row++) {
        Range span = spans[row];
        sums[row] = exponentiate(score_of(block, row, span.begin), tops[row], span.end - span.begin);
        sums[row] += p->sinks ? expf(sink - tops[row]) : 0;
        if (span.begin == span.end || (nan_to_zero && isnan(sums[row]))) {
            span.end = span.begin;
            sums[row] = 1;
        }
        clear_floats(score_of(block, row, block->keys.begin), span.begin - block->keys.begin);
        clear_floats(score_of(block, row, span.end), block->keys.end - span.end);
    }
}

// Scaling the scores and dividing the results is the least work. But both products are then larger than the model's
// own, and may overflow where those do not; and a NaN among the block's values reaches queries that cannot see it.
// Returns false if either may have happened.
static bool attend_quickly(const Block *block, const float *q, float *y) {
    const AttentionProblem *p = block->p;
    int64_t rows = block->queries.end - block->queries.begin;
    float sums[QUERY_BLOCK];
    prefetch_rows(q, rows, p->depth, p->q->strides[2]);
    multiply_by_keys(block, q, p->q->strides[2]);
    weigh_keys(block, p->scale, false, sums);
    multiply_by_values(block, y);
    return divide_rows(y, rows, p->width, p->y->strides[2], sums);
}

// Scales the queries, and divides the weights.
static void attend_in_range(const Block *block, const float *q, float *y) {
    const AttentionProblem *p = block->p;
    int64_t rows = block->queries.end - block->queries.begin, keys = block->keys.end - block->keys.begin;
    bool shrinks = fabsf(p->scale) < 1;
    float *scaled = block->packed->scaled_queries, sums[QUERY_BLOCK];
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < p->depth; i++)
            scaled[row * p->depth + i] = q[row * p->q->strides[2] + i] * (shrinks ? p->scale : 1);
    multiply_by_keys(block, scaled, p->depth);
    weigh_keys(block, shrinks ? 1 : p->scale, p->nan_to_zero, sums);
    for (int64_t row = 0; row < rows; row++)
        divide_rows(score_of(block, row, block->keys.begin), 1, keys, 0, sums + row);
    multiply_by_values(block, y);
}

static void attend(Block block) {
    const AttentionProblem *p = block.p;
    int64_t batch = block.packed->batch, first = block.queries.begin, rows = block.queries.end - first;
    const float *q = float_row(p->q, block.operands[ATTENTION_QUERY], batch, block.head, first);
    float *y = float_row(p->y, block.operands[p->output], batch, block.head, first);
    block.keys = span_of_block(p, block.operands, batch, block.queries);
    if (block.keys.begin == block.keys.end) {
        for (int64_t row = 0; row < rows; row++)
            clear_floats(y + row * p->y->strides[2], p->width);
    } else if (!attend_quickly(&block, q, y)) {
        if (!p->spans || rows == 1)
            attend_in_range(&block, q, y);
        for (int64_t row = 0; p->spans && rows > 1 && row < rows; row++) {
            block.queries = (Range){first + row, first + row + 1};
            attend(block);
        }
    }
}

static void run_attention(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const AttentionProblem *p = prepared->state;
    int64_t blocks = ceil_div(p->queries, QUERY_BLOCK);
    Range items = range_of_part(p->batch * p->heads * blocks, prepared->parts, part);
    Packed packed = {.batch = -1};
    for (int64_t item = items.begin; item < items.end; item++) {
        int64_t batch = item / blocks / p->heads, head = item / blocks % p->heads, first = item % blocks * QUERY_BLOCK;
        if (batch != packed.batch || head / p->group != packed.head)
            pack_head(p, operands, batch, head / p->group, worker->scratch, &packed);
        attend((Block){p, operands, &packed, head, {first, MIN(first + QUERY_BLOCK, p->queries)}});
    }
}

static bool prepare_attention(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    AttentionProblem p;
    if (!read_attention(kernel, &p))
        return false;
    enum { MACS_PER_CYCLE = 16, SOFTMAX_MACS = 32 };
    int64_t matrices = p.batch * p.heads;
    double macs = (double)(matrices * MAX(p.queries, 4)) * (double)p.keys * (double)(p.depth + p.width + SOFTMAX_MACS);
    prepared->parts = parts_for(matrices * ceil_div(p.queries, QUERY_BLOCK), macs / MACS_PER_CYCLE, threads);
    prepared->scratch_bytes = lay_out(&p, p.keys, NULL, &(Packed){0}) * sizeof(float);
    prepared->state = g_memdup2(&p, sizeof p);
    prepared->run = run_attention;
    return true;
}

const Codelet ISA(attention_codelet) = {"attention", &attention_primitive, prepare_attention};
