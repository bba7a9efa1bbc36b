// Upsample, UpsampleBilinear2d and Resize. Most inputs are ramps, so that an output is its own source coordinate.
#include "tests/frontend/ops/nodes.h"

#define BILINEAR "poptorch.custom_ops::UpsampleBilinear2d 1"

TEST(every_version_of_upsample_finds_its_scales) {
    const char *doubled = "f32[1,1,1,4] 1,1,2,2";
    assert_node_gives("Upsample 1 height_scale=1.0 width_scale=2.0", "f32[1,1,1,2] 1,2", doubled);
    assert_node_gives("Upsample 7 scales=[1.,1.,1.,2.]", "f32[1,1,1,2] 1,2", doubled);
    assert_node_gives("Upsample 9", "f32[1,1,1,2] 1,2; const f16[4] 1,1,1,2", doubled);
    assert_node_gives("Upsample 9", "f32[1,1,1,2] 1,2; f32[4] 1,1,1,2", doubled);
    assert_node_gives("Resize 10", "f32[1,1,1,2] 1,2; const f32[4] 1,1,1,2", doubled);
}

TEST(sizes_and_sources_are_worked_out_in_float32) {
    assert_node_gives("Upsample 7 scales=[0.7]", "i16[10] 0,1,2,3,4,5,6,7,8,9", "i16[7] 0,1,2,4,5,7,8");
    assert_node_gives("Upsample 7 scales=[1.1]", "u8[11] 0,1,2,3,4,5,6,7,8,9,10", "u8[12] 0,0,1,2,3,4,5,6,7,8,9,10");
}

TEST(linear_upsample_reads_an_asymmetric_grid) {
    assert_node_gives("Upsample 7 mode=linear scales=[2.]", "f32[3] 0,1,2", "f32[6] 0,.5,1,1.5,2,2");
}

TEST(bilinear_grids) {
    assert_node_gives(BILINEAR, "f32[1,1,1,2] 0,1", "f32[1,1,2,4] 0,.25,.75,1, 0,.25,.75,1");
    // The step is (3 - 1) / (1.5 * 3 - 1), though there are only four columns.
    assert_node_gives(BILINEAR " scaling_factor=1.5 align_corners=1", "f32[1,1,1,3] 0,7,14", "f32[1,1,1,4] 0,4,8,12");
}

TEST(resizing_gradients_are_the_transposed_maps) {
    assert_node_gradient("Upsample 7 scales=[1.5]", "f32[3]", "f32[4] 1,2,4,8", "f32[3] 3,4,8");
    assert_node_gradient(BILINEAR, "f32[1,1,1,2]", "f32[1,1,2,4] 1,4,8,16, 0,0,0,0", "f32[1,1,1,2] 6,23");
}

TEST(resizing_shows_by_name_even_where_it_changes_nothing) {
    assert_node_imports_as("Upsample 7 scales=[1.,1.]", "f32[2,3]", "Upsample");
    assert_node_imports_as(BILINEAR " scaling_factor=1.0", "f32[1,1,2,3]", "UpsampleBilinear2d");
    assert_node_gives(BILINEAR " scaling_factor=1.0", "f32[2,1,1,2] 1,2,3,4", "f32[2,1,1,2] 1,2,3,4");
}

TEST(a_given_scale_sets_the_grid) {
    assert_node_gives("Resize 13 mode=linear", "f32[5] 0,1,2,3,4; none; const f32[1] .5", "f32[2] .5,2.5");
    assert_node_gives("Resize 13 mode=linear", "f32[5] 0,1,2,3,4; none; none; const i64[1] 2", "f32[2] .75,3.25");
}

TEST(aligned_corners_follow_the_fractional_length_from_opset_19) {
    const char *inputs = "f32[3] 0,7,14; none; const f32[1] 1.5";
    assert_node_gives("Resize 18 mode=linear coordinate_transformation_mode=align_corners", inputs,
                      "f32[4] 0,4.6666667,9.3333333,14");
    assert_node_gives("Resize 19 mode=linear coordinate_transformation_mode=align_corners", inputs, "f32[4] 0,4,8,12");
}

TEST(nearest_modes_differ_at_halves) {
    const char *inputs = "i32[4] 0,1,2,3; none; none; const i64[1] 2";
    assert_node_gives("Resize 13", inputs, "i32[2] 0,2");
    assert_node_gives("Resize 13 nearest_mode=round_prefer_ceil", inputs, "i32[2] 1,3");
}

TEST(antialiasing_widens_the_filter) {
    // Weights 1, 3, 3, 1 over 8, with the edges repeated.
    assert_node_gives("Resize 18 mode=linear antialias=1", "f32[4] 0,8,0,16; none; const f32[1] .5", "f32[2] 3,9");
}

TEST(cubic_overshoot_saturates_in_integers) {
    // Halfway between samples the weights are -3, 19, 19, -3 over 32.
    assert_node_gives("Resize 13 mode=cubic coordinate_transformation_mode=asymmetric",
                      "u8[3] 0,250,250; none; const f32[1] 2", "u8[6] 0,125,250,255,250,250");
}

TEST(a_crop_beyond_the_edge_is_filled) {
    assert_node_gives("Resize 13 mode=linear coordinate_transformation_mode=tf_crop_and_resize extrapolation_value=9.0",
                      "f32[3] 0,1,2; const f32[2] .25,1.25; none; const i64[1] 3", "f32[3] .5,1.5,9");
}

TEST(bad_scales_are_refused) {
    assert_node_refused("Upsample 7 scales=[2.]", "f32[2,2]", "scales has 1 entries");
    assert_node_refused("Upsample 9", "f32[2]; const f32[1] nan", "positive");
    assert_node_refused("Upsample 7 scales=[1.e30]", "f32[2]", "too large");
    assert_node_refused("Upsample 7 scales=[1.e9]", "f32[2]", "too large");
    assert_node_refused("Upsample 7 scales=[2.] mode=sinc", "f32[2]", "sinc");
    assert_node_refused("Resize 13", "f32[2]", "scales and sizes");
    assert_node_refused("Resize 13", "f32[0]; none; none; const i64[1] 2", "empty");
}

// The sources are at 1.67 and 3.33.
TEST(the_first_resize_rounds_up_on_an_axis_that_shrinks) {
    assert_node_gives("Resize 10", "f32[1,6] 1,2,3,4,5,6; const f32[2] 2,0.6", "f32[2,3] 1,3,5,1,3,5");
}
