// A classifier's scores as a list of its best classes: --top and --labels.
#pragma once

#include "ir/tensor.h"

// The lines of a text file, or the names in a JSON list, or in an object by class number such as a model hub's
// config.json has.
char **read_labels(const char *path, GError **error);
// The `count` best classes of each row of scores. `labels` may be NULL.
bool print_top(const char *name, const Tensor *scores, int64_t count, char **labels, GError **error);
