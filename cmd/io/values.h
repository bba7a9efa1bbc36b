// Values in the forms that people give and read.
#pragma once

#include "frontend/files/run_value.h"
#include "ir/tensor/tensor.h"

#include <jansson.h>

// ---- Values as text on standard output.

// "1.5", "true", "\"text\"".
char *element_text(const Tensor *tensor, int64_t index);
// The name, the type and shape, and the values: all of a small tensor, or the ends and a summary of a large one.
void print_value(const char *name, const RunValue *run_value);
// The same for a program: the type and shape and, if asked, every element in row-major order.
json_t *value_to_json(const RunValue *run_value, bool with_elements);
// Bytes that are not UTF-8 are replaced.
json_t *text_to_json(const char *text);

// ---- A classifier's scores as a list of its best classes: --top and --labels.

// The lines of a text file, or the names in a JSON list, or in an object by class number such as a model hub's
// config.json has.
char **read_labels(const char *path, GError **error);
char **labels_from_json(const char *text, GError **error);
int64_t class_count(const Tensor *scores);
// The `count` best classes of each row of scores. `labels` may be NULL. If `rows` is not NULL, that array gets a list
// for each row, and nothing is printed.
bool print_top(const char *name, const Tensor *scores, int64_t count, char **labels, json_t *rows, GError **error);

// ---- Pictures as inputs and outputs. A picture's tensor is [height, width], or has 1 or 3 channels before or after
// those, and may have leading axes of one element.

typedef struct {
    const char *normalize; // as --normalize has it, or NULL
    int64_t height, width; // for an input that leaves them open; 0 keeps the picture's
    uint64_t variation;    // if not 0, the seed of a random crop and flip
} PictureOptions;

// Resizes and lays out a picture to fit the input. Floating values run from 0 to 1 before they are normalised, and
// integers from 0 to 255.
bool picture_read(GBytes *file, const ValueInfo *input, const PictureOptions *options, RunValue *run_value,
                  GError **error);
// The type that any colour picture gets. The options, which must have a height and a width, get the type's.
bool picture_type(const ValueInfo *input, PictureOptions *options, Type *type, GError **error);
// A PNG file. Values outside those ranges are clamped, and counted.
GBytes *picture_write(const Tensor *tensor, int64_t *clamped, GError **error);

// ---- Sounds as inputs and outputs. A sound's tensor is [samples], or has channels before or after those, and may have
// leading axes of one element. Floating values run from -1 to 1.

bool sound_recognise(GBytes *file);
// A `rate` of 0 is set to the file's, and any other must be the file's. An input of one channel gets the mean of all.
bool sound_read(GBytes *file, const ValueInfo *input, int64_t *rate, RunValue *run_value, GError **error);
// A WAV file of 16-bit samples. Values out of range are clamped, and counted.
GBytes *sound_write(const Tensor *tensor, int64_t rate, int64_t *clamped, GError **error);

// ---- What a model remembers of the images that it was trained on. `metadata` has keys and values in turn.

#define CLASSES_KEY "tessera.classes"
#define NORMALIZE_KEY "tessera.normalize"
#define IMAGE_SIZE_KEY "tessera.image_size"

char **recall_classes(char *const *metadata); // or NULL
// The result borrows. `normalize` is the flag's, which wins unless it is NULL.
PictureOptions recall_picture_options(char *const *metadata, const char *normalize);
char **metadata_to_remember(char **classes, const PictureOptions *options);
