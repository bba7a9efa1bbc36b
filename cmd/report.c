// tessera report: does a model fit, where do its cycles go, and what might change that.
#include "cmd/report/report.h"

#include "api/session/internal.h"
#include "backend/report/report.h"
#include "cmd/cli/terminal.h"
#include "cmd/io/runner.h"
#include "cmd/train/train.h"
#include "ir/support/files.h"

#include <string.h>

enum { LARGEST_TRIED = 3000000 }; // vertices and copies: about two seconds of planning

static bool as_json, searches;
static char *out_path;

static const Flag flags[] = {
    {"json", 0, FLAG_SWITCH, &as_json, NULL, "print every figure as JSON"},
    {"out", 'o', FLAG_TEXT, &out_path, "FILE", "write a self-contained HTML page"},
    {"search", 0, FLAG_SWITCH, &searches, NULL,
     "try batch sizes, pipelines and replicas on --chips chips in all, and print the best flags"},
    {NULL},
};

// The first axis of the first input that must be given counts them.
static int64_t examples_in_run(const Runner *runner) {
    for (int i = 0; i < runner_input_count(runner); i++) {
        const ValueInfo *input = runner_input(runner, i);
        const RunValue *given = g_hash_table_lookup(runner->given, input->name);
        const Type *type = given && given->tensor ? &given->tensor->type : &input->type;
        if (!input->has_default && !input->sequence && type->rank > 0)
            return MAX(type->dims[0], 1);
    }
    return 1;
}

// An executable's flags are those that it records.
static GivenFlags given_flags(const Runner *runner, int64_t examples) {
    const Session *session = runner->session;
    g_auto(GStrv) record = session->record ? g_strdupv(session->record) : compile_options_record(&session->options);
    GivenFlags given = {.training = training_requested(), .batch = session_stage_break(session) ? 0 : examples};
    for (char **line = record; *line; line++) {
        given.half_precision |= g_str_equal(*line, "precision fp16");
        given.cuts |= g_str_has_prefix(*line, "cut-at ");
        given.batch_can_halve |= g_str_has_prefix(*line, "batch ") && given.batch > 0 && given.batch % 2 == 0;
    }
    return given;
}

// Trying a flag takes as long as compiling did, so it is for small programs; and not for scripts, which can try their
// own.
static bool can_try_flags(const Runner *runner, const GPtrArray *programs) {
    int64_t size = 0;
    for (guint i = 0; i < programs->len; i++) {
        const Program *program = programs->pdata[i];
        size += i > 0 && program == programs->pdata[i - 1] ? 0 : program->vertices->len + program->copies->len;
    }
    return size <= LARGEST_TRIED && !as_json && !given_inputs.arguments && !session_is_executable(runner->session) &&
           !session_stage_break(runner->session);
}

static double try_flag(const char *path, const char *flag, const char *value);

// Given inputs show which branches are taken, and how long loops go on.
static GPtrArray *counted_programs(Runner *runner, GHashTable *jump_counts, GError **error) {
    runner->session->machine_options.jump_counts = jump_counts;
    g_autoptr(GPtrArray) programs = runner_programs(runner, error);
    bool needs_run = programs && programs->len && given_inputs.arguments && !session_stage_break(runner->session) &&
                     has_conditional_jumps(programs->pdata[0]);
    return !needs_run || (inputs_make_up(runner, error) && runner_run(runner, error)) ? g_steal_pointer(&programs)
                                                                                      : NULL;
}

static json_t *build_report(Runner *runner, bool is_trial, int accumulate, GError **error) {
    int64_t examples = 0, batch = 0;
    g_autoptr(GHashTable) jump_counts = jump_counts_new();
    g_autoptr(GPtrArray) programs = training_requested()
                                        ? training_programs(runner, accumulate, &examples, &batch, error)
                                        : counted_programs(runner, jump_counts, error);
    if (!programs)
        return NULL;
    Device device;
    if (programs->len)
        device = ((const Program *)programs->pdata[0])->device;
    else if (!options_device(runner->options, &device, error))
        return NULL;
    if (out_path && !device.target->tiled) {
        usage_error(error, "the page shows a tiled device, and %s is for the host; `bench --profile` times that",
                    runner->path);
        return NULL;
    }
    progress("adding up %s", runner->path);
    if (!examples) {
        const Repetition *repetition = programs->len ? &((const Program *)programs->pdata[0])->repetition : NULL;
        examples = examples_in_run(runner);
        batch = repetition && repetition->period ? examples / repetition->batches / repetition->replicas : examples;
    }
    ReportRequest request = {runner->path,
                             &device,
                             programs,
                             session_interpreted_ops(runner->session),
                             .with_maps = out_path && !is_trial,
                             .examples = examples,
                             .given = given_flags(runner, batch),
                             .try_flag = !is_trial && can_try_flags(runner, programs) ? try_flag : NULL,
                             .jump_counts = jump_counts};
    json_t *report = report_build(&request);
    progress_end();
    return report;
}

