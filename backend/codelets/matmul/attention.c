// Attention, one head and one block of queries at a time: scores, softmax and the weighted sum, all in the cache.
#include "backend/fused/contractions.h"

#include "backend/codelets/codelets.h"
#include "backend/codelets/matmul/multiply.h"

#include <math.h>

enum { QUERY_BLOCK = 48, FEW_QUERIES = 2 };

typedef struct {
    MatmulSplit split; // heads and queries
    int64_t keys, padded_keys, depth, width;
    bool packs_keys, packs_values;
} AttentionState;

// Matrix number `head` of an operand, counting over both of its leading axes.
static View matrix_of(const PreparedKernel *prepared, char *const *operands, int operand, int64_t head) {
    const View *view = &prepared->kernel->operands[operand];
    int64_t heads = view->type.dims[1];
    return (View){{DT_F32, 2, {view->type.dims[2], view->type.dims[3]}},
                  {view->strides[2], view->strides[3]},
                  operands[operand] +
                      (head / heads * view->strides[0] + head % heads * view->strides[1]) * (int64_t)sizeof(float)};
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

// With a query or two, as in a decoder, packing the keys would cost more than using them.
static void dot_products(const Matmul *p, const View *keys) {
    for (int64_t key = 0; key < keys->type.dims[0]; key++)
        for (int64_t row = 0; row < p->rows; row++) {
            const float *k = (const float *)keys->data + key * keys->strides[0], *q = p->a + row * p->a_stride;
            Vec sum = splat(0);
            for (int64_t i = 0; i < p->depth; i += LANES)
                sum = mul_add(load_some(q + i, p->depth - i), load_some(k + i, p->depth - i), sum);
            p->c[row * p->c_stride + key] = sum_of_lanes(sum);
        }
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

// One block of queries.
typedef struct {
    Matmul score, mix;
    const View *unpacked_keys; // NULL if `score` has them in panels
    Scores scores;
    bool nan_to_zero;
} Block;

// Leaves the softmax's numerators in the scores, and its denominators in `sums`. Returns false if one of those is NaN.
static bool weigh_keys(const Block *block, float *sums) {
    const Scores *scores = &block->scores;
    if (block->unpacked_keys)
        dot_products(&block->score, block->unpacked_keys);
    else
        multiply(&block->score);
    exponentiate_rows(scores, sums);
    bool defined = true;
    for (int64_t row = 0; row < scores->rows; row++) {
        defined &= !isnan(sums[row]);
        if (block->nan_to_zero && isnan(sums[row])) {
            memset(scores->values + row * scores->stride, 0, scores->columns * sizeof(float));
            sums[row] = 1;
        }
    }
    return defined;
}

// Scaling the scores and dividing the results is the least work. But both products are then larger than the model's
// own, and may overflow where those do not. Returns false if one may have.
static bool attend_quickly(const Block *block) {
    const Matmul *mix = &block->mix;
    float sums[QUERY_BLOCK];
    if (!weigh_keys(block, sums))
        return false;
    multiply(mix);
    return divide_rows(mix->c, mix->rows, mix->columns, mix->c_stride, sums);
}

// Scales the queries, into `scaled`, and divides the weights.
static void attend_in_range(Block block, float *scaled) {
    Matmul *score = &block.score;
    Scores *scores = &block.scores;
    float early = MIN(scores->scale, 1), sums[QUERY_BLOCK];
    for (int64_t row = 0; row < score->rows; row++)
        for (int64_t i = 0; i < score->depth; i++)
            scaled[row * score->depth + i] = score->a[row * score->a_stride + i] * early;
    score->a = scaled;
    score->a_stride = score->depth;
    scores->scale = MAX(scores->scale, 1);
    weigh_keys(&block, sums);
    divide_rows(scores->values, scores->rows, scores->columns, scores->stride, sums);
    multiply(&block.mix);
}

// Rows lie far apart, and often in another core's cache, so it pays to ask for them all before waiting for any.
static void prefetch_matrix(const View *matrix, Range rows) {
    for (int64_t row = rows.begin; row < rows.end && matrix->strides[1] == 1; row++)
        for (int64_t i = 0; i < matrix->type.dims[1]; i += PANEL)
            __builtin_prefetch((const float *)matrix->data + row * matrix->strides[0] + i, 0, 2);
}

static void attend(const PreparedKernel *prepared, char *const *operands, int64_t head, Range queries, float *scores) {
    const AttentionState *s = prepared->state;
    const AttentionAttrs *attrs = prepared->kernel->op.attrs;
    int out = prepared->kernel->op.input_count;
    View q = matrix_of(prepared, operands, 0, head), k = matrix_of(prepared, operands, 1, head),
         v = matrix_of(prepared, operands, 2, head);
    View mask = matrix_of(prepared, operands, out - 1, head), y = matrix_of(prepared, operands, out, head);
    int64_t stride = s->padded_keys + PANEL;
    float *packed_keys = scores + QUERY_BLOCK * stride, *packed_values = packed_keys + s->padded_keys * s->depth;
    Matmul score = {.columns = s->padded_keys,
                    .segments = 1,
                    .depth = s->depth,
                    .a_stride = q.strides[0],
                    .b = packed_keys,
                    .b_stride = PANEL,
                    .panel_stride = s->depth * PANEL,
                    .c = scores,
                    .c_stride = stride};
    Matmul mix = {.columns = s->width,
                  .segments = 1,
                  .depth = s->keys,
                  .a = scores,
                  .a_stride = stride,
                  .b = (const float *)v.data,
                  .b_stride = v.strides[0],
                  .panel_stride = PANEL,
                  .c_stride = y.strides[0]};
    if (s->packs_keys) {
        prefetch_matrix(&k, (Range){0, s->keys});
        pack_matrix(packed_keys, (View[]){view_transposed(&k, DIMS(1, 0))});
    }
    if (s->packs_values) {
        prefetch_matrix(&v, (Range){0, s->keys});
        pack_matrix(packed_values, &v);
        mix.b = packed_values, mix.b_stride = PANEL, mix.panel_stride = s->keys * PANEL;
    }
    for (int64_t first = queries.begin; first < queries.end; first += QUERY_BLOCK) {
        score.rows = mix.rows = MIN(QUERY_BLOCK, queries.end - first);
        prefetch_matrix(&q, (Range){first, first + score.rows});
        score.a = (const float *)q.data + first * q.strides[0];
        mix.c = (float *)y.data + first * y.strides[0];
        const float *added = out > 3 ? (const float *)mask.data + first * mask.strides[0] : NULL;
        Block block = {score,
                       mix,
                       s->packs_keys ? NULL : &k,
                       {scores, score.rows, s->keys, stride, (float)attrs->scale, added, mask.strides[0]},
                       attrs->nan_to_zero};
        if (!attend_quickly(&block))
            attend_in_range(block, packed_values + s->keys * round_up(s->width, PANEL));
    }
}

static void run_attention(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    MatmulPart mine = matmul_part(&((const AttentionState *)prepared->state)->split, part);
    for (int64_t head = mine.batch.begin; head < mine.batch.end; head++)
        attend(prepared, operands, head, mine.rows, worker->scratch);
}

static bool prepare_attention(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const View *k = &kernel->operands[1], *y = kernel_result(kernel);
    for (int i = 0; i < kernel_operand_count(kernel); i++)
        if (i != 1 && !is_contiguous(&kernel->operands[i], -1))
            return false;
    AttentionState *s = g_new(AttentionState, 1);
    int64_t queries = y->type.dims[2], keys = k->type.dims[2], width = y->type.dims[3];
    *s = (AttentionState){
        .split = {y->type.dims[0] * y->type.dims[1], queries, 1, QUERY_BLOCK, 1},
        .keys = keys,
        .padded_keys = round_up(keys, PANEL),
        .depth = k->type.dims[3],
        .width = width,
        .packs_keys = queries > FEW_QUERIES || !is_contiguous(k, -1),
        .packs_values = queries > FEW_QUERIES || width % PANEL != 0,
    };
    prepared->parts = split_matmul(&s->split, keys * (s->depth + width + 32), threads);
    prepared->scratch_bytes = (QUERY_BLOCK * (s->padded_keys + PANEL + s->depth) + s->padded_keys * s->depth +
                               keys * round_up(width, PANEL)) *
                              sizeof(float);
    prepared->state = s;
    prepared->run = run_attention;
    return true;
}

const Codelet ISA(attention_codelet) = {"attention", &attention_primitive, prepare_attention};
