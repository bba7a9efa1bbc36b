// The values are those of C's maths library.
#include "tests/frontend/ops/graphcore/examples.h"

#define X "f32[3] -1,0.5,2"

TEST_EXAMPLES(
    graphcore_elementwise_ops, {GC("Gelu"), X, "f32[3] -0.15880801,0.34571401,1.9545977", ""},
    {GC("GeluErf"), X, "f32[3] -0.15865525,0.34573123,1.9544997", ""},
    {GC("Swish"), X, "f32[3] -0.26894142,0.31122967,1.7615942", ""},
    {GC("Expm1"), X, "f32[3] -0.63212056,0.64872127,6.3890561", ""},
    {GC("Log1p"), "f32[3] -0.5,0.5,2", "f32[3] -0.69314718,0.40546511,1.0986123", "-i x0=-0.5,0.5,2"},
    {GC("Round"), "f32[6] 0.5,1.5,-2.5,0.49999997,2.6,8388609", "f32[6] 1,2,-3,0,3,8388609"},
    {GC("NearbyInt"), "f16[4] 0.5,1.5,-2.5,2.6", "f16[4] 0,2,-2,3"},
    {GC("Fmod"), "f32[2] -7,7; f32[2] 3,-3", "f32[2] -1,1", "-i x0=-7,7 -i x1=3,-3"},
    {GC("Remainder"), "f32[2] -7,7; f32[2] 3,-3", "f32[2] 2,-2", "-i x0=-7,7 -i x1=3,-3"},
    {GC("Remainder"), "i32[2] -7,7; i32[] 3", "i32[2] 2,1"},
    {GC("Atan2"), "f32[10] 1,1,-1,-2,3,0,0,-0.0,inf,-3; f32[10] 2,-2,-3,-1,0,0,-1,-1,-inf,1",
     "f32[10] 0.46364761,2.677945,-2.8198421,-2.0344439,1.5707963,0,3.1415927,-3.1415927,2.3561945,-1.2490458", ""},
    {GC("Scale") " scale=3.", X, "f32[3] -3,1.5,6", ""},
    {GC("ScaledAdd") " scale0=2. scale1=-1.", X "; f32[3] 1,2,3", "f32[3] -3,-1,1", ""},
    {GC("ScaledAdd") " scale0=2. scale1=-1.", X "; f32[3] 1,2,3; f32[] 4; f32[1] 10", "f32[3] 6,22,38", ""},
    {GC("IncrementMod") " increment=2. modulus=5.", "u32[3] 0,3,4", "u32[3] 2,0,1"},
    {GC("IncrementMod") " increment=2. modulus=3.", X, "f32[3] 1,2.5,1", "-i x0=-1,0.5,2"},
    {GC("NormalizeImage") " scale=0.5", "u8[1,2,3] 2,4,6,8,10,254; f16[3] 1,2,3; f16[3] 1,2,4",
     "f16[1,2,4] 0,0,0,0,3,6,496,0"},
    {GC("NormalizeImage") " scale=2.", "f32[1,3] 1,2,3; f32[3] 1,1,1; f32[3] 1,2,4", "f32[1,4] 1,6,20,0", ""},
    {GC("BitwiseNot"), "i32[2] 0,5", "i32[2] -1,-6"}, {GC("BitwiseAnd"), "i32[2] 12,-1; i32[] 10", "i32[2] 8,10"},
    {GC("BitwiseOr"), "i32[2] 12,-1; i32[] 10", "i32[2] 14,-1"},
    {GC("BitwiseXor"), "i32[2] 12,-1; i32[] 10", "i32[2] 6,-11"},
    {GC("BitwiseXnor"), "i32[2] 12,-1; i32[] 10", "i32[2] -7,10"})

// By y, it is x / (x^2 + y^2).
TEST(atan2_has_a_gradient_on_both_axes) {
    assert_node_gradient(GC("Atan2"), "f32[3] 2,0,3; f32[3] 0,-4,4", "f32[3] 1,1,1", "f32[3] 0,-0.25,0.16");
}

TEST(rounding_has_no_slope_even_at_halves) {
    assert_node_gradient(GC("Round"), "f32[2] 0.5,1.2", "f32[2] 1,1", "f32[2] 0,0");
}

TEST(integers_are_not_scaled_by_fractions) {
    assert_node_refused(GC("Scale") " scale=0.5", "i32[1] 4", "scale is 0.5, but the input holds integers");
}
