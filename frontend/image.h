// Decodes the bytes of an image file into pixels.
#pragma once

#include "ir/tensor.h"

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
