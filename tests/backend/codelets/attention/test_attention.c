// The codelets of attention and rotary embedding.
#include "ir/ops/composites.h"
#include "tests/backend/codelets/sweep.h"

#include <math.h>

// Causal, windowed or arbitrary, with some that are empty or reach past the keys.
static Value *any_spans(Sweep *s, int64_t batch, int64_t queries, int64_t keys) {
    Tensor *tensor = build_tensor(s->b, DT_I64, DIMS(batch, queries, 2));
    int64_t *span = tensor->data, kind = between(s, 0, 2), window = between(s, 1, 40);
    for (int64_t i = 0; i < batch * queries; i++, span += 2) {
        span[1] = kind == 2 ? between(s, -2, (int)keys + 2) : keys - queries + i % queries + 1 - i / queries;
        span[0] = kind == 0 ? 0 : kind == 1 ? span[1] - window : between(s, -2, (int)keys);
    }
    return build_constant(s->b, tensor);
}

static Value *dense_input(Sweep *s, DType dtype, Dims dims) {
    Type type = type_make(dtype, dims);
    return build_input(s->b, graph_printf(s->b->graph, "x%u", s->b->graph->inputs->len), &type);
}

static Value *attention_of(Sweep *s, int64_t queries, int64_t keys, bool dense_keys) {
    int64_t batch = between(s, 1, 2), shared = between(s, 1, 2), heads = shared * ONE_OF(s, 1, 2, 4);
    DType cached = ONE_OF(s, DT_F32, DT_F32, DT_F16);
    int64_t depth = cached == DT_F16 ? 16 : ONE_OF(s, 4, 16, 21), width = cached == DT_F16 ? 32 : ONE_OF(s, 5, 16, 70);
    Attention a = {any_input(s, DT_F32, DIMS(batch, heads, queries, depth)), .scale = ONE_OF(s, 1, 12) / 10.0};
    a.key = (dense_keys || cached == DT_F16 ? dense_input : any_input)(s, cached, DIMS(batch, shared, keys, depth));
    a.value = any_input(s, cached, DIMS(batch, shared, keys, width));
    a.mask = between(s, 0, 1) ? any_input(s, DT_F32, DIMS(batch, 1, ONE_OF(s, 1, queries), keys)) : NULL;
    a.spans = between(s, 0, 2) ? any_spans(s, batch, queries, keys) : NULL;
    a.sinks = between(s, 0, 2) ? NULL : any_input(s, DT_F32, DIMS(heads));
    a.softcap = (double)ONE_OF(s, 0, 0, 3);
    return build_move_axis(s->b, build_attention(s->b, &a), 1, 2);
}

static Value *many_queries(Sweep *s) {
    int64_t queries = ONE_OF(s, 5, 49, 100);
    return attention_of(s, queries, queries < 100 ? ONE_OF(s, 2, 37, 129, 270) : ONE_OF(s, 16, 70), false);
}

static Value *few_queries(Sweep *s) {
    int64_t queries = between(s, 1, 3);
    return attention_of(s, queries, ONE_OF(s, 1, 16, 37, 70, 530), true);
}

static Value *rotary(Sweep *s) {
    Dims dims = DIMS(between(s, 1, 2), between(s, 1, 3), ONE_OF(s, 1, 7, 200), ONE_OF(s, 4, 32, 43));
    Dims angles = DIMS(dims.at[0], dims.at[2], dims.at[3] / ONE_OF(s, 2, 4));
    Value *x = any_input(s, DT_F32, dims), *cosines = any_input(s, DT_F32, angles);
    return BUILD(s->b, &rotary_primitive, &(RotaryAttrs){between(s, 0, 1)}, x, cosines, any_input(s, DT_F32, angles));
}

REPEATED_TEST(many_queries_match_the_reference, 40) {
    sweep(_i, many_queries, "attention", 2e-5);
}
REPEATED_TEST(few_queries_match_the_reference, 50) {
    sweep(_i, few_queries, "few_queries", 2e-5);
}
REPEATED_TEST(rotary_matches_the_reference, 16) {
    sweep(_i, rotary, "rotary", 1e-6);
}

