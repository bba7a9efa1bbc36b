#include "tests/support/graphs.h"

#define POINTWISE " kernel=[1,1] strides=[1,1] dilations=[1,1] pads_begin=[0,0] pads_end=[0,0] size=[4,3] groups=1 "
#define ENLARGED(x) "resample(" x ", %rows, %blend) axes=[2] origin=[0] weighted=true "
#define TRANSPOSED(strides, size)                                                                                \
    "%v: f32[32,3,2,3] = constant random(5)  %y = conv_transpose(%x, %v) kernel=[2,3] dilations=[1,1] groups=1 " \
    "pads_begin=[0,0] pads_end=[0,0] strides=" strides " size=" size

#define ONE_HOT(classes, off, matrix)                                                            \
    "%i: i64[20,1] = input  %classes: i64[1,3] = constant " classes "  %e = equal(%i, %classes)" \
    "%on: f32[] = constant [1]  %off: f32[] = constant [" off "]  %hot = select(%e, %on, %off)"  \
    "%m: f32[3,2] = constant " matrix "  %y = matmul(%hot, %m)"

#define DILATED(dilations, pads, size)                                                                           \
    "%deep: f32[2,128,5,6] = input  %v: f32[7,128,3,3] = constant random(6)  %y = conv(%deep, %v) kernel=[3,3] " \
    "strides=[1,1] groups=1 dilations=" dilations " pads_begin=" pads " pads_end=" pads " size=" size

#define STACK(count)                                                                                            \
    "%stack: f32[1," count ",16,16,16] = input  %gates: f32[1," count ",16,1,1] = input  %gated = mul(%stack, " \
    "%gates) "

static const char preamble[] =
    "%x: f32[2,32,2,3] = input  %z: f32[2,32,2,3] = input  %skip: f32[2,5,4,3] = input"
    "%rows: i32[4,2] = constant [-1, 0, 0, 1, 0, 1, 1, 2]  %blend: f32[4,2] = constant random(1)"
    "%w: f32[40,32,1,1] = constant random(2)  %wide: f32[40,74,1,1] = constant random(3)"
    "%slope: f32[32,1,1] = constant random(4)  %up = " ENLARGED("%x");

static const RewriteCase cases[] = {
    {"%y = conv(%up, %w)" POINTWISE, "conv resample"},
    {"%other = " ENLARGED("%z") "%all = concat(%skip, %up, %skip, %other) axis=1  %y = conv(%all, %wide)" POINTWISE,
     "conv resample conv resample add concat conv add"},
    {"%c = conv(%up, %w)" POINTWISE "%y = concat(%c, %up) axis=1", "resample conv concat"},
    {"%v: f32[40,32,1,1] = input  %y = conv(%up, %v)" POINTWISE, "resample conv"},
    {"%y = conv(%up, %w) kernel=[1,1] strides=[1,1] dilations=[1,1] pads_begin=[1,0] pads_end=[-1,0] size=[4,3] "
     "groups=1",
     "resample conv"},

    {TRANSPOSED("[2,3]", "[4,9]"), "conv reshape transpose reshape"},
    {TRANSPOSED("[2,2]", "[4,7]"), "conv_transpose"},
    {TRANSPOSED("[2,3]", "[5,9]"), "conv_transpose"},

    {"%p = less(0, %x)  %n = mul(%x, %slope)  %y = select(%p, %x, %n)", "leaky_relu"},
    {"%p = less(0, %x)  %n = mul(-3, %x)  %y = select(%p, %x, %n)", "leaky_relu"},
    {"%p = less(0.5, %x)  %n = mul(%x, 3)  %y = select(%p, %x, %n)", "less mul select"},
    {"%p = less(0, %x)  %n = mul(%z, 3)  %y = select(%p, %x, %n)", "less mul select"},

    {"%i: f32[1,32,4,3] = input  %c = conv(%i, %w)" POINTWISE
     "%r = reshape(%c) dims=[40,12]  %t = transpose(%r) permutation=[1,0]  %y = gelu(%t)",
     "conv gelu reshape transpose"},

    {"%i: f32[1,32,4,3] = input  %c = conv(%i, %w)" POINTWISE "%n = neg(%i)  %d = conv(%n, %w)" POINTWISE
     "%j = concat(%c, %d) axis=1  %y = relu(%j)",
     "conv neg conv relu relu concat"},
    {"%i: f32[1,32,4,3] = input  %c = conv(%i, %w)" POINTWISE "%j = concat(%c, %i) axis=1  %y = relu(%j)",
     "conv concat relu"},

    {STACK("2") "%y = reduce(%gated) op=add axes=[1]", "slice slice broadcast mul slice slice broadcast mul add"},
    {STACK("2") "%y = reduce(%gated) op=max axes=[1]", "broadcast mul reduce"},
    {STACK("5") "%y = reduce(%gated) op=add axes=[1]", "broadcast mul reduce"},

    {ONE_HOT("[0, 1, 2]", "0", "[1, 2, 3, 4, 5, 6]"), "reshape gather reshape"},
    {ONE_HOT("[0, 2, 1]", "0", "[1, 2, 3, 4, 5, 6]"), "broadcast equal select matmul"},
    {ONE_HOT("[0, 1, 2]", "-1", "[1, 2, 3, 4, 5, 6]"), "broadcast equal select matmul"},
    {ONE_HOT("[0, 1, 2]", "0", "[1, 2, 3, 4, 5, inf]"), "broadcast equal select matmul"},

    {DILATED("[6,6]", "[6,6]", "[5,6]"), "conv"},
    {DILATED("[6,4]", "[6,4]", "[5,6]"), "slice conv pad conv add slice conv pad add"},
    {DILATED("[6,2]", "[7,1]", "[7,4]"), "slice conv pad slice conv pad add slice conv pad add"},
    {DILATED("[2,1]", "[2,1]", "[5,6]"), "conv"},

    {"%a = concat(%x, %z) axis=1  %n = neg(%a)  %b = concat(%x, %z, %n) axis=1  %m = neg(%b)"
     "%y = concat(%x, %z, %n, %m) axis=1",
     "concat neg concat neg concat"},
};

