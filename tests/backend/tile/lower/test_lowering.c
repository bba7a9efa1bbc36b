// Each kind of op, at sizes that make the planner cut it, against the reference evaluation.
#include "tests/support/graphs.h"

#include <string.h>

#define WINDOW(kernel, strides, dilations, pads, size) \
    " kernel=" kernel " strides=" strides " dilations=" dilations " pads_begin=" pads " pads_end=" pads " size=" size
#define WIDE " kernel=[2,3900] strides=[1,50] dilations=[1,1] "

static const char *const texts[] = {
    // Products: ragged panels, split sums, batches, variable weights and epilogues.
    "%a: f32[37,300] = input  %w: f32[300,45] = constant random(1)  %y = matmul(%a, %w)  output %y",
    "%a: f32[2,3,19,70] = input  %b: f32[2,3,21,70] = input  %t = transpose(%b) permutation=[0,1,3,2]"
    "%y = matmul(%a, %t)  output %y",
    "%a: f32[5,900] = input  %r: f32[5,33] = input  %w: f32[900,33] = constant random(1)"
    "%b: f32[1,33] = constant random(2)  %p = matmul(%a, %w)  %q = add(%p, %b)  %s = add(%q, %r)  %y = relu(%s)"
    "output %y",
    "%a: f32[9,64] = input  %w: f32[64,64] = constant random(1)  %p = matmul(%a, %w)  %t = tanh(%p)"
    "%y = matmul(%t, %w)  output %y",
    "%a: f64[9,200] = input  %b: f64[200,11] = input  %y = matmul(%a, %b)  output %y",
    "%a: i16[9,200] = input  %b: i16[200,35] = constant random(1)  %y = matmul(%a, %b) widen=true  output %y",
    "%a: i16[2,9,33] = input  %b: i16[2,33,5] = input  %y = matmul(%a, %b) widen=true  output %y",
    "%x: f32[2,40,13,11] = input  %w: f32[24,40,3,3] = constant random(1)  %b: f32[24] = constant random(2)"
    "%c = conv(%x, %w) groups=1" WINDOW("[3,3]", "[2,1]", "[1,2]", "[1,2]",
                                        "[7,11]") " %y = add_bias(%c, %b)  output %y",
    "%x: f32[1,12,40] = input  %w: f32[18,4,9] = input"
    "%y = conv(%x, %w) groups=3" WINDOW("[9]", "[1]", "[1]", "[20]", "[72]") " output %y",
    "%x: f32[1,40,12,12] = input  %w: f32[40,1,3,3] = constant random(1)  %b: f32[40] = constant random(2)"
    "%c = conv(%x, %w) groups=40" WINDOW("[3,3]", "[1,1]", "[1,1]", "[1,1]", "[12,12]") " %d = add_bias(%c, %b)"
                                                                                        "%y = add(%d, %x)  output %y",
    "%x: f32[1,64,9,9] = input  %w: f32[20,64,1,1] = constant random(1)"
    "%y = conv(%x, %w) groups=1" WINDOW("[1,1]", "[2,2]", "[1,1]", "[0,0]", "[5,5]") " output %y",
    "%g: f32[2,12,6,5] = input  %w: f32[12,5,3,2] = constant random(1)"
    "%y = conv_transpose(%g, %w) groups=2" WINDOW("[3,2]", "[2,3]", "[1,2]", "[1,0]", "[12,15]") " output %y",
    // Transposed, in phases: with an epilogue, with phases that no tap falls on, and depthwise. Then with wide windows.
    "%g: f32[1,48,7,6] = input  %w: f32[48,32,3,3] = constant random(1)  %b: f32[32] = input  %r: f32[1,32,14,12] = "
    "input"
    "%c = conv_transpose(%g, %w) groups=1" WINDOW(
        "[3,3]", "[2,2]", "[1,1]", "[1,1]",
        "[14,12]") " %d = add_bias(%c, %b)  %s = add(%d, %r)  %y = relu(%s)  output %y",
    "%g: f32[2,20,5,4] = input  %w: f32[20,16,1,3] = input  %b: f32[16] = input"
    "%c = conv_transpose(%g, %w) groups=1" WINDOW("[1,3]", "[3,4]", "[1,2]", "[0,1]",
                                                  "[14,17]") " %y = add_bias(%c, %b)  output %y",
    "%g: f32[2,24,9,8] = input  %w: f32[24,1,5,3] = input"
    "%y = conv_transpose(%g, %w) groups=24" WINDOW("[5,3]", "[2,2]", "[1,1]", "[2,1]", "[17,16]") " output %y",
    "%g: f32[9,40,4,1] = input  %w: f32[40,1,3,60] = input"
    "%y = conv_transpose(%g, %w) groups=1" WINDOW("[3,60]", "[1,1]", "[1,1]", "[0,0]", "[6,60]") " output %y",
    "%g: f32[2,64,5] = input  %w: f32[64,2,70] = constant random(1)"
    "%y = conv_transpose(%g, %w) groups=2" WINDOW("[70]", "[3]", "[2]", "[4]", "[150]") " output %y",
    "%x: f32[3,6,21,20] = input  %g: f32[3,10,11,18] = input"
    "%y = conv_weight_grad(%x, %g) groups=2 kernel=[3,2] strides=[2,1] dilations=[1,2] pads_begin=[1,0] pads_end=[1,0]"
    " output %y",
    // Halos, split reductions, and a table that is spread over the tiles.
    "%x: f32[1,20,31,29] = input  %y = pool(%x) kind=max" WINDOW("[3,3]", "[2,2]", "[1,1]", "[1,1]",
                                                                 "[16,15]") " output %y",
    "%x: f32[1,2,90,40] = input  %y = pool(%x) kind=max" WINDOW("[30,5]", "[40,9]", "[3,2]", "[7,1]",
                                                                "[2,4]") " output %y",
    "%x: f32[3,5000] = input  %y = reduce(%x) op=add axes=[0,1]  output %y",
    "%x: i32[4000,3] = input  %y = reduce(%x) op=max axes=[0]  output %y",
    "%t: f32[1,3000,20] = constant random(1)  %i: i64[1,5] = constant [0, 2999, 1500, 17, 1500]  %x: i64[1,5] = input"
    "%z = sub(%x, %x)  %j = add(%i, %z)  %y = gather(%t, %j)  output %y",
    // Rows that are few and long, and longer than a small tile.
    "%x: f32[9000,2] = input  %y = softmax(%x) axis=0  %z = softmax(%x) axis=0 log=true  %s = mul(%y, 4000.0)"
    "output %s  output %z",
    "%x: f32[3,7001] = input  %g: f32[7001] = constant random(1)  %b: f32[7001] = input  %o = add(%x, 3.0)"
    "%y = normalize(%o, %g, %b) epsilon=0.01  %z = normalize(%o) epsilon=0.5 rms=true  output %y  output %z",
    "%x: f32[5003,2] = input  %i: i32[9001] = input  %y = scan(%x) op=add axis=0  %z = scan(%i) op=add axis=0"
    "output %y  output %z",
    "%x: f32[2,5003,1] = input  %l = log(%x)  %y = sort(%l) axis=1 count=70  %z = sort(%l) axis=1 count=9 "
    "descending=true "
    "output %y  output %z",
    // All are ties, with each other and with what fills up the last run.
    "%x: f32[3001] = input  %z = mul(%x, 0.0)  %l = log(%z)  %n = div(%z, %z)  %i: u8[13001] = input"
    "%y = sort(%l) axis=0 count=300 descending=true  %u = sort(%n) axis=0 count=300  %v = sort(%i) axis=0 count=40"
    "output %y  output %u  output %v",
    // Windows, running products and sorts that are larger than a small tile.
    "%x: f32[1,2,70,60] = input  %y = pool(%x) kind=average" WINDOW(
        "[66,58]", "[5,4]", "[1,1]", "[3,2]",
        "[3,2]") " %z = pool(%x) kind=argmax" WINDOW("[70,50]", "[40,9]", "[1,1]", "[40,1]",
                                                     "[2,2]") " output %y  output %z",
    "%x: f32[1,1,2,4000] = input  %z = mul(%x, 0.0)  %l = log(%z)  %n = log(%x)"
    "%y = pool(%x) kind=max" WIDE "pads_begin=[0,0] pads_end=[0,0] size=[1,3]"
    "%u = pool(%l) kind=argmax" WIDE "pads_begin=[1,0] pads_end=[1,0] size=[2,3]"
    "%v = pool(%n) kind=argmax" WIDE "pads_begin=[0,0] pads_end=[0,0] size=[1,3]  output %y  output %u  output %v",
    "%x: f32[3001,2] = input  %s = mul(%x, 0.01)  %e = exp(%s)  %y = scan(%e) op=mul axis=0  output %y",
    "%x: f32[1201] = input  %l = log(%x)  %i: u8[1,1000] = input  %y = sort(%l) axis=0 count=1201"
    "%z = sort(%i) axis=1 count=950 descending=true  output %y  output %z",
    // Views and concat of pieces.
    "%x: f32[12,35,6] = input  %e = exp(%x)  %t = transpose(%e) permutation=[2,0,1]  %r = reshape(%t) dims=[9,280]"
    "%s = slice(%r) begin=[8,3] step=[-2,5] dims=[4,50]  %y = neg(%s)  output %y  output %r",
    "%x: f32[40,50] = input  %k: f32[40,7] = constant random(1)  %e = exp(%x)  %c = concat(%e, %k, %e) axis=1"
    "%n = neg(%e)  %y = softmax(%c) axis=1  output %y  output %n  output %x  output %k",
    "%x: f32[48,48] = input  %e = exp(%x)  %t = transpose(%e) permutation=[1,0]  %y = add(%e, %t)  output %y",
    "%a: f32[4,0] = input  %b: f32[0,5] = input  %p = matmul(%a, %b)  %y = add(%p, 1.0)  output %y  output %a",
};

