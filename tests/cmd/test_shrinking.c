// --weights and --activations, as a user meets them.
#include "tests/support/shell.h"

// The second matrix is tied to the embedding. The branch through `faint` hardly reaches the output.
static void write_language_model(void) {
    enter_scratch_folder();
    write_model("m.onnx", "opset 21 (ids: i64[3]) -> (y) { table = f32[512,256] random; w = f32[256,256] random;"
                          "k = f32[] {0.0001}; x = Gather(table, ids); faint = MatMul(x, w); t = Tanh(faint);"
                          "m = Mul(t, k); h = Add(x, m); head = Transpose(table); y = MatMul(h, head); }");
}

REPEATED_TEST(an_executable_holds_each_weight_once_in_its_width, 4) {
    static const struct {
        const char *name;
        double bits;
    } widths[] = {{"fp16", 16}, {"bf16", 16}, {"int8", 8.5}, {"int4", 4.5}};
    enum { WEIGHTS = (512 + 256) * 256, OVERHEAD = 16 << 10 };
    const char *name = widths[_i].name;
    write_language_model();
    assert_shell(0, "", "tessera compile m.onnx --device host --weights %s -o m.tsx", name);
    double size = g_ascii_strtod(assert_shell(0, "", "wc -c <m.tsx").out, NULL), bytes = WEIGHTS * widths[_i].bits / 8;
    ck_assert_msg(size >= bytes && size <= bytes + OVERHEAD, "%.0f bytes for %.0f of weights", size, bytes);
    assert_shell(0, "", "tessera run m.tsx -i ids=1,2,3 --weights %s", name);
    assert_shell(2, "already compiled", "tessera run m.tsx -i ids=1,2,3 --weights %s", widths[3 - _i].name);
    assert_shell(0, "f32", "tessera run m.onnx -i ids=1,2,3 --tiles 8 --check-memory --weights %s", name);
}

REPEATED_TEST(only_large_filters_get_four_bits, 2) {
    enum { OVERHEAD = 16 << 10 };
    int filters = _i ? 1024 : 512;
    g_autofree char *model =
        g_strdup_printf("opset 21 (x: f32[1,256,4,4]) -> (y) { w = f32[%d,256,2,2] random; y = Conv(x, w); }", filters);
    enter_scratch_folder();
    write_model("m.onnx", model);
    assert_shell(0, "", "tessera compile m.onnx --device host --weights int4 -o m.tsx");
    double size = g_ascii_strtod(assert_shell(0, "", "wc -c <m.tsx").out, NULL);
    double bytes = filters * 1024 * (_i ? 4.5 : 8.5) / 8;
    ck_assert_msg(size >= bytes && size <= bytes + OVERHEAD, "%.0f bytes for %.0f of weights", size, bytes);
}

TEST(the_check_ranks_layers_by_how_far_they_move_the_outputs) {
    write_language_model();
    const char *check = "tessera check --against-reference m.onnx -i ids=1,2,3 --device host";
    assert_shell(0, "changes 3 layers.*y moved by .*cosine similarity 0\\.99.*%  y\n.*%  x\n +0\\.00[0-9]*%  faint\n",
                 "%s --weights int4", check);
    assert_shell(0, "changes 2 layers", "%s --weights int4 --keep-fp32 x", check);
    assert_shell(0, "No layer has weights", "%s --weights int4 --keep-fp32 '*'", check);
}

TEST(the_flag_overrides_accuracy_level) {
    enter_scratch_folder();
    for (int level = 0; level <= 4; level += 4) {
        g_autofree char *model = g_strdup_printf(
            "opset 21 opset com.microsoft 1 (x: f32[3,256]) -> (y) { q = u8[64,8,16] random; s = f32[64,8] random;"
            "y = com.microsoft::MatMulNBits(x, q, s) K=256 N=64 block_size=32 accuracy_level=%d; }",
            level);
        write_model("m.onnx", model);
        const char *rounds = "tessera bench m.onnx --device host --seconds 0.001 --profile";
        assert_shell(!level, "", "%s | grep -q block_gemm", rounds);
        assert_shell(0, "", "%s --activations int8 | grep -q block_gemm", rounds);
        assert_shell(0, "gemv", "%s --activations fp32", rounds);
    }
}

TEST(an_unknown_width_is_refused) {
    write_language_model();
    assert_shell(2, "--weights: expected .*int4.*'int3'", "tessera info m.onnx --weights int3");
    assert_shell(2, "--activations: expected .*'int4'", "tessera info m.onnx --activations int4");
}
