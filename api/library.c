// The public calls that open, compile and close a session, and the last error of each thread.
#include "api/library.h"

#include "api/config.h"
#include "api/session/state.h"
#include "frontend/files/tensor_file.h"
#include "ir/constant.h"
#include "ir/support/files.h"
#include "ir/text/text.h"

#include <stdlib.h>
#include <string.h>

static GPrivate last_error = G_PRIVATE_INIT((GDestroyNotify)g_error_free);

const char *tessera_version(void) {
    return VERSION;
}

// A name from a model must not start a new line in the caller's log.
bool library_set_error(GError *error) {
    GString *message = g_string_new(NULL);
    append_printable(message, error->message);
    g_free(error->message);
    error->message = g_string_free(message, false);
    g_private_replace(&last_error, error);
    return false;
}

bool library_get_error(GError **error) {
    g_propagate_error(error, g_error_copy(g_private_get(&last_error)));
    return false;
}

const char *tessera_error(void) {
    const GError *error = g_private_get(&last_error);
    return error ? error->message : "no error";
}

bool tessera_error_is_usage(void) {
    return g_error_matches(g_private_get(&last_error), TESSERA_ERROR, ERROR_USAGE);
}

TesseraOptions *tessera_options_new_host(void) {
    ENTER_LIBRARY;
    TesseraOptions *options = tessera_options_new();
    device_find("host", &options->compile.device, NULL);
    return options;
}

bool tessera_options_set(TesseraOptions *options, const char *name, const char *value) {
    ENTER_LIBRARY;
    GError *error = NULL;
    if (!options_set(options, name, value, &error)) {
        options->compiler_option = NULL;
        return library_set_error(error);
    }
    const char **slot = options->compiler_flags;
    while (*slot && *slot != options->compiler_option)
        slot++;
    *slot = options->compiler_option;
    return true;
}

const ValueInfo *assigned_input(const GArray *inputs, const char *assignment) {
    const ValueInfo *longest = NULL;
    for (guint i = 0; i < inputs->len; i++) {
        const ValueInfo *input = &g_array_index(inputs, ValueInfo, i);
        size_t length = strlen(input->name);
        if (g_str_has_prefix(assignment, input->name) && assignment[length] == '=' &&
            (!longest || length > strlen(longest->name)))
            longest = input;
    }
    return longest;
}

bool unknown_assignment(const GArray *inputs, const char *assignment, GError **error) {
    g_autofree char *name = g_strndup(assignment, strcspn(assignment, "="));
    value_info_find(inputs, name, "input", error);
    return false;
}

// Text that names no file is taken as elements if it could be any: so a mistyped path is reported as a path.
static bool is_literal(const char *text, const ValueInfo *declared) {
    if (g_file_test(text, G_FILE_TEST_EXISTS) || g_regex_match_simple("\\.(np[yz]|pb)$", text, G_REGEX_RAW, 0))
        return false;
    return declared->type.dtype == DT_STRING || strchr(text, ',') ||
           g_regex_match_simple("^\\s*(|true|false|[-+]?(inf|nan|[0-9.]+(e[-+]?[0-9]+)?))\\s*$", text,
                                G_REGEX_RAW | G_REGEX_CASELESS, 0);
}

bool run_value_from_argument(const char *file_or_text, const ValueInfo *declared, RunValue *run_value, GError **error) {
    if (is_literal(file_or_text, declared)) {
        Tensor *tensor = tensor_from_text(file_or_text, declared, error);
        if (tensor)
            *run_value = run_value_of_tensor(tensor);
        return tensor != NULL;
    }
    g_autoptr(GBytes) file = read_file(file_or_text, error);
    if (file && run_value_from_file(file, declared, run_value, error))
        return true;
    if (file)
        g_prefix_error(error, "%s: ", file_or_text);
    return false;
}

