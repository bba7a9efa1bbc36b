// A recursive-descent parser that writes the wire format as it reads. The numbers are ONNX's field numbers.
#include "tests/support/onnx_text.h"

#include "ir/tensor/tensor.h"
#include "tests/harness.h"

#include <string.h>

typedef const char **Cursor;

static void put_varint(GByteArray *message, uint64_t number) {
    do {
        g_byte_array_append(message, &(guint8){(number & 0x7f) | (number > 0x7f ? 0x80 : 0)}, 1);
    } while (number >>= 7);
}

GByteArray *put_number(GByteArray *message, int field, int64_t number) {
    put_varint(message, field << 3);
    put_varint(message, number);
    return message;
}

GByteArray *put_bytes(GByteArray *message, int field, const void *bytes, size_t size) {
    put_varint(message, field << 3 | 2);
    put_varint(message, size);
    return size ? g_byte_array_append(message, bytes, size) : message;
}

GByteArray *put_text(GByteArray *message, int field, const char *text) {
    return put_bytes(message, field, text, strlen(text));
}

GByteArray *put_message(GByteArray *message, int field, GByteArray *nested) {
    put_bytes(message, field, nested->data, nested->len);
    g_byte_array_unref(nested);
    return message;
}

static char peek(Cursor at) {
    *at += strspn(*at, " \n");
    return **at;
}

static bool is_word_character(char character) {
    return g_ascii_isalnum(character) || character == '_' || character == '.';
}

static bool accept(Cursor at, const char *token) {
    peek(at);
    size_t length = strlen(token);
    if (strncmp(*at, token, length) != 0 || (is_word_character(*token) && is_word_character((*at)[length])))
        return false;
    *at += length;
    return true;
}

static void expect(Cursor at, const char *token) {
    if (!accept(at, token))
        ck_abort_msg("expected %s at: %.40s", token, *at);
}

// Whether a list that `close` ends has another entry.
static bool has_entry(Cursor at, const char *close) {
    accept(at, ",");
    return !accept(at, close);
}

// The text lasts as long as the test.
static const char *take(Cursor at, size_t length) {
    static GStringChunk *words;
    words = words ? words : g_string_chunk_new(4096);
    *at += length;
    return g_string_chunk_insert_len(words, *at - length, (gssize)length);
}

static const char *word(Cursor at) {
    size_t length = 0;
    for (peek(at); is_word_character((*at)[length]);)
        length++;
    if (length == 0)
        ck_abort_msg("expected a word at: %.40s", *at);
    return take(at, length);
}

static const char *quoted(Cursor at) {
    expect(at, "\"");
    const char *text = take(at, strcspn(*at, "\""));
    expect(at, "\"");
    return text;
}

static const char *name(Cursor at) {
    return peek(at) == '"' ? quoted(at) : word(at);
}

static double number(Cursor at) {
    const char *start = *at;
    double value = g_ascii_strtod(start, (char **)at);
    if (*at == start)
        ck_abort_msg("expected a number at: %.40s", start);
    return value;
}

static bool at_type(Cursor at) {
    const char *ahead = *at;
    return g_ascii_isalpha(peek(&ahead)) && dtype_named(word(&ahead)) != DT_NONE;
}

// Whether the number that comes next, or any in the list that does, has a point.
static bool at_float(Cursor at, const char *ends) {
    return memchr(*at, '.', strcspn(*at, ends)) != NULL;
}

// Exact, even beyond 2^53.
static int64_t integer(Cursor at) {
    const char *start = *at;
    uint64_t value = g_ascii_strtoull(start, (char **)at, 10);
    if (*at == start)
        ck_abort_msg("expected an integer at: %.40s", start);
    return (int64_t)value;
}

static Type fixed_type(Cursor at) {
    Type type = {dtype_named(word(at))};
    for (expect(at, "["); has_entry(at, "]");)
        type.dims[type.rank++] = integer(at);
    return type;
}

static Tensor *elements(Cursor at, const Type *type) {
    if (accept(at, "random"))
        return tensor_random_small(type, 1, NULL);
    Tensor *tensor = tensor_new(type, NULL);
    int64_t count = 0;
    for (expect(at, "{"); has_entry(at, "}"); count++) {
        ck_assert_int_lt(count, type_count(type));
        if (type->dtype == DT_STRING)
            tensor_set_string(tensor, count, quoted(at));
        else if (dtype_is_float(type->dtype))
            tensor_set_double(tensor, count, number(at));
        else
            tensor_set_int(tensor, count, integer(at));
    }
    ck_assert_int_eq(count, type_count(type));
    return tensor;
}

static GByteArray *entry(const char *key, const char *value) {
    return put_text(put_text(g_byte_array_new(), 1, key), 2, value);
}

