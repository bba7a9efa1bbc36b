// The report in a terminal.
#include "backend/report/report.h"
#include "cmd/cli/terminal.h"
#include "cmd/report/report.h"

#include <math.h>

enum { NAME_WIDTH = 42 };

static const char *text(const json_t *object, const char *path) {
    return printable(json_string_value(report_member(object, path)));
}

static double percent(double part, double whole) {
    return whole > 0 ? 100 * part / whole : 0;
}

static void print_verdict(const json_t *report) {
    bool streams = report_number(report, "streamed_bytes") > 0;
    printf("%s%s %s %s%s: ", style(stdout, streams ? STYLE_BAD : STYLE_GOOD), text(report, "model"),
           streams ? "streams its weights on" : "fits", text(report, "device.name"), style(stdout, STYLE_PLAIN));
    if (streams)
        printf("%s in every run, for %.0f%% of the cycles\nDevice   ",
               bytes_text(report_number(report, "streamed_bytes")),
               percent(report_number(report, "streamed_cycles"), report_number(report, "cycles.total")));
    if (report_number(report, "device.chips") > 1)
        printf("%.0f chips, each of ", report_number(report, "device.chips"));
    printf("%.0f tiles of %s; %.0f host steps\n\n", report_number(report, "device.tiles"),
           bytes_text(report_number(report, "bytes_per_tile")), report_number(report, "host_steps"));
}

static void print_memory(const json_t *report) {
    double fullest = report_number(report, "memory.fullest"), mean = report_number(report, "memory.mean");
    printf("Memory   fullest tile %s (%.0f%% of the limit, %.2f times the mean); %s in all\n        ",
           bytes_text(fullest), percent(fullest, report_number(report, "bytes_per_tile")),
           mean > 0 ? fullest / mean : 1, bytes_text(report_number(report, "memory.total")));
    const char *use, *separator = "";
    json_t *bytes;
    json_object_foreach((json_t *)report_member(report, "memory.by_use"), use, bytes) {
        double share = percent(json_number_value(bytes), report_number(report, "memory.total"));
        if (share >= 0.5) {
            printf("%s %s %.0f%%", separator, use, share);
            separator = ",";
        }
    }
    putchar('\n');
}

static void print_cycles(const json_t *report) {
    double total = report_number(report, "cycles.total");
    printf("Cycles   %.0f modelled: %.3g ms at %g GHz, %.0f examples/s; %.1f%% of the peak without host transfers\n",
           total, report_number(report, "modelled_ms"), report_number(report, "device.ghz"),
           report_number(report, "examples_per_s"), 100 * report_number(report, "share_of_peak"));
    printf("         compute %.0f%%, exchange %.0f%%, sync %.0f%%, host %.0f%%; %s moved",
           percent(report_number(report, "cycles.compute"), total),
           percent(report_number(report, "cycles.exchange"), total),
           percent(report_number(report, "cycles.sync"), total), percent(report_number(report, "cycles.host"), total),
           bytes_text(report_number(report, "bytes_moved")));
    if (report_number(report, "link_bytes") > 0)
        printf(", %s between chips", bytes_text(report_number(report, "link_bytes")));
    if (report_number(report, "spilled_bytes") > 0)
        printf(", %s spilled and fetched", bytes_text(report_number(report, "spilled_bytes")));
    puts("\n");
}

static void print_chips(const json_t *report) {
    const json_t *chips = report_member(report, "chips");
    if (json_array_size(chips) < 2)
        return;
    printf("%s%4s %7s %9s %5s %11s %13s%s\n", style(stdout, STYLE_BOLD), "chip", "replica", "GFLOP", "busy", "weights",
           "fullest tile", style(stdout, STYLE_PLAIN));
    for (size_t i = 0; i < json_array_size(chips); i++) {
        const json_t *chip = json_array_get(chips, i);
        printf("%4zu %7.0f %9.3g %4.0f%% %11s %13s\n", i, report_number(chip, "replica"),
               report_number(chip, "flops") / 1e9,
               percent(report_number(chip, "busy_cycles"), report_number(report, "cycles.total")),
               bytes_text(report_number(chip, "weight_bytes")), bytes_text(report_number(chip, "fullest")));
    }
    putchar('\n');
}

