// --profile and --trace: where a warm run's time goes, by kind of op and step by step, and which codelets run.
#include "cmd/io/runner.h"

#include "backend/codelets/codelet.h"
#include "backend/crowding.h"
#include "backend/host/host.h"
#include "backend/program/machine.h"
#include "cmd/cli/terminal.h"
#include "ir/support/files.h"

enum { MAX_RUNS = 1000, DEAREST_STEPS = 10, NAME_WIDTH = 36, CODELET_WIDTH = 20, ORIGIN_WIDTH = 70 };

static bool print_profile;
static char *trace_path;

const FlagGroup profile_flags = {
    "Profiling",
    (const Flag[]){
        {"profile", 0, FLAG_SWITCH, &print_profile, NULL,
         "print a warm run's time by kind of op, its ten dearest steps, and then each step with its GFLOP/s, "
         "codelet, parts for the threads, and ONNX nodes"},
        {"trace", 0, FLAG_TEXT, &trace_path, "FILE", "write those steps as a trace that Perfetto opens"},
        {NULL},
    },
};

static StepTime *time_at(const GArray *times, guint index) {
    return &g_array_index(times, StepTime, index);
}

int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// Leaves one run's steps in `times`, each with its median. Runs that take other paths are left out.
static bool measure(Runner *runner, double seconds, GArray *times, GError **error) {
    session_profile(runner->session, times);
    double end = seconds_now() + seconds;
    bool ran = runner_run(runner, error);
    guint steps = times->len, runs = 1;
    while (ran && runs < MAX_RUNS && seconds_now() < end) {
        ran = runner_run_again(runner, error);
        if (times->len != (runs + 1) * steps)
            break;
        runs++;
    }
    session_profile(runner->session, NULL);
    double samples[MAX_RUNS];
    for (guint step = 0; step < steps; step++) {
        for (guint run = 0; run < runs; run++)
            samples[run] = time_at(times, run * steps + step)->seconds;
        qsort(samples, runs, sizeof *samples, compare_doubles);
        time_at(times, step)->seconds = samples[runs / 2];
    }
    g_array_set_size(times, steps);
    return ran;
}

// ---- rows

// A step, or the sum of several. Its texts are printable.
typedef struct {
    const char *name, *kind, *codelets, *origin;
    double seconds, flops;
    int parts;            // of a step; on tiles, its vertices or copies
    int steps, fallbacks; // the second counts steps with a kernel that runs by the reference evaluation
} Row;

typedef struct {
    GArray *steps, *kinds; // Row
    Row total, fallen_back;
    double peak; // GFLOP/s
} Profile;

static void profile_clear(Profile *profile) {
    g_array_unref(profile->steps);
    g_array_unref(profile->kinds);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Profile, profile_clear)

static Row *row_at(const GArray *rows, guint index) {
    return &g_array_index(rows, Row, index);
}

static void add_to(Row *sum, const Row *row) {
    sum->seconds += row->seconds;
    sum->flops += row->flops;
    sum->steps += row->steps;
    sum->fallbacks += row->fallbacks;
}

// The first op in the step's name: "Conv" for "Conv+Relu", and "copy" for "copy for Conv".
static const char *kind_of(const Step *step) {
    if (step->kind == STEP_EXCHANGE)
        return "exchange";
    g_autofree char *first = g_strndup(step->name, strcspn(step->name, "+, "));
    return printable(first);
}

// Chooses as loading the program did. A kernel with an empty result runs nothing, so it has no codelet.
static void find_codelets(Row *row, const StepTime *time, int threads) {
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) names = g_ptr_array_new_null_terminated(1, NULL, TRUE);
    for (uint32_t i = 0; time->step->kind == STEP_COMPUTE && i < time->step->count; i++) {
        const Kernel *kernel =
            program_kernel(time->program, program_vertex(time->program, time->step->first + i)->kernel);
        PreparedKernel prepared;
        if (!g_hash_table_add(seen, (void *)kernel) ||
            type_count(&kernel->operands[kernel->op.input_count].type) == 0 ||
            !prepare_kernel(kernel, threads, &prepared, NULL))
            continue;
        if (!g_ptr_array_find_with_equal_func(names, prepared.codelet, g_str_equal, NULL))
            g_ptr_array_add(names, (void *)prepared.codelet);
        row->fallbacks |= g_str_equal(prepared.codelet, "reference");
        prepared_kernel_clear(&prepared);
    }
    g_autofree char *list = g_strjoinv(",", (char **)names->pdata);
    row->codelets = printable(list);
}

