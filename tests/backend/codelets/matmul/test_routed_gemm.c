// Each row meets its own expert's weights, in any format.
#include "ir/ops/composites.h"
#include "tests/backend/codelets/sweep.h"

static Value *routed_matmul(Sweep *s) {
    Builder *b = s->b;
    int64_t tokens = ONE_OF(s, 1, 5, 70), routes = between(s, 1, 2), experts = between(s, 1, 4);
    Dims dims = DIMS(experts, ONE_OF(s, 3, 32), ONE_OF(s, 5, 64, 150));
    Tensor *chosen = build_tensor(b, DT_I64, DIMS(tokens, routes));
    for (int64_t i = 0; i < tokens * routes; i++)
        ((int64_t *)chosen->data)[i] = between(s, 0, 9) ? between(s, 0, (int)experts - 1) : ONE_OF(s, -1, experts);
    Value *x = any_input(s, DT_F32, DIMS(tokens, routes, dims.at[1]));
    Value *w = between(s, 0, 2) ? any_weights(s, DT_F32, dims) : build_widened(b, constant_weights(s, DT_F16, dims));
    return BUILD(b, &routed_matmul_primitive, NULL, x, w, build_constant(b, chosen));
}

REPEATED_TEST(routed_gemm_matches_the_reference, 30) {
    sweep(_i, routed_matmul, "routed_gemm", 1e-5);
}
