// Linear attention. The columns of a head's state are independent, so a strip of them stays in the first-level cache
// while all the tokens go by. One pass over it writes a token, reads it out, and recalls the next token's key.
#include "ir/ops/linear_attention.h"
#include "backend/codelets/codelets.h"

enum { VECTORS = REGISTERS / 8, STRIP = VECTORS * LANES };

#define EACH_VECTOR UNROLL for (int v = 0; v < vectors; v++)

// Some columns of one head's state, as they are stored.
typedef struct {
    float *first;
    int64_t stride;
} Columns;

typedef struct {
    const Kernel *kernel;
    char *const *operands;
    int64_t batch, head, column, depth;
    float *recall_key; // [depth]: a key times its decays
    float *room;       // [depth][STRIP]
} Strip;

INLINE float *row_of(const Strip *s, int operand, int64_t token, int64_t head) {
    const int64_t *strides = s->kernel->operands[operand].strides;
    return (float *)s->operands[operand] + s->batch * strides[0] + token * strides[1] + head * strides[2];
}

INLINE Columns columns_of(const Strip *s, int operand) {
    return (Columns){row_of(s, operand, s->head, 0) + s->column, s->kernel->operands[operand].strides[2]};
}

// A token's decays, and in `step` how far apart they are.
INLINE const float *decays_of(const Strip *s, int64_t token, int64_t *step) {
    static const float none = 1;
    bool gated = ((const LinearAttentionAttrs *)s->kernel->op.attrs)->gated;
    *step = gated && s->kernel->operands[LINEAR_DECAYS].type.dims[3] > 1;
    return gated ? row_of(s, LINEAR_DECAYS, token, s->head) : &none;
}

static void decay_key(const Strip *s, int64_t token) {
    int64_t step;
    const float *key = row_of(s, LINEAR_KEYS, token, s->head), *decays = decays_of(s, token, &step);
    for (int64_t k = 0, left = s->depth; left > 0; k += LANES, left -= LANES)
        store(s->recall_key + k, load_some(key + k, left) * (step ? load_some(decays + k, left) : splat(*decays)));
}

INLINE void read_state(const Strip *s, Columns state, const float *key, Vec *sums, int vectors, int64_t lanes) {
    EACH_VECTOR sums[v] = splat(0);
    for (int64_t k = 0; k < s->depth; k++, state.first += state.stride)
        EACH_VECTOR sums[v] = mul_add(splat(key[k]), load_some(state.first + v * LANES, lanes), sums[v]);
}

INLINE void take_tokens(const Strip *s, int vectors, int64_t lanes, bool delta) {
    const View *views = s->kernel->operands;
    int results = s->kernel->op.input_count;
    int64_t tokens = views[LINEAR_KEYS].type.dims[1], depth = s->depth;
    int64_t group = views[LINEAR_QUERIES].type.dims[2] / views[LINEAR_KEYS].type.dims[2];
    Columns state = columns_of(s, LINEAR_STATE);
    Vec recalled[VECTORS] = {0}, written[VECTORS], read[VECTORS];
    if (delta) {
        decay_key(s, 0);
        read_state(s, state, s->recall_key, recalled, vectors, lanes);
    }
    for (int64_t token = 0, step; token < tokens; token++) {
        const float *key = row_of(s, LINEAR_KEYS, token, s->head), *decays = decays_of(s, token, &step);
        const float *query = row_of(s, LINEAR_QUERIES, token, s->head * group), *next_key = s->recall_key;
        EACH_VECTOR {
            written[v] = load_some(row_of(s, LINEAR_VALUES, token, s->head) + s->column + v * LANES, lanes);
            if (delta)
                written[v] = (written[v] - recalled[v]) * *row_of(s, results - 1, token, s->head);
            recalled[v] = read[v] = splat(0);
        }
        bool is_last = token + 1 == tokens;
        if (delta && !is_last)
            decay_key(s, token + 1);
        for (int64_t k = 0; token + 2 < tokens && k < depth; k += 64 / sizeof(float)) {
            __builtin_prefetch(key + 2 * views[LINEAR_KEYS].strides[1] + k);
            __builtin_prefetch(query + 2 * views[LINEAR_QUERIES].strides[1] + k);
        }
        EACH_VECTOR __builtin_prefetch(row_of(s, LINEAR_VALUES, token + !is_last, s->head) + s->column + v * LANES);
        Columns next = is_last ? columns_of(s, results + LINEAR_LAST_STATE) : (Columns){s->room, STRIP};
        for (int64_t k = 0; k < depth; k++) {
            Vec decay = splat(decays[k * step]), to_write = splat(key[k]), to_read = splat(query[k]);
            Vec to_recall = splat(delta ? next_key[k] : 0);
            EACH_VECTOR {
                Vec x =
                    mul_add(to_write, written[v], load_some(state.first + k * state.stride + v * LANES, lanes) * decay);
                store_some(next.first + k * next.stride + v * LANES, x, lanes);
                read[v] = mul_add(to_read, x, read[v]);
                recalled[v] = delta ? mul_add(to_recall, x, recalled[v]) : recalled[v];
            }
        }
        state = next;
        for (int64_t head = s->head * group; head < (s->head + 1) * group; head++) {
            if (head > s->head * group)
                read_state(s, state, row_of(s, LINEAR_QUERIES, token, head), read, vectors, lanes);
            EACH_VECTOR store_some(row_of(s, results + LINEAR_OUTPUT, token, head) + s->column + v * LANES, read[v],
                                   lanes);
        }
    }
}

INLINE void take_strip(Strip *s, int64_t end, bool delta) {
    if (s->column + STRIP <= end)
        take_tokens(s, VECTORS, LANES, delta);
    else
        for (; s->column < end; s->column += LANES)
            take_tokens(s, 1, end - s->column, delta);
}

static void run_linear_attention(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const Kernel *kernel = prepared->kernel;
    const int64_t *dims = kernel->operands[LINEAR_STATE].type.dims;
    int64_t strips = ceil_div(dims[3], STRIP);
    Range items = range_of_part(dims[0] * dims[1] * strips, prepared->parts, part);
    for (int64_t item = items.begin; item < items.end; item++) {
        Strip s = {kernel,
                   operands,
                   item / strips / dims[1],
                   item / strips % dims[1],
                   item % strips * STRIP,
                   dims[2],
                   .recall_key = (float *)worker->scratch + dims[2] * STRIP,
                   .room = worker->scratch};
        if (((const LinearAttentionAttrs *)kernel->op.attrs)->delta)
            take_strip(&s, dims[3], true);
        else
            take_strip(&s, dims[3], false);
    }
}

static bool prepare_linear_attention(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    enum { CYCLES_PER_VECTOR = 2 };
    if (!operands_are_floats(kernel, true))
        return false;
    const Type *state = &kernel->operands[LINEAR_STATE].type;
    double vectors = (double)type_count(state) / LANES * (double)kernel->operands[LINEAR_KEYS].type.dims[1];
    prepared->parts = parts_for(state->dims[0] * state->dims[1] * ceil_div(state->dims[3], STRIP),
                                vectors * CYCLES_PER_VECTOR, threads);
    prepared->scratch_bytes = (state->dims[2] * (STRIP + 1) + LANES) * sizeof(float);
    prepared->run = run_linear_attention;
    return true;
}

const Codelet ISA(linear_attention_codelet) = {"linear_attention", &linear_attention_primitive,
                                               prepare_linear_attention};
