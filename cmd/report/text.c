// The report in a terminal.
#include "cmd/cli/terminal.h"
#include "cmd/report/report.h"

enum { TOP_OPS = 8, NAME_WIDTH = 28, NODES_WIDTH = 34 };

// Follows a path such as "cycles.total".
static const json_t *member(const json_t *object, const char *path) {
    g_auto(GStrv) keys = g_strsplit(path, ".", -1);
    for (char **key = keys; *key; key++)
        object = json_object_get(object, *key);
    return object;
}

static double number(const json_t *object, const char *path) {
    return json_number_value(member(object, path));
}

static const char *text(const json_t *object, const char *path) {
    return printable(json_string_value(member(object, path)));
}

static double percent(double part, double whole) {
    return whole > 0 ? 100 * part / whole : 0;
}

// Pads or shortens text to a number of characters.
static void print_cell(const char *cell, long width) {
    long length = g_utf8_strlen(cell, -1), shown = length > width ? width - 3 : length;
    printf("%.*s%s%*s", (int)(g_utf8_offset_to_pointer(cell, shown) - cell), cell, length > width ? "..." : "",
           (int)MAX(width - length, 0), "");
}

static void print_verdict(const json_t *report) {
    printf("%s%s fits %s%s: ", style(stdout, STYLE_GOOD), text(report, "model"), text(report, "device.name"),
           style(stdout, STYLE_PLAIN));
    if (number(report, "device.chips") > 1)
        printf("%.0f chips, each of ", number(report, "device.chips"));
    printf("%.0f tiles of %s; %.0f host steps\n\n", number(report, "device.tiles"),
           bytes_text(number(report, "bytes_per_tile")), number(report, "host_steps"));
}

static void print_memory(const json_t *report) {
    double fullest = number(report, "memory.fullest"), mean = number(report, "memory.mean");
    printf("Memory   fullest tile %s (%.0f%% of the limit, %.2f times the mean); %s in all\n        ",
           bytes_text(fullest), percent(fullest, number(report, "bytes_per_tile")), mean > 0 ? fullest / mean : 1,
           bytes_text(number(report, "memory.total")));
    const char *use, *separator = "";
    json_t *bytes;
    json_object_foreach((json_t *)member(report, "memory.by_use"), use, bytes) {
        double share = percent(json_number_value(bytes), number(report, "memory.total"));
        if (share >= 0.5) {
            printf("%s %s %.0f%%", separator, use, share);
            separator = ",";
        }
    }
    putchar('\n');
}

static void print_cycles(const json_t *report) {
    double total = number(report, "cycles.total");
    printf("Cycles   %.0f modelled: %.3g ms at %g GHz, and %.1f%% of the peak without host transfers\n", total,
           number(report, "modelled_ms"), number(report, "device.ghz"), 100 * number(report, "share_of_peak"));
    printf("         compute %.0f%%, exchange %.0f%%, sync %.0f%%, host %.0f%%; %s moved",
           percent(number(report, "cycles.compute"), total), percent(number(report, "cycles.exchange"), total),
           percent(number(report, "cycles.sync"), total), percent(number(report, "cycles.host"), total),
           bytes_text(number(report, "bytes_moved")));
    if (number(report, "link_bytes") > 0)
        printf(", %s between chips", bytes_text(number(report, "link_bytes")));
    puts("\n");
}

static int by_cost(const void *left, const void *right, void *path) {
    double a = number(*(json_t *const *)left, path), b = number(*(json_t *const *)right, path);
    return (a < b) - (a > b);
}

static GPtrArray *top_ops(const json_t *report, const char *path) {
    const json_t *ops = member(report, "ops");
    GPtrArray *sorted = g_ptr_array_new();
    for (size_t i = 0; i < json_array_size(ops); i++)
        g_ptr_array_add(sorted, json_array_get(ops, i));
    g_ptr_array_sort_with_data(sorted, by_cost, (void *)path);
    g_ptr_array_set_size(sorted, (int)MIN(sorted->len, TOP_OPS));
    return sorted;
}

static void print_op(const json_t *op) {
    print_cell(text(op, "name"), NAME_WIDTH);
    putchar(' ');
    const char *nodes = text(op, "nodes");
    print_cell(nodes, MIN(g_utf8_strlen(nodes, -1), NODES_WIDTH));
    putchar('\n');
}

static void print_tiled(const json_t *report) {
    print_verdict(report);
    print_memory(report);
    print_cycles(report);
    printf("%s%10s %6s %8s %6s  %-*s %s%s\n", style(stdout, STYLE_BOLD), "cycles", "share", "exchange", "tiles",
           NAME_WIDTH, "op", "ONNX nodes", style(stdout, STYLE_PLAIN));
    g_autoptr(GPtrArray) ops = top_ops(report, "cycles.total");
    for (guint i = 0; i < ops->len; i++) {
        double cycles = number(ops->pdata[i], "cycles.total");
        printf("%10.0f %5.1f%% %7.0f%% %6.0f  ", cycles, percent(cycles, number(report, "cycles.total")),
               percent(number(ops->pdata[i], "cycles.exchange"), cycles), number(ops->pdata[i], "tiles"));
        print_op(ops->pdata[i]);
    }
    const json_t *advice = member(report, "advice");
    for (size_t i = 0; i < json_array_size(advice); i++)
        printf("%s- %s\n", i ? "" : "\n", json_string_value(json_array_get(advice, i)));
}

static void print_host(const json_t *report) {
    printf("%s on the host: %s of working memory, %s of weights, %.3g GFLOP\n", text(report, "model"),
           bytes_text(number(report, "memory.total")), bytes_text(number(report, "weight_bytes")),
           number(report, "flops") / 1e9);
    printf("The host's cycles are not modelled; `tessera bench --profile` times each step.\n\n");
    printf("%s%10s %6s  %-*s %s%s\n", style(stdout, STYLE_BOLD), "MFLOP", "share", NAME_WIDTH, "op", "ONNX nodes",
           style(stdout, STYLE_PLAIN));
    g_autoptr(GPtrArray) ops = top_ops(report, "flops");
    for (guint i = 0; i < ops->len; i++) {
        double flops = number(ops->pdata[i], "flops");
        printf("%10.1f %5.1f%%  ", flops / 1e6, percent(flops, number(report, "flops")));
        print_op(ops->pdata[i]);
    }
}

static void print_comparison(const json_t *first, const json_t *second) {
    static const struct {
        const char *label, *path;
        const char *(*format)(double);
    } rows[] = {
        {"tiles", "tiles"},
        {"fullest tile", "memory.fullest", bytes_text},
        {"mean tile", "memory.mean", bytes_text},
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
        double values[] = {number(first, rows[row].path), number(second, rows[row].path)};
        printf("%-18s", rows[row].label);
        for (int i = 0; i < 2; i++)
            if (rows[row].format)
                printf(" %14s", rows[row].format(values[i]));
            else
                printf(" %14.*f", json_is_real(member(both[i], rows[row].path)) ? 3 : 0, values[i]);
        if (values[0] > 0)
            printf(" %8.2f", values[1] / values[0]);
        putchar('\n');
    }
}

void report_print(const json_t *reports) {
    const json_t *first = json_array_get(reports, 0), *second = json_array_get(reports, 1);
    if (second)
        print_comparison(first, second);
    else if (json_is_true(member(first, "modelled")))
        print_tiled(first);
    else
        print_host(first);
}
