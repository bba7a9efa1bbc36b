// What `run --each` says of each file, as text and as JSON.
#include "tests/support/shell.h"

#define EACH "tessera run m.onnx --device host --each in "

static void write_files(void) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[1,2]) -> (y: f32[1,2]) { y = Reciprocal(x); }");
    save_npy(scratch_path("in/a.npy"), DT_F32, DIMS(1, 2), VALUES(4, 0));
    save_npy(scratch_path("in/c.npy"), DT_F32, DIMS(1, 2), VALUES(2, 2));
}

TEST(each_file_gets_a_line) {
    write_files();
    assert_shell(0, "^in/a.npy -> out/a.npz\nin/c.npy -> out/c.npz\n$", EACH "-o out/");
}

TEST(each_file_gets_a_record) {
    write_files();
    assert_shell(0,
                 "^{\"file\": \"in/a.npy\", \"ms\": [^,]+, \"outputs\": {\"y\": {\"type\": \"f32\", \"shape\": "
                 "\\[1, 2\\], \"values\": \\[0.25, \"inf\"\\]}}}\n{[^\n]*}\n$",
                 EACH "--json");
    assert_shell(0,
                 "\"top\": \\[\\[{\"class\": 0, \"label\": \"cat\", \"probability\": 0.5, \"score\": 0.5}\\]\\], "
                 "\"written\": \"out/c.npz\"}\n$",
                 EACH "--json --top 1 --labels <(echo cat; echo dog) -o out/");
    Outcome outcome = assert_shell(1, "1 of 3", "echo junk >in/$'b\\xff'; " EACH "--json");
    assert_matches(outcome.out, "\n{\"file\": \"in/b[^\"]+\", \"error\": \"[^\n]+\"}\n{\"file\": \"in/c.npy\"");
}
