// Pools and convolutions: window geometry, padding, and the names that dumps show.
#include "tests/frontend/ops/nodes.h"
#include "tests/support/sessions.h"

#define RAMP "f32[1,1,5] 1,2,3,4,5"

TEST(same_padding_puts_the_odd_element_at_the_named_end) {
    assert_node_gives("MaxPool 1 kernel_shape=[2] auto_pad=SAME_UPPER", RAMP, "f32[1,1,5] 2,3,4,5,5");
    assert_node_gives("MaxPool 1 kernel_shape=[2] auto_pad=SAME_LOWER", RAMP, "f32[1,1,5] 1,2,3,4,5");
}

TEST(padding_never_wins_a_maximum) {
    assert_node_gives("MaxPool 12 kernel_shape=[2] pads=[1,1]", "i8[1,1,2] -5,-7", "i8[1,1,3] -5,-5,-7");
}

TEST(dilated_windows) {
    assert_node_gives("MaxPool 10 kernel_shape=[2] dilations=[3]", RAMP, "f32[1,1,2] 4,5");
    assert_node_gives("AveragePool 19 kernel_shape=[2] dilations=[3]", RAMP, "f32[1,1,2] 2.5,3.5");
}

TEST(a_window_that_starts_in_the_end_padding_is_dropped) {
    assert_node_gives("MaxPool 12 kernel_shape=[2] strides=[2] pads=[1,1] ceil_mode=1", RAMP, "f32[1,1,3] 1,3,5");
}

TEST(an_average_counts_pads_if_asked_but_never_the_overhang) {
    assert_node_gives("AveragePool 10 kernel_shape=[3] strides=[2] pads=[1,0] ceil_mode=1", RAMP,
                      "f32[1,1,3] 1.5,3,4.5");
    assert_node_gives("AveragePool 10 kernel_shape=[3] strides=[2] pads=[1,0] ceil_mode=1 count_include_pad=1", RAMP,
                      "f32[1,1,3] 1,3,4.5");
}

TEST(indices_count_through_the_whole_tensor_in_either_order) {
    const char *x = "f32[1,2,2,3] 0,0,9, 0,0,0,  0,0,0, 8,0,0";
    assert_node_gives("MaxPool 8 kernel_shape=[2,3]", x, "f32[1,2,1,1] 9,8; i64[1,2,1,1] 2,9");
    assert_node_gives("MaxPool 8 kernel_shape=[2,3] storage_order=1", x, "f32[1,2,1,1] 9,8; i64[1,2,1,1] 4,7");
}

TEST(the_first_of_equal_maxima_gets_the_gradient) {
    assert_node_gradient("MaxPool 12 kernel_shape=[3]", "f32[1,1,3] 1,2,2", "f32[1,1,1] 5", "f32[1,1,3] 0,5,0");
    assert_node_gradient("GlobalMaxPool 1", "f32[1,1,3] 1,2,2", "f32[1,1,1] 5", "f32[1,1,3] 0,5,0");
}

TEST(a_half_precision_average_does_not_overflow) {
    assert_node_gives("GlobalAveragePool 1", "f16[1,1,2] 60000,60000", "f16[1,1,1] 60000");
}

TEST(lp_pools) {
    assert_node_gives("LpPool 2 kernel_shape=[2]", "f32[1,1,3] -3,4,0", "f32[1,1,2] 5,4");
    assert_node_gives("GlobalLpPool 1 p=1.0", "f32[1,1,3] -3,4,0", "f32[1,1,1] 7");
}

TEST(unpooling_checks_its_indices) {
    const char *node = "MaxUnpool 11 kernel_shape=[2] strides=[2]";
    assert_node_gives(node, "f32[1,1,2] 5,6; i64[1,1,2] 1,2", "f32[1,1,4] 0,5,6,0");
    assert_node_refused(node, "f32[1,1,2] 5,6; i64[1,1,2] 1,4", "index 4");
    assert_node_refused(node, "f32[1,1,2] 5,6; i64[1,1,2] -1,2", "index -1");
}

