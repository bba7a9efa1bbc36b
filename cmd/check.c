// tessera check: cases against their expected outputs.
#include "cmd/case.h"
#include "cmd/runner.h"
#include "cmd/terminal.h"

static bool check_cases(char **folders, GError **error) {
    g_autoptr(TesseraOptions) options = command_options(error);
    if (!options)
        return false;
    g_autoptr(GPtrArray) cases = g_ptr_array_new_with_free_func(g_free);
    for (; *folders; folders++) {
        guint before = cases->len;
        if (!cases_find(*folders, cases, error))
            return false;
        if (cases->len == before)
            return fail(error, "%s holds no case: a folder with model.onnx and test_data_set_0", *folders);
    }
    guint failed = 0;
    for (guint i = 0; i < cases->len; i++) {
        const char *folder = g_ptr_array_index(cases, i);
        g_autoptr(GError) cause = NULL;
        if (!case_check(folder, &cause)) {
            printf("%sfailed%s %s: %s\n", style(stdout, STYLE_BAD), style(stdout, STYLE_PLAIN), printable(folder),
                   printable(cause->message));
            failed++;
        }
    }
    printf("%s%u of %u cases passed%s\n", style(stdout, failed ? STYLE_BAD : STYLE_GOOD), cases->len - failed,
           cases->len, style(stdout, STYLE_PLAIN));
    return !failed || fail(error, "%u of %u cases failed", failed, cases->len);
}

COMMAND(.name = "check", .usage = "CASE_DIR...", .summary = "check a model's answers",
        .description = "Runs every case in the folders, and compares its outputs with the expected ones.",
        .groups = {&compiler_flags, &run_time_flags}, .min_operands = 1, .max_operands = -1, .run = check_cases)