static Row *kind_row(GArray *kinds, const char *kind) {
    for (guint i = 0; i < kinds->len; i++)
        if (g_str_equal(row_at(kinds, i)->name, kind))
            return row_at(kinds, i);
    g_array_append_vals(kinds, &(Row){.name = kind}, 1);
    return row_at(kinds, kinds->len - 1);
}

static int dearest_first(const void *a, const void *b) {
    return compare_doubles(&((const Row *)b)->seconds, &((const Row *)a)->seconds);
}

static Profile profile_of(const GArray *times, int threads) {
    Profile profile = {.steps = g_array_new(FALSE, FALSE, sizeof(Row)),
                       .kinds = g_array_new(FALSE, FALSE, sizeof(Row)),
                       .peak = isa_peak_gflops() * threads};
    g_autofree int64_t *runs = NULL; // a step's time is that of all its rounds
    g_autofree int *parts = NULL;
    for (guint i = 0; i < times->len; i++) {
        const StepTime *time = time_at(times, i);
        if (i == 0 || time->program != time[-1].program) {
            g_free(runs);
            runs = count_step_runs(time->program, NULL);
            g_free(parts);
            parts = time->program->device.target->tiled ? NULL : host_count_parts(time->program, threads);
        }
        int64_t index = time->step - program_step(time->program, 0);
        Row row = {.name = printable(time->step->name),
                   .kind = kind_of(time->step),
                   .origin = printable(time->step->origin),
                   .seconds = time->seconds,
                   .flops = time->step->flops * (double)runs[index],
                   .parts = parts ? parts[index] : (int)time->step->count,
                   .steps = 1};
        find_codelets(&row, time, time->program->device.target->tiled ? 1 : threads);
        g_array_append_val(profile.steps, row);
        add_to(kind_row(profile.kinds, row.kind), &row);
        add_to(&profile.total, &row);
        if (row.fallbacks)
            add_to(&profile.fallen_back, &row);
    }
    g_array_sort(profile.kinds, dearest_first);
    return profile;
}

static double gflops(const Row *row) {
    return row->seconds > 0 ? row->flops / row->seconds * 1e-9 : 0;
}

static double percent(const Profile *profile, const Row *row) {
    return profile->total.seconds > 0 ? 100 * row->seconds / profile->total.seconds : 0;
}

// ---- text

static void print_heading(const char *title, const char *name, const char *rest) {
    printf("%s%s\n%10s %6s %8s %6s   %-*s %s%s\n", style(stdout, STYLE_BOLD), title, "ms", "time", "GFLOP/s", "peak",
           NAME_WIDTH, name, rest, style(stdout, STYLE_PLAIN));
}

static void print_figures(const Profile *profile, const Row *row) {
    printf("%10.4f %5.1f%% ", row->seconds * 1e3, percent(profile, row));
    if (row->flops > 0)
        printf("%8.1f %5.0f%%", gflops(row), 100 * gflops(row) / profile->peak);
    else
        printf("%15s", "");
    printf(" %s%c%s %-*s ", style(stdout, STYLE_BAD), row->fallbacks ? '!' : ' ', style(stdout, STYLE_PLAIN),
           NAME_WIDTH, row->name);
}

static void print_kinds(const Profile *profile) {
    print_heading("By kind of op", "kind", "steps");
    for (guint i = 0; i < profile->kinds->len; i++) {
        print_figures(profile, row_at(profile->kinds, i));
        printf("%5d\n", row_at(profile->kinds, i)->steps);
    }
    print_figures(profile, &(Row){.name = "all", .seconds = profile->total.seconds, .flops = profile->total.flops});
    printf("%5d\n", profile->total.steps);
}

static void print_steps(const Profile *profile, const char *title, const GArray *steps, guint count) {
    g_autofree char *columns = g_strdup_printf("%-*s parts ONNX nodes", CODELET_WIDTH, "codelet");
    putchar('\n');
    print_heading(title, "step", columns);
    for (guint i = 0; i < count; i++) {
        const Row *row = row_at(steps, i);
        bool cut = g_utf8_strlen(row->origin, -1) > ORIGIN_WIDTH;
        const char *end = cut ? g_utf8_offset_to_pointer(row->origin, ORIGIN_WIDTH) : strchr(row->origin, 0);
        print_figures(profile, row);
        printf("%-*s %5d %.*s%s\n", CODELET_WIDTH, row->codelets, row->parts, (int)(end - row->origin), row->origin,
               cut ? "..." : "");
    }
}

