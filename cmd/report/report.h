// Ways to show what backend/report/report.h gathers. `reports` is an array of one report, or of two to compare.
#pragma once

#include <jansson.h>

// The verdict and the top costs, on one screen.
void report_print(const json_t *reports);
// One self-contained HTML page. Free it with g_free.
char *report_page(const json_t *reports);
