#include "tests/backend/codelets/sweep.h"

// The sizes lie around the edges of a microtile, a band of rows and a block of the depth.
static Value *plain_matmul(Sweep *s) {
    DType dtype = ONE_OF(s, DT_F64, DT_F64, DT_I32, DT_I64, DT_U32);
    int64_t batch = between(s, 1, 2), rows = ONE_OF(s, 1, 2, 5, 6, 15, 100), depth = ONE_OF(s, 1, 7, 9, 37, 260),
            columns = ONE_OF(s, 1, 2, 8, 17, 67);
    Value *a = any_input(s, dtype, DIMS(batch, rows, depth));
    if (dtype != DT_F64) // so that the sums wrap
        a = build_binary_number(s->b, OP_MUL, a, dtype == DT_I64 ? 1e18 + 128 : 500000001);
    Value *b = any_weights(s, dtype, DIMS(batch, depth, columns));
    if (between(s, 0, 2) == 0)
        b = build_move_axis(s->b, any_weights(s, dtype, DIMS(1, columns, depth)), 1, 2);
    Value *y = build_matmul(s->b, a, b);
    return between(s, 0, 3) ? y : build_move_axis(s->b, y, 1, 2);
}

REPEATED_TEST(matches_the_reference, 120) {
    sweep(_i, plain_matmul, "plain_matmul", 1e-12);
}