static void print_pipeline(const json_t *pipeline) {
    const json_t *picture = report_member(pipeline, "picture"), *cycles = report_member(pipeline, "beat_cycles");
    if (!picture)
        return;
    printf(
        "Pipeline %.0f micro-batches in %.0f beats, %.0f%% of them bubbles (F forward, B backward, # both, U update)\n",
        report_number(pipeline, "micro_batches"), report_number(pipeline, "beats"),
        100 * report_number(pipeline, "bubbles"));
    for (size_t chip = 0; chip < json_array_size(picture); chip++)
        printf("chip %-3zu %s %9.0f cycles a beat%s\n", chip, json_string_value(json_array_get(picture, chip)),
               json_number_value(json_array_get(cycles, chip)),
               (double)chip == report_number(pipeline, "slowest_chip") ? ", the slowest chip" : "");
    putchar('\n');
}

// Ops or layers that differ only in their numbers and cost about the same, as a transformer's do, make one row.
typedef struct {
    const json_t *first;
    char *pattern;
    int count;
    double cost, exchange;
} Row;

typedef struct {
    const char *list, *title;
    guint rows;
} Table;

static void row_clear(void *row) {
    g_free(((Row *)row)->pattern);
}

static char *without_digits(const json_t *entry) {
    char *pattern = g_strconcat(text(entry, "name"), text(entry, "nodes"), NULL), *end = pattern;
    for (const char *c = pattern; *c; c++)
        if (!g_ascii_isdigit(*c))
            *end++ = *c;
    *end = '\0';
    return pattern;
}

static int by_cost(const void *left, const void *right) {
    double a = ((const Row *)left)->cost, b = ((const Row *)right)->cost;
    return (a < b) - (a > b);
}

static GArray *dearest_rows(const json_t *entries, const char *cost_path) {
    GArray *rows = g_array_new(false, false, sizeof(Row));
    g_array_set_clear_func(rows, row_clear);
    g_autoptr(GHashTable) latest = g_hash_table_new(g_str_hash, g_str_equal); // pattern -> its last row, from 1
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        g_autofree char *pattern = without_digits(entry);
        double cost = report_number(entry, cost_path);
        guint found = GPOINTER_TO_UINT(g_hash_table_lookup(latest, pattern));
        if (!found || fabs(report_number(g_array_index(rows, Row, found - 1).first, cost_path) - cost) > cost / 10) {
            found = g_array_append_vals(rows, &(Row){entry, g_strdup(pattern)}, 1)->len;
            g_hash_table_insert(latest, g_array_index(rows, Row, found - 1).pattern, GUINT_TO_POINTER(found));
        }
        Row *row = &g_array_index(rows, Row, found - 1);
        row->count++;
        row->cost += cost;
        row->exchange += report_number(entry, "cycles.exchange");
    }
    g_array_sort(rows, by_cost);
    return rows;
}

// The end of a long name tells more than its start.
static void print_name(const char *before, const char *name) {
    long excess = g_utf8_strlen(name, -1) - NAME_WIDTH;
    printf("%s%s%s", before, excess > 0 ? "..." : "", g_utf8_offset_to_pointer(name, excess > 0 ? excess + 3 : 0));
}

static void print_label(const Row *row) {
    g_auto(GStrv) nodes = g_strsplit(text(row->first, "nodes"), ", ", 2);
    print_name("", text(row->first, "name"));
    if (nodes[0])
        print_name(": ", nodes[0]);
    if (row->count > 1)
        printf(" and %d like it", row->count - 1);
    putchar('\n');
}

