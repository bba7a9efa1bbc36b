// Compile options, defaults, gradients, and the promises that a run makes about the caller's tensors.
#include "cmd/check/check.h"
#include "tests/support/sessions.h"

static const char affine[] = "(x: f32[n], b: f32[1]) -> (y: f32[n]) { w = f32[1] {3}; b = f32[1] {10};"
                             "h = Mul(x, w); y = Add(h, b); }";

static GHashTable *table_of(const char *name, void *value, GDestroyNotify destroy) {
    GHashTable *table = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, destroy);
    g_hash_table_insert(table, (char *)name, value);
    return table;
}

TEST(dim_and_shape_fix_open_dimensions) {
    CompileOptions by_dim = test_options("host"), by_shape = by_dim;
    g_autoptr(GHashTable) dims = table_of("n", &(int64_t){2}, NULL);
    by_dim.dims = dims;
    g_autoptr(GHashTable) shapes = table_of("x", &DIMS(2), NULL);
    by_shape.shapes = shapes;
    for (int i = 0; i < 2; i++) {
        g_autoptr(Session) source = session_of(affine, i ? &by_dim : &by_shape), session = saved_and_reopened(source);
        ck_assert(!session_stage_break(source));
        assert_run_gives(session, "f32[2] {1, 2}", "f32[2] {13, 16}");
        g_autoptr(GError) error = NULL;
        ck_assert(!try_run(session, "f32[1] {1}", &error));
        assert_error_matches(error, "input \"x\" is f32\\[1\\], expected f32\\[2\\]");
    }
}

TEST(const_removes_an_input_and_output_cuts_the_model) {
    CompileOptions options = test_options("host");
    g_autoptr(GArray) shape = run_values_from_text("i64[2] {2, 1}");
    g_autoptr(GHashTable) constants = table_of("s", g_array_index(shape, RunValue, 0).tensor, NULL);
    options.constants = constants;
    options.outputs = (char *[]){"r", "a", NULL};
    g_autoptr(Session) source =
        session_of("(s: i64[2], x: f32[?]) -> (y) { a = Neg(x); r = Reshape(a, s); y = Wobble(r); }", &options);
    g_autoptr(Session) session = saved_and_reopened(source);
    assert_run_gives(session, "f32[2] {1, 2}", "f32[2,1] {-1, -2}; f32[2] {-1, -2}");
}

TEST(a_value_inside_a_function_can_be_an_output_and_one_inside_a_branch_cannot) {
    const char *model = "function F(a) -> (c) { b = Neg(a); c = Abs(b); } (x: f32[1], k: bool[]) -> (y) { z = F(x);"
                        "y = If(k) then_branch=() -> (z) {} else_branch=() -> (inner) { inner = Neg(z); }; }";
    CompileOptions options = test_options("host");
    options.outputs = (char *[]){"z/b", NULL};
    g_autoptr(Session) session = session_of(model, &options);
    assert_run_gives(session, "f32[1] {2}; bool[] {1}", "f32[1] {-2}");
    options.outputs = (char *[]){"inner", NULL};
    assert_model_refused(model, &options, "", "inside a branch");
}

TEST(options_that_name_nothing_are_refused) {
    CompileOptions plain = test_options("host"), options = plain;
    g_autoptr(GHashTable) misnamed = table_of("xx", &DIMS(2), NULL), misfit = table_of("x", &DIMS(2, 2), NULL);
    g_autoptr(GHashTable) dims = table_of("batch", &(int64_t){2}, NULL);
    options.dims = dims;
    assert_model_refused(affine, &options, "", "--dim names \"batch\"");
    options = plain;
    options.shapes = misnamed;
    assert_model_refused(affine, &options, "", "--shape names \"xx\"");
    options.shapes = misfit;
    assert_model_refused(affine, &options, "", "\"x\" is given the shape \\[2,2\\], expected f32\\[n\\]");
    options = plain;
    options.passes.grad = (char *[]){"h", NULL};
    assert_model_refused(affine, &options, "", "\"h\", which is neither an input nor an initializer");
    assert_model_refused("(h: i64[1]) -> (h) {}", &options, "", "\"h\", which is i64");
    options.outputs = (char *[]){"ghost", NULL};
    assert_model_refused(affine, &options, "", "no value named \"ghost\"");
}

