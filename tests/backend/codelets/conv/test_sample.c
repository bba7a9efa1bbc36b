#include "ir/ops/sample.h"

#include "tests/backend/codelets/sweep.h"

// Positions lie in [-2, 6], on both sides of the image.
static Value *sampling_in(Sweep *s, DType pixels, DType positions) {
    int axes = (int)between(s, 1, 3);
    int64_t batch = between(s, 1, 2), samples = ONE_OF(s, 1, 5, 16, 37, 700);
    Dims dims = DIMS(batch);
    Value *inputs[7];
    for (int axis = 0; axis < axes; axis++) {
        Dims taps = DIMS(batch, between(s, 1, 3), samples);
        Value *spread = build_binary_number(s->b, OP_MUL, any_input(s, positions, taps), 4);
        inputs[1 + 2 * axis] = build_unary(s->b, OP_ROUND, build_binary_number(s->b, OP_ADD, spread, 2));
        inputs[2 + 2 * axis] = any_input(s, pixels, taps);
        dims = dims_append(s->b, dims, between(s, 1, 6));
    }
    inputs[0] = any_input(s, pixels, dims_append(s->b, dims, ONE_OF(s, 1, 3, 4, 16, 21, 70)));
    return build_one(s->b, &sample_primitive, &(SampleAttrs){ONE_OF(s, OP_ADD, OP_MAX)}, 1 + 2 * axes, inputs);
}

static Value *sampling(Sweep *s) {
    return sampling_in(s, DT_F32, DT_F32);
}

static Value *sampling_of_doubles(Sweep *s) {
    return sampling_in(s, DT_F64, ONE_OF(s, DT_F32, DT_F64));
}

static Value *sampling_at_doubles(Sweep *s) {
    return sampling_in(s, DT_F32, DT_F64);
}

REPEATED_TEST(float64_pixels, 20) {
    sweep(_i, sampling_of_doubles, "wide_sample", 1e-14);
}
REPEATED_TEST(float64_positions, 10) {
    sweep(_i, sampling_at_doubles, "wide_sample", 1e-6);
}
REPEATED_TEST(matches_the_reference, 60) {
    sweep(_i, sampling, "sample", 1e-6);
}
