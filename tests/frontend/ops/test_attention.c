// Attention in its several forms, and rotary embedding. With a query of zeros every visible key weighs the same, so
// an output is the mean of the values that the mask lets through.
#include "tests/frontend/ops/nodes.h"

#define VALUES "f32[1,1,3,1] 3,6,12"
#define TWO_QUERIES "f32[1,1,2,1]; f32[1,1,3,1]; " VALUES

TEST(scores_are_scaled_by_the_root_of_the_head_size) {
    // The scores are 0 and 2 log(3) / sqrt(4), so the weights are 1/4 and 3/4.
    assert_node_gives("Attention 23",
                      "f32[1,1,1,4] 1,1,0,0; f32[1,1,2,4] 0,0,5,5,1.0986123,1.0986123,0,0; f32[1,1,2,1] 4,8",
                      "f32[1,1,1,1] 7");
}

TEST(neighbouring_heads_share_a_key) {
    assert_node_gives("Attention 23 q_num_heads=4 kv_num_heads=2", "f32[1,1,4]; f32[1,2,2]; f32[1,2,2] 1,10,3,30",
                      "f32[1,1,4] 2,2,20,20");
    assert_node_refused("Attention 23", "f32[1,3,1,1]; f32[1,2,1,1]; f32[1,2,1,1]", "multiple");
}

TEST(a_causal_mask_starts_after_the_past_or_ends_with_the_valid_keys) {
    assert_node_gives("Attention 23 is_causal=1", TWO_QUERIES, "f32[1,1,2,1] 3,4.5");
    assert_node_gives("Attention 23 is_causal=1",
                      "f32[1,1,2,1]; f32[1,1,2,1]; f32[1,1,2,1] 6,12; none; f32[1,1,1,1]; f32[1,1,1,1] 3",
                      "f32[1,1,2,1] 4.5,7; f32[1,1,3,1]; " VALUES);
    assert_node_gives("Attention 24 is_causal=1", TWO_QUERIES "; none; none; none; i64[1] 3", "f32[1,1,2,1] 4.5,7");
    assert_node_gives("Attention 25 left_window_size=0 right_window_size=1", TWO_QUERIES, "f32[1,1,2,1] 4.5,9");
}

TEST(a_query_that_sees_no_key_gives_zeros_and_has_a_finite_gradient) {
    assert_node_gives("Attention 23", TWO_QUERIES "; bool[2,3] 0,0,0,1,0,1", "f32[1,1,2,1] 0,7.5");
    assert_node_gradient("Attention 23", TWO_QUERIES "; bool[2,3] 0,0,0,1,0,1", "f32[1,1,2,1] 1,1", "f32[1,1,2,1] 0,0");
}

TEST(keys_beyond_a_short_mask_are_blocked) {
    assert_node_gives("Attention 24", TWO_QUERIES "; f32[2,2]", "f32[1,1,2,1] 4.5,4.5");
    assert_node_gives("Attention 23", TWO_QUERIES "; f32[2,1]", "f32[1,1,2,1] 7,7");
}

TEST(padding_is_given_as_lengths_or_as_flags) {
    const char *node = "com.microsoft::MultiHeadAttention 1 num_heads=1";
    assert_node_gives(node, "f32[1,1,1]; f32[1,3,1]; f32[1,3,1] 3,6,12; none; i32[1] 2", "f32[1,1,1] 4.5");
    assert_node_gives(node, "f32[1,1,1]; f32[1,3,1]; f32[1,3,1] 3,6,12; none; i32[1,3] 0,1,1", "f32[1,1,1] 9");
    assert_node_gives("com.microsoft::Attention 1 num_heads=1", "f32[1,3,1] 3,6,12; f32[1,3] 0,0,1; none; i32[2] 3,1",
                      "f32[1,3,1] 9,9,9");
}

TEST(each_example_appends_to_its_own_end_of_the_cache) {
    const char *node = "com.microsoft::GroupQueryAttention 1 num_heads=1 kv_num_heads=1";
#define STEP "f32[2,1,1]; f32[2,1,1]; f32[2,1,1] 9,12; f32[2,1,2,1]; f32[2,1,2,1] 1,99,3,6; "
    assert_node_gives(node, STEP "i32[2] 1,2; i32[] 3", "f32[2,1,1] 5,7; f32[2,1,3,1]; f32[2,1,3,1] 1,9,0,3,6,12");
    assert_node_refused(node, STEP "i32[2] 1,3; i32[] 3", "range");
    assert_node_refused(node, STEP "i32[2] 1,2; i32[] 2000000000", "total_sequence_length");
}

TEST(a_layer_without_new_keys_attends_to_the_cache_alone) {
    assert_node_gives("com.microsoft::GroupQueryAttention 1 num_heads=1 kv_num_heads=1",
                      "f32[1,1,1]; f32[1,0,1]; f32[1,0,1]; f32[1,1,2,1]; f32[1,1,2,1] 3,7; i32[1] 1; i32[] 2",
                      "f32[1,1,1] 5");
}

TEST(a_quarter_turn_moves_each_feature_to_its_partner) {
#define QUARTER_TURN "f32[1,1,1,4] 1,2,3,4; f32[2,2] 1,1,0,0; f32[2,2] 0,0,1,1; "
    assert_node_gives("RotaryEmbedding 23", QUARTER_TURN "i64[1,1] 1", "f32[1,1,1,4] -3,-4,1,2");
    assert_node_gives("RotaryEmbedding 23 interleaved=1", QUARTER_TURN "i64[1,1] 1", "f32[1,1,1,4] -2,1,-4,3");
    assert_node_refused("RotaryEmbedding 23", QUARTER_TURN "i64[1,1] 2", "range");
}

TEST(the_delta_rule_overwrites_where_the_linear_rule_adds) {
#define SAME_KEY "f32[1,2,1] 1,1; f32[1,2,1] 1,1; f32[1,2,1] 2,5"
    assert_node_gives("LinearAttention 27 q_num_heads=1 kv_num_heads=1 update_rule=linear", SAME_KEY, "f32[1,2,1] 2,7");
    assert_node_gives("LinearAttention 27 q_num_heads=1 kv_num_heads=1 update_rule=delta",
                      SAME_KEY "; none; none; f32[1,2,1] 1,1", "f32[1,2,1] 2,5; f32[1,1,1,1] 5");
}

TEST(a_causal_convolution_carries_its_last_inputs) {
    assert_node_gives("CausalConvWithState 27", "f32[1,1,1] 3; f32[1,1,3] 100,10,1; none; f32[1,1,2] 1,2",
                      "f32[1,1,1] 123; f32[1,1,2] 2,3");
}
