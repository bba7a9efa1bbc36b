#include "cmd/io/runner.h"

#include "backend/codelets/codelet.h"
#include "cmd/cli/terminal.h"
#include "ir/support/files.h"

enum { MAX_RUNS = 1000, NAME_WIDTH = 36, ORIGIN_WIDTH = 70 };

static bool print_profile;
static char *trace_path;

const FlagGroup profile_flags = {
    "Profiling",
    (const Flag[]){
        {"profile", 0, FLAG_SWITCH, &print_profile, NULL,
         "print each step of a warm run: its time, GFLOP/s, share of the measured peak, and ONNX nodes"},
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

static double gflops(double flops, double seconds) {
    return seconds > 0 ? flops / seconds * 1e-9 : 0;
}

static void print_line(const char *name, const char *origin, double flops, double seconds, double total, double peak) {
    printf("%10.4f %5.1f%% ", seconds * 1e3, total > 0 ? 100 * seconds / total : 0);
    if (flops > 0)
        printf("%8.1f %5.0f%%", gflops(flops, seconds), 100 * gflops(flops, seconds) / peak);
    else
        printf("%15s", "");
    const char *nodes = printable(origin);
    bool cut = g_utf8_strlen(nodes, -1) > ORIGIN_WIDTH;
    int length = (int)(cut ? g_utf8_offset_to_pointer(nodes, ORIGIN_WIDTH) - nodes : (ptrdiff_t)strlen(nodes));
    printf("  %-*s %.*s%s\n", *nodes ? NAME_WIDTH : 0, printable(name), length, nodes, cut ? "..." : "");
}

static void print_steps(const GArray *times, double peak, int threads) {
    double total = 0, flops = 0;
    for (guint i = 0; i < times->len; i++) {
        total += time_at(times, i)->seconds;
        flops += time_at(times, i)->step->flops;
    }
    printf("%s%10s %6s %8s %6s  %-*s %s%s\n", style(stdout, STYLE_BOLD), "ms", "time", "GFLOP/s", "peak", NAME_WIDTH,
           "step", "ONNX nodes", style(stdout, STYLE_PLAIN));
    for (guint i = 0; i < times->len; i++) {
        const StepTime *time = time_at(times, i);
        print_line(time->step->name, time->step->origin, time->step->flops, time->seconds, total, peak);
    }
    g_autofree char *all = g_strdup_printf("all %u steps", times->len);
    print_line(all, NULL, flops, total, total, peak);
    printf("The measured peak is %.1f GFLOP/s: %s on %d thread%s. FLOPs are those of each op as the model states it.\n",
           peak, isa_name(), threads, threads == 1 ? "" : "s");
}

static json_t *step_to_json(const StepTime *time, double peak) {
    double rate = gflops(time->step->flops, time->seconds);
    return json_pack("{ss ss sf sf sf sf}", "name", printable(time->step->name), "nodes", printable(time->step->origin),
                     "ms", time->seconds * 1e3, "flops", time->step->flops, "gflops", rate, "share_of_peak",
                     rate / peak);
}

// Chrome's trace format, in which times are microseconds. The steps are laid end to end.
static bool write_trace(const GArray *times, double peak, GError **error) {
    json_t *events = json_array();
    json_auto_t *trace = json_pack("{so}", "traceEvents", events);
    double start = 0;
    for (guint i = 0; i < times->len; i++) {
        const StepTime *time = time_at(times, i);
        json_array_append_new(events, json_pack("{ss ss si si sf sf so}", "name", printable(time->step->name), "ph",
                                                "X", "pid", 1, "tid", 1, "ts", start * 1e6, "dur", time->seconds * 1e6,
                                                "args", step_to_json(time, peak)));
        start += time->seconds;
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
    int threads = runner_threads(runner);
    double peak = isa_peak_gflops() * threads;
    if (print_profile && json) {
        json_t *steps = json_array();
        for (guint i = 0; i < times->len; i++)
            json_array_append_new(steps, step_to_json(time_at(times, i), peak));
        json_object_set_new(json, "peak_gflops", json_real(peak));
        json_object_set_new(json, "steps", steps);
    } else if (print_profile) {
        print_steps(times, peak, threads);
    }
    if (runner_is_simulated(runner))
        note("these are the simulator's times; `tessera report` gives the device's modelled cycles");
    return !trace_path || write_trace(times, peak, error);
}

bool profile_steps(Runner *runner, double seconds, json_t *json, GError **error) {
    g_autoptr(GArray) times = g_array_new(FALSE, FALSE, sizeof(StepTime));
    return !profile_requested() ||
           (measure(runner, seconds, times, error) && profile_report(runner, times, json, error));
}
