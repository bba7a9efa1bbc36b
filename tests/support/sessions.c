#include "tests/support/sessions.h"

#include "tests/support/graphs.h"

#include <stdio.h>

const char *scratch_file(const char *name, const void *bytes, size_t size) {
    const char *path = scratch_path(name);
    remove(path); // an older file of that name may still be mapped
    ck_assert(g_file_set_contents_full(path, bytes, (gssize)size, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
    return path;
}

const char *scratch_model(const char *name, const char *text) {
    const char *path = scratch_path(name);
    write_model(path, text);
    return path;
}

CompileOptions test_options(const char *device) {
    CompileOptions options;
    compile_options_init(&options);
    options.device = test_device(device, g_str_equal(device, "host") ? 0 : 4);
    options.passes.verify = true;
    return options;
}

Session *try_session_at(const char *path, const CompileOptions *options, GError **error) {
    CompileOptions host = test_options("host");
    g_autoptr(Session) session = session_open(path, &(RunOptions){.threads = 1}, error);
    bool ready =
        session && (session_is_executable(session) || session_configure(session, options ? options : &host, error));
    return ready ? g_steal_pointer(&session) : NULL;
}

Session *session_of(const char *text, const CompileOptions *options) {
    GError *error = NULL;
    Session *session = try_session_at(scratch_model("model.onnx", text), options, &error);
    assert_no_error(error);
    return session;
}

Session *saved_and_reopened(Session *session) {
    GError *error = NULL;
    const char *path = scratch_path("saved/model.tsx");
    Session *reopened = session_save(session, path, &error) ? try_session_at(path, NULL, &error) : NULL;
    assert_no_error(error);
    return reopened;
}

GArray *try_run(Session *session, const char *inputs, GError **error) {
    g_autoptr(GArray) given = run_values_from_text(inputs), outputs = run_values_from_text("");
    g_autofree const RunValue **pointers = g_new0(const RunValue *, session_inputs(session)->len + 1);
    ck_assert_uint_le(given->len, session_inputs(session)->len);
    for (guint i = 0; i < given->len; i++) {
        const RunValue *run_value = &g_array_index(given, RunValue, i);
        pointers[i] = run_value->tensor || run_value->kind != RUN_VALUE_TENSOR ? run_value : NULL;
    }
    g_array_set_size(outputs, session_outputs(session)->len);
    return session_run(session, pointers, &g_array_index(outputs, RunValue, 0), error) ? g_steal_pointer(&outputs)
                                                                                       : NULL;
}

static GPtrArray *tensors_in(const RunValue *run_value) {
    GPtrArray *tensors = g_ptr_array_new();
    for (int i = 0; i < run_value_count(run_value); i++)
        g_ptr_array_add(tensors, run_value_tensor(run_value, i));
    return tensors;
}

void assert_run_values_are(const GArray *run_values, const char *expected) {
    g_autoptr(GArray) wanted = run_values_from_text(expected);
    ck_assert_uint_eq(run_values->len, wanted->len);
    for (guint i = 0; i < wanted->len; i++) {
        const RunValue *got = &g_array_index(run_values, RunValue, i), *want = &g_array_index(wanted, RunValue, i);
        g_autoptr(GPtrArray) got_tensors = tensors_in(got), want_tensors = tensors_in(want);
        ck_assert_msg(got->kind == want->kind && got_tensors->len == want_tensors->len,
                      "output %u is %s of %u tensors; expected %s", i, run_value_kind_text(got->kind), got_tensors->len,
                      expected);
        g_autofree char *difference = describe_difference(want_tensors, got_tensors, 1e-5);
        ck_assert_msg(!difference, "output %u: %s; expected %s", i, difference, expected);
    }
}

void assert_run_gives(Session *session, const char *inputs, const char *outputs) {
    GError *error = NULL;
    g_autoptr(GArray) got = try_run(session, inputs, &error);
    assert_no_error(error);
    assert_run_values_are(got, outputs);
}

void assert_model_gives(const char *text, const char *inputs, const char *outputs) {
    CompileOptions tiled = test_options("mk2");
    g_autoptr(Session) on_host = session_of(text, NULL), on_tiles = session_of(text, &tiled);
    assert_run_gives(on_tiles, inputs, outputs);
    assert_run_gives(on_host, inputs, outputs);
    assert_run_gives(on_host, inputs, outputs);
    g_autoptr(Session) stored = saved_and_reopened(on_host);
    assert_run_gives(stored, inputs, outputs);
}

void assert_model_refused(const char *text, const CompileOptions *options, const char *inputs, const char *pattern) {
    g_autoptr(GError) error = NULL;
    g_autoptr(Session) session = try_session_at(scratch_model("model.onnx", text), options, &error);
    g_autoptr(GArray) outputs = session ? try_run(session, inputs, &error) : NULL;
    ck_assert(!outputs);
    assert_error_matches(error, pattern);
}

int program_count(const Session *session) {
    g_autoptr(GPtrArray) programs = session_programs(session);
    return (int)programs->len;
}
