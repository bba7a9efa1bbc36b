// Patterns, and RegexFullMatch. GRegex gives much of RE2's syntax another meaning. So a pattern is parsed
// by RE2's rules and written out again in terms on which the two agree: codes of characters, and explicit classes.
#include "frontend/ops/regex.h"

#include "frontend/op.h"

#include <string.h>

enum { MAX_REPEATS = 1000, MAX_GROUP_DEPTH = 200, UNBOUNDED = -1 };
enum { IGNORES_CASE = 1, MULTILINE = 2, DOT_TAKES_NEWLINE = 4, UNGREEDY = 8 }; // in the order of "imsU"

#define ANY_CHARACTER "[\\x00-\\x{10ffff}]"
#define WORD "[0-9A-Z_a-z]"

typedef struct {
    Builder *b;
    const char *at;
    GString *out;
    // The class that is being read: what goes between its brackets, and "|[^...]" for each negated class within it.
    GString *members, *complements;
    size_t repeated_to; // where in `out` the last repetition ended
    int flags, depth;
    int choices; // that backtracking has: a repetition of varying length counts one, and an alternative two
} Parser;

static void expect(Parser *p, bool condition, const char *fault) {
    build_require(p->b, condition, "the pattern is not valid: %s", fault);
}

static bool accept(Parser *p, const char *text) {
    bool found = strncmp(p->at, text, strlen(text)) == 0;
    p->at += found ? strlen(text) : 0;
    return found;
}

static gunichar take_character(Parser *p) {
    expect(p, *p->at, "it ends too soon");
    gunichar character = g_utf8_get_char(p->at);
    p->at = g_utf8_next_char(p->at);
    return character;
}

// Case is set anew for each atom, because RE2's flags may stand where GRegex's may not, as in a(?i)*.
static void emit_case(Parser *p) {
    g_string_append(p->out, p->flags & IGNORES_CASE ? "(?i)" : "(?-i)");
}

static void emit_literal(Parser *p, gunichar character) {
    emit_case(p);
    g_string_append_printf(p->out, "\\x{%x}", character);
}

static void add_members(Parser *p, const char *members, bool negated) {
    g_string_append_printf(negated ? p->complements : p->members, negated ? "|[^%s]" : "%s", members);
}

static void emit_class(Parser *p, bool negated) {
    emit_case(p);
    if (p->complements->len == 0) {
        g_string_append_printf(p->out, "[%s%s]", negated ? "^" : "", p->members->str);
    } else {
        if (p->members->len > 0)
            g_string_append_printf(p->complements, "|[%s]", p->members->str);
        g_string_append_printf(p->out, "(?:(?%c%s)" ANY_CHARACTER ")", negated ? '!' : '=', p->complements->str + 1);
    }
    g_string_truncate(p->members, 0);
    g_string_truncate(p->complements, 0);
}

// RE2's named classes hold ASCII alone. The first three are \d, \s and \w.
static const struct {
    const char *name, *members;
} ASCII_CLASSES[] = {
    {"digit", "0-9"},      {NULL, "\\t\\n\\f\\r "},  {"word", "0-9A-Z_a-z"},  {"alnum", "0-9A-Za-z"},
    {"alpha", "A-Za-z"},   {"ascii", "\\x00-\\x7f"}, {"blank", "\\t "},       {"cntrl", "\\x00-\\x1f\\x7f"},
    {"graph", "!-~"},      {"lower", "a-z"},         {"print", " -~"},        {"punct", "!-/:-@\\[-`{-~"},
    {"space", "\\t-\\r "}, {"upper", "A-Z"},         {"xdigit", "0-9A-Fa-f"},
};

// [:alpha:] or [:^alpha:]
static bool parse_named_class(Parser *p) {
    if (!g_str_has_prefix(p->at, "[:") || !strstr(p->at + 2, ":]"))
        return false;
    p->at += 2;
    bool negated = accept(p, "^");
    size_t i = 0;
    while (!ASCII_CLASSES[i].name || !accept(p, ASCII_CLASSES[i].name))
        expect(p, ++i < G_N_ELEMENTS(ASCII_CLASSES), "a class has an unknown name");
    expect(p, accept(p, ":]"), "a class has an unknown name");
    add_members(p, ASCII_CLASSES[i].members, negated);
    return true;
}

