// Values from files and from text, made to suit the input that they are for.
#pragma once

#include "frontend/datum.h"

// An .npy or .pb file, or an .npz with one array, told apart by content. `declared` may be NULL.
bool datum_from_file(GBytes *file, const Declared *declared, Datum *datum, GError **error);
// Elements separated by commas, in the declared shape. The last open dimension takes up their number.
Tensor *tensor_from_text(const char *text, const Declared *declared, GError **error);

// A new reference. Floating numbers may be rounded; it fails, naming the element, where any other value would change.
Tensor *tensor_convert(Tensor *tensor, DType dtype, GError **error);
// Converts a datum to the declared element type, and adds a note (char *) if that took anything.
bool datum_convert(Datum *datum, const Declared *declared, GPtrArray *notes, GError **error);

// "f32[batch,3,224,224]", "sequence of f32[...]".
char *declared_text(const Declared *declared);
bool declared_is_static(const Declared *declared);
bool declared_check_shape(const Declared *declared, const Type *type, GError **error);
// The position of a name in an array of Declared, or -1.
int declared_position(const GArray *declared, const char *name);
// The same, but a name that is missing is an error, which calls it a `role` and offers the nearest.
int declared_find(const GArray *declared, const char *name, const char *role, GError **error);
