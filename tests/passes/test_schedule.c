#include "tests/support/graphs.h"

static const char vector[] = "%x: f32[64] = input";

static const RewriteCase cases[] = {
    // Each large value is reduced before the next is made.
    {"%a = sin(%x)  %b = cos(%x)  %c = reduce(%a) op=add axes=[0]  %d = reduce(%b) op=add axes=[0]  %y = add(%c, %d)",
     "sin reduce cos reduce add"},
    // No node frees anything early here, so only going depth first avoids having three values live.
    {"%a = sin(%x)  %b = cos(%x)  %p = concat(%a, %a) axis=0  %q = concat(%b, %b) axis=0"
     "%c = reduce(%p) op=add axes=[0]  %d = reduce(%q) op=add axes=[0]  %y = add(%c, %d)",
     "sin concat reduce cos concat reduce add"},
    {"%b = cos(%x)  %a = sin(%x) after %b  %c = reduce(%a) op=add axes=[0]  %d = reduce(%b) op=max axes=[0] after %c"
     "%y = add(%c, %d)",
     "cos sin reduce reduce add"},
    {"%dead = sin(%x)  %y = cos(%x)", "sin cos"},
};

REPEATED_TEST(keeps_little_live, G_N_ELEMENTS(cases)) {
    assert_rewrites(vector, &cases[_i], "schedule", 0);
}

TEST(constants_come_just_before_their_first_reader) {
    g_autoptr(Graph) graph =
        transformed("%u: f32[4] = constant random(1)  %v: f32[4] = constant random(2)"
                    "%x: f32[4] = input  %a = add(%x, %v)  %b = exp(%a)  %y = mul(%b, %u)  output %y",
                    "schedule", 0);
    assert_text_matches(graph, "\\A%x.*\\n%v.*\\n%a.*\\n%b.*\\n%u.*\\n%y");
}
