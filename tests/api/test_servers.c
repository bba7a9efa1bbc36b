// What a server asks of the library: child processes, clones, and memory that does not grow with what it has served.
#include "api/library.h"
#include "ir/tensor/strings.h"
#include "tests/support/sessions.h"

#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

static TesseraSession *open_text(const char *text, const char *device) {
    g_autoptr(TesseraOptions) options = tessera_options_new();
    ck_assert(tessera_options_set(options, "device", device) && tessera_options_set(options, "threads", "3"));
    TesseraSession *session = tessera_open(scratch_model("m.onnx", text), options);
    ck_assert_msg(session, "%s", tessera_error());
    return session;
}

enum { MOST_ROWS = 64, COLUMNS = 4096 };

static bool doubles(TesseraSession *session, int64_t rows) {
    static const float x[MOST_ROWS * COLUMNS] = {21};
    return tessera_bind_input(session, "x", &(TesseraArray){TESSERA_FLOAT32, 2, {rows, COLUMNS}, x}) &&
           tessera_run(session) && *(const float *)tessera_result(session, 0).data == 42;
}

static atomic_bool forks_done;
static atomic_int runs;

static void *keep_compiling(void *session) {
    for (; !forks_done; runs++)
        ck_assert(doubles(session, 1 + runs % MOST_ROWS));
    return NULL;
}

static void assert_child_succeeds(pid_t child) {
    int status;
    ck_assert(waitpid(child, &status, 0) == child && status == 0);
}

TEST(a_child_process_uses_clones_and_closes_what_it_inherits) {
    g_autoptr(TesseraSession) original = open_text("(x: f32[N,4096]) -> (y) { y = Add(x, x); }", "host");
    g_autoptr(TesseraSession) busy = tessera_clone(original);
    ck_assert(doubles(original, MOST_ROWS));
    GThread *thread = g_thread_new("busy", keep_compiling, busy);
    while (runs < MOST_ROWS / 4) // a thread that is still starting may hold a lock of ASan's allocator
        g_usleep(20000);
    for (int i = 1; i <= 8; i++) {
        pid_t child = fork();
        if (child == 0) {
            bool right = doubles(busy, MOST_ROWS) && (i % 2 || doubles(original, MOST_ROWS));
            TesseraSession *clone = tessera_clone(original);
            tessera_close(original);
            right = right && doubles(clone, MOST_ROWS - i);
            tessera_close(clone);
            _exit(!right);
        }
        assert_child_succeeds(child);
    }
    forks_done = true;
    g_thread_join(thread);
}

static double draw(TesseraSession *session) {
    return tessera_run(session) ? *(const double *)tessera_result(session, 0).data : -1;
}

static double draw_in_clone(TesseraSession *session) {
    g_autoptr(TesseraSession) clone = tessera_clone(session);
    return draw(clone);
}

static double draw_in_childs_clone(TesseraSession *session) {
    int ends[2];
    ck_assert(pipe(ends) == 0);
    pid_t child = fork();
    double number = child == 0 ? draw_in_clone(session) : -1;
    if (child == 0)
        _exit(write(ends[1], &number, sizeof number) != sizeof number);
    assert_child_succeeds(child);
    ck_assert(read(ends[0], &number, sizeof number) == sizeof number);
    return number;
}

TEST(clones_draw_their_own_numbers_and_the_same_ones_each_time) {
    const char *model = "() -> (y) { y = RandomUniform() shape=[1] dtype=11; }";
    g_autoptr(TesseraSession) session = open_text(model, "host"), again = open_text(model, "host");
    g_autoptr(TesseraSession) clone = tessera_clone(session);
    double numbers[] = {draw(session),
                        draw(clone),
                        draw_in_clone(clone),
                        draw_in_childs_clone(session),
                        draw_in_childs_clone(session),
                        draw_in_clone(session)};
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        for (size_t k = 0; k < i; k++)
            ck_assert(numbers[i] >= 0 && numbers[i] != numbers[k]);
    ck_assert(draw(again) == numbers[0] && draw_in_clone(again) == numbers[1]);
}

