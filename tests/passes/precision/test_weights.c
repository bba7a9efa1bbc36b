// --weights and --activations, and the narrow weights of DequantizeLinear, from the model to the program.
#include "backend/fused/contractions.h"
#include "backend/report/report.h"
#include "ir/constant.h"
#include "ir/ops.h"
#include "ir/ops/dequantize.h"
#include "tests/support/graphs.h"
#include "tests/support/sessions.h"

#include <math.h>

static const struct {
    const char *name;
    double bits, error; // for each weight; and the most that one in [-1, 1) may move
} widths[] = {{"fp16", 16, 0x1p-12}, {"bf16", 16, 0x1p-9}, {"int8", 8.5, 0.51 / 127}, {"int4", 4.5, 1.01 / 8}};

static Value *random_weights(Builder *b, Dims dims) {
    Type type = type_make(DT_F32, dims);
    return build_constant(b, graph_own(b->graph, tensor_random_small(&type, 1, NULL), (GDestroyNotify)tensor_unref));
}

static const Value *weights_of_last(const Graph *graph) {
    return graph_output(graph, 0)->value->node->inputs[1];
}

REPEATED_TEST(each_weight_moves_by_less_than_a_step, 2 * G_N_ELEMENTS(widths)) {
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(Builder) b = builder_new(graph);
    Value *w = _i % 2 ? random_weights(b, DIMS(75, 90)) : build_move_axis(b, random_weights(b, DIMS(90, 75)), 0, 1);
    graph_add_output(graph, "y", build_matmul(b, build_input(b, "x", &(Type){DT_F32, 2, {2, 75}}), w));
    g_autoptr(Tensor) before = constant_tensor(w, NULL);
    apply_passes(graph, "weights", &(PassOptions){.lossy.weights = width_named(widths[_i / 2].name)});
    g_autoptr(Tensor) after = constant_tensor(weights_of_last(graph), NULL);
    double largest = 0;
    for (int64_t i = 0; i < count_of(w); i++)
        largest = MAX(largest, fabs(tensor_double(after, i) - tensor_double(before, i)));
    ck_assert_double_le(largest, widths[_i / 2].error);
    ck_assert_double_gt(largest, widths[_i / 2].error / 4);
}

REPEATED_TEST(a_mask_is_not_quantised, 3) {
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(Builder) b = builder_new(graph);
    Value *w = random_weights(b, DIMS(75, 90));
    tensor_set_double(w->node->tensor, 100, (double[]){-INFINITY, NAN, -3e38}[_i]);
    graph_add_output(graph, "y", build_matmul(b, build_input(b, "x", &(Type){DT_F32, 2, {2, 75}}), w));
    apply_passes(graph, "weights", &(PassOptions){.lossy.weights = DT_I8});
    ck_assert(weights_of_last(graph) == w);
}

// Two models of one architecture give their weights the same keys.
TEST(one_model_does_not_vouch_for_the_range_of_another) {
    for (int model = 0; model < 2; model++) {
        g_autoptr(GString) text = g_string_new("(x: f32[1,2]) -> (y) { w = f32[2,4096] {");
        for (int i = 0; i < 2 * 4096; i++)
            g_string_append_printf(text, "%s%d", i ? "," : "", i % 2 && model ? 100000 : i % 2);
        g_string_append(text, "}; p = MatMul(x, w); y = ReduceMax(p); }");
        CompileOptions options = test_options("host");
        options.passes.lossy.weights = DT_F16;
        g_autoptr(Session) session = session_of(text->str, &options);
        assert_run_gives(session, "f32[1,2] {1,2}", model ? "f32[1,1] {300000}" : "f32[1,1] {3}");
    }
}

static int64_t file_size(const char *path) {
    g_autoptr(GMappedFile) file = g_mapped_file_new(path, false, NULL);
    return (int64_t)g_mapped_file_get_length(file);
}

enum { OVERHEAD = 8 << 10 }; // of an executable

