// RegexFullMatch means what RE2 means.
#include "tests/frontend/ops/nodes.h"

static const struct {
    const char *pattern, *text;
    bool matches;
} cases[] = {
    {"a|ab", "ab", true},
    {"a|ab", "abc", false},
    {"a.b", "a\rb", true},
    {"a.b", "a\u2028b", true},
    {"a.b", "a\nb", false},
    {"(?s)a.b", "a\nb", true},
    {"a\\vb", "a\vb", true},
    {"a\\vb", "a\nb", false},
    {"a\\sb", "a\vb", false},
    {"(?m)a$\\n^b", "a\nb", true},
    {"(?m)a$\\r^b", "a\rb", false},
    {"a$\\n^b", "a\nb", false},
    {"\\d\\w", "1x", true},
    {"\\d\\w", "1é", false},
    {"a\\bé", "aé", true},
    {"[[:alpha:]]", "é", false},
    {"[[:^alpha:]x]+", "éx1", true},
    {"[^\\W\\d]+", "a1", false},
    {"[\\w-.]+", "a-b.c", true},
    {"\\p{Greek}\\PL", "σ1", true},
    {"(?i:k)k", "Kk", true},
    {"(?i:k)k", "KK", false},
    {"a{,2}", "aa", false},
    {"a{2}(?i){2}", "aaaa", true},
    {"\\Qa.\\E+", "a..", true},
    {"(a*)*b|a*c", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaac", true},
};

REPEATED_TEST(patterns_have_the_meaning_of_re2, G_N_ELEMENTS(cases)) {
    g_autofree char *node = g_strconcat("RegexFullMatch 20 pattern=(", cases[_i].pattern, ")", NULL);
    g_autofree char *input = g_strconcat("string[] ", cases[_i].text, NULL);
    assert_node_gives(node, input, cases[_i].matches ? "bool[] 1" : "bool[] 0");
}

TEST(what_re2_refuses_is_refused) {
    const char *patterns[] = {"a)|(b", "(?=a)a", "(a)\\1", "a**", "a{1001}", "a[[:odd:]]", "a[z-a]", "\\p{Odd}"};
    for (size_t i = 0; i < G_N_ELEMENTS(patterns); i++) {
        g_autofree char *node = g_strconcat("RegexFullMatch 20 pattern=", patterns[i], NULL);
        assert_node_refused(node, "string[1] a", "not valid");
    }
}
