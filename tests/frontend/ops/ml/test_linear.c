// Linear models and SVMs.
#include "tests/frontend/ops/nodes.h"

#define LINEAR "ai.onnx.ml::LinearRegressor 1 targets=2 coefficients=[1.,2.,3.,4.] intercepts=[10.,20.]"

TEST(coefficients_are_listed_target_by_target) {
    assert_node_gives(LINEAR, "i64[2] 1,-1", "f32[1,2] 9,19");
    assert_node_gradient(LINEAR, "f32[1,2] 1,-1", "f32[1,2] 1,10", "f32[1,2] 31,42");
    assert_node_refused(LINEAR, "f32[1,3]", "coefficients");
}

TEST(two_classes_may_share_a_row) {
    assert_node_gives("ai.onnx.ml::LinearClassifier 1 coefficients=[1.] intercepts=[0.] classlabels_strings={no,yes} "
                      "post_transform=LOGISTIC",
                      "f32[2,1] 0,0.25", "string[2] no,yes; f32[2,2] 0.5,0.5,0.4378235,0.5621765");
}

#define SVR "ai.onnx.ml::SVMRegressor 1 n_supports=2 coefficients=[1.,-2.] rho=[0.5] "

TEST(each_kernel_has_its_formula) {
#define SMALL SVR "support_vectors=[1.,2.] kernel_params=[0.5,1.,3.] kernel_type="
    assert_node_gives(SMALL "LINEAR", "f32[1,1] 2", "f32[1,1] -5.5");
    assert_node_gives(SMALL "POLY", "f32[1,1] 2", "f32[1,1] -45.5");
    assert_node_gives(SMALL "SIGMOID", "f32[1,1] 2", "f32[1,1] -0.5260819");
    assert_node_gives(SMALL "RBF", "f32[1,1] 2", "f32[1,1] -0.8934693");
    assert_node_gives(SMALL "RBF one_class=1", "f32[2,1] 2,9", "f32[2,1] -1,1");
    assert_node_gradient(SMALL "RBF", "f32[1,1] 2", "f32[1,1] 1", "f32[1,1] -0.6065307");
}

TEST(distances_keep_their_digits_far_from_the_origin) {
#define RADIAL SVR "kernel_params=[0.5,0.,0.] kernel_type=RBF "
    assert_node_gives(RADIAL "support_vectors=[10001.,10002.]", "f32[1,1] 10002", "f32[1,1] -0.8934693");
    assert_node_gives(RADIAL "support_vectors=[-10001.,10002.]", "f32[1,1] 10003", "f32[1,1] -0.7130613");
}

// With x = 1 the pairs (a, b), (a, c) and (b, c) decide 1 + 2 x 2, 4 + 3 x 3 - 20 and 5 x 2 + 6 x 3: a tie.
#define SVC                                                                                                         \
    "ai.onnx.ml::SVMClassifier 1 classlabels_strings={a,b,c} vectors_per_class=[1,1,1] support_vectors=[1.,2.,3.] " \
    "coefficients=[1.,2.,3.,4.,5.,6.] rho=[0.,-20.,0.]"

TEST(pairs_vote_and_the_first_of_equals_wins) {
    assert_node_gives(SVC, "f32[2,1] 1,-1", "string[2] a,c; f32[2,3] 5,-7,28,-5,-33,-28");
}

// The pairs' chances are those of p = (0.5, 0.3, 0.2). The iteration stops near there, at ONNX Runtime's numbers.
TEST(probabilities_couple_the_pairs) {
    assert_node_gives(SVC " prob_a=[0.,0.,0.] prob_b=[-0.5108256,-0.9162907,-0.4054651]", "f32[1,1] -1",
                      "string[1] c; f32[1,3] 0.5009006,0.2991209,0.1999785");
}
