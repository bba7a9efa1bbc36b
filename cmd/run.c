// tessera run: one run, or one for each of many input files.
#include "api/session/state.h"
#include "cmd/cli/terminal.h"
#include "cmd/io/runner.h"
#include "cmd/io/values.h"
#include "frontend/files/tensor_file.h"
#include "ir/support/files.h"

#include <glob.h>
#include <math.h>
#include <unistd.h>

enum { DEFAULT_TOP = 5 };

static char *out_path, *labels_path, *state_path;
static char **shown, **each;
static int64_t top;
static bool as_json;

static const Flag flags[] = {
    {"out", 'o', FLAG_TEXT, &out_path, "FILE|DIR/",
     "write the outputs: to an .npz; one of them to an .npy, .pb, .png or .wav; or to DIR/output_N.pb"},
    {"show", 0, FLAG_LIST, &shown, "VALUE", "print any value of the model, by its ONNX name"},
    {"top", 0, FLAG_INTEGER, &top, "N", "print the N best classes, with their probabilities and scores", 1, INT32_MAX},
    {"labels", 0, FLAG_TEXT, &labels_path, "FILE",
     "the classes' names, one a line or in JSON (default: those that the model was trained with)"},
    {"each", 0, FLAG_LIST, &each, "[NAME=]FILE...",
     "run once for each of these files, or each in a folder, on one load of the model; -o DIR/ then gets an .npz named "
     "after each"},
    {"json", 0, FLAG_SWITCH, &as_json, NULL, "print a line of JSON for each run, in place of text"},
    {"save-state", 0, FLAG_TEXT, &state_path, "FILE.npz",
     "write the state after the last run; -i FILE.npz goes on from it"},
    {NULL},
};

typedef struct {
    Runner *runner;
    Runner *probe; // the same model cut at the inner values that --show names, or NULL
    char **labels;
    char **remembered; // the classes that the model names, or NULL
} Job;

static void job_clear(Job *job) {
    g_clear_pointer(&job->runner, runner_free);
    g_clear_pointer(&job->probe, runner_free);
    g_strfreev(job->labels);
    g_strfreev(job->remembered);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Job, job_clear)

static bool has_state(const Job *job) {
    return tessera_state_count(job->runner->handle) > 0;
}

static bool show_states(const Job *job, GError **error) {
    for (char **name = shown; has_state(job) && name && *name; name++) {
        if (value_info_position(session_outputs(job->runner->session), *name) >= 0)
            continue;
        TesseraValue *value = tessera_state_get(job->runner->handle, *name);
        if (!value)
            return library_get_error(error);
        print_value(*name, &value->run_value);
        tessera_value_free(value);
    }
    return true;
}

static bool check_state_path(const Job *job, GError **error) {
    if (!has_state(job))
        return usage_error(error, "--save-state needs --state");
    return runner_check_output_path(job->runner, state_path, error) && check_separate(state_path, out_path, error);
}

static bool save_state(const Job *job, GError **error) {
    g_autoptr(GArray) arrays = named_tensors_new();
    for (int i = 0; i < tessera_state_count(job->runner->handle); i++) {
        const char *name = tessera_state_name(job->runner->handle, i);
        TesseraValue *value = tessera_state_get(job->runner->handle, name);
        if (!value)
            return library_get_error(error);
        named_tensors_add(arrays, name, value->run_value.tensor);
        tessera_value_free(value);
    }
    g_autoptr(GBytes) file = npz_write(arrays, error);
    return file && write_file(state_path, g_bytes_get_data(file, NULL), g_bytes_get_size(file), error);
}

// Inner values come from a session of their own, so that showing one changes neither fusion nor gradients.
static bool open_probe(Job *job, GError **error) {
    g_auto(GStrv) inner = NULL;
    const StateSet *states = session_states(job->runner->session);
    for (char **name = shown; name && *name; name++)
        if (value_info_position(session_outputs(job->runner->session), *name) < 0 && !state_named(states, *name, NULL))
            strv_append(&inner, *name);
    if (!inner)
        return true;
    if (states)
        return usage_error(error, "--show %s: with --state, it shows outputs and state; --output adds others",
                           inner[0]);
    if (session_is_executable(job->runner->session))
        return usage_error(error, "--show %s: a compiled file has only its outputs; run the .onnx file", inner[0]);
    TesseraOptions *options = command_options(error);
    if (options) {
        g_clear_pointer(&options->compile.passes.grad, g_strfreev);
        g_strfreev(options->compile.outputs);
        options->compile.outputs = g_steal_pointer(&inner);
    }
    job->probe = runner_open_with(job->runner->path, options, error);
    if (!job->probe)
        return false;
    g_hash_table_unref(job->probe->given);
    job->probe->given = g_hash_table_ref(job->runner->given);
    return true;
}

