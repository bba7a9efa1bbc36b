// Elementwise ops, casts, reductions, products and normalisations, mostly where an old version or an edge differs.
#include "tests/frontend/ops/nodes.h"

TEST(old_broadcasting_starts_at_an_axis) {
    assert_node_gives("Add 6 broadcast=1 axis=0", "f32[2,2] 1,2,3,4; f32[2] 10,20", "f32[2,2] 11,12,23,24");
    assert_node_gives("Add 7", "f32[2,2] 1,2,3,4; f32[2] 10,20", "f32[2,2] 11,22,13,24");
    assert_node_gives("Greater 1 broadcast=1 axis=0", "f32[2,2] 1,2,3,4; f32[2] 1,4", "bool[2,2] 0,1,0,0");
    assert_node_gives("PRelu 6", "f32[1,2,2] -1,2,-3,-4; f32[2] 2,10", "f32[1,2,2] -2,2,-30,-40");
}

TEST(integers_stay_exact) {
    assert_node_gives("Div 14", "const i64[2] 9007199254740995,-7; const i64[2] 1,2", "i64[2] 9007199254740995,-3");
    assert_node_gives("Pow 15", "i64[1] 3; u8[1] 39", "i64[1] 4052555153018976267");
    assert_node_gives("Mod 13", "i32[2] -7,7; i32[2] 3,-3", "i32[2] 2,-2");
    assert_node_gives("Mod 13 fmod=1", "i32[2] -7,7; i32[2] 3,-3", "i32[2] -1,1");
}

TEST(a_fractional_exponent_is_not_truncated_to_the_base) {
    assert_node_gives("Pow 15", "i32[1] 16; f32[1] .5", "i32[1] 4");
}

TEST(a_large_exponent_keeps_its_parity_and_its_digits) {
    const char *signs = "f32[3] -1,1,-1";
    assert_node_gives("Pow 15", "f32[] -1; i64[3] 16777217,16777218,9007199254740993", signs);
    assert_node_gives("Pow 15", "f32[] -1; const i64[3] 16777217,16777218,-9007199254740993", signs);
    assert_node_gives("Pow 15", "f32[] -1; i32[3] 16777217,16777218,2147483647", signs);
    assert_node_gives("Pow 15", "f32[] -1; f64[3] 16777217,16777218,3", signs);
    assert_node_gives("Pow 15", "f16[] -1; i16[2] 2049,2050", "f16[2] -1,1");
    assert_node_gives("Pow 15", "i32[] -1; i64[2] 4294967297,4294967296", "i32[2] -1,1");
}

TEST(a_float_range_is_counted_in_float64) {
    assert_node_gives("Range 11", "f32[] .4; f32[] 1; f32[] .1", "f32[6] .4,.5,.6,.7,.8,.9");
    assert_node_gives("Range 11", "f32[] -.4; f32[] -1; f32[] -.1", "f32[6] -.4,-.5,-.6,-.7,-.8,-.9");
    assert_node_gives("Range 11", "f32[] 0; f32[] .3; f32[] .1", "f32[4] 0,.1,.2,.3");
}

TEST(casts_to_four_and_two_bits_round_and_wrap) {
    assert_node_gives("Cast 25 to=22", "f32[8] .49999997,.5,2.5,-.6,-2.5,7.6,1e10,nan", "i4[8] 0,1,3,-1,-3,-8,0,0");
    assert_node_gives("Cast 25 to=21", "f16[3] -.5,15.6,inf", "u4[3] 15,0,0");
    assert_node_gives("Cast 25 to=26", "f64[3] .6,1.5,-2.5", "i2[3] 1,-2,1");
    assert_node_gives("Cast 25 to=25", "string[3] 1.5,2.6,-1", "u2[3] 2,3,3");
    assert_node_gives("Cast 25 to=22", "i32[2] -9,300", "i4[2] 7,-4");
    assert_node_gives("Cast 25 to=3", "f32[2] .6,-2.5", "i8[2] 0,-2");
}

TEST(clip_takes_bounds_as_its_version_does) {
    assert_node_gives("Clip 6 max=1.0", "f32[2] -5,5", "f32[2] -5,1");
    assert_node_gives("Clip 13", "i8[2] -5,5; none; i8[] 1", "i8[2] -5,1");
    assert_node_gives("Clip 13", "f32[2] -5,5; f32[] 2; f32[] 1", "f32[2] 1,1");
}

TEST(a_large_input_leaves_the_gradient_of_elu_finite) {
    assert_node_gradient("Elu 6", "f32[2] 1000,-1", "f32[2] 1,1", "f32[2] 1,0.36787944");
}

TEST(casts_to_small_floats) {
    assert_node_gives("Cast 19 to=17", "f32[2] 1000,-inf", "f8e4m3fn[2] 448,-448");
    assert_node_gives("Cast 19 to=19 saturate=0", "f32[1] 1e6", "f8e5m2[1] inf");
    assert_node_gives("Cast 19 to=18", "f32[2] 1000,inf", "f8e4m3fnuz[2] 240,nan");
    assert_node_gives("Cast 24 to=18", "f32[2] 1000,inf", "f8e4m3fnuz[2] 240,240");
}

TEST(casts_to_powers_of_two) {
    const char *x = "f32[4] 4,5,6,nan";
    assert_node_gives("Cast 24 to=24", x, "f8e8m0[4] 4,8,8,nan");
    assert_node_gives("Cast 24 to=24 round_mode=down", x, "f8e8m0[4] 4,4,4,nan");
    assert_node_gives("Cast 24 to=24 round_mode=nearest", x, "f8e8m0[4] 4,4,8,nan");
    assert_node_gives("Cast 24 to=24 saturate=0", "f32[2] 0,inf", "f8e8m0[2] nan,nan");
}

