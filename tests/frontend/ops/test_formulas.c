// Losses, optimisers, determinants and ONNX Runtime's fusions, on numbers that can be worked out by hand.
#include "tests/frontend/ops/nodes.h"

TEST(a_mean_loss_divides_by_the_weights_of_the_labels_that_count) {
    const char *inputs = "f32[3,2] -1,-2,-3,-4,-5,-6; i64[3] 0,-100,1; f32[2] 1,3";
    assert_node_gives("NegativeLogLikelihoodLoss 13 ignore_index=-100", inputs, "f32[] 4.75");
    assert_node_gives("NegativeLogLikelihoodLoss 13 ignore_index=-100 reduction=none", inputs, "f32[3] 1,0,18");
    assert_node_refused("NegativeLogLikelihoodLoss 13", "f32[1,2]; i64[1] -1", "range");
}

TEST(the_gradient_of_cross_entropy_is_the_softmax_less_the_label) {
    assert_node_gradient("SoftmaxCrossEntropyLoss 13", "f32[1,4]; i64[1] 2", "f32[] 1",
                         "f32[1,4] 0.25,0.25,-0.75,0.25");
}

TEST(optimisers_follow_their_formulas) {
    // Corrected for its bias, Adam's first step has the size of the rate.
    assert_node_gives("ai.onnx.preview.training::Adam 1 alpha=0.5 beta=0.75 epsilon=0.",
                      "f32[] 0.25; i64[] 1; f32[2] 1,1; f32[2] 8,-2; f32[2]; f32[2]",
                      "f32[2] 0.75,1.25; f32[2] 4,-1; f32[2] 16,1");
    assert_node_gives("ai.onnx.preview.training::Momentum 1 alpha=0.5 beta=0.25 mode=nesterov",
                      "f32[] 1; i64[] 1; f32[] 10; f32[] 4; f32[] 2", "f32[] 5; f32[] 2");
    assert_node_gives("ai.onnx.preview.training::Adagrad 1 decay_factor=1. epsilon=0.",
                      "f32[] 10; i64[] 1; f32[] 0; f32[] 3; f32[] 16", "f32[] -3; f32[] 25");
    assert_node_refused("ai.onnx.preview.training::Adam 1", "f32[]; i64[]; f32[]; f32[]", "each weight needs");
}

TEST(determinants_pivot_and_allow_singular_matrices) {
    assert_node_gives("Det 11", "f32[2,3,3] 0,2,0,0,0,3,4,0,0,0,1,2,0,3,4,0,5,6", "f32[2] 24,0");
    assert_node_gives("Det 11", "f32[0,0]", "f32[] 1");
    assert_node_gradient("Det 11", "f32[2,2] 1,2,4,3", "f32[] 1", "f32[2,2] 3,-4,-2,1");
}

TEST(a_skip_normalisation_adds_before_it_normalises) {
    assert_node_gives("com.microsoft::SkipLayerNormalization 1",
                      "f32[1,1,2] 1,2; f32[1,1,2] 0,3; f32[2] 2,3; f32[2] 10,20", "f32[1,1,2] 8,23");
    assert_node_gives("com.microsoft::SkipSimplifiedLayerNormalization 1",
                      "f32[1,2] 0,3; f32[1,2] 0,3; f32[2] 5,5; f32[2] 1,1", "f32[1,2] 1,7");
}

TEST(fused_products_apply_their_transposes_and_activations) {
    assert_node_gives("com.microsoft::FusedMatMul 1 transA=1 alpha=0.5", "f32[2,1] 2,4; f32[2,1] 1,10", "f32[1,1] 21");
    const char *inputs = "f32[1,1,3] -1,1,9; f32[1,1,1] 2; f32[1] 1; f32[1,1,3] 0,1,0";
    assert_node_gives("com.microsoft::FusedConv 1 activation=Clip activation_params=[0.,6.]", inputs,
                      "f32[1,1,3] 0,4,6");
    assert_node_refused("com.microsoft::FusedConv 1 activation=LeakyRelu", inputs, "activation_params");
}
