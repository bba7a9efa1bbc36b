// `tessera train`: which weights move, what the written file keeps, the ways of saving memory, and bad data.
#include "tests/support/training.h"

#include <math.h>

#define CLASSIFY TRAIN "--loss cross-entropy --lr 0.05 "

static bool moved(const char *name) {
    g_autoptr(Tensor) before = read_initializer("m.onnx", name), after = read_initializer("out.onnx", name);
    return !tensor_equal(before, after);
}

TEST(a_classifier_learns) {
    enter_scratch_folder();
    write_classifier(200, PLAIN);
    assert_shell(0, "80 numbers in 3 tensors, for 200 steps of 20", CLASSIFY "--batch 20 --epochs 20 --validate data");
    g_autoptr(GArray) accuracies = logged("log", "validation_accuracy");
    ck_assert_uint_eq(accuracies->len, 20);
    ck_assert_double_gt(figure(accuracies, 19), 0.9);
    // The written file scores what the trainer said.
    assert_shell(0, "", "mv log first; mv out.onnx m.onnx; " CLASSIFY "--lr 0 --batch 200");
    g_autoptr(GArray) said = logged("first", "validation_loss"), found = logged("log", "loss");
    ck_assert_double_eq_tol(figure(said, 19), figure(found, 0), 1e-6);
}

