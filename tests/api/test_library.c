// libtessera, through its public header alone.
#include "api/tessera.h"
#include "tests/support/shell.h"

enum { SESSIONS = 3, RUNS = 40 };

// y = x * [2, 3]
static TesseraSession *open_scaler(const char *device, const char *rows) {
    enter_scratch_folder();
    write_model("m.onnx", "(x: f32[N,2]) -> (y: f32[N,2]) { w = f32[2,2] {2, 0, 0, 3}; y = MatMul(x, w); }");
    TesseraOptions *options = tessera_options_new();
    ck_assert(tessera_options_set(options, "device", device) && (!rows || tessera_options_set(options, "dim", rows)));
    TesseraSession *session = tessera_open("m.onnx", options);
    tessera_options_free(options);
    ck_assert_msg(session, "%s", tessera_error());
    return session;
}

static bool bind_rows(TesseraSession *session, const float *data, int64_t rows) {
    return tessera_bind_input(session, "x", &(TesseraArray){TESSERA_FLOAT32, 2, {rows, 2}, data});
}

TEST(a_session_describes_its_inputs_and_outputs) {
    TesseraSession *session = open_scaler("host", NULL);
    ck_assert(tessera_input_count(session) == 1 && tessera_output_count(session) == 1);
    ck_assert_str_eq(tessera_input_name(session, 0), "x");
    TesseraArray y = tessera_output(session, 0);
    ck_assert(y.dtype == TESSERA_FLOAT32 && y.rank == 2 && y.dims[0] == -1 && y.dims[1] == 2 &&
              !tessera_array_bytes(&y));
    ck_assert(!tessera_output_name(session, 1) && !tessera_input(session, -1).dtype &&
              !tessera_result(session, 0).dtype);
    tessera_close(session);
}

REPEATED_TEST(runs_use_the_callers_memory_at_any_shape, 2) {
    TesseraSession *session = open_scaler(_i ? "mk2" : "host", NULL);
    float x[6] = {1, 1, 2, 2, 3, 3}, y[4] = {0};
    ck_assert(bind_rows(session, x, 1) && tessera_bind_output(session, "y", y, sizeof y) && tessera_run(session));
    ck_assert(y[0] == 2 && y[1] == 3 && y[2] == 0);
    x[0] = 10;
    ck_assert(tessera_run(session) && y[0] == 20);
    ck_assert(bind_rows(session, x, 2) && tessera_run(session) && y[2] == 4 && y[3] == 6);
    TesseraArray result = tessera_result(session, 0);
    ck_assert(result.data == y && result.dims[0] == 2);

    ck_assert(bind_rows(session, x, 3) && !tessera_run(session));
    assert_matches(tessera_error(), "'y'.* needs 24 bytes, and 16 are bound");
    ck_assert(tessera_bind_output(session, "y", NULL, 0) && tessera_run(session));
    ck_assert(((const float *)tessera_result(session, 0).data)[5] == 9);
    tessera_close(session);
}

// NonZero makes the second model two stages. Its first result is its input as it stands.
REPEATED_TEST(part_of_a_result_may_be_the_next_input, 2) {
    enter_scratch_folder();
    write_model("m.onnx",
                _i ? "(x: f32[N,2]) -> (same, y, z) { same = Identity(x); y = Concat(x, x) axis=0; z = NonZero(x); }"
                   : "(x: f32[N,2]) -> (same, y) { same = Identity(x); y = Concat(x, x) axis=0; }");
    TesseraOptions *options = tessera_options_new();
    ck_assert(tessera_options_set(options, "device", "host"));
    TesseraSession *session = tessera_open("m.onnx", options);
    tessera_options_free(options);
    ck_assert(bind_rows(session, (float[]){1, 2, 3, 4}, 2) && tessera_run(session));
    for (int run = 1; run < 4; run++) {
        ck_assert(bind_rows(session, (const float *)tessera_result(session, 1).data + 2, 2) && tessera_run(session));
        const float *expected = run % 2 ? (float[]){3, 4, 1, 2, 3, 4, 1, 2} : (float[]){1, 2, 3, 4, 1, 2, 3, 4};
        ck_assert_mem_eq(tessera_result(session, 0).data, expected, 4 * sizeof(float));
        ck_assert_mem_eq(tessera_result(session, 1).data, expected, 8 * sizeof(float));
    }
    tessera_close(session);
}

// As a decoder does with its key-value cache.
REPEATED_TEST(a_growing_result_takes_the_memory_of_earlier_ones, 2) {
    enum { ROWS = 4000, STEPS = 20 };
    enter_scratch_folder();
    write_model("m.onnx", _i ? "(x: f32[N,2], row: f32[1,2]) -> (y, z) { y = Concat(row, x) axis=0; z = NonZero(row); }"
                             : "(x: f32[N,2], row: f32[1,2]) -> (y) { y = Concat(row, x) axis=0; }");
    TesseraOptions *options = tessera_options_new();
    ck_assert(tessera_options_set(options, "device", "host"));
    TesseraSession *session = tessera_open("m.onnx", options);
    tessera_options_free(options);
    static float expected[2 * (STEPS + ROWS)];
    for (size_t i = 0; i < G_N_ELEMENTS(expected); i++)
        expected[i] = (float)i;
    g_autoptr(GHashTable) addresses = g_hash_table_new(NULL, NULL);
    const float *last = &expected[2 * STEPS];
    for (int64_t step = 0; step < STEPS; step++) {
        const float *row = &expected[2 * (STEPS - step - 1)];
        ck_assert(tessera_bind_input(session, "row", &(TesseraArray){TESSERA_FLOAT32, 2, {1, 2}, row}));
        ck_assert(bind_rows(session, last, ROWS + step) && tessera_run(session));
        last = tessera_result(session, 0).data;
        ck_assert_mem_eq(last, row, 2 * (ROWS + step + 1) * sizeof(float));
        g_hash_table_add(addresses, (void *)last);
    }
    ck_assert_int_le(g_hash_table_size(addresses), 6);
    tessera_close(session);
}

