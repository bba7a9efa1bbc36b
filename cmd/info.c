// tessera info: what a model takes, gives and costs, without compiling it.
#include "cmd/cli/terminal.h"
#include "cmd/io/runner.h"
#include "frontend/files/tensor_file.h"
#include "ir/graph.h"

#include <inttypes.h>

enum { LABEL_WIDTH = 12, MAX_NAME_WIDTH = 40 };

static void print_values(const char *title, const GArray *values) {
    int width = 0;
    for (guint i = 0; i < values->len; i++)
        width = MAX(width, (int)MIN(strlen(printable(g_array_index(values, ValueInfo, i).name)), MAX_NAME_WIDTH));
    for (guint i = 0; i < values->len; i++) {
        const ValueInfo *value = &g_array_index(values, ValueInfo, i);
        g_autofree char *type = value_info_text(value);
        printf("%-*s%-*s  %s%s\n", LABEL_WIDTH, i ? "" : title, width, printable(value->name), printable(type),
               value->has_default ? ", with a default" : "");
    }
}

static bool count_flops(G_GNUC_UNUSED const Pass *pass, const Graph *graph, void *total) {
    FOR_EACH_NODE (node, graph)
        *(double *)total += node_flops(node);
    return false;
}

// Returns whether there were any.
static bool set_open_dimensions_to_one(Runner *runner) {
    bool open = false;
    for (int i = 0; i < runner_input_count(runner); i++) {
        const ValueInfo *input = runner_input(runner, i);
        if (!input->ranked || input->sequence || input->has_default || value_info_is_static(input))
            continue;
        Dims dims = type_dims(&input->type);
        for (int axis = 0; axis < dims.count; axis++)
            dims.at[axis] = dims.at[axis] < 0 ? 1 : dims.at[axis];
        options_set_shape(runner->options, input->name, dims);
        open = true;
    }
    return open && library_configure(runner->handle, runner->options, NULL);
}

// A model that cannot be imported still has its other facts, so that is not an error here.
static void print_model_flops(Runner *runner) {
    bool assumed = !session_is_executable(runner->session) && set_open_dimensions_to_one(runner);
    double flops = 0;
    g_autoptr(GError) cause = NULL;
    bool counted = session_observe(runner->session, count_flops, &flops, &cause);
    if (!counted && session_is_executable(runner->session))
        printf("%-*snot known until it runs\n", LABEL_WIDTH, "FLOPs");
    else if (!counted)
        printf("%-*snot known%s: %s\n", LABEL_WIDTH, "FLOPs", assumed ? " with open dimensions at 1" : "",
               printable(cause->message));
    else
        printf("%-*s%s in matmuls and convolutions%s%s\n", LABEL_WIDTH, "FLOPs", count_text(flops),
               session_stage_break(runner->session) ? " of the first stage" : "",
               assumed ? ", with open dimensions at 1" : "");
}

static void print_program(const Program *program) {
    double flops = 0;
    g_autofree int64_t *runs = count_step_runs(program, NULL);
    for (guint i = 0; i < program->steps->len; i++)
        flops += program_step(program, i)->flops * (double)runs[i];
    printf("%-*s%s in the program's %u steps\n", LABEL_WIDTH, "FLOPs", count_text(flops), program->steps->len);
    printf("%-*s%s", LABEL_WIDTH, "device", printable(program->device.name));
    if (program->device.target->tiled)
        printf(", %d tiles", device_tile_count(&program->device));
    putchar('\n');
}

static bool info(char **operands, GError **error) {
    g_autoptr(Runner) runner = runner_open(operands[0], error);
    if (!runner || !session_check_file(runner->session, error))
        return false;
    const ModelSummary *summary = session_summary(runner->session);
    const Program *program = runner_stored_program(runner);
    printf("%-*s%s\n", LABEL_WIDTH, "format",
           program                                  ? "executable"
           : session_is_executable(runner->session) ? "executable, compiled in stages as it runs"
           : session_is_text(runner->session)       ? "IR text"
                                                    : "ONNX");
    if (summary->producer && *summary->producer)
        printf("%-*s%s\n", LABEL_WIDTH, "producer", printable(summary->producer));
    if (summary->opsets && *summary->opsets)
        printf("%-*s%s\n", LABEL_WIDTH, "opsets", printable(summary->opsets));
    printf("%-*s%" PRId64 "\n", LABEL_WIDTH, "nodes", summary->nodes);
    printf("%-*s%s (%s)\n", LABEL_WIDTH, "parameters", count_text((double)summary->parameters),
           bytes_text((double)summary->parameter_bytes));
    print_values("inputs", session_inputs(runner->session));
    print_values("outputs", session_outputs(runner->session));
    if (program)
        print_program(program);
    else
        print_model_flops(runner);
    return true;
}

COMMAND(.name = "info", .usage = "MODEL", .summary = "show a model's inputs, outputs, parameters and FLOPs",
        .description = "Describes an .onnx file, a .tsx file or IR text without compiling it.",
        .groups = {&input_flags, &compiler_flags, &run_time_flags}, .min_operands = 1, .max_operands = 1, .run = info)
