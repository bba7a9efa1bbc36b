// --batch, from the shell.
#include "tests/support/training.h"

#include <jansson.h>

// Each example is divided by its own sum, behind a Reshape with the 1 baked in.
#define BAKED                                                                                                   \
    "opset 17 (x: f32[1,2,2], k: f32[]) -> (y: f32[1,4], total: f32[]) { s = i64[2] {1, 4}; r = Reshape(x, s);" \
    "total = ReduceSum(r) keepdims=0; q = Div(r, total); y = Mul(q, k); }"

static void write_baked(void) {
    enter_scratch_folder();
    write_model("m.onnx", BAKED);
    save_npy("x.npy", DT_F32, DIMS(2, 2, 2), VALUES(1, 1, 2, 4, 1, 0, 0, 3));
}

REPEATED_TEST(a_baked_batch_of_one_takes_any_size, 2) {
    write_baked();
    const char *device = _i ? "--device mk2 --tiles 4" : "--device host";
    assert_shell(0, "", "tessera run m.onnx --batch 2 %s -i x=x.npy -i k=8 -o out/", device);
    assert_saved("out/output_0.pb", DT_F32, DIMS(2, 4), VALUES(1, 1, 2, 4, 2, 0, 0, 6));
    assert_saved("out/output_1.pb", DT_F32, DIMS(2), VALUES(8, 4));
    assert_shell(0, "", "tessera compile m.onnx --batch 2 %s -o m.tsx", device);
    assert_shell(0, "", "tessera run m.tsx --batch 2 -i x=x.npy -i k=8 -o again/");
    assert_saved("again/output_0.pb", DT_F32, DIMS(2, 4), VALUES(1, 1, 2, 4, 2, 0, 0, 6));
    assert_shell(2, "--batch 2", "tessera run m.tsx --batch 3 -i x=x.npy -i k=8");
}

TEST(every_command_takes_a_batch) {
    write_baked();
    assert_shell(0, "f32\\[5,4\\]", "tessera dump m.onnx --batch 5");
    assert_shell(0, "", "tessera bench m.onnx --batch 5 --device host --seconds 0.01");
    assert_shell(0, "", "tessera check --against-reference m.onnx --batch 2 --device host -i x=x.npy -i k=8");
    assert_shell(0, "", "tessera dump m.onnx --after import --constants -o m.txt");
    assert_shell(0, "", "tessera run m.txt --batch 2 --device host -i x=x.npy -i k=8 -o out/");
    assert_saved("out/output_1.pb", DT_F32, DIMS(2), VALUES(8, 4));
    json_auto_t *report = json_loads(shell("tessera report m.onnx --batch 5 --tiles 4 --json").out, 0, NULL);
    ck_assert_double_eq_tol(json_number_value(json_object_get(report, "examples_per_s")) *
                                json_number_value(json_object_get(report, "modelled_ms")),
                            5000, 1e-3);
}

TEST(gradients_of_shared_inputs_add_up) {
    write_baked();
    assert_shell(0, "", "tessera run m.onnx --batch 2 --device host --output y --grad k -i x=x.npy -i k=8 -o out/");
    assert_saved("out/output_1.pb", DT_F32, NO_DIMS, VALUES(2));
}

TEST(other_axes_may_be_open_and_an_open_batch_is_set) {
    write_baked();
    write_model("open.onnx", "opset 17 (x: f32[n,2,2]) -> (y) { y = ReduceSum(x) keepdims=0; }");
    assert_shell(0, "", "tessera run open.onnx --batch 2 --device host -i x.npy -o y.npy");
    assert_saved("y.npy", DT_F32, NO_DIMS, VALUES(12));
    assert_shell(0, "", "tessera run open.onnx --dim n=1 --batch 2 --device host -i x.npy -o y.npy");
    assert_saved("y.npy", DT_F32, DIMS(2), VALUES(8, 4));
    write_model("wide.onnx", "opset 17 (x: f32[1,2,w]) -> (y) { y = ReduceSum(x) keepdims=0; }");
    assert_shell(0, "", "tessera compile wide.onnx --batch 2 --device host -o wide.tsx");
    assert_shell(0, "", "tessera run wide.tsx -i x.npy -o y.npy");
    assert_saved("y.npy", DT_F32, DIMS(2), VALUES(8, 4));
}

TEST(each_example_draws_its_own_random_numbers) {
    enter_scratch_folder();
    write_model("m.onnx", "opset 17 (x: f32[1,1]) -> (y) { y = RandomUniformLike(x); }");
    save_npy("x.npy", DT_F32, DIMS(2, 1), VALUES(0, 0));
    assert_shell(0, "", "tessera run m.onnx --batch 2 --device host -i x.npy -o y.npy");
    ck_assert_int_eq(shell("test \"$(tail -c 8 y.npy | head -c 4 | od)\" != \"$(tail -c 4 y.npy | od)\"").status, 0);
}

