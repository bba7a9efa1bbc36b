// Tokenizer and MurmurHash3, which scikit-learn's text and hashing vectorisers are exported with.
#include "frontend/import/digests.h"
#include "frontend/ops/common.h"
#include "frontend/ops/regex.h"

#include <string.h>

typedef struct {
    const char *text;
    int length;
} Token;

typedef struct {
    Pattern *patterns;
    int64_t count;
    bool are_separators; // otherwise the one pattern matches the tokens
    int64_t shortest;    // token, in characters
} Tokenizer;

static const void *digest_tokenizer(OnnxCall *c, G_GNUC_UNUSED int64_t variant, Graph *keeper) {
    TextList listed = attr_texts(c, "separators");
    const char *expression = attr_text(c, "tokenexp", "");
    onnx_require(c, listed.count > 0 || *expression, "it needs either separators or tokenexp");
    if (listed.count == 1 && !*listed.at[0]) {
        listed.count = 0;
        expression = "(?s).";
    }
    TextList texts = listed.count ? listed : (TextList){1, &expression};
    Tokenizer *tokenizer = graph_alloc(keeper, sizeof *tokenizer);
    *tokenizer = (Tokenizer){graph_alloc(keeper, texts.count * sizeof(Pattern)), texts.count, listed.count > 0,
                             attr_positive(c, "mincharnum")};
    for (int64_t i = 0; i < texts.count; i++)
        tokenizer->patterns[i] = compile_search_pattern(c->b, texts.at[i], keeper);
    return tokenizer;
}

static bool add_if_long_enough(const Tokenizer *tokenizer, const char *text, int length, GArray *tokens) {
    bool long_enough = g_utf8_strlen(text, length) >= tokenizer->shortest;
    if (long_enough)
        g_array_append_vals(tokens, &(Token){text, length}, 1);
    return long_enough;
}

// After a match that gives nothing, the search goes on from its second character.
static void cut(Builder *b, const Tokenizer *tokenizer, const Pattern *pattern, Token piece, GArray *tokens) {
    int from = 0, begin, end;
    while (from < piece.length && pattern_search(b, pattern, piece.text, piece.length, from, &begin, &end)) {
        if (tokenizer->are_separators)
            add_if_long_enough(tokenizer, piece.text + from, begin - from, tokens);
        bool taken = tokenizer->are_separators ? end > begin
                                               : add_if_long_enough(tokenizer, piece.text + begin, end - begin, tokens);
        from = taken ? end : (int)(g_utf8_next_char(piece.text + begin) - piece.text);
    }
    if (tokenizer->are_separators && from < piece.length)
        add_if_long_enough(tokenizer, piece.text + from, piece.length - from, tokens);
}

// Appends a text's tokens. Each pattern cuts the pieces that the one before it left.
static void tokenize(Builder *b, const Tokenizer *tokenizer, const char *text, GArray *tokens) {
    size_t length = strlen(text);
    build_require(b, length < INT_MAX && g_utf8_validate(text, -1, NULL), "a string is not valid UTF-8");
    guint first = tokens->len;
    g_array_append_vals(tokens, &(Token){text, (int)length}, 1);
    for (int64_t i = 0; i < tokenizer->count; i++) {
        guint end = tokens->len;
        for (guint piece = first; piece < end; piece++)
            cut(b, tokenizer, &tokenizer->patterns[i], g_array_index(tokens, Token, piece), tokens);
        g_array_remove_range(tokens, first, end - first);
    }
}

static void import_tokenizer(OnnxCall *c) {
    Builder *b = c->b;
    const Tokenizer *tokenizer = node_digest(c, digest_tokenizer, 0);
    const Tensor *x = input_contents(c, 0);
    int64_t count = type_count(&x->type), longest = 0, *starts = build_alloc(b, count + 1, sizeof(int64_t));
    GArray *tokens = graph_own(b->graph, g_array_new(false, false, sizeof(Token)), (GDestroyNotify)g_array_unref);
    for (int64_t i = 0; i < count; i++) {
        tokenize(b, tokenizer, tensor_string(x, i), tokens);
        starts[i + 1] = tokens->len;
        longest = MAX(longest, starts[i + 1] - starts[i]);
    }
    bool marks = attr_int(c, "mark", 0) && longest > 0;
    int64_t width = longest + (marks ? 2 : 0);
    Tensor *y = build_tensor(b, DT_STRING, dims_append(b, dims_of(c->in[0]), width));
    uint32_t *next = y->data, padding = string_element(attr_text(c, "pad_value", ""));
    for (int64_t i = 0; i < count; i++) {
        uint32_t *end = next + width;
        if (marks)
            *next++ = string_element("\x02");
        for (int64_t j = starts[i]; j < starts[i + 1]; j++) {
            Token token = g_array_index(tokens, Token, j);
            g_autofree char *text = g_strndup(token.text, token.length);
            *next++ = string_element(text);
        }
        if (marks)
            *next++ = string_element("\x03");
        while (next < end)
            *next++ = padding;
    }
    c->out[0] = build_constant(b, y);
}

static uint32_t rotated(uint32_t word, int bits) {
    return word << bits | word >> (32 - bits);
}

static uint32_t scrambled(uint32_t word) {
    return rotated(word * 0xcc9e2d51, 15) * 0x1b873593;
}

// Austin Appleby's MurmurHash3, in its 32-bit form.
static uint32_t murmur_hash(const char *bytes, size_t size, uint32_t hash) {
    size_t at = 0;
    for (uint32_t word; at + sizeof word <= size; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        hash = rotated(hash ^ scrambled(word), 13) * 5 + 0xe6546b64;
    }
    uint32_t rest = 0;
    for (int shift = 0; at < size; at++, shift += 8)
        rest |= (uint32_t)(uint8_t)bytes[at] << shift;
    hash ^= scrambled(rest) ^ (uint32_t)size;
    hash = (hash ^ hash >> 16) * 0x85ebca6b;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35;
    return hash ^ hash >> 16;
}

static void import_murmur_hash(OnnxCall *c) {
    const Tensor *x = input_contents(c, 0);
    uint32_t seed = (uint32_t)attr_int(c, "seed", 0);
    Tensor *y = build_tensor(c->b, attr_int(c, "positive", 1) == 1 ? DT_U32 : DT_I32, dims_of(c->in[0]));
    size_t size = dtype_size(x->type.dtype);
    for (int64_t i = 0, count = type_count(&x->type); i < count; i++) {
        const char *text = x->type.dtype == DT_STRING ? tensor_string(x, i) : NULL;
        ((uint32_t *)y->data)[i] =
            text ? murmur_hash(text, strlen(text), seed) : murmur_hash((const char *)x->data + i * size, size, seed);
    }
    c->out[0] = build_constant(c->b, y);
}

ONNX_OPS({"com.microsoft::Tokenizer", 1, ONNX_LATEST, "X:s!", import_tokenizer, 0, ONNX_INTERPRETED | ONNX_NO_GRADIENT},
         {"com.microsoft::MurmurHash3", 1, ONNX_LATEST, "X:a!", import_murmur_hash, 0,
          ONNX_INTERPRETED | ONNX_NO_GRADIENT})
