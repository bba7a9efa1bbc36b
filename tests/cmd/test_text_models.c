// The IR's text form as a command's MODEL.
#include "tests/support/shell.h"

#define DEMO BUILD_ROOT "/examples/demo.onnx"

static void write_text(const char *text) {
    enter_scratch_folder();
    ck_assert(g_file_set_contents("m.txt", text, -1, NULL));
}

static const char affine[] = "\uFEFF# y = x * x + w\n"
                             "%x: f32[2] = input\n"
                             "%w: f32[2] = constant [10, 20]\n"
                             "%square = mul(%x, %x)\n"
                             "%y = add(%square, %w)\n"
                             "output %y\n";

REPEATED_TEST(a_text_runs_and_compiles, 2) {
    write_text(affine);
    const char *device = _i ? "mk2" : "host";
    assert_shell(0, "", "tessera run m.txt --device %s -i x=2,3 -o y.npy", device);
    assert_saved("y.npy", DT_F32, DIMS(2), VALUES(14, 29));
    assert_shell(0, "", "tessera compile m.txt --device %s -o m.tsx && tessera run m.tsx -i x=1,4 -o y.npy", device);
    assert_saved("y.npy", DT_F32, DIMS(2), VALUES(11, 36));
}

TEST(the_compilers_flags_apply_to_a_text) {
    write_text(affine);
    assert_shell(0, "", "tessera run m.txt -i x=2,3 --grad x -o out/");
    assert_saved("out/output_1.pb", DT_F32, DIMS(2), VALUES(4, 6));
    assert_shell(0, "", "tessera run m.txt --const x=2,3 --output square -o y.npy");
    assert_saved("y.npy", DT_F32, DIMS(2), VALUES(4, 9));
    assert_shell(0, "square.*4.*9", "tessera run m.txt -i x=2,3 --show square");
    assert_shell(0, "IR text.*x +f32\\[2\\]", "tessera info m.txt");
    assert_shell(1, "shape", "tessera dump m.txt --shape x=3");
    assert_shell(1, "no value named \"z\"", "tessera dump m.txt --output z");
    assert_shell(2, "needs the .onnx file", "tessera dump m.txt --loss mse");
}

static const char *const points[] = {"import", "layout", "schedule"};

REPEATED_TEST(a_dump_parses_back_and_computes_the_same, G_N_ELEMENTS(points)) {
    enter_scratch_folder();
    assert_shell(0, "", "tessera dump " DEMO " --after %s -o m.txt", points[_i]);
    // Values without names are numbered afresh.
    assert_shell(0, "",
                 "diff <(tessera dump m.txt --after import | sed 's/%%[0-9]*/%%/g') <(sed 's/%%[0-9]*/%%/g' m.txt)");
    const char *expected = assert_shell(0, "cubed", "tessera run " DEMO " -i image=$(seq -s, 1 16)").out;
    ck_assert_str_eq(assert_shell(0, "", "tessera run m.txt -i image=$(seq -s, 1 16)").out, expected);
}

TEST(a_text_without_its_weights_is_dumped_but_never_run) {
    write_text("%x: f32[40] = input\n%w: f32[40] = constant random(1)\n%y = mul(%x, %w)\noutput %y\n");
    assert_shell(0, "elided", "tessera dump m.txt -o short.txt && tessera dump short.txt");
    assert_shell(1, "short.txt: line 2: .*elided.*--constants", "tessera run short.txt -i x=$(seq -s, 40)");
    assert_shell(1, "elided", "tessera compile short.txt -o m.tsx");
    assert_shell(1, "elided", "tessera dump short.txt --constants");
    assert_shell(0, "", "tessera dump m.txt --constants -o whole.txt");
    assert_shell(0, "",
                 "for m in m whole; do tessera run $m.txt -i x=$(seq -s, 40) -o $m.npy; done; cmp m.npy whole.npy");
}

TEST(a_faulty_text_is_refused_with_its_line) {
    write_text("%x: f32[2] = input\n%y = neg(%z)\noutput %y\n");
    assert_shell(1, "m.txt: line 2: %z is not defined", "tessera run m.txt -i x=1,2");
    assert_shell(1, "no outputs", "head -1 m.txt >none.txt && tessera dump none.txt");
}
