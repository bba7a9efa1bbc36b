#include "tests/backend/codelets/sweep.h"

static Value *narrow_product(Sweep *s) {
    int64_t batch = between(s, 1, 3), depth = ONE_OF(s, 144, 150, 1025);
    Value *a = build_unary(s->b, OP_NEG, any_input(s, DT_F32, DIMS(batch, ONE_OF(s, 1, 3, 4, 65, 130), depth)));
    Value *w = constant_weights(s, DT_F32, DIMS(ONE_OF(s, 1, batch), depth, between(s, 2, 4)));
    return with_epilogue(s, build_matmul(s->b, a, w), -1);
}

static Value *product_with_a_vector(Sweep *s) {
    Type type = type_make(DT_F32, DIMS(ONE_OF(s, 2, 7, 300), ONE_OF(s, 19, 64, 77)));
    Value *w = any_weights(s, DT_F32, DIMS(type.dims[1], 1));
    return with_epilogue(s, build_matmul(s->b, build_input(s->b, "a", &type), w), -1);
}

REPEATED_TEST(a_few_columns, 30) {
    sweep(_i, narrow_product, "few_columns", 1e-5);
}
REPEATED_TEST(one_column, 20) {
    sweep(_i, product_with_a_vector, "few_columns", 1e-5);
}
