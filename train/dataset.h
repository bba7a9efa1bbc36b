// Examples: named arrays whose first axes agree, from an .npz file or a folder of .npy files, which are mapped.
#pragma once

#include "ir/tensor/tensor.h"

typedef struct Dataset Dataset;

Dataset *dataset_open(const char *path, GError **error);
// Takes a reference to `arrays`, which holds NamedTensor. Messages call them `name`.
Dataset *dataset_of_arrays(const char *name, GArray *arrays);
void dataset_free(Dataset *data);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Dataset, dataset_free)

// Borrowed. It has at least one row, and as many as the arrays that were asked for before.
const Tensor *dataset_array(Dataset *data, const char *name, GError **error);
int64_t dataset_rows(const Dataset *data);

// Where an array's rows go, and what they must be.
typedef struct {
    const char *name;
    Tensor *batch;
    bool is_target;     // it may have axes of one element more or fewer
    int64_t classes;    // if not 0, it holds labels below this
    bool probabilities; // it holds numbers from 0 to 1
} Column;

// Checks a column's array, and makes dataset_fill copy it. The column's pointers are borrowed. `notes` receives char *.
bool dataset_attach(Dataset *data, const Column *column, GPtrArray *notes, GError **error);
// Fills the first `count` rows of each column.
void dataset_fill(const Dataset *data, const int64_t *rows, int64_t count);
// Names the first of `rows` that holds a NaN or an infinity; NULL if none does.
char *dataset_find_non_finite(const Dataset *data, const int64_t *rows, int64_t count);