// `rows` is as for print_top.
static bool print_classes(const Job *job, json_t *rows, GError **error) {
    for (int i = 0; i < runner_output_count(job->runner); i++) {
        const RunValue *output = runner_result(job->runner, i);
        if (output->kind != RUN_VALUE_TENSOR || !(dtype_kind(output->tensor->type.dtype) & KIND_NUMBER))
            continue;
        bool recalls = !job->labels && job->remembered && g_strv_length(job->remembered) == class_count(output->tensor);
        return print_top(runner_output(job->runner, i)->name, output->tensor, top ? top : DEFAULT_TOP,
                         recalls ? job->remembered : job->labels, rows, error);
    }
    return fail(error, "%s: --top needs an output of numbers", job->runner->path);
}

static bool classifies(const Job *job) {
    return top || job->labels;
}

// Results that go to a terminal must not land on the line of progress.
static void make_way_for_results(void) {
    if (isatty(STDOUT_FILENO))
        progress_end();
}

static bool print_results(const Job *job, const char *path, GError **error) {
    for (int i = 0; i < runner_output_count(job->runner); i++) {
        const char *name = runner_output(job->runner, i)->name;
        if ((!path && !classifies(job)) || (shown && g_strv_contains((const char *const *)shown, name)))
            print_value(name, runner_result(job->runner, i));
    }
    return show_states(job, error) && (!classifies(job) || print_classes(job, NULL, error));
}

static bool record_results(const Job *job, const char *path, json_t *record, GError **error) {
    json_t *outputs = json_object();
    json_object_set_new(record, "outputs", outputs);
    for (int i = 0; i < runner_output_count(job->runner); i++) {
        g_autofree char *name = g_utf8_make_valid(runner_output(job->runner, i)->name, -1);
        json_object_set_new(outputs, name, value_to_json(runner_result(job->runner, i), !path && !classifies(job)));
    }
    if (!classifies(job))
        return true;
    json_object_set_new(record, "top", json_array());
    return print_classes(job, json_object_get(record, "top"), error);
}

static void print_record(const json_t *record) {
    make_way_for_results();
    json_dumpf(record, stdout, 0);
    putchar('\n');
}

// With --json, the results go into `record`, which is otherwise NULL.
static bool run_once(const Job *job, const char *path, json_t *record, GError **error) {
    if (!runner_bind(job->runner, error))
        return false;
    if (given_inputs.normalize && !job->runner->has_picture)
        return usage_error(error, "--normalize applies to an input that is a picture, and there is none");
    // The probe goes first: it can show a value even if a later node fails.
    if (job->probe && !runner_run(job->probe, error))
        return false;
    for (int i = 0; job->probe && i < runner_output_count(job->probe); i++)
        print_value(runner_output(job->probe, i)->name, runner_result(job->probe, i));
    double start = seconds_now();
    if (!runner_run(job->runner, error))
        return false;
    if (record)
        json_object_set_new(record, "ms", json_real(round((seconds_now() - start) * 1e6) / 1e3));
    make_way_for_results();
    if (!(record ? record_results(job, path, record, error) : print_results(job, path, error)) ||
        (path && !outputs_write(job->runner, path, error)))
        return false;
    if (record && path)
        json_object_set_new(record, "written", text_to_json(path));
    return true;
}

static bool run_alone(const Job *job, GError **error) {
    json_auto_t *record = as_json ? json_object() : NULL;
    bool ran = profile_check_path(error) && (!out_path || outputs_check_path(job->runner, out_path, error)) &&
               run_once(job, out_path, record, error);
    if (ran && record)
        print_record(record);
    return ran;
}

// A pattern for the files that a word stands for, or NULL if it stands for itself. The shell does not expand
// NAME=*.jpg, and a folder that is not one set of inputs stands for what is in it.
static char *pattern_for(const char *word) {
    if (!g_file_test(word, G_FILE_TEST_EXISTS))
        return g_strdup(word);
    if (!g_file_test(word, G_FILE_TEST_IS_DIR) || holds_numbered_inputs(word))
        return NULL;
    g_autoptr(GString) folder = g_string_new(NULL);
    for (; *word; word++)
        g_string_append_printf(folder, strchr("*?[\\", *word) ? "\\%c" : "%c", *word);
    return g_build_filename(folder->str, "*", NULL);
}