// The caller may have gone to another folder by the time that it saves.
static void add_source(TesseraSession *session, const char *path) {
    g_autofree char *absolute = path ? realpath(path, NULL) : NULL;
    if (absolute)
        strv_append(&session->sources, absolute);
}

static void add_sources(TesseraSession *session, char *const *paths) {
    for (; paths && *paths; paths++)
        add_source(session, *paths);
}

bool library_check_output_path(const TesseraSession *session, const char *path, GError **error) {
    for (char **source = session->sources; *source; source++)
        if (same_file(path, *source))
            return refuse_to_replace(path, error);
    return true;
}

static bool load_constant(TesseraSession *session, const char *assignment, GError **error) {
    const ValueInfo *input = assigned_input(session_inputs(session->session), assignment);
    if (!input)
        return unknown_assignment(session_inputs(session->session), assignment, error);
    const char *value = assignment + strlen(input->name) + 1;
    add_source(session, value);
    g_auto(RunValue) run_value = {0};
    if (!run_value_from_argument(value, input, &run_value, error) ||
        !run_value_convert(&run_value, input, session->notes, error))
        return false;
    if (run_value.kind != RUN_VALUE_TENSOR)
        return fail(error, "only a tensor can be a constant");
    g_hash_table_insert(session->constants, g_strdup(input->name), tensor_ref(run_value.tensor));
    return true;
}

bool library_compile_options(const TesseraSession *session, const TesseraOptions *options, CompileOptions *compile,
                             GError **error) {
    *compile = options->compile;
    compile->constants = session->constants;
    return options_device(options, &compile->device, error);
}

bool library_configure(TesseraSession *session, const TesseraOptions *options, GError **error) {
    CompileOptions compile;
    return library_compile_options(session, options, &compile, error) &&
           session_configure(session->session, &compile, error);
}

static void list_positional_inputs(TesseraSession *session) {
    const GArray *inputs = session_inputs(session->session);
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    for (guint i = 0; i < inputs->len; i++)
        if (!g_array_index(inputs, ValueInfo, i).has_default)
            g_strv_builder_add(names, g_array_index(inputs, ValueInfo, i).name);
    session->positional = g_strv_builder_end(names);
}

// Constants are read once the inputs' types are known, so the session is configured before and after.
static bool apply_options(TesseraSession *session, const char *path, const TesseraOptions *options, GError **error) {
    add_source(session, path);
    add_source(session, options->device_file);
    add_sources(session, session_files(session->session));
    add_sources(session, options->run.plugins);
    bool compiled = session_is_executable(session->session);
    TesseraOptions early = *options;
    if (options->constants)
        early.compile.batch = 0; // which inputs hold examples is not yet known
    if (compiled && !session_add_state(session->session, &options->compile, error))
        return false;
    if (compiled ? !library_check_repeated_flags(session, options, error) : !library_configure(session, &early, error))
        return false;
    list_positional_inputs(session);
    if (compiled)
        return true;
    for (char **assignment = options->constants; assignment && *assignment; assignment++) {
        if (!load_constant(session, *assignment, error)) {
            g_prefix_error(error, "--const %s: ", *assignment);
            return false;
        }
    }
    return !options->constants || library_configure(session, options, error);
}

static TesseraSession *handle_new(const RunOptions *run, char **sources) {
    TesseraSession *session = g_new0(TesseraSession, 1);
    session->run = *run;
    session->sources = sources ? g_strdupv(sources) : g_new0(char *, 1);
    session->run.plugins = g_strdupv(run->plugins);
    session->run.machine.cancellation = &session->cancellation;
    session->constants = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)tensor_unref);
    session->notes = g_ptr_array_new_with_free_func(g_free);
    return session;
}

// Without `contents`, it reads the file.
static TesseraSession *open_handle(const char *path, GBytes *contents, const TesseraOptions *options) {
    g_autoptr(TesseraOptions) defaults = options ? NULL : tessera_options_new();
    options = options ? options : defaults;
    g_autoptr(TesseraSession) session = handle_new(&options->run, NULL);
    GError *error = NULL;
    session->session = contents ? session_open_bytes(contents, path, &session->run, &error)
                                : session_open(path, &session->run, &error);
    if (session->session && apply_options(session, path, options, &error))
        return g_steal_pointer(&session);
    library_set_error(error);
    return NULL;
}