REPEATED_TEST(ops_agree_with_the_reference_on_any_number_of_tiles, G_N_ELEMENTS(texts)) {
    static const int tiles[] = {1, 7, 64, 1472};
    for (size_t i = 0; i < G_N_ELEMENTS(tiles); i++)
        assert_runs_like_reference(texts[_i], "mk2", tiles[i], 1e-5);
}

REPEATED_TEST(ops_agree_with_the_reference_on_small_tiles_and_several_chips, G_N_ELEMENTS(texts)) {
    Device device = test_device("mk2", 40);
    device.bytes_per_tile = 12 << 10;
    device.chips = 3;
    g_autoptr(Graph) graph = parsed("%s", texts[_i]);
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 1), expected = evaluated(graph, inputs);
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) actual = run_on_device(graph, &device, true, inputs, &error);
    assert_no_error(error);
    assert_tensors_close(expected, actual, 1e-5);
}

// The sum of the squares is far beyond f16's range.
TEST(a_long_f16_row_is_normalised_in_f32) {
    assert_runs_like_reference(
        "%x: f16[1,20000] = input  %s = mul(%x, 300.0)  %y = normalize(%s) epsilon=1e-5  output %y", "mk2", 64, 2e-3);
}

// 4,096 terms of 1/8 come to 512. Added in f16, the total would stop growing at 256.
TEST(a_split_f16_sum_accumulates_in_f32) {
    assert_runs_like_reference(
        "%x: f16[2,4096] = input  %z = mul(%x, 0.0)  %a = add(%z, 0.125)"
        "%y: f16[4096,3] = input  %o = mul(%y, 0.0)  %b = add(%o, 1.0)  %p = matmul(%a, %b)  output %p",
        "mk2", 0, 0);
}

