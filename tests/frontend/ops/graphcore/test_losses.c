#include "tests/frontend/ops/graphcore/examples.h"

#define X "f32[2,2] 1,-2,3,-6"
#define P "f32[3,2] 0.25,0.75,0.5,0.5,1,0; "
#define AT_P "-i x0=0.25,0.75,0.5,0.5,0.9,0.1"

TEST_EXAMPLES(graphcore_losses, {GC("L1") " lambda=0.5 reduction=Sum", X, "f32[] 6", ""},
              {GC("L1") " lambda=0.5 reduction=Mean", X, "f32[] 1.5"},
              {GC("L1") " lambda=0.5 reduction=None", X, "f32[2,2] 0.5,1,1.5,3"},
              {GC("IdentityLoss") " reduction=Mean", X, "f32[] -1", ""},
              {GC("Nll") " reduction=None", P "const i32[3] 0,1,1", "f32[3] 1.3862944,0.6931472,16.118096", AT_P},
              {GC("Nll") " reduction=Mean ignoreIndex=-1", P "const i32[3] 0,1,-1", "f32[] 1.0397208", AT_P},
              {GC("Nll") " reduction=Sum ignoreIndex=-1", P "u32[3] 0,1,4294967295", "f32[] 2.0794415"},
              {GC("Nll") " reduction=Mean ignoreIndex=1", P "i32[3] 1,1,1", "f32[] 0"},
              {GC("Nll") " reduction=Sum inputIsLogProbability=1", "f32[1,2,2] -1,-2,-3,-40; const i32[1,2] 0,1",
               "f32[] 41", ""})

TEST(a_hopeless_prediction_still_has_its_gradient) {
    enter_scratch_folder();
    write_model("m.onnx", "opset 11 opset ai.graphcore 1 (x: f32[1,2]) -> (y) { label = i32[1] {1}; p = Softmax(x);"
                          "y = ai.graphcore::Nll(p, label) reduction=\"Sum\"; }");
    assert_shell(0, "16\\.118", "tessera run m.onnx --device host -i x=200,0");
    assert_shell(0, "", "tessera run m.onnx --device host --grad x -i x=200,0 -o out/");
    assert_saved("out/output_1.pb", DT_F32, DIMS(1, 2), VALUES(1, -1));
    assert_node_refused(GC("Nll"), P "i32[3] 0,1,2", "range");
}