// Windows and macOS leave these in folders of pictures. Their other leavings start with a dot, which no pattern
// matches.
static bool is_left_by_a_desktop(const char *path) {
    return g_regex_match_simple("/(thumbs\\.db|desktop\\.ini|__MACOSX)$", path, G_REGEX_RAW | G_REGEX_CASELESS, 0);
}

static void add_matches(GStrvBuilder *arguments, const char *prefix, const char *word) {
    g_autofree char *pattern = pattern_for(word);
    glob_t matches = {0};
    bool expanded = pattern && glob(pattern, 0, NULL, &matches) == 0;
    for (size_t i = 0; i < (expanded ? matches.gl_pathc : 1); i++) {
        if (expanded && matches.gl_pathc > 1 && is_left_by_a_desktop(matches.gl_pathv[i]))
            continue;
        g_autofree char *argument = g_strconcat(prefix, expanded ? matches.gl_pathv[i] : word, NULL);
        g_strv_builder_add(arguments, argument);
    }
    globfree(&matches);
}

// One -i argument for each run. A NAME= holds for the files that follow it.
static char **each_argument(const Runner *runner, char **more_files, size_t *prefix_length, GError **error) {
    g_autoptr(GStrvBuilder) given = g_strv_builder_new(), arguments = g_strv_builder_new();
    if (each)
        g_strv_builder_addv(given, (const char **)each);
    g_strv_builder_addv(given, (const char **)more_files);
    g_auto(GStrv) words = g_strv_builder_end(given);
    const ValueInfo *input = assigned_input(session_inputs(runner->session), words[0]);
    g_autofree char *prefix = input ? g_strconcat(input->name, "=", NULL) : g_strdup("");
    *prefix_length = strlen(prefix);
    for (char **word = words; *word; word++) {
        const ValueInfo *named = assigned_input(session_inputs(runner->session), *word);
        if (named && named != input) {
            usage_error(error, "--each varies one input; to vary several, give it .npz files or folders");
            return NULL;
        }
        add_matches(arguments, prefix, *word + (named ? *prefix_length : 0));
    }
    return g_strv_builder_end(arguments);
}

// The file in the -o folder for one input. A name that is taken gets a number.
static char *result_path(const char *input_path, GHashTable *taken) {
    g_autofree char *stem = g_path_get_basename(input_path);
    char *dot = strrchr(stem, '.');
    if (dot && dot != stem)
        *dot = 0;
    char *name = g_strconcat(stem, ".npz", NULL);
    for (int number = 2; g_hash_table_contains(taken, name); number++) {
        g_free(name);
        name = g_strdup_printf("%s-%d.npz", stem, number);
    }
    g_hash_table_add(taken, name);
    return g_build_filename(out_path, name, NULL);
}

// The names of the inputs that lie in the -o folder, which no result may take. A link may lead to one by another name.
static GHashTable *names_in_use(char **arguments, size_t prefix_length) {
    GHashTable *taken = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (; out_path && *arguments; arguments++) {
        g_autofree char *name = g_path_get_basename(*arguments + prefix_length);
        g_autofree char *path = g_build_filename(out_path, name, NULL);
        remember_input(*arguments + prefix_length);
        if (same_file(path, *arguments + prefix_length))
            g_hash_table_add(taken, g_steal_pointer(&name));
    }
    return taken;
}

// One of the runs of --each.
typedef struct {
    const char *argument, *file;
    const char *path;    // for its results, or NULL
    guint number, count; // from 1
} Turn;

// On a terminal, the lines themselves show how far the work is.
static void print_file_line(const Turn *turn, const char *written) {
    make_way_for_results();
    fputs(style(stdout, STYLE_DIM), stdout);
    if (isatty(STDOUT_FILENO))
        printf("[%u/%u] ", turn->number, turn->count);
    printf("%s%s%s%s\n", printable(turn->file), written ? " -> " : "", printable(written), style(stdout, STYLE_PLAIN));
}

