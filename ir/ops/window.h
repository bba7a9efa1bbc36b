// The geometry that convolution and pooling share, over tensors shaped [batch, channel, spatial...].
#pragma once

#include "ir/builder.h"

// Each list has an entry for each spatial axis. Tap t of window o reads position o * stride - pad_begin + t * dilation,
// and nothing where that is outside the image. Pads may be negative, and a region's window has such pads.
typedef struct {
    Dims kernel, strides, dilations, pads_begin;
    Dims pads_end; // matters only to an average that counts padding
    Dims size;     // the spatial size of the op's result: windows for a forward op, the image for a transposed one
} Window;

#define WINDOW_FIELD(Struct, member) \
    { #member, FIELD_DIMS, offsetof(Struct, window.member), NULL }
#define WINDOW_FIELDS(Struct)                                                                     \
    WINDOW_FIELD(Struct, kernel), WINDOW_FIELD(Struct, strides), WINDOW_FIELD(Struct, dilations), \
        WINDOW_FIELD(Struct, pads_begin), WINDOW_FIELD(Struct, pads_end), WINDOW_FIELD(Struct, size)

// Checks the lists' lengths, and ranges that keep all position arithmetic from overflowing.
bool window_check(const Window *window, int spatial_rank, GError **error);
