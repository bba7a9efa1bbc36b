// Ops on strings, and ImageDecoder. All are interpreted: plain C over their inputs' contents.
#include "frontend/files/tensor_file.h"
#include "frontend/ops/common.h"

#include <string.h>

static const char *utf8_text(Builder *b, const char *text) {
    build_require(b, g_utf8_validate(text, -1, NULL), "a string is not valid UTF-8");
    return text;
}

// The element for `text`, which is then freed.
static uint32_t element_taking(char *text) {
    uint32_t element = string_element(text);
    g_free(text);
    return element;
}

static void import_concat(OnnxCall *c) {
    Builder *b = c->b;
    Dims dims = broadcast_dims(b, dims_of(c->in[0]), dims_of(c->in[1]));
    const Tensor *x = build_contents(b, build_broadcast(b, c->in[0], dims));
    const Tensor *y = build_contents(b, build_broadcast(b, c->in[1], dims));
    Tensor *result = build_tensor(b, DT_STRING, dims);
    for (int64_t i = 0; i < dims_product(dims); i++)
        ((uint32_t *)result->data)[i] = element_taking(g_strconcat(tensor_string(x, i), tensor_string(y, i), NULL));
    c->out[0] = build_constant(b, result);
}

// The first character that is white space if `space`, or that is not.
static const char *next_character_of(const char *text, bool space) {
    while (*text && (g_unichar_isspace(g_utf8_get_char(text)) || *text == '\v') != space)
        text = g_utf8_next_char(text);
    return text;
}

// Cuts `text` at each delimiter, or at each run of white space if that is empty, at most `cuts` times. Returns the
// number of pieces, and stores them unless `pieces` is NULL.
static int64_t split(const char *text, const char *delimiter, int64_t cuts, uint32_t *pieces) {
    for (int64_t count = 0;; count++) {
        if (!*delimiter && !*(text = next_character_of(text, false)))
            return count;
        const char *end = *delimiter ? strstr(text, delimiter) : next_character_of(text, true);
        bool last = !end || count == cuts;
        if (pieces)
            pieces[count] = last ? string_element(text) : element_taking(g_strndup(text, end - text));
        if (last)
            return count + 1;
        text = end + strlen(delimiter);
    }
}

static void import_split(OnnxCall *c) {
    Builder *b = c->b;
    const Tensor *x = input_contents(c, 0);
    const char *delimiter = utf8_text(b, attr_text(c, "delimiter", ""));
    int64_t cuts = attr_int(c, "maxsplit", -1), width = 0;
    Tensor *counts = build_tensor(b, DT_I64, dims_of(c->in[0]));
    for (int64_t i = 0; i < count_of(c->in[0]); i++) {
        tensor_set_int(counts, i, split(utf8_text(b, tensor_string(x, i)), delimiter, cuts, NULL));
        width = MAX(width, tensor_int(counts, i));
    }
    Tensor *pieces = build_tensor(b, DT_STRING, dims_append(b, dims_of(c->in[0]), width));
    for (int64_t i = 0; width && i < count_of(c->in[0]); i++)
        split(tensor_string(x, i), delimiter, cuts, (uint32_t *)pieces->data + i * width);
    c->out[0] = build_constant(b, pieces);
    c->out[1] = build_constant(b, counts);
}

enum { CASE_KEPT, CASE_LOWER, CASE_UPPER };

// Character by character, so that the process's locale has no say.
static uint32_t in_case(Builder *b, const char *text, int letter_case) {
    if (letter_case == CASE_KEPT)
        return string_element(text);
    utf8_text(b, text);
    GString *changed = g_string_new(NULL);
    for (; *text; text = g_utf8_next_char(text)) {
        gunichar character = g_utf8_get_char(text);
        g_string_append_unichar(changed, letter_case == CASE_LOWER ? g_unichar_tolower(character)
                                                                   : g_unichar_toupper(character));
    }
    return element_taking(g_string_free(changed, FALSE));
}

static void import_normalizer(OnnxCall *c) {
    Builder *b = c->b;
    const Tensor *x = input_contents(c, 0);
    onnx_require(c, x->type.rank == 1 || (x->type.rank == 2 && x->type.dims[0] == 1),
                 "X is %s, but must be a vector or a single row", type_text(&x->type).text);
    int wanted = attr_choice(c, "case_change_action", "NONE|LOWER|UPPER");
    int compared = attr_int(c, "is_case_sensitive", 0) ? CASE_KEPT : CASE_LOWER;
    TextList listed = attr_texts(c, "stopwords");
    GHashTable *stopwords = graph_own(b->graph, g_hash_table_new(NULL, NULL), (GDestroyNotify)g_hash_table_unref);
    for (int64_t i = 0; i < listed.count; i++)
        g_hash_table_add(stopwords, GUINT_TO_POINTER(in_case(b, listed.at[i], compared)));

    // If no word is left, the result is one empty string.
    Tensor *words = build_tensor(b, DT_STRING, DIMS(count_of(c->in[0]) + 1));
    int64_t kept = 0;
    for (int64_t i = 0; i < count_of(c->in[0]); i++)
        if (!g_hash_table_contains(stopwords, GUINT_TO_POINTER(in_case(b, tensor_string(x, i), compared))))
            ((uint32_t *)words->data)[kept++] = in_case(b, tensor_string(x, i), wanted);
    Value *y = build_slice_axis(b, build_constant(b, words), 0, 0, MAX(kept, 1));
    c->out[0] = along_axis(b, y, x->type.rank - 1, x->type.rank);
}