static int compare_figures(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// With no learning and batches of one, a loss names its example.
TEST(each_epoch_is_a_new_order_from_the_seed) {
    enter_scratch_folder();
    write_classifier(12, PLAIN);
    assert_shell(0, "", "for s in 1 2; do " CLASSIFY "--lr 0 --batch 1 --epochs 2 --seed $s; mv log $s; done");
    assert_shell(0, "", CLASSIFY "--lr 0 --batch 1 --no-shuffle");
    g_autoptr(GArray) plain = logged("log", "loss"), one = logged("1", "loss"), two = logged("2", "loss");
    size_t epoch = 12 * sizeof(double);
    ck_assert(memcmp(one->data, two->data, epoch) != 0 && memcmp(one->data, one->data + epoch, epoch) != 0);
    g_array_sort(plain, compare_figures);
    for (size_t i = 0; i < 2; i++) {
        qsort(one->data + i * epoch, 12, sizeof(double), compare_figures);
        ck_assert_mem_eq(one->data + i * epoch, plain->data, epoch);
    }
}

static void write_normalized_classifier(int training_mode) {
    g_autofree char *nodes = g_strdup_printf(
        "%s%s%s%s%s%s%s n%s = BatchNormalization(h, gain, shift, mean, variance) training_mode=%d;"
        "c = Clip(n, low); s = Mul(c, half); g = Max(s, mask);",
        initializer("gain", DIMS(8), NULL), initializer("shift", DIMS(8), NULL), initializer("mean", DIMS(8), NULL),
        initializer("variance", DIMS(8), VALUES(1, 2, 3, 4, 1, 2, 3, 4)), initializer("low", NO_DIMS, VALUES(-0.1)),
        initializer("half", DIMS(1), VALUES(0.5)), initializer("mask", DIMS(8), (const double[8]){-1e9}),
        training_mode ? ", next_mean, next_variance" : "", training_mode);
    write_classifier(16, nodes);
}

TEST(statistics_and_constants_stay) {
    enter_scratch_folder();
    write_normalized_classifier(0);
    assert_matches(assert_shell(0, "", CLASSIFY "--steps 2").err, "2 of the initializers, such as 'half'");
    ck_assert(moved("first.w") && moved("first.b") && moved("second.w") && moved("gain") && moved("shift"));
    ck_assert(!moved("mean") && !moved("variance") && !moved("low") && !moved("half") && !moved("mask"));
    assert_shell(0, "", CLASSIFY "--train 'first.*,half' --train 'm*' --freeze '*.b'");
    ck_assert(moved("first.w") && moved("half") && !moved("first.b") && !moved("second.w") && !moved("mean"));
    assert_shell(1, "--freeze 'frist.w' matches no .*'first.w'", CLASSIFY "--freeze frist.w");
    assert_shell(1, "no weight to train", CLASSIFY "--freeze '*'");
}

TEST(batch_norm_in_training_mode_tracks_its_statistics) {
    enter_scratch_folder();
    write_normalized_classifier(1);
    assert_shell(0, "", CLASSIFY "--lr 0 --steps 2 --validate data");
    g_autoptr(Tensor) w = read_initializer("m.onnx", "first.w"), b = read_initializer("m.onnx", "first.b");
    g_autoptr(Tensor) old = read_initializer("m.onnx", "mean"), new = read_initializer("out.onnx", "mean");
    const double *x = numbers(1, (int64_t)16 * 6);
    for (int k = 0; k < 8; k++) {
        double mean = tensor_double(b, k);
        for (int i = 0; i < 16 * 6; i++)
            mean += x[i] * tensor_double(w, i % 6 * 8 + k) / 16;
        ck_assert_double_eq_tol(tensor_double(new, k), 0.81 * tensor_double(old, k) + 0.19 * mean, 1e-6);
    }
    ck_assert(moved("variance"));
}

TEST(all_else_in_the_file_is_kept) {
    enter_scratch_folder();
    write_classifier(8, PLAIN "doc_string \"about the graph\"; far = f32[1] external \"far.bin\" 0;");
    // Field 1000 of the model, which no version of ONNX has.
    assert_shell(0, "", "printf '\\xc2\\x3e\\x07unknown' >>m.onnx; printf '\\0\\0\\xc0\\x3f' >far.bin; mkdir away");
    assert_shell(0, "about the graph.*\xc2\x3e\x07unknown", CLASSIFY "-o away/out.onnx && tr -d '\\0' <away/out.onnx");
    g_autoptr(Tensor) far = read_initializer("away/out.onnx", "far");
    ck_assert_double_eq(tensor_double(far, 0), 1.5);
}

TEST(accumulated_batches_are_one_large_batch) {
    enter_scratch_folder();
    write_classifier(50, PLAIN);
    assert_shell(0, "", CLASSIFY "--optimizer sgd --lr 1 --momentum 0.5 --steps 6 --batch 12 --log whole");
    assert_shell(0, "", CLASSIFY "--optimizer sgd --lr 1 --momentum 0.5 --steps 6 --batch 4 --accumulate 3");
    assert_same_curve("log", "whole", 1e-5);
}

TEST(half_precision_scales_the_loss_and_keeps_small_updates) {
    enter_scratch_folder();
    write_classifier(32, PLAIN);
    assert_shell(0, "", CLASSIFY "--steps 8 --log single && " CLASSIFY "--steps 8 --precision fp16");
    assert_same_curve("log", "single", 3e-3);
    // These gradients overflow at the first scale, and their updates are too small for a float16 weight.
    const char *flags = "--optimizer sgd --lr 1e-6 --steps 3 --loss mse";
    save_array("data", "target", DT_F32, DIMS(32, 3), (const double[96]){900});
    assert_shell(0, "", TRAIN "%s -o single.onnx && " TRAIN "%s --precision fp16", flags, flags);
    g_autoptr(GArray) scales = logged("log", "loss_scale");
    ck_assert_double_lt(figure(scales, 0), 65536);
    g_autoptr(Tensor) single = read_initializer("single.onnx", "first.b"),
                      half = read_initializer("out.onnx", "first.b");
    ck_assert(moved("first.b"));
    for (int i = 0; i < 8; i++)
        ck_assert_double_eq_tol(tensor_double(half, i), tensor_double(single, i), 2e-7);
}

static double arena_bytes(const char *flags) {
    Outcome outcome = assert_shell(0, "",
                                   "tessera report m.onnx --device host --json --loss cross-entropy --batch 512 %s | "
                                   "grep -oP 'tile_bytes\": \\[\\K\\d+'",
                                   flags);
    return g_ascii_strtod(outcome.out, NULL);
}

TEST(recomputation_saves_memory_and_changes_nothing) {
    g_autoptr(GString) layers = g_string_new("t0 = Tanh(h); g = Tanh(t24);");
    for (int i = 0; i < 24; i++) {
        g_autofree char *name = g_strdup_printf("w%d", i);
        g_string_append_printf(layers, "%s p%d = MatMul(t%d, w%d); t%d = Sin(p%d);",
                               initializer(name, DIMS(8, 8), NULL), i, i, i, i + 1, i);
    }
    enter_scratch_folder();
    write_classifier(16, layers->str);
    assert_shell(0, "", CLASSIFY "--steps 3 -o plain.onnx && " CLASSIFY "--steps 3 --recompute --verify");
    assert_shell(0, "", "cmp plain.onnx out.onnx");
    ck_assert_double_lt(arena_bytes("--recompute"), arena_bytes("") / 2);
}

TEST(the_defining_ops_train_on_tiles_as_on_the_host) {
    enter_scratch_folder();
    g_autofree char *graph =
        g_strconcat("opset 9 opset com.acme 1 opset poptorch.custom_ops 1 (x: f32[2,2,6,6]) -> (y: f32[2,3,6,6]) {",
                    initializer("w", DIMS(3, 2, 3, 3), NULL), initializer("b", DIMS(3), NULL),
                    initializer("lift", DIMS(3, 1, 1), NULL), initializer("scales", DIMS(4), VALUES(1, 1, 2, 2)),
                    "c = Conv(x, w, b); u = Upsample(c, scales); m = MaxPool(u) kernel_shape=[3,3];"
                    "a = AveragePool(m) kernel_shape=[4,4]; l = poptorch.custom_ops::UpsampleBilinear2d(a);"
                    "y, cube = com.acme::Cube(l, lift); }",
                    NULL);
    write_model("m.onnx", graph);
    save_array("data", "x", DT_F32, DIMS(2, 2, 6, 6), numbers(1, 144));
    save_array("data", "target", DT_F32, DIMS(2, 3, 6, 6), numbers(2, 216));
    assert_shell(0, "", TRAIN "--loss mse --lr 0.02 --steps 8 --log host");
    assert_shell(0, "", TRAIN "--loss mse --lr 0.02 --steps 8 --device mk2 --check-memory");
    assert_same_curve("log", "host", 1e-4);
    g_autoptr(GArray) losses = logged("log", "loss");
    ck_assert(figure(losses, 7) < 0.8 * figure(losses, 0) && moved("lift") && moved("b") && !moved("scales"));
    assert_shell(0, "AddBiasBiasGrad.*w\\$velocity", "tessera dump m.onnx --loss mse --optimizer sgd --momentum 0.9");
    assert_shell(0, "\"cycles\"", "tessera report m.onnx --loss mse --json");
}

TEST(other_types_of_data_are_converted_with_a_note) {
    enter_scratch_folder();
    write_classifier(4, PLAIN);
    save_array("data", "target", DT_I64, DIMS(4), VALUES(0, 2, 1, 1));
    assert_shell(0, "", CLASSIFY "-o exact.onnx");
    save_array("data", "x", DT_F64, DIMS(4, 6), numbers(1, 24));
    save_array("data", "target", DT_I16, DIMS(4), VALUES(0, 2, 1, 1));
    assert_matches(assert_shell(0, "", CLASSIFY "&& cmp exact.onnx out.onnx").err,
                   "'x' is converted from f64 to f32.*'target' is converted from i16 to i64");
}

TEST(bad_data_is_refused_by_array_and_row) {
    enter_scratch_folder();
    write_classifier(4, PLAIN);
    assert_shell(1, "4 examples, and one step takes 1 x 5", CLASSIFY "--batch 5");
    assert_shell(1, "row of the array 'target' is \\[\\], but each row of the output is \\[3\\]", TRAIN "--loss mse");
    save_array("data", "target", DT_I32, DIMS(4), VALUES(0, 1, 3, 1));
    assert_shell(1, "array 'target', row 2: the label 3 is out of range", CLASSIFY);
    save_array("data", "target", DT_F32, DIMS(4), VALUES(0, 0.5, -1, 1));
    assert_shell(1, "array 'target', row 1: the label 0.5", CLASSIFY);
    save_array("data", "target", DT_I32, DIMS(3), VALUES(0, 1, 1));
    assert_shell(1, "'target' has 3 rows, but 'x' has 4", CLASSIFY);
    save_array("data", "x", DT_F32, DIMS(3, 5), numbers(1, 15));
    assert_shell(1, "'x' has the shape \\[3,5\\].*f32\\[N,6\\]", CLASSIFY);
    assert_shell(1, "data/x.npy", "rm data/x.npy; " CLASSIFY);
    ck_assert(!g_file_test("out.onnx", G_FILE_TEST_EXISTS));
}

TEST(wrong_usage_is_refused_before_training) {
    enter_scratch_folder();
    write_classifier(4, PLAIN);
    assert_shell(2, "did you mean 'mse'", TRAIN "--loss mes");
    assert_shell(2, "--momentum does not apply to --optimizer adam", CLASSIFY "--momentum 0.9");
    assert_shell(2, "--beta2: 1 is out of range", CLASSIFY "--beta2 1");
    assert_shell(2, "--steps or --epochs", CLASSIFY "--steps 1 --epochs 1");
    assert_shell(2, "two purposes", CLASSIFY "--checkpoint ./out.onnx");
    assert_shell(1, "will not replace it", CLASSIFY "-o m.onnx");
    assert_shell(1, "cannot write nowhere/out.onnx", CLASSIFY "-o nowhere/out.onnx");
    ck_assert(!g_file_test("log", G_FILE_TEST_EXISTS));
}

REPEATED_TEST(a_nan_loss_keeps_the_last_good_weights, 2) {
    const char *batches = _i ? "--batch 1 --accumulate 2" : "--batch 2";
    enter_scratch_folder();
    write_normalized_classifier(1);
    double x[16 * 6];
    memcpy(x, numbers(1, G_N_ELEMENTS(x)), sizeof x);
    x[7 * 6 + 2] = NAN;
    save_array("data", "x", DT_F32, DIMS(16, 6), x);
    assert_shell(0, "", CLASSIFY "%s --no-shuffle --steps 3 -o good.onnx --checkpoint good", batches);
    assert_shell(1, "step 4: the loss is NaN \\(array 'x', row 7.*last good weights are in out.onnx",
                 CLASSIFY "%s --no-shuffle --checkpoint last", batches);
    assert_shell(0, "", "cmp good.onnx out.onnx && cmp good last");
}

// The root of zero has no finite slope.
TEST(a_gradient_that_is_not_finite_stops_the_run) {
    enter_scratch_folder();
    write_classifier(4, "zero = Sub(h, h); g = Sqrt(zero);");
    assert_shell(1, "step 1: the gradient of 'first.b' is NaN", CLASSIFY "-O0");
    ck_assert(!moved("first.w") && !moved("first.b"));
}

// Only the last example makes |h| zero, where its root has no slope. The second layer's gradient is still finite.
TEST(a_partial_update_does_not_replace_a_checkpoint) {
    enter_scratch_folder();
    write_classifier(4, "p = MatMul(x, first.w); s = Mul(p, p); r = Sqrt(s); g = Add(r, h);");
    double x[4 * 6] = {0};
    memcpy(x, numbers(1, 18), 18 * sizeof *x);
    save_array("data", "x", DT_F32, DIMS(4, 6), x);
    const char *run = CLASSIFY "-O0 --batch 1 --no-shuffle --checkpoint-every 2 --checkpoint";
    assert_shell(0, "", "%s good --steps 2", run);
    assert_shell(1, "step 4: the gradient of 'first.w'.*have taken this step.*from last, after step 2", "%s last", run);
    assert_shell(0, "", "cmp good last");
}

TEST(weights_that_have_overflowed_replace_nothing) {
    enter_scratch_folder();
    write_classifier(4, PLAIN);
    assert_shell(0, "", CLASSIFY "--steps 1 --checkpoint last && cp last good && cp out.onnx good.onnx");
    assert_shell(1, "step 3: .*is not finite\n.*from last, after step 1",
                 CLASSIFY "--steps 5 --checkpoint last --resume --lr 1e39");
    assert_shell(0, "", "cmp good last && cmp good.onnx out.onnx");
}
