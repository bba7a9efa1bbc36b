// report --search: compiles the model for each way of sharing the chips between replicas and a pipeline, with ever
// larger batches for as long as they gain, and lists the fastest.
#include "backend/report/report.h"
#include "cmd/cli/terminal.h"
#include "cmd/report/report.h"

#include <inttypes.h>

enum { SHOWN = 5, LARGEST_BATCH = 4096 };
#define LEAST_GAIN 1.03

static char *flags_of(const Search *search, const Arrangement *a) {
    GString *text = g_string_new(NULL);
    g_string_printf(text, "--chips %d%s", a->chips, a->chips > 1 ? " --pipeline" : "");
    if (a->replicas > 1)
        g_string_append_printf(text, " --replicas %d", a->replicas);
    g_string_append_printf(text, " --batch %" PRId64 " --%s %d", a->batch,
                           search->trains ? "accumulate" : "batches-per-step", search->batches);
    return g_string_free(text, false);
}

// Returns its examples a second, or 0 if it fails. Sets a batch of 0 to the model's own.
static double try_arrangement(const Search *search, Arrangement *a, json_t *found, GError **last_failure) {
    g_clear_error(last_failure);
    progress("trying %d x %d chips, with a batch of %" PRId64, a->replicas, a->chips, MAX(a->batch, 1));
    json_auto_t *report = search->report(search, a, last_failure);
    if (!report)
        return 0;
    if (a->batch == 0)
        a->batch = MAX((int64_t)report_number(report, "examples") / a->replicas / search->batches / search->steps, 1);
    g_autofree char *flags = flags_of(search, a);
    json_array_append_new(
        found,
        json_pack("{ss sO sO sO sf}", "flags", flags, "examples_per_s", report_member(report, "examples_per_s"),
                  "examples", report_member(report, "examples"), "modelled_ms", report_member(report, "modelled_ms"),
                  "fullest_share", report_number(report, "memory.fullest") / report_number(report, "bytes_per_tile")));
    return report_number(report, "examples_per_s");
}

static void try_batches(const Search *search, Arrangement a, json_t *found, GError **last_failure) {
    double best = try_arrangement(search, &a, found, last_failure);
    if (best == 0 && a.batch == 0) { // its size may be open
        a.batch = 1;
        best = try_arrangement(search, &a, found, last_failure);
    }
    while (best > 0 && !search->batch && (a.batch *= 2) <= LARGEST_BATCH) {
        double rate = try_arrangement(search, &a, found, last_failure);
        best = rate >= LEAST_GAIN * best ? rate : 0;
    }
}

static int by_rate(const void *left, const void *right) {
    double a = report_number(*(json_t *const *)left, "examples_per_s"),
           b = report_number(*(json_t *const *)right, "examples_per_s");
    return (a < b) - (a > b);
}

json_t *search_arrangements(const Search *search, GError **error) {
    json_auto_t *found = json_array();
    g_autoptr(GError) failure = NULL;
    for (int replicas = search->chips; replicas >= 1; replicas--)
        if (search->chips % replicas == 0)
            try_batches(search, (Arrangement){search->chips / replicas, replicas, search->batch}, found, &failure);
    progress_end();
    if (json_array_size(found) == 0) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return NULL;
    }
    g_autoptr(GPtrArray) ranked = g_ptr_array_new();
    for (size_t i = 0; i < json_array_size(found); i++)
        g_ptr_array_add(ranked, json_array_get(found, i));
    g_ptr_array_sort(ranked, by_rate);
    json_t *best = json_array();
    for (guint i = 0; i < MIN(ranked->len, SHOWN); i++)
        json_array_append(best, ranked->pdata[i]);
    return best;
}

void search_print(const json_t *best) {
    printf("%s%10s %9s %8s %7s  %s%s\n", style(stdout, STYLE_BOLD), "examples/s", "ms a run", "examples", "fullest",
           "flags (all figures are modelled)", style(stdout, STYLE_PLAIN));
    for (size_t i = 0; i < json_array_size(best); i++) {
        const json_t *row = json_array_get(best, i);
        printf("%10.0f %9.3g %8.0f %6.0f%%  %s\n", report_number(row, "examples_per_s"),
               report_number(row, "modelled_ms"), report_number(row, "examples"),
               100 * report_number(row, "fullest_share"), json_string_value(json_object_get(row, "flags")));
    }
}
