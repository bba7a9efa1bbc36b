// Ops that move elements without changing them: views, slices, pads, gathers and scatters, and the patterns.
#include "tests/frontend/ops/nodes.h"
#include "tests/support/sessions.h"

#define RAMP "i32[4] 0,1,2,3"

TEST(a_zero_in_a_shape_copies_unless_it_is_allowed) {
    assert_node_gives("Reshape 1 shape=[0,-1,1]", "f32[2,3]", "f32[2,3,1]");
    assert_node_gives("Reshape 14 allowzero=1", "f32[2,0]; const i64[2] 0,5", "f32[0,5]");
    assert_node_refused("Reshape 14", "f32[2,3]; const i64[2] -1,-1", "reshape");
}

TEST(axes_moved_from_attributes_to_inputs) {
    assert_node_gives("Unsqueeze 11 axes=[-1,0]", "f32[2]", "f32[1,2,1]");
    assert_node_gives("Unsqueeze 13", "f32[2]; i64[2] -1,0", "f32[1,2,1]");
    assert_node_gives("Squeeze 13", "f32[1,2,1]", "f32[2]");
    assert_node_refused("Squeeze 11 axes=[0,-3]", "f32[1,2,1]", "twice");
}

TEST(slices_clamp_even_the_largest_bounds) {
    assert_node_gives("Slice 1 starts=[-3] ends=[100]", RAMP, "i32[3] 1,2,3");
    assert_node_gives("Slice 13", RAMP "; i64[1] 9223372036854775807; i64[1] -9223372036854775808; none; i64[1] -2",
                      "i32[2] 3,1");
    assert_node_gives("Slice 13", RAMP "; i64[1] 2; i64[1] 0; none; i64[1] -9223372036854775808", "i32[1] 2");
    assert_node_gives("Slice 13", "i32[0]; i64[1] -1; i64[1] -9; none; i64[1] -1", "i32[0]");
}

TEST(the_last_part_of_a_split_may_be_smaller_from_opset_18) {
    assert_node_gives("Split 18 num_outputs=2", "i32[3] 1,2,3", "i32[2] 1,2; i32[1] 3");
    assert_node_refused("Split 13", RAMP "; const i64[1] 3", "adds up to 3");
}

TEST(borders_repeat_as_often_as_they_need) {
    assert_node_gives("Pad 19 mode=reflect", "i32[3] 0,1,2; const i64[2] 5,1", "i32[9] 1,0,1,2,1,0,1,2,1");
    assert_node_gives("Pad 19 mode=wrap", "i32[2] 0,1; const i64[2] 3,0", "i32[5] 1,0,1,0,1");
    assert_node_gives("Pad 19 mode=wrap", RAMP "; const i64[2] -2,3", "i32[5] 2,3,2,3,2");
    assert_node_gives("Pad 1 paddings=[1,-1] value=7.0", "f32[2] 1,2", "f32[2] 7,1");
    assert_node_gradient("Pad 2 mode=edge pads=[2,0]", "f32[2]", "f32[4] 1,2,4,8", "f32[2] 7,8");
    assert_node_refused("Pad 19 mode=edge", "f32[0]; const i64[2] 1,0", "no elements");
}

TEST(an_odd_element_is_cropped_or_added_at_the_end) {
    assert_node_gives("CenterCropPad 18", RAMP "; const i64[1] 1", "i32[1] 1");
    assert_node_gives("CenterCropPad 18", "i32[1] 5; const i64[1] 4", "i32[4] 0,5,0,0");
}

TEST(tiles) {
    assert_node_gives("Tile 1", "f32[2] 1,2; const f32[] 2; const f32[] 0", "f32[4] 1,2,1,2");
    assert_node_gives("Tile 13", "i32[1,1,1,1,1,2,1] 1,2; const i64[7] 2,1,1,1,1,2,2",
                      "i32[2,1,1,1,1,4,2] 1,1,2,2,1,1,2,2,1,1,2,2,1,1,2,2");
    assert_node_refused("Tile 13", "f32[2]; const i64[1] 9223372036854775807", "large|limit");
}

TEST(indices_from_data_are_checked) {
    assert_node_gives("Gather 13", RAMP "; i32[2] -1,0", "i32[2] 3,0");
    assert_node_refused("Gather 13", RAMP "; i32[2] 0,4", "index 4");
    // Flattened, this one would be in range.
    assert_node_refused("GatherND 13", "f32[2,2]; i64[1,2] 0,2", "index 2");
    assert_node_refused("TensorScatter 24 axis=1", "f32[1,3]; f32[1,2]; i64[1] 2", "index 3");
    assert_node_refused("ReverseSequence 10", "f32[2,1]; i64[1] 3", "index 3");
}

TEST(scatters_combine_repeated_indices) {
    assert_node_gives("ScatterND 18 reduction=add", RAMP "; i64[2,1] 1,-3; i32[2] 10,100", "i32[4] 0,111,2,3");
    assert_node_gives("ScatterElements 18 reduction=max", "i32[2,2]; i64[2,1] 1,1; i32[2,1] 7,5", "i32[2,2] 0,0,7,0");
}

TEST(a_circular_cache_wraps) {
    assert_node_gives("TensorScatter 24 axis=1 mode=circular", "f32[1,3]; f32[1,2] 1,2; i64[1] 2", "f32[1,3] 2,0,1");
}

TEST(ranges) {
    assert_node_gives("Range 11", "i64[] -9223372036854775807; i64[] 9223372036854775807; i64[] 9223372036854775807",
                      "i64[2] -9223372036854775807,0");
    assert_node_gives("Range 11", "f32[] 1; f32[] 0; f32[] 1", "f32[0]");
    assert_node_refused("Range 11", "i32[] 0; i32[] 1; i32[] 0", "delta");
    assert_node_refused("Range 11", "f32[] 0; f32[] inf; f32[] 1", "too large");
}

TEST(negative_classes_count_from_the_end_from_opset_11) {
    assert_node_gives("OneHot 9", "i64[2] -1,0; const i64[] 2; f32[2] 3,7", "f32[2,2] 3,3,7,3");
    assert_node_gives("OneHot 11", "i64[2] -1,2; const i64[] 2; f32[2] 3,7", "f32[2,2] 3,7,3,3");
}

TEST(a_triangle_hides_what_is_not_finite) {
    assert_node_gives("Trilu 14 upper=0", "f32[2,2] nan,inf,3,4; i64[] -1", "f32[2,2] 0,0,3,0");
}

TEST(expanded_element_indices_move_whole_rows) {
    assert_model_gives("opset 17 (x: i32[2,2,2], i: i64[2,1,1]) -> (g, s) { d = i64[3] {2, 1, 2}; e = Expand(i, d);"
                       "g = GatherElements(x, e) axis=1; s = ScatterElements(x, e, g) axis=1 reduction=\"add\"; }",
                       "i32[2,2,2] {1, 2, 3, 4, 5, 6, 7, 8}; i64[2,1,1] {-1, 0}",
                       "i32[2,1,2] {3, 4, 5, 6}; i32[2,2,2] {1, 2, 6, 8, 10, 12, 7, 8}");
}