static double try_flag(const char *path, const char *flag, const char *value) {
    g_autoptr(TesseraOptions) options = command_options(NULL);
    g_autoptr(GError) ignored = NULL;
    mute_notes(true);
    g_autoptr(Runner) runner =
        tessera_options_set(options, flag, value) ? runner_open_with(path, g_steal_pointer(&options), &ignored) : NULL;
    json_auto_t *report = runner ? build_report(runner, true, 0, &ignored) : NULL;
    mute_notes(false);
    return json_number_value(json_object_get(report, "examples_per_s"));
}

static bool add_report(json_t *reports, const char *path, GError **error) {
    g_autoptr(Runner) runner = runner_open(path, error);
    if (!runner || (out_path && !runner_check_output_path(runner, out_path, error)))
        return false;
    json_t *report = build_report(runner, false, 0, error);
    return report && json_array_append_new(reports, report) == 0;
}

static void print_json(const json_t *json) {
    json_dumpf(json, stdout, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    putchar('\n');
}

static json_t *report_on_arrangement(const Search *search, const Arrangement *arrangement, GError **error) {
    TesseraOptions *options = command_options(error);
    if (!options)
        return NULL;
    options->chips = arrangement->chips;
    options->compile.batch = arrangement->batch;
    options->compile.lowering.chips =
        (ChipOptions){arrangement->chips > 1, arrangement->replicas, search->trains ? search->steps : search->batches};
    mute_notes(true);
    g_autoptr(Runner) runner = runner_open_with(search->path, options, error);
    json_t *report = runner ? build_report(runner, true, search->batches, error) : NULL;
    mute_notes(false);
    return report;
}

static bool search(char **operands, GError **error) {
    enum { BATCHES = 64 }; // unless a flag says
    g_autoptr(TesseraOptions) options = command_options(error);
    g_auto(TrainerOptions) training = {0};
    Device device;
    if (!options || !options_device(options, &device, error) ||
        (training_requested() && !training_options(&training, error)))
        return false;
    const ChipOptions *given = &options->compile.lowering.chips;
    if (operands[1] || out_path || given_inputs.arguments || given->pipeline || given->replicas ||
        options->compile.lowering.cuts)
        return usage_error(error, "--search takes one model, and none of -o, -i, --pipeline, --replicas and --cut-at");
    Search search = {operands[0], device.chips,         options->compile.batch, training_requested(), BATCHES,
                     1,           report_on_arrangement};
    if (search.trains) {
        search.batches = flag_given("accumulate") ? (int)training.step.accumulate : BATCHES;
        search.steps = MAX(given->batches_per_step, 1);
    } else if (given->batches_per_step) {
        search.batches = given->batches_per_step;
    }
    json_auto_t *best = search_arrangements(&search, error);
    if (best && as_json)
        print_json(best);
    else if (best)
        search_print(best);
    return best != NULL;
}

static bool report(char **operands, GError **error) {
    if (as_json && out_path)
        return usage_error(error, "--json prints and -o writes a page; give one of them");
    if (searches)
        return search(operands, error);
    json_auto_t *reports = json_array();
    for (char **path = operands; *path; path++)
        if (!add_report(reports, *path, error))
            return false;
    if (out_path) {
        g_autofree char *page = report_page(reports);
        return write_file(out_path, page, strlen(page), error);
    }
    if (as_json)
        print_json(operands[1] ? reports : json_array_get(reports, 0));
    else
        report_print(reports);
    return true;
}

COMMAND(.name = "report", .usage = "MODEL [OTHER] [--json | -o REPORT.html]",
        .summary = "show a model's memory and modelled cycles",
        .description = "Says whether a model fits its device, how full each tile is, where the modelled cycles go, and "
                       "what might save some. Given two models or executables, it compares them. A model of several "
                       "stages is run once, on made-up inputs if none are given; so is one whose branches or loops "
                       "depend on the inputs that are given.",
        .flags = flags, .groups = {&input_flags, &compiler_flags, &training_flags, &run_time_flags}, .min_operands = 1,
        .max_operands = 2, .run = report)
