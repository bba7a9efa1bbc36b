// Where a warm run's time goes, step by step.
#pragma once

#include "cmd/runner.h"

#include <jansson.h>

extern const FlagGroup profile_flags;

// Does what --profile and --trace ask, if anything, by running a model again that has already run. It takes each
// step's median over the runs that fit in `seconds`, one at least. If `json` is not NULL, the steps go into that
// object and are not printed.
bool profile_steps(Runner *runner, double seconds, json_t *json, GError **error);

// The two halves of that, for times (StepTime) that were measured some other way.
bool profile_requested(void);
bool profile_report(const Runner *runner, const GArray *times, json_t *json, GError **error);

// For qsort: the smaller first.
int compare_doubles(const void *a, const void *b);
