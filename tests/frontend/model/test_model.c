// Loading: what a file may hold, and what is said of one that is broken or hostile.
#include "frontend/model/limits.h"
#include "tests/support/sessions.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void assert_path_refused(const char *path, const char *pattern) {
    g_autoptr(GError) error = NULL;
    g_autoptr(Session) session = try_session_at(path, NULL, &error);
    ck_assert(!session || !session_compile(session, &error));
    assert_error_matches(error, pattern);
    ck_assert(g_str_has_prefix(error->message, path));
}

static void assert_bytes_refused(const void *bytes, size_t size, const char *pattern) {
    assert_path_refused(scratch_file("file.onnx", bytes, size), pattern);
}

static void assert_graph_refused(GByteArray *graph, const char *pattern) {
    g_autoptr(GByteArray) model = put_message(g_byte_array_new(), 7, graph);
    assert_bytes_refused(model->data, model->len, pattern);
}

TEST(nodes_may_come_in_any_order_and_dead_ones_are_ignored) {
    assert_model_gives("(x: f32[1]) -> (y) { y = Sub(b, a); b = Mul(a, a); unused = Frobnicate(x); a = Abs(x); }",
                       "f32[1] {-3}", "f32[1] {6}");
}

TEST(an_output_may_be_an_input_a_weight_or_another_output) {
    assert_model_gives("(x: f32[1]) -> (x, w, y, y) { w = f32[1] {2}; y = Neg(x); }", "f32[1] {3}",
                       "f32[1] {3}; f32[1] {2}; f32[1] {-3}; f32[1] {-3}");
}

TEST(nodes_of_constants_are_shared_only_where_they_are_equal) {
    assert_model_gives(
        "() -> (a, b, c, d, e, f) { k = Constant() value=i64[1,2] {1, 2}; l = Constant() value=i64[2,1] {1, 2};"
        "a = Concat(k, k) axis=0; b = Concat(k, k) axis=1; c = Concat(l, l) axis=0; d = Concat(k, k) axis=0;"
        "e = Constant() value=i32[] {1}; f = Constant() value=u32[] {1}; }",
        "",
        "i64[2,2] {1, 2, 1, 2}; i64[1,4] {1, 2, 1, 2}; i64[4,1] {1, 2, 1, 2}; i64[2,2] {1, 2, 1, 2}; i32[] {1}; u32[] "
        "{1}");
}

TEST(constant_has_many_spellings) {
    assert_model_gives("() -> (a, b, c, d) { a = Constant() value_int=-2; b = Constant() value_ints=[1, 2];"
                       "c = Constant() value_float=0.5; d = Constant() value_strings=[\"p\", \"\"]; }",
                       "", "i64[] {-2}; i64[2] {1, 2}; f32[] {0.5}; string[2] {\"p\", \"\"}");
}

static const struct {
    const char *statements, *pattern;
} refusals[] = {
    {"y = Relu(y);", "cycle.*\"y\""},
    {"a = Relu(b); b = Relu(a); y = Add(x, a);", "cycle"},
    {"y = Add(x, ghost);", "node \"y\" \\(Add\\) reads \"ghost\""},
    {"z = Relu(x);", "output \"y\", which no"},
    {"y = Relu(x); y = Neg(x);", "\"y\" is defined twice"},
    {"x = Relu(y); y = f32[] {1};", "\"x\" is defined twice"},
    {"a = Wobble(x); c = bool[] {1}; y = If(c) then_branch=() -> (a) {} else_branch=() -> (b) { b = my::Op(x); };",
     "Wobble \\(opset 21, 1 node\\), my::Op.*--plugin"},
    {"y = Add(x);", "input 1 .* is missing"},
    {"y = Relu(x, x);", "2 inputs, expected at most 1"},
    {"z, y = Relu(x);", "no output number 1"},
    {"k = i64[] {1}; y = Add(x, k);", "Add of f32\\[2\\], i64\\[\\].*expected the element type f32"},
    {"y = Not(x);", "is f32\\[2\\], expected booleans"},
    {"y = Conv(x, x);", "expected rank 3 or more"},
    {"y = Softmax(x) axis=1.0;", "axis is a float, expected an integer"},
    {"y = Softmax(x) axis=1;", "axis is 1, which is out of range"},
    {"y = Cast(x) to=99;", "99, which is not an element type"},
    {"s = i64[11] {1,1,1,1,1,1,1,1,1,1,2}; y = Reshape(x, s);", "limit.* 10"},
    {"y = Constant();", "value is missing"},
};

