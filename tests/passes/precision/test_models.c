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
    // Two masks.
    {"(x: f16[2], m: f16[2]) -> (y) { a = Add(x, m); b = Add(a, m); y = Softmax(b); }",
     "f16[2] {0, 0}; f16[2] {-65504, -65504}", "f16[2] {0.5, 0.5}"},
    // Constants do not round between ops either.
    {"(x: f16[1]) -> (y) { c = f16[1] {1024}; q = Mul(c, c); r = Sqrt(q); y = Add(x, r); }", "f16[1] {1}",
     "f16[1] {1025}"},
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