// Elements of under 8 bits share bytes, the first lowest.
static GByteArray *put_raw_data(GByteArray *message, const Tensor *tensor) {
    int bits = dtype_bits(tensor->type.dtype);
    if (bits >= 8)
        return put_bytes(message, 9, tensor->data, type_bytes(&tensor->type));
    int64_t count = type_count(&tensor->type);
    g_autofree uint8_t *packed = g_malloc0(count + 1);
    for (int64_t i = 0; i < count; i++)
        packed[i * bits / 8] |= (((const uint8_t *)tensor->data)[i] % (1 << bits)) << (i * bits % 8);
    return put_bytes(message, 9, packed, ceil_div(count * bits, 8));
}

static GByteArray *tensor_message(Cursor at, const char *tensor_name) {
    Type type = fixed_type(at);
    GByteArray *message = put_text(put_number(g_byte_array_new(), 2, type.dtype), 8, tensor_name);
    for (int axis = 0; axis < type.rank; axis++)
        put_number(message, 1, type.dims[axis]);
    if (accept(at, "external")) {
        put_message(message, 13, entry("location", quoted(at)));
        return put_number(put_message(message, 13, entry("offset", word(at))), 14, 1);
    }
    g_autoptr(Tensor) tensor = elements(at, &type);
    if (type.dtype != DT_STRING)
        return put_raw_data(message, tensor);
    for (int64_t i = 0; i < type_count(&type); i++)
        put_text(message, 6, tensor_string(tensor, i));
    return message;
}

static GByteArray *type_message(Cursor at) {
    int wrapper = accept(at, "optional") ? 9 : accept(at, "seq") ? 4 : 0;
    if (wrapper)
        return put_message(g_byte_array_new(), wrapper, put_message(g_byte_array_new(), 1, type_message(at)));
    GByteArray *tensor = put_number(g_byte_array_new(), 1, dtype_named(word(at)));
    if (accept(at, "[")) {
        GByteArray *shape = g_byte_array_new();
        while (has_entry(at, "]")) {
            GByteArray *dim = g_byte_array_new();
            if (g_ascii_isdigit(peek(at)))
                put_number(dim, 1, integer(at));
            else if (!accept(at, "?"))
                put_text(dim, 2, word(at));
            put_message(shape, 1, dim);
        }
        put_message(tensor, 2, shape);
    }
    return put_message(g_byte_array_new(), 1, tensor);
}

static void put_values(Cursor at, GByteArray *graph, int field) {
    for (expect(at, "("); has_entry(at, ")");) {
        GByteArray *value = put_text(g_byte_array_new(), 1, name(at));
        put_message(graph, field, accept(at, ":") ? put_message(value, 2, type_message(at)) : value);
    }
}

static void put_names(Cursor at, GByteArray *message, int field, const char *close) {
    while (has_entry(at, close))
        put_text(message, field, accept(at, "_") ? "" : name(at));
}

static GByteArray *graph_message(Cursor at);

static GByteArray *put_float(GByteArray *message, int field, double number) {
    float value = (float)number;
    put_varint(message, field << 3 | 5);
    return g_byte_array_append(message, (guint8 *)&value, sizeof value);
}

static GByteArray *put_list(Cursor at, GByteArray *attribute) {
    bool texts = peek(at) == '"', floats = at_float(at, "]");
    while (has_entry(at, "]"))
        if (texts)
            put_text(attribute, 9, quoted(at));
        else if (floats)
            put_float(attribute, 7, number(at));
        else
            put_number(attribute, 8, integer(at));
    return put_number(attribute, 20, texts ? 8 : floats ? 6 : 7);
}

static GByteArray *attribute_message(Cursor at) {
    GByteArray *attribute = put_text(g_byte_array_new(), 1, word(at));
    expect(at, "=");
    if (accept(at, "@"))
        return put_text(attribute, 21, word(at));
    if (accept(at, "["))
        return put_list(at, attribute);
    if (peek(at) == '"')
        return put_number(put_text(attribute, 4, quoted(at)), 20, 3);
    if (peek(at) == '(')
        return put_number(put_message(attribute, 6, graph_message(at)), 20, 5);
    if (at_type(at))
        return put_number(put_message(attribute, 5, tensor_message(at, "")), 20, 4);
    if (at_float(at, " ;{\n"))
        return put_number(put_float(attribute, 2, number(at)), 20, 1);
    return put_number(put_number(attribute, 3, integer(at)), 20, 2);
}

// A node is named after its first output.
static GByteArray *node_message(Cursor at, const char *first_output) {
    GByteArray *node = put_text(put_text(g_byte_array_new(), 2, first_output), 3, first_output);
    put_names(at, node, 2, "=");
    const char *op = word(at);
    if (accept(at, "::"))
        put_text(put_text(node, 7, op), 4, word(at));
    else
        put_text(node, 4, op);
    if (accept(at, "/"))
        put_text(node, 8, word(at));
    expect(at, "(");
    put_names(at, node, 1, ")");
    while (peek(at) != ';')
        put_message(node, 5, attribute_message(at));
    return node;
}

