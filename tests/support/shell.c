#include "tests/support/shell.h"

#include "api/config.h"
#include "frontend/files.h"
#include "frontend/npy.h"
#include "frontend/tensor_file.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static char *scratch_folder;

static int remove_entry(const char *path, G_GNUC_UNUSED const struct stat *status, G_GNUC_UNUSED int kind,
                        G_GNUC_UNUSED struct FTW *at) {
    return remove(path);
}

static void remove_scratch_folder(void) {
    if (scratch_folder)
        nftw(scratch_folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    g_clear_pointer(&scratch_folder, g_free);
}

void enter_scratch_folder(void) {
    remove_scratch_folder();
    scratch_folder = g_dir_make_tmp("tessera-test-XXXXXX", NULL);
    ck_assert(scratch_folder && chdir(scratch_folder) == 0 && atexit(remove_scratch_folder) == 0);
}

Outcome shell(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *command = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *path = g_strconcat(BUILD_ROOT "/cmd:", g_getenv("PATH"), NULL);
    g_auto(GStrv) environment = g_environ_setenv(g_get_environ(), "PATH", path, TRUE);
    char *argv[] = {"/bin/bash", "-o", "pipefail", "-c", command, NULL};
    g_autofree char *out = NULL, *err = NULL;
    int status;
    ck_assert(g_spawn_sync(NULL, argv, environment, G_SPAWN_DEFAULT, NULL, NULL, &out, &err, &status, NULL));
    return (Outcome){WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), g_intern_string(out),
                     g_intern_string(err)};
}

Outcome assert_outcome(Outcome outcome, int status, const char *pattern, const char *file, int line) {
    bool matches = g_regex_match_simple(pattern, status ? outcome.err : outcome.out, G_REGEX_DOTALL | G_REGEX_RAW, 0);
    ck_assert_msg(outcome.status == status && matches, "%s:%d: expected status %d and /%s/, got %d:\n%.1500s%.1500s",
                  file, line, status, pattern, outcome.status, outcome.out, outcome.err);
    return outcome;
}

static gboolean expand_value(const GMatchInfo *match, GString *out, G_GNUC_UNUSED void *data) {
    g_auto(GStrv) parts = g_match_info_fetch_all(match);
    g_string_append_printf(out, "%s { name: %s type { tensor_type { elem_type: %d shape {", parts[1], parts[2],
                           dtype_named(parts[3]));
    g_auto(GStrv) dims = g_strsplit(parts[4], ",", -1);
    for (char **dim = dims; *dim; dim++)
        g_string_append_printf(out, g_ascii_isdigit(**dim) ? " dim { dim_value: %s }" : " dim { dim_param: \"%s\" }",
                               *dim);
    g_string_append(out, " } } } }");
    return FALSE;
}

void write_model(const char *path, const char *graph) {
    write_model_with(path, "opset_import { version: 17 }", graph);
}

void write_model_with(const char *path, const char *fields, const char *graph) {
    g_autoptr(GRegex) value = g_regex_new("(input|output) (\"[^\"]*\") (\\w+)\\[([\\w,]*)\\]", 0, 0, NULL);
    g_autoptr(GRegex) node = g_regex_new("(\"[^\"]*\") = (\\w+)\\(([^)]*)\\)", 0, 0, NULL);
    g_autofree char *with_values = g_regex_replace_eval(value, graph, -1, 0, 0, expand_value, NULL, NULL);
    g_autofree char *with_nodes =
        g_regex_replace(node, with_values, -1, 0, "node { output: \\1 op_type: \"\\2\" input: [\\3] }", 0, NULL);
    g_autofree char *text = g_strdup_printf("ir_version: 8 %s graph { name: \"test\" %s }", fields, with_nodes);
    g_autofree char *quoted = g_shell_quote(text);
    assert_shell(0, "", "printf %%s %s | protoc-c --encode=onnx.ModelProto -I\"$(dirname '%s')\" onnx.proto >'%s'",
                 quoted, ONNX_PROTO, path);
}

Tensor *tensor_of(DType dtype, Dims dims, const double *values) {
    Type type = type_make(dtype, dims);
    Tensor *tensor = tensor_new(&type, NULL);
    for (int64_t i = 0; i < type_count(&type); i++)
        tensor_set_double(tensor, i, values[i]);
    return tensor;
}

static void save(const char *path, GBytes *bytes) {
    ck_assert(bytes && write_file(path, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), NULL));
    g_bytes_unref(bytes);
}

void save_npy(const char *path, DType dtype, Dims dims, const double *values) {
    g_autoptr(Tensor) tensor = tensor_of(dtype, dims, values);
    save(path, npy_write(tensor, NULL));
}

void save_pb(const char *path, const char *name, DType dtype, Dims dims, const double *values) {
    g_auto(Datum) datum = datum_of_tensor(tensor_of(dtype, dims, values));
    save(path, datum_to_proto(&datum, &(Declared){(char *)name}, NULL));
}

void assert_saved(const char *path, DType dtype, Dims dims, const double *values) {
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) file = read_file(path, &error);
    g_auto(Datum) datum = {0};
    if (file)
        datum_from_file(file, NULL, &datum, &error);
    assert_no_error(error);
    Type type = type_make(dtype, dims);
    ck_assert_msg(type_equal(&datum.tensor->type, &type), "%s holds %s", path, type_text(&datum.tensor->type).text);
    for (int64_t i = 0; i < type_count(&type); i++)
        ck_assert_double_eq(tensor_double(datum.tensor, i), values[i]);
}
