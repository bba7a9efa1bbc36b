// tessera report: does a model fit, where do its cycles go, and what might change that.
#include "cmd/report/report.h"

#include "backend/report/report.h"
#include "cmd/cli/terminal.h"
#include "cmd/io/runner.h"
#include "cmd/train/train.h"
#include "ir/support/files.h"

#include <string.h>

static bool as_json;
static char *out_path;

static const Flag flags[] = {
    {"json", 0, FLAG_SWITCH, &as_json, NULL, "print every figure as JSON"},
    {"out", 'o', FLAG_TEXT, &out_path, "FILE", "write a self-contained HTML page"},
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

static bool add_report(json_t *reports, const char *path, GError **error) {
    g_autoptr(Runner) runner = runner_open(path, error);
    if (!runner || (out_path && !runner_check_output_path(runner, out_path, error)))
        return false;
    int64_t examples = 0;
    g_autoptr(GPtrArray) programs =
        training_requested() ? training_programs(runner, &examples, error) : runner_programs(runner, error);
    if (!programs)
        return false;
    Device device;
    if (programs->len)
        device = ((const Program *)programs->pdata[0])->device;
    else if (!options_device(runner->options, &device, error))
        return false;
    if (out_path && !device.target->tiled)
        return usage_error(error, "the page shows a tiled device, and %s is for the host; `bench --profile` times that",
                           path);
    progress("adding up %s", path);
    ReportRequest request = {path,
                             &device,
                             programs,
                             session_interpreted_ops(runner->session),
                             out_path != NULL,
                             examples ? examples : examples_in_run(runner)};
    json_array_append_new(reports, report_build(&request));
    progress_end();
    return true;
}

static bool report(char **operands, GError **error) {
    if (as_json && out_path)
        return usage_error(error, "--json prints and -o writes a page; give one of them");
    json_auto_t *reports = json_array();
    for (char **path = operands; *path; path++)
        if (!add_report(reports, *path, error))
            return false;
    if (out_path) {
        g_autofree char *page = report_page(reports);
        return write_file(out_path, page, strlen(page), error);
    }
    if (as_json) {
        json_dumpf(operands[1] ? reports : json_array_get(reports, 0), stdout,
                   JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
        putchar('\n');
    } else {
        report_print(reports);
    }
    return true;
}

COMMAND(.name = "report", .usage = "MODEL [OTHER] [--json | -o REPORT.html]",
        .summary = "show a model's memory and modelled cycles",
        .description = "Says whether a model fits its device, how full each tile is, where the modelled cycles go, and "
                       "what might save some. Given two models or executables, it compares them. A model of several "
                       "stages is run once, on made-up inputs if none are given.",
        .flags = flags, .groups = {&input_flags, &compiler_flags, &training_flags, &run_time_flags}, .min_operands = 1,
        .max_operands = 2, .run = report)
