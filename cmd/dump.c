// tessera dump: the IR, after any pass.
#include "cmd/cli/terminal.h"
#include "cmd/io/runner.h"
#include "cmd/train/train.h"
#include "ir/support/error.h"
#include "ir/support/files.h"
#include "ir/text/text.h"

static char *after, *out_path, *format_name = "text";

static char *list_passes(void) {
    GString *text = g_string_new("Passes, in order:\n");
    g_string_append_printf(text, "  %-12s%s\n", "import", "the model's ops as primitives");
    for (const Pass *pass = passes; pass->name; pass++)
        g_string_append_printf(text, "  %-12s%s\n", pass->name, pass->summary);
    return g_string_free(text, FALSE);
}

static const FlagGroup flags = {
    "Flags",
    (const Flag[]){
        {"after", 0, FLAG_TEXT, &after, "PASS|all",
         "show the IR after this pass (its last turn, if it runs twice), or after each (default: the last)"},
        {"format", 0, FLAG_TEXT, &format_name, "text|dot|json", "text parses back, and dot is for Graphviz"},
        {"out", 'o', FLAG_TEXT, &out_path, "FILE|DIR", "write to a file or, with --after all, to a folder"},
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
} Dump;

static const Format *chosen_format(void) {
    static const Format formats[] = {
        {"text", "txt", graph_to_text}, {"dot", "dot", graph_to_dot}, {"json", "json", graph_to_json}};
    const Format *format = formats;
    while (!g_str_equal(format->name, format_name))
        format++;
    return format;
}

static bool choose_passes(Dump *dump, GError **error) {
    g_autoptr(GPtrArray) names = g_ptr_array_new_null_terminated(1, NULL, TRUE);
    g_ptr_array_add(names, "import");
    for (const Pass *pass = passes; pass->name; pass++)
        g_ptr_array_add(names, (void *)pass->name);
    dump->last = (int)names->len - 1;
    if (g_strcmp0(after, "all") == 0)
        return out_path || usage_error(error, "--after all writes a file for each pass, so it needs -o DIR");
    while (after && dump->last >= 0 && !g_str_equal(after, g_ptr_array_index(names, dump->last)))
        dump->last--;
    dump->first = dump->last;
    return dump->last >= 0 || usage_error(error, "--after: there is no pass '%s'%s", after,
                                          did_you_mean(after, (const char *const *)names->pdata));
}

static bool observe(const Pass *pass, const Graph *graph, void *data) {
    Dump *dump = data;
    if (dump->position >= dump->first) {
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

// An executable has no graph any more, so it shows its program's steps.
static char *program_text(const Program *program) {
    GString *text = g_string_new(NULL);
    for (guint i = 0; i < program->steps->len; i++) {
        const Step *step = program_step(program, i);
        g_string_append_printf(text, "%4u %s", i, i < program->setup_steps ? "setup " : "");
        if (step->kind == STEP_JUMP)
            g_string_append_printf(text, "jump to %u%s", step->first, step->count ? " if false" : "");
        else
            g_string_append_printf(text, step->kind == STEP_COMPUTE ? "compute %u vertices" : "exchange %u copies",
                                   step->count);
        g_string_append_printf(text, ": %s%s%s\n", printable(step->name), step->origin && *step->origin ? "  # " : "",
                               printable(step->origin));
    }
    return g_string_free(text, FALSE);
}

static bool dump(char **operands, GError **error) {
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) texts = g_ptr_array_new_with_free_func(g_free);
    Dump dump = {chosen_format(), .names = names, .texts = texts};
    g_autoptr(Runner) runner = choose_passes(&dump, error) ? runner_open(operands[0], error) : NULL;
    if (!runner)
        return false;
    const Program *program = training_requested() ? NULL : runner_stored_program(runner);
    if (program && (after || flag_given("format")))
        return usage_error(error, "%s holds a program and no IR; --after and --format need the .onnx file",
                           runner->path);
    if (program) {
        g_ptr_array_add(names, g_strdup("program.txt"));
        g_ptr_array_add(texts, program_text(program));
        return write_texts(runner, &dump, error);
    }
    progress("compiling %s", runner->path);
    bool observed = training_requested() ? training_observe(runner, observe, &dump, error)
                                         : session_observe(runner->session, observe, &dump, error);
    if (!runner_finish_step(runner, observed, error))
        return false;
    if (session_stage_break(runner->session))
        note("this is the first stage: %s", session_stage_break(runner->session));
    return write_texts(runner, &dump, error);
}

COMMAND(.name = "dump", .usage = "MODEL [--after PASS | --after all -o DIR] [--format text|dot|json]",
        .summary = "print a model's IR",
        .description = "Prints the IR of a model's first stage, after any pass. For an executable that holds a "
                       "program, it lists the steps.",
        .groups = {&flags, &input_flags, &compiler_flags, &training_flags, &run_time_flags}, .min_operands = 1,
        .max_operands = 1, .run = dump)
