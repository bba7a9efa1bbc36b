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
         {"ImageDecoder", 20, ONNX_LATEST, "encoded_stream:i1!", import_image_decoder, 0,
          ONNX_INTERPRETED | ONNX_NO_GRADIENT})