TEST(wrong_inputs_are_named) {
    assert_model_refused(affine, NULL, "", "\"x\" \\(f32\\[n\\]\\) is not given");
    assert_model_refused(affine, NULL, "i64[1] {1}", "\"x\" is i64\\[1\\], expected f32\\[n\\]");
    assert_model_refused(affine, NULL, "seq()", "\"x\" is a sequence, expected a tensor");
}

TEST(an_input_with_an_initializer_may_be_given) {
    g_autoptr(Session) session = session_of(affine, NULL);
    assert_run_gives(session, "f32[1] {1}", "f32[1] {13}");
    assert_run_gives(session, "f32[1] {1}; f32[1] {20}", "f32[1] {23}");
    assert_run_gives(session, "f32[1] {1}", "f32[1] {13}");
}

REPEATED_TEST(gradients_have_default_seeds_and_weights, 2) {
    CompileOptions options = test_options("host");
    g_autoptr(GHashTable) dims = _i ? table_of("n", &(int64_t){2}, NULL) : NULL;
    options.dims = dims;
    options.passes.grad = (char *[]){"w", "b", "x", NULL};
    g_autoptr(Session) source = session_of(affine, &options), session = saved_and_reopened(source);
    const char *names[] = {"x", "b", "w", "y_grad"};
    for (int i = 0; i < 4; i++)
        ck_assert_str_eq(g_array_index(session_inputs(session), ValueInfo, i).name, names[i]);
    assert_run_gives(session, "f32[2] {1, 2}", "f32[2] {13, 16}; f32[1] {3}; f32[1] {2}; f32[2] {3, 3}");
    assert_run_gives(session, "f32[2] {1, 2}; _; f32[1] {5}; f32[2] {1, 10}",
                     "f32[2] {15, 20}; f32[1] {21}; f32[1] {11}; f32[2] {5, 50}");
    g_autoptr(GError) error = NULL;
    ck_assert(!try_run(session, "f32[2] {1, 2}; _; _; f32[1] {1}", &error));
    assert_error_matches(error, "\"y_grad\" is f32\\[1\\], expected f32\\[2\\]");
}

TEST(gradients_pass_through_control_flow_that_depends_on_data) {
    CompileOptions options = test_options("host");
    options.passes.grad = (char *[]){"x", NULL};
    g_autoptr(Session) session =
        session_of("(x: f32[]) -> (y) { yes = bool[] {1}; limit = f32[] {10};"
                   "y = Loop(_, yes, x) body=(i, c, v) -> (more, w) { w = Mul(v, x); more = Less(w, limit); }; }",
                   &options);
    assert_run_gives(session, "f32[] {2}", "f32[] {16}; f32[] {32}");
    assert_run_gives(session, "f32[] {3}", "f32[] {27}; f32[] {27}");
}

TEST(a_model_that_returns_no_tensor_has_a_zero_gradient) {
    CompileOptions options = test_options("host");
    options.passes.grad = (char *[]){"x", NULL};
    g_autoptr(Session) session = session_of("(x: f32[2]) -> (y) { y = SequenceEmpty(); }", &options);
    g_autoptr(GArray) outputs = try_run(session, "f32[2] {1, 2}", NULL);
    const RunValue *y = &g_array_index(outputs, RunValue, 0), *gradient = y + 1;
    ck_assert(y->kind == RUN_VALUE_SEQUENCE && run_value_count(y) == 0 && type_count(&gradient->tensor->type) == 2);
    ck_assert(tensor_double(gradient->tensor, 0) == 0 && tensor_double(gradient->tensor, 1) == 0);
}

TEST(a_host_step_never_cuts_a_gradient_silently) {
    CompileOptions options = test_options("host");
    options.passes.grad = (char *[]){"x", NULL};
    g_autoptr(Session) session = session_of("(x: f32[2]) -> (y) { i = NonZero(x); y = Gather(x, i); }", &options);
    assert_run_gives(session, "f32[2] {0, 7}", "f32[1,1] {7}; f32[2] {0, 1}");
    assert_model_refused("(x: f32[2]) -> (y) { y = Unique(x); }", &options, "f32[2] {0, 7}", "--grad.*Unique");
}

