// Executables with open shapes: packed weights, programs for some shapes, and spares that are checked late.
#include "api/executable/executable.h"
#include "api/session/internal.h"
#include "tests/support/sessions.h"

// `w` has 2 MiB, so its spare has chunks of its own.
#define WEIGHTS "w = f32[1024,512] random;"
static const char *const models[] = {
    "(x: f32[n,1024]) -> (y) { " WEIGHTS "y = MatMul(x, w); }",
    "(x: f32[n,1024]) -> (y) { " WEIGHTS "s = ReduceSum(x) keepdims=0; c = GreaterOrEqual(s, s);"
    "k = i64[1] {1}; all = Expand(c, k); rows = Compress(x, all) axis=0; y = MatMul(rows, w); }",
};

static void assert_same_results(Session *first, Session *second, const char *inputs) {
    g_autoptr(GArray) got = try_run(first, inputs, NULL), want = try_run(second, inputs, NULL);
    ck_assert(got && want &&
              tensor_equal(g_array_index(got, RunValue, 0).tensor, g_array_index(want, RunValue, 0).tensor));
}

REPEATED_TEST(a_stored_model_packs_nothing, G_N_ELEMENTS(models)) {
    g_autoptr(Session) source = session_of(models[_i], NULL), stored = saved_and_reopened(source);
    assert_same_results(stored, source, "f32[3,1024] random");
    ck_assert_int_gt(weight_store_additions(source->weights->store), 0);
    ck_assert_int_eq(weight_store_additions(stored->weights->store), 0);
    assert_same_results(stored, source, "f32[40,1024] random");
}

REPEATED_TEST(a_prepared_shape_is_not_compiled, 2) {
    CompileOptions options = test_options(_i ? "mk2" : "host");
    options.prepare = (char *[]){"n=2", "x=3x2", NULL};
    g_autoptr(Session) source =
        session_of("(x: f32[n,2]) -> (y) { w = f32[2,1] {1, 10}; y = MatMul(x, w); }", &options);
    g_autoptr(Session) stored = saved_and_reopened(source), clone = session_clone(stored, &(RunOptions){1}, NULL);
    assert_run_gives(clone, "f32[2,2] {1,2,3,4}", "f32[2,1] {21,43}");
    assert_run_gives(clone, "f32[3,2] {1,2,3,4,5,6}", "f32[3,1] {21,43,65}");
    ck_assert_uint_eq(session_first_stage(clone)->specialisations.length, 0);
    assert_run_gives(clone, "f32[1,2] {1,2}", "f32[1,1] {21}");
    ck_assert_uint_eq(session_first_stage(clone)->specialisations.length, 1);
    assert_run_gives(clone, "f32[2,2] {4,3,2,1}", "f32[2,1] {34,12}");
}

TEST(a_shape_that_cannot_be_prepared_is_refused) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[b,n]) -> (y) { y = Neg(x); }");
    assert_shell(1, "--prepare n=2: it leaves the input \"x\" open", "tessera compile m.onnx --prepare n=2 -o m.tsx");
    assert_shell(1, "\"m\", which is not an open dimension", "tessera compile m.onnx --prepare m=2 -o m.tsx");
    assert_shell(2, "expected DIMENSION=16", "tessera compile m.onnx --prepare n=two -o m.tsx");
    assert_shell(2, "has none left", "tessera compile m.onnx --shape x=1x1 --prepare n=1 -o m.tsx");
    assert_shell(0, "\\[\\[?-1, -2",
                 "tessera compile m.onnx --prepare b=1,n=2 -o m.tsx && tessera run m.tsx --prepare b=1,n=2 -i x=1,2");
}

TEST(the_same_model_gives_the_same_bytes) {
    enter_scratch_folder();
    write_model(
        "m.onnx",
        "(x: f32[n,4], c: f32[4,2000]) -> (y, z) { w = f32[4,2000] random; y = MatMul(x, w); z = MatMul(x, c); }");
    assert_shell(0, "",
                 "for i in a b; do tessera compile m.onnx --device host --const c=$(seq -s, 8000) -o $i.tsx; done; cmp "
                 "a.tsx b.tsx");
}

TEST(a_damaged_spare_is_never_used) {
    enter_scratch_folder();
    write_model("m.onnx", models[0]);
    assert_shell(0, "", "tessera compile m.onnx --device host -o m.tsx");
    char *bytes;
    size_t size;
    ck_assert(g_file_get_contents("m.tsx", &bytes, &size, NULL));
    bytes[size - 1000] ^= 1;
    g_autoptr(GBytes) file = g_bytes_new_take(bytes, size);
    scratch_file("damaged.tsx", bytes, size);
    assert_shell(1, "damaged", "tessera info %s", scratch_path("damaged.tsx"));

    g_autoptr(Session) sound = session_open("m.tsx", &(RunOptions){1}, NULL);
    g_autoptr(Session) damaged = session_open_bytes(file, "damaged.tsx", &(RunOptions){1}, NULL);
    assert_same_results(damaged, sound, "f32[2,1024] random");

    // As if another version had packed the weights.
    g_autoptr(Executable) executable = executable_read(file, NULL, NULL, NULL);
    g_array_set_size(executable->weights, 0);
    ck_assert(executable_write(executable, "unpacked.tsx", NULL, NULL));
    assert_shell(1, "checksum of a weight", "tessera run unpacked.tsx -i x=$(seq -s, 1024)");
}
