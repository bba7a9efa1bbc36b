#include "backend/codelets/taps.h"

bool view_as_pixels(const View *view, View *pixels) {
    int rank = view->type.rank;
    if (rank < 2 || rank > 5)
        return false;
    *pixels = (View){{view->type.dtype, 5, {view->type.dims[0], 1, 1, 1, view->type.dims[1]}},
                     {view->strides[0], 0, 0, 0, view->strides[1]},
                     view->data};
    for (int axis = 2; axis < rank; axis++) {
        pixels->type.dims[axis + 4 - rank] = view->type.dims[axis];
        pixels->strides[axis + 4 - rank] = view->strides[axis];
    }
    return true;
}

static Dims in_3d(Dims dims, int64_t filler) {
    Dims padded = dims_filled(3, filler);
    for (int i = 0; i < dims.count; i++)
        padded.at[3 - dims.count + i] = dims.at[i];
    return padded;
}

Window window_in_3d(const Window *w) {
    return (Window){in_3d(w->kernel, 1),     in_3d(w->strides, 1),  in_3d(w->dilations, 1),
                    in_3d(w->pads_begin, 0), in_3d(w->pads_end, 0), in_3d(w->size, 1)};
}

void *state_with_taps(size_t header, const Window *window, const View *image, const Taps **taps) {
    int64_t count = dims_product(window->kernel);
    if (count > MAX_TAPS)
        return NULL;
    header = round_up((int64_t)header, 16);
    char *state = g_malloc0(header + sizeof(Taps) + count * sizeof(int64_t));
    Taps *t = (Taps *)(state + header);
    t->count = count;
    t->pixels[0] = image->type.dims[0];
    for (int axis = 0; axis < 4; axis++)
        t->image_strides[axis] = image->type.dims[axis] > 1 && type_count(&image->type) > 0 ? image->strides[axis] : 0;
    for (int axis = 0; axis < 3; axis++) {
        t->image[axis] = image->type.dims[axis + 1];
        t->kernel[axis] = window->kernel.at[axis];
        t->strides[axis] = window->strides.at[axis];
        t->dilations[axis] = window->dilations.at[axis];
        t->pads[axis] = window->pads_begin.at[axis];
        t->pixels[axis + 1] = window->size.at[axis];
        int64_t span = (t->kernel[axis] - 1) * t->dilations[axis];
        t->inner_begin[axis] = ceil_div(t->pads[axis], t->strides[axis]);
        t->inner_end[axis] = ceil_div(t->image[axis] + t->pads[axis] - span, t->strides[axis]);
    }
    int64_t *offset = t->offsets;
    FOR_EACH_INDEX (tap, t->kernel, 3) {
        uint64_t sum = 0;
        for (int axis = 0; axis < 3; axis++)
            sum += (uint64_t)(tap[axis] * t->dilations[axis]) * t->image_strides[axis + 1];
        *offset++ = (int64_t)sum;
    }
    *taps = t;
    return state;
}

void taps_at_edge(const Taps *t, const int64_t *pixel, const float *image, const float *outside,
                  const float **pointers) {
    const int64_t *strides = t->image_strides;
    int64_t first[3];
    for (int axis = 0; axis < 3; axis++)
        first[axis] = pixel[axis + 1] * t->strides[axis] - t->pads[axis];
    for (int64_t kd = 0, d = first[0]; kd < t->kernel[0]; kd++, d += t->dilations[0])
        for (int64_t kh = 0, h = first[1]; kh < t->kernel[1]; kh++, h += t->dilations[1]) {
            bool row_inside = d >= 0 && d < t->image[0] && h >= 0 && h < t->image[1];
            for (int64_t kw = 0, w = first[2]; kw < t->kernel[2]; kw++, w += t->dilations[2])
                *pointers++ = row_inside && w >= 0 && w < t->image[2]
                                  ? image + pixel[0] * strides[0] + d * strides[1] + h * strides[2] + w * strides[3]
                                  : outside;
        }
}

// With few channels this is a fair share of a convolution, so it writes two pointers at a time.
static void fill_evenly(const float **table, int64_t count, const float *first, int64_t step) {
    typedef uintptr_t Pair __attribute__((vector_size(2 * sizeof(uintptr_t)), aligned(1), may_alias));
    uintptr_t bytes = (uintptr_t)step * sizeof(float);
    Pair pair = {(uintptr_t)first, (uintptr_t)first + bytes};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4, pair += 4 * bytes) {
        *(Pair *)(table + i) = pair;
        *(Pair *)(table + i + 2) = pair + 2 * bytes;
    }
    for (; i < count; i++)
        table[i] = first + i * step;
}

// `count` pixels of one row, for the taps of one row of the kernel. `row` is NULL if that lies outside the image.
static void fill_row(const Taps *t, const float *row, int64_t first, int64_t count, const float *outside,
                     const float **table, int64_t table_stride) {
    int64_t stride = t->strides[2], step = t->image_strides[3];
    for (int64_t kw = 0; kw < t->kernel[2]; kw++, table += table_stride) {
        int64_t w = first * stride - t->pads[2] + kw * t->dilations[2], begin = 0, end = row ? count : 0;
        while (begin < end && w + begin * stride < 0)
            table[begin++] = outside;
        while (end > begin && w + (end - 1) * stride >= t->image[2])
            end--;
        if (begin < end)
            fill_evenly(table + begin, end - begin, row + (w + begin * stride) * step, stride * step);
        for (int64_t i = end; i < count; i++)
            table[i] = outside;
    }
}

void taps_of_pixels(const Taps *t, int64_t *pixel, int64_t count, const float *image, const float *outside,
                    const float **table) {
    const int64_t *strides = t->image_strides;
    for (int64_t done = 0, run; done < count; done += run) {
        run = MIN(count - done, t->pixels[3] - pixel[3]);
        const float **entry = table + done;
        for (int64_t kd = 0, d = pixel[1] * t->strides[0] - t->pads[0]; kd < t->kernel[0]; kd++, d += t->dilations[0])
            for (int64_t kh = 0, h = pixel[2] * t->strides[1] - t->pads[1]; kh < t->kernel[1];
                 kh++, h += t->dilations[1]) {
                bool inside = d >= 0 && d < t->image[0] && h >= 0 && h < t->image[1];
                fill_row(t, inside ? image + pixel[0] * strides[0] + d * strides[1] + h * strides[2] : NULL, pixel[3],
                         run, outside, entry, count);
                entry += t->kernel[2] * count;
            }
        pixel[3] += run - 1;
        next_pixel(t->pixels, pixel);
    }
}
