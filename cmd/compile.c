// tessera compile: an .onnx file to a .tsx file.
#include "cmd/cli/terminal.h"
#include "cmd/io/runner.h"

static char *out_path;

static const Flag flags[] = {
    {"out", 'o', FLAG_TEXT, &out_path, "FILE", "the executable to write"},
    {NULL},
};

static bool compile(char **operands, GError **error) {
    if (!out_path)
        return usage_error(error, "say where the executable goes, with -o OUT.tsx");
    g_autoptr(Runner) runner = runner_open(operands[0], error);
    if (!runner || !runner_check_output_path(runner, out_path, error))
        return false;
    if (session_is_executable(runner->session))
        return usage_error(error, "%s is already compiled", runner->path);
    if (!runner_compile(runner, error))
        return false;
    if (session_stage_break(runner->session))
        note("%s", session_stage_break(runner->session));
    progress("writing %s", out_path);
    return runner_finish_step(runner, tessera_save(runner->handle, out_path) || library_get_error(error), error);
}

COMMAND(.name = "compile", .usage = "MODEL [-i INPUT]... -o OUT.tsx", .summary = "compile a model to an executable",
        .description = "Compiles an .onnx file, or IR text from `dump --constants`, and writes an executable, which "
                       "starts faster. Inputs fix open "
                       "dimensions by their shapes, never by their values. Whatever depends on a shape or a value "
                       "that is still open is compiled when it runs, and a note says so.",
        .flags = flags, .groups = {&input_flags, &compiler_flags, &run_time_flags}, .min_operands = 1,
        .max_operands = 1, .run = compile)