REPEATED_TEST(malformed_graphs_are_refused, G_N_ELEMENTS(refusals)) {
    g_autofree char *model = g_strdup_printf("(x: f32[2]) -> (y) { %s }", refusals[_i].statements);
    assert_path_refused(scratch_model("model.onnx", model), refusals[_i].pattern);
}

TEST(a_file_that_is_cut_anywhere_is_called_truncated_or_incomplete) {
    g_autoptr(GBytes) model = onnx_from_text("(x: f32[2]) -> (y) { w = f32[2] {1, 2}; y = Add(x, w); }");
    for (size_t size = 0; size < g_bytes_get_size(model); size++)
        assert_bytes_refused(g_bytes_get_data(model, NULL), size, "truncated|incomplete");
}

TEST(no_damaged_byte_does_harm) {
    g_autoptr(GBytes) model = onnx_from_text("(x: f32[2], c: bool[]) -> (y) { w = f32[2] {1, 2}; y = If(c)"
                                             " then_branch=() -> (a) { a = Add(x, w); } else_branch=() -> (x) {}; }");
    size_t size = g_bytes_get_size(model), refused = 0;
    for (size_t i = 0; i < size * 8; i++) {
        g_autofree uint8_t *bytes = g_memdup2(g_bytes_get_data(model, NULL), size);
        bytes[i / 8] ^= 1 << i % 8;
        g_autoptr(GError) error = NULL;
        g_autoptr(Session) session = try_session_at(scratch_file("file.onnx", bytes, size), NULL, &error);
        if (session && session_inputs(session)->len != 2)
            continue;
        g_autoptr(GArray) outputs = session ? try_run(session, "f32[2] {1, 2}; bool[] {1}", &error) : NULL;
        ck_assert(!outputs != !error);
        refused += !outputs;
    }
    ck_assert_uint_gt(refused, size);
}

#define FOREIGN(bytes, pattern) \
    { bytes, sizeof(bytes) - 1, pattern }
static const struct {
    const char *bytes;
    size_t size;
    const char *pattern;
} other_formats[] = {
    FOREIGN("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS"),
    FOREIGN("\n <!DOCTYPE HTML>\n<title>404</title>", "HTML page"),
    FOREIGN("PK\3\4\0\0\10\10\0\0archive/data.pklFB", "PyTorch checkpoint"),
    FOREIGN("\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20", "PyTorch checkpoint"),
    FOREIGN("\x02\0\0\0\0\0\0\0{}", "safetensors"),
    FOREIGN("GGUF\3\0\0\0", "GGUF"),
    FOREIGN("\x1f\x8b\x08\0", "gzip"),
    FOREIGN("{\"error\": \"not found\"}", "JSON"),
    FOREIGN("Entry not found", "text file"),
    FOREIGN("", "empty"),
    FOREIGN("\0\0\0\0\0\0", "damaged or is not ONNX"),
};

REPEATED_TEST(files_of_other_kinds_are_called_what_they_are, G_N_ELEMENTS(other_formats)) {
    assert_bytes_refused(other_formats[_i].bytes, other_formats[_i].size, other_formats[_i].pattern);
}

