#include "cmd/check/check.h"

#include "cmd/io/runner.h"
#include "cmd/io/values.h"
#include "ir/support/files.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>

// ONNX's own tolerances. A bfloat16 has 8 bits, so two of its steps are the least that can be asked.
#define DEFAULT_RTOL 1e-3
#define DEFAULT_ATOL 1e-7
#define BFLOAT16_RTOL 0x1p-6

typedef struct {
    double rtol, atol;
    char **flags;
    GRegex *refusal;
} Settings;

static void settings_clear(Settings *settings) {
    g_strfreev(settings->flags);
    g_clear_pointer(&settings->refusal, g_regex_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Settings, settings_clear)

static int compare_paths(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static GPtrArray *subfolders(const char *folder, GError **error) {
    g_autoptr(GDir) listing = g_dir_open(folder, 0, error);
    if (!listing)
        return NULL;
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    for (const char *name; (name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(folder, name, NULL);
        if (g_file_test(path, G_FILE_TEST_IS_DIR))
            g_ptr_array_add(paths, g_steal_pointer(&path));
    }
    g_ptr_array_sort(paths, compare_paths);
    return paths;
}

static bool is_case(const char *folder) {
    g_autofree char *first = g_build_filename(folder, "test_data_set_0", NULL);
    return g_file_test(first, G_FILE_TEST_IS_DIR);
}

bool cases_find(const char *folder, GPtrArray *cases, GError **error) {
    if (is_case(folder)) {
        g_ptr_array_add(cases, g_strdup(folder));
        return true;
    }
    g_autoptr(GPtrArray) below = subfolders(folder, error);
    for (guint i = 0; below && i < below->len; i++) {
        // A link may be to a case, but is not searched: it could lead in a circle.
        const char *path = g_ptr_array_index(below, i);
        if ((is_case(path) || !g_file_test(path, G_FILE_TEST_IS_SYMLINK)) && !cases_find(path, cases, error))
            return false;
    }
    return below != NULL;
}

static bool read_settings(const char *folder, Settings *settings, GError **error) {
    *settings = (Settings){DEFAULT_RTOL, DEFAULT_ATOL, g_new0(char *, 1)};
    g_autofree char *path = g_build_filename(folder, "case.json", NULL);
    if (!g_file_test(path, G_FILE_TEST_EXISTS))
        return true;
    json_error_t cause;
    json_auto_t *root = json_load_file(path, 0, &cause);
    json_t *flags = NULL;
    const char *pattern = NULL;
    if (!root || json_unpack_ex(root, &cause, 0, "{s?F s?F s?o s?s}", "rtol", &settings->rtol, "atol", &settings->atol,
                                "flags", &flags, "refuse", &pattern) != 0)
        return fail(error, "%s: %s", path, cause.text);
    for (size_t i = 0; i < json_array_size(flags); i++) {
        if (!json_is_string(json_array_get(flags, i)))
            return fail(error, "%s: \"flags\" must be a list of strings", path);
        strv_append(&settings->flags, json_string_value(json_array_get(flags, i)));
    }
    if (pattern)
        settings->refusal = g_regex_new(pattern, G_REGEX_CASELESS | G_REGEX_DOTALL | G_REGEX_RAW, 0, error);
    return !pattern || settings->refusal;
}

static bool elements_agree(const Tensor *got, const Tensor *want, int64_t index, const Settings *settings) {
    DType dtype = want->type.dtype;
    int64_t size = dtype_size(dtype);
    if (!dtype_is_float(dtype))
        return memcmp((char *)got->data + index * size, (char *)want->data + index * size, size) == 0;
    double a = tensor_double(got, index), b = tensor_double(want, index);
    double rtol = dtype == DT_BF16 ? fmax(settings->rtol, BFLOAT16_RTOL) : settings->rtol;
    return isfinite(b) ? fabs(a - b) <= settings->atol + rtol * fabs(b) : a == b || (isnan(a) && isnan(b));
}

static bool compare_tensors(const Tensor *got, const Tensor *want, const Settings *settings, GError **error) {
    if (!type_equal(&got->type, &want->type))
        return fail(error, "it is %s, and %s was expected", type_text(&got->type).text, type_text(&want->type).text);
    int64_t count = type_count(&want->type), wrong = 0, first = 0;
    for (int64_t i = 0; i < count; i++)
        if (!elements_agree(got, want, i, settings) && !wrong++)
            first = i;
    if (!wrong)
        return true;
    g_autofree char *got_text = element_text(got, first), *want_text = element_text(want, first);
    return fail(error, "%" PRId64 " of %" PRId64 " elements differ; element %" PRId64 " is %s, and %s was expected",
                wrong, count, first, got_text, want_text);
}

static bool compare_data(const RunValue *got, const RunValue *want, const Settings *settings, GError **error) {
    if (got->kind != want->kind || (got->items && got->items->len != want->items->len))
        return fail(error, "it is not the kind of value, or the length of sequence, that was expected");
    for (guint i = 0; got->items && i < got->items->len; i++)
        if (!compare_tensors(g_ptr_array_index(got->items, i), g_ptr_array_index(want->items, i), settings, error))
            return false;
    return got->kind != RUN_VALUE_TENSOR || compare_tensors(got->tensor, want->tensor, settings, error);
}

static bool compare_outputs(const Runner *runner, const char *data_set, const Settings *settings, GError **error) {
    int count = runner_output_count(runner);
    for (int i = 0; i < count; i++) {
        g_autofree char *path = numbered_output_path(data_set, i);
        g_autoptr(GBytes) file = read_file(path, error);
        g_auto(RunValue) want = {0};
        if (!file || !run_value_from_proto(file, runner_output(runner, i), &want, NULL, error) ||
            !compare_data(runner_result(runner, i), &want, settings, error)) {
            g_prefix_error(error, "output '%s': ", runner_output(runner, i)->name);
            return false;
        }
    }
    g_autofree char *beyond = numbered_output_path(data_set, count);
    return !g_file_test(beyond, G_FILE_TEST_EXISTS) || fail(error, "the model has no output for %s", beyond);
}

// A case's own flags can only be the compiler's: a downloaded folder must not load a plugin.
static Runner *run_data_set(const char *model, const char *data_set, const Settings *settings, GError **error) {
    g_autoptr(TesseraOptions) options = command_options(error);
    if (!options || !options_from_words(options, &compiler_flags, settings->flags, error))
        return NULL;
    g_autoptr(Runner) runner = runner_open_with(model, g_steal_pointer(&options), error);
    bool ran =
        runner && inputs_read(runner, data_set, error) && runner_fix_shapes(runner, error) && runner_run(runner, error);
    return ran ? g_steal_pointer(&runner) : NULL;
}

static bool check_data_set(const char *folder, const char *data_set, const Settings *settings, GError **error) {
    g_autofree char *model = g_build_filename(folder, "model.onnx", NULL);
    g_autoptr(GError) cause = NULL;
    g_autoptr(Runner) runner = run_data_set(model, data_set, settings, settings->refusal ? &cause : error);
    if (!settings->refusal)
        return runner && compare_outputs(runner, data_set, settings, error);
    if (runner)
        return fail(error, "it ran, and must be refused");
    // The folder's name must not be what matches.
    g_autoptr(GString) message = g_string_new(cause->message);
    g_string_replace(message, model, "", 0);
    g_string_replace(message, data_set, "", 0);
    return g_regex_match(settings->refusal, message->str, 0, NULL) ||
           fail(error, "the refusal should match /%s/: %s", g_regex_get_pattern(settings->refusal), cause->message);
}

bool case_check(const char *folder, GError **error) {
    g_auto(Settings) settings = {0};
    g_autoptr(GPtrArray) below = read_settings(folder, &settings, error) ? subfolders(folder, error) : NULL;
    for (guint i = 0; below && i < below->len; i++) {
        g_autofree char *name = g_path_get_basename(g_ptr_array_index(below, i));
        if (g_str_has_prefix(name, "test_data_set_") &&
            !check_data_set(folder, g_ptr_array_index(below, i), &settings, error))
            return false;
    }
    return below != NULL;
}
