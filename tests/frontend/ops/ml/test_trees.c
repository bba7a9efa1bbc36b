#include "tests/frontend/ops/nodes.h"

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

// A node's tests, with the leaves 1 where it holds and 0 where it does not.
#define STUMP                                                                                                     \
    "ai.onnx.ml::TreeEnsembleRegressor 3 n_targets=1 nodes_treeids=[0,0,0] nodes_nodeids=[0,1,2] target_ids=[0] " \
    "target_treeids=[0] target_nodeids=[1] target_weights=[1.] "
#define LINKS "nodes_featureids=[0,0,0] nodes_truenodeids=[1,0,0] nodes_falsenodeids=[2,0,0] "

static const struct {
    const char *mode, *threshold, *results; // for -inf, -1, -0, 0, 1, inf
} comparisons[] = {
    {"LEQ", "0", "1,1,1,1,0,0"},    {"LT", "0", "1,1,0,0,0,0"},           {"GTE", "0", "0,0,1,1,1,1"},
    {"GT", "-0.0", "0,0,0,0,1,1"},  {"EQ", "0", "0,0,1,1,0,0"},           {"NEQ", "1", "1,1,1,1,0,1"},
    {"LEQ", "inf", "1,1,1,1,1,1"},  {"LT", "-inf", "0,0,0,0,0,0"},        {"GT", "1e300", "0,0,0,0,0,1"},
    {"LEQ", "nan", "0,0,0,0,0,0"},  {"NEQ", "nan", "1,1,1,1,1,1"},        {"LEQ", "0.999999999", "1,1,1,1,0,0"},
    {"GT", "1e-60", "0,0,0,0,1,1"}, {"EQ", "1.000000001", "0,0,0,0,0,0"}, {"LT", "1.000000001", "1,1,1,1,1,0"},
};

REPEATED_TEST(a_comparison_is_exact_and_sends_nan_where_it_is_told, G_N_ELEMENTS(comparisons)) {
    for (int variant = 0; variant < 4; variant++) {
        int missing = variant % 2, nan_passes = missing || g_str_equal(comparisons[_i].mode, "NEQ");
        g_autofree char *node = g_strdup_printf(
            STUMP LINKS "nodes_modes={BRANCH_%s,LEAF,LEAF} "
                        "nodes_values_as_tensor=<f64[3]%s,0,0> nodes_missing_value_tracks_true=[%d,0,0]",
            comparisons[_i].mode, comparisons[_i].threshold, missing);
        g_autofree char *x = g_strdup_printf("%s[8,1] -inf,-1,-0.0,0,1,inf,nan,-nan", variant < 2 ? "f32" : "f64");
        g_autofree char *y = g_strdup_printf("f32[8,1] %s,%d,%d", comparisons[_i].results, nan_passes, nan_passes);
        assert_node_gives(node, x, y);
    }
}

TEST(a_broken_tree_is_refused_by_name) {
#define BROKEN STUMP "nodes_modes={BRANCH_LEQ,LEAF,BRANCH_LEQ} nodes_values=[0.,0.,0.] nodes_truenodeids=[1,0,1] "
    assert_node_refused(BROKEN "nodes_featureids=[0,0,0] nodes_falsenodeids=[2,0,0]", "f32[1,1]",
                        "cycle: node 2 of tree 0 leads back to node 0");
    assert_node_refused(BROKEN "nodes_featureids=[0,0,0] nodes_falsenodeids=[2,0,7]", "f32[1,1]",
                        "node 2 of tree 0 has the child 7, which is missing");
    assert_node_refused(BROKEN "nodes_featureids=[0,0,3] nodes_falsenodeids=[2,0,1]", "f32[1,3]",
                        "node 2 of tree 0 reads feature 3, which is out of range");
    assert_node_refused(BROKEN "nodes_featureids=[-1,0,0] nodes_falsenodeids=[2,0,1]", "f32[1,3]", "feature -1");
    assert_node_refused(BROKEN "nodes_featureids=[0,0] nodes_falsenodeids=[2,0,1]", "f32[1,3]",
                        "nodes_featureids has 2");
}

