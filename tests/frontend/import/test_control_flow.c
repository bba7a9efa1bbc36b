#include "tests/support/sessions.h"

static bool is_one_program(const char *model) {
    g_autoptr(Session) session = session_of(model, NULL);
    g_autoptr(GError) error = NULL;
    session_compile(session, &error);
    assert_no_error(error);
    return !session_stage_break(session) && program_count(session) == 1;
}

TEST(an_if_on_a_computed_condition_is_one_program) {
    const char *model = "(x: f32[2]) -> (y) { zero = f32[] {0}; s = ReduceSum(x) keepdims=0; c = Less(s, zero);"
                        "y = If(c) then_branch=() -> (a) { a = Neg(x); } else_branch=() -> (b) { b = Add(x, x); }; }";
    ck_assert(is_one_program(model));
    assert_model_gives(model, "f32[2] {1, -3}", "f32[2] {-1, 3}");
    assert_model_gives(model, "f32[2] {-1, 3}", "f32[2] {-2, 6}");
}

TEST(a_loop_on_a_computed_condition_is_one_program) {
    // Doubles until the limit is passed, ten times at most, and sums the trips' numbers.
    const char *model =
        "(x: f32[], limit: f32[]) -> (y, total) { n = i64[] {10}; zero = i64[] {0}; go = Less(x, limit);"
        "y, total = Loop(n, go, x, zero) body=(i, c, v, s) -> (d, w, t) {"
        "  w = Add(v, v); d = Less(w, limit); t = Add(s, i); }; }";
    ck_assert(is_one_program(model));
    assert_model_gives(model, "f32[] {3}; f32[] {2}", "f32[] {3}; i64[] {0}");
    assert_model_gives(model, "f32[] {3}; f32[] {40}", "f32[] {48}; i64[] {6}");
    assert_model_gives(model, "f32[] {1}; f32[] {1e9}", "f32[] {1024}; i64[] {45}");
}

TEST(a_loop_that_is_too_long_to_unroll_is_one_program) {
    const char *model = "(x: f32[]) -> (y) { n = i64[] {20000}; yes = bool[] {1};"
                        "y = Loop(n, yes, x) body=(i, c, v) -> (c, w) { w = Add(v, x); }; }";
    ck_assert(is_one_program(model));
    assert_model_gives(model, "f32[] {2}", "f32[] {40002}");
}

static const char *const interpreted[] = {
    "(x: f32[1], n: i64[]) -> (y) { y = Loop(n, _, x) body=(i, c, v) -> (c, w) { w = Concat(v, x) axis=0; }; }",
    "(x: f32[1], n: i64[]) -> (y) { y = Loop(n, _, x) body=(i, c, v) -> (c, w) { r = RandomUniformLike(v); w = Add(v, "
    "r); }; }",
    "(x: f32[1], c: bool[]) -> (y) { y = If(c) then_branch=() -> (a) { a = Neg(x); }"
    "                                  else_branch=() -> (b) { i = i64[1] {5}; b = Reshape(x, i); }; }",
    // Endless, so it must not be folded.
    "(x: f32[1]) -> (y) { yes = bool[] {1}; z = f32[] {0}; y = Loop(_, yes, z) body=(i, c, v) -> (c, v) {}; }",
};

REPEATED_TEST(the_session_drives_the_rest, G_N_ELEMENTS(interpreted)) {
    ck_assert(!is_one_program(interpreted[_i]));
}

TEST(two_branches_that_guard_the_same_node_both_keep_it_inside) {
    const char *model =
        "(x: f32[2], i: i64[]) -> (y, z) { two = i64[] {2}; none = f32[] {-1}; inside = Less(i, two);"
        "y = If(inside) then_branch=() -> (a) { a = Gather(x, i); } else_branch=() -> (none) {};"
        "z = If(inside) then_branch=() -> (c) { b = Gather(x, i); c = Neg(b); } else_branch=() -> (none) {}; }";
    ck_assert(is_one_program(model));
    assert_model_gives(model, "f32[2] {5, 6}; i64[] {1}", "f32[] {6}; f32[] {-6}");
    assert_model_gives(model, "f32[2] {5, 6}; i64[] {7}", "f32[] {-1}; f32[] {-1}");
}

TEST(static_accepts_control_flow_within_the_stage) {
    CompileOptions options = test_options("host");
    options.static_only = true;
    g_autoptr(Session) session = session_of(
        "(x: f32[], n: i64[]) -> (y) { y = Loop(n, _, x) body=(i, c, v) -> (c, w) { w = Add(v, v); }; }", &options);
    assert_run_gives(session, "f32[] {1}; i64[] {3}", "f32[] {8}");
    assert_run_gives(session, "f32[] {1}; i64[] {4}", "f32[] {16}");
}

TEST(an_endless_loop_ends_with_an_error) {
    assert_model_refused(
        "(x: f32[]) -> (y) { yes = bool[] {1}; y = Loop(_, yes, x) body=(i, c, v) -> (c, w) { w = Neg(v); }; }", NULL,
        "f32[] {1}", "limit on a loop's iterations");
}
