#include "tests/backend/codelets/sweep.h"

#include "backend/codelets/taps.h"
#include "backend/fused/winograd_1d.h"

typedef struct {
    ConvAttrs attrs;
    Dims x, w;
} Shapes;

static void add_axis(Sweep *s, Shapes *c, int64_t taps, int64_t size) {
    Window *w = &c->attrs.window;
    int64_t stride = ONE_OF(s, 1, 1, 1, 2, 3), dilation = ONE_OF(s, 1, 1, 2, 5), span = (taps - 1) * dilation;
    int64_t before = ONE_OF(s, 0, span / 2, span), after = ONE_OF(s, 0, (span - before) / 2, span - before, -1);
    Dims *lists[] = {&w->kernel, &w->strides, &w->dilations, &w->pads_begin, &w->pads_end, &w->size, &c->w, &c->x};
    int64_t numbers[] = {taps,  stride, dilation, before,
                         after, size,   taps,     (size - 1) * stride + span + 1 - before - after};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        *lists[i] = dims_append(s->b, *lists[i], numbers[i]);
}

// Draws until the method is the faster one, and the reference is quick.
static Value *convolution(Sweep *s, DType weights, int64_t channels, int64_t columns, int64_t most_products) {
    for (;;) {
        int64_t groups = ONE_OF(s, 1, 1, 2), images = between(s, 1, 2), before = ONE_OF(s, 0, 0, 1, 2);
        Shapes c = {{.groups = groups}, DIMS(images, groups * channels), DIMS(groups * columns, channels)};
        for (int64_t axis = 0; axis < before; axis++)
            add_axis(s, &c, between(s, 1, 3), between(s, 1, 5));
        add_axis(s, &c, ONE_OF(s, between(s, 2, 7), between(s, 2, 19)),
                 ONE_OF(s, between(s, 20, 60), between(s, 100, 900)));
        if (before < 2 && between(s, 0, 2) == 0) // the tiles then run down the height
            add_axis(s, &c, 1, between(s, 1, 3));
        Window window = window_in_3d(&c.attrs.window);
        if (images * dims_product(window.size) * dims_product(c.w) > most_products ||
            winograd_applies(&window, channels, groups) ||
            winograd_1d_gain(&window, images, channels, columns) < LEAST_WINOGRAD_1D_GAIN)
            continue;
        Value *x = any_input(s, DT_F32, c.x);
        Value *w = weights == DT_F32 ? any_weights(s, DT_F32, c.w)
                                     : build_cast(s->b, constant_weights(s, weights, c.w), DT_F32);
        return with_epilogue(s, BUILD(s->b, &conv_primitive, &c.attrs, x, w), 1);
    }
}

static Value *small_weights(Sweep *s) {
    int64_t channels = ONE_OF(s, 13, 16, 24, 32);
    return convolution(s, DT_F32, channels, ONE_OF(s, 16, 21, 32, 70), 6000000);
}

// They are transformed a few columns at a time.
static Value *large_weights(Sweep *s) {
    return convolution(s, DT_F32, 256, 150, 20000000);
}

static Value *narrow_weights(Sweep *s) {
    return convolution(s, DT_F16, 48, 40, 6000000);
}

REPEATED_TEST(winograd_1d_of_any_window, 50) {
    sweep(_i, small_weights, "winograd_1d", 2e-5);
}
REPEATED_TEST(winograd_1d_in_chunks_of_columns, 3) {
    sweep(_i, large_weights, "winograd_1d", 2e-5);
}
REPEATED_TEST(winograd_1d_of_narrow_weights, 4) {
    sweep(_i, narrow_weights, "winograd_1d", 2e-5);
}