static void print_tables(const Profile *profile, int threads) {
    print_kinds(profile);
    if (profile->fallen_back.steps)
        printf("! marks the steps that no codelet takes, so the slow reference evaluation runs: %d, with %.1f%% of the "
               "time.\n",
               profile->fallen_back.steps, percent(profile, &profile->fallen_back));
    g_autoptr(GArray) dearest = g_array_copy(profile->steps);
    g_array_sort(dearest, dearest_first);
    print_steps(profile, "The dearest steps", dearest, MIN(dearest->len, DEAREST_STEPS));
    print_steps(profile, "Every step, in order", profile->steps, profile->steps->len);
    printf("The measured peak is %.1f GFLOP/s: %s on %d thread%s. FLOPs are those of each op as the model states it.\n",
           profile->peak, isa_name(), threads, threads == 1 ? "" : "s");
}

// ---- JSON

static json_t *step_to_json(const Profile *profile, const Row *row) {
    return json_pack("{ss ss sf sf sf sf ss ss sb si}", "name", row->name, "nodes", row->origin, "ms",
                     row->seconds * 1e3, "flops", row->flops, "gflops", gflops(row), "share_of_peak",
                     gflops(row) / profile->peak, "kind", row->kind, "codelet", row->codelets, "reference",
                     row->fallbacks, "parts", row->parts);
}

static void add_to_json(const Profile *profile, json_t *json) {
    json_t *steps = json_array(), *kinds = json_array();
    for (guint i = 0; i < profile->steps->len; i++)
        json_array_append_new(steps, step_to_json(profile, row_at(profile->steps, i)));
    for (guint i = 0; i < profile->kinds->len; i++) {
        const Row *row = row_at(profile->kinds, i);
        json_array_append_new(kinds, json_pack("{ss si sf sf}", "kind", row->name, "steps", row->steps, "ms",
                                               row->seconds * 1e3, "flops", row->flops));
    }
    json_object_set_new(json, "peak_gflops", json_real(profile->peak));
    json_object_set_new(json, "steps", steps);
    json_object_set_new(json, "kinds", kinds);
}

// Chrome's trace format, in which times are microseconds. The steps are laid end to end.
static bool write_trace(const Profile *profile, GError **error) {
    json_t *events = json_array();
    json_auto_t *trace = json_pack("{so}", "traceEvents", events);
    double start = 0;
    for (guint i = 0; i < profile->steps->len; i++) {
        const Row *row = row_at(profile->steps, i);
        json_array_append_new(events, json_pack("{ss ss si si sf sf so}", "name", row->name, "ph", "X", "pid", 1, "tid",
                                                1, "ts", start * 1e6, "dur", row->seconds * 1e6, "args",
                                                step_to_json(profile, row)));
        start += row->seconds;
    }
    g_autofree char *text = json_dumps(trace, JSON_COMPACT);
    return write_file(trace_path, text, strlen(text), error);
}

bool profile_requested(void) {
    return print_profile || trace_path;
}

const char *profile_trace_path(void) {
    return trace_path;
}

bool profile_check_path(GError **error) {
    return !trace_path || check_not_input(trace_path, error);
}

bool profile_report(const Runner *runner, const GArray *times, json_t *json, GError **error) {
    int threads = thread_pool_most(session_thread_pool(runner->session));
    g_auto(Profile) profile = profile_of(times, threads);
    if (print_profile && json)
        add_to_json(&profile, json);
    else if (print_profile)
        print_tables(&profile, threads);
    if (runner_is_simulated(runner))
        note("these are the simulator's times; `tessera report` gives the device's modelled cycles");
    return !trace_path || write_trace(&profile, error);
}

bool profile_steps(Runner *runner, double seconds, json_t *json, GError **error) {
    g_autoptr(GArray) times = g_array_new(FALSE, FALSE, sizeof(StepTime));
    return !profile_requested() ||
           (measure(runner, seconds, times, error) && profile_report(runner, times, json, error));
}
