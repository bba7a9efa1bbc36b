#include "tests/frontend/ops/graphcore/examples.h"

#define X "f32[2,3] 1,2,3,4,5,6"

TEST_EXAMPLES(graphcore_views_and_identities, {GC("Reshape") " shape=[0,1,-1]", X, "f32[2,1,3] 1,2,3,4,5,6", ""},
              {GC("Slice") " starts=[1] ends=[9] axes=[1]", X, "f32[2,2] 2,3,5,6", ""},
              {GC("Reverse") " dimensions=[0,1]", X, "f32[2,3] 6,5,4,3,2,1", ""},
              {GC("Subsample") " strides=[1,2]", X, "f32[2,2] 1,3,4,6", ""},
              {GC("DepthToSpace") " blocksize=2", "f32[1,8,1,1] 1,2,3,4,5,6,7,8", "f32[1,2,2,2] 1,3,5,7,2,4,6,8", ""},
              {GC("DepthToSpace") " blocksize=2 mode=CRD", "f32[1,8,1,1] 1,2,3,4,5,6,7,8",
               "f32[1,2,2,2] 1,2,3,4,5,6,7,8"},
              {GC("Nop"), X, X, ""}, {GC("PrintTensor") " title=x print_gradient=1", X, X, ""},
              {GC("TensorRemap") " remap_type=0", X, X, ""}, {GC("Detach"), X, X},
              {GC("Detach"), "f16[1] 3", "f16[1] 3"})

TEST(detach_stops_one_path_of_a_gradient) {
    enter_scratch_folder();
    write_model("m.onnx",
                "opset 11 opset ai.graphcore 1 (x: f32[2]) -> (y) { d = ai.graphcore::Detach(x); y = Mul(x, d); }");
    assert_shell(0, "", "tessera run m.onnx --tiles 2 --grad x -i x=3,5 -o out/");
    assert_saved("out/output_1.pb", DT_F32, DIMS(2), VALUES(3, 5));
}

// As PopART's builder writes it, the callee may take a value of the caller under that value's own name.
#define CALLS                                                                                                         \
    "opset 11 opset ai.graphcore 1 (x: f32[2], w: f32[2]) -> (y, z) { y, z = ai.graphcore::Call(x, w) num_outputs=2 " \
    "callee=(a, w) -> (p, s) { p = Mul(a, w); s = Add(p, x); }; }"

TEST(a_call_is_its_callee) {
    assert_model_gives(CALLS, "f32[2] {1, 2}; f32[2] {3, 4}", "f32[2] {3, 8}; f32[2] {4, 10}");
    write_model(scratch_path("m.onnx"), CALLS);
    assert_shell(0, "", "tessera run m.onnx --device host --grad x -i x=1,2 -i w=3,4 -o out/");
    assert_saved("out/output_2.pb", DT_F32, DIMS(2), VALUES(7, 9));
    assert_model_gives("opset 11 opset ai.graphcore 1 (x: f32[3]) -> (y) {"
                       "y = ai.graphcore::Call(x) callee=(a) -> (n) { n = NonZero(a); }; }",
                       "f32[3] {1, 0, 2}", "i64[1,2] {0, 2}");
}

TEST(what_is_left_out_is_refused_by_name) {
    assert_node_refused(GC("CopyVarUpdate"), X "; " X, "not supported: ai.graphcore::CopyVarUpdate");
    assert_node_refused(GC("Subsample") " strides=[0]", X, "positive");
}
