// Usage and exit statuses, and the commands other than `run`.
#include "tests/support/shell.h"

#include <jansson.h>
#include <signal.h>

#define DEMO BUILD_ROOT "/examples/demo.onnx"

TEST(every_command_has_help_and_is_in_the_manual) {
    static const char *const commands[] = {"compile", "run", "dump", "report", "bench", "check", "ops", "info"};
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        g_autofree char *usage = g_strdup_printf("^Usage: tessera %s .*--device", commands[i]);
        assert_shell(0, usage, "tessera %s --help", commands[i]);
        assert_shell(0, commands[i], "tessera --help");
        assert_shell(0, "", "tessera manual man | grep -x '.SS %s'", commands[i]);
    }
    assert_shell(0, "import.*autodiff.*inplace", "tessera dump --help");
    assert_shell(0, "^tessera \\d+\\.\\d+\\.\\d+\n$", "tessera --version");
}

static void assert_completes(const char *words, const char *expected) {
    assert_shell(0, expected,
                 "source <(tessera manual bash); COMP_WORDS=(tessera %s); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); "
                 "_tessera; echo \"${COMPREPLY[*]}\"",
                 words);
}

TEST(bash_completes_commands_flags_and_values) {
    assert_completes("com", "^compile\n");
    assert_completes("run m.onnx --dev", "^--device\n");
    assert_completes("run m.onnx --device mk", "^mk1 mk2\n");
    assert_completes("dump --after auto", "^autodiff\n");
}

