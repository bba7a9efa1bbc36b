// The forms that -i takes.
#pragma once

#include "cmd/runner.h"

// Reads every -i into runner->given.
bool inputs_read_all(Runner *runner, GError **error);
// Reads one argument in any form that -i takes. A later value for an input replaces an earlier one.
bool inputs_read(Runner *runner, const char *argument, GError **error);
// Whether a path is a folder with an input_0.pb.
bool holds_numbered_inputs(const char *folder);
// Invents the inputs that are not given: floats from -1 to 1, and zeros of other types. An open dimension is 1.
bool inputs_make_up(Runner *runner, GError **error);
