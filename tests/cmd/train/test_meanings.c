// Where `tessera train` follows ONNX Runtime's ops and PyTorch's losses.
#include "tests/support/training.h"

static bool is_unchanged(const char *name) {
    g_autoptr(Tensor) before = read_initializer("m.onnx", name), after = read_initializer("out.onnx", name);
    return tensor_equal(before, after);
}

TEST(scales_and_tables_of_microsoft_ops_are_not_trained) {
    enter_scratch_folder();
    write_model("m.onnx", "opset com.microsoft 1 (x: f32[1,1,2]) -> (y: f32[1,1,2]) {"
                          "w = f32[2,2] {1, 2, 3, 4}; codes = u8[2,1,1] {154, 7}; scales = f32[2] {1, 2};"
                          "bytes = u8[2] {1, 2}; steps = f32[2] {0.5, 0.25}; at = i64[1,1] {1};"
                          "cosines = f32[2,1] {1, 0.6}; sines = f32[2,1] {0, 0.8};"
                          "h = MatMul(x, w); p = com.microsoft::MatMulNBits(h, codes, scales) K=2 N=2 block_size=2;"
                          "d = com.microsoft::DequantizeLinear(bytes, steps) axis=0; s = Add(p, d);"
                          "y = com.microsoft::RotaryEmbedding(s, at, cosines, sines); }");
    save_array("data", "x", DT_F32, DIMS(1, 1, 2), numbers(1, 2));
    save_array("data", "target", DT_F32, DIMS(1, 1, 2), numbers(2, 2));
    assert_shell(0, "", TRAIN "--loss mse --steps 1");
    ck_assert(!is_unchanged("w"));
    ck_assert(is_unchanged("scales") && is_unchanged("steps") && is_unchanged("cosines") && is_unchanged("sines"));
}

// Both outputs are as wrong as can be. Logits that are given as such have no cap, as in PyTorch.
static const struct {
    const char *last_op;
    double loss, first_weight;
} endings[] = {{"Sigmoid", 100, 299.5}, {"Softmax", 100, 300}, {"Identity", 300, 299.5}};

REPEATED_TEST(bce_caps_a_term_at_100, G_N_ELEMENTS(endings)) {
    enter_scratch_folder();
    g_autofree char *graph =
        g_strdup_printf("(x: f32[1,1]) -> (z: f32[1,2]) { w = f32[1,2] {300, -300}; y = MatMul(x, w); z = %s(y); }",
                        endings[_i].last_op);
    write_model("m.onnx", graph);
    save_array("data", "x", DT_F32, DIMS(1, 1), (double[]){1});
    save_array("data", "target", DT_F32, DIMS(1, 2), (double[]){0, 1});
    assert_shell(0, "", TRAIN "--loss bce --optimizer sgd --lr 1 --steps 1");
    g_autoptr(GArray) losses = logged("log", "loss");
    ck_assert_double_eq_tol(figure(losses, 0), endings[_i].loss, 1e-4);
    g_autoptr(Tensor) w = read_initializer("out.onnx", "w");
    ck_assert_double_eq_tol(tensor_double(w, 0), endings[_i].first_weight, 1e-4);
}
