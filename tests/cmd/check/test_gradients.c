// The gradient check must pass what is right, at kinks and in narrow types too, and fail what is wrong.
#include "cmd/check/check.h"
#include "frontend/files/tensor_file.h"
#include "tests/frontend/ops/nodes.h"
#include "tests/support/shell.h"

// `x0` is a list of numbers for the first input, or NULL to have them made up.
static GArray *checked(const char *node, const char *inputs, const char *grad, const char *x0, GError **error) {
    const char *path = node_model_file(node, inputs);
    RunOptions run = {.threads = 1, .plugins = (char *[]){BUILD_ROOT "/tests/plugins/trials.so", NULL}};
    g_autoptr(Session) session = session_open(path, &run, error);

    ck_assert_ptr_nonnull(session);
    CompileOptions options;
    compile_options_init(&options);
    options.device.tiles = 7;
    options.passes.grad = grad ? g_strsplit(grad, ",", -1) : NULL;
    ck_assert(session_configure(session, &options, NULL));
    g_autoptr(GHashTable) given = g_hash_table_new(g_str_hash, g_str_equal);
    g_auto(RunValue) run_value = {0};
    if (x0) {
        run_value.tensor = tensor_from_text(x0, &g_array_index(session_inputs(session), ValueInfo, 0), NULL);
        g_hash_table_insert(given, "x0", &run_value);
    }
    GArray *verdicts = gradient_check(session, &options, given, 1, error);
    compile_options_clear(&options);
    return verdicts;
}

static const struct {
    const char *node, *inputs, *grad, *x0;
    guint names;
    DType dtype;
    double error; // what the worst must stay under
} right[] = {
    {"Conv 11 strides=[2,1]", "f32[1,3,20,20]; f32[4,3,3,3]; f32[4]", NULL, NULL, 3, DT_F64, 1e-5},
    {"MatMul 13", "f32[2,2]; const f32[2,2] 1,2,3,4", "x1", NULL, 1, DT_F64, 1e-5},
    {"com.acme::Cube 1", "f16[3,4]; f16[4]", NULL, NULL, 2, DT_F64, 2e-3},
    {"Identity 14", "f32[3]", NULL, NULL, 1, DT_F64, 1e-5},
    {"Add 14", "f32[3]; const f32[3] 1,-inf,-1e30", NULL, NULL, 1, DT_F64, 1e-5},
    {"Relu 14", "f32[3]", NULL, "-1,0,1", 1, DT_F64, 1e-5},
    {"Floor 13", "f32[3]", NULL, "0.5,1,1.5", 1, DT_F64, 1e-5},
    {"Sign 13", "f32[3]", NULL, "-1,0,1", 1, DT_F64, 1e-5},
    {"Softmax 13", "f32[4,1]", NULL, NULL, 1, DT_F64, 1e-5},
    {"org.test::Filter 1 taps=[1,2,3]", "f32[100]", NULL, NULL, 1, DT_F32, 1e-3},
};

REPEATED_TEST(a_right_gradient_passes, G_N_ELEMENTS(right)) {
    g_autoptr(GError) error = NULL;
    g_autoptr(GArray) verdicts = checked(right[_i].node, right[_i].inputs, right[_i].grad, right[_i].x0, &error);
    assert_no_error(error);
    ck_assert_uint_eq(verdicts->len, right[_i].names);
    for (guint i = 0; i < verdicts->len; i++) {
        const GradientVerdict *verdict = &g_array_index(verdicts, GradientVerdict, i);
        g_autofree char *text = gradient_verdict_text(verdict);
        ck_assert_msg(verdict->passed && verdict->probes > 1 && verdict->error < right[_i].error, "%s", text);
        ck_assert_int_eq(verdict->dtype, right[_i].dtype);
    }
}

static const char *const wrong[][2] = {{"2.04", "f32[8]"}, {"0.0", "f32[8]"}, {"-2.0", "f32[5000]"}};

REPEATED_TEST(a_wrong_gradient_fails, G_N_ELEMENTS(wrong)) {
    g_autofree char *node = g_strconcat("org.test::Square 1 slope=", wrong[_i][0], NULL);
    g_autoptr(GError) error = NULL;
    g_autoptr(GArray) verdicts = checked(node, wrong[_i][1], NULL, NULL, &error);
    assert_no_error(error);
    ck_assert(!g_array_index(verdicts, GradientVerdict, 0).passed);
}

static const char *const uncheckable[][3] = {
    {"Sqrt 13", "f32[20]", "is NaN at these inputs"},        {"Neg 13", "i32[2]", "no floating input"},
    {"Cast 24 to=24", "f32[2]", "too wide for differences"}, {"Cast 24 to=1", "f8e8m0[2]", "no sign or zero"},
    {"RandomUniformLike 1", "f32[2]", "random numbers"},
};

REPEATED_TEST(a_model_that_cannot_be_checked_is_refused, G_N_ELEMENTS(uncheckable)) {
    g_autoptr(GError) error = NULL;
    ck_assert_ptr_null(checked(uncheckable[_i][0], uncheckable[_i][1], NULL, NULL, &error));
    assert_error_matches(error, uncheckable[_i][2]);
}

TEST(a_shape_that_is_given_becomes_a_constant) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[4], s: i64[2]) -> (y: f32[A,B]) { y = Reshape(x, s); }");
    assert_shell(0, "x.*over 4 probes", "tessera check --gradients m.onnx -i s=2,2");
}
