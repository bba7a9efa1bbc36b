// TfIdfVectorizer: counts the n-grams of a pool in rows of tokens, which are integers or strings. The pool is a trie,
// so each starting token is followed only as far as some n-gram goes.
#include "frontend/import/digests.h"
#include "frontend/ops/common.h"

typedef struct Prefix {
    const struct Prefix *shorter; // NULL for a single token
    int64_t token;
    int64_t column; // where its count goes, or -1 if it only begins longer n-grams
} Prefix;

static guint prefix_hash(gconstpointer data) {
    const Prefix *prefix = data;
    return g_direct_hash(prefix->shorter) * 1000003U + g_int64_hash(&prefix->token);
}

static gboolean prefix_equal(gconstpointer first, gconstpointer second) {
    const Prefix *x = first, *y = second;
    return x->shorter == y->shorter && x->token == y->token;
}

typedef struct {
    GHashTable *prefixes;
    int64_t shortest, longest, max_skip;
    Tensor *weights; // by column
} NgramPool;

// A string's token is its element, which is the same for the same text while the model holds that.
static IntList pool_tokens(OnnxCall *c, bool strings) {
    attr_require(c, strings ? "pool_strings" : "pool_int64s");
    Value *texts = strings ? attr_vector(c, "pool_strings", DT_STRING) : NULL;
    if (!texts)
        return strings ? (IntList){0} : attr_ints(c, "pool_int64s");
    const uint32_t *elements = build_contents(c->b, texts)->data;
    int64_t *tokens = build_alloc(c->b, count_of(texts), sizeof(int64_t));
    for (int64_t i = 0; i < count_of(texts); i++)
        tokens[i] = elements[i];
    return (IntList){count_of(texts), tokens};
}

static void add_ngram(Graph *keeper, NgramPool *pool, const int64_t *tokens, int64_t length, int64_t column) {
    Prefix *prefix = NULL;
    for (int64_t i = 0; i < length; i++) {
        Prefix longer = {prefix, tokens[i], -1};
        if (!(prefix = g_hash_table_lookup(pool->prefixes, &longer))) {
            prefix = graph_alloc(keeper, sizeof(Prefix));
            *prefix = longer;
            g_hash_table_add(pool->prefixes, prefix);
        }
        if (i == length - 1)
            prefix->column = column;
    }
}

// The pool lists all 1-grams, then all 2-grams, and so on; ngram_counts says where each length starts.
static NgramPool read_pool(OnnxCall *c, IntList columns, bool strings, Graph *keeper) {
    NgramPool pool = {.shortest = attr_positive(c, "min_gram_length"),
                      .longest = attr_positive(c, "max_gram_length"),
                      .max_skip = attr_int_within(c, "max_skip_count", 0, 0, INT64_MAX)};
    pool.prefixes = graph_own(keeper, g_hash_table_new(prefix_hash, prefix_equal), (GDestroyNotify)g_hash_table_unref);
    IntList tokens = pool_tokens(c, strings), starts = attr_ints(c, "ngram_counts");
    int64_t added = 0;
    for (int64_t length = 1; length <= starts.count; length++) {
        int64_t begin = starts.at[length - 1], end = length < starts.count ? starts.at[length] : tokens.count;
        onnx_require(c, begin >= 0 && begin <= end && end <= tokens.count && (end - begin) % length == 0,
                     "ngram_counts does not cut the pool into whole %" PRId64 "-grams", length);
        onnx_require(c, added + (end - begin) / length <= columns.count, "ngram_indexes is shorter than the pool");
        for (int64_t at = begin; at < end; at += length)
            add_ngram(keeper, &pool, tokens.at + at, length, columns.at[added++]);
    }
    return pool;
}

static const Prefix *extended(const NgramPool *pool, const Prefix *prefix, int64_t token) {
    return g_hash_table_lookup(pool->prefixes, &(Prefix){prefix, token});
}

