// Works out which input each argument is for, reads it, and converts it to that input's element type.
#include "cmd/io/runner.h"

#include "cmd/cli/terminal.h"
#include "cmd/io/values.h"
#include "frontend/files/tensor_file.h"
#include "ir/support/files.h"

#include <inttypes.h>
#include <string.h>

static const ValueInfo *input_named(const Runner *runner, const char *name) {
    int position = value_info_position(runner_assignable(runner), name);
    return position < 0 ? NULL : &g_array_index(runner_assignable(runner), ValueInfo, position);
}

static bool is_constant(const Runner *runner, const char *name) {
    return g_hash_table_contains(runner->handle->constants, name);
}

static bool give(Runner *runner, const ValueInfo *input, RunValue *run_value, const char *source, GError **error) {
    bool fits = run_value->kind != RUN_VALUE_TENSOR || value_info_check_shape(input, &run_value->tensor->type, error);
    if (!fits || !run_value_convert(run_value, input, runner->handle->notes, error)) {
        g_prefix_error(error, "%s: input '%s': ", source, input->name);
        return false;
    }
    RunValue copy = run_value_copy(run_value);
    g_hash_table_insert(runner->given, g_strdup(input->name), g_memdup2(&copy, sizeof copy));
    return true;
}

// The one input that a value with no name can be for.
static const ValueInfo *only_input(const Runner *runner, const char *source, GError **error) {
    const ValueInfo *only = runner_input_count(runner) == 1 ? runner_input(runner, 0) : NULL;
    g_autoptr(GString) names = g_string_new(NULL);
    int count = 0;
    for (int i = 0; i < runner_input_count(runner); i++) {
        if (!runner_input(runner, i)->has_default) {
            only = runner_input(runner, i);
            g_string_append_printf(names, "%s%s", count++ ? ", " : " (", only->name);
        }
    }
    if (only && count <= 1)
        return only;
    fail(error, "%s: the model needs %d inputs%s%s, so say which this is: -i NAME=%s", source, count, names->str,
         count ? ")" : "", source);
    return NULL;
}

static bool read_picture(Runner *runner, const ValueInfo *input, GBytes *file, RunValue *run_value, GError **error) {
    PictureOptions options = recall_picture_options(session_summary(runner->session)->metadata, given_inputs.normalize);
    runner->has_picture = true;
    return picture_read(file, input, &options, run_value, error);
}

// Without --sample-rate, the first sound's rate holds for the rest, since a model has only one.
static bool read_sound(Runner *runner, const ValueInfo *input, GBytes *file, RunValue *run_value, GError **error) {
    if (given_inputs.sample_rate)
        runner->sample_rate = given_inputs.sample_rate;
    bool is_known = runner->sample_rate > 0;
    if (!sound_read(file, input, &runner->sample_rate, run_value, error))
        return false;
    if (!is_known)
        note("the sound is sampled at %" PRId64 " Hz; --sample-rate says what the model needs", runner->sample_rate);
    return true;
}

static bool read_file_for(Runner *runner, const ValueInfo *input, GBytes *file, const char *path, GError **error) {
    g_auto(RunValue) run_value = {0};
    bool read = image_format(file)      ? read_picture(runner, input, file, &run_value, error)
                : sound_recognise(file) ? read_sound(runner, input, file, &run_value, error)
                                        : run_value_from_file(file, input, &run_value, error);
    if (!read)
        g_prefix_error(error, "%s: input '%s': ", path, input->name);
    return read && give(runner, input, &run_value, path, error);
}

static bool read_assigned(Runner *runner, const ValueInfo *input, const char *value, GError **error) {
    if (g_file_test(value, G_FILE_TEST_EXISTS)) {
        g_autoptr(GBytes) file = read_file(value, error);
        return file && read_file_for(runner, input, file, value, error);
    }
    g_auto(RunValue) run_value = {0};
    if (run_value_from_argument(value, input, &run_value, error))
        return give(runner, input, &run_value, value, error);
    g_prefix_error(error, "input '%s': ", input->name);
    return false;
}

static const ValueInfo *input_for_array(const Runner *runner, const char *name, GError **error) {
    // numpy.savez calls an array with no name arr_0.
    bool nameless = g_str_equal(name, "arr_0") && !input_named(runner, name);
    const ValueInfo *only = nameless ? only_input(runner, name, NULL) : NULL;
    if (only)
        return only;
    int position = value_info_find(runner_assignable(runner), name, "input", error);
    return position < 0 ? NULL : &g_array_index(runner_assignable(runner), ValueInfo, position);
}

static bool admit_array(const char *name, const Type *type, const void *runner, GError **error) {
    if (is_constant(runner, name))
        return true;
    const ValueInfo *input = input_for_array(runner, name, error);
    return input && value_info_check_shape(input, type, error);
}

static bool read_archive(Runner *runner, GBytes *file, const char *path, GError **error) {
    g_autoptr(GArray) arrays = npz_read_admitted(file, admit_array, runner, error);
    if (!arrays)
        g_prefix_error(error, "%s: ", path);
    for (guint i = 0; arrays && i < arrays->len; i++) {
        const NamedTensor *array = &g_array_index(arrays, NamedTensor, i);
        g_auto(RunValue) run_value = run_value_of_tensor(tensor_ref(array->tensor));
        if (!is_constant(runner, array->name) &&
            !give(runner, input_for_array(runner, array->name, NULL), &run_value, path, error))
            return false;
    }
    return arrays != NULL;
}