static void print_table(const json_t *report, const Table *table) {
    bool tiled = json_is_true(report_member(report, "modelled"));
    const char *cost_path = tiled ? "cycles.total" : "flops";
    printf("%s%10s %6s %s%5s  %s%s\n", style(stdout, STYLE_BOLD), tiled ? "cycles" : "MFLOP", "share",
           tiled ? "exchange " : "", "ops", table->title, style(stdout, STYLE_PLAIN));
    g_autoptr(GArray) rows = dearest_rows(report_member(report, table->list), cost_path);
    double whole = 0; // which is more than the report's total, where chips work side by side
    for (guint i = 0; i < rows->len; i++)
        whole += g_array_index(rows, Row, i).cost;
    for (guint i = 0; i < MIN(rows->len, table->rows); i++) {
        const Row *row = &g_array_index(rows, Row, i);
        printf("%10.*f %5.1f%% ", !tiled, tiled ? row->cost : row->cost / 1e6, percent(row->cost, whole));
        if (tiled)
            printf("%7.0f%% ", percent(row->exchange, row->cost));
        printf("%5.0f  ", row->count * MAX(report_number(row->first, "ops"), 1));
        print_label(row);
    }
}

static void print_tables(const json_t *report) {
    static const Table tables[] = {{"by_kind", "kind", 5}, {"by_layer", "layer", 3}, {"ops", "op", 3}};
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
        print_table(report, &tables[i]);
}

static void print_tiled(const json_t *report) {
    print_verdict(report);
    print_memory(report);
    print_cycles(report);
    print_chips(report);
    print_pipeline(report_member(report, "pipeline"));
    print_tables(report);
    const json_t *advice = report_member(report, "advice");
    for (size_t i = 0; i < json_array_size(advice); i++)
        printf("- %s\n", json_string_value(json_array_get(advice, i)));
}

static void print_host(const json_t *report) {
    printf("%s on the host: %s of working memory, %s of weights, %.3g GFLOP\n", text(report, "model"),
           bytes_text(report_number(report, "memory.total")), bytes_text(report_number(report, "weight_bytes")),
           report_number(report, "flops") / 1e9);
    printf("The host's cycles are not modelled; `tessera bench --profile` times each step.\n\n");
    print_tables(report);
}

static void print_comparison(const json_t *first, const json_t *second) {
    static const struct {
        const char *label, *path;
        const char *(*format)(double);
    } rows[] = {
        {"tiles", "tiles"},
        {"fullest tile", "memory.fullest", bytes_text},
        {"mean tile", "memory.mean", bytes_text},
        {"examples/s", "examples_per_s"},
        {"modelled ms", "modelled_ms"},
        {"modelled cycles", "cycles.total"},
        {"  compute", "cycles.compute"},
        {"  exchange", "cycles.exchange"},
        {"  sync", "cycles.sync"},
        {"  host", "cycles.host"},
        {"bytes moved", "bytes_moved", bytes_text},
        {"weights streamed", "streamed_bytes", bytes_text},
        {"host steps", "host_steps"},
    };
    const json_t *both[] = {first, second};
    for (int i = 0; i < 2; i++)
        printf("%c: %s on %s\n", 'A' + i, text(both[i], "model"), text(both[i], "device.name"));
    printf("\n%s%-18s %14s %14s %8s%s\n", style(stdout, STYLE_BOLD), "", "A", "B", "B / A", style(stdout, STYLE_PLAIN));
    for (size_t row = 0; row < G_N_ELEMENTS(rows); row++) {
        double values[] = {report_number(first, rows[row].path), report_number(second, rows[row].path)};
        printf("%-18s", rows[row].label);
        for (int i = 0; i < 2; i++)
            if (rows[row].format)
                printf(" %14s", rows[row].format(values[i]));
            else
                printf(" %14.*f", json_is_real(report_member(both[i], rows[row].path)) ? 3 : 0, values[i]);
        if (values[0] > 0)
            printf(" %8.2f", values[1] / values[0]);
        putchar('\n');
    }
}

void report_print(const json_t *reports) {
    const json_t *first = json_array_get(reports, 0), *second = json_array_get(reports, 1);
    if (second)
        print_comparison(first, second);
    else if (json_is_true(report_member(first, "modelled")))
        print_tiled(first);
    else
        print_host(first);
}
