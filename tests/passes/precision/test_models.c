// Float16 models whose results fit, though values on the way do not; and what happens when a stored value does not.
#include "tests/support/sessions.h"

static const struct {
    const char *text, *inputs, *outputs;
} models[] = {
    // A sum of squares.
    {"(x: f16[2]) -> (y) { q = Mul(x, x); s = ReduceSum(q); y = Sqrt(s); }", "f16[2] {300, 400}", "f16[1] {500}"},
    // A product before its alpha, and alphas that float16 cannot hold.
    {"(a: f16[1,2], b: f16[2,1]) -> (y) { y = Gemm(a, b) alpha=0.125; }", "f16[1,2] {256, 256}; f16[2,1] {256, 256}",
     "f16[1,1] {16384}"},
    {"(a: f16[1,1], b: f16[1,1]) -> (y) { y = Gemm(a, b) alpha=131072.0; }", "f16[1,1] {0.5}; f16[1,1] {0.25}",
     "f16[1,1] {16384}"},
    {"opset 17 opset com.microsoft 1 (a: f16[1,1], b: f16[1,1]) -> (y) { y = com.microsoft::FusedMatMul(a, b) "
     "alpha=0.00000001; }",
     "f16[1,1] {10000}; f16[1,1] {10000}", "f16[1,1] {1}"},
    // Convolutions before a root.
    {"(x: f16[1,1,1], w: f16[1,1,1]) -> (y) { c = Conv(x, w); y = Sqrt(c); }", "f16[1,1,1] {512}; f16[1,1,1] {512}",
     "f16[1,1,1] {512}"},
    {"(x: f16[1,1,1,1,1,1], w: f16[1,1,1,1,1,1]) -> (y) { c = ConvTranspose(x, w); y = Sqrt(c); }",
     "f16[1,1,1,1,1,1] {512}; f16[1,1,1,1,1,1] {512}", "f16[1,1,1,1,1,1] {512}"},
    // A convolution before a BatchNorm.
    {"(x: f16[1,1,1]) -> (y) { w = f16[1,1,1] {512}; c = Conv(x, w); zero = f16[1] {0}; one = f16[1] {1};"
     "variance = f16[1] {4096}; y = BatchNormalization(c, one, zero, zero, variance); }",
     "f16[1,1,1] {512}", "f16[1,1,1] {4096}"},
    // Two masks.
    {"(x: f16[2], m: f16[2]) -> (y) { a = Add(x, m); b = Add(a, m); y = Softmax(b); }",
     "f16[2] {0, 0}; f16[2] {-65504, -65504}", "f16[2] {0.5, 0.5}"},
    // Constants do not round between ops either.
    {"(x: f16[1]) -> (y) { c = f16[1] {1024}; q = Mul(c, c); s = ReduceSum(q); r = Sqrt(s); y = Add(x, r); }",
     "f16[1] {1}", "f16[1] {1025}"},
    // A cast rounds where the model has one, and not where an op widens its operands for itself.
    {"(x: f32[2]) -> (y) { h = Cast(x) to=10; y = Cast(h) to=1; }", "f32[2] {2049, 0.5}", "f32[2] {2048, 0.5}"},
    {"(x: f16[2]) -> (y) { s = ReduceSumSquare(x); y = Sqrt(s); }", "f16[2] {300, 400}", "f16[1] {500}"},
    // An output that does not fit is infinite, as its type says.
    {"(x: f16[1]) -> (y) { y = Add(x, x); }", "f16[1] {60000}", "f16[1] {inf}"},
};

REPEATED_TEST(only_outputs_and_casts_need_to_fit, G_N_ELEMENTS(models)) {
    assert_model_gives(models[_i].text, models[_i].inputs, models[_i].outputs);
}

REPEATED_TEST(an_epsilon_survives_the_flag, 2) {
    CompileOptions options = test_options(_i ? "mk2" : "host");
    options.passes.half_precision = true;
    g_autoptr(Session) session = session_of(
        "(x: f32[2]) -> (y) { n = ReduceL2(x); e = f32[] {1e-12}; c = Clip(n, e); y = Div(x, c); }", &options);
    assert_run_gives(session, "f32[2] {0, 0}", "f32[2] {0, 0}");
}

// The second has an open shape, so that its executable holds the options in place of a program.
REPEATED_TEST(an_overflow_on_tiles_names_a_node_that_can_be_kept, 2) {
    g_autofree char *text = g_strdup_printf("(x: f16[%s,1]) -> (y) { w = f16[1,1] {512}; v = f16[1,1] {0.125};"
                                            "large = MatMul(x, w); y = MatMul(large, v); }",
                                            _i ? "rows" : "1");
    const char *input = "f16[1,1] {256}", *output = "f16[1,1] {16384}";
    g_autoptr(Session) on_host = session_of(text, NULL);
    assert_run_gives(on_host, input, output);

    CompileOptions options = test_options("mk2");
    g_autoptr(Session) narrow = session_of(text, &options), stored = saved_and_reopened(narrow);
    g_autoptr(GError) error = NULL;
    ck_assert(!try_run(stored, input, &error));
    assert_error_matches(error, "node large: .*overflows float16.*--keep-fp32");
    assert_run_gives(stored, "f16[1,1] {1}", "f16[1,1] {64}");

    options.passes.keep_fp32 = (char *[]){"large", NULL};
    g_autoptr(Session) kept = session_of(text, &options), kept_and_stored = saved_and_reopened(kept);
    assert_run_gives(kept_and_stored, input, output);
}

TEST(a_kept_node_must_exist) {
    CompileOptions options = test_options("mk2");
    options.passes.keep_fp32 = (char *[]){"y", "z*", NULL};
    assert_model_refused("(x: f16[1]) -> (y) { y = Neg(x); }", &options, "f16[1] {1}", "no node \"z\\*\"");
}
