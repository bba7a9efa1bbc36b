// `tessera train` on a folder of images, and what `run` then makes of the written model.
#include "tests/support/training.h"

#define FIT TRAIN "--loss cross-entropy --batch 4 "

// Each class is a colour. The images differ in size and in noise, and lie at two depths.
static void write_images(const char *folder, int count) {
    static const char *const classes[] = {"Red one", "gr\u00fcn", "blue"};
    for (int i = 0; i < 3 * count; i++) {
        int width = 3 + i % 5, height = 4 + i % 4;
        const double *noise = numbers(g_str_hash(folder) + i, (int64_t)3 * width * height);
        g_autoptr(GString) text = g_string_new(NULL);
        g_string_printf(text, "P3 %d %d 255", width, height);
        for (int k = 0; k < 3 * width * height; k++)
            g_string_append_printf(text, " %d", (k % 3 == i % 3 ? 200 : 50) + (int)(40 * noise[k]));
        g_autofree char *name = g_strdup_printf("%s/%s/%s%d.PPM", folder, classes[i % 3], i % 2 ? "more/" : "", i);
        ck_assert(g_file_set_contents(scratch_path(name), text->str, -1, NULL));
    }
}

static void write_job(const char *input) {
    enter_scratch_folder();
    g_autofree char *graph = g_strconcat(
        "(x: ", input, ") -> (y: f32[?,7]) { ", initializer("c", DIMS(8, 3, 2, 2), NULL),
        initializer("w", DIMS(7, 8), NULL), initializer("b", DIMS(7), NULL),
        "h = Conv(x, c); t = Tanh(h); p = GlobalAveragePool(t); f = Flatten(p); y = Gemm(f, w, b) transB=1; }", NULL);
    write_model("m.onnx", graph);
    write_images("data", 8);
}

TEST(a_model_learns_its_folders_and_remembers_them) {
    write_job("f32[1,3,4,4]");
    write_images("test", 3);
    assert_shell(
        0, "",
        "echo BMW >data/blue/notes.txt; echo x >data/blue/._0.jpg; mkfifo data/blue/pipe; ln -s .. data/blue/up; "
        "echo x >data/README; rm -r test/Red*; mv test/gr* test/$'gru\\xcc\\x88n'");
    Outcome outcome =
        assert_shell(0, "100.0% +3 of 3 +1  blue\n +100.0% +3 of 3 +2  gr.+n\nwrote",
                     FIT "--new-head --normalize 0.5:0.25 --lr 0.05 --epochs 6 --validate test --plot p.svg");
    assert_matches(outcome.err, "passed over.*README, and others");
    assert_shell(0, "^3\n$", "grep -c '<polyline' p.svg");
    const char *said =
        assert_shell(0, " 0  Red one\n$", "tessera run out.onnx -i data/Red*/0.PPM --top 1 --device host").out;
    assert_shell(0, "", "tessera compile out.onnx --device host -o out.tsx");
    ck_assert_str_eq(said, shell("tessera run out.tsx -i data/Red*/0.PPM --top 1").out);
    ck_assert_str_eq(said, shell("tessera run out.tsx -i data/Red*/0.PPM --top 1 --normalize 0.5:0.25").out);
    ck_assert_str_ne(said, shell("tessera run out.tsx -i data/Red*/0.PPM --top 1 --normalize 0:1").out);
    // More training keeps the classes' numbers and the normalisation, though one class is missing.
    assert_shell(0, "", "mv log first; mv out.onnx m.onnx; " FIT "--data test --batch 6 --lr 0");
    g_autoptr(GArray) before = logged("first", "validation_loss"), after = logged("log", "loss");
    ck_assert_double_eq_tol(figure(before, 5), figure(after, 0), 1e-6);
}

TEST(an_open_size_is_remembered) {
    write_job("f32[N,3,H,W]");
    assert_shell(0, "", FIT "--new-head --steps 1 --shape x=4x3x6x5");
    assert_shell(0, "x: f32\\[1,3,6,5\\]", "tessera run out.onnx --device host -i data/Red*/0.PPM --show x");
}

TEST(what_is_wrong_with_a_folder_is_said_before_training) {
    write_job("f32[N,3,4,4]");
    assert_shell(1, "3 classes, and the model scores 7; --new-head", FIT);
    assert_shell(1, "class 'pink', which data does not",
                 "mkdir -p test/pink; cp data/Red*/0.PPM test/pink; " FIT "--new-head --validate test");
    assert_shell(1, "only the class 'pink'", FIT "--new-head --data test");
    assert_shell(1, "a subfolder of images for each class", FIT "--new-head --data test/pink");
    assert_shell(1, "2 of the images cannot be read.*blue/cut.ppm: damaged.*blue/empty.JPG: not a",
                 "head -c 30 data/Red*/0.PPM >data/blue/cut.ppm; touch data/blue/empty.JPG; " FIT "--new-head");
    assert_shell(0, "", "test ! -e out.onnx");
}

REPEATED_TEST(augmentation_follows_the_seed_and_survives_a_resume, 2) {
    write_job("f32[N,3,4,4]");
    const char *flags =
        _i ? "--new-head --validate 25% --device mk2 --tiles 8" : "--new-head --validate 0.25 --accumulate 2";
    assert_shell(0, "of 2 +0 .*of 2 +1 .*of 2 +2 ", FIT "%s --augment --steps 9 && mv out.onnx whole.onnx", flags);
    assert_shell(0, "", FIT "%s --augment --steps 3 --checkpoint c", flags);
    assert_shell(0, "", FIT "%s --augment --steps 9 --checkpoint c --resume --plot p.svg && cmp out.onnx whole.onnx",
                 flags);
    assert_shell(0, "^9\n$", "grep -c 'circle.*1f6fb5' p.svg");
    assert_shell(0, "", FIT "%s --steps 9 && ! cmp -s out.onnx whole.onnx", flags);
}

// With no learning, and the whole set in one batch, only augmentation can change the loss.
TEST(each_epoch_varies_the_images_anew_but_validation_does_not) {
    write_job("f32[N,3,4,4]");
    assert_shell(0, "",
                 FIT "--new-head --batch 24 --lr 0 --no-shuffle --epochs 2 --augment --validate data && mv log varied");
    assert_shell(0, "", FIT "--new-head --batch 24 --lr 0 --no-shuffle");
    g_autoptr(GArray) plain = logged("log", "loss"), varied = logged("varied", "loss");
    g_autoptr(GArray) validated = logged("varied", "validation_loss");
    ck_assert(figure(varied, 0) != figure(varied, 1) && figure(varied, 0) != figure(plain, 0));
    ck_assert_double_eq_tol(figure(validated, 1), figure(plain, 0), 1e-6);
}
