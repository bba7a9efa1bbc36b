#include "tests/backend/codelets/sweep.h"

static Value *product(Sweep *s, bool transposes) {
    int64_t batch = between(s, 1, 2), rows = transposes ? ONE_OF(s, 1, 2, 3, 4, 7) : between(s, 1, 3);
    int64_t depth = ONE_OF(s, 16, 19, 70), columns = ONE_OF(s, 5, 17, 100, rows == 1 ? 4200 : 2100);
    Type type = type_make(DT_F32, transposes ? DIMS(batch, columns, depth) : DIMS(batch, depth, columns));
    Value *w = build_input(s->b, "w", &type), *a = any_input(s, DT_F32, DIMS(batch, rows, depth));
    return with_epilogue(s, build_matmul(s->b, a, transposes ? build_move_axis(s->b, w, 1, 2) : w), -1);
}

static Value *by_rows(Sweep *s) {
    return product(s, false);
}

static Value *by_columns(Sweep *s) {
    return product(s, true);
}

REPEATED_TEST(reads_a_matrix_as_it_lies, 30) {
    sweep(_i, by_rows, "unpacked_gemm", 1e-5);
    sweep(_i, by_columns, "unpacked_gemm", 1e-5);
}