// A graph holds a node, which holds an attribute, which holds a graph.
static GByteArray *nested_graphs(int depth) {
    GByteArray *graph = g_byte_array_new();
    for (int i = 0; i < depth; i++)
        graph = put_message(g_byte_array_new(), 1,
                            put_message(g_byte_array_new(), 5, put_message(g_byte_array_new(), 6, graph)));
    return graph;
}

TEST(deep_nesting_is_refused_before_it_is_unpacked) {
    assert_graph_refused(nested_graphs(10000), "nest deeper than the limit of 100");
}

TEST(a_name_cannot_hide_behind_a_nul) {
    assert_graph_refused(put_message(g_byte_array_new(), 11, put_bytes(g_byte_array_new(), 1, "x\0y", 3)), "NUL");
}

TEST(recursive_functions_are_refused) {
    assert_path_refused(scratch_model("model.onnx",
                                      "function F(a) -> (b) { b = G(a); } function G(a) -> (b) { b = F(a); }"
                                      "(x: f32[1]) -> (y) { y = F(x); }"),
                        "recursive");
}

TEST(functions_cannot_expand_without_bound) {
    g_autoptr(GString) text = g_string_new("function F0(a) -> (b) { b = Neg(a); }");
    for (int i = 1; i < MAX_GRAPH_NESTING; i++)
        g_string_append_printf(text, "function F%d(a) -> (c) { b = F%d(a); c = F%d(b); }", i, i - 1, i - 1);
    g_string_append_printf(text, "(x: f32[1]) -> (y) { y = F%d(x); }", MAX_GRAPH_NESTING - 1);
    assert_path_refused(scratch_model("model.onnx", text->str), "expand beyond the limit");
}

TEST(a_deep_graph_in_reverse_order_needs_no_deep_stack) {
    enum { DEPTH = 100000 };
    g_autoptr(GString) text = g_string_new("(x: f32[1]) -> (y) { c0 = f32[1] {2};");
    g_string_append_printf(text, "y = Add(x, c%d);", DEPTH);
    for (int i = DEPTH; i > 0; i--)
        g_string_append_printf(text, "c%d = Identity(c%d);", i, i - 1);
    g_autoptr(Session) session = session_of(g_string_append(text, "}")->str, NULL);
    assert_run_gives(session, "f32[1] {1}", "f32[1] {3}");
}

static const float stored_weights[] = {9, 9, 1, 2};

static const char *model_with_external(const char *name, const char *location, const char *offset) {
    g_autofree char *text =
        g_strdup_printf("(x: f32[?]) -> (y) { w = f32[2] external \"%s\" %s; y = Add(x, w); }", location, offset);
    return scratch_model(name, text);
}

static void assert_external_read(const char *path) {
    GError *error = NULL;
    g_autoptr(Session) session = try_session_at(path, NULL, &error);
    assert_no_error(error);
    assert_run_gives(session, "f32[2] {10, 20}", "f32[2] {11, 22}");
}

static void assert_external_refused(const char *path, const char *pattern) {
    g_autoptr(GError) error = NULL;
    g_autoptr(Session) session = try_session_at(path, NULL, &error);
    assert_no_error(error);
    ck_assert(!try_run(session, "f32[2] {10, 20}", &error));
    assert_error_matches(error, pattern);
    g_clear_error(&error);
    ck_assert(!session_save(session, scratch_path("model.tsx"), &error));
    assert_error_matches(error, pattern);
}

TEST(external_data_is_read_and_goes_into_the_executable) {
    const char *data = scratch_file("m/sub folder/w.bin", stored_weights, sizeof stored_weights);
    const char *path = model_with_external("m/model.onnx", "./sub folder/w.bin", "8");
    assert_external_read(path);
    g_autoptr(Session) session = try_session_at(path, NULL, NULL), stored = saved_and_reopened(session);
    ck_assert(g_str_has_suffix(session_files(session)[0], "sub folder/w.bin") && !session_files(session)[1]);
    ck_assert_int_eq(unlink(data), 0);
    assert_run_gives(stored, "f32[2] {10, 20}", "f32[2] {11, 22}");
}

