// Values in the forms that people give and read.
#pragma once

#include "frontend/files/run_value.h"
#include "ir/tensor/tensor.h"

// ---- Values as text on standard output.

// "1.5", "true", "\"text\"".
char *element_text(const Tensor *tensor, int64_t index);
// The name, the type and shape, and the values: all of a small tensor, or the ends and a summary of a large one.
void print_value(const char *name, const RunValue *run_value);

// ---- A classifier's scores as a list of its best classes: --top and --labels.

// The lines of a text file, or the names in a JSON list, or in an object by class number such as a model hub's
// config.json has.
char **read_labels(const char *path, GError **error);
// The `count` best classes of each row of scores. `labels` may be NULL.
bool print_top(const char *name, const Tensor *scores, int64_t count, char **labels, GError **error);

// ---- Pictures as inputs and outputs. A picture's tensor is [height, width], or has 1 or 3 channels before or after
// those, and may have leading axes of one element.

// Resizes and lays out a picture to fit the input; an open height or width keeps the picture's. Floating values run
// from 0 to 1 before `normalize` (--normalize, or NULL) is applied, and integers from 0 to 255.
bool picture_read(GBytes *file, const ValueInfo *input, const char *normalize, RunValue *run_value, GError **error);
// A PNG file. Values outside those ranges are clamped, and counted.
GBytes *picture_write(const Tensor *tensor, int64_t *clamped, GError **error);
