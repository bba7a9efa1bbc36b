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