// Query i sees keys 0 to i, and all from key 2 on are NaN.
REPEATED_TEST(nothing_past_a_span_is_read, 2) {
    g_autoptr(Graph) graph = parsed("%%q: f32[1,1,%d,4] = input %%k: f32[1,1,8,4] = input "
                                    "%%s: i64[1,%d,2] = constant [0,1,0,2,0,3%s] "
                                    "%%y = attention(%%q, %%k, %%k, %%s) scale=1 spans=true output %%y",
                                    _i ? 5 : 3, _i ? 5 : 3, _i ? ",0,4,0,5" : "");
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 0);
    for (int i = 8; i < 32; i++)
        tensor_set_double(inputs->pdata[1], i, NAN);
    Device host = test_device("host", 0);
    g_autoptr(GPtrArray) outputs = run_on_device(graph, &host, true, inputs, NULL);
    const Tensor *y = outputs->pdata[0];
    for (int64_t i = 0; i < type_count(&y->type); i++)
        ck_assert_int_eq(isnan(tensor_double(y, i)) != 0, i >= 8);
}

// Query 1 has every key masked, and query 2 a whole stretch of them.
REPEATED_TEST(a_wholly_masked_query_spoils_no_other, 2) {
    enum { KEYS = 200 };
    g_autoptr(Graph) graph = parsed("%%q: f32[1,1,5,4] = input %%k: f32[1,1,200,4] = input %%m: f32[1,1,5,200] = input "
                                    "%%y = attention(%%q, %%k, %%k, %%m) scale=1 nan_to_zero=%s output %%y",
                                    _i ? "true" : "false");
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 0);
    for (int i = KEYS; i < 3 * KEYS - 10; i++)
        tensor_set_double(inputs->pdata[2], i, -INFINITY);
    Device host = test_device("host", 0);
    g_autoptr(GPtrArray) expected = evaluated(graph, inputs);
    g_autoptr(GPtrArray) outputs = run_on_device(graph, &host, true, inputs, NULL);
    assert_tensors_close(expected, outputs, 1e-5);
    double blind = tensor_double(outputs->pdata[0], 4);
    ck_assert(_i ? blind == 0 : isnan(blind));
}

static const struct {
    double query, key, value;
} sizes[] = {
    {1, 1, 3e37},    // the sum of the values overflows, though their mean does not
    {2e19, 2e19, 1}, // the scores overflow until they are scaled
};

REPEATED_TEST(large_values_do_not_overflow, 2 * G_N_ELEMENTS(sizes)) {
    g_autoptr(Graph) graph = parsed("%%q: f32[%d,4] = input  %%k: f32[64,4] = input  %%v: f32[64,4] = input"
                                    "%%a = mul(%%q, 0.0625)  %%t = transpose(%%k) permutation=[1,0] "
                                    "%%s = matmul(%%a, %%t)  %%p = softmax(%%s) axis=1"
                                    "%%y = matmul(%%p, %%v)  output %%y",
                                    _i % 2 ? 5 : 1);
    g_autoptr(GPtrArray) inputs = random_inputs(graph, 0);
    const double numbers[] = {sizes[_i / 2].query, sizes[_i / 2].key, sizes[_i / 2].value};
    for (int input = 0; input < 3; input++) {
        Tensor *tensor = inputs->pdata[input];
        for (int64_t i = 0; i < type_count(&tensor->type); i++)
            tensor_set_double(tensor, i, numbers[input]);
    }
    apply_passes(graph, "attention", NULL);
    assert_text_matches(graph, "attention");
    Device host = test_device("host", 0);
    g_autoptr(GPtrArray) outputs = run_on_device(graph, &host, true, inputs, NULL);
    const Tensor *y = outputs->pdata[0];
    for (int64_t i = 0; i < type_count(&y->type); i++)
        ck_assert_double_eq_tol(tensor_double(y, i) / numbers[2], 1, 1e-5);
}
