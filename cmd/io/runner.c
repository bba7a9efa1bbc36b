#include "cmd/io/runner.h"

#include "api/session/internal.h"
#include "backend/projection.h"
#include "cmd/cli/terminal.h"
#include "frontend/files/tensor_file.h"
#include "ir/support/files.h"

#include <string.h>

static void run_value_free(void *run_value) {
    run_value_clear(run_value);
    g_free(run_value);
}

static void print_notes(GPtrArray *notes) {
    for (guint i = 0; notes && i < notes->len; i++)
        note("%s", (const char *)g_ptr_array_index(notes, i));
}

static void name_the_file(const char *path, GError **error) {
    if (error && *error && !strstr(printable((*error)->message), printable(path)))
        g_prefix_error(error, "%s: ", path);
}

bool runner_finish_step(Runner *runner, bool succeeded, GError **error) {
    if (!runner->shares_progress)
        progress_end();
    g_autoptr(GPtrArray) notes = session_take_notes(runner->session);
    print_notes(runner->handle->notes);
    g_ptr_array_set_size(runner->handle->notes, 0);
    print_notes(notes);
    if (!succeeded)
        name_the_file(runner->path, error);
    return succeeded;
}

Runner *runner_open_with(const char *path, TesseraOptions *options, GError **error) {
    if (!options)
        return NULL;
    g_autoptr(Runner) runner = g_new0(Runner, 1);
    runner->path = path;
    runner->options = options;
    options->compile.lowering.progress = progress_detail;
    runner->given = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, run_value_free);
    progress("reading %s", path);
    runner->handle = tessera_open(path, options);
    progress_end();
    if (!runner->handle) {
        library_get_error(error);
        name_the_file(path, error);
        return NULL;
    }
    runner->session = runner->handle->session;
    for (char **source = runner->handle->sources; *source; source++)
        remember_input(*source);
    return g_steal_pointer(&runner);
}

// --shape is that of one batch, where an input holds all those of a run.
static Dims shape_of_batch(const Runner *runner, int input, const Tensor *given) {
    const ModelSignature *signature = runner->session->signature;
    Dims dims = type_dims(&given->type);
    if (signature && signature->batches > 1 &&
        signature_is_stacked(signature, slot_at(signature->input_slots, input)) && dims.at[0] % signature->batches == 0)
        dims.at[0] /= signature->batches;
    return dims;
}

bool runner_fix_shapes(Runner *runner, GError **error) {
    if (session_is_executable(runner->session))
        return true;
    bool changed = false;
    for (int i = 0; i < runner_input_count(runner); i++) {
        const ValueInfo *input = runner_input(runner, i);
        const RunValue *run_value = g_hash_table_lookup(runner->given, input->name);
        // A shape also tells the compiler that an input's initializer is not to be folded. A gradient's seed has the
        // shape of its output.
        bool seed =
            input->has_default && runner->options->compile.passes.grad && g_str_has_suffix(input->name, "_grad");
        if (run_value && run_value->kind == RUN_VALUE_TENSOR && !seed &&
            (input->has_default || !value_info_is_static(input))) {
            options_set_shape(runner->options, input->name, shape_of_batch(runner, i, run_value->tensor));
            changed = true;
        }
    }
    return runner_finish_step(runner, !changed || library_configure(runner->handle, runner->options, error), error);
}

Runner *runner_open(const char *path, GError **error) {
    g_autoptr(Runner) runner = runner_open_with(path, command_options(error), error);
    return runner && inputs_read_all(runner, error) && runner_fix_shapes(runner, error) ? g_steal_pointer(&runner)
                                                                                        : NULL;
}

void runner_free(Runner *runner) {
    g_hash_table_unref(runner->given);
    tessera_close(runner->handle);
    tessera_options_free(runner->options);
    g_free(runner);
}

bool runner_compile(Runner *runner, GError **error) {
    progress("compiling %s", runner->path);
    return runner_finish_step(runner, tessera_compile(runner->handle) || library_get_error(error), error);
}

const GArray *runner_assignable(const Runner *runner) {
    const StateSet *states = session_states(runner->session);
    return states ? states->model_inputs : session_inputs(runner->session);
}

static bool set_given_states(Runner *runner, GError **error) {
    for (int i = 0; i < tessera_state_count(runner->handle); i++) {
        const char *name = tessera_state_name(runner->handle, i);
        const RunValue *given = g_hash_table_lookup(runner->given, name);
        if (given && !tessera_state_set(runner->handle, name, &(TesseraValue){*given}))
            return library_get_error(error);
    }
    return true;
}

bool runner_bind(Runner *runner, GError **error) {
    if (!set_given_states(runner, error))
        return false;
    g_autoptr(GString) missing = g_string_new(NULL);
    for (int i = 0; i < runner_input_count(runner); i++) {
        const ValueInfo *input = runner_input(runner, i);
        const RunValue *run_value = g_hash_table_lookup(runner->given, input->name);
        library_bind_input(runner->handle, i, run_value);
        if (!run_value && !input->has_default && !input->optional) {
            g_autofree char *type = value_info_text(input);
            g_string_append_printf(missing, "%sinput '%s' (%s)", missing->len ? ", " : "", input->name, type);
        }
    }
    return !missing->len || fail(error, "%s: missing %s; give it with -i NAME=FILE", runner->path, missing->str);
}

bool runner_run_again(const Runner *runner, GError **error) {
    if (runner->projects)
        thread_pool_project(session_thread_pool(runner->session));
    return tessera_run(runner->handle) || library_get_error(error);
}

bool runner_run(Runner *runner, GError **error) {
    if (!runner_bind(runner, error))
        return false;
    if (!runner->shares_progress)
        progress("running %s", runner->path);
    return runner_finish_step(runner, runner_run_again(runner, error), error);
}

GPtrArray *runner_programs(Runner *runner, GError **error) {
    if (!runner_compile(runner, error))
        return NULL;
    if (session_stage_break(runner->session) && !(inputs_make_up(runner, error) && runner_run(runner, error)))
        return NULL;
    return session_programs(runner->session);
}

const Program *runner_stored_program(const Runner *runner) {
    g_autoptr(GPtrArray) programs = session_programs(runner->session);
    return session_is_executable(runner->session) && programs->len ? g_ptr_array_index(programs, 0) : NULL;
}

int runner_threads(const Runner *runner) {
    return thread_pool_size(session_thread_pool(runner->session));
}

bool runner_is_simulated(const Runner *runner) {
    g_autoptr(GPtrArray) programs = session_programs(runner->session);
    return programs->len && ((const Program *)g_ptr_array_index(programs, 0))->device.target->tiled;
}

bool check_separate(const char *output, const char *other, GError **error) {
    return !other || !same_destination(output, other) ||
           usage_error(error, "%s is given for two purposes, and one would replace the other", output);
}

bool runner_check_output_path(const Runner *runner, const char *path, GError **error) {
    return library_check_output_path(runner->handle, path, error) && check_not_input(path, error) &&
           check_separate(path, profile_trace_path(), error);
}