TEST(external_data_stays_inside_the_models_folder) {
    const char *beside = scratch_file("m-other/w.bin", stored_weights, sizeof stored_weights);
    ck_assert_int_eq(symlink(beside, scratch_path("m/link.bin")), 0);
    ck_assert_int_eq(symlink("../m-other", scratch_path("m/folder")), 0);
    const char *locations[] = {"../m-other/w.bin", "a/../../m-other/w.bin", beside,
                               "link.bin",         "folder/w.bin",          "../absent"};
    for (size_t i = 0; i < G_N_ELEMENTS(locations); i++)
        assert_external_refused(model_with_external("m/model.onnx", locations[i], "8"), "outside the model's folder");
}

TEST(external_data_that_is_missing_or_short_is_named) {
    scratch_file("w.bin", stored_weights, sizeof stored_weights);
    ck_assert_int_eq(mkfifo(scratch_path("pipe"), 0600), 0);
    assert_external_refused(model_with_external("model.onnx", "gone.bin", "0"), "\"w\".*gone\\.bin");
    assert_external_refused(model_with_external("model.onnx", "pipe", "0"), "not a regular file");
    assert_external_refused(model_with_external("model.onnx", "w.bin", "12"), "w\\.bin\" is truncated");
    assert_external_refused(model_with_external("model.onnx", "w.bin", "9223372036854775807"), "truncated");
    assert_external_refused(model_with_external("model.onnx", "w.bin", "many"), "offset \"many\"");
}

TEST(a_hub_cache_of_links_loads) {
    scratch_file("hub/blobs/2222", stored_weights, sizeof stored_weights);
    model_with_external("hub/blobs/1111", "model.onnx_data", "8");
    ck_assert_int_eq(symlink("../../../blobs/1111", scratch_path("hub/snapshots/main/onnx/model.onnx")), 0);
    ck_assert_int_eq(symlink("../../../blobs/2222", scratch_path("hub/snapshots/main/onnx/model.onnx_data")), 0);
    assert_external_read(scratch_path("hub/snapshots/main/onnx/model.onnx"));
}

TEST(external_data_may_lie_beyond_four_gigabytes) {
    const off_t offset = (off_t)5 << 30; // in a file that is one hole up to there
    FILE *file = fopen(scratch_path("w.bin"), "w");
    ck_assert(file && fseeko(file, offset, SEEK_SET) == 0 && fwrite(stored_weights + 2, 8, 1, file) == 1);
    ck_assert_int_eq(fclose(file), 0);
    assert_external_read(model_with_external("model.onnx", "w.bin", "5368709120"));
}

REPEATED_TEST(large_weights_are_read_at_any_alignment, 4) {
    enum { COUNT = 20000 };
    g_autofree char *bytes = g_malloc0(COUNT * sizeof(float) + _i);
    for (int i = 0; i < COUNT; i++)
        memcpy(bytes + _i + i * sizeof(float), &(float){(float)i}, sizeof(float));
    scratch_file("w.bin", bytes, COUNT * sizeof(float) + _i);
    g_autofree char *text =
        g_strdup_printf("(i: i64[?]) -> (y) { w = f32[%d] external \"w.bin\" %d; y = Gather(w, i); }", COUNT, _i);
    assert_model_gives(text, "i64[3] {0, 777, -1}", "f32[3] {0, 777, 19999}");
}

TEST(repeated_nodes_are_shared_but_not_those_that_differ_in_an_attribute) {
    assert_model_gives("(x: f32[1]) -> (y, b) { a = LeakyRelu(x) alpha=0.5; b = LeakyRelu(x) alpha=0.5;"
                       "c = LeakyRelu(x) alpha=0.25; d = Neg(a); e = Neg(b); f = Neg(c); y = Concat(d, e, f) axis=0; }",
                       "f32[1] {-8}", "f32[3] {4, 4, 2}; f32[1] {-4}");
}
