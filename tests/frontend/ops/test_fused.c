// The ops that ONNX Runtime's optimiser writes.
#include "tests/frontend/ops/nodes.h"

#define GEMM "com.microsoft::FusedGemm 1 activation="
#define MINUS_ONE_AND_TWO "f32[1,1] 1; f32[1,2] -1,2"

TEST(a_fused_gemm_takes_any_activation) {
    assert_node_gives(GEMM "Selu", MINUS_ONE_AND_TWO, "f32[1,2] -1.1113307,2.101402");
    assert_node_gives(GEMM "Selu activation_alpha=2.0 activation_gamma=3.0", MINUS_ONE_AND_TWO,
                      "f32[1,2] -3.7927234,6");
    assert_node_gives(GEMM "Elu activation_alpha=2.0", MINUS_ONE_AND_TWO, "f32[1,2] -1.2642411,2");
    assert_node_gives(GEMM "ThresholdedRelu activation_alpha=1.5", MINUS_ONE_AND_TWO, "f32[1,2] 0,2");
    assert_node_gives(GEMM "Softsign", MINUS_ONE_AND_TWO, "f32[1,2] -.5,.6666667");
    assert_node_gives(GEMM "ParametricSoftplus activation_alpha=2.0 activation_beta=0.5", MINUS_ONE_AND_TWO,
                      "f32[1,2] .948154,2.6265234");
    assert_node_refused(GEMM "Unheard", MINUS_ONE_AND_TWO, "Unheard");
}

TEST(fusions_are_their_parts) {
    assert_node_gives("com.microsoft::FusedMatMulActivation 1 alpha=2.0 activation=Relu", MINUS_ONE_AND_TWO,
                      "f32[1,2] 0,4");
    assert_node_gives("com.microsoft::GemmFastGelu 1", MINUS_ONE_AND_TWO "; f32[2] 1,-1", "f32[1,2] 0,.841192");
    assert_node_gives("com.microsoft::BiasAdd 1", "f32[1,1,2] 1,2; f32[2] 10,20; f32[1,1,2] 100,200",
                      "f32[1,1,2] 111,222");
    assert_node_gives("com.microsoft::BiasSoftmax 1 is_inner_broadcast=0", "f32[1,2,2] 1,2,1,2; f32[2] 1,0",
                      "f32[1,2,2] .25,.25,.25,.25");
    assert_node_gives("com.microsoft::BiasSplitGelu 1", "f32[1,1,2] 1,0; f32[2] 1,1", "f32[1,1,1] 1.6826895");
    assert_node_gives("MemcpyToHost 13", "i32[1] 7", "i32[1] 7");
}

TEST(channels_may_come_last) {
    assert_node_gives("com.microsoft::NhwcMaxPool 1 kernel_shape=[2]", "u8[1,2,2] 1,8,3,4", "u8[1,1,2] 3,8");
    assert_node_gives("com.microsoft::NhwcConv 1", "f32[1,2,2] 1,2,3,4; f32[1,2,2] 1000,100,10,1", "f32[1,1,1] 1234");
    assert_node_gives("com.microsoft::QLinearConv 1 channels_last=1",
                      "u8[1,2,2] 1,2,3,4; f32[] 1; u8[] 0; u8[1,2,1] 10,1; f32[] 1; u8[] 0; f32[] 1; u8[] 0",
                      "u8[1,2,1] 12,34");
    assert_node_gives("com.microsoft::GroupNorm 1 groups=2 epsilon=0.0",
                      "f32[1,1,2,2] 1,8,3,4; f32[2] 1,2; f32[2] 0,10", "f32[1,1,2,2] -1,12,1,8");
}

// Two pixels of three channels: whatever the block's size, the second pixel starts one block on.
TEST(channels_may_come_in_blocks) {
    g_autoptr(Tensor) y = node_result("com.microsoft.nchwc::ReorderInput 1", "f32[1,3,1,2] 1,4,2,5,3,6", "host");
    int64_t block = y->type.dims[1];
    ck_assert(block == 8 || block == 16);
    for (int64_t i = 0; i < 2 * block; i++)
        ck_assert_int_eq((int64_t)tensor_double(y, i), i % block < 3 ? 1 + i % block + 3 * (i / block) : 0);
    assert_node_refused("com.microsoft.nchwc::ReorderOutput 1 channels=3", "f32[1,4,1,1]", "another processor");
}

// Weight i is i, and only the image's channel 1 is set, so output o is the weight that lies at [1, o] of its block.
TEST(blocked_weights_have_their_outputs_innermost) {
    g_autoptr(Tensor) pixel = node_result("com.microsoft.nchwc::ReorderInput 1", "f32[1,1,1,1]", "host");
    int block = (int)pixel->type.dims[1];
    g_autoptr(GString) inputs = g_string_new(NULL);
    g_string_printf(inputs, "f32[1,%d,1,1] 0", block);
    for (int i = 1; i < block; i++)
        g_string_append_printf(inputs, ",%d", i == 1);
    g_string_append_printf(inputs, "; const f32[%d,%d,1,1] 0", block, block);
    for (int i = 1; i < block * block; i++)
        g_string_append_printf(inputs, ",%d", i);
    g_autoptr(Tensor) y = node_result("com.microsoft.nchwc::Conv 1", inputs->str, "host");
    for (int o = 0; o < block; o++)
        ck_assert_double_eq(tensor_double(y, o), block + o);
}
