// Where stages end, what they are keyed by, and what they share.
#include "api/session/internal.h"
#include "tests/support/sessions.h"

// The program of a model's last run, which must be its only one. The reference keeps its address from being reused.
static Program *only_program(const Session *session) {
    g_autoptr(GPtrArray) programs = session_programs(session);
    ck_assert_uint_eq(programs->len, 1);
    return program_ref(g_ptr_array_index(programs, 0));
}

static void assert_defers(Session *session, const char *pattern) {
    ck_assert(session_compile(session, NULL) && session_stage_break(session));
    ck_assert_msg(g_regex_match_simple(pattern, session_stage_break(session), 0, 0), "%s",
                  session_stage_break(session));
}

static void run_at_length(Session *session, int length, int width) {
    g_autofree char *input = g_strdup_printf("f32[%d,%d] random", length, width);
    GError *error = NULL;
    g_autoptr(GArray) outputs = try_run(session, input, &error);
    assert_no_error(error);
    ck_assert_int_eq(g_array_index(outputs, RunValue, 0).tensor->type.dims[0], length);
}

TEST(shape_arithmetic_needs_no_second_stage) {
    g_autoptr(Session) session = session_of("(x: f32[2,3]) -> (y) { s = Shape(x); order = i64[2] {1, 0};"
                                            "t = Gather(s, order); y = Reshape(x, t); }",
                                            NULL);
    ck_assert(session_compile(session, NULL) && !session_stage_break(session));
    assert_run_gives(session, "f32[2,3] {1, 2, 3, 4, 5, 6}", "f32[3,2] {1, 2, 3, 4, 5, 6}");
}

TEST(one_executable_serves_every_shape_and_compiles_each_once) {
    g_autoptr(Session) source = session_of("(x: f32[batch]) -> (y) { y = Neg(x); }", NULL);
    assert_defers(source, "\"x\" has the open shape f32\\[batch\\]; --dim batch=N");
    g_autoptr(Session) session = saved_and_reopened(source);
    assert_run_gives(session, "f32[1] {1}", "f32[1] {-1}");
    g_autoptr(Program) first = only_program(session);
    assert_run_gives(session, "f32[2] {1, 2}", "f32[2] {-1, -2}");
    assert_run_gives(session, "f32[0] {}", "f32[0] {}");
    assert_run_gives(session, "f32[1] {5}", "f32[1] {-5}");
    g_autoptr(Program) again = only_program(session);
    ck_assert_ptr_eq(again, first);
}

TEST(a_stage_is_specialised_on_the_contents_that_it_needs_and_no_others) {
    g_autoptr(Session) session = session_of("(x: f32[2], s: i64[2]) -> (y) { y = Reshape(x, s); }", NULL);
    assert_defers(session, "node \"y\" \\(Reshape\\) needs the contents of the input \"s\"; --const");
    assert_run_gives(session, "f32[2] {1, 2}; i64[2] {1, 2}", "f32[1,2] {1, 2}");
    g_autoptr(Program) first = only_program(session);
    assert_run_gives(session, "f32[2] {1, 2}; i64[2] {2, 1}", "f32[2,1] {1, 2}");
    assert_run_gives(session, "f32[2] {3, 4}; i64[2] {1, 2}", "f32[1,2] {3, 4}");
    g_autoptr(Program) again = only_program(session);
    ck_assert_ptr_eq(again, first);
}

TEST(an_input_that_is_written_to_between_runs_is_seen_anew) {
    g_autoptr(Session) session = session_of("(n: i64[1]) -> (y) { y = ConstantOfShape(n); }", NULL);
    g_autoptr(GArray) inputs = run_values_from_text("i64[1] {0}");
    RunValue *input = &g_array_index(inputs, RunValue, 0);
    g_auto(RunValue) output = {0};
    for (int length = 1; length < 4; length++) {
        tensor_set_int(input->tensor, 0, length);
        ck_assert(session_run(session, (const RunValue *[]){input}, &output, NULL));
        ck_assert_int_eq(type_count(&output.tensor->type), length);
    }
}

TEST(independent_deferrals_share_one_boundary) {
    const char *model = "(x: f32[2]) -> (y, z) { p = Abs(x); a = Cast(p) to=7; b = ConstantOfShape(a) value=f32[1] {1};"
                        "q = Mul(x, x); c = Cast(q) to=7; d = ConstantOfShape(c) value=f32[1] {2};"
                        "y = Add(b, x); e = ReduceSum(d) keepdims=0; z = Add(e, x); }";
    assert_model_gives(model, "f32[2] {-1, 2}", "f32[1,2] {0, 3}; f32[2] {7, 10}");
    g_autoptr(Session) session = session_of(model, NULL);
    assert_defers(session, "needs the contents of \"a\", which are computed at run time");
    assert_run_gives(session, "f32[2] {2, 1}", "f32[2,2] {3, 2, 3, 2}; f32[2] {10, 9}");
    ck_assert_int_eq(program_count(session), 2);
}

TEST(what_follows_a_host_step_is_keyed_by_shape_alone) {
    g_autoptr(Session) session = session_of("(x: f32[3]) -> (y) { i = NonZero(x); y = Gather(x, i); }", NULL);
    assert_run_gives(session, "f32[3] {4, 0, 5}", "f32[1,2] {4, 5}");
    g_autoptr(Program) first = only_program(session);
    ck_assert_int_eq(session_interpreted_ops(session), 1);
    assert_run_gives(session, "f32[3] {0, 0, 0}", "f32[1,0] {}");
    assert_run_gives(session, "f32[3] {0, 6, 7}", "f32[1,2] {6, 7}");
    g_autoptr(Program) again = only_program(session);
    ck_assert_ptr_eq(again, first);
}

