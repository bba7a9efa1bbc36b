// The corners of training on several chips. tests/property/test_chips.c has the ordinary mixes.
#include "tests/support/training.h"

#include <math.h>

#define CHIPS "--device mk2 --tiles 4 --check-memory "
#define RUN TRAIN "--loss cross-entropy --batch 2 --steps 7 --lr 0.01 "
#define NORMALISED                                                                               \
    "s = f32[8] {9,9,9,9,9,9,9,9}; b = f32[8] {0,0,0,0,0,0,0,0}; u = f32[8] {0,0,0,0,0,0,0,1}; " \
    "v = f32[8] {1,1,1,1,1,1,1,2}; g, nu, nv = BatchNormalization(h, s, b, u, v) training_mode=1 epsilon=0.5;"

static void assert_same_initializer(const char *other, const char *name, double tolerance) {
    g_autoptr(Tensor) expected = read_initializer(other, name), actual = read_initializer("out.onnx", name);
    for (int64_t i = 0; i < type_count(&expected->type); i++)
        ck_assert_double_eq_tol(tensor_double(expected, i), tensor_double(actual, i), tolerance);
}

// The bias before a BatchNorm has no gradient but rounding noise, which Adam would turn into whole steps.
TEST(replicas_are_like_ranks_and_combine_with_them) {
    enter_scratch_folder();
    write_classifier(64, NORMALISED);
    const char *launch = "LSAN_OPTIONS=detect_leaks=0 mpirun --allow-run-as-root --oversubscribe --mca btl self,vader";
    assert_shell(0, "", "%s -n 4 " RUN "--freeze first.b --accumulate 2 && mv log host.log && mv out.onnx host.onnx",
                 launch);
    assert_shell(0, "",
                 "%s -n 2 " RUN CHIPS
                 "--freeze first.b --accumulate 2 --replicas 2 --chips 2 --pipeline --batches-per-step 3",
                 launch);
    assert_same_curve("host.log", "log", 1e-4);
    assert_same_initializer("host.onnx", "u", 1e-4);
    assert_same_initializer("host.onnx", "second.w", 1e-3);
}

// The first loss scale overflows, so steps are taken again from the middle of a run.
TEST(several_steps_in_a_run_change_no_bit) {
    enter_scratch_folder();
    write_classifier(24, NORMALISED);
    const char *run = RUN CHIPS "--precision fp16 --replicas 2 --accumulate 2 --schedule cosine --validate data";
    assert_shell(0, "", "%s && mv log one.log && mv out.onnx one.onnx", run);
    assert_shell(0, "", "%s --batches-per-step 4 && cmp one.onnx out.onnx", run);
    g_autoptr(GArray) scales = logged("log", "loss_scale");
    g_autoptr(GArray) expected = logged("one.log", "validation_loss"), actual = logged("log", "validation_loss");
    ck_assert_double_lt(figure(scales, 6), 65536);
    ck_assert(actual->len == 3 && figure(actual, 1) == figure(expected, 1));
    assert_same_curve("one.log", "log", 1e-12);
}

TEST(a_run_stops_at_the_step_that_diverges) {
    enter_scratch_folder();
    write_classifier(16, PLAIN);
    g_autofree double *x = g_memdup2(numbers(1, 96), 96 * sizeof(double));
    x[54] = NAN; // in the third step
    save_array("data", "x", DT_F32, DIMS(16, 6), x);
    assert_shell(1, "step 3: the loss is NaN.*row 9", RUN "--no-shuffle --accumulate 2");
    assert_shell(0, "", "mv out.onnx host.onnx");
    assert_shell(1, "step 3: the loss is NaN.*row 9", RUN CHIPS "--no-shuffle --replicas 2 --batches-per-step 4");
    assert_same_initializer("host.onnx", "second.w", 1e-5);
}

// Sixty-four rows of 64 numbers take 16 KB, and the chips have 240 KB each.
TEST(spilled_stashes_come_back) {
    enter_scratch_folder();
    g_autoptr(GString) text = g_string_new("(h0: f32[N,64]) -> (h12) {");
    for (int i = 1; i <= 12; i++) {
        g_autofree char *name = g_strdup_printf("w%d", i);
        g_string_append_printf(text, "%s m%d = Mul(h%d, w%d); t%d = Sin(m%d); h%d = Add(t%d, h%d);",
                               initializer(name, DIMS(64), NULL), i, i - 1, i, i, i, i, i, i - 1);
    }
    write_model("m.onnx", g_string_append(text, "}")->str);
    save_array("data", "h0", DT_F32, DIMS(512, 64), numbers(1, 32768));
    save_array("data", "target", DT_F32, DIMS(512, 64), numbers(2, 32768));
    assert_shell(0, "",
                 "echo '{\"tiles\": 4, \"bytes_per_tile\": 60000, \"workers\": 6, \"ghz\": 1, \"fp32_macs\": 8, "
                 "\"fp16_macs\": 32}' > device.json");
    const char *step = "--loss mse --batch 64 --device device.json --chips 2 --pipeline --replicas 2 --accumulate 4";
    assert_shell(0, "\"Restore\".*\"spilled_bytes\": [1-9]\\d{5}|\"spilled_bytes\": [1-9]\\d{5}.*\"Restore\"",
                 "tessera report m.onnx --json %s", step);
    assert_shell(0, "", TRAIN "--steps 3 --loss mse --batch 64 --accumulate 8 && mv log host.log");
    assert_shell(0, "", TRAIN "--steps 3 --check-memory %s", step);
    assert_same_curve("host.log", "log", 1e-4);
}
