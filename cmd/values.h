// Values as text on standard output.
#pragma once

#include "frontend/datum.h"

// "1.5", "true", "\"text\"".
char *element_text(const Tensor *tensor, int64_t index);
// The name, the type and shape, and the values: all of a small tensor, or the ends and a summary of a large one.
void print_value(const char *name, const Datum *datum);