TEST(casts_of_text) {
    assert_node_gives("Cast 1 to=INT32", "f32[1] -2.7", "i32[1] -2");
    assert_node_gives("Cast 13 to=8", "f32[3] 0.1,100,-inf", "string[3] 0.1,100,-INF");
    assert_node_gives("Cast 13 to=7", "string[3] 9007199254740993,-4,1e2", "i64[3] 9007199254740993,-4,100");
    assert_node_refused("Cast 13 to=1", "string[1] 12abc", "12abc.* not a number");
}

TEST(old_softmax_runs_over_all_later_axes) {
    assert_node_gives("Softmax 11", "f32[1,2,2]", "f32[1,2,2] .25,.25,.25,.25");
    assert_node_gives("Softmax 13 axis=1", "f32[1,2,2]", "f32[1,2,2] .5,.5,.5,.5");
    assert_node_gives("Hardmax 11", "f32[1,2,2] 1,3,3,2", "f32[1,2,2] 0,1,0,0");
}

TEST(reductions_over_nothing) {
    assert_node_gives("ReduceMax 20 keepdims=0", "f32[0,1]; const i64[1] 0", "f32[1] -inf");
    assert_node_gives("ReduceLogSumExp 18 keepdims=0", "f32[0]", "f32[] -inf");
    assert_node_gives("ReduceSumSquare 18 noop_with_empty_axes=1", "f32[2] 2,-3", "f32[2] 4,9");
    assert_node_refused("ArgMax 13", "f32[0]", "empty");
}

TEST(log_sum_exp_does_not_overflow) {
    assert_node_gives("ReduceLogSumExp 13 axes=[1]", "f32[2,2] 1000,1000, inf,1", "f32[2,1] 1000.69315,inf");
}

TEST(ties_among_extremes) {
    assert_node_gives("ArgMax 13 keepdims=0", "i32[4] 1,7,7,2", "i64[] 1");
    assert_node_gives("ArgMin 13 select_last_index=1", "f32[4] 1,7,1,2", "i64[1] 2");
    assert_node_gives("TopK 1 k=2", "f32[4] 7,1,7,7", "f32[2] 7,7; i64[2] 0,2");
}

TEST(running_totals) {
    assert_node_gives("CumSum 14 exclusive=1 reverse=1", "i32[3] 1,2,4; const i64[] -1", "i32[3] 6,4,0");
    assert_node_gives("CumProd 26 exclusive=1", "f32[3] 2,3,4; const i64[] 0", "f32[3] 1,2,6");
}

TEST(gemm) {
    assert_node_gives("Gemm 13 transA=1 alpha=2.0 beta=0.5", "f32[2,1] 1,2; f32[2,2] 1,0,0,10; f32[2] 2,4",
                      "f32[1,2] 3,42");
    assert_node_gives("Gemm 13", "f32[1,0]; f32[0,2]; f32[2] 2,4", "f32[1,2] 2,4");
    assert_node_gives("Gemm 13 alpha=0.5", "i32[1,1] 3; i32[1,1] 4", "i32[1,1] 6");
    assert_node_refused("Gemm 13", "f32[1,1]; f32[1,2]; f32[3,2]", "bias C");
}

TEST(einsum) {
    assert_node_gives("Einsum 12 equation=ii", "f32[2,2] 1,2,3,4", "f32[] 5");
    assert_node_gives("Einsum 12 equation=ji", "f32[2,2] 1,2,3,4", "f32[2,2] 1,3,2,4");
    assert_node_gives("Einsum 12 equation=...i,...i", "f32[2,2] 1,2,3,4; f32[2] 1,10", "f32[2] 21,43");
    assert_node_gives("Einsum 12 equation=i,ij,j->", "i64[2] 1,10; i64[2,2] 1,2,3,4; i64[2] 1,100", "i64[] 4231");
    assert_node_refused("Einsum 12 equation=i,i", "f32[2]; f32[3]", "label");
    assert_node_refused("Einsum 12 equation=i->j", "f32[2]", "no operand");
}

TEST(batch_norm_in_both_modes) {
    const char *inputs = "f32[2,1] 1,5; f32[1] 2; f32[1] 10; f32[1] 1; f32[1] 16";
    assert_node_gives("BatchNormalization 15 epsilon=0.0", inputs, "f32[2,1] 10,12");
    assert_node_gives("BatchNormalization 15 epsilon=0.0 training_mode=1 momentum=0.75", inputs,
                      "f32[2,1] 8,12; f32[1] 1.5; f32[1] 13");
}

TEST(group_norm_had_a_scale_for_each_group) {
    assert_node_gives("GroupNormalization 18 num_groups=1 epsilon=0.0", "f32[1,2] 1,5; f32[1] 2; f32[1] 10",
                      "f32[1,2] 8,12");
    assert_node_gives("GroupNormalization 21 num_groups=1 epsilon=0.0", "f32[1,2] 1,5; f32[2] 2,3; f32[2] 0,1",
                      "f32[1,2] -2,4");
}

TEST(a_layer_norms_scale_may_differ_between_rows) {
    assert_node_gives("LayerNormalization 17 epsilon=0.0", "f32[2,2] 1,5,4,2; f32[2,1] 2,3; f32[2] 0,10",
                      "f32[2,2] -2,12,3,7; f32[2,1] 3,3; f32[2,1] .5,1");
}

TEST(an_even_lrn_window_reaches_further_up) {
    assert_node_gives("LRN 13 size=2 alpha=2.0 beta=0.5 bias=0.0", "f32[1,2,1,1] 3,4", "f32[1,2,1,1] .6,1");
}
