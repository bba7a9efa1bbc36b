// NumPy's .npy files: format versions 1 to 3, either byte order, C or Fortran order.
#pragma once

#include "ir/tensor.h"

bool npy_recognise(GBytes *file);
// From the first NPY_HEAD_BYTES of a file, or all of a shorter one: the array's type, and the size of the whole file.
enum { NPY_HEAD_BYTES = 1 << 16 };
bool npy_peek(GBytes *head, Type *type, size_t *file_bytes, GError **error);
// A little-endian array of numbers in C order stays a slice of `file`.
Tensor *npy_read(GBytes *file, GError **error);

// The type that holds `dtype` exactly in a file, since NumPy has no bfloat16 and nothing smaller than 8 bits.
DType npy_stored_dtype(DType dtype);
GBytes *npy_write(const Tensor *tensor, GError **error);