static bool run_file(const Job *job, const Turn *turn, json_t *record, GError **error) {
    bool first = turn->number == 1, has_heading = !turn->path || shown || classifies(job);
    // What one file gave must not stand in for what the next one lacks.
    g_hash_table_remove_all(job->runner->given);
    bool read = inputs_read_all(job->runner, error);
    for (int i = 0; !first && i < tessera_state_count(job->runner->handle); i++) // -i gives only its first contents
        g_hash_table_remove(job->runner->given, tessera_state_name(job->runner->handle, i));
    read = read && inputs_read(job->runner, turn->argument, error);
    if (read && !record && has_heading)
        print_file_line(turn, NULL);
    progress("[%u/%u] %s", turn->number, turn->count, turn->file);
    bool ran = read && (!turn->path || outputs_check_path(job->runner, turn->path, error)) &&
               run_once(job, turn->path, record, error);
    if (read && !ran)
        g_prefix_error(error, "%s: ", turn->file);
    if (ran && !record && !has_heading)
        print_file_line(turn, turn->path);
    return ran;
}

static bool take_turn(const Job *job, const Turn *turn, GError **error) {
    json_auto_t *record = as_json ? json_pack("{so}", "file", text_to_json(turn->file)) : NULL;
    bool ran = run_file(job, turn, record, error);
    if (record && !ran)
        json_object_set_new(record, "error", text_to_json((*error)->message));
    if (record)
        print_record(record);
    fflush(stdout);
    return ran;
}

// A file that fails is reported, and the rest still run, unless they would go on from its state.
static bool run_each(const Job *job, char **more_files, GError **error) {
    if (out_path && !names_folder(out_path))
        return usage_error(error, "with --each or several sets of inputs, -o takes a folder: -o DIR/");
    if (flag_given("profile") || flag_given("trace"))
        return usage_error(error, "a profile is of one run, so it cannot go with --each");
    size_t prefix_length;
    g_auto(GStrv) arguments = each_argument(job->runner, more_files, &prefix_length, error);
    if (!arguments || !runner_compile(job->runner, error) || (out_path && !make_folder(out_path, error)))
        return false;
    g_autoptr(GHashTable) taken = names_in_use(arguments, prefix_length);
    int failures = 0;
    guint count = g_strv_length(arguments);
    job->runner->shares_progress = true;
    for (char **argument = arguments; *argument; argument++) {
        const char *file = *argument + prefix_length;
        g_autofree char *path = out_path ? result_path(file, taken) : NULL;
        g_autoptr(GError) cause = NULL;
        if (!take_turn(job, &(Turn){*argument, file, path, argument - arguments + 1, count}, &cause)) {
            if (has_state(job)) {
                g_propagate_error(error, g_steal_pointer(&cause));
                return false;
            }
            print_error(cause->message);
            failures++;
        }
    }
    progress_end();
    return !failures || fail(error, "%d of %u inputs failed", failures, count);
}

static bool run(char **operands, GError **error) {
    if (as_json && (shown || flag_given("profile")))
        return usage_error(error, "--json does not go with %s",
                           shown ? "--show; --output chooses values" : "--profile; `bench --json` does");
    g_auto(Job) job = {runner_open(operands[0], error)};
    if (!job.runner || !open_probe(&job, error))
        return false;
    if (operands[1] && !each && !has_state(&job))
        return usage_error(error, "unexpected operand '%s'; give an input with -i, or several files with --each",
                           operands[1]);
    if (state_path && !check_state_path(&job, error))
        return false;
    job.labels = labels_path ? read_labels(labels_path, error) : NULL;
    if (labels_path && !job.labels)
        return false;
    job.remembered = recall_classes(session_summary(job.runner->session)->metadata);
    bool ran = each || operands[1] ? run_each(&job, operands + 1, error) : run_alone(&job, error);
    return ran && (!state_path || save_state(&job, error)) && profile_steps(job.runner, 0, NULL, error);
}

COMMAND(.name = "run", .usage = "MODEL [-i INPUT]... [-o OUT] [--show VALUE]... [--profile]", .summary = "run a model",
        .description = "Runs an .onnx file, a .tsx file, or IR text from `dump --constants`. Without -o it prints each "
                       "output's name, type, shape and a short "
                       "view of its values. With --state, further operands are sets of inputs, to run in turn.",
        .flags = flags, .groups = {&input_flags, &profile_flags, &compiler_flags, &run_time_flags}, .min_operands = 1,
        .max_operands = -1, .run = run)
