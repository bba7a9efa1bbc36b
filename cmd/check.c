// tessera check: cases against their expected outputs, and a model against independent calculations.
#include "cmd/check/check.h"
#include "cmd/cli/terminal.h"
#include "cmd/io/runner.h"

#include <math.h>

static bool gradients, against_reference;

static const Flag flags[] = {
    {"gradients", 0, FLAG_SWITCH, &gradients, NULL,
     "compare the compiled gradients with central differences, for the names in --grad or else every floating input"},
    {"against-reference", 0, FLAG_SWITCH, &against_reference, NULL,
     "run the compiled program beside the reference evaluation, and name the first node where they part; "
     "with --weights or 8-bit activations, also say how far the outputs moved, and which layers moved them most"},
    {NULL},
};

static void print_verdict(bool passed, const char *name, const char *detail) {
    printf("%s%-6s%s %s: %s\n", style(stdout, passed ? STYLE_GOOD : STYLE_BAD), passed ? "ok" : "failed",
           style(stdout, STYLE_PLAIN), printable(name), printable(detail));
}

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
            print_verdict(false, folder, cause->message);
            failed++;
        }
    }
    printf("%s%u of %u cases passed%s\n", style(stdout, failed ? STYLE_BAD : STYLE_GOOD), cases->len - failed,
           cases->len, style(stdout, STYLE_PLAIN));
    return !failed || fail(error, "%u of %u cases failed", failed, cases->len);
}

static bool check_gradients(Runner *runner, GError **error) {
    CompileOptions options;
    if (!library_compile_options(runner->handle, runner->options, &options, error))
        return false;
    progress("checking the gradients of %s", runner->path);
    g_autoptr(GArray) verdicts =
        gradient_check(runner->session, &options, runner->given, (uint32_t)runner->options->run.seed, error);
    if (!runner_finish_step(runner, verdicts != NULL, error))
        return false;
    guint failed = 0;
    for (guint i = 0; i < verdicts->len; i++) {
        const GradientVerdict *verdict = &g_array_index(verdicts, GradientVerdict, i);
        g_autofree char *text = gradient_verdict_text(verdict);
        print_verdict(verdict->passed, verdict->name, text);
        failed += !verdict->passed;
    }
    return !failed || fail(error, "%s: %u of %u gradients are wrong", runner->path, failed, verdicts->len);
}

static bool print_movement(Runner *runner, GError **error) {
    enum { LAYERS_SHOWN = 10 };
    progress("measuring each layer of %s", runner->path);
    g_auto(Movement) movement = {0};
    if (!runner_finish_step(runner, measure_movement(runner->session, runner->handle->bound_inputs, &movement, error),
                            error))
        return false;
    if (movement.layers->len == 0) {
        if (runner->options->compile.passes.lossy.weights)
            printf("No layer has weights that --weights would shrink, so the outputs do not move.\n");
        return true;
    }
    printf("That is without rounding weights or activations, which changes %u layers.\n", movement.layers->len);
    const Distance *lost = NULL;
    for (guint i = 0; i < movement.outputs->len; i++) {
        const Distance *d = &g_array_index(movement.outputs, Distance, i);
        printf("%s moved by %.3g%%: cosine similarity %.6f, largest difference %.3g\n", printable(d->name),
               100 * d->relative, d->cosine, d->largest);
        lost = isinf(d->largest) ? d : lost;
    }
    printf("The layers that moved them most, each alone (--keep-fp32 spares one):\n");
    for (guint i = 0; i < MIN(movement.layers->len, LAYERS_SHOWN); i++) {
        const Distance *d = &g_array_index(movement.layers, Distance, i);
        printf("%10.3g%%  %s\n", 100 * d->relative, printable(d->name));
    }
    return !lost || fail(error, "%s: after rounding, '%s' has another shape, or infinities or NaNs in other places",
                         runner->path, lost->name);
}

static bool check_against_reference(Runner *runner, GError **error) {
    if (!inputs_make_up(runner, error) || !runner_fix_shapes(runner, error) || !runner_bind(runner, error))
        return false;
    progress("evaluating %s", runner->path);
    g_auto(ReferenceVerdict) verdict = {0};
    if (!runner_finish_step(runner, reference_check(runner->session, runner->handle->bound_inputs, &verdict, error),
                            error))
        return false;
    g_autofree char *detail =
        verdict.agrees
            ? g_strdup_printf("the worst error is %.2g, and the tolerance %.2g", verdict.worst, verdict.tolerance)
        : verdict.node ? g_strdup_printf("they part at node '%s' (%s), in '%s': %s", verdict.node, verdict.op,
                                         verdict.value, verdict.difference)
                       : g_strdup_printf("they part in '%s': %s", verdict.value, verdict.difference);
    print_verdict(verdict.agrees, runner->path, detail);
    return verdict.agrees ? print_movement(runner, error)
                          : fail(error, "%s: the compiled program and the reference evaluation differ", runner->path);
}

static bool check(char **operands, GError **error) {
    bool of_model = gradients || against_reference;
    if (gradients && against_reference)
        return usage_error(error, "choose one of --gradients and --against-reference");
    if (!of_model && given_inputs.arguments)
        return usage_error(error, "a case brings its own inputs, so -i goes only with a MODEL");
    if (!of_model)
        return check_cases(operands, error);
    if (operands[1])
        return usage_error(error, "unexpected operand '%s'", operands[1]);
    g_autoptr(Runner) runner = runner_open(operands[0], error);
    return runner && (gradients ? check_gradients(runner, error) : check_against_reference(runner, error));
}

COMMAND(.name = "check", .usage = "CASE_DIR... | --gradients MODEL | --against-reference MODEL",
        .summary = "check a model's answers or its gradients",
        .description =
            "Runs every case at or below the folders, and compares its outputs with the expected ones. A case has "
            "model.onnx, test_data_set_N/ with input_N.pb and output_N.pb, and perhaps a case.json with rtol, atol, "
            "flags, and refuse, a pattern that the error must match. Given a MODEL instead, it makes up the inputs "
            "that -i does not give.",
        .flags = flags, .groups = {&input_flags, &compiler_flags, &run_time_flags}, .min_operands = 1,
        .max_operands = -1, .run = check)
