#include "tests/support/graphs.h"

#define WINDOW " kernel=[3,3] strides=[1,1] dilations=[1,1] pads_begin=[0,0] pads_end=[0,0] "
#define CONV(x) "conv(" x ", %w)" WINDOW "size=[4,4] groups=1 "
#define PAD(fill) "%s: f32[1,4,3,4] = input  %p = pad(%s, " fill ") begin=[0,0,1,2] step=[1,1,1,1] dims=[1,4,6,6] "
#define JOINED "%n = neg(%x)  %d = " CONV("%n") "%j = concat(%c, %d) axis=1  %factors: f32[8,1,1] = constant random(8) "

static const char preamble[] =
    "%x: f32[1,4,6,6] = input  %w: f32[4,4,3,3] = constant random(1)"
    "%bias: f32[4] = constant random(2)"
    "%scale: f32[4,1,1] = constant random(3, 0.5, 2)  %shift: f32[4,1,1] = constant random(4)"
    "%m: f32[6,5] = constant random(5)  %column: f32[5] = constant random(6, 0.5, 2)"
    "%rows = reshape(%x) dims=[24,6]  %c = " CONV("%x");

static const RewriteCase cases[] = {
    {"%a = mul(%c, %scale)  %y = add(%a, %shift)", "conv add_bias"},
    {"%b = add_bias(%c, %bias)  %a = mul(%scale, %b)  %y = add(%shift, %a)", "conv add_bias"},
    {"%a = sub(%c, %shift)  %b = div(%a, %scale)  %y = mul(%b, 3)", "conv add_bias"},
    {"%v: f32[4,2,3,3] = constant random(7)  %t = conv_transpose(%x, %v)" WINDOW "size=[8,8] groups=2"
     " %a = mul(%t, %scale)  %y = add(%a, %shift)",
     "conv_transpose add_bias"},
    {"%p = matmul(%rows, %m)  %q = reshape(%p) dims=[4,6,5]  %a = add(%q, %column)  %b = mul(%a, %column)"
     "%y = add(%b, %column)",
     "reshape matmul reshape add"},
    // Two convolutions share their weights.
    {"%n = neg(%x)  %d = " CONV("%n") "%a = mul(%c, %scale)  %b = mul(%d, %shift)  %y = add(%a, %b)",
     "neg conv conv add"},
    {PAD("0") "%y = " CONV("%p"), "conv"},

    {JOINED "%a = mul(%j, %factors)  %y = add(%a, %factors)", "neg conv conv add_bias add_bias concat"},

    {"%j = concat(%c, %c) axis=2  %y = mul(%j, %scale)", "conv concat mul"},
    {JOINED "%a = mul(%j, %factors)  %y = add(%a, %j)", "conv neg conv concat mul add"},
    {PAD("1") "%y = " CONV("%p"), "pad conv"},
    {"%a = mul(%c, %scale)  %y = add(%a, %c)", "conv mul add"},
    {"%y = mul(%c, %bias)  # along the width", "conv mul"},
    {"%y = div(%scale, %c)", "conv div"},
    {"%y = mul(%c, inf)", "conv mul"},
    {"%a = relu(%c)  %y = mul(%a, %scale)", "conv relu mul"},
    {"%a = add(%c, 12582912)  %y = sub(%a, 12582912)  # rounds to an integer", "conv add sub"},
    {"%v: f32[4,4,3,3] = input  %d = conv(%x, %v)" WINDOW "size=[4,4] groups=1  %y = mul(%d, %scale)", "conv mul"},
    {"%p = matmul(%rows, %m)  %q = reshape(%p) dims=[5,24]  %y = mul(%q, 2)", "reshape matmul reshape mul"},
};

REPEATED_TEST(absorbs_what_it_may, G_N_ELEMENTS(cases)) {
    assert_rewrites(preamble, &cases[_i], "dce absorb", 1e-5);
}

TEST(a_convolution_keeps_its_name_and_large_weights_stay_lazy) {
    g_autoptr(Graph) graph = parsed("%s", "%x: f32[1,64,6,6] = input  %w: f32[64,64,3,3] = constant elided"
                                          "%c = " CONV("%x") "as Conv from \"first\"  %y = mul(%c, 3) from \"second\""
                                                             "output %y");
    apply_passes(graph, "absorb", NULL);
    assert_text_matches(graph, "%y.* = conv.* as Conv from \"first\"$");
    const Node *weights = graph_output(graph, 0)->value->node->inputs[1]->node;
    ck_assert(weights->lazy && !weights->tensor);
}
