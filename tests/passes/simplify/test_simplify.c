#include "tests/support/graphs.h"

#include <math.h>

static const char inputs[] = "%x: f32[4,6] = input  %z: f32[4,6] = input  %row: f32[1,6] = input  %n: i32[4] = input";

static const RewriteCase exact[] = {
    {"%a = mul(1, %x)  %b = div(%a, 1)  %c = sub(%b, 0)  %y = add(%c, -0)", ""},
    {"%y = add(%n, 0)", ""},
    // -0 + 0 is +0, infinity * 0 and infinity - infinity are NaN, and 1 / 3 is not exact.
    {"%y = add(%x, 0)", "add"},
    {"%y = mul(%x, 0)", "mul"},
    {"%y = sub(%x, %x)", "sub"},
    {"%y = div(%x, 3)", "div"},
    {"%y = sub(0, %x)", "sub"},
    {"%y = div(1, %x)", "div"},
    {"%y = div(%x, 8)", "mul"},
    {"%y = div(%n, 2)", "div"},
    {"%a = neg(%x)  %b = copy(%a)  %y = neg(%b)", ""},
    {"%a = relu(%x)  %y = clamp(%a, -1, 0.5)", "clamp"},
    {"%a = relu(%x)  %y = clamp(%a, -1, -0.5)", "clamp"},
    {"%a = clamp(%x, -0.5, 0.5)  %y = relu(%a)", "clamp"},
    {"%a = relu(%x)  %y = clamp(%a, 0.5, -0.5)", "relu clamp"},
    {"%a = max(-0.25, %x)  %y = min(%a, 0.25)", "clamp"},
    {"%y = max(%x, 0)", "relu"},
    {"%c: bool[4,6] = constant 0  %a = exp(%x)  %y = select(%c, %a, %z)", ""},
    {"%c: bool[6] = constant [0, 0, 0, 0, 0, 1]  %y = select(%c, %x, %z)", "select"},
    {"%c = less(%x, %z)  %d = not(%c)  %y = select(%d, %x, %z)", "less select"},
    {"%a = cast(%x) to=f64  %y = cast(%a) to=f32", ""},
    {"%a = cast(%x) to=f16  %y = cast(%a) to=f32", "cast cast"},
    {"%a = cast(%n) to=i64  %y = cast(%a) to=f32", "cast"},
    {"%a = cast(%n) to=u64  %y = cast(%a) to=f32", "cast cast"},
    {"%a = cast(%n) to=f32  %y = cast(%a) to=i32", "cast cast"},
    {"%a = cast(%n) to=f64  %y = cast(%a) to=u8", "cast cast"},
    {"%a = broadcast(%row) dims=[4,6]  %b = exp(%a)  %y = mul(%b, %a)", "exp mul broadcast"},

    {"%a = reshape(%x) dims=[24]  %b = reshape(%a) dims=[2,12]  %y = reshape(%b) dims=[3,8]", "reshape"},
    {"%a = transpose(%x) permutation=[1,0]  %y = transpose(%a) permutation=[1,0]", ""},
    {"%a = reshape(%x) dims=[2,3,4]  %b = transpose(%a) permutation=[1,2,0]  %y = transpose(%b) permutation=[0,2,1]",
     "reshape transpose"},
    {"%y = transpose(%row) permutation=[1,0]", "reshape"},
    {"%a = slice(%x) begin=[3,1] step=[-1,2] dims=[4,3]  %y = slice(%a) begin=[1,2] step=[2,-1] dims=[2,3]", "slice"},
    {"%y = slice(%x) begin=[3,0] step=[-1,1] dims=[4,6]", "slice"},
    {"%a = broadcast(%row) dims=[4,6]  %y = slice(%a) begin=[1,2] step=[1,1] dims=[2,3]", "slice broadcast"},
    {"%a = concat(%x, %z) axis=1  %y = slice(%a) begin=[0,6] step=[1,1] dims=[4,6]", ""},
    {"%a = concat(%x, %z) axis=1  %y = slice(%a) begin=[0,10] step=[1,-2] dims=[4,3]", "slice"},
    {"%a = concat(%x, %z) axis=1  %y = slice(%a) begin=[0,5] step=[1,1] dims=[4,2]", "concat slice"},
    {"%e: f32[4,0] = input  %y = concat(%e, %x, %e) axis=1", ""},
    {"%t: f32[1,6,4] = input  %i: i64[1,3] = constant [5, 3, 1]  %y = gather(%t, %i)", "slice"},
    {"%t: f32[1,6,4] = input  %i: i64[1,3] = constant [2, 4, 6]  %y = gather(%t, %i)", "gather"},
    {"%y = reduce(%row) op=max axes=[0]", ""},
};

