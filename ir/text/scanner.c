// The tokens of the text form, read straight from the string with no list in between.
#include "ir/text/scanner.h"

#include "ir/text/text.h"

#include <errno.h>
#include <string.h>

char scan_peek(Scanner *s) {
    for (;; s->at++) {
        if (*s->at == '#')
            s->at += strcspn(s->at, "\n");
        if (!g_ascii_isspace(*s->at))
            return *s->at;
    }
}

bool scan_accept(Scanner *s, const char *token) {
    size_t length = strlen(token);
    scan_peek(s);
    if (strncmp(s->at, token, length) != 0 || (is_word_character(token[0]) && is_word_character(s->at[length])))
        return false;
    s->at += length;
    return true;
}

static char *copy_text(Scanner *s, const char *text, size_t length) {
    return memcpy(build_alloc(s->b, (int64_t)length + 1, 1), text, length);
}

static G_NORETURN void scan_fail(Scanner *s, const char *expected) {
    enum { SHOWN = 20 };
    if (!scan_peek(s))
        build_fail(s->b, "expected %s, found the end of the text", expected);
    GString *found = g_string_new(NULL);
    append_quoted(found, copy_text(s, s->at, MIN(strcspn(s->at, "\n"), SHOWN)));
    build_fail(s->b, "expected %s, found %s", expected,
               (char *)graph_own(s->b->graph, g_string_free(found, false), g_free));
}

void scan_expect(Scanner *s, const char *token) {
    if (!scan_accept(s, token))
        scan_fail(s, graph_printf(s->b->graph, "`%s`", token));
}

const char *scan_word(Scanner *s) {
    if (!is_word_character(scan_peek(s)))
        scan_fail(s, "a word");
    const char *start = s->at;
    while (is_word_character(*s->at))
        s->at++;
    return copy_text(s, start, s->at - start);
}

static char scan_escape(Scanner *s) {
    if (*s->at == '"' || *s->at == '\\')
        return *s->at++;
    build_require(s->b, *s->at == 'x' && g_ascii_isxdigit(s->at[1]) && g_ascii_isxdigit(s->at[2]),
                  "the escapes in quoted text are \\\", \\\\ and \\xNN");
    int byte = g_ascii_xdigit_value(s->at[1]) * 16 + g_ascii_xdigit_value(s->at[2]);
    build_require(s->b, byte != 0, "quoted text cannot hold a zero byte");
    s->at += 3;
    return (char)byte;
}

static const char *scan_quoted(Scanner *s) {
    scan_expect(s, "\"");
    const char *end = s->at;
    while (*end && *end != '"' && *end != '\n')
        end += *end == '\\' && end[1] ? 2 : 1;
    build_require(s->b, *end == '"', "quoted text does not end on its line");
    char *text = build_alloc(s->b, end - s->at + 1, 1);
    for (char *to = text; s->at < end; to++) {
        *to = *s->at++;
        if (*to == '\\')
            *to = scan_escape(s);
    }
    s->at++;
    return text;
}

const char *scan_name(Scanner *s) {
    return scan_peek(s) == '"' ? scan_quoted(s) : scan_word(s);
}

static Scalar scan_whole_number(Scanner *s, bool is_signed) {
    char first = scan_peek(s), *end;
    errno = 0;
    Scalar number =
        is_signed ? (Scalar){.i = g_ascii_strtoll(s->at, &end, 10)} : (Scalar){.u = g_ascii_strtoull(s->at, &end, 10)};
    if (end == s->at || errno || is_word_character(*end) || (first == '-' && !is_signed))
        scan_fail(s, is_signed ? "an integer" : "an unsigned integer");
    s->at = end;
    return number;
}

int64_t scan_integer(Scanner *s) {
    return scan_whole_number(s, true).i;
}

double scan_float(Scanner *s) {
    scan_peek(s);
    char *end;
    double number = g_ascii_strtod(s->at, &end);
    if (end == s->at)
        scan_fail(s, "a number");
    s->at = end;
    return number;
}

Scalar scan_element(Scanner *s, DType dtype) {
    DTypeKind kind = dtype_kind(dtype);
    build_require(s->b, kind != KIND_COMPLEX, "complex elements have no text form");
    if (kind == KIND_FLOAT)
        return (Scalar){.f = scan_float(s)};
    if (kind == KIND_STRING)
        return (Scalar){.u = string_element(scan_quoted(s))};
    Scalar number = scan_whole_number(s, kind == KIND_SIGNED);
    build_require(s->b, scalar_round(dtype, number).u == number.u, "the number does not fit %s", dtype_name(dtype));
    return number;
}

Dims scan_dims(Scanner *s) {
    Dims dims = NO_DIMS;
    for (scan_expect(s, "["); !scan_accept(s, "]");) {
        if (dims.count)
            scan_expect(s, ",");
        dims = dims_append(s->b, dims, scan_integer(s));
    }
    return dims;
}

Type scan_type(Scanner *s) {
    const char *name = scan_word(s);
    build_require(s->b, dtype_named(name) != DT_NONE, "there is no element type %s", name);
    Type type = type_make(dtype_named(name), scan_dims(s));
    GError *error = NULL;
    if (!type_check(&type, &error))
        build_throw(s->b, error);
    return type;
}

Box scan_box(Scanner *s) {
    Box box = {0};
    for (scan_expect(s, "["); !scan_accept(s, "]"); box.rank++) {
        build_require(s->b, box.rank < MAX_RANK, "a region has at most %d axes", MAX_RANK);
        if (box.rank)
            scan_expect(s, ",");
        box.begin[box.rank] = scan_integer(s);
        scan_expect(s, ":");
        box.end[box.rank] = scan_integer(s);
    }
    return box;
}
