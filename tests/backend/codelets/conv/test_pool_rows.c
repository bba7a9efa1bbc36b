#include "tests/backend/codelets/sweep.h"

// Rounding makes ties, which the first tap must win, and a logarithm makes NaNs.
static Value *narrow_pool(Sweep *s) {
    int rank = (int)between(s, 1, 3);
    DType dtype = ONE_OF(s, DT_F32, DT_F32, DT_F64);
    Dims dims = DIMS(between(s, 1, 2), dtype == DT_F32 ? between(s, 1, 3) : ONE_OF(s, 1, 3, 20));
    Window window = {{rank}, {rank}, {rank}, {rank}, {rank}, {rank}};
    for (int axis = 0; axis < rank; axis++) {
        int64_t length = axis < rank - 1 ? between(s, 3, 5) : ONE_OF(s, 6, 17, 40, rank == 1 ? 2500 : 70);
        window.kernel.at[axis] = between(s, 1, 3);
        window.strides.at[axis] = between(s, 1, 3);
        window.dilations.at[axis] = between(s, 1, 2);
        window.pads_begin.at[axis] = between(s, -1, 3);
        window.pads_end.at[axis] = between(s, 0, 2);
        window.size.at[axis] = length / window.strides.at[axis] + between(s, 1, 2);
        dims = dims_append(s->b, dims, length);
    }
    Value *x = build_binary_number(s->b, OP_MUL, any_input(s, dtype, dims), 4);
    x = between(s, 0, 3) ? x : build_unary(s->b, OP_LOG, build_binary_number(s->b, OP_ADD, x, 3.5));
    PoolAttrs attrs = {between(s, POOL_MAX, POOL_ARGMAX), window};
    return BUILD(s->b, &pool_primitive, &attrs, build_unary(s->b, OP_ROUND, x));
}

static Value *global_maximum(Sweep *s) {
    Dims image = DIMS(between(s, 1, 9), ONE_OF(s, 2, 7, 40)), ones = DIMS(1, 1), zeros = DIMS(0, 0);
    Value *x = any_input(s, DT_F32, dims_join(s->b, DIMS(2, ONE_OF(s, 1, 3, 70)), image));
    return BUILD(s->b, &pool_primitive, (&(PoolAttrs){POOL_MAX, {image, ones, ones, zeros, zeros, ones}}), x);
}

REPEATED_TEST(few_channels_and_float64, 120) {
    sweep(_i, narrow_pool, "pool_rows", 1e-6);
}
REPEATED_TEST(a_global_maximum_is_a_reduction, 20) {
    sweep(_i, global_maximum, "reduce", 0);
}