REPEATED_TEST(exact_identities, G_N_ELEMENTS(exact)) {
    assert_rewrites(inputs, &exact[_i], "simplify", 0);
}

static const RewriteCase powers[] = {
    {"%y = pow(%x, 2)", "mul"},
    {"%y = pow(%x, 3)", "mul mul"},
    {"%y = pow(%x, 0.5)", "equal add select sqrt"},
    {"%a = exp(%x)  %y = pow(%a, -0.5)", "exp sqrt div"},
    {"%a = pow(%x, 2)  %b = reduce(%a) op=add axes=[1]  %c = add(%b, 1e-5)  %y = pow(%c, 0.5)", "mul reduce add sqrt"},
    {"%y = pow(%x, 2.5)", "pow"},
};

REPEATED_TEST(powers_become_products, G_N_ELEMENTS(powers)) {
    assert_rewrites(inputs, &powers[_i], "simplify", 1e-6);
}

static const char *const on_special_numbers[] = {
    "%y = pow(%x, 0.5)",
    "%y = pow(%x, -0.5)",
    "%y = pow(%x, -1)",
    "%y = pow(%x, 1)",
    "%y = pow(%x, 2)",
    "%y = pow(%x, 3)",
    "%a = relu(%x)  %y = pow(%a, -0.5)",
    "%a = abs(%x)  %b = mul(%a, -1)  %y = pow(%b, 0.5)",
    "%y = add(%x, 0)",
    "%y = add(%x, -0)",
    "%y = sub(%x, 0)",
    "%y = sub(%x, -0)",
    "%y = div(%x, -4)",
    "%y = max(%x, -inf)",
    "%y = min(inf, %x)",
    "%a = max(%x, -1)  %y = min(%a, 2)",
};

REPEATED_TEST(infinities_nans_and_signed_zeros_come_out_the_same, G_N_ELEMENTS(on_special_numbers)) {
    static const double numbers[] = {-INFINITY, -4, -0.0, 0, 4, INFINITY, NAN};
    g_autoptr(Graph) graph = parsed("%%x: f32[7] = input  %s  output %%y", on_special_numbers[_i]);
    g_autoptr(GPtrArray) x = random_inputs(graph, 0);
    for (int i = 0; i < 7; i++)
        tensor_set_double(x->pdata[0], i, numbers[i]);
    g_autoptr(GPtrArray) before = evaluated(graph, x);
    apply_passes(graph, "simplify", NULL);
    g_autoptr(GPtrArray) after = evaluated(graph, x);
    for (int i = 0; i < 7; i++) {
        double want = tensor_double(before->pdata[0], i), got = tensor_double(after->pdata[0], i);
        ck_assert_msg(isnan(want) ? isnan(got) : got == want && !signbit(got) == !signbit(want),
                      "%s of %g is %g, expected %g", on_special_numbers[_i], numbers[i], got, want);
    }
}

// At 0, Relu's gradient is 0 and that of Clip(0, 1) is 1.
TEST(kinks_stay_while_a_gradient_is_to_come) {
    g_autoptr(Graph) graph = parsed("%s", "%x: f32[4] = input  %a = relu(%x)  %y = clamp(%a, -1, 1)  output %y");
    apply_passes(graph, "simplify", &(PassOptions){.grad = (char *[]){"x", NULL}});
    assert_operations(graph, "relu clamp");
}
