// Pictures as inputs and outputs. A picture's tensor is [height, width], or has 1 or 3 channels before or after those,
// and may have leading axes of one element.
#pragma once

#include "frontend/datum.h"

// Resizes and lays out a picture to fit the input; an open height or width keeps the picture's. Floating values run
// from 0 to 1 before `normalize` (--normalize, or NULL) is applied, and integers from 0 to 255.
bool picture_read(GBytes *file, const Declared *input, const char *normalize, Datum *datum, GError **error);
// A PNG file. Values outside those ranges are clamped, and counted.
GBytes *picture_write(const Tensor *tensor, int64_t *clamped, GError **error);
