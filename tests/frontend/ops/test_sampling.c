// Ops that read an image at computed positions. On a ramp, linear interpolation gives the position itself.
#include "tests/frontend/ops/nodes.h"

#define ROW "f32[1,1,1,3] 10,20,30; "
#define RAMP "f32[1,1,4,4] 0,1,2,3,10,11,12,13,20,21,22,23,30,31,32,33; "

TEST(points_outside_read_zero_the_border_or_a_mirror_image) {
    const char *inputs = ROW "f32[1,1,3,2] 0.5,0,1.5,0,-3.5,0";
    assert_node_gives("GridSample 20 align_corners=1", inputs, "f32[1,1,1,3] 25,15,0");
    assert_node_gives("GridSample 20 align_corners=1 padding_mode=border", inputs, "f32[1,1,1,3] 25,30,10");
    assert_node_gives("GridSample 20 align_corners=1 padding_mode=reflection", inputs, "f32[1,1,1,3] 25,25,25");
    assert_node_gives("GridSample 20 mode=nearest", ROW "f32[1,1,2,2] 1e30,0,nan,0", "f32[1,1,1,2] 0,0");
}

TEST(a_sample_gives_its_gradient_back_to_its_taps) {
    assert_node_gradient("GridSample 20 align_corners=1", ROW "f32[1,1,1,2] 0.25,0", "f32[1,1,1,1] 4",
                         "f32[1,1,1,3] 0,3,1");
}

TEST(an_affine_grid_lists_x_before_y) {
    assert_node_gives("AffineGrid 20", "f32[1,2,3] 2,0,0,0,1,5; i64[4] 1,1,1,2", "f32[1,1,2,2] -1,5,1,5");
}

TEST(offsets_list_rows_before_columns) {
    assert_node_gives("DeformConv 19 strides=[4,4]", RAMP "f32[1,1,1,1] 2; f32[1,2,1,1] 1.5,0.25", "f32[1,1,1,1] 30.5");
}

TEST(regions_of_different_sizes_each_average_to_their_centre) {
    assert_node_gives("RoiAlign 16", RAMP "f32[2,4] 1,1,4,3,1,2,2,3; i64[2] 0,0", "f32[2,1,1,1] 17,21");
    assert_node_refused("RoiAlign 16", RAMP "f32[1,4] 0,0,1,1; i64[1] 1", "range");
    assert_node_refused("RoiAlign 16", RAMP "f32[1,4] 0,0,1e30,1e30; i64[1] 0", "limit");
}

TEST(a_bin_outside_the_image_pools_to_zero) {
    assert_node_gives("MaxRoiPool 1 pooled_shape=[1,2]", RAMP "f32[2,5] 0,0,0,2,1,0,3,2,6,2",
                      "f32[2,1,1,2] 11,12,23,0");
}