static const char *const doubling_models[] = {
    "(x: f32[2]) -> (y) { order = i64[2] {1, 0}; s = Gather(x, order); y = Add(s, s); }",
    "(x: f32[2]) -> (y) { i = NonZero(x); zero = i64[] {0}; j = Gather(i, zero); one = i64[] {1};"
    "order = Sub(one, j); s = Gather(x, order); y = Add(s, s); }",
};

REPEATED_TEST(an_output_is_written_into_unless_it_is_also_an_input, 2) {
    g_autoptr(Session) session = session_of(doubling_models[_i], NULL);
    g_autoptr(GArray) inputs = run_values_from_text("f32[2] {1, 2}"), outputs = run_values_from_text("f32[2] {0, 0}");
    RunValue *output = &g_array_index(outputs, RunValue, 0);
    g_auto(RunValue) first = run_value_copy(output);
    ck_assert(session_run(session, (const RunValue *[]){&g_array_index(inputs, RunValue, 0)}, output, NULL));
    ck_assert_ptr_eq(output->tensor, first.tensor);
    ck_assert(session_run(session, (const RunValue *[]){output}, output, NULL));
    assert_run_values_are(outputs, "f32[2] {4, 8}");
    ck_assert(tensor_double(first.tensor, 0) == 4 && tensor_double(first.tensor, 1) == 2);
}

TEST(writing_to_an_output_cannot_change_a_weight) {
    g_autoptr(Session) session = session_of("(x: f32[1]) -> (w, i) { w = f32[1] {2}; i = NonZero(x); }", NULL);
    g_autoptr(GArray) outputs = try_run(session, "f32[1] {1}", NULL);
    tensor_set_double(g_array_index(outputs, RunValue, 0).tensor, 0, 9);
    assert_run_gives(session, "f32[1] {1}", "f32[1] {2}; i64[1,1] {0}");
}

static void *run_many_lengths(void *session) {
    bool right = true;
    for (int length = 1; length < 30; length++) {
        Type type = {DT_F32, 1, {length}};
        g_auto(RunValue) input = run_value_of_tensor(tensor_new(&type, NULL)), output = {0};
        right = right && session_run(session, (const RunValue *[]){&input, NULL}, &output, NULL) &&
                tensor_double(output.tensor, length - 1) == 10;
    }
    return GINT_TO_POINTER(right);
}

TEST(clones_compile_and_run_at_once) {
    g_autoptr(Session) session = session_of(affine, NULL),
                       clone = session_clone(session, &(RunOptions){.threads = 1}, NULL);
    GThread *thread = g_thread_new("clone", run_many_lengths, clone);
    ck_assert(run_many_lengths(session));
    ck_assert(g_thread_join(thread));
}

// An op that is imported as a negation the first time and as a copy ever after stands for a miscompiled node, since the
// check compiles before it evaluates, and evaluates the reference in its second and third imports.
static int faulty_imports;

static void import_faulty(OnnxCall *c) {
    int round = faulty_imports++;
    c->out[0] = round == 1 || round == 2 ? c->in[0] : build_unary(c->b, OP_NEG, c->in[0]);
}

TEST(the_reference_check_names_the_first_node_that_differs) {
    static const OnnxOp faulty = {"test::Faulty", 1, ONNX_LATEST, "x:f", import_faulty};
    onnx_register_ops(&faulty, 1);
    g_autoptr(GArray) inputs = run_values_from_text("f32[2] {1, 2}");
    const RunValue *given[] = {&g_array_index(inputs, RunValue, 0), NULL};
    g_autoptr(Session) sound = session_of(affine, NULL);
    g_autoptr(Session) session =
        session_of("(x: f32[2]) -> (y) { a = Exp(x); b = Tanh(a); c = Add(a, b); d = test::Faulty(c);"
                   "e = Sin(x); f = Mul(d, e); y = Add(f, b); }",
                   NULL);
    g_auto(ReferenceVerdict) agreed = {0}, parted = {0};
    ck_assert(reference_check(sound, given, &agreed, NULL) && agreed.agrees && !agreed.node);
    ck_assert(reference_check(session, given, &parted, NULL) && !parted.agrees);
    ck_assert_str_eq(parted.node, "d");
    ck_assert_str_eq(parted.op, "test::Faulty");
}