TesseraSession *tessera_open(const char *path, const TesseraOptions *options) {
    ENTER_LIBRARY;
    return open_handle(path, NULL, options);
}

TesseraSession *tessera_open_memory(const void *data, size_t size, const char *path, const TesseraOptions *options) {
    ENTER_LIBRARY;
    GError *error = NULL;
    g_autoptr(GBytes) contents = bytes_allocate_dense((int64_t)size, &error);
    if (!contents) {
        library_set_error(error);
        return NULL;
    }
    if (size)
        memcpy((void *)g_bytes_get_data(contents, NULL), data, size);
    g_autoptr(TesseraSession) session = open_handle(path ? path : "<memory>", contents, options);
    char *const *files = session && !path ? session_files(session->session) : NULL;
    if (!files || !*files)
        return g_steal_pointer(&session);
    fail(&error, "the model keeps its weights in other files, which cannot be found without its path");
    library_set_error(error);
    return NULL;
}

TesseraSession *tessera_clone_with_threads(TesseraSession *session, int threads) {
    ENTER_LIBRARY;
    if (!session->compiled && !tessera_compile(session))
        return NULL;
    g_autoptr(TesseraSession) clone = handle_new(&session->run, session->sources);
    // The lineage tells apart the clones that each of a server's child processes makes.
    uint64_t origin[] = {session->run.seed, ++session->clones, process_lineage()};
    clone->run.seed = key_of_bytes(origin, sizeof origin).low;
    clone->run.threads = threads;
    GError *error = NULL;
    clone->session = session_clone(session->session, &clone->run, &error);
    if (clone->session)
        return g_steal_pointer(&clone);
    library_set_error(error);
    return NULL;
}

TesseraSession *tessera_clone(TesseraSession *session) {
    return tessera_clone_with_threads(session, session->run.threads);
}

int tessera_threads(const TesseraSession *session) {
    return thread_pool_size(session_thread_pool(session->session));
}

char *tessera_take_notes(TesseraSession *session) {
    ENTER_LIBRARY;
    g_ptr_array_extend_and_steal(session->notes, session_take_notes(session->session));
    GString *text = g_string_new(NULL);
    for (guint i = 0; i < session->notes->len; i++)
        g_string_append_printf(text, "%s\n", (const char *)g_ptr_array_index(session->notes, i));
    g_ptr_array_set_size(session->notes, 0);
    return g_string_free(text, FALSE);
}

void tessera_close(TesseraSession *session) {
    ENTER_LIBRARY;
    if (!session)
        return;
    for (int i = 0; session->inputs && i < tessera_input_count(session); i++)
        run_value_clear(&session->inputs[i]);
    for (int i = 0; session->outputs && i < tessera_output_count(session); i++)
        run_value_clear(&session->outputs[i]);
    g_free(session->inputs);
    g_free(session->outputs);
    g_free(session->bound_inputs);
    g_free(session->bound_outputs);
    g_clear_pointer(&session->session, session_free);
    g_strfreev(session->run.plugins);
    g_hash_table_unref(session->constants);
    g_strfreev(session->positional);
    g_strfreev(session->sources);
    g_ptr_array_unref(session->notes);
    g_free(session);
}

bool tessera_compile(TesseraSession *session) {
    ENTER_LIBRARY;
    GError *error = NULL;
    session->compiled = session_compile(session->session, &error);
    return session->compiled || library_set_error(error);
}

bool tessera_save(TesseraSession *session, const char *path) {
    ENTER_LIBRARY;
    GError *error = NULL;
    return (library_check_output_path(session, path, &error) && session_save(session->session, path, &error)) ||
           library_set_error(error);
}
