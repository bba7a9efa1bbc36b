// The codelet against the loop that the primitive stands for.
#include "ir/ops/linear_attention.h"
#include "tests/backend/codelets/sweep.h"

static Value *scaled_input(Sweep *s, Dims dims, double factor) {
    return build_binary_number(s->b, OP_MUL, any_input(s, DT_F32, dims), factor);
}

// The state is computed, so that it may be overwritten.
static Value *linear_attention(Sweep *s) {
    Builder *b = s->b;
    int64_t batch = between(s, 1, 2), tokens = ONE_OF(s, 1, 2, 5), heads = between(s, 1, 3), group = ONE_OF(s, 1, 1, 3);
    int64_t depth = ONE_OF(s, 1, 8, 21), width = ONE_OF(s, 1, 16, 64, 150);
    LinearAttentionAttrs attrs = {.gated = between(s, 0, 1)};
    attrs.delta = between(s, 0, 1);
    Value *inputs[LINEAR_OPERANDS], *results[LINEAR_RESULTS];
    inputs[LINEAR_QUERIES] = any_input(s, DT_F32, DIMS(batch, tokens, heads * group, depth));
    inputs[LINEAR_KEYS] = scaled_input(s, DIMS(batch, tokens, heads, depth), 0.3);
    inputs[LINEAR_VALUES] = any_input(s, DT_F32, DIMS(batch, tokens, heads, width));
    inputs[LINEAR_STATE] = scaled_input(s, DIMS(batch, heads, depth, width), 2);
    int count = LINEAR_DECAYS;
    if (attrs.gated)
        inputs[count++] = any_input(s, DT_F32, DIMS(batch, tokens, heads, ONE_OF(s, 1, depth)));
    if (attrs.delta)
        inputs[count++] = any_input(s, DT_F32, DIMS(batch, tokens, heads, 1));
    build_op(b, &(Op){&linear_attention_primitive, &attrs, count, LINEAR_RESULTS}, inputs, results);
    for (int i = 0; i < LINEAR_RESULTS; i++)
        results[i] = build_reshape(b, build_unary(b, OP_NEG, results[i]), DIMS(count_of(results[i])));
    return build_concat(b, results, LINEAR_RESULTS, 0);
}

REPEATED_TEST(matches_its_loop, 60) {
    sweep(_i, linear_attention, "linear_attention", 1e-5);
}
