// Ways to show what backend/report/report.h gathers. `reports` is an array of one report, or of two to compare.
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

// The verdict and the top costs, on one screen.
void report_print(const json_t *reports);
// One self-contained HTML page. Free it with g_free.
char *report_page(const json_t *reports);

// ---- report --search

typedef struct {
    int chips, replicas; // the first for each replica
    int64_t batch;       // 0 for the model's own
} Arrangement;

typedef struct Search Search;
struct Search {
    const char *path;
    int chips;     // in all
    int64_t batch; // 0 to try several
    bool trains;
    int batches, steps; // in a step, and in a run
    json_t *(*report)(const Search *search, const Arrangement *arrangement, GError **error);
};

// An array of the fastest. It fails if none fits.
json_t *search_arrangements(const Search *search, GError **error);
void search_print(const json_t *best);
