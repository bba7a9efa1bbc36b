// Every output against every input, links, and names that could break a line.
#include "tests/support/training.h"

static void assert_each_spared(const char *const *commands, const char *const *inputs) {
    const char *sums = "find . -type f | sort | xargs cksum", *before = shell("%s", sums).out;
    for (; *commands; commands++) {
        for (const char *const *input = inputs; *input; input++) {
            // The link gives each input a name that every output takes.
            Outcome outcome = shell("ln -sf %s link.npz; %s link.npz", *input, *commands);
            ck_assert_msg(outcome.status > 0, "%s replaced %s", *commands, *input);
            assert_matches(outcome.err, "will not replace|two purposes");
        }
    }
    ck_assert_str_eq(shell("%s", sums).out, before);
}

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})
#define MODEL " m.onnx --tiles 4 --const c=c.npy -i x=x.npy -i set --plugin p.so "

TEST(no_output_replaces_an_input) {
    enter_scratch_folder();
    write_model("m.onnx",
                "(x: f32[2], c: f32[2], z: f32[2]) -> (y) { w = f32[2] external \"w.bin\" 0; y = Sum(x, c, z, w); }");
    save_npy("x.npy", DT_F32, DIMS(2), VALUES(1, 2));
    assert_shell(0, "",
                 "printf 12345678 >w.bin; cp x.npy c.npy; seq 2 >labels; mkdir set; cp " BUILD_ROOT
                 "/tests/plugins/softshrink.so p.so");
    save_pb("set/input_0.pb", "z", DT_F32, DIMS(2), VALUES(3, 4));
    assert_each_spared(LIST("tessera run" MODEL "-o", "tessera run" MODEL "--trace", "tessera bench" MODEL "--trace",
                            "tessera compile" MODEL "-o", "tessera dump" MODEL "-o", "tessera report" MODEL "-o"),
                       LIST("m.onnx", "w.bin", "x.npy", "c.npy", "set/input_0.pb", "p.so"));
    assert_each_spared(LIST("tessera run" MODEL "--labels labels -o"), LIST("labels"));
    assert_shell(2, "two purposes", "tessera run" MODEL "-o y.npz --trace ./y.npz");
    assert_shell(1, "will not replace",
                 "mkdir out; cp x.npy later.npy; ln -s ../later.npy out/x.npz; tessera run" MODEL
                 "--each x=x.npy later.npy -o out/");
    assert_shell(0, "", "cmp x.npy later.npy");
}

TEST(no_output_replaces_a_device_file) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[2]) -> (y) { y = Neg(x); }");
    assert_shell(0, "",
                 "echo '{\"tiles\": 4, \"bytes_per_tile\": 65536, \"workers\": 6, \"ghz\": 1, \"fp32_macs\": 16, "
                 "\"fp16_macs\": 64, \"exchange_bytes\": 4}' >d.json");
    assert_each_spared(LIST("tessera compile m.onnx --device d.json -o"), LIST("d.json"));
}

#define FIT TRAIN "--loss cross-entropy --validate held "

TEST(no_output_of_training_replaces_an_input_or_another_output) {
    enter_scratch_folder();
    write_classifier(8, PLAIN);
    assert_shell(0, "", "cp -r data held");
    const char *const *commands = LIST(FIT "-o", FIT "--log", FIT "--checkpoint", FIT "--trace");
    assert_each_spared(commands, LIST("m.onnx", "data/x.npy", "held/x.npy"));
    assert_each_spared(commands + 1, LIST("out.onnx", "out.onnx.data"));
    assert_each_spared(commands + 3, LIST("log", "out.onnx.ckpt"));
}

TEST(a_link_to_a_file_that_is_not_there_yet_is_followed) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[2]) -> (y) { y = Neg(x); }");
    const char *run = "tessera run m.onnx --device host -i x=1,2 -o";
    assert_shell(0, "", "mkdir a; ln -s a/next y.npy; ln -s real.npy a/next; %s y.npy && test -L y.npy -a -L a/next",
                 run);
    assert_saved("a/real.npy", DT_F32, DIMS(2), VALUES(-1, -2));
    assert_shell(1, "symbolic links", "ln -s loop.npy loop.npy; %s loop.npy", run);
    assert_shell(1, "No such file", "ln -s none/y.npy lost.npy; %s lost.npy", run);
    assert_shell(0, "", "test -L loop.npy -a -L lost.npy");
}

TEST(a_name_never_starts_a_line) {
    static const char *const commands[] = {
        "run m.onnx",
        "run m.onnx -i $'x\\nFORGED=1,2' -o y.npz --profile",
        "run m.onnx -i $'x\\nFORGED=1,2'",
        "run m.onnx -i other=1",
        "info m.onnx",
        "dump m.onnx --shape $'x\\nFORGED=2'",
        "bench m.onnx --seconds 0 --profile",
        "report m.onnx --tiles 4",
        "compile m.onnx -o m.tsx",
        "check m.onnx",
        "info odd.onnx",
        "run odd.onnx -i x=1",
    };
    enter_scratch_folder();
    write_model("m.onnx", "(\"x\nFORGED\": f32[N]) -> (\"y\nFORGED\") { \"y\nFORGED\" = Neg(\"x\nFORGED\"); }");
    write_model("odd.onnx", "(x: f32[1]) -> (y) { y = Op_FORGED(x); }");
    assert_shell(0, "", "LC_ALL=C sed -i 's/_FORGED/\\nFORGED/' odd.onnx");
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        assert_matches(shell("tessera %s 2>&1", commands[i]).out, "^(?!.*\nFORGED).+");
    assert_shell(1, "^tessera: error: [^\n]*x\\\\x0aFORGED[^\n]*\n$", "tessera run m.onnx");
}