TEST(saving_spares_the_files_that_a_session_was_made_from) {
    scratch_file("w.bin", (float[]){1, 2}, 2 * sizeof(float));
    g_autoptr(TesseraSession) original =
        open_text("(x: f32[2]) -> (y) { w = f32[2] external \"w.bin\" 0; y = Add(x, w); }", "host");
    g_autoptr(TesseraSession) clone = tessera_clone(original);
    assert_shell(0, "", "cat m.onnx w.bin >kept; mkdir inner; ln m.onnx inner/hard");
    ck_assert(chdir("inner") == 0 && !tessera_save(original, "../m.onnx") && !tessera_save(clone, "../w.bin") &&
              !tessera_save(clone, "hard"));
    assert_matches(tessera_error(), "will not replace");
    ck_assert(tessera_save(clone, "m.onnx") && tessera_save(clone, "m.onnx") && chdir("..") == 0);
    assert_shell(0, "", "cat m.onnx w.bin | cmp - kept");
}

TEST(an_error_is_one_line) {
    g_autoptr(TesseraSession) session = open_text("(\"a\nb\": f32[2]) -> (y) { y = Neg(\"a\nb\"); }", "host");
    ck_assert(!tessera_run(session));
    assert_matches(tessera_error(), "^[^\n]*a\\\\x0ab[^\n]*$");
}

// A whole program, and one in stages. Each result must outlive its input, and the next run's strings.
// A cast from strings is compiled for their very contents, which the session keeps, within 64 MiB.
TEST(the_text_that_stages_are_compiled_for_counts_against_their_budget) {
    enum { TEXT_BYTES = 8 << 20, RUNS = 16 };
    strings_settle();
    int64_t before = strings_alive();
    TesseraSession *session = open_text("(x: string[1]) -> (y) { y = Cast(x) to=7; }", "host");
    g_autofree char *number = g_strnfill(TEXT_BYTES, ' ');
    for (int run = 0; run < RUNS; run++) {
        number[g_snprintf(number, TEXT_BYTES, "%d", run)] = ' ';
        RunValue input = run_value_of_tensor(tensor_new(&(Type){DT_STRING, 1, {1}}, NULL));
        tensor_set_string(input.tensor, 0, number);
        library_bind_input(session, 0, &input);
        ck_assert_msg(tessera_run(session), "%s", tessera_error());
        ck_assert_double_eq(tensor_double(library_result(session, 0)->tensor, 0), run);
        run_value_clear(&input);
    }
    strings_settle();
    ck_assert_int_le(strings_alive(), before + 10);
    tessera_close(session);
}

REPEATED_TEST(strings_go_with_their_tensors, 4) {
    strings_settle();
    int64_t before = strings_alive();
    TesseraSession *session =
        open_text(_i / 2 ? "(x: string[1]) -> (y) { c = Constant() value_strings=[\"!\"]; y = StringConcat(x, c); }"
                         : "(x: string[1]) -> (y) { c = Constant() value_strings=[\"!\"]; y = Concat(x, c) axis=0; }",
                  _i % 2 ? "mk2" : "host");
    for (int run = 0; run < 100; run++) {
        g_autofree char *text = g_strdup_printf("request %d", run);
        RunValue input = run_value_of_tensor(tensor_new(&(Type){DT_STRING, 1, {1}}, NULL));
        tensor_set_string(input.tensor, 0, text);
        library_bind_input(session, 0, &input);
        ck_assert_msg(tessera_run(session), "%s", tessera_error());
        run_value_clear(&input);
        strings_settle();
        const Tensor *y = library_result(session, 0)->tensor;
        g_autofree char *joined = g_strconcat(tensor_string(y, 0), _i / 2 ? NULL : tensor_string(y, 1), NULL);
        g_autofree char *expected = g_strconcat(text, "!", NULL);
        ck_assert_str_eq(joined, expected);
        ck_assert_int_le(strings_alive(), before + 6);
    }
    tessera_close(session);
    ck_assert_int_eq(strings_alive(), before);
}
