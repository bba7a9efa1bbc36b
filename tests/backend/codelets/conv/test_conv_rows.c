#include "tests/backend/codelets/sweep.h"

static Value *filtered(Sweep *s) {
    int rank = (int)between(s, 1, 3);
    ConvAttrs conv = {{{rank}, {rank}, {rank}, {rank}, {rank}, {rank}}, 1};
    Window *window = &conv.window;
    Dims dims = DIMS(between(s, 1, 2), 1);
    for (int axis = 0; axis < rank; axis++) {
        int64_t length = axis < rank - 1 ? between(s, 2, 4) : ONE_OF(s, 6, 17, 40, rank == 1 ? 1300 : 70);
        window->kernel.at[axis] = axis < rank - 1 ? between(s, 1, 3) : ONE_OF(s, 2, 3, 4, 7, rank == 1 ? 70 : 5);
        window->strides.at[axis] = between(s, 1, 2);
        window->dilations.at[axis] = between(s, 1, 2);
        window->pads_begin.at[axis] = between(s, -1, 3);
        window->pads_end.at[axis] = between(s, 0, 2);
        window->size.at[axis] = length / window->strides.at[axis] + between(s, 1, 2);
        dims = dims_append(s->b, dims, length);
    }
    Type image = type_make(DT_F32, dims);
    Value *x = build_input(s->b, "image", &image);
    Value *w = any_weights(s, DT_F32, dims_join(s->b, DIMS(between(s, 1, 4), 1), window->kernel));
    return with_epilogue(s, BUILD(s->b, &conv_primitive, &conv, x, w), 1);
}

REPEATED_TEST(a_few_filters_over_one_channel, 100) {
    sweep(_i, filtered, "conv_rows", 1e-5);
}
