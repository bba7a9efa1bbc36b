#include "ir/support/error.h"

#include <string.h>

enum { MAX_COMPARED = 127 }; // longer names are compared by their ends, where paths such as /layer1/conv differ

static const char *tail(const char *name) {
    size_t length = strlen(name);
    return length > MAX_COMPARED ? name + length - MAX_COMPARED : name;
}

// Insertions, deletions, changes, and swaps of neighbours, without regard to case.
static int edit_distance(const char *a, const char *b) {
    int rows[3][MAX_COMPARED + 1];
    int a_length = (int)strlen(a), b_length = (int)strlen(b);
    for (int i = 0; i <= a_length; i++) {
        int *row = rows[i % 3], *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        for (int j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                row[j] = i + j;
                continue;
            }
            int change = above[j - 1] + (g_ascii_tolower(a[i - 1]) != g_ascii_tolower(b[j - 1]));
            row[j] = MIN(change, MIN(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                row[j] = MIN(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

const char *did_you_mean(const char *typed, const char *const *names) {
    typed = tail(typed);
    const char *nearest = NULL;
    int tolerated = (int)strlen(typed) / 3 + 1, best = tolerated + 1;
    for (; *names; names++) {
        int distance = edit_distance(typed, tail(*names));
        if (strlen(typed) >= 3 && g_str_has_prefix(*names, typed))
            distance = MIN(distance, tolerated);
        if (distance < best) {
            best = distance;
            nearest = *names;
        }
    }
    g_autofree char *text = nearest ? g_strdup_printf(" (did you mean '%s'?)", nearest) : g_strdup("");
    return g_intern_string(text);
}