REPEATED_TEST(streamlines_what_it_may, G_N_ELEMENTS(cases)) {
    assert_rewrites(preamble, &cases[_i], "dce streamline", 1e-5);
}

// Each gives the shape that is normalised, and whether that is by whole channels.
static const struct {
    const char *dims, *operands;
    bool by_moments;
} normalizations[] = {
    {"[2,12,1200]", "", true},
    {"[2,4,3600]", ", %ones", true},
    {"[2,14400]", "", true},
    {"[2,24,600]", "", false},
    {"[2,8,1800]", "", false},
    {"[3,9600]", "", false},
    {"[2,4,3600]", ", %ones, %ones", false},
};

REPEATED_TEST(normalizes_an_image_with_its_channels_innermost, G_N_ELEMENTS(normalizations)) {
    g_autofree char *text = g_strdup_printf(
        "%%x: f32[2,3,30,40] = input  %%w: f32[12,3,1,1] = constant random(1)  %%one: f32[1] = constant [1]"
        "%%ones = broadcast(%%one) dims=[3600]"
        "%%c = conv(%%x, %%w) kernel=[1,1] strides=[1,1] dilations=[1,1] pads_begin=[0,0] pads_end=[0,0]"
        " size=[30,40] groups=1  %%far = add(%%c, 4)  %%r = reshape(%%far) dims=%s  %%n = normalize(%%r%s) epsilon=0.01"
        " %%y = reshape(%%n) dims=[2,12,30,40] output %%y",
        normalizations[_i].dims, normalizations[_i].operands);
    g_autoptr(Graph) graph = transformed(text, "dce streamline", 1e-5);
    g_autofree char *result = graph_to_text(graph);
    ck_assert_int_eq(strstr(result, "moments") != NULL, normalizations[_i].by_moments);
    assert_runs_like_reference(text, "host", 0, 1e-5);
}

// A gate for each channel goes to the weights; one for each row, or for each image of a batch, cannot.
REPEATED_TEST(gates_the_weights_of_a_large_image, 3) {
    g_autofree char *text = g_strdup_printf(
        "%%x: f32[%d,8,8,8] = input  %%gate: f32[%s] = input  %%w: f32[3,8,1,1] = constant random(1)"
        "%%gated = mul(%%x, %%gate)  %%y = conv(%%gated, %%w) kernel=[1,1] strides=[1,1] dilations=[1,1]"
        " pads_begin=[0,0] pads_end=[0,0] size=[8,8] groups=1 output %%y",
        _i == 2 ? 2 : 1, (const char *[]){"1,8,1,1", "1,1,8,1", "2,8,1,1"}[_i]);
    g_autoptr(Graph) graph = transformed(text, "streamline", 1e-5);
    ck_assert_int_eq(graph_output(graph, 0)->value->node->inputs[1]->is_constant, _i > 0);
    assert_runs_like_reference(text, "host", 0, 1e-5);
}

TEST(an_image_is_enlarged_into_the_order_of_the_output) {
    assert_runs_like_reference(
        "%x: f32[2,20,3,3] = input  %w: f32[6,20,1,1] = constant random(1)"
        "%c = conv(%x, %w) kernel=[1,1] strides=[1,1] dilations=[1,1] pads_begin=[0,0]"
        " pads_end=[0,0] size=[3,3] groups=1"
        "%at: i32[7,2] = constant [-1, 0, 0, 1, 0, 1, 1, 1, 1, 2, 0, 2, 2, 3]"
        "%blend: f32[7,2] = constant random(2)"
        "%y = resample(%c, %at, %blend, %at, %blend) axes=[2,3] origin=[0,0] weighted=true output %y",
        "host", 0, 1e-5);
}