static GByteArray *put_statements(Cursor at, GByteArray *message, int node_field) {
    for (expect(at, "{"); !accept(at, "}"); expect(at, ";")) {
        const char *first = name(at), *ahead = *at;
        if (g_str_equal(first, "doc_string"))
            put_text(message, 10, quoted(at));
        else if (accept(&ahead, "=") && at_type(&ahead) && accept(at, "="))
            put_message(message, 5, tensor_message(at, first));
        else
            put_message(message, node_field, node_message(at, first));
    }
    return message;
}

static GByteArray *graph_message(Cursor at) {
    GByteArray *graph = g_byte_array_new();
    put_values(at, graph, 11);
    expect(at, "->");
    put_values(at, graph, 12);
    return put_statements(at, graph, 1);
}

static GByteArray *function_message(Cursor at) {
    GByteArray *function = put_text(g_byte_array_new(), 1, word(at));
    if (accept(at, "/"))
        put_text(function, 13, word(at));
    expect(at, "(");
    put_names(at, function, 4, ")");
    expect(at, "-> (");
    put_names(at, function, 5, ")");
    if (accept(at, "opset"))
        put_message(function, 9, put_number(g_byte_array_new(), 2, integer(at)));
    while (peek(at) != '{')
        put_message(function, 11, attribute_message(at));
    return put_statements(at, function, 7);
}

// The tests' models reach ops that ONNX's suite lacks, so they make good seeds for the fuzzers.
static void keep_model(const char *folder, const GByteArray *model) {
    g_autofree char *name = g_compute_checksum_for_data(G_CHECKSUM_MD5, model->data, model->len);
    g_autofree char *own = g_build_filename(folder, name, NULL), *path = g_build_filename(own, "model.onnx", NULL);
    ck_assert(g_mkdir_with_parents(own, 0777) == 0);
    ck_assert(g_file_set_contents_full(path, (char *)model->data, model->len, G_FILE_SET_CONTENTS_NONE, 0644, NULL));
}

GBytes *onnx_from_text(const char *text) {
    Cursor at = &text;
    GByteArray *model = put_number(g_byte_array_new(), 1, 10);
    int64_t opset = 21;
    while (accept(at, "opset")) {
        if (g_ascii_isdigit(peek(at))) {
            opset = integer(at);
        } else {
            GByteArray *import = put_text(g_byte_array_new(), 1, word(at));
            put_message(model, 8, put_number(import, 2, integer(at)));
        }
    }
    while (accept(at, "function"))
        put_message(model, 25, function_message(at));
    put_message(model, 7, graph_message(at));
    put_message(model, 8, put_number(g_byte_array_new(), 2, opset));
    ck_assert_msg(!peek(at), "text after the graph: %.40s", *at);
    if (g_getenv("TEST_KEEP_MODELS"))
        keep_model(g_getenv("TEST_KEEP_MODELS"), model);
    return g_byte_array_free_to_bytes(model);
}

char *tensor_as_text(const Tensor *tensor) {
    DType dtype = tensor->type.dtype;
    GString *text = g_string_append(g_string_new(type_text(&tensor->type).text), " {");
    for (int64_t i = 0; i < type_count(&tensor->type); i++)
        if (dtype == DT_STRING)
            g_string_append_printf(text, "\"%s\",", tensor_string(tensor, i));
        else if (dtype_is_float(dtype))
            g_string_append_printf(text, "%s,", float_text(dtype, tensor_double(tensor, i), 9).text);
        else
            g_string_append_printf(text, "%" G_GINT64_FORMAT ",", tensor_int(tensor, i));
    return g_string_free(g_string_append_c(text, '}'), false);
}

static Tensor *tensor_from_text(Cursor at) {
    Type type = fixed_type(at);
    return elements(at, &type);
}

GArray *run_values_from_text(const char *text) {
    GArray *run_values = g_array_new(false, true, sizeof(RunValue));
    g_array_set_clear_func(run_values, (GDestroyNotify)run_value_clear);
    for (Cursor at = &text; peek(at); accept(at, ";")) {
        RunValue run_value = {0};
        if (accept(at, "nothing")) {
            run_value.kind = RUN_VALUE_NOTHING;
        } else if (accept(at, "seq")) {
            run_value = run_value_new_sequence();
            for (expect(at, "("); has_entry(at, ")");)
                g_ptr_array_add(run_value.items, tensor_from_text(at));
        } else if (!accept(at, "_")) {
            run_value.tensor = tensor_from_text(at);
        }
        g_array_append_val(run_values, run_value);
    }
    return run_values;
}