TEST(failures_say_why) {
    TesseraSession *session = open_scaler("host", "N=1");
    float x[4] = {0};
    ck_assert(!tessera_run(session) && !tessera_error_is_usage());
    assert_matches(tessera_error(), "x.* not given");
    ck_assert(bind_rows(session, x, 2) && !tessera_run(session));
    assert_matches(tessera_error(), "\\[2,2\\].*\\[1,2\\]");
    ck_assert(!bind_rows(session, NULL, 1) && tessera_error_is_usage() && !bind_rows(session, x, -1));
    ck_assert(!tessera_bind_output(session, "z", x, sizeof x) && !tessera_open("none.onnx", NULL));
    assert_matches(tessera_error(), "none.onnx");
    TesseraOptions *options = tessera_options_new();
    ck_assert(!tessera_options_set(options, "static", "yes") && !tessera_options_set(options, "threds", "2"));
    assert_matches(tessera_error(), "did you mean 'threads'");
    tessera_options_free(options);
    tessera_close(session);
}

typedef struct {
    TesseraSession *session;
    int number, most_rows, right;
} Client;

static void *serve(void *data) {
    Client *client = data;
    for (int run = 0; run < RUNS; run++) {
        float x[6] = {(float)run, (float)client->number};
        if (bind_rows(client->session, x, 1 + run % client->most_rows) && tessera_run(client->session)) {
            const float *y = tessera_result(client->session, 0).data;
            client->right += y[0] == 2 * x[0] && y[1] == 3 * x[1];
        }
    }
    return NULL;
}

// With open shapes, with fixed ones, and from a saved program.
REPEATED_TEST(clones_run_at_once_and_outlive_the_original, 3) {
    TesseraSession *original = open_scaler("host", _i ? "N=1" : NULL);
    if (_i == 2) {
        ck_assert(tessera_save(original, "m.tsx"));
        tessera_close(original);
        original = tessera_open("m.tsx", NULL);
    }
    Client clients[SESSIONS];
    GThread *threads[SESSIONS];
    for (int i = 0; i < SESSIONS; i++)
        clients[i] = (Client){tessera_clone(original), i, _i ? 1 : 3};
    tessera_close(original);
    for (int i = 0; i < SESSIONS; i++)
        threads[i] = g_thread_new("client", serve, &clients[i]);
    for (int i = 0; i < SESSIONS; i++) {
        g_thread_join(threads[i]);
        ck_assert_int_eq(clients[i].right, RUNS);
        tessera_close(clients[i].session);
    }
}

TEST(both_libraries_export_exactly_the_header) {
    const char *declared =
        shell("grep -v '^ *//' " SOURCE_ROOT "/api/tessera.h | grep -oP 'tessera_\\w+(?=\\()' | sort").out;
    assert_matches(declared, "tessera_open\n");
    ck_assert_str_eq(shell("nm -Dj --defined-only " BUILD_ROOT "/packaging/libtessera.so | sort").out, declared);
    ck_assert_str_eq(shell("nm -gj --defined-only " BUILD_ROOT "/packaging/libtessera.a | sort").out, declared);
}

#ifndef __SANITIZE_ADDRESS__ // a sanitized library cannot be linked into a plain program
REPEATED_TEST(the_example_runs_against_either_library, 2) {
    enter_scratch_folder();
    const char *libraries = _i ? "-ltessera -Wl,-rpath," BUILD_ROOT "/packaging"
                               : "-l:libtessera.a $(sed -n 's/^Libs.private://p' " BUILD_ROOT
                                 "/meson-private/tessera.pc)";
    // Ones through the demo's copying filter give (1 + 0.5)^3 + 10.
    assert_shell(0, "^shifted\\[0\\] = 13.375\n",
                 "cc -Wall -Wextra -Werror " SOURCE_ROOT "/examples/embed.c -I" SOURCE_ROOT "/api -L" BUILD_ROOT
                 "/packaging %s -o embed && ./embed " BUILD_ROOT "/examples/demo.onnx",
                 libraries);
}

// The likeliest token is the sum of those so far, modulo 7.
TEST(the_decoder_example_feeds_each_token_once) {
    enter_scratch_folder();
    write_model(
        "decoder.onnx",
        "(input_ids: i64[1,n], \"past_key_values.0\": i64[1,t]) -> (logits, \"present.0\") {"
        "\"present.0\" = Concat(\"past_key_values.0\", input_ids) axis=1; sum = ReduceSum(\"present.0\");"
        "seven = i64[] {7}; next = Mod(sum, seven); values = f32[2] {0,1}; logits = OneHot(next, seven, values); }");
    assert_shell(0, "^5\n3\n6\n5\n",
                 "cc -Wall -Wextra -Werror " SOURCE_ROOT "/examples/generate.c -I" SOURCE_ROOT "/api -L" BUILD_ROOT
                 "/packaging -ltessera -Wl,-rpath," BUILD_ROOT "/packaging -o generate && ./generate decoder.onnx 2 3");
}
#endif