static void count_ngram(const NgramPool *pool, const Prefix *ngram, int64_t length, float *counts) {
    if (ngram->column >= 0 && length >= pool->shortest && length <= pool->longest)
        counts[ngram->column]++;
}

// Counts the n-grams that start at the first of some tokens. That token is the same at every stride, and counts once.
static void count_from(const NgramPool *pool, const int64_t *tokens, int64_t count, float *counts) {
    const Prefix *first = extended(pool, NULL, tokens[0]);
    if (!first)
        return;
    count_ngram(pool, first, 1, counts);
    for (int64_t skip = 0; pool->longest > 1 && skip <= pool->max_skip && skip + 1 < count; skip++) {
        const Prefix *prefix = first;
        for (int64_t length = 2, at = skip + 1; length <= pool->longest && at < count; length++, at += skip + 1) {
            if (!(prefix = extended(pool, prefix, tokens[at])))
                break;
            count_ngram(pool, prefix, length, counts);
        }
    }
}

static Tensor *column_weights(OnnxCall *c, IntList columns) {
    int64_t width = 0;
    for (int64_t i = 0; i < columns.count; i++) {
        onnx_require(c, columns.at[i] >= 0 && columns.at[i] < INT32_MAX, "ngram_indexes holds %" PRId64, columns.at[i]);
        width = MAX(width, columns.at[i] + 1);
    }
    FloatList given = attr_floats(c, "weights");
    onnx_require(c, !given.count || given.count == columns.count, "weights and ngram_indexes differ in length");
    Tensor *weights = build_tensor(c->b, DT_F32, DIMS(width));
    for (int64_t i = 0; i < columns.count; i++)
        tensor_set_double(weights, columns.at[i], given.count ? given.at[i] : 1);
    return weights;
}

static const void *digest_pool(OnnxCall *c, int64_t strings, Graph *keeper) {
    IntList columns = attr_ints(c, "ngram_indexes");
    NgramPool *pool = graph_alloc(keeper, sizeof *pool);
    *pool = read_pool(c, columns, strings, keeper);
    pool->weights = kept_tensor(keeper, column_weights(c, columns));
    return pool;
}

enum { MODE_TF, MODE_IDF, MODE_TFIDF };

static void import_tfidf(OnnxCall *c) {
    Builder *b = c->b;
    const Tensor *x = input_contents(c, 0);
    onnx_require(c, x->type.rank <= 2, "X is %s, but must be a vector or a matrix", type_text(&x->type).text);
    bool strings = x->type.dtype == DT_STRING;
    onnx_require(c, strings || dtype_kind(x->type.dtype) & KIND_INTEGER, "X must hold integers or strings");
    const NgramPool *pool = node_digest(c, digest_pool, strings);
    int64_t width = type_count(&pool->weights->type), length = dim_of(c->in[0], -1);
    Tensor *counts = build_tensor(b, DT_F32, x->type.rank == 2 ? DIMS(x->type.dims[0], width) : DIMS(width));
    int64_t *tokens = build_alloc(b, length, sizeof *tokens);
    for (int64_t row = 0; width && row * length < type_count(&x->type); row++) {
        for (int64_t i = 0, at = row * length; i < length; i++, at++)
            tokens[i] = strings ? ((const uint32_t *)x->data)[at] : tensor_int(x, at);
        for (int64_t i = 0; i < length; i++)
            count_from(pool, tokens + i, length - i, (float *)counts->data + row * width);
    }
    int mode = attr_choice(c, "mode", "TF|IDF|TFIDF");
    const float *weights = pool->weights->data;
    for (float *row = counts->data, *end = row + type_count(&counts->type); mode != MODE_TF && row < end; row += width)
        for (int64_t i = 0; i < width; i++)
            row[i] = (mode == MODE_IDF ? MIN(row[i], 1) : row[i]) * weights[i];
    c->out[0] = build_constant(b, counts);
}

ONNX_OPS({"TfIdfVectorizer", 9, ONNX_LATEST, "X:a1+!", import_tfidf, 0, ONNX_INTERPRETED | ONNX_NO_GRADIENT})
