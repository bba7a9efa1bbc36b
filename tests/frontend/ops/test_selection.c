// Ops whose results have sizes that depend on the data, ops on strings, and those of ai.onnx.ml.
#include "tests/frontend/ops/nodes.h"

TEST(nonzero_counts_nan_but_not_negative_zero) {
    assert_node_gives("NonZero 13", "f32[2,2] -0.0,nan,3,0", "i64[2,2] 0,1,1,0");
    assert_node_gives("NonZero 13", "f32[3]", "i64[1,0]");
}

TEST(a_condition_may_be_short_but_may_not_select_past_the_end) {
    assert_node_gives("Compress 11 axis=1", "f32[2,3] 1,2,3,4,5,6; bool[2] 0,1", "f32[2,1] 2,5");
    assert_node_refused("Compress 11", "f32[2]; bool[3] 0,0,1", "selects entry 2");
}

TEST(unique_gives_first_places_in_either_order) {
    assert_node_gives("Unique 11", "i32[4] 5,-1,5,2", "i32[3] -1,2,5; i64[3] 1,3,0; i64[4] 2,0,2,1; i64[3] 1,1,2");
    assert_node_gives("Unique 11 sorted=0", "i32[4] 5,-1,5,2",
                      "i32[3] 5,-1,2; i64[3] 0,1,3; i64[4] 0,1,0,2; i64[3] 2,1,1");
}

TEST(only_a_box_that_is_kept_suppresses_others) {
    // Each box overlaps the next by a third of their union.
#define CHAIN "f32[1,3,4] 0,0,1,2,0,1,1,3,0,2,1,4; f32[1,1,3] 3,2,1; i64[] 9223372036854775807; "
    assert_node_gives("NonMaxSuppression 11", CHAIN "f32[] 0.3", "i64[2,3] 0,0,0,0,0,2");
    assert_node_gives("NonMaxSuppression 11", CHAIN "f32[] 0.4; f32[] 1", "i64[2,3] 0,0,0,0,0,1");
}

TEST(splitting_keeps_empty_pieces_only_between_delimiters) {
    assert_node_gives("StringSplit 20 delimiter=-", "string[2] a--b,c", "string[2,3] a,,b,c,,; i64[2] 3,1");
    assert_node_gives("StringSplit 20 maxsplit=1", "string[1] a  b c", "string[1,2] a,b c; i64[1] 2");
}

TEST(stop_words_match_in_any_case) {
    assert_node_gives("StringNormalizer 10 stopwords={the} case_change_action=UPPER", "string[2] The,été",
                      "string[1] ÉTÉ");
}

TEST(ngrams_may_skip_tokens_but_a_single_token_counts_once) {
    assert_node_gives("TfIdfVectorizer 9 mode=TF min_gram_length=1 max_gram_length=2 max_skip_count=1 "
                      "pool_int64s=[7,7,8] ngram_counts=[0,1] ngram_indexes=[1,0]",
                      "i64[4] 7,7,8,8", "f32[2] 3,2");
}

TEST(the_last_of_repeated_keys_wins_and_nan_is_a_key) {
    assert_node_gives("ai.onnx.ml::LabelEncoder 4 keys_floats=[2.,nan,0.,2.,-7.] values_int64s=[1,2,3,4,5]",
                      "f32[6] 2,nan,-0.0,-7,1,-9", "i64[6] 4,2,3,5,-1,-1");
}

// The root sends x <= 1 to leaf 0, and the rest to a node that sends members of {2, 4} to leaf 1 and others to leaf 2.
#define TREE                                                                                                    \
    "ai.onnx.ml::TreeEnsemble 5 n_targets=1 tree_roots=[0] nodes_featureids=[0,0] nodes_modes=<u8[2]0,6> "      \
    "nodes_splits=<f32[2]1,0> membership_values=<f32[3]2,4,nan> nodes_truenodeids=[0,1] nodes_trueleafs=[1,1] " \
    "leaf_targetids=[0,0,0] leaf_weights=<f32[3]10,20,30> nodes_missing_value_tracks_true=[1,0] "

TEST(walks_of_different_depths_each_stop_at_their_leaf) {
    assert_node_gives(TREE "nodes_falsenodeids=[1,2] nodes_falseleafs=[0,1]", "f32[4,1] 1,4,3,nan",
                      "f32[4,1] 10,20,30,10");
    assert_node_refused(TREE "nodes_falsenodeids=[1,0] nodes_falseleafs=[0,0]", "f32[1,1]", "cycle");
    assert_node_refused(TREE "nodes_falsenodeids=[2,2] nodes_falseleafs=[0,1]", "f32[1,1]", "out of range");
}