// What follows \p or \P: a category or a script, as in L, {Lu} or {^Greek}.
static void parse_unicode_class(Parser *p, bool negated) {
    bool braced = accept(p, "{");
    negated ^= braced && accept(p, "^");
    int length = 0;
    while ((braced || length == 0) && (g_ascii_isalpha(p->at[length]) || p->at[length] == '_'))
        length++;
    const char *name = graph_printf(p->b->graph, "%.*s", length, p->at);
    p->at += length;
    expect(p, length > 0 && (!braced || accept(p, "}")), "a Unicode class has no proper name");
    if (p->flags & IGNORES_CASE && (g_str_equal(name, "Lu") || g_str_equal(name, "Ll") || g_str_equal(name, "Lt")))
        name = "L&";
    // A bare name would take in the characters that the script shares with others.
    bool is_script = (length > 2 && !g_str_equal(name, "Any")) || g_str_equal(name, "Yi");
    add_members(p, graph_printf(p->b->graph, "\\p{%s%s}", is_script ? "sc:" : "", name), negated);
}

static bool at_class_escape(const Parser *p) {
    return p->at[0] == '\\' && p->at[1] && strchr("dswpDSWP", p->at[1]);
}

static void parse_class_escape(Parser *p) {
    static const char letters[] = "dsw";
    char letter = g_ascii_tolower(p->at[1]);
    bool negated = letter != p->at[1];
    p->at += 2;
    if (letter == 'p')
        parse_unicode_class(p, negated);
    else
        add_members(p, ASCII_CLASSES[strchr(letters, letter) - letters].members, negated);
}

static gunichar parse_digits(Parser *p, int base, int least, int most) {
    gunichar number = 0;
    int count = 0;
    for (; count < most && g_ascii_isxdigit(*p->at) && g_ascii_xdigit_value(*p->at) < base; count++) {
        number = number * base + g_ascii_xdigit_value(*p->at++);
        expect(p, number <= 0x10ffff, "a character's code is too large");
    }
    expect(p, count >= least, "a character's code is too short, or is a backreference, which RE2 does not have");
    return number;
}

// A character that stands for itself, or an escape for one.
static gunichar parse_character(Parser *p) {
    static const char letters[] = "afnrtv", controls[] = "\a\f\n\r\t\v";
    if (!accept(p, "\\"))
        return take_character(p);
    if (g_ascii_isdigit(*p->at))
        return parse_digits(p, 8, *p->at == '0' ? 1 : 2, 3);
    if (accept(p, "x{")) {
        gunichar character = parse_digits(p, 16, 1, INT_MAX);
        expect(p, accept(p, "}"), "a } is missing");
        return character;
    }
    if (accept(p, "x"))
        return parse_digits(p, 16, 2, 2);
    const char *letter = *p->at ? strchr(letters, *p->at) : NULL;
    build_require(p->b, letter || !g_ascii_isalpha(*p->at), "the pattern is not valid: there is no escape \\%c",
                  *p->at);
    gunichar character = take_character(p);
    return letter ? (gunichar)controls[letter - letters] : character;
}

// What follows a [. A dash is literal unless it lies between two single characters, and so is a ] that comes first.
static void parse_brackets(Parser *p) {
    bool negated = accept(p, "^");
    do {
        expect(p, *p->at, "a ] is missing");
        if (at_class_escape(p)) {
            parse_class_escape(p);
        } else if (!parse_named_class(p)) {
            gunichar low = parse_character(p);
            gunichar high = !g_str_has_prefix(p->at, "-]") && accept(p, "-") ? parse_character(p) : low;
            g_string_append_printf(p->members, "\\x{%x}-\\x{%x}", low, high);
        }
    } while (!accept(p, "]"));
    emit_class(p, negated);
}

static void parse_alternatives(Parser *p);

