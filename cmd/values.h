// Values as text on standard output.
#pragma once

#include "frontend/datum.h"

// "1.5", "true", "\"text\"".
char *element_text(const Tensor *tensor, int64_t index);
// The name, the type and shape, and the values: all of a small tensor, or the ends and a summary of a large one.
void print_value(const char *name, const Datum *datum);

// The lines of a text file, or the names in a JSON list, or in an object by class number such as a model hub's
// config.json has.
char **read_labels(const char *path, GError **error);
// The `count` best classes of each row of scores. `labels` may be NULL.
bool print_top(const char *name, const Tensor *scores, int64_t count, char **labels, GError **error);