TEST(pools_show_by_name_even_where_they_change_nothing) {
    assert_node_imports_as("MaxPool 12 kernel_shape=[1]", "f32[1,2,1]", "\\bMaxPool");
    assert_node_imports_as("AveragePool 11 kernel_shape=[1]", "f32[1,2,1]", "\\bAveragePool");
    assert_node_imports_as("GlobalMaxPool 1", "f32[1,2,1]", "GlobalMaxPool");
    assert_node_imports_as("GlobalAveragePool 1", "f32[1,2,1]", "GlobalAveragePool");
}

TEST(the_bias_is_split_off_a_convolution) {
    const char *inputs = "f32[1,2,2] 1,2, 3,4; const f32[2,1,2] 1,10, 2,0; const f32[2] 100,200";
    assert_node_imports_as("Conv 11 group=2", inputs, "Conv.*AddBias");
    assert_node_gives("Conv 11 group=2", inputs, "f32[1,2,1] 121,206");
    assert_node_imports_as("ConvTranspose 11 group=2", inputs, "ConvTranspose.*AddBias");
    assert_node_gives("ConvTranspose 11 group=2", inputs, "f32[1,2,3] 101,112,120, 206,208,200");
}

TEST(what_a_strided_convolution_never_reads_has_no_gradient) {
    assert_node_gradient("Conv 11 strides=[2]", RAMP "; const f32[1,1,2] 1,10", "f32[1,1,2] 1,2",
                         "f32[1,1,5] 1,10,2,20,0");
}

TEST(the_size_of_a_transposed_convolution) {
    const char *inputs = "f32[1,1,2] 1,2; const f32[1,1,3] 1,10,100";
    assert_node_gives("ConvTranspose 11 strides=[2] output_padding=[1]", inputs, "f32[1,1,6] 1,10,102,20,200,0");
    assert_node_gives("ConvTranspose 11 strides=[2] auto_pad=SAME_UPPER", inputs, "f32[1,1,4] 1,10,102,20");
    assert_node_gives("ConvTranspose 11 strides=[2] output_shape=[4]", inputs, "f32[1,1,4] 10,102,20,200");
}

TEST(columns_add_up_where_blocks_overlap) {
    assert_node_gives("Col2Im 18 pads=[1,0]", "f32[1,2,2] 1,2, 10,20; const i64[1] 2; const i64[1] 2",
                      "f32[1,1,2] 12,20");
}

TEST(bad_windows_are_refused) {
    assert_node_refused("MaxPool 12", RAMP, "kernel_shape");
    assert_node_refused("MaxPool 12 kernel_shape=[2] strides=[0]", RAMP, "strides");
    assert_node_refused("MaxPool 12 kernel_shape=[2,2]", RAMP, "1 spatial axes");
    assert_node_refused("MaxPool 12 kernel_shape=[6]", RAMP, "does not fit");
    assert_node_refused("MaxPool 12 kernel_shape=[2] pads=[-1,0]", RAMP, "pads");
    assert_node_refused("MaxPool 12 kernel_shape=[2] dilations=[9223372036854775807]", RAMP, "dilations");
    assert_node_refused("Conv 11", RAMP "; f32[2,1,1]; f32[3]", "bias");
    assert_node_refused("Conv 11 kernel_shape=[2]", RAMP "; f32[2,1,1]", "kernel_shape");
}

TEST(unpooling_puts_a_pools_maxima_back_where_they_were) {
    assert_model_gives("opset 17 (x: f32[1,2,3]) -> (y) { p, i = MaxPool(x) kernel_shape=[2] strides=[2]; s = Shape(x);"
                       "y = MaxUnpool(p, i, s) kernel_shape=[2] strides=[2]; }",
                       "f32[1,2,3] {1, 2, 9, 4, 3, 9}", "f32[1,2,3] {0, 2, 0, 4, 0, 0}");
}

TEST(unpooling_counts_within_its_output_shape_wherever_the_indices_come_from) {
    assert_node_gives("MaxUnpool 11 kernel_shape=[2] strides=[2]", "f32[1,2,1] 2,4; i64[1,2,1] 1,3; i64[3] 1,2,3",
                      "f32[1,2,3] 0,2,0,4,0,0");
}
