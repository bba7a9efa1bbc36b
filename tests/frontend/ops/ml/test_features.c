// The ops of ai.onnx.ml that prepare features, and the experimental ops that come with them from Core ML.
#include "tests/frontend/ops/nodes.h"

TEST(the_last_of_repeated_keys_wins_and_nan_is_a_key) {
    assert_node_gives("ai.onnx.ml::LabelEncoder 4 keys_floats=[2.,nan,0.,2.,-7.] values_int64s=[1,2,3,4,5]",
                      "f32[6] 2,nan,-0.0,-7,1,-9", "i64[6] 4,2,3,5,-1,-1");
}

TEST(many_keys_are_searched) {
    assert_node_gives("ai.onnx.ml::LabelEncoder 4 keys_int64s=[9,8,7,6,5,4,3,2,1,0,20,30,40,50,60,70,7,-5] "
                      "values_int64s=[0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17]",
                      "i64[7] 7,-5,70,0,71,-6,25", "i64[7] 16,17,15,9,-1,-1,-1");
}

TEST(categories_map_either_way) {
#define MAPPER "ai.onnx.ml::CategoryMapper 1 cats_strings={a,b} cats_int64s=[5,-2] default_string=other"
    assert_node_gives(MAPPER, "string[3] b,c,a", "i64[3] -2,-1,5");
    assert_node_gives(MAPPER, "i64[2] 5,0", "string[2] a,other");
}

TEST(an_unknown_category_is_zeros_or_an_error) {
    assert_node_gives("ai.onnx.ml::OneHotEncoder 1 cats_int64s=[1,0]", "f32[4] 1.7,-0.5,nan,2",
                      "f32[4,2] 1,0,0,1,0,0,0,0");
    assert_node_gives("ai.onnx.ml::OneHotEncoder 1 cats_strings={a,b} zeros=0", "string[1,1] b", "f32[1,1,2] 0,1");
    assert_node_refused("ai.onnx.ml::OneHotEncoder 1 cats_strings={a,b} zeros=0", "string[1] c", "out of range");
    assert_node_refused("ai.onnx.ml::OneHotEncoder 1 cats_strings={a,b}", "i64[1]", "needs the attribute cats_int64s");
}

TEST(settings_are_one_for_all_or_one_for_each_feature) {
    assert_node_gives("ai.onnx.ml::Scaler 1 offset=[1.] scale=[2.,3.]", "i64[2,2] 1,2,3,4", "f32[2,2] 0,3,4,9");
    assert_node_refused("ai.onnx.ml::Scaler 1 offset=[1.,2.,3.] scale=[2.]", "f32[2,2]", "offset has 3 entries");
    assert_node_gives("ai.onnx.ml::Imputer 1 imputed_value_floats=[7.,8.] replaced_value_float=-1.",
                      "f32[2,2] -1,0,nan,-1", "f32[2,2] 7,0,nan,8");
    assert_node_gives("ai.onnx.ml::Imputer 1 imputed_value_int64s=[7] replaced_value_int64=-1", "i64[2] -1,0",
                      "i64[2] 7,0");
}

TEST(the_max_norm_keeps_its_sign) {
    assert_node_gives("ai.onnx.ml::Normalizer 1 norm=MAX", "f32[3,2] -4,2,-1,-2,0,0", "f32[3,2] -2,1,1,2,0,0");
    assert_node_gives("ai.onnx.ml::Normalizer 1 norm=L1", "f64[2] -3,1", "f32[2] -0.75,0.25");
    assert_node_gives("ai.onnx.ml::Normalizer 1 norm=L2", "i32[1,2] -3,4", "f32[1,2] -0.6,0.8");
}

TEST(each_input_is_fitted_to_its_width) {
    assert_node_gives("ai.onnx.ml::FeatureVectorizer 1 inputdimensions=[1,2]", "f32[2,2] 1,2,3,4; i64[2,1] 5,6",
                      "f32[2,3] 1,5,0,3,6,0");
}

TEST(experimental_ops_keep_their_old_meanings) {
#define IMAGE "f32[1,1,3,3] 1,2,3,4,5,6,7,8,9"
    assert_node_gives("Crop 1 border=[1,2,0,0]", IMAGE, "f32[1,1,1,2] 8,9");
    assert_node_gives("Crop 1 border=[1,0,0,0] scale=[2,1]", IMAGE, "f32[1,1,2,1] 2,5");
    assert_node_refused("Crop 1 border=[2,0,2,0]", IMAGE, "within the image");
    assert_node_gives("ImageScaler 1 scale=2. bias=[1.,-1.]", "f32[1,2,1,1] 3,4", "f32[1,2,1,1] 7,7");
    assert_node_gives("Scale 1 scale=0.5", "f32[1] 3", "f32[1] 1.5");
    assert_node_gives("DynamicSlice 9", "f32[3] 1,2,3; i64[1] 1; i64[1] 9", "f32[2] 2,3");
    assert_node_gives("ConstantFill 1 input_as_shape=1 extra_shape=[1] value=3. dtype=7", "i64[1] 2", "i64[2,1] 3,3");
    assert_node_gives("GivenTensorFill 1 values=[1.,2.]", "f32[2,1]", "f32[2,1] 1,2");
    assert_node_gives("MeanVarianceNormalization 1 across_channels=1 normalize_variance=0", "f32[1,2,1,1] 1,5",
                      "f32[1,2,1,1] -2,2");
}
