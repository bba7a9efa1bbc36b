// Quantisation and integer products, against results worked out from the specification's formulas.
#include "tests/frontend/ops/nodes.h"

TEST(quantising_rounds_to_even_before_the_zero_point_and_saturates) {
    assert_node_gives("QuantizeLinear 13", "f32[5] 1,3,-1,1000,-1000; f32[] 2; u8[] 1", "u8[5] 1,3,1,255,0");
    assert_node_gives("QuantizeLinear 21 output_dtype=22", "f32[3] 9,-9,2; f32[] 1", "i4[3] 7,-8,2");
}

TEST(parameters_may_run_along_an_axis_or_over_blocks) {
    assert_node_gives("DequantizeLinear 13 axis=0", "i8[2,2] 1,2,3,4; f32[2] 1,10; i8[2] 0,1", "f32[2,2] 1,2,20,30");
    assert_node_gives("DequantizeLinear 21 axis=0 block_size=2", "i8[3] 1,2,3; f32[2] 1,10", "f32[3] 1,2,30");
    assert_node_refused("DequantizeLinear 13 axis=0", "i8[3]; f32[2]", "scale");
    assert_node_refused("DequantizeLinear 21 axis=0 block_size=9223372036854775807", "i8[3]; f32[2]", "scale");
}

TEST(a_dynamic_range_always_holds_zero) {
    assert_node_gives("DynamicQuantizeLinear 11", "f32[2] 102,510", "u8[2] 51,255; f32[] 2; u8[] 0");
    assert_node_gives("DynamicQuantizeLinear 11", "f32[2] -10,245", "u8[2] 0,255; f32[] 1; u8[] 10");
    assert_node_gives("DynamicQuantizeLinear 11", "f32[2]", "u8[2]; f32[] 1; u8[] 0");
}

TEST(integer_products_do_not_saturate) {
    assert_node_gives("MatMulInteger 10", "u8[1,2] 255,255; const i8[2,1] -128,-128; none; const i8[] 127",
                      "i32[1,1] -130050");
}

TEST(a_vector_of_zero_points_follows_rows_on_the_left_and_columns_on_the_right) {
    assert_node_gives("MatMulInteger 10", "u8[2,1] 5,5; u8[1,2] 10,10; u8[2] 1,2; u8[2] 0,9", "i32[2,2] 40,4,30,3");
}

TEST(padding_is_a_real_zero) {
    assert_node_gives("ConvInteger 10 pads=[1,0]", "u8[1,1,2] 11,12; u8[1,1,2] 1,1; u8[] 10", "i32[1,1,2] 1,3");
    assert_node_gives(
        "QLinearConv 10 pads=[1,0]",
        "u8[1,1,2] 11,12; f32[] 2; u8[] 10; i8[2,1,2] 1,1,1,1; f32[2] 1,3; i8[2]; f32[] 2; u8[] 100; i32[2] 0,5",
        "u8[1,2,2] 101,103,118,124");
}

TEST(packed_weights_have_their_first_number_in_the_low_bits) {
    // 0x9A and 0x07 hold 10, 9, 7 and 0, which count from 8 unless there is a zero point.
    const char *node = "com.microsoft::MatMulNBits 1 K=3 N=1 bits=4 block_size=2";
#define PACKED "f32[1,3] 100,10,1; const u8[1,2,1] 154,7; const f32[2] 1,2"
    assert_node_gives(node, PACKED, "f32[1,1] 208");
    assert_node_gives(node, PACKED "; const u8[1] 25", "f32[1,1] 112");
    assert_node_refused(node, "f32[1,3]; u8[1,2,0]; f32[2]", "does not hold");
    assert_node_gives(node, PACKED "; none; const i32[3] 1,0,0", "f32[1,1] 409");
    assert_node_gives(node, PACKED "; none; const i32[4] 1,0,0,1", "f32[1,1] 409");
}

TEST(scales_of_an_integer_product_broadcast_to_its_result) {
    const char *node = "com.microsoft::MatMulIntegerToFloat 1";
#define PRODUCT "u8[2,2] 1,2,3,4; u8[2,2] 1,0,0,1; "
    assert_node_gives(node, PRODUCT "f32[2] 1,10; f32[] 1", "f32[2,2] 1,20,3,40");
    assert_node_gives(node, PRODUCT "f32[2] 1,10; f32[2] 1,100", "f32[2,2] 1,2000,3,4000");
    assert_node_gives(node, PRODUCT "f32[2,1] 1,10; f32[2] 1,100", "f32[2,2] 1,200,30,4000");
    assert_node_gives(node, PRODUCT "f32[] 1; f32[2,1] 1,10", "f32[2,2] 1,2,30,40");
    assert_node_gives(node, PRODUCT "f32[2] 1,10; f32[] 1; u8[] 0; u8[2] 0,1", "f32[2,2] 1,-10,3,-30");
}

TEST(a_quantised_op_is_the_real_op_between_conversions) {
    assert_node_gives("com.microsoft::QLinearAdd 1",
                      "u8[2] 3,200; f32[] 2; u8[] 1; u8[] 4; f32[] 0.5; none; f32[] 1; u8[] 7", "u8[2] 13,255");
    assert_node_gives("com.microsoft::QLinearGlobalAveragePool 1 channels_last=1",
                      "u8[1,2,2] 1,10,3,30; f32[] 1; u8[] 0; f32[] 0.5; u8[] 1", "u8[1,1,2] 5,41");
}

TEST(each_group_of_an_integer_convolution_sums_its_own_channels) {
#define FOUR_CHANNELS "u8[1,4,3] 1,0,2,3,0,4,5,0,6,7,0,8; "
    assert_node_gives("ConvInteger 10 group=2 dilations=[2]", FOUR_CHANNELS "const i8[2,2,2] 1,10,100,0,-1,0,0,1",
                      "i32[1,2,1] 321,3");
    assert_node_gives("ConvInteger 10 group=4 dilations=[2]", FOUR_CHANNELS "const i8[4,1,2] 1,10,100,0,-1,0,0,1",
                      "i32[1,4,1] 21,300,-5,8");
}

// The codes are 3, 5, 11; 7, 0, 3. As FP4 those are 1, 0.5, -1; 0.25, 0, 1, and a block ends within the second row.
TEST(bitsandbytes_weights_are_looked_up_and_scaled_by_block) {
    const char *weights = "const u8[3] 53,183,3; const f32[2] 4,10";
    g_autofree char *row = g_strconcat("f32[1,3] 1,10,100; ", weights, NULL),
                    *pair = g_strconcat("f32[1,2] 1,10; ", weights, NULL);
    assert_node_gives("com.microsoft::MatMulBnb4 1 K=3 N=2 block_size=4 quant_type=0", row, "f32[1,2] -376,1001");
    assert_node_gives("com.microsoft::MatMulBnb4 1 K=3 N=2 block_size=4 quant_type=0 transB=0", pair,
                      "f32[1,3] 14,2,96");
    assert_node_refused("com.microsoft::MatMulBnb4 1 K=3 N=2 block_size=16 quant_type=1", row, "each block of 16");
}
