// A case is a folder in ONNX's test layout: model.onnx, test_data_set_N/ with input_N.pb and output_N.pb, and perhaps
// a case.json with `rtol`, `atol`, `flags` for the compiler, and `refuse`, a pattern that the error must match.
#pragma once

#include "ir/error.h"

// The cases at or below `folder`, sorted: appends char *.
bool cases_find(const char *folder, GPtrArray *cases, GError **error);
// Runs a case with the command line's flags and its own. The error says how it failed.
bool case_check(const char *folder, GError **error);
