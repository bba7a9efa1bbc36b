// tessera dump: the IR after any pass, or the program that it is lowered to.
#include "backend/program/print.h"
#include "cmd/cli/terminal.h"
#include "cmd/io/runner.h"
#include "cmd/train/train.h"
#include "ir/support/error.h"
#include "ir/support/files.h"
#include "ir/text/text.h"

static char *after, *out_path, *format_name = "text";
static bool with_constants;

static char *list_passes(void) {
    GString *text = g_string_new("Passes, in order:\n");
    g_string_append_printf(text, "  %-12s%s\n", "import", "the model's ops as primitives");
    for (const Pass *pass = passes; pass->name; pass++)
        g_string_append_printf(text, "  %-12s%s\n", pass->name, pass->summary);
    g_string_append_printf(text, "  %-12s%s\n", "lower", "fuse, pack weights and place buffers, giving a program");
    return g_string_free(text, FALSE);
}

static const FlagGroup flags = {
    "Flags",
    (const Flag[]){
        {"after", 0, FLAG_TEXT, &after, "PASS|lower|all",
         "show the IR after this pass (default: the last; its last turn, if it runs twice), or the program; all says "
         "which passes changed the IR"},
        {"format", 0, FLAG_TEXT, &format_name, "text|dot|json", "text is itself a MODEL, and dot is for Graphviz"},
        {"constants", 0, FLAG_SWITCH, &with_constants, NULL, "print large constants too, so that the text can be run"},
        {"out", 'o', FLAG_TEXT, &out_path, "FILE|DIR", "write to a file or, with --after all, a file for each pass"},
        {NULL},
    },
    list_passes,
};

typedef struct {
    const char *name, *extension;
    char *(*render)(const Graph *graph);
} Format;

typedef struct {
    const Format *format;
    int position, first, last; // in the pipeline, where import is 0
    GPtrArray *names, *texts;  // of the passes from `first` to `last`
    GString *changes;          // a line for each pass, with --after all; otherwise NULL
    char *previous;            // the text of the graph that the next pass starts from
} Dump;

static void dump_clear(Dump *dump) {
    g_ptr_array_unref(dump->names);
    g_ptr_array_unref(dump->texts);
    if (dump->changes)
        g_string_free(dump->changes, TRUE);
    g_free(dump->previous);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Dump, dump_clear)

static const Format *chosen_format(void) {
    static const Format formats[] = {
        {"text", "txt", graph_to_text}, {"dot", "dot", graph_to_dot}, {"json", "json", graph_to_json}};
    static const Format whole_text = {"text", "txt", graph_to_text_with_weights};
    const Format *format = formats;
    while (!g_str_equal(format->name, format_name))
        format++;
    return with_constants ? &whole_text : format;
}

static bool choose_passes(Dump *dump, GError **error) {
    g_autoptr(GPtrArray) names = g_ptr_array_new_null_terminated(1, NULL, TRUE);
    g_ptr_array_add(names, "import");
    for (const Pass *pass = passes; pass->name; pass++)
        g_ptr_array_add(names, (void *)pass->name);
    dump->last = (int)names->len - 1;
    if (g_strcmp0(after, "all") == 0) {
        dump->changes = g_string_new(NULL);
        return out_path || !(flag_given("format") || with_constants) ||
               usage_error(error, "--after all writes the IR to a file for each pass, so it needs -o DIR");
    }
    while (after && dump->last >= 0 && !g_str_equal(after, g_ptr_array_index(names, dump->last)))
        dump->last--;
    dump->first = dump->last;
    g_ptr_array_add(names, "lower");
    return dump->last >= 0 || usage_error(error, "--after: there is no pass '%s'%s", after,
                                          did_you_mean(after, (const char *const *)names->pdata));
}

static void note_change(Dump *dump, const Pass *pass, const Graph *graph) {
    char *text = graph_to_text(graph);
    bool changed = dump->previous && !g_str_equal(text, dump->previous);
    g_string_append_printf(dump->changes, "%02d %-16s %-10s", dump->position, pass->name,
                           changed          ? "changed"
                           : dump->previous ? "unchanged"
                                            : "");
    g_string_append_printf(dump->changes, "%7u node%s\n", graph->nodes->len, graph->nodes->len == 1 ? "" : "s");
    g_free(dump->previous);
    dump->previous = text;
}

