// What a session holds on to as shapes come and go.
#include "api/session/internal.h"
#include "tests/support/sessions.h"

static void run_at(Session *session, Dims dims) {
    g_auto(RunValue) input = run_value_of_tensor(tensor_new(&(Type){DT_F32, 2, {dims.at[0], dims.at[1]}}, NULL));
    g_auto(RunValue) output = {0};
    ck_assert(session_run(session, (const RunValue *[]){&input}, &output, NULL));
}

static int64_t stored_bytes(const Session *session) {
    g_autoptr(GArray) weights = weight_store_list(session->weights->store);
    int64_t bytes = 0;
    for (guint i = 0; i < weights->len; i++)
        bytes += type_bytes(&g_array_index(weights, StoredWeight, i).tensor->type);
    return bytes;
}

TEST(the_budget_counts_constants_that_depend_on_the_shape) {
    const char *path = scratch_model("model.onnx", "(x: f32[n,256]) -> (y) { s = Shape(x) end=1; zero = i64[1] {0};"
                                                   "table = f32[400,256] random; rows = Slice(table, zero, s);"
                                                   "w = f32[256,32] random; t = Add(x, rows); y = MatMul(t, w); }");
    CompileOptions options = test_options("host");
    g_autoptr(Session) session = session_open(path, &(RunOptions){1, .cache_bytes = 1 << 20}, NULL);
    ck_assert(session_configure(session, &options, NULL));
    run_at(session, DIMS(100, 256));
    int64_t additions = weight_store_additions(session->weights->store);
    for (int length = 101; length <= 200; length++)
        run_at(session, DIMS(length, 256));
    ck_assert_uint_eq(session_first_stage(session)->specialisations.length, 1 + 5); // of about 200 KB each
    ck_assert_int_lt(stored_bytes(session), 3 << 19);
    ck_assert_int_eq(weight_store_additions(session->weights->store), additions + 100); // `w` is not packed again
}

TEST(a_causal_mask_is_not_stored) {
    g_autoptr(Session) session =
        session_of("(x: f32[n,n]) -> (y) { s = Shape(x); ones = ConstantOfShape(s) value=f32[1] {1};"
                   "mask = Trilu(ones); y = Mul(x, mask); }",
                   NULL);
    run_at(session, DIMS(500, 500));
    int64_t bytes = 0;
    for (guint i = 0; i < session->whole->program->weights->len; i++)
        bytes += type_bytes(&((Tensor *)session->whole->program->weights->pdata[i])->type);
    ck_assert_int_lt(bytes, 20 * 500);
}

TEST(the_memory_of_a_huge_request_is_given_back) {
    g_autoptr(Session) session =
        session_of("(x: f32[n,1]) -> (y) { t = Transpose(x); p = MatMul(x, t); y = MatMul(p, x); }", NULL);
    run_at(session, DIMS(10, 1));
    run_at(session, DIMS(3000, 1));
    ck_assert(!session->memory.arena);
    run_at(session, DIMS(3000, 1)); // it is the usual size after all
    ck_assert_uint_gt(g_bytes_get_size(session->memory.arena), 30 << 20);
    run_at(session, DIMS(10, 1));
    ck_assert(!session->memory.arena);
    assert_run_gives(session, "f32[2,1] {1,2}", "f32[2,1] {5,10}");
}