TEST(wrong_usage_has_status_2_and_offers_the_nearest_name) {
    static const char *const cases[][2] = {
        {"", "Usage"},
        {"complie", "did you mean 'compile'"},
        {"run", "operand is missing"},
        {"run " DEMO " extra", "unexpected operand 'extra'"},
        {"run " DEMO " --devcie host", "did you mean '--device'"},
        {"run " DEMO " --device hots", "did you mean 'host'"},
        {"run " DEMO " --device", "missing argument"},
        {"run " DEMO " --disable-pass inplce", "did you mean 'inplace'"},
        {"run " DEMO " --threads 0", "--threads"},
        {"run " DEMO " --seed -1", "--seed"},
        {"run " DEMO " --shape image", "NAME=1x3"},
        {"run " DEMO " --precision fp8", "fp16"},
        {"run " DEMO " --device host --tiles 4", "tiled device"},
        {"dump " DEMO " --after imprt", "did you mean 'import'"},
        {"dump " DEMO " --after all --format dot", "-o DIR"},
        {"dump " DEMO " --after lowr", "did you mean 'lower'"},
        {"dump " DEMO " --after lower --format json", "as text"},
        {"dump " DEMO " --format jsn", "did you mean 'json'"},
        {"compile " DEMO, "-o OUT.tsx"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        ck_assert_str_eq(assert_shell(2, cases[i][1], "tessera %s", cases[i][0]).out, "");
    assert_shell(1, "nowhere.onnx", "tessera run nowhere.onnx");
}

TEST(an_executable_takes_run_time_flags_and_no_new_ones) {
    enter_scratch_folder();
    assert_shell(0, "\\[64, ",
                 "tessera compile " DEMO
                 " -O0 -o m.tsx && tessera run m.tsx -i image=$(seq -s, 16) --threads 1 --seed 3");
    assert_shell(2, "already compiled.* --device", "tessera run m.tsx --device mk1");
    assert_shell(2, "already compiled.* --precision", "tessera bench m.tsx --precision fp16");
}

TEST(a_closed_pipe_is_quiet_and_a_full_disk_is_not) {
    Outcome closed = shell("exec 3> >(true); wait $!; tessera ops >&3");
    ck_assert_int_eq(closed.status, 128 + SIGPIPE);
    ck_assert_str_eq(closed.err, "");
    assert_shell(1, "standard output", "tessera --version >/dev/full");
}

TEST(colour_is_for_a_terminal_that_wants_it) {
    assert_shell(0, "\033\\[1m", "TERM=xterm NO_COLOR= script -qec 'tessera --help' /dev/null");
    assert_shell(0, "^[^\033]+$", "TERM=xterm NO_COLOR=1 script -qec 'tessera --help' /dev/null");
    assert_shell(0, "^[^\033]+$", "TERM=xterm tessera --help");
}

TEST(bench_prints_one_object_and_writes_a_trace) {
    enter_scratch_folder();
    Outcome outcome =
        assert_shell(0, "", "tessera bench " DEMO " --device host --json --seconds 0 --profile --trace t.json");
    json_auto_t *result = json_loads(outcome.out, 0, NULL), *trace = json_load_file("t.json", 0, NULL);
    double median, least, p99;
    int runs;
    json_t *steps;
    ck_assert_int_eq(json_unpack(result, "{sF sF sF si so}", "median_ms", &median, "min_ms", &least, "p99_ms", &p99,
                                 "runs", &runs, "steps", &steps),
                     0);
    ck_assert(0 < least && least <= median && median <= p99 && runs >= 5 && json_array_size(steps) > 0);
    ck_assert_uint_eq(json_array_size(json_object_get(trace, "traceEvents")), json_array_size(steps));
    assert_shell(0, "times the simulator.*modelled", "tessera bench " DEMO " --seconds 0");
}

TEST(check_passes_right_cases_and_fails_wrong_ones) {
    enter_scratch_folder();
    assert_shell(0, "", "mkdir -p cases/a/test_data_set_0 empty");
    write_model("cases/a/model.onnx", "(x: f32[2]) -> (y: f32[2]) { y = Mul(x, x); }");
    save_pb("cases/a/test_data_set_0/input_0.pb", "x", DT_F32, DIMS(2), VALUES(2, 3));
    save_pb("cases/a/test_data_set_0/output_0.pb", "y", DT_F32, DIMS(2), VALUES(4, 9.25));
    assert_matches(assert_shell(1, "1 of 1 cases failed", "tessera check cases").out,
                   "element 1 is 9, and 9.25 was expected");
    assert_shell(0, "1 of 1 cases passed", "echo '{\"atol\": 0.5}' >cases/a/case.json && tessera check cases");

    save_pb("cases/a/test_data_set_0/output_1.pb", "x_grad", DT_F32, DIMS(2), VALUES(4, 6));
    assert_shell(1, "failed", "tessera check cases");
    assert_shell(0, "passed",
                 "echo '{\"atol\": 0.5, \"flags\": [\"--grad\", \"x\"]}' >cases/a/case.json && tessera check cases/a");
    assert_matches(shell("echo '{\"flags\": [\"--plugin\", \"a.so\"]}' >cases/a/case.json && tessera check cases").out,
                   "unknown flag --plugin");
    assert_matches(shell("echo '{\"refuse\": \"x\"}' >cases/a/case.json && tessera check cases").out,
                   "must be refused");
    assert_shell(1, "holds no case", "tessera check empty");
}

TEST(check_holds_a_model_against_independent_calculations) {
    assert_shell(0, "^ok +image: worst error", "tessera check --gradients " DEMO);
    assert_shell(0, "^ok .*worst error", "tessera check --against-reference " DEMO);
}

TEST(ops_lists_all_that_is_missing_at_once) {
    enter_scratch_folder();
    write_model("m.onnx", "opset 17 (x: f32[1]) -> (c: f32[1]) { a = Twist(x); b = Relu(a); c = Shout(b); }");
    assert_matches(assert_shell(1, "Shout, Twist", "tessera ops m.onnx").out, "1  Relu +17 +yes +yes");
    assert_shell(0, "\nConv +1\\+ +yes +yes\n.*\nNonZero +\\S+ +no +host step\n", "tessera ops");
    assert_shell(0, "x +f32\\[1\\]", "tessera info m.onnx");
}

TEST(info_is_the_same_for_a_model_and_its_executable) {
    enter_scratch_folder();
    write_model(
        "m.onnx",
        "opset 17 (x: f32[batch,3]) -> (y: f32[batch,2]) { w = f32[3,2] {1, 2, 3, 4, 5, 6}; y = MatMul(x, w); }");
    const char *fixed = "ai.onnx 17.*parameters +6 \\(24 B\\).*x +f32\\[5,3\\].*y +f32\\[5,2\\].*FLOPs +60 ";
    assert_shell(0, fixed, "tessera info m.onnx --dim batch=5");
    assert_shell(0, fixed, "tessera compile m.onnx --dim batch=5 --device host -o m.tsx && tessera info m.tsx");
    assert_shell(0, "x +f32\\[batch,3\\].*FLOPs +12 ", "tessera info m.onnx");
    assert_shell(0, "parameters +6 .*x +f32\\[batch,3\\]", "tessera compile m.onnx -o m.tsx && tessera info m.tsx");
}

// A call that cmd/deferred_libraries.c lacks would link its library again, and slow every start.
TEST(the_program_starts_without_the_libraries_of_rare_formats) {
    assert_shell(0, "^libglib\n$", "objdump -p $(which tessera) | grep NEEDED | grep -oE 'lib(glib|zip|sndfile|exif)'");
}
