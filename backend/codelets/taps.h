// Which pixels a window reads, for the codelets that slide one over an image shaped [N, D, H, W, C].
#pragma once

#include "backend/fused/contractions.h"

typedef struct {
    int64_t image[3], kernel[3], strides[3], dilations[3], pads[3];
    int64_t pixels[4];                    // N, and the number of windows along each axis
    int64_t image_strides[4];             // in elements, for N, D, H and W
    int64_t inner_begin[3], inner_end[3]; // these windows lie wholly inside the image
    int64_t count;                        // of taps
    int64_t offsets[];                    // of each tap from the first
} Taps;

// A plain primitive's [N, C, spatial...] view and window in the form above. False for more than three spatial axes.
bool view_as_pixels(const View *view, View *pixels);
Window window_in_3d(const Window *window);

// Returns zeroed memory that begins with `header` bytes for the caller; NULL if there are more than MAX_TAPS.
void *state_with_taps(size_t header, const Window *window, const View *image, const Taps **taps);

// The offset of the first tap of the window at `pixel` (n, d, h, w). It may lie outside the image.
static inline int64_t taps_origin(const Taps *t, const int64_t *pixel) {
    uint64_t offset = pixel[0] * t->image_strides[0]; // unsigned, as huge pads may wrap it round and back
    for (int axis = 0; axis < 3; axis++)
        offset += (uint64_t)(pixel[axis + 1] * t->strides[axis] - t->pads[axis]) * t->image_strides[axis + 1];
    return (int64_t)offset;
}

static inline bool taps_all_inside(const Taps *t, const int64_t *pixel) {
    bool inside = true;
    for (int axis = 0; axis < 3; axis++)
        inside &= pixel[axis + 1] >= t->inner_begin[axis] && pixel[axis + 1] < t->inner_end[axis];
    return inside;
}

// Sets each tap's pointer into `image`, or to `outside`.
void taps_at_edge(const Taps *t, const int64_t *pixel, const float *image, const float *outside,
                  const float **pointers);

static inline void taps_at(const Taps *t, const int64_t *pixel, const float *image, const float *outside,
                           const float **pointers) {
    if (!taps_all_inside(t, pixel)) {
        taps_at_edge(t, pixel, image, outside, pointers);
        return;
    }
    const float *first = image + taps_origin(t, pixel);
    for (int64_t tap = 0, count = t->count; tap < count; tap++)
        pointers[tap] = first + t->offsets[tap];
}

static inline void next_pixel(const int64_t *dims, int64_t *pixel) {
    for (int axis = 3; ++pixel[axis] == dims[axis] && axis > 0; axis--)
        pixel[axis] = 0;
}

static inline int64_t pixel_offset(const View *view, const int64_t *pixel) {
    return pixel[0] * view->strides[0] + pixel[1] * view->strides[1] + pixel[2] * view->strides[2] +
           pixel[3] * view->strides[3];
}

// The pointers of `count` consecutive pixels from `pixel`, which it advances, as table[tap * count + i].
void taps_of_pixels(const Taps *t, int64_t *pixel, int64_t count, const float *image, const float *outside,
                    const float **table);
