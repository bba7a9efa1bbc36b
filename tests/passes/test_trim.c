#include "ir/ops.h"
#include "tests/support/graphs.h"

#define LAST_ROW(value) " %y = slice(" value ") begin=[0,7,0] step=[1,1,1] dims=[1,1,6] "

static const char preamble[] =
    "%x: f32[1,8,6] = input  %w: f32[6,6] = constant random(1)  %bias: f32[6] = constant random(2)"
    "%rows = reshape(%x) dims=[8,6]  %p = matmul(%rows, %w)  %q = reshape(%p) dims=[1,8,6]";

static const struct {
    const char *text;
    int rows; // that the product has in the end
} cases[] = {
    {"%a = add(%q, %bias)  %b = add(%a, %x)  %c = normalize(%b) epsilon=0.25" LAST_ROW("%c"), 1},
    {"%a = softmax(%q) axis=2  %y = slice(%a) begin=[0,3,4] step=[1,-2,1] dims=[1,2,2]", 3},
    {"%a = slice(%q) begin=[0,5,0] step=[1,1,1] dims=[1,1,6]  output %a" LAST_ROW("%q"), 3},

    {"%a = softmax(%q) axis=1" LAST_ROW("%a"), 8},
    {"%a = scan(%q) op=add axis=1" LAST_ROW("%a"), 8},
    {"%a = exp(%q)  output %q" LAST_ROW("%a"), 8},
    {"%y = slice(%q) begin=[0,1,0] step=[1,1,1] dims=[1,7,6]", 8},
};

REPEATED_TEST(a_product_gives_only_the_rows_that_are_read, G_N_ELEMENTS(cases)) {
    g_autofree char *text = g_strjoin("\n", preamble, cases[_i].text, "output %y", NULL);
    g_autoptr(Graph) graph = transformed(text, "trim", 0);
    int64_t rows = 0;
    FOR_EACH_NODE (node, graph)
        rows += made_by(node->outputs, &matmul_primitive) ? dim_of(node->outputs, 0) : 0;
    ck_assert_int_eq(rows, cases[_i].rows);
}