static bool observe(const Pass *pass, const Graph *graph, void *data) {
    Dump *dump = data;
    if (dump->changes)
        note_change(dump, pass, graph);
    if (dump->position >= dump->first && (out_path || !dump->changes)) {
        g_ptr_array_add(dump->names,
                        g_strdup_printf("%02d-%s.%s", dump->position, pass->name, dump->format->extension));
        g_ptr_array_add(dump->texts, dump->format->render(graph));
    }
    return dump->position++ < dump->last;
}

static bool write_texts(const Runner *runner, const Dump *dump, GError **error) {
    bool folder = out_path && (dump->first < dump->last || names_folder(out_path));
    if (folder && !make_folder(out_path, error))
        return false;
    for (guint i = 0; i < dump->texts->len; i++) {
        const char *text = g_ptr_array_index(dump->texts, i);
        g_autofree char *path =
            folder ? g_build_filename(out_path, g_ptr_array_index(dump->names, i), NULL) : g_strdup(out_path);
        if (!path)
            fputs(text, stdout);
        else if (!runner_check_output_path(runner, path, error) || !write_file(path, text, strlen(text), error))
            return false;
    }
    return true;
}

// Of the first stage, or of a training step.
static GPtrArray *lowered_programs(Runner *runner, GError **error) {
    if (training_requested())
        return training_programs(runner, 0, &(int64_t){0}, &(int64_t){0}, error);
    g_autoptr(GPtrArray) programs = runner_compile(runner, error) ? session_programs(runner->session) : NULL;
    if (programs && programs->len == 0) {
        const char *reason = session_stage_break(runner->session);
        fail(error, "%s: it has no program until it runs: %s", runner->path, reason ? reason : "it computes nothing");
        return NULL;
    }
    return g_steal_pointer(&programs);
}

static bool render_programs(Runner *runner, Dump *dump, GError **error) {
    g_autoptr(GPtrArray) programs = lowered_programs(runner, error);
    if (!programs)
        return false;
    GString *texts = g_string_new(NULL);
    for (guint i = 0; i < programs->len; i++) {
        g_autofree char *text = program_to_text(programs->pdata[i]);
        g_string_append(g_string_append(texts, i ? "\n" : ""), text);
    }
    g_ptr_array_add(dump->names, g_strdup("program.txt"));
    g_ptr_array_add(dump->texts, g_string_free(texts, FALSE));
    return true;
}

static bool render_graphs(Runner *runner, Dump *dump, GError **error) {
    if (with_constants && !session_check_weights(runner->session, error))
        return runner_finish_step(runner, false, error);
    progress("compiling %s", runner->path);
    bool observed = training_requested() ? training_observe(runner, observe, dump, error)
                                         : session_observe(runner->session, observe, dump, error);
    return runner_finish_step(runner, observed, error);
}

static bool dump(char **operands, GError **error) {
    bool lowers = g_strcmp0(after, "lower") == 0, is_text = g_str_equal(format_name, "text");
    if (lowers && (with_constants || !is_text))
        return usage_error(error, "--after lower prints a program as text; --format and --constants are for the IR");
    if (with_constants && !is_text)
        return usage_error(error, "--constants needs --format text");
    g_auto(Dump) dump = {chosen_format(), .names = g_ptr_array_new_with_free_func(g_free),
                         .texts = g_ptr_array_new_with_free_func(g_free)};
    g_autoptr(Runner) runner = lowers || choose_passes(&dump, error) ? runner_open(operands[0], error) : NULL;
    if (!runner)
        return false;
    bool is_stored = !training_requested() && runner_stored_program(runner);
    if (is_stored && !lowers && (after || flag_given("format") || with_constants))
        return usage_error(error, "%s holds a program and no IR; --after, --format and --constants need the .onnx file",
                           runner->path);
    if (!(lowers || is_stored ? render_programs(runner, &dump, error) : render_graphs(runner, &dump, error)))
        return false;
    if (session_stage_break(runner->session))
        note("this is the first stage: %s", session_stage_break(runner->session));
    if (!write_texts(runner, &dump, error))
        return false;
    if (dump.changes)
        fputs(dump.changes->str, stdout);
    return true;
}

COMMAND(.name = "dump", .usage = "MODEL [--after PASS|lower|all] [--format text|dot|json] [-o FILE|DIR]",
        .summary = "print a model's IR or its program",
        .description = "Prints the IR of a model's first stage, after any pass. With --after lower, or for an "
                       "executable, it prints the program: its steps, kernels, weights and buffers.",
        .groups = {&flags, &input_flags, &compiler_flags, &training_flags, &run_time_flags}, .min_operands = 1,
        .max_operands = 1, .run = dump)
