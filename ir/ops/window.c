// Window geometry. All of it solves one equation, position = window * stride - pad_begin + tap * dilation, for
// whichever of window, tap and position is wanted.
#include "ir/ops/window.h"
#include "ir/ops/common.h"

// Sizes are at most 2^34, so a size times a stride stays below 2^60, and sums of a few such terms fit.
#define MAX_STRIDE ((int64_t)1 << 24)
#define MAX_PAD ((int64_t)1 << 60)

bool window_check(const Window *window, int spatial_rank, GError **error) {
    if (!expect_list(window->kernel, spatial_rank, 1, INT32_MAX, "the kernel shape", error) ||
        !expect_list(window->strides, spatial_rank, 1, MAX_STRIDE, "strides", error) ||
        !expect_list(window->dilations, spatial_rank, 1, MAX_STRIDE, "dilations", error) ||
        !expect_list(window->pads_begin, spatial_rank, -MAX_PAD, MAX_PAD, "pads", error) ||
        !expect_list(window->pads_end, spatial_rank, -MAX_PAD, MAX_PAD, "pads", error) ||
        !expect_list(window->size, spatial_rank, 0, MAX_ELEMENTS, "the output size", error))
        return false;
    return dims_product(window->kernel) <= INT32_MAX ||
           fail(error, "the kernel shape %s is too large: the limit is %d taps", dims_text(window->kernel).text,
                INT32_MAX);
}

static int64_t position_of(const Window *window, int axis, int64_t index, int64_t tap) {
    return index * window->strides.at[axis] - window->pads_begin.at[axis] + tap * window->dilations.at[axis];
}

static Meetings tidied(Meetings m) {
    if (m.count == 1)
        m.window_step = m.tap_step = m.position_step = 0;
    return m;
}

// The i below `count` for which start + i * step is inside the image.
static Span steps_inside(int64_t image_size, int64_t start, int64_t step, int64_t count) {
    Span span = steps_within((Span){0, image_size}, start, step);
    return (Span){MAX(span.begin, 0), MIN(span.end, count)};
}

Meetings meetings_of_window(const Window *window, int axis, int64_t index, int64_t image_size) {
    int64_t dilation = window->dilations.at[axis];
    Span taps = steps_inside(image_size, position_of(window, axis, index, 0), dilation, window->kernel.at[axis]);
    if (taps.end <= taps.begin)
        return (Meetings){0};
    return tidied((Meetings){taps.end - taps.begin, index, taps.begin, position_of(window, axis, index, taps.begin),
                             .tap_step = 1, .position_step = dilation});
}

Meetings meetings_of_tap(const Window *window, int axis, int64_t tap, int64_t image_size, int64_t window_count) {
    int64_t stride = window->strides.at[axis];
    Span windows = steps_inside(image_size, position_of(window, axis, 0, tap), stride, window_count);
    if (windows.end <= windows.begin)
        return (Meetings){0};
    return tidied((Meetings){windows.end - windows.begin, windows.begin, tap,
                             position_of(window, axis, windows.begin, tap), .window_step = 1, .position_step = stride});
}

static int64_t window_extent(const Window *window, int axis) {
    return (window->kernel.at[axis] - 1) * window->dilations.at[axis] + 1;
}

// The windows whose extent overlaps `positions`.
static Span windows_over(const Window *window, int axis, Span positions) {
    if (positions.end <= positions.begin)
        return (Span){0};
    positions.begin -= window_extent(window, axis) - 1;
    return steps_within(positions, -window->pads_begin.at[axis], window->strides.at[axis]);
}

Meetings meetings_of_position(const Window *window, int axis, int64_t position, int64_t window_count) {
    int64_t stride = window->strides.at[axis], dilation = window->dilations.at[axis];
    int64_t common = greatest_common_divisor(stride, dilation), period = dilation / common;
    Span over = windows_over(window, axis, (Span){position, position + 1});
    int64_t first = MAX(over.begin, 0), end = MIN(over.end, window_count);
    // Of the windows that span the position, one in every `period` has a tap on it, or none does.
    for (int64_t index = first; index < MIN(end, first + period); index++) {
        int64_t distance = position - position_of(window, axis, index, 0);
        if (distance % dilation == 0)
            return tidied((Meetings){ceil_div(end - index, period), index, distance / dilation, position,
                                     .window_step = period, .tap_step = -stride / common});
    }
    return (Meetings){0};
}

void window_narrow_image(const Window *window, Box *image, const Box *windows) {
    for (int axis = 0; axis < window->kernel.count; axis++) {
        Span span = span_of_steps(box_span(windows, 2 + axis), -window->pads_begin.at[axis], window->strides.at[axis]);
        if (span.end > span.begin)
            span.end += window_extent(window, axis) - 1;
        box_narrow(image, 2 + axis, span);
    }
}

void window_narrow_windows(const Window *window, Box *windows, const Box *image) {
    for (int axis = 0; axis < window->kernel.count; axis++)
        box_narrow(windows, 2 + axis, windows_over(window, axis, box_span(image, 2 + axis)));
}

void window_localize(Window *window, const Box *image, const Box *windows, const Box *result) {
    for (int axis = 0; axis < window->kernel.count; axis++)
        window->pads_begin.at[axis] += image->begin[2 + axis] - windows->begin[2 + axis] * window->strides.at[axis];
    window->size = dims_range(box_dims(result), 2, result->rank);
}

Type image_type(DType dtype, int64_t batch, int64_t channels, Dims spatial) {
    Type type = {dtype, 2 + spatial.count, {batch, channels}};
    memcpy(&type.dims[2], spatial.at, spatial.count * sizeof(int64_t));
    return type;
}
