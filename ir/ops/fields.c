#include "ir/ops/fields.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#define MEMBER(CType, attrs, field) (*(CType *)((char *)(attrs) + (field)->offset))

const char *dtype_enum_name(int value) {
    return value >= 0 && value < DT_COUNT ? dtype_name(value) : NULL;
}

// The bytes that make up a field's value, without padding or unused entries.
static const void *field_bytes(const Field *field, const void *attrs, size_t *size) {
    static const size_t sizes[] = {[FIELD_INT] = sizeof(int64_t),
                                   [FIELD_BOOL] = sizeof(bool),
                                   [FIELD_FLOAT] = sizeof(double),
                                   [FIELD_ENUM] = sizeof(int),
                                   [FIELD_TEXT] = sizeof(char *)};
    if (field->kind == FIELD_DIMS) {
        const Dims *dims = &MEMBER(const Dims, attrs, field);
        *size = dims->count * sizeof *dims->at;
        return dims->at;
    }
    *size = sizes[field->kind];
    return &MEMBER(const char, attrs, field);
}

static bool is_default(const Field *field, const void *attrs) {
    static const char zeros[sizeof(int64_t)];
    size_t size;
    const void *bytes = field_bytes(field, attrs, &size);
    if (field->kind == FIELD_DIMS)
        return size == 0;
    bool zero = memcmp(bytes, zeros, size) == 0;
    return zero && (field->kind != FIELD_ENUM || strcmp(field->enum_name(0), "none") == 0);
}

void fields_print(const Field *fields, const void *attrs, GString *out) {
    for (const Field *field = fields; field && field->name; field++) {
        if (is_default(field, attrs))
            continue;
        g_string_append_printf(out, " %s=", field->name);
        switch (field->kind) {
        case FIELD_INT: g_string_append_printf(out, "%" PRId64, MEMBER(const int64_t, attrs, field)); break;
        case FIELD_BOOL: g_string_append(out, "true"); break;
        case FIELD_FLOAT: g_string_append(out, float_text(DT_F64, MEMBER(const double, attrs, field), 6).text); break;
        case FIELD_DIMS: g_string_append(out, dims_text(MEMBER(const Dims, attrs, field)).text); break;
        case FIELD_ENUM: g_string_append(out, field->enum_name(MEMBER(const int, attrs, field))); break;
        case FIELD_TEXT: {
            g_autofree char *escaped = g_strescape(MEMBER(const char *const, attrs, field), NULL);
            g_string_append_printf(out, "\"%s\"", escaped);
        }
        }
    }
}

static size_t word_length(const char *text) {
    size_t length = 0;
    while (g_ascii_isalnum(text[length]) || text[length] == '_')
        length++;
    return length;
}

static bool take_word(const char **cursor, const char *word) {
    size_t length = word_length(*cursor);
    if (length != strlen(word) || memcmp(*cursor, word, length) != 0)
        return false;
    *cursor += length;
    return true;
}

static bool take_char(const char **cursor, char wanted) {
    bool found = **cursor == wanted;
    *cursor += found;
    return found;
}

static bool parse_int(const char **cursor, int64_t *value) {
    const char *start = *cursor;
    errno = 0;
    *value = g_ascii_strtoll(start, (char **)cursor, 10);
    return *cursor != start && errno == 0;
}

static bool parse_dims(const char **cursor, Dims *dims) {
    *dims = NO_DIMS;
    if (!take_char(cursor, '['))
        return false;
    while (!take_char(cursor, ']'))
        if (dims->count == MAX_RANK || (dims->count && !take_char(cursor, ',')) ||
            !parse_int(cursor, &dims->at[dims->count++]))
            return false;
    return true;
}

static bool parse_text(const char **cursor, const char **text) {
    if (!take_char(cursor, '"'))
        return false;
    const char *start = *cursor;
    while (**cursor && **cursor != '"')
        *cursor += **cursor == '\\' && (*cursor)[1] ? 2 : 1;
    if (!take_char(cursor, '"'))
        return false;
    g_autofree char *escaped = g_strndup(start, *cursor - 1 - start);
    g_autofree char *plain = g_strcompress(escaped);
    *text = g_intern_string(plain);
    return true;
}

static bool parse_value(const Field *field, void *attrs, const char **cursor) {
    const char *start = *cursor;
    switch (field->kind) {
    case FIELD_INT: return parse_int(cursor, &MEMBER(int64_t, attrs, field));
    case FIELD_DIMS: return parse_dims(cursor, &MEMBER(Dims, attrs, field));
    case FIELD_TEXT: return parse_text(cursor, &MEMBER(const char *, attrs, field));
    case FIELD_BOOL:
        MEMBER(bool, attrs, field) = take_word(cursor, "true");
        return *cursor != start || take_word(cursor, "false");
    case FIELD_FLOAT: MEMBER(double, attrs, field) = g_ascii_strtod(start, (char **)cursor); return *cursor != start;
    case FIELD_ENUM:
        for (int value = 0; field->enum_name(value); value++)
            if (take_word(cursor, field->enum_name(value))) {
                MEMBER(int, attrs, field) = value;
                return true;
            }
    }
    return false;
}

bool fields_parse(const Field *fields, void *attrs, const char **cursor, GError **error) {
    for (;;) {
        const char *name = *cursor + strspn(*cursor, " \t"), *rest = name;
        int length = (int)word_length(name);
        if (length == 0 || name[length] != '=')
            return true;
        const Field *field = fields;
        while (field && field->name && !take_word(&rest, field->name))
            field++;
        if (!field || !field->name)
            return fail(error, "there is no attribute '%.*s'", length, name);
        *cursor = rest + 1;
        if (!parse_value(field, attrs, cursor))
            return fail(error, "attribute '%s' has a malformed value", field->name);
    }
}

bool fields_equal(const Field *fields, const void *a, const void *b) {
    for (const Field *field = fields; field && field->name; field++) {
        size_t a_size, b_size;
        const void *a_bytes = field_bytes(field, a, &a_size), *b_bytes = field_bytes(field, b, &b_size);
        if (a_size != b_size || memcmp(a_bytes, b_bytes, a_size) != 0)
            return false;
    }
    return true;
}

void fields_serialize(const Field *fields, const void *attrs, GByteArray *out) {
    for (const Field *field = fields; field && field->name; field++) {
        size_t size;
        const void *bytes = field_bytes(field, attrs, &size);
        g_byte_array_append(out, &(guint8){size}, 1);
        g_byte_array_append(out, bytes, size);
    }
}

guint fields_hash(const Field *fields, const void *attrs) {
    uint64_t hash = 0;
    for (const Field *field = fields; field && field->name; field++) {
        size_t size;
        const void *bytes = field_bytes(field, attrs, &size);
        hash = XXH3_64bits_withSeed(bytes, size, hash);
    }
    return (guint)hash;
}
