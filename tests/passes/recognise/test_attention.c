// What the attention pass takes for attention, and what it leaves.
#include "tests/support/graphs.h"

#define SCORES "%t = transpose(%k) permutation=[0,1,3,2] %s = matmul(%q, %t) "
#define MIX "%p = softmax(%a) axis=3 %y = matmul(%p, %k) "
#define WINDOWS(mask)                                                                                  \
    "%k: f32[2,3,2,3,6] = input %w: f32[" mask "] = input %t = transpose(%k) permutation=[0,1,2,4,3] " \
    "%s = matmul(%k, %t) %a = add(%s, %w) %p = softmax(%a) axis=4 %y = matmul(%p, %k) "

static const struct {
    const char *text, *pattern;
} cases[] = {
    {"%k: f32[1,4,5,6] = input " SCORES "%a = div(%s, 4) " MIX, "attention\\(.*scale=0.25"},
    {"%k: f32[1,4,5,6] = input " SCORES "%a = add(%m, %s) " MIX, "attention\\(%q, %k, %k, %m\\)"},
    {"%k: f32[1,4,5,6] = input " SCORES "%b = add(%m, %s) %n = neg(%m) %a = add(%b, %n) " MIX, "attention\\("},
    // A second mask, for each pair of heads.
    {"%k: f32[1,4,5,6] = input %w: f32[1,2,1,3,5] = input " SCORES "%b = add(%s, %m) %r = reshape(%b) dims=[1,2,2,3,5] "
     "%n = broadcast(%w) dims=[1,2,2,3,5] %c = add(%r, %n) %a = reshape(%c) dims=[1,4,3,5] " MIX,
     "attention\\("},
    // Key heads that an exporter has repeated are read once.
    {"%g: f32[1,2,1,5,6] = input %r = broadcast(%g) dims=[1,2,2,5,6] %k = reshape(%r) dims=[1,4,5,6] " SCORES
     "%a = mul(%s, 0.5) " MIX,
     "f32\\[1,2,5,6\\] = reshape\\(%g\\)"},
    // These repeats alternate, which grouped heads cannot express.
    {"%g: f32[1,1,2,5,6] = input %r = broadcast(%g) dims=[1,2,2,5,6] %k = reshape(%r) dims=[1,4,5,6] " SCORES
     "%a = mul(%s, 0.5) " MIX,
     "attention\\(%q, %k, %k\\)"},
    {"%k: f32[1,4,5,6] = input " SCORES "%a = mul(%s, 0.5) " MIX "output %p ", "softmax"},
    // A temperature for each head goes to the queries. One for each key cannot.
    {"%k: f32[1,4,5,6] = input %h: f32[4,1,1] = constant [0.5, 1, 2, 3] " SCORES
     "%b = mul(%s, %h) %a = add(%b, %m) " MIX,
     "attention\\("},
    {"%k: f32[1,4,5,6] = input %h: f32[5] = constant [0.5, 1, 2, 3, 4] " SCORES "%a = mul(%s, %h) " MIX, "softmax"},
    // Windows as an axis of their own, with one mask for them all, or one that is the same for each example.
    {WINDOWS("1,1,2,3,3"), "attention\\("},
    {WINDOWS("1,3,2,3,3"), "softmax"},
};

REPEATED_TEST(finds_attention, G_N_ELEMENTS(cases)) {
    g_autofree char *text =
        g_strconcat("%q: f32[1,4,3,6] = input %m: f32[1,4,3,5] = input ", cases[_i].text, "output %y", NULL);
    g_autoptr(Graph) graph = transformed(text, "attention", 1e-5);
    assert_text_matches(graph, cases[_i].pattern);
}
