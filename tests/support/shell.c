#include "tests/support/shell.h"

#include "frontend/files/tensor_file.h"
#include "ir/support/files.h"
#include "tests/support/onnx_text.h"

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

const char *scratch_path(const char *name) {
    if (!scratch_folder)
        enter_scratch_folder();
    g_autofree char *path = g_canonicalize_filename(name, NULL), *folder = g_path_get_dirname(path);
    ck_assert_int_eq(g_mkdir_with_parents(folder, 0700), 0);
    return g_intern_string(path);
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

void write_model(const char *path, const char *text) {
    save(path, onnx_from_text(text));
}

void save_npy(const char *path, DType dtype, Dims dims, const double *values) {
    g_autoptr(Tensor) tensor = tensor_of(dtype, dims, values);
    save(path, npy_write(tensor, NULL));
}

void save_pb(const char *path, const char *name, DType dtype, Dims dims, const double *values) {
    g_auto(RunValue) run_value = run_value_of_tensor(tensor_of(dtype, dims, values));
    save(path, run_value_to_proto(&run_value, &(ValueInfo){(char *)name}, NULL));
}

void assert_saved(const char *path, DType dtype, Dims dims, const double *values) {
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) file = read_file(path, &error);
    g_auto(RunValue) run_value = {0};
    if (file)
        run_value_from_file(file, NULL, &run_value, &error);
    assert_no_error(error);
    Type type = type_make(dtype, dims);
    ck_assert_msg(type_equal(&run_value.tensor->type, &type), "%s holds %s", path,
                  type_text(&run_value.tensor->type).text);
    for (int64_t i = 0; i < type_count(&type); i++)
        ck_assert_double_eq(tensor_double(run_value.tensor, i), values[i]);
}
