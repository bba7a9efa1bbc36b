// The table of accuracy by class that ends a run.
#include "cmd/train/train.h"

#include "cmd/cli/terminal.h"

#include <inttypes.h>

enum { MOST_ROWS = 40 };

typedef struct {
    int64_t index;
    ClassTally tally;
} Row;

static int worst_first(const void *first, const void *second) {
    const Row *a = first, *b = second;
    double difference = a->tally.right * b->tally.labels - b->tally.right * a->tally.labels;
    return difference != 0 ? (difference > 0 ? 1 : -1) : (a->index > b->index) - (a->index < b->index);
}

void print_accuracy_by_class(const ClassTally *tallies, int64_t classes, char **names) {
    bool has_names = names && g_strv_length(names) == classes;
    g_autoptr(GArray) rows = g_array_new(false, false, sizeof(Row));
    for (int64_t i = 0; i < classes; i++)
        if (tallies[i].labels > 0)
            g_array_append_vals(rows, &(Row){i, tallies[i]}, 1);
    if (rows->len > MOST_ROWS) {
        g_array_sort(rows, worst_first);
        printf("accuracy by class, for the worst %d of %u:\n", MOST_ROWS, rows->len);
    } else if (rows->len > 0) {
        puts("accuracy by class:");
    }
    for (guint i = 0; i < MIN(rows->len, MOST_ROWS); i++) {
        const Row *row = &g_array_index(rows, Row, i);
        printf("  %5.1f%%  %6.0f of %-6.0f %5" PRId64 "%s%s\n", 100 * row->tally.right / row->tally.labels,
               row->tally.right, row->tally.labels, row->index, has_names ? "  " : "",
               has_names ? printable(names[row->index]) : "");
    }
}