// The characters of \d, \s and \w and of their complements in RE2, whose syntax ONNX names. GLib's take in all Unicode.
static const char *ascii_class(char letter) {
    switch (letter) {
    case 'd': return "0-9";
    case 'D': return "\\x00-/:-\\x{10ffff}";
    case 's': return "\\t\\n\\f\\r ";
    case 'S': return "\\x00-\\x08\\x0b\\x0e-\\x1f!-\\x{10ffff}";
    case 'w': return "0-9A-Z_a-z";
    case 'W': return "\\x00-/:-@\\[-\\^`{-\\x{10ffff}";
    default: return NULL;
    }
}

// Appends the escape that starts at `at`, and returns its last character.
static const char *append_escape(GString *out, const char *at, bool in_class) {
    const char *members = ascii_class(at[1]), *end = at + 2;
    if (at[1] == 'Q') {
        const char *close = strstr(at, "\\E");
        end = close ? close + 2 : strchr(at, '\0');
        g_string_append_len(out, at, end - at);
        g_string_append(out, close ? "" : "\\E");
    } else if (members) {
        g_string_append_printf(out, in_class ? "%s" : "[%s]", members);
    } else if (!in_class && (at[1] == 'b' || at[1] == 'B')) {
        const char *word = ascii_class('w');
        g_string_append_printf(out, at[1] == 'b' ? "(?(?<=[%s])(?![%s])|(?=[%s]))" : "(?(?<=[%s])(?=[%s])|(?![%s]))",
                               word, word, word);
    } else {
        g_string_append_len(out, at, 2);
    }
    return end - 1;
}

// A GLib pattern that matches a whole string just where `pattern` does in RE2.
static char *full_match_pattern(const char *pattern) {
    GString *out = g_string_new("\\A(?:");
    const char *first_member = NULL; // inside a class; a ] there does not close it
    for (const char *at = pattern; *at; at++) {
        if (*at == '\\' && at[1]) {
            at = append_escape(out, at, first_member != NULL);
            continue;
        }
        const char *named_end = first_member && g_str_has_prefix(at, "[:") ? strstr(at, ":]") : NULL;
        if (named_end) {
            g_string_append_len(out, at, named_end + 2 - at);
            at = named_end + 1;
            continue;
        }
        g_string_append_c(out, *at);
        if (*at == '[' && !first_member)
            first_member = at + 1 + (at[1] == '^');
        else if (*at == ']' && first_member && at > first_member)
            first_member = NULL;
    }
    return g_string_free(g_string_append(out, ")\\z"), FALSE);
}

static GRegex *compiled(Builder *b, const char *pattern) {
    GError *error = NULL;
    GRegex *regex = g_regex_new(pattern, G_REGEX_DOLLAR_ENDONLY, 0, &error);
    if (!regex)
        build_fail(b, "the pattern is not valid: %s",
                   ((GError *)graph_own(b->graph, error, (GDestroyNotify)g_error_free))->message);
    return graph_own(b->graph, regex, (GDestroyNotify)g_regex_unref);
}

static void import_regex(OnnxCall *c) {
    Builder *b = c->b;
    const Tensor *x = input_contents(c, 0);
    const char *pattern = utf8_text(b, attr_text(c, "pattern", ""));
    compiled(b, pattern); // alone, so that a stray bracket cannot close the group that it is then put in
    GRegex *regex = compiled(b, graph_own(b->graph, full_match_pattern(pattern), g_free));
    Tensor *matches = build_tensor(b, DT_BOOL, dims_of(c->in[0]));
    for (int64_t i = 0; i < count_of(c->in[0]); i++) {
        GError *error = NULL;
        tensor_set_int(matches, i,
                       g_regex_match_full(regex, utf8_text(b, tensor_string(x, i)), -1, 0, 0, NULL, &error));
        bool gave_up = error != NULL;
        g_clear_error(&error);
        onnx_require(c, !gave_up, "the pattern backtracks beyond the limit on string %" PRId64, i);
    }
    c->out[0] = build_constant(b, matches);
}

// The specification asks for an empty image where the bytes are none.
static void import_image_decoder(OnnxCall *c) {
    Builder *b = c->b;
    const Tensor *encoded = input_contents(c, 0);
    onnx_require(c, encoded->type.dtype == DT_U8, "the stream is %s, but must be u8", type_text(&encoded->type).text);
    PixelFormat format = attr_choice(c, "pixel_format", "RGB|BGR|Grayscale");
    GError *error = NULL;
    GBytes *bytes = g_bytes_new_static(encoded->data, type_bytes(&encoded->type));
    Tensor *image = image_decode(bytes, format, &error);
    g_bytes_unref(bytes);
    if (!image && error->domain != IMAGE_DAMAGED)
        build_throw(b, error);
    g_clear_error(&error);
    c->out[0] = image ? build_constant(b, graph_own(b->graph, image, (GDestroyNotify)tensor_unref))
                      : build_zeros(b, DT_U8, DIMS(0, 0, format == PIXELS_GRAY ? 1 : 3));
}

ONNX_OPS({"StringConcat", 20, ONNX_LATEST, "X:s! Y:s!", import_concat, 0, ONNX_INTERPRETED | ONNX_NO_GRADIENT},
         {"StringSplit", 20, ONNX_LATEST, "X:s!", import_split, 0, ONNX_INTERPRETED | ONNX_NO_GRADIENT},
         {"StringNormalizer", 10, ONNX_LATEST, "X:s!", import_normalizer, 0, ONNX_INTERPRETED | ONNX_NO_GRADIENT},
         {"RegexFullMatch", 20, ONNX_LATEST, "X:s!", import_regex, 0, ONNX_INTERPRETED | ONNX_NO_GRADIENT},
         {"ImageDecoder", 20, ONNX_LATEST, "encoded_stream:i1!", import_image_decoder, 0,
          ONNX_INTERPRETED | ONNX_NO_GRADIENT})
