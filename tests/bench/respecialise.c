// Measures what meeting a new shape costs on the host: the first run at each shape, less a warm run at the same one.
//
//   respecialise MODEL STEPS DIM=SIZE[+GROWTH]...
//   respecialise decoder.onnx 128 tokens=1 past=1+1 total=2+1
//
// Every input is filled with ones. The very first shape, which also packs the weights, is reported apart.
#include "api/session/session.h"

#include <stdio.h>
#include <string.h>

enum { WARM_RUNS = 3 };

typedef struct {
    Session *session;
    char **sizes;
    GArray *inputs, *outputs; // RunValue
} Bench;

static int64_t size_of(const Bench *bench, const char *symbol, int step) {
    for (char **size = bench->sizes; symbol && *size; size++) {
        if (!g_str_has_prefix(*size, symbol) || (*size)[strlen(symbol)] != '=')
            continue;
        char *growth;
        int64_t first = g_ascii_strtoll(*size + strlen(symbol) + 1, &growth, 10);
        return first + step * g_ascii_strtoll(growth, NULL, 10);
    }
    return 1;
}

static bool make_inputs(Bench *bench, int step, GError **error) {
    g_array_set_size(bench->inputs, 0);
    for (guint i = 0; i < session_inputs(bench->session)->len; i++) {
        const ValueInfo *declared = &g_array_index(session_inputs(bench->session), ValueInfo, i);
        Type type = declared->type;
        for (int axis = 0; axis < type.rank; axis++)
            type.dims[axis] = type.dims[axis] < 0 ? size_of(bench, declared->symbols[axis], step) : type.dims[axis];
        RunValue input = run_value_of_tensor(declared->has_default ? NULL : tensor_new(&type, error));
        if (!input.tensor && !declared->has_default)
            return false;
        for (int64_t j = 0, count = input.tensor ? type_count(&type) : 0; j < count; j++)
            tensor_set_int(input.tensor, j, 1);
        g_array_append_val(bench->inputs, input);
    }
    return true;
}

static bool timed_run(Bench *bench, double *ms, GError **error) {
    g_autofree const RunValue **inputs = g_new0(const RunValue *, bench->inputs->len + 1);
    for (guint i = 0; i < bench->inputs->len; i++)
        inputs[i] =
            g_array_index(bench->inputs, RunValue, i).tensor ? &g_array_index(bench->inputs, RunValue, i) : NULL;
    int64_t start = g_get_monotonic_time();
    bool ran = session_run(bench->session, inputs, &g_array_index(bench->outputs, RunValue, 0), error);
    *ms = (double)(g_get_monotonic_time() - start) / 1e3;
    return ran;
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void print_spread(const char *what, double *ms, int count) {
    qsort(ms, count, sizeof *ms, compare_times);
    printf("%-22s median %8.2f ms   worst %8.2f ms\n", what, ms[count / 2], ms[count - 1]);
}

static bool measure(Bench *bench, int steps, GError **error) {
    g_autofree double *extra = g_new(double, steps + 1), *warm = g_new(double, steps + 1);
    for (int step = 0; step <= steps; step++) {
        double first, again[WARM_RUNS];
        if (!make_inputs(bench, step, error) || !timed_run(bench, &first, error))
            return false;
        for (int i = 0; i < WARM_RUNS; i++)
            if (!timed_run(bench, &again[i], error))
                return false;
        qsort(again, WARM_RUNS, sizeof *again, compare_times);
        warm[step] = again[WARM_RUNS / 2];
        extra[step] = first - warm[step];
    }
    printf("%-22s %15.2f ms\n", "first shape, extra", extra[0]);
    print_spread("each new shape, extra", extra + 1, steps);
    print_spread("warm run", warm + 1, steps);
    return true;
}

static GArray *new_run_values(guint count) {
    GArray *run_values = g_array_new(false, true, sizeof(RunValue));
    g_array_set_clear_func(run_values, (GDestroyNotify)run_value_clear);
    return g_array_set_size(run_values, count);
}

static bool run(const char *path, int steps, char **sizes, GError **error) {
    CompileOptions options;
    compile_options_init(&options);
    g_autoptr(Session) session = session_open(path, &(RunOptions){0}, error);
    if (!session || !device_find("host", &options.device, error) ||
        (!session_is_executable(session) && !session_configure(session, &options, error)))
        return false;
    g_autoptr(GArray) inputs = new_run_values(0), outputs = new_run_values(session_outputs(session)->len);
    return measure(&(Bench){session, sizes, inputs, outputs}, steps, error);
}

int main(int argc, char **argv) {
    gint64 steps;
    if (argc < 3 || !g_ascii_string_to_signed(argv[2], 10, 1, 1 << 20, &steps, NULL)) {
        g_printerr("usage: respecialise MODEL STEPS DIM=SIZE[+GROWTH]...\n");
        return 2;
    }
    g_autoptr(GError) error = NULL;
    if (run(argv[1], (int)steps, argv + 3, &error))
        return 0;
    g_printerr("%s\n", error->message);
    return 1;
}
