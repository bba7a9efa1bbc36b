#include "tests/support/graphs.h"

static const char inputs[] = "%in: f32[3,5,8] = input  %x = mul(%in, 5)  %gamma: f32[8] = constant random(1)"
                             "%beta: f32[8] = input";

#define ERF(divisor) "%u = div(%x, " divisor ")  %e = erf(%u)  %g = add(%e, 1) "
#define SHIFTED(axis) "%m = reduce(%x) op=max axes=[" axis "]  %d = sub(%x, %m)  %e = exp(%d) "
#define CENTRED(axes, n) "%t = reduce(%x) op=add axes=[" axes "]  %m = div(%t, " n ")  %d = sub(%x, %m) "
#define SPREAD(of, axes, n)                                                        \
    "%q = pow(" of ", 2)  %r = reduce(%q) op=add axes=[" axes "]  %v = div(%r, " n \
    ")  %w = add(%v, 1e-5)  %s = sqrt(%w) "

// Every result starts with the `mul` that makes x.
static const RewriteCase found[] = {
    {ERF("1.4142135") "%a = mul(%x, %g)  %y = mul(%a, 0.5)", "mul gelu"},
    {ERF("1.4142135") "%a = mul(0.5, %x)  %y = mul(%a, %g)", "mul gelu"},
    {ERF("1.4142135") "%a = mul(0.5, %g)  %y = mul(%a, %x)", "mul gelu"},
    {"%n = neg(%x)  %u = mul(%n, 0.70710678)  %e = erf(%u)  %g = sub(1, %e)  %a = mul(0.5, %x)  %y = mul(%a, %g)",
     "mul gelu"},
    {"%c = pow(%x, 3)  %k = mul(%c, 0.044715)  %p = add(%x, %k)  %u = mul(%p, 0.7978846)  %t = tanh(%u)"
     "%g = add(%t, 1)  %h = mul(%x, 0.5)  %y = mul(%h, %g)",
     "mul gelu_tanh"},
    {"%a = mul(%x, 0.79788456)  %b = mul(0.044715, %x)  %c = mul(%b, %x)  %d = add(1, %c)  %u = mul(%a, %d)"
     "%t = tanh(%u)  %g = add(1, %t)  %h = mul(%x, 0.5)  %y = mul(%h, %g)",
     "mul gelu_tanh"},
    {"%g = sigmoid(%x)  %y = mul(%g, %x)", "mul silu"},
    {"%a = add(%x, 3)  %g = clamp(%a, 0, 6)  %p = mul(%x, %g)  %y = div(%p, 6)", "mul hard_swish"},
    {"%a = mul(%x, 0.16666667)  %b = add(%a, 0.5)  %c = min(%b, 1)  %g = max(%c, 0)  %y = mul(%x, %g)",
     "mul hard_swish"},

    {SHIFTED("1") "%t = reduce(%e) op=add axes=[1]  %y = div(%e, %t)", "mul softmax"},
    {SHIFTED("2") "%t = reduce(%e) op=add axes=[2]  %r = div(1, %t)  %y = mul(%r, %e)", "mul softmax"},
    {SHIFTED("2") "%t = reduce(%e) op=add axes=[2]  %l = log(%t)  %y = sub(%d, %l)", "mul softmax"},

    {CENTRED("2", "8") SPREAD("%d", "2", "8") "%n = div(%d, %s)  %a = mul(%n, %gamma)  %y = add(%a, %beta)",
     "mul normalize"},
    {CENTRED("2", "8") SPREAD("%d", "2", "8") "%n = div(%d, %s)  %y = add(%beta, %n)", "mul normalize"},
    {SPREAD("%x", "2", "8") "%i = div(1, %s)  %n = mul(%x, %i)  %y = mul(%gamma, %n)", "mul normalize"},
    {CENTRED("1,2", "40") SPREAD("%d", "1,2", "40") "%y = div(%d, %s)", "mul reshape normalize reshape"},
    {CENTRED("1", "5") SPREAD("%d", "1", "5") "%y = div(%d, %s)", "mul transpose normalize transpose"},
    // As tf2onnx writes it.
    {"%m = pool(%x) kind=average kernel=[8] strides=[1] dilations=[1] pads_begin=[0] pads_end=[0] size=[1]"
     "%d = sub(%x, %m) " SPREAD("%d", "2", "8") "%i = div(1, %s)  %k = mul(%i, %gamma)  %a = mul(%x, %k)"
                                                "%b = mul(%m, %k)  %c = sub(%beta, %b)  %y = add(%a, %c)",
     "mul normalize"},
};