static const struct {
    const char *model;
    double bits;
} shrunken[] = {
#define MATMUL(codes, parameters, attributes)                                             \
    "opset 21 (x: f32[3,256]) -> (y) { q = " codes "[256,512] random; s = f32" parameters \
    " random; z = " codes parameters " random; w = DequantizeLinear(q, s, z) " attributes "; y = MatMul(x, w); }"
    {MATMUL("i8", "[]", ""), 8},
    {MATMUL("u8", "[512]", "axis=1"), 8},
    {MATMUL("i4", "[512]", "axis=1"), 4},
    {MATMUL("i4", "[4,512]", "axis=0 block_size=64"), 4},
    {MATMUL("u4", "[4,512]", "axis=0 block_size=64"), 4},
    {"opset 21 (x: f32[1,256,4,4]) -> (y) { q = i8[128,256,2,2] random; s = f32[128] random; k = f32[128,1,1] random;"
     "w = DequantizeLinear(q, s) axis=0; c = Conv(x, w); y = Mul(c, k); }",
     8},
    {"opset 21 (x: f32[3,256]) -> (y) { h = f16[256,512] random; w = Cast(h) to=1; y = MatMul(x, w); }", 16},
    {"opset 21 (x: f32[256,3]) -> (y) { h = f16[512,256] random; w = Cast(h) to=1; y = MatMul(w, x); }", 16},
    {"opset 21 (x: f32[2,256,3]) -> (y) { q = i8[512,256] random; s = f32[512] random;"
     "w = DequantizeLinear(q, s) axis=0; y = MatMul(w, x); }",
     8},
    {"opset 21 opset com.microsoft 1 (ids: i64[3]) -> (y) { q = u8[512,4,32] random; s = f32[512,4] random;"
     "z = u8[512,2] random; shape = i64[2] {512, 128}; table = Reshape(q, shape);"
     "x = com.microsoft::GatherBlockQuantized(table, ids, s, z) bits=4 block_size=64;"
     "y = com.microsoft::MatMulNBits(x, q, s, z) K=256 N=512 bits=4 block_size=64; }",
     4},
};
enum { SHRUNKEN_WEIGHTS = 256 * 512, PARAMETER_BYTES = 512 * 4 * (4 + 2) }; // a table and a matmul may each hold those

REPEATED_TEST(a_shrunken_model_stays_small_and_right, G_N_ELEMENTS(shrunken)) {
    enter_scratch_folder();
    write_model("m.onnx", shrunken[_i].model);
    double bytes = SHRUNKEN_WEIGHTS * shrunken[_i].bits / 8;
    assert_shell(0, "^ok", "tessera check --against-reference m.onnx --device host");
    assert_shell(0, "", "tessera compile m.onnx --device host -o m.tsx");
    ck_assert_double_le((double)file_size("m.tsx"), 1.2 * bytes + OVERHEAD);

    assert_shell(0, "^ok", "tessera check --against-reference m.onnx --tiles 8 --check-memory");
    Outcome report = assert_shell(
        0, "", "tessera report m.onnx --tiles 8 --json | grep -o '\"weight_bytes\": *[0-9]*' | head -1 | tr -dc 0-9");
    double on_tiles = g_ascii_strtod(report.out, NULL);
    ck_assert_msg(on_tiles >= bytes && on_tiles <= bytes + 2 * PARAMETER_BYTES, "%.0f bytes on tiles for %.0f",
                  on_tiles, bytes);
}

// The last block is short.
TEST(dequantize_has_gradients_by_its_scales_and_zero_points) {
    enter_scratch_folder();
    write_model("m.onnx", "opset 17 opset com.microsoft 1 (x: f32[2,3], s: f32[2], z: f32[2]) -> (y) {"
                          "q = u8[1,2,1] {154, 7}; y = com.microsoft::MatMulNBits(x, q, s, z) K=3 N=1 block_size=2; }");
    assert_shell(0, "ok +x.*ok +s.*ok +z", "tessera check --gradients m.onnx");
}

// Weight k of each row is code k % 16, less 8, times the scale of group k % 3.
// With 96 places each group has a block's worth. With 90 they have 30 each, which no order makes into blocks of 32.
REPEATED_TEST(g_idx_keeps_its_codes_where_its_groups_are_blocks, 2) {
    enum { ROWS = 512, BLOCKS = 3, BYTES = 16 };
    int length = _i ? 90 : 96;
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "opset 21 opset com.microsoft 1 (x: f32[1,%d]) -> (y) { g = i32[%d] {0", length, length);
    for (int k = 1; k < length; k++)
        g_string_append_printf(text, ",%d", k % BLOCKS);
    g_string_append_printf(text, "}; q = u8[%d,%d,%d] {16", ROWS, BLOCKS, BYTES);
    for (int i = 1; i < ROWS * BLOCKS * BYTES; i++)
        g_string_append_printf(text, ",%d", 2 * i % 16 + 16 * ((2 * i + 1) % 16));
    g_string_append_printf(text, "}; s = f32[%d,%d] {1,10,100", ROWS, BLOCKS);
    for (int row = 1; row < ROWS; row++)
        g_string_append(text, ",1,10,100");
    g_string_append_printf(text, "}; p = com.microsoft::MatMulNBits(x, q, s, _, g) K=%d N=%d block_size=32;", length,
                           ROWS);
    g_string_append(text, "y = ReduceMax(p) keepdims=0; }");
    enter_scratch_folder();
    write_model("m.onnx", text->str);
    double sum = 0;
    for (int k = 0; k < length; k++)
        sum += (k + 1) * (k % 16 - 8) * pow(10, k % BLOCKS);
    g_autofree char *pattern = g_strdup_printf("%.0f", sum);
    assert_shell(0, pattern, "tessera run m.onnx --device host -i x=$(seq -s, %d)", length);
    assert_shell(0, "^ok", "tessera check --against-reference m.onnx --tiles 8");
    assert_shell(_i, "", "tessera dump m.onnx --device host --after lower | grep -q q4");
}
