// Reads the geometry that convolutions and pools share from a node's attributes, and works out the result's size.
#include "frontend/ops/shared.h"

#include <inttypes.h>

// With this bound on every entry, no sum of products below can overflow.
enum { MAX_WINDOW_ENTRY = 1 << 28 };

typedef enum { PADS_GIVEN, PADS_SAME_UPPER, PADS_SAME_LOWER, PADS_NONE } AutoPad;

Dims spatial_dims(const Value *x) {
    return dims_range(dims_of(x), 2, rank_of(x));
}

Dims image_dims(Builder *b, int64_t batch, int64_t channels, Dims spatial) {
    return dims_join(b, DIMS(batch, channels), spatial);
}

static Dims checked_entries(OnnxCall *c, const char *name, Dims entries, int rank, int lowest) {
    onnx_require(c, entries.count == rank, "%s has %d entries, but there are %d spatial axes", name, entries.count,
                 rank);
    for (int axis = 0; axis < rank; axis++)
        onnx_require(c, entries.at[axis] >= lowest && entries.at[axis] <= MAX_WINDOW_ENTRY,
                     "%s is %s, but each entry must be from %d to %d", name, dims_text(entries).text, lowest,
                     MAX_WINDOW_ENTRY);
    return entries;
}

// A list with an entry for each spatial axis, whose lowest allowed value is also its default.
static Dims read_entries(OnnxCall *c, const char *name, int rank, int lowest) {
    Dims entries = attr_dims(c, name, NO_DIMS);
    return checked_entries(c, name, entries.count ? entries : dims_filled(rank, lowest), rank, lowest);
}

static AutoPad read_auto_pad(OnnxCall *c) {
    return *attr_text(c, "auto_pad", "") ? attr_choice(c, "auto_pad", "NOTSET|SAME_UPPER|SAME_LOWER|VALID")
                                         : PADS_GIVEN;
}

static void read_pads(OnnxCall *c, Window *window) {
    int rank = window->kernel.count;
    IntList pads = attr_ints(c, "pads");
    if (!pads.count)
        return;
    onnx_require(c, pads.count == 2 * (int64_t)rank, "pads has %" PRId64 " entries, but %d spatial axes take %d",
                 pads.count, rank, 2 * rank);
    for (int axis = 0; axis < rank; axis++) {
        window->pads_begin.at[axis] = pads.at[axis];
        window->pads_end.at[axis] = pads.at[rank + axis];
    }
    checked_entries(c, "pads", window->pads_begin, rank, 0);
    checked_entries(c, "pads", window->pads_end, rank, 0);
}

// Everything but the size, and the pads that depend on it.
static Window read_geometry(OnnxCall *c, int rank, Dims kernel, AutoPad auto_pad) {
    Window window = {.kernel = checked_entries(c, "kernel_shape", kernel, rank, 1)};
    window.strides = read_entries(c, "strides", rank, 1);
    window.dilations = read_entries(c, "dilations", rank, 1);
    window.pads_begin = window.pads_end = window.size = dims_filled(rank, 0);
    if (auto_pad == PADS_GIVEN)
        read_pads(c, &window);
    return window;
}

// How many positions `count` consecutive windows stretch over.
static int64_t span(const Window *window, int axis, int64_t count) {
    return (count - 1) * window->strides.at[axis] + (window->kernel.at[axis] - 1) * window->dilations.at[axis] + 1;
}

static void share_pads(Window *window, int axis, int64_t total, AutoPad auto_pad) {
    total = MAX(total, 0);
    window->pads_begin.at[axis] = auto_pad == PADS_SAME_UPPER ? total / 2 : total - total / 2;
    window->pads_end.at[axis] = total - window->pads_begin.at[axis];
}

static int64_t count_windows(const Window *window, int axis, int64_t length, bool ceil_mode) {
    int64_t stride = window->strides.at[axis], image_end = window->pads_begin.at[axis] + length;
    int64_t slack = image_end + window->pads_end.at[axis] - span(window, axis, 1);
    if (!ceil_mode)
        return floor_div(slack, stride) + 1;
    // The last window may overhang the pads, but is dropped if it starts past the image.
    int64_t last = ceil_div(slack, stride);
    return last * stride >= image_end ? last : last + 1;
}

Window read_window(OnnxCall *c, Dims image, Dims kernel) {
    AutoPad auto_pad = read_auto_pad(c);
    Window window = read_geometry(c, image.count, kernel, auto_pad);
    bool ceil_mode = attr_int(c, "ceil_mode", 0);
    for (int axis = 0; axis < image.count; axis++) {
        int64_t length = image.at[axis], count;
        if (auto_pad == PADS_SAME_UPPER || auto_pad == PADS_SAME_LOWER) {
            count = ceil_div(length, window.strides.at[axis]);
            share_pads(&window, axis, span(&window, axis, count) - length, auto_pad);
        } else {
            count = count_windows(&window, axis, length, ceil_mode);
        }
        onnx_require(c, count > 0 || length == 0,
                     "a kernel of %s with dilations %s does not fit the padded image of %s", dims_text(kernel).text,
                     dims_text(window.dilations).text, dims_text(image).text);
        window.size.at[axis] = MAX(count, 0);
    }
    return window;
}

// Some exporters put the batch and the channels in front.
static Dims read_output_shape(OnnxCall *c, int rank) {
    Dims shape = attr_dims(c, "output_shape", NO_DIMS);
    if (shape.count == rank + 2)
        shape = dims_range(shape, 2, shape.count);
    return shape.count ? checked_entries(c, "output_shape", shape, rank, 0) : shape;
}

Window read_transposed_window(OnnxCall *c, Dims windows, Dims kernel) {
    AutoPad auto_pad = read_auto_pad(c);
    Window window = read_geometry(c, windows.count, kernel, auto_pad);
    Dims extra = read_entries(c, "output_padding", windows.count, 0);
    Dims shape = read_output_shape(c, windows.count);
    for (int axis = 0; axis < windows.count; axis++) {
        int64_t full = span(&window, axis, windows.at[axis]) + extra.at[axis];
        int64_t length = full - window.pads_begin.at[axis] - window.pads_end.at[axis];
        if (shape.count || auto_pad == PADS_SAME_UPPER || auto_pad == PADS_SAME_LOWER) {
            length = shape.count ? shape.at[axis] : windows.at[axis] * window.strides.at[axis];
            share_pads(&window, axis, full - length, auto_pad);
        }
        onnx_require(c, length >= 0 || windows.at[axis] == 0, "pads remove more than the whole result on axis %d",
                     axis + 2);
        window.size.at[axis] = MAX(length, 0);
    }
    return window;
}
