// Values from files and from text, made to suit the input that they are for.
#pragma once

#include "frontend/files/run_value.h"
#include "ir/tensor/tensor.h"

// An .npy or .pb file, or an .npz with one array, told apart by content. `declared` may be NULL.
bool run_value_from_file(GBytes *file, const ValueInfo *declared, RunValue *run_value, GError **error);
// Elements separated by commas, in the declared shape. The last open dimension takes up their number.
Tensor *tensor_from_text(const char *text, const ValueInfo *declared, GError **error);

// A new reference. Floating numbers may be rounded; it fails, naming the element, where any other value would change.
Tensor *tensor_convert(Tensor *tensor, DType dtype, GError **error);
// Converts a value to the declared element type, and adds a note (char *) if that took anything.
bool run_value_convert(RunValue *run_value, const ValueInfo *declared, GPtrArray *notes, GError **error);

// ---- NumPy's .npy files: format versions 1 to 3, either byte order, C or Fortran order.

bool npy_recognise(GBytes *file);
// From the first NPY_HEAD_BYTES of a file, or all of a shorter one: the array's type, and the size of the whole file.
enum { NPY_HEAD_BYTES = 1 << 16 };
bool npy_peek(GBytes *head, Type *type, size_t *file_bytes, GError **error);
// A little-endian array of numbers in C order stays a slice of `file`.
Tensor *npy_read(GBytes *file, GError **error);

// The type that holds `dtype` exactly in a file, since NumPy has no bfloat16 and nothing smaller than 8 bits.
DType npy_stored_dtype(DType dtype);
GBytes *npy_write(const Tensor *tensor, GError **error);

// ---- NumPy's .npz files: zip archives of .npy files, compressed or not.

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

// ---- Decodes the bytes of an image file into pixels.

typedef enum { PIXELS_RGB, PIXELS_BGR, PIXELS_GRAY } PixelFormat;

enum { MAX_IMAGE_PIXELS = 1 << 28 };

// The domain of errors for bytes that are no image, or a damaged one. An image that is sound, but too large or of a
// kind that is not decoded, gets a TESSERA_ERROR.
#define IMAGE_DAMAGED image_damaged_domain()
GQuark image_damaged_domain(void);

// The format that the first bytes announce, such as "PNG", or NULL.
const char *image_format(GBytes *bytes);
// Decodes PNG, JPEG, BMP or PNM into u8[height, width, 3], or u8[height, width, 1] for gray. Alpha is dropped.
Tensor *image_decode(GBytes *bytes, PixelFormat format, GError **error);
// The same, but with `deep` a file of more than 8 bits a sample gives u16. `exif` gets a new copy of the file's EXIF
// data, from its TIFF header on, or NULL.
Tensor *image_decode_with(GBytes *bytes, PixelFormat format, bool deep, GBytes **exif, GError **error);