static const char *const loops[] = {
    "q, s, z = DynamicQuantizeLinear(x); w = i8[2,2] {1, -2, 3, 4}; p = MatMulInteger(q, w, z); f = Cast(p) to=1;"
    "y = Mul(f, s);",
    "w = f32[1,12,2] random; r = f32[1,12,3] random; t = Transpose(x) perm=[1,0,2];"
    "all, last = LSTM(t, w, r) hidden_size=3; y = Transpose(all) perm=[2,0,1,3];",
    "z = f32[1,2] {1, 2}; last, y = Scan(z, x) num_scan_inputs=1 scan_input_axes=[1] scan_output_axes=[1] "
    "body=(s, row) -> (next, out) { m = Mul(s, row); next = Tanh(m); out = Add(next, s); };",
};

REPEATED_TEST(loops_and_dynamic_quantisation_keep_the_examples_apart, G_N_ELEMENTS(loops)) {
    enter_scratch_folder();
    g_autofree char *text = g_strdup_printf("opset 17 (x: f32[1,300,2]) -> (y) { %s }", loops[_i]);
    write_model("m.onnx", text);
    enum { LENGTH = 600 };
    const double *x = numbers(1, 2 * LENGTH);
    save_npy("both.npy", DT_F32, DIMS(2, 300, 2), x);
    save_npy("second.npy", DT_F32, DIMS(1, 300, 2), x + LENGTH);
    ck_assert_str_eq(assert_shell(0, "", "tessera run m.onnx --batch 2 --device host -i both.npy -o all.npy").err, "");
    assert_shell(0, "", "tessera run m.onnx --device host -i second.npy -o one.npy");
    ck_assert_int_eq(shell("cmp <(tail -c 2400 all.npy) <(tail -c 2400 one.npy)").status, 0);
}

TEST(what_cannot_be_batched_is_refused) {
    enter_scratch_folder();
    write_model("m.onnx", "opset 17 (x: f32[2,3]) -> (y) { y = NonZero(x); }");
    assert_shell(1, "not a multiple of the model's fixed batch size, 2", "tessera compile m.onnx --batch 3 -o m.tsx");
    assert_shell(1, "--batch needs the model to be one stage, but node", "tessera compile m.onnx --batch 4 -o m.tsx");
    assert_shell(2, "--batch: '0' is not", "tessera compile m.onnx --batch 0 -o m.tsx");
}

static void write_fixed_classifier(void) {
    enter_scratch_folder();
    write_classifier(40, PLAIN);
    g_autofree char *text = g_strdup_printf(
        "opset 17 (x: f32[2,6]) -> (y) { %s %s %s %s %s mean = f32[8] {0,0,0,0,0,0,0,0}; var = f32[8] "
        "{1,1,1,1,1,1,1,1};"
        "h = MatMul(x, w); n, new_mean, new_var = BatchNormalization(h, scale, bias, mean, var) training_mode=1;"
        "ratio = f32[] {0.25}; on = bool[] {1}; d = Dropout(n, ratio, on); s = i64[2] {2, 8}; r = Reshape(d, s);"
        "y = Gemm(r, v, c); }",
        initializer("w", DIMS(6, 8), NULL), initializer("v", DIMS(8, 3), NULL), initializer("c", DIMS(3), NULL),
        initializer("scale", DIMS(8), NULL), initializer("bias", DIMS(8), NULL));
    write_model("m.onnx", text);
}

#define SGD "--loss cross-entropy --optimizer sgd --lr 0.01 --epochs 2 --validate data "

TEST(training_on_several_fixed_batches_at_once_equals_accumulating_them) {
    write_fixed_classifier();
    assert_shell(0, "", TRAIN SGD "--accumulate 6 && mv log apart && mv out.onnx apart.onnx");
    assert_shell(0, "", TRAIN SGD "--batch 6 --accumulate 2");
    assert_same_curve("log", "apart", 1e-5);
    g_autoptr(GArray) together = logged("log", "validation_loss"), apart = logged("apart", "validation_loss");
    ck_assert_double_eq_tol(figure(together, 1), figure(apart, 1), 1e-5);
    for (int i = 0; i < 2; i++) {
        const char *name = i ? "var" : "mean";
        g_autoptr(Tensor) got = read_initializer("out.onnx", name), wanted = read_initializer("apart.onnx", name);
        for (int k = 0; k < 8; k++)
            ck_assert_double_eq_tol(tensor_double(got, k), tensor_double(wanted, k), 1e-5);
    }
    assert_shell(0, "f32\\[6,8\\][^\n]* = matmul", "tessera dump m.onnx --loss cross-entropy --batch 6");
}

TEST(training_accumulates_what_does_not_fit_at_once) {
    enter_scratch_folder();
    g_autofree char *text = g_strdup_printf("opset 17 (x: f32[1,8192,2]) -> (y) { %s h = Mul(x, w); y = Softmax(h); }",
                                            initializer("w", DIMS(2), NULL));
    write_model("m.onnx", text);
    Outcome outcome =
        assert_shell(0, "\"examples\": 96", "tessera report m.onnx --loss mse --batch 96 --tiles 4 --json");
    assert_matches(outcome.err, "a batch of 96 does not fit at once, so each step adds up [0-9]+ of [0-9]+");
}
