#include "tests/support/sessions.h"

#include "api/session/internal.h"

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

// ---- Long loops. Ramps are made in the models, and sums of them are known.

#define RAMP(length)                                                                         \
    "zero = f32[] {0}; one = f32[] {1}; end = f32[] {" #length "}; n = i64[] {" #length "};" \
    "ramp = Range(zero, end, one); rows = Mul(ramp, x); picks = i64[3] {0, 1, -1};"

static guint step_count(const char *model, const char *device) {
    CompileOptions options = test_options(device);
    options.static_only = true;
    g_autoptr(Session) session = session_of(model, &options);
    ck_assert(session_compile(session, NULL));
    g_autoptr(GPtrArray) programs = session_programs(session);
    return ((const Program *)programs->pdata[0])->steps->len;
}

static const struct {
    const char *statements, *outputs;
} long_loops[] = {
    {"last, all = Scan(zero, rows) num_scan_inputs=1 body=(s, r) -> (t, t) { t = Add(s, r); };",
     "f32[3] {0, 2, 8997000}; f32[] {8997000}"},
    {"last, all = Scan(zero, rows) num_scan_inputs=1 scan_input_directions=[1] scan_output_directions=[1]"
     "body=(s, r) -> (t, s) { t = Add(s, r); };",
     "f32[3] {8997000, 8996998, 0}; f32[] {8997000}"},
    {"last, all = Loop(n, _, zero) body=(i, c, s) -> (c, t, t) { r = Gather(rows, i); t = Add(s, r); };",
     "f32[3] {0, 2, 8997000}; f32[] {8997000}"},
    // The two carried values change places.
    {"last, other, all = Loop(n, _, x, one) body=(i, c, a, b) -> (c, b, a, a) {};", "f32[3] {2, 1, 1}; f32[] {2}"},
    {"none = SequenceEmpty(); last, list = Loop(n, _, zero, none) body=(i, c, s, old) -> (c, t, new) {"
     "r = Gather(rows, i); t = Add(s, r); new = SequenceInsert(old, t); };"
     "all = ConcatFromSequence(list) axis=0 new_axis=1;",
     "f32[3] {0, 2, 8997000}; f32[] {8997000}"},
    {"twenty = i64[] {20}; last, all = Scan(zero, rows) num_scan_inputs=1 body=(s, r) -> (t, t) {"
     "t = Loop(twenty, _, r) body=(i, c, v) -> (c, w) { w = Add(v, x); }; };",
     "f32[3] {40, 42, 6038}; f32[] {6038}"},
};

REPEATED_TEST(a_long_loop_is_one_short_program, G_N_ELEMENTS(long_loops)) {
    g_autofree char *model = g_strdup_printf("(x: f32[]) -> (y, last) { " RAMP(3000) "%s y = Gather(all, picks); }",
                                             long_loops[_i].statements);
    assert_model_gives(model, "f32[] {2}", long_loops[_i].outputs);
    ck_assert_uint_lt(step_count(model, "host"), 30);
    ck_assert_uint_lt(step_count(model, "mk2"), 70);
}

REPEATED_TEST(a_trip_count_that_is_given_or_computed_makes_a_counted_loop, 2) {
    g_autofree char *model =
        g_strdup_printf("(x: f32[], n: i64[]) -> (y) { trips = %s(n); picks = i64[2] {0, -1};"
                        "last, all = Loop(trips, _, x) body=(i, c, v) -> (c, w, w) { w = Add(v, x); };"
                        "y = Gather(all, picks); }",
                        _i ? "Abs" : "Identity");
    assert_model_gives(model, "f32[] {2}; i64[] {3000}", "f32[2] {4, 6002}");
    g_autoptr(Session) session = session_of(model, NULL);
    assert_run_gives(session, "f32[] {1}; i64[] {3}", "f32[2] {2, 4}");
    assert_run_gives(session, "f32[] {1}; i64[] {4200000}", "f32[2] {2, 4200001}"); // more than may be interpreted
    ck_assert_int_eq(program_count(session), 1 + _i);
}

TEST(a_sequence_that_outgrows_a_tile_is_cut_between_its_rounds) {
    assert_model_gives("(x: f32[]) -> (y) { " RAMP(40000) "all = Scan(rows) num_scan_inputs=1 body=(r) -> (t) {"
                                                          "t = Sub(r, one); }; y = Gather(all, picks); }",
                       "f32[] {2}", "f32[3] {-1, 1, 79997}");
}

TEST(a_counted_loop_has_no_limit_but_memory) {
    g_autoptr(Session) session =
        session_of("(x: f32[]) -> (y) { " RAMP(4200000) "all = Scan(rows) num_scan_inputs=1 body=(r) -> (r) {};"
                                                        "y = Gather(all, picks); }",
                   NULL);
    assert_run_gives(session, "f32[] {2}", "f32[3] {0, 2, 8399998}");
}