// What follows a (. Returns false if it only sets flags, which then hold to the end of the enclosing group.
static bool parse_group(Parser *p) {
    int outer_flags = p->flags;
    if (accept(p, "?P<") || (!g_str_has_prefix(p->at, "?<=") && !g_str_has_prefix(p->at, "?<!") && accept(p, "?<"))) {
        while (!accept(p, ">"))
            take_character(p);
    } else if (accept(p, "?")) {
        static const char letters[] = "imsU";
        for (bool clears = false; !accept(p, ":");) {
            if (accept(p, ")"))
                return false;
            clears = clears || accept(p, "-");
            const char *letter = *p->at ? strchr(letters, *p->at++) : NULL;
            expect(p, letter, "a group has an unknown flag, or looks around, which RE2 cannot");
            p->flags = clears ? p->flags & ~(1 << (letter - letters)) : p->flags | 1 << (letter - letters);
        }
    }
    expect(p, ++p->depth <= MAX_GROUP_DEPTH, "its groups nest too deeply");
    g_string_append(p->out, "(?:");
    parse_alternatives(p);
    g_string_append_c(p->out, ')');
    expect(p, accept(p, ")"), "a ) is missing");
    p->depth--;
    p->flags = outer_flags;
    return true;
}

// Only a line feed ends a line, and only ASCII makes a word.
static const struct {
    const char *text, *meaning, *if_multiline;
} ANCHORS[] = {
    {"^", "\\A", "(?<![^\\n])"},
    {"$", "\\z", "(?![^\\n])"},
    {"\\A", "\\A"},
    {"\\z", "\\z"},
    {"\\b", "(?<=" WORD ")(?!" WORD ")|(?<!" WORD ")(?=" WORD ")"},
    {"\\B", "(?<=" WORD ")(?=" WORD ")|(?<!" WORD ")(?!" WORD ")"},
};

// Returns where in the output the atom starts that a repetition would now apply to: `last`, if none was added.
static gssize parse_atom(Parser *p, gssize last) {
    gssize start = (gssize)p->out->len;
    for (size_t i = 0; i < G_N_ELEMENTS(ANCHORS); i++) {
        if (accept(p, ANCHORS[i].text)) {
            bool by_line = p->flags & MULTILINE && ANCHORS[i].if_multiline;
            g_string_append_printf(p->out, "(?-i:%s)", by_line ? ANCHORS[i].if_multiline : ANCHORS[i].meaning);
            return start;
        }
    }
    if (accept(p, "("))
        return parse_group(p) ? start : last;
    if (accept(p, "\\Q")) {
        for (; *p->at && !accept(p, "\\E"); emit_literal(p, take_character(p)))
            last = (gssize)p->out->len;
        return last;
    }
    if (accept(p, "[")) {
        parse_brackets(p);
    } else if (accept(p, ".")) {
        g_string_append(p->out, p->flags & DOT_TAKES_NEWLINE ? ANY_CHARACTER : "[^\\n]");
    } else if (at_class_escape(p)) {
        parse_class_escape(p);
        emit_class(p, false);
    } else {
        emit_literal(p, parse_character(p));
    }
    return start;
}

static bool parse_count(Parser *p, int *count) {
    if (!g_ascii_isdigit(p->at[0]) || (p->at[0] == '0' && g_ascii_isdigit(p->at[1])))
        return false;
    for (*count = 0; g_ascii_isdigit(*p->at); p->at++)
        *count = MIN(*count * 10 + (*p->at - '0'), MAX_REPEATS + 1);
    return true;
}

// *, +, ?, {n}, {n,} or {n,m}. Any other brace is a literal.
static bool parse_repetition(Parser *p, int *least, int *most) {
    const char *start = p->at;
    *least = *start == '+';
    *most = *start == '?' ? 1 : UNBOUNDED;
    if (accept(p, "*") || accept(p, "+") || accept(p, "?"))
        return true;
    if (accept(p, "{") && parse_count(p, least)) {
        if (accept(p, ","))
            parse_count(p, most);
        else
            *most = *least;
        if (accept(p, "}"))
            return true;
    }
    p->at = start;
    return false;
}

static void emit_repetition(Parser *p, gssize atom, int least, int most) {
    expect(p, MAX(least, most) <= MAX_REPEATS && (most == UNBOUNDED || least <= most), "a count is out of range");
    if (p->repeated_to == p->out->len) // as in a*(?i)?
        g_string_append_c(g_string_insert(p->out, atom, "(?:"), ')');
    if (most == UNBOUNDED)
        g_string_append_printf(p->out, "{%d,}", least);
    else
        g_string_append_printf(p->out, "{%d,%d}", least, most);
    p->repeated_to = p->out->len;
    p->choices += least != most ? 1 : 2 * p->choices;
    p->choices = MIN(p->choices, 2);
}