// Parts that were rounded to f16 would be infinite.
TEST(a_split_f16_reduction_keeps_its_parts_in_f32) {
    assert_runs_like_reference(
        "%x: f16[2,30000] = input  %z = mul(%x, 0.0)  %s: f16[2,1] = constant [1000, -1000]"
        "%a = add(%z, %s)  %r = reshape(%a) dims=[60000]  %y = reduce(%r) op=add axes=[0]  output %y",
        "mk2", 0, 0);
}

static GPtrArray *run_with_partials(Graph *graph, int tiles, bool half, const GPtrArray *inputs) {
    Device device = test_device("mk2", tiles);
    device.half_partials = half;
    g_autoptr(GError) error = NULL;
    GPtrArray *outputs = run_on_device(graph, &device, true, inputs, &error);
    assert_no_error(error);
    return outputs;
}

// Each 16 terms add 1/4. From 512 on, halves are 1/2 apart, and the tie goes to the even one.
TEST(f16_partial_sums_round_after_each_block) {
    g_autoptr(Graph) graph = parsed("%s", "%x: f16[1,36000] = input  %z = mul(%x, 0.0)  %a = add(%z, 0.015625)"
                                          "%y: f16[36000,1] = input  %o = mul(%y, 0.0)  %b = add(%o, 1.0)"
                                          "%p = matmul(%a, %b)  output %p");
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 1);
    Device device = test_device("mk2", 1);
    device.bytes_per_tile = 1 << 22;
    for (int half = 0; half < 2; half++) {
        device.half_partials = half;
        g_autoptr(GPtrArray) outputs = run_on_device(graph, &device, true, inputs, NULL);
        ck_assert_double_eq(tensor_double(outputs->pdata[0], 0), half ? 512 : 562.5);
    }
}

// The products above, in f16. Each rounding of a running sum may be off by a 2,048th.
REPEATED_TEST(f16_products_agree_with_the_reference_with_either_partials, G_N_ELEMENTS(texts)) {
    if (!strstr(texts[_i], "conv") && !strstr(texts[_i], "matmul"))
        return;
    g_autoptr(GString) text = g_string_new(texts[_i]);
    g_string_replace(text, "f32", "f16", 0);
    for (int round = 0; round < 4; round++) {
        g_autoptr(Graph) graph = parsed("%s", text->str);
        g_autoptr(GPtrArray) inputs = random_inputs(graph, 1), expected = evaluated(graph, inputs);
        g_autoptr(GPtrArray) actual = run_with_partials(graph, round & 1 ? 64 : 3, round & 2, inputs);
        assert_tensors_close(expected, actual, round & 2 ? 1e-2 : 3e-3);
    }
}