TEST(a_shape_that_one_stage_folded_is_not_stale_in_the_next) {
    g_autoptr(Session) session =
        session_of("(x: f32[?], m: f32[1]) -> (y) { n = Size(x); i = NonZero(m); y = Add(i, n); }", NULL);
    assert_run_gives(session, "f32[2] {0, 0}; f32[1] {1}", "i64[1,1] {2}");
    assert_run_gives(session, "f32[3] {0, 0, 0}; f32[1] {1}", "i64[1,1] {3}");
}

TEST(new_shapes_and_clones_pack_no_weights_again) {
    g_autoptr(Session) session = session_of("(x: f32[n,160]) -> (y) { w = f32[160,160] random; t = Transpose(w);"
                                            "h = MatMul(x, t); y = MatMul(h, w); }",
                                            NULL);
    run_at_length(session, 48, 160);
    int64_t packed = weight_store_additions(session->weights->store);
    ck_assert_int_ge(packed, 2);
    g_autoptr(Session) clone = session_clone(session, &(RunOptions){.threads = 1}, NULL);
    for (int length = 1; length < 40; length += 6)
        run_at_length(length % 4 == 1 ? session : clone, length, 160);
    ck_assert_int_eq(weight_store_additions(session->weights->store), packed);
}

TEST(the_cache_is_bounded) {
    g_autoptr(Session) session = session_of("(x: f32[n,1]) -> (y) { y = Neg(x); }", NULL);
    for (int length = 1; length < MAX_SPARE_SPECIALISATIONS + 100; length++)
        run_at_length(session, length, 1);
    ck_assert_uint_eq(specialisation_cache_stage(session->cache, session->model->graph, NULL)->specialisations.length,
                      MAX_SPARE_SPECIALISATIONS + 1);
    assert_run_gives(session, "f32[1,1] {2}", "f32[1,1] {-2}");
}

TEST(a_failed_run_leaves_the_session_usable) {
    g_autoptr(Session) session =
        session_of("(x: f32[3], s: i64[1]) -> (y) { i = NonZero(x); y = Reshape(i, s); }", NULL);
    g_autoptr(GError) error = NULL;
    ck_assert(!try_run(session, "f32[3] {1, 1, 0}; i64[1] {3}", &error));
    assert_error_matches(error, "model.onnx: node \"y\" \\(Reshape");
    assert_run_gives(session, "f32[3] {1, 1, 1}; i64[1] {3}", "i64[3] {0, 1, 2}");
}

TEST(strings_are_stored_as_text_and_not_in_a_program) {
    g_autoptr(Session) source = session_of("(x: string[2]) -> (y) { k = string[] {\"b\"}; y = Equal(x, k); }", NULL);
    g_autoptr(Session) session = saved_and_reopened(source);
    ck_assert(session->model);
    assert_run_gives(session, "string[2] {\"a\", \"b\"}", "bool[2] {0, 1}");
}

TEST(static_refuses_what_needs_stages_and_unrolls_what_it_can) {
    CompileOptions options = test_options("host");
    options.static_only = true;
    assert_model_refused("(x: f32[n]) -> (y) { y = Neg(x); }", &options, "f32[1] {1}", "--static.*--dim n=N");
    assert_model_refused("(x: f32[1]) -> (y) { y = NonZero(x); }", &options, "f32[1] {1}", "--static.*NonZero");
    g_autoptr(Session) session = session_of("(x: f32[1]) -> (y) { n = i64[] {5001};"
                                            "y = Loop(n, _, x) body=(i, c, v) -> (c, w) { w = Neg(v); }; }",
                                            &options);
    assert_run_gives(session, "f32[1] {2}", "f32[1] {-2}");
}

static GArray *draws(const char *text, uint64_t seed, int run) {
    g_autoptr(Session) source = session_of(text, NULL), stored = saved_and_reopened(source);
    g_autoptr(Session) session = session_clone(stored, &(RunOptions){1, seed}, NULL);
    for (; run > 0; run--)
        g_array_unref(try_run(session, "", NULL));
    return try_run(session, "", NULL);
}

static bool same_draw(const GArray *first, int i, const GArray *second, int j) {
    return tensor_equal(g_array_index(first, RunValue, i).tensor, g_array_index(second, RunValue, j).tensor);
}

TEST(random_ops_differ_by_node_run_and_seed) {
    const char *text = "() -> (a, b, own) { a = RandomUniform() shape=[4]; b = RandomUniform() shape=[4];"
                       "own = RandomUniform() shape=[4] seed=1.0; }";
    g_autoptr(GArray) base = draws(text, 0, 0), again = draws(text, 0, 0), later = draws(text, 0, 1),
                      other = draws(text, 1, 0);
    ck_assert(same_draw(base, 0, again, 0) && same_draw(base, 2, other, 2));
    ck_assert(!same_draw(base, 0, base, 1) && !same_draw(base, 0, later, 0) && !same_draw(base, 0, other, 0));
}

REPEATED_TEST(random_ops_differ_by_iteration, 2) {
    g_autofree char *text = g_strdup_printf("(%s) -> (y) { %s y = Loop(n, _) body=(i, c) -> (c, r) {"
                                            "r = RandomUniform() shape=[1]; }; }",
                                            _i ? "n: i64[]" : "", _i ? "" : "n = i64[] {2};");
    g_autoptr(Session) session = session_of(text, NULL);
    g_autoptr(GArray) outputs = try_run(session, _i ? "i64[] {2}" : "", NULL);
    const Tensor *drawn = g_array_index(outputs, RunValue, 0).tensor;
    ck_assert(tensor_double(drawn, 0) != tensor_double(drawn, 1));
}