// Tree 5 lists its root last and reads a far feature. Tree 2 is a lone leaf.
#define TWO_TREES                                                                                                 \
    "ai.onnx.ml::TreeEnsembleRegressor 1 n_targets=3 nodes_treeids=[5,2,5,5] nodes_nodeids=[9,0,4,7] "            \
    "nodes_modes={LEAF,LEAF,LEAF,BRANCH_LT} nodes_featureids=[0,0,0,5] nodes_values=[0.,0.,0.,1.] "               \
    "nodes_truenodeids=[0,0,0,4] nodes_falsenodeids=[0,0,0,9] target_treeids=[5,5,5,2] target_nodeids=[4,4,9,0] " \
    "target_ids=[0,1,0,0] target_weights=[2.,-3.,8.,4.] base_values=[0.,0.,1.] aggregate_function="
#define TWO_ROWS "i64[2,6] 9,9,9,9,9,0,0,0,0,0,0,1"

TEST(a_target_that_no_leaf_votes_for_has_only_its_base_value) {
    assert_node_gives(TWO_TREES "SUM", TWO_ROWS, "f32[2,3] 6,-3,1,12,0,1");
    assert_node_gives(TWO_TREES "AVERAGE", TWO_ROWS, "f32[2,3] 3,-1.5,1,6,0,1");
    assert_node_gives(TWO_TREES "MIN", TWO_ROWS, "f32[2,3] 2,-3,1,4,0,1");
    assert_node_gives(TWO_TREES "MAX", TWO_ROWS, "f32[2,3] 4,-3,1,8,0,1");
    assert_node_gives(TWO_TREES "SUM", "f32[0,6]", "f32[0,3]");
}

#define CLASSIFIER                                                                            \
    "ai.onnx.ml::TreeEnsembleClassifier 1 nodes_treeids=[0,0,0] nodes_nodeids=[0,1,2] " LINKS \
    "nodes_modes={BRANCH_LEQ,LEAF,LEAF} nodes_values=[0.,0.,0.] class_treeids=[0,0] class_nodeids=[1,2] "

TEST(one_score_serves_two_classes) {
#define BINARY CLASSIFIER "classlabels_int64s=[3,7] class_ids=[0,0] "
    assert_node_gives(BINARY "class_weights=[0.5,0.75]", "f32[2,1] 0,1", "i64[2] 3,7; f32[2,2] 0.5,0.5,0.25,0.75");
    assert_node_gives(BINARY "class_weights=[-1.,0.25]", "f32[2,1] 0,1", "i64[2] 3,7; f32[2,2] 1,-1,-0.25,0.25");
    assert_node_gives(BINARY "class_weights=[1.,1.25] base_values=[-1.] post_transform=LOGISTIC", "f32[2,1] 0,1",
                      "i64[2] 3,7; f32[2,2] 0.5,0.5,0.4378235,0.5621765");
}

TEST(the_first_of_equal_classes_wins) {
    assert_node_gives("ai.onnx.ml::TreeEnsembleClassifier 1 nodes_treeids=[0] nodes_nodeids=[0] nodes_featureids=[0] "
                      "nodes_modes={LEAF} nodes_values=[0.] nodes_truenodeids=[0] nodes_falsenodeids=[0] "
                      "class_treeids=[0,0] class_nodeids=[0,0] class_ids=[1,2] class_weights=[0.5,0.50000006] "
                      "classlabels_int64s=[4,5,6]",
                      "f32[1,1]", "i64[1] 5; f32[1,3] 0,0.5,0.50000006");
    assert_node_gives(CLASSIFIER
                      "classlabels_strings={a,b,c} class_ids=[2,2] class_weights=[1.,2.] base_values=[0.,1.,0.]",
                      "f32[2,1] 0,1", "string[2] b,c; f32[2,3] 0,1,1,0,1,2");
}
