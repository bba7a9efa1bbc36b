#include "tests/frontend/ops/graphcore/examples.h"
#include "tests/support/training.h"

#define STATISTICS "f32[1] 2; f32[1] 1; const f32[1] 10; const f32[1] 16"

TEST_EXAMPLES(graphcore_norms,
              {GC("GroupNormalization") " num_groups=2 epsilon=0.", "f32[1,4] 1,3,0,8; f32[4] 1,2,3,4; f32[4] 0,0,0,1",
               "f32[1,4] -1,2,-3,5; f32[2] 2,4; f32[2] 1,0.25"},
              {GC("GroupNormalization") " num_groups=1 epsilon=0.", "f32[1,2,2] 1,1,5,5; f32[2] 1,2; f32[2] 0,1",
               "f32[1,2,2] -1,-1,3,3; f32[1] 3; f32[1] 0.5", ""},
              {GC("BatchNormalization") " epsilon=0.", "f32[2,1] 2,18; " STATISTICS, "f32[2,1] -3,5", ""},
              // The batch's variance is 4, and its unbiased variance 8.
              {GC("BatchNormalization") " epsilon=0. momentum=0.5 unbiased_variance=0", "f32[2,1] 0,4; " STATISTICS,
               "f32[2,1] -1,3; f32[1] 6; f32[1] 12; f32[1] 2; f32[1] 4"})

// The gates are forget, input, candidate and output. The values are from the cell's equations, step by step.
#define CELL \
    "f32[2,1,1] 1,2; f32[4,2,1] 0.1,0.5,0.2,-0.6,0.3,0.7,-0.4,0.8; f32[4,1] 0.5,-0.5,0.25,1; f32[2,1,1] 0.3,-0.2"
#define LINE "f32[1,1,4] 1,2,3,4; f32[1,1,2] 1,10"

TEST_EXAMPLES(graphcore_layers, {GC("LSTM"), CELL, "f32[2,1,1] 0.075982601,0.21785215; f32[1,1] 0.40673324", ""},
              {GC("LSTM") " output_full_sequence=0", CELL, "f32[1,1] 0.21785215; f32[1,1] 0.40673324"},
              {GC("LSTM"), CELL "; i32[1] 1", "f32[2,1,1] 0.075982601,0; f32[1,1] 0.10921729"},
              {GC("MultiConv") " numConvs=2 strides=[2,1,1] pads=[1,1,0,0,0,1]",
               LINE "; f32[1] 100; f32[1,2,1,1] 3,4; f32[2,1,1,1] 2,5; none",
               "f32[1,1,3] 110,132,104; f32[1,2,1,2] 6,0,20,0"},
              {GC("MultiConv") " dilations=[2] outPads=[1,0]", LINE "; f32[1] 100", "f32[1,1,3] 100,131,142", ""},
              {GC("MultiConv") " inDilations=[2] pads=[-1,0]", LINE, "f32[1,1,5] 20,2,30,3,40", ""})

static void write_trained(const char *body) {
    g_autofree char *text = g_strdup_printf("opset 11 opset ai.graphcore 1 (x: f32[4,2]) -> (y) { %s }", body);
    write_model("m.onnx", text);
    save_array("data", "x", DT_F32, DIMS(4, 2), VALUES(1, 1, 1, 1, 1, 5, 1, 5));
}

#define ONE_STEP TRAIN "--loss output:y --optimizer sgd --lr 1 --epochs 1 "

#define NORM_OPERANDS "s = f32[2] {1, 1}; b = f32[2] {0, 0}; mean = f32[2] {0, 0}; var = f32[2] {2, 2};"

TEST(training_keeps_running_statistics_and_leaves_a_callees_alone) {
    enter_scratch_folder();
    write_trained(NORM_OPERANDS "n, m, v, bm, bv = ai.graphcore::BatchNormalization(x, s, b, mean, var) momentum=0.25;"
                                "y = ai.graphcore::L1(n) lambda=1.0;");
    assert_shell(0, "", ONE_STEP);
    g_autoptr(Tensor) variance = read_initializer("out.onnx", "var");
    ck_assert_double_eq_tol(tensor_double(variance, 1), 0.25 * 2 + 0.75 * 16 / 3, 1e-5);
    write_trained(NORM_OPERANDS "n = ai.graphcore::Call(x, s, b, mean, var) callee=(a0, a1, a2, a3, a4) -> (r) {"
                                "r = BatchNormalization(a0, a1, a2, a3, a4); }; y = ai.graphcore::L1(n) lambda=1.0;");
    assert_shell(0, "", ONE_STEP);
    g_autoptr(Tensor) mean = read_initializer("out.onnx", "mean"), bias = read_initializer("out.onnx", "b");
    ck_assert_double_eq(tensor_double(mean, 1), 0);
    ck_assert_double_eq_tol(tensor_double(bias, 1), -0.5, 1e-6);
}
