// A dense row-major array with a reference count. Its bytes are its own, or a slice of a mapped file.
#pragma once

#include "ir/tensor/view.h"

// Names the contents of a constant within one process, without reading them.
typedef struct {
    uint64_t low, high;
} Key;

typedef struct {
    Type type;
    void *data;      // aligned to 64 bytes when owned, to the element size when borrowed
    GBytes *bytes;   // NULL if the elements are so few that they follow this header
    uint64_t serial; // unique in the process
    Key key;         // zero, unless tensor_freeze has worked it out
} Tensor;

// Zero-filled. Fails, saying how much was asked for, on a bad type or when memory runs out.
Tensor *tensor_new(const Type *type, GError **error);
// Borrows `bytes`, which must have the type's size; copies them only if they are misaligned.
Tensor *tensor_from_bytes(const Type *type, GBytes *bytes, GError **error);
Tensor *tensor_from_view(const View *view, GError **error);
// The same elements under a type of the same size. They may be shared or copied.
Tensor *tensor_reshaped(Tensor *tensor, const Type *type, GError **error);
Tensor *tensor_ref(Tensor *tensor);
void tensor_unref(Tensor *tensor);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tensor, tensor_unref)

View tensor_view(const Tensor *tensor);
// Whether any of `size` bytes at `data` are the tensor's.
bool tensor_overlaps(const Tensor *tensor, const void *data, int64_t size);
bool tensor_equal(const Tensor *a, const Tensor *b); // the same type and bits

// Elements by flat index, converted from or to the tensor's type.
double tensor_double(const Tensor *tensor, int64_t index);
int64_t tensor_int(const Tensor *tensor, int64_t index);
const char *tensor_string(const Tensor *tensor, int64_t index);
void tensor_set_string(Tensor *tensor, int64_t index, const char *text);
void tensor_set_double(Tensor *tensor, int64_t index, double value);
void tensor_set_int(Tensor *tensor, int64_t index, int64_t value);

// Zero-filled memory aligned to 64 bytes. Large blocks are mapped, so pages that nobody touches cost nothing.
GBytes *bytes_allocate(int64_t size, GError **error);
// The same, for memory that will all be used: it asks for huge pages, which are cheaper to fault in and to address.
GBytes *bytes_allocate_dense(int64_t size, GError **error);

// ---- Seeded tensors, for texts and tests that need numbers but do not care which.

// Uniform in [low, high), rounded down for integers. Booleans are fair coins, and strings are empty.
Tensor *tensor_random(const Type *type, uint32_t seed, double low, double high, GError **error);
// The same, in [-1, 1) for floats, [-4, 4) for signed integers and [0, 4) for unsigned ones.
Tensor *tensor_random_small(const Type *type, uint32_t seed, GError **error);