// A sequence and a tensor keep their names in different fields, so a file is read as each kind that it could be.
static bool read_if_named(const Runner *runner, GBytes *file, const ValueInfo *kind, RunValue *run_value, char **name) {
    if (!run_value_from_proto(file, kind, run_value, name, NULL))
        return false;
    const ValueInfo *input = *name ? input_named(runner, *name) : NULL;
    bool same_kind = input && declared_kind(input) == declared_kind(kind) && input->optional == kind->optional;
    if (same_kind || (*name && is_constant(runner, *name)))
        return true;
    run_value_clear(run_value);
    *run_value = (RunValue){0};
    g_clear_pointer(name, g_free);
    return false;
}

static bool read_numbered(Runner *runner, const char *path, guint position, GError **error) {
    g_autoptr(GBytes) file = read_file(path, error);
    if (!file)
        return false;
    bool tried[2][2] = {0};
    for (int i = 0; i < runner_input_count(runner); i++) {
        ValueInfo kind = {"", runner_input(runner, i)->sequence, runner_input(runner, i)->optional};
        g_auto(RunValue) run_value = {0};
        g_autofree char *name = NULL;
        if (!tried[kind.sequence][kind.optional] && read_if_named(runner, file, &kind, &run_value, &name))
            return is_constant(runner, name) || give(runner, input_named(runner, name), &run_value, path, error);
        tried[kind.sequence][kind.optional] = true;
    }
    char **positional = runner->handle->positional;
    if (position >= g_strv_length(positional) && session_is_executable(runner->session)) {
        note("%s is not used: the executable has no such input, perhaps because of --const", path);
        return true;
    }
    if (position >= g_strv_length(positional))
        return fail(error, "%s: its name is not an input's, and the model takes only %u by position", path,
                    g_strv_length(positional));
    const ValueInfo *input = input_named(runner, positional[position]);
    return !input || is_constant(runner, input->name) || read_file_for(runner, input, file, path, error);
}

static char *numbered_input_path(const char *folder, guint position) {
    g_autofree char *name = g_strdup_printf("input_%u.pb", position);
    return g_build_filename(folder, name, NULL);
}

bool holds_numbered_inputs(const char *folder) {
    g_autofree char *first = numbered_input_path(folder, 0);
    return g_file_test(first, G_FILE_TEST_EXISTS);
}

static bool read_folder(Runner *runner, const char *folder, GError **error) {
    if (!holds_numbered_inputs(folder) && runner->handle->positional[0])
        note("%s holds no input_0.pb; `run --each` takes a folder of other files", folder);
    for (guint position = 0;; position++) {
        g_autofree char *path = numbered_input_path(folder, position);
        if (!g_file_test(path, G_FILE_TEST_EXISTS))
            return true;
        if (!read_numbered(runner, path, position, error))
            return false;
    }
}

bool inputs_read(Runner *runner, const char *argument, GError **error) {
    const ValueInfo *input = assigned_input(runner_assignable(runner), argument);
    if (input)
        return read_assigned(runner, input, argument + strlen(input->name) + 1, error);
    if (g_file_test(argument, G_FILE_TEST_IS_DIR))
        return read_folder(runner, argument, error);
    if (strchr(argument, '=') && !g_file_test(argument, G_FILE_TEST_EXISTS))
        return runner_finish_step(runner, unknown_assignment(runner_assignable(runner), argument, error), error);
    g_autoptr(GBytes) file = read_file(argument, error);
    if (!file)
        return false;
    if (npz_recognise(file))
        return read_archive(runner, file, argument, error);
    input = only_input(runner, argument, error);
    if (input && g_hash_table_contains(runner->given, input->name))
        note("%s replaces the earlier value of input '%s'; `run --each` runs several files", argument, input->name);
    return input && read_file_for(runner, input, file, argument, error);
}

bool inputs_read_all(Runner *runner, GError **error) {
    for (char **argument = given_inputs.arguments; argument && *argument; argument++)
        if (!inputs_read(runner, *argument, error))
            return false;
    return true;
}

// A named dimension takes the size that a given input has for it.
static int64_t open_size(const Runner *runner, const char *symbol) {
    for (int i = 0; symbol && i < runner_input_count(runner); i++) {
        const ValueInfo *input = runner_input(runner, i);
        const RunValue *run_value = g_hash_table_lookup(runner->given, input->name);
        for (int axis = 0; run_value && run_value->kind == RUN_VALUE_TENSOR && input->ranked && axis < input->type.rank;
             axis++)
            if (input->symbols[axis] == symbol)
                return run_value->tensor->type.dims[axis];
    }
    return 1;
}

static bool make_up(Runner *runner, const ValueInfo *input, GRand *random, GError **error) {
    if (input->sequence || !input->ranked)
        return fail(error, "%s: input '%s' has no stated shape to make a value up from; give it with -i", runner->path,
                    input->name);
    Type type = input->type;
    for (int axis = 0; axis < type.rank; axis++)
        type.dims[axis] = type.dims[axis] < 0 ? open_size(runner, input->symbols[axis]) : type.dims[axis];
    if (!value_info_is_static(input))
        note("input '%s' is made up as %s; --shape or --dim chooses another size", input->name, type_text(&type).text);
    Tensor *tensor = tensor_new(&type, error);
    if (!tensor)
        return false;
    for (int64_t i = 0, count = dtype_is_float(type.dtype) ? type_count(&type) : 0; i < count; i++)
        tensor_set_double(tensor, i, g_rand_double_range(random, -1, 1));
    g_auto(RunValue) run_value = run_value_of_tensor(tensor);
    return give(runner, input, &run_value, runner->path, error);
}

bool inputs_make_up(Runner *runner, GError **error) {
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)runner->options->run.seed);
    for (int i = 0; i < runner_input_count(runner); i++) {
        const ValueInfo *input = runner_input(runner, i);
        bool needed = !input->has_default && !input->optional && !g_hash_table_contains(runner->given, input->name);
        if (needed && !make_up(runner, input, random, error))
            return false;
    }
    return true;
}
