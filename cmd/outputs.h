// The forms that `run -o` takes.
#pragma once

#include "cmd/runner.h"

// Whether `path` is "DIR/", or a folder that exists.
bool names_folder(const char *path);
bool make_folder(const char *path, GError **error);
// FOLDER/output_N.pb
char *numbered_output_path(const char *folder, int index);

// Refuses, before any work is done, a path that cannot take the model's outputs.
bool outputs_check_path(const Runner *runner, const char *path, GError **error);
bool outputs_write(const Runner *runner, const char *path, GError **error);