static void parse_alternatives(Parser *p) {
    gssize atom = -1;
    bool repeated = false;
    for (int least, most; *p->at && *p->at != ')';) {
        bool repeats = parse_repetition(p, &least, &most);
        if (repeats) {
            expect(p, atom >= 0 && !repeated, "a repetition has nothing to repeat");
            accept(p, "?"); // how greedy it is changes neither a whole match nor the longest
            emit_repetition(p, atom, least, most);
        } else if (accept(p, "|")) {
            g_string_append_c(p->out, '|');
            atom = -1;
            p->choices = 2;
        } else {
            atom = parse_atom(p, atom);
        }
        repeated = repeats;
    }
}

static void string_free(void *string) {
    g_string_free(string, TRUE);
}

static GString *new_string(Builder *b, const char *text) {
    return graph_own(b->graph, g_string_new(text), string_free);
}

// Matches just where `pattern` does in RE2: a whole string, or any part of one.
static Pattern compile_pattern(Builder *b, const char *pattern, bool whole, Graph *keeper) {
    Parser p = {b, pattern, new_string(b, whole ? "\\A(?:" : "(?:"), new_string(b, ""), new_string(b, "")};
    expect(&p, g_utf8_validate(pattern, -1, NULL), "it is not UTF-8");
    parse_alternatives(&p);
    expect(&p, !*p.at, "a ) closes no group");
    GError *error = NULL;
    GRegex *regex = g_regex_new(g_string_append(p.out, whole ? ")\\z" : ")")->str, 0, 0, &error);
    if (!regex) {
        graph_own(b->graph, error, (GDestroyNotify)g_error_free);
        const char *reason = strrchr(error->message, ':'); // what comes before quotes the translation
        build_fail(b, "the pattern is not valid%s", reason ? reason : "");
    }
    return (Pattern){graph_own(keeper, regex, (GDestroyNotify)g_regex_unref), p.choices < 2};
}

Pattern compile_search_pattern(Builder *b, const char *text, Graph *keeper) {
    return compile_pattern(b, text, false, keeper);
}

// GRegex's other algorithm is much slower, but finds every match at a position, the longest first.
bool pattern_search(Builder *b, const Pattern *pattern, const char *text, int length, int from, int *begin, int *end) {
    GMatchInfo *match = NULL;
    GError *error = NULL;
    bool found = (pattern->first_is_longest ? g_regex_match_full : g_regex_match_all_full)(pattern->regex, text, length,
                                                                                           from, 0, &match, &error) &&
                 g_match_info_fetch_pos(match, 0, begin, end);
    g_match_info_free(match);
    bool gave_up = error != NULL;
    g_clear_error(&error);
    build_require(b, !gave_up, "matching \"%.40s\" takes too many steps", text);
    return found;
}

// Backtracking is quick, but gives up on patterns such as (a*)*b. GRegex's other algorithm never backtracks.
static bool matches(Builder *b, const GRegex *regex, const char *text) {
    build_require(b, g_utf8_validate(text, -1, NULL), "a string is not valid UTF-8");
    GError *error = NULL;
    bool found = g_regex_match_full(regex, text, -1, 0, 0, NULL, &error);
    if (error) {
        g_clear_error(&error);
        found = g_regex_match_all_full(regex, text, -1, 0, 0, NULL, &error);
    }
    bool gave_up = error != NULL;
    g_clear_error(&error);
    build_require(b, !gave_up, "matching \"%.40s\" takes too many steps", text);
    return found;
}

static void import_regex(OnnxCall *c) {
    const Tensor *x = input_contents(c, 0);
    const GRegex *regex = compile_pattern(c->b, attr_text(c, "pattern", ""), true, c->b->graph).regex;
    Tensor *y = build_tensor(c->b, DT_BOOL, dims_of(c->in[0]));
    for (int64_t i = 0; i < count_of(c->in[0]); i++)
        tensor_set_int(y, i, matches(c->b, regex, tensor_string(x, i)));
    c->out[0] = build_constant(c->b, y);
}

ONNX_OPS({"RegexFullMatch", 20, ONNX_LATEST, "X:s!", import_regex, 0, ONNX_INTERPRETED | ONNX_NO_GRADIENT})
