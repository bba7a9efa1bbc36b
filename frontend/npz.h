// NumPy's .npz files: zip archives of .npy files, compressed or not.
#pragma once

#include "ir/tensor.h"

typedef struct {
    char *name;
    Tensor *tensor;
} NamedTensor;

// An empty array of NamedTensor, which owns the names and a reference to each tensor.
GArray *named_tensors_new(void);
void named_tensors_add(GArray *arrays, const char *name, Tensor *tensor); // copies the name and adds a reference

bool npz_recognise(GBytes *file);
// NamedTensor, in the archive's order.
GArray *npz_read(GBytes *file, GError **error);
// The same, but `admit` sees each array's type before the array is unpacked, and may fail the reading.
typedef bool (*NpzAdmit)(const char *name, const Type *type, const void *data, GError **error);
GArray *npz_read_admitted(GBytes *file, NpzAdmit admit, const void *data, GError **error);
// Uncompressed, and the same bytes for the same arrays. Of arrays that share a name, the last is kept.
GBytes *npz_write(const GArray *arrays, GError **error);
// The name under which npz_write stores an array: its own, unless an unzip program could follow it out of its folder.
char *npz_stored_name(const char *name);
