// A folder with a subfolder of images for each class, as data to train on.
#pragma once

#include "cmd/io/values.h"
#include "train/setup.h"

// ---- What the folder holds.

typedef struct {
    GPtrArray *paths, *class_names; // char *, for each image
    char **classes;                 // those that have an image, sorted
} ImageList;

// A folder that has an .npy file for `input`, or for the target, is one of arrays.
bool is_image_folder(const char *path, const char *input);
// Fails, naming them, if any image is damaged. The list must be cleared either way.
bool image_list_read(ImageList *list, const char *folder, GError **error);
void image_list_clear(ImageList *list);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ImageList, image_list_clear)

// ---- Its images as rows, decoded on other threads as they are expected.

// An image's label is its class's position in `classes`. `options` have been through picture_type, which gave `type`.
RowSource *image_source_new(const ImageList *list, char **classes, const char *input, const Type *type,
                            const PictureOptions *options, GError **error);
void image_source_free(RowSource *source);

// A thread for each core.
GThreadPool *start_workers(GFunc work, void *data, GError **error);