REPEATED_TEST(finds_each_spelling, G_N_ELEMENTS(found)) {
    assert_rewrites(inputs, &found[_i], "simplify recognise simplify", 2e-6);
}

static const char *const near_misses[] = {
    ERF("1.41") "%a = mul(%x, %g)  %y = mul(%a, 0.5)",
    ERF("1.4142135") "%a = add(%x, 1)  %y = mul(%a, %g)",
    "%u = mul(%x, 1.702)  %g = sigmoid(%u)  %y = mul(%g, %x)",
    "%a = mul(%x, 0.2)  %b = add(%a, 0.5)  %g = clamp(%b, 0, 1)  %y = mul(%x, %g)",
    SHIFTED("1") "%t = reduce(%e) op=add axes=[2]  %y = div(%e, %t)",
    CENTRED("2", "8") SPREAD("%d", "2", "7") "%y = div(%d, %s)  # the unbiased variance",
    CENTRED("2", "8") SPREAD("%d", "2", "8") "%y = div(%x, %s)",
    CENTRED("0,2", "24") SPREAD("%d", "0,2", "24") "%y = div(%d, %s)",
};

REPEATED_TEST(leaves_a_near_miss_alone, G_N_ELEMENTS(near_misses)) {
    g_autofree char *text = g_strjoin("\n", inputs, near_misses[_i], "output %y", NULL);
    g_autoptr(Graph) before = transformed(text, "simplify", 1e-6),
                     after = transformed(text, "simplify recognise", 1e-6);
    g_autofree char *operations = graph_operations(before);
    assert_operations(after, operations);
}

#define DEQUANTIZED(scale) "%f = cast(%w) to=f32  %z: f32[] = constant -3  %c = sub(%f, %z)  %k = mul(%c, " scale ") "

static const char quantized_inputs[] =
    "%q: u8[2,5,80] = input  %a = cast(%q) to=f32  %b = sub(%a, 2)  %d = mul(%b, 0.03)  %x = reshape(%d) dims=[10,80]"
    "%w: i8[80,80] = constant random(1, -128, 128)"
    "%columns: f32[80] = constant random(2, 0.01, 0.02)  %rows: f32[80,1] = constant random(3, 0.01, 0.02)";

static const struct {
    const char *text;
    bool widens;
} products[] = {
    {DEQUANTIZED("0.01") "%y = matmul(%x, %k)", true},
    {DEQUANTIZED("%columns") "%y = matmul(%x, %k)", true},
    {DEQUANTIZED("%rows") "%t = transpose(%k) permutation=[1,0]  %y = matmul(%x, %t)", true},
    {"%t = transpose(%d) permutation=[0,2,1]  %y = matmul(%d, %t)", true},
    {DEQUANTIZED("%rows") "%y = matmul(%x, %k)", false},
    {"%f = cast(%w) to=f32  %c = sub(%f, 0.5)  %k = mul(%c, 0.01)  %y = matmul(%x, %k)", false},
    {"%k: f32[80,80] = constant random(4)  %y = matmul(%x, %k)", false},
};

REPEATED_TEST(a_quantised_product_widens_where_that_is_sound, G_N_ELEMENTS(products)) {
    g_autofree char *text = g_strjoin("\n", quantized_inputs, products[_i].text, "output %y", NULL);
    g_autoptr(Graph) graph = transformed(text, "fold simplify recognise", 1e-6);
    assert_text_matches(graph, products[_i].widens ? "matmul.* widen=true" : "f32.* = matmul");
}
