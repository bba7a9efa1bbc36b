// What tests of `tessera train` share. All files are in the current folder.
#pragma once

#include "tests/support/shell.h"

// Trains m.onnx on data/ into out.onnx, and logs to `log`. Flags follow.
#define TRAIN "tessera train m.onnx --data data --device host --threads 1 --log log -o out.onnx "

// Seeded float32 numbers from -1 to 1, the same for the same seed. They last until the test ends.
const double *numbers(uint32_t seed, int64_t count);
// A statement for a model's text. Interned. NULL `values` are numbers(hash of the name) / 2.
const char *initializer(const char *name, Dims dims, const double *values);
// Saves FOLDER/NAME.npy, and makes the folder if need be.
void save_array(const char *folder, const char *name, DType dtype, Dims dims, const double *values);

// Writes m.onnx, a network of two layers from x [N,6] to y [N,3], and `rows` labelled examples. `between` is text for
// more nodes, which make "g" from the hidden layer "h" [N,8].
void write_classifier(int rows, const char *between);
#define PLAIN "g = Tanh(h);"

// One figure from each line of a log that has it: double.
GArray *logged(const char *path, const char *key);
static inline double figure(const GArray *figures, guint index) {
    ck_assert_uint_lt(index, figures->len);
    return g_array_index(figures, double, index);
}
void assert_same_curve(const char *log, const char *other, double tolerance);
Tensor *read_initializer(const char *path, const char *name);
