// tessera bench: the wall time of whole warm runs.
#include "backend/crowding.h"
#include "backend/projection.h"
#include "cmd/cli/terminal.h"
#include "cmd/io/runner.h"

#include <math.h>

enum { MIN_RUNS = 5, WARM_UP_RUNS = 2 };

static bool as_json, projected;
static double seconds = 1;

static const Flag flags[] = {
    {"json", 0, FLAG_SWITCH, &as_json, NULL, "print one object, with median_ms, min_ms, p99_ms and runs"},
    {"seconds", 0, FLAG_NUMBER, &seconds, "S", "how long to measure (default: 1)"},
    {"projected", 0, FLAG_SWITCH, &projected, NULL,
     "estimate the times on as many cores as --threads says, by timing each thread's parts on one core"},
    {NULL},
};

typedef struct {
    double median_ms, min_ms, p99_ms;
    guint runs;
} Timing;

// Each time includes one reading of the clock, some tens of nanoseconds.
static bool time_runs(Runner *runner, Timing *timing, GError **error) {
    g_autoptr(GArray) times = g_array_new(FALSE, FALSE, sizeof(double));
    progress("timing %s", runner->path);
    const ThreadPool *pool = session_thread_pool(runner->session);
    for (double end = seconds_now() + seconds; seconds_now() < end || times->len < MIN_RUNS;) {
        double start = thread_pool_clock(pool);
        if (!runner_run_again(runner, error))
            return false;
        g_array_append_vals(times, &(double){(thread_pool_clock(pool) - start) * 1e3}, 1);
    }
    g_array_sort(times, compare_doubles);
    const double *sorted = (const double *)times->data;
    guint runs = times->len;
    *timing = (Timing){(sorted[(runs - 1) / 2] + sorted[runs / 2]) / 2, sorted[0], sorted[(guint)ceil(0.99 * runs) - 1],
                       runs};
    return true;
}

static double modelled_ms(const Runner *runner) {
    g_autoptr(GPtrArray) programs = session_programs(runner->session);
    double total = 0;
    for (guint i = 0; i < programs->len; i++) {
        const Program *program = g_ptr_array_index(programs, i);
        total += (double)program_cycles(program) / program->device.ghz * 1e-6;
    }
    return total;
}

static bool print_json(Runner *runner, const Timing *timing, GError **error) {
    json_auto_t *object =
        json_pack("{sf sf sf si si}", "median_ms", timing->median_ms, "min_ms", timing->min_ms, "p99_ms",
                  timing->p99_ms, "runs", (int)timing->runs, "threads", runner_threads(runner));
    if (projected)
        json_object_set_new(object, "projected", json_true());
    if (runner_is_simulated(runner))
        json_object_set_new(object, "modelled_ms", json_real(modelled_ms(runner)));
    if (!profile_steps(runner, seconds, object, error))
        return false;
    json_dumpf(object, stdout, JSON_REAL_PRECISION(6));
    putchar('\n');
    return true;
}

static bool print_text(Runner *runner, const Timing *timing, GError **error) {
    if (!profile_steps(runner, seconds, NULL, error))
        return false;
    int threads = runner_threads(runner);
    printf("%smedian %.4g ms%s, min %.4g ms, p99 %.4g ms; %u runs on %d thread%s\n", style(stdout, STYLE_BOLD),
           timing->median_ms, style(stdout, STYLE_PLAIN), timing->min_ms, timing->p99_ms, timing->runs, threads,
           threads == 1 ? "" : "s");
    int cores = thread_pool_most(session_thread_pool(runner->session));
    if (cores < threads)
        printf("Only %d of them worked, for lack of cores; --projected estimates the time with more.\n", cores);
    if (projected)
        printf("These times are projected, not measured. They leave out what cores cost one another in memory traffic "
               "and clock rate.\n");
    if (runner_is_simulated(runner))
        printf("This times the simulator. The device's modelled time is %.4g ms; --device host runs on this machine.\n",
               modelled_ms(runner));
    return true;
}

static bool bench(char **operands, GError **error) {
    if (seconds < 0)
        return usage_error(error, "--seconds cannot be negative");
    g_autoptr(Runner) runner = runner_open(operands[0], error);
    if (!runner || !profile_check_path(error) || !inputs_make_up(runner, error) || !runner_fix_shapes(runner, error))
        return false;
    runner->projects = projected;
    for (int i = 0; i < WARM_UP_RUNS; i++)
        if (!runner_run(runner, error))
            return false;
    Timing timing = {0};
    if (!runner_finish_step(runner, time_runs(runner, &timing, error), error))
        return false;
    return as_json ? print_json(runner, &timing, error) : print_text(runner, &timing, error);
}

COMMAND(.name = "bench", .usage = "MODEL [-i INPUT]... [--json]", .summary = "time warm runs of a model",
        .description = "Measures the wall time of whole warm runs, from inputs in the caller's memory to outputs in "
                       "the caller's memory. Inputs that are not given are made up.",
        .flags = flags, .groups = {&input_flags, &profile_flags, &compiler_flags, &run_time_flags}, .min_operands = 1,
        .max_operands = 1, .run = bench)