// Each item is the one before, plus x.
TEST(a_sequence_that_is_read_as_it_grows_is_not_compiled_for_each_length) {
    g_autoptr(Session) session =
        session_of("(x: f32[1], n: i64[]) -> (y, count) { start = SequenceConstruct(x); end = i64[] {-1};"
                   "list = Loop(n, _, start) body=(i, c, old) -> (c, new) {"
                   "  a = SequenceAt(old, end); b = Add(a, x); new = SequenceInsert(old, b); };"
                   "count = SequenceLength(list); all = ConcatFromSequence(list) axis=0; y = ReduceSum(all); }",
                   NULL);
    assert_run_gives(session, "f32[1] {2}; i64[] {2999}", "f32[1] {9003000}; i64[] {3000}");
    ck_assert_int_lt(program_count(session), 30);
    assert_run_gives(session, "f32[1] {1}; i64[] {3}", "f32[1] {10}; i64[] {4}");
}

TEST(two_appends_to_one_long_sequence_do_not_see_each_other) {
    assert_model_gives("(x: f32[], n: i64[]) -> (p, q, count) { none = SequenceEmpty(); end = i64[] {-1};"
                       "list = Loop(n, _, none) body=(i, c, old) -> (c, new) { new = SequenceInsert(old, x); };"
                       "a = Neg(x); b = Add(x, x); first = SequenceInsert(list, a); second = SequenceInsert(list, b);"
                       "p = SequenceAt(first, end); q = SequenceAt(second, end); count = SequenceLength(list); }",
                       "f32[] {3}; i64[] {40}", "f32[] {-3}; f32[] {6}; i64[] {40}");
}

// ---- Gradients

static Session *differentiated(const char *model, const char *device) {
    CompileOptions options = test_options(device);
    options.passes.grad = (char *[]){"x", NULL};
    return session_of(model, &options);
}

// With n rounds, y is x (x + x + ... + x) = n x^2 and the gradient 2 n x, until the sum passes 100.
REPEATED_TEST(one_program_differentiates_whatever_the_data_decides, 2) {
    g_autoptr(Session) session = differentiated(
        "(x: f32[]) -> (y) { zero = f32[] {0}; limit = f32[] {100}; positive = Less(zero, x);"
        "y = If(positive) else_branch=() -> (a) { a = Neg(x); } then_branch=() -> (b) {"
        "  s = Loop(_, positive, zero) body=(i, c, v) -> (more, w) { w = Add(v, x); more = Less(w, limit); };"
        "  b = Mul(s, x); }; }",
        _i ? "mk2" : "host");
    ck_assert(session_compile(session, NULL) && !session_stage_break(session));
    assert_run_gives(session, "f32[] {3}", "f32[] {306}; f32[] {204}");
    assert_run_gives(session, "f32[] {0.125}", "f32[] {12.5}; f32[] {200}");
    assert_run_gives(session, "f32[] {200}", "f32[] {40000}; f32[] {400}");
    assert_run_gives(session, "f32[] {-2}", "f32[] {2}; f32[] {-1}");
}

TEST(a_scan_output_whose_length_depends_on_data_has_a_gradient) {
    g_autoptr(Session) session = differentiated(
        "(x: f32[]) -> (y) { limit = f32[] {20}; last, y = Loop(_, _, x) body=(i, c, v) -> (more, w, w) {"
        "w = Mul(v, x); more = Less(w, limit); }; }",
        "host");
    assert_run_gives(session, "f32[] {3}", "f32[2] {9, 27}; f32[] {33}");
    assert_run_gives(session, "f32[] {2}", "f32[4] {4, 8, 16, 32}; f32[] {128}");
}

// As Paddle and TensorFlow write a loop: the weights are carried too, and a slice follows the counter.
TEST(a_loop_reads_what_it_carries_unchanged_as_a_constant) {
    const char *model =
        "(x: f32[1,2]) -> (y, last, all) { n = i64[] {1000}; yes = bool[] {1}; first = i64[1] {0}; one = i64[1] {1};"
        "w = f32[2,2] {0, 1, 1, 0}; shape = i64[2] {1, 2}; table = Expand(one, wide); wide = i64[1] {1000};"
        "y, last, ignored, end, all = Loop(n, yes, x, w, shape, first) body=(i, c, v, m, s, at) -> (c, u, m, t, next, "
        "m) {"
        "  t = Identity(s); p = MatMul(v, m); next = Add(at, one); part = Slice(table, at, next);"
        "  step = Cast(part) to=1; q = Add(p, step); u = Reshape(q, t); }; }";
    g_autoptr(Session) session = session_of(model, NULL);
    g_autoptr(GString) expected =
        g_string_new("f32[1,2] {1001, 1002}; f32[2,2] {0, 1, 1, 0}; f32[1000,2,2] {0, 1, 1, 0");
    for (int round = 1; round < 1000; round++)
        g_string_append(expected, ", 0, 1, 1, 0");
    g_string_append(expected, "}");
    assert_run_gives(session, "f32[1,2] {1, 2}", expected->str);
    const ModelGraph *body = session->model->graphs->pdata[1];
    ck_assert(g_str_equal(model_value(session->model, model_node(body, 1)->reads[1])->name, "w"));
    // Each round has a program of its own, and the cache holds them all for the next run.
    ck_assert_uint_eq(specialisation_cache_stage(session->cache, body, NULL)->specialisations.length, 1000);
}
