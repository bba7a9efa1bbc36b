// The one node must give the very bytes that the pieces do.
#include "api/session/internal.h"
#include "backend/codelets/codelet.h"
#include "ir/ops/dynamic_quantize.h"
#include "tests/support/sessions.h"

#include <math.h>

static const struct {
    const char *nodes, *input; // the nodes make t of x
} cases[] = {
    {"t = Neg(x);", "f32[3,70,256] random"}, // whose rows are spaced apart
    {"t = Identity(x);", "f32[50001] random"},
    {"t = Transpose(x);", "f32[5,7,33] random"},
    {"a = i64[1] {0}; b = i64[1] {9999}; c = i64[1] {3}; t = Slice(x, a, b, a, c);", "f32[9000] random"},
    {"t = Abs(x);", "f32[41] random"},
    {"t = Identity(x);", "f32[3] {0, 0, 0}"},
    {"t = Identity(x);", "f32[4] {-127.5, 0.5, 1.5, 127.5}"},
    {"t = Identity(x);", "f32[3] {-1, nan, 2}"},
    {"t = Identity(x);", "f32[3] {-1, inf, 2}"},
    {"t = Identity(x);", "f32[3] {-3e38, 1, 3e38}"},
    {"t = Identity(x);", "f32[3] {-1e-44, 0, 1e-44}"},
};

static void assert_same(const Tensor *got, const Tensor *want) {
    ck_assert(tensor_equal(got, want) || (isnan(tensor_double(got, 0)) && isnan(tensor_double(want, 0))));
}

static void assert_codelet_runs(const Program *program) {
    const Kernel *last = program_kernel(program, program->kernels->len - 1);
    PreparedKernel prepared;
    ck_assert(program->kernels->len <= 2 && prepare_kernel(last, 1, &prepared, NULL));
    ck_assert_str_eq(prepared.codelet, "dynamic_quantize");
    prepared_kernel_clear(&prepared);
}

REPEATED_TEST(the_joined_node_gives_what_its_pieces_do, G_N_ELEMENTS(cases)) {
    g_autofree char *type = g_strndup(cases[_i].input, strcspn(cases[_i].input, " "));
    g_autofree char *model =
        g_strdup_printf("(x: %s) -> (y, s, z) { %s y, s, z = DynamicQuantizeLinear(t); }", type, cases[_i].nodes);
    CompileOptions options = test_options("host");
    options.passes.disabled = (char *[]){"dynamic-quantize", NULL};
    g_autoptr(Session) pieces = session_of(model, &options), source = session_of(model, NULL);
    g_autoptr(GArray) want = try_run(pieces, cases[_i].input, NULL);
    for (const char *const *isa = isa_supported(); *isa; isa++) {
        ck_assert(isa_select(*isa, NULL));
        g_autoptr(Session) joined = session_clone(source, &(RunOptions){3}, NULL);
        g_autoptr(GArray) got = try_run(joined, cases[_i].input, NULL);
        if (!strstr(cases[_i].nodes, "Transpose"))
            assert_codelet_runs(joined->whole->program);
        for (int i = 0; i < QUANTIZED_OUTPUTS; i++)
            assert_same(g_array_index(got, RunValue, i).tensor, g_array_index(want, RunValue, i).tensor);
    }
    isa_select(isa_supported()[0], NULL);

    g_autoptr(GArray) inputs = run_values_from_text(cases[_i].input);
    g_autoptr(Tensor) x = tensor_ref(g_array_index(inputs, RunValue, 0).tensor),
                      y = tensor_new(&(Type){DT_U8, 1, {type_count(&x->type)}}, NULL);
    float scale;
    uint8_t zero_point;
    View from = tensor_view(x),
         to[] = {tensor_view(y), view_dense(&(Type){DT_F32}, &scale), view_dense(&(Type){DT_U8}, &zero_point)};
    if (g_str_equal(cases[_i].nodes, "t = Identity(x);")) {
        ck_assert(op_evaluate(&(Op){&dynamic_quantize_primitive, NULL, 1, QUANTIZED_OUTPUTS}, &from, to, NULL));
        assert_same(y, g_array_index(want, RunValue, QUANTIZED_VALUES).tensor);
        ck_assert_int_eq(zero_point, tensor_int(g_array_index(want, RunValue, QUANTIZED_ZERO_POINT).tensor, 0));
    }
}
