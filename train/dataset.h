// Examples: named arrays whose first axes agree, from an .npz file or a folder of .npy files, which are mapped.
// One of the arrays may be made a row at a time, as it is wanted.
#pragma once

#include "passes/training/loss.h"

typedef struct Dataset Dataset;

typedef struct {
    int64_t row;
    uint64_t variation; // the seed of its augmentation, or 0 for none
} Example;

typedef struct RowSource RowSource;
struct RowSource {
    const char *name;
    Tensor array;   // a type, with no data
    GArray *others; // NamedTensor: the arrays that go with it
    void (*expect)(RowSource *source, const Example *examples, int64_t count); // a hint that `fill` will follow
    bool (*fill)(RowSource *source, const Example *examples, int64_t count, void *batch, GError **error);
};

Dataset *dataset_open(const char *path, GError **error);
// Takes a reference to `arrays`, which holds NamedTensor. Messages call them `name`.
Dataset *dataset_of_arrays(const char *name, GArray *arrays);
// The source is borrowed.
Dataset *dataset_of_source(const char *name, RowSource *source);
// Moves a share of the rows, once they are known, to a new dataset. They are the same ones each time.
Dataset *dataset_hold_out(Dataset *data, double share, GError **error);
// From now on, a source varies each row, and in another way in each epoch.
void dataset_augment(Dataset *data, uint64_t seed);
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
    LabelWeights labels;
} Column;

// Checks a column's array, and makes dataset_fill copy it. The column's pointers are borrowed. `notes` receives char *.
bool dataset_attach(Dataset *data, const Column *column, GPtrArray *notes, GError **error);

// A visit is a row in an epoch: epoch * rows + row.

// Fills the first `count` rows of each column.
bool dataset_fill(const Dataset *data, const int64_t *visits, int64_t count, GError **error);
// Says what the next fill will be, so that a source can start on it.
void dataset_expect(const Dataset *data, const int64_t *visits, int64_t count);
// The mean weight of the rows' labels.
double dataset_mean_label_weight(const Dataset *data, const int64_t *visits, int64_t count);
// Names the first of the rows that holds a NaN or an infinity; NULL if none does.
char *dataset_find_non_finite(const Dataset *data, const int64_t *visits, int64_t count);
