// Attention and FlexAttention, written as matmul, scale, added mask, softmax, matmul: the chain that lowering fuses.
// Heads that share a key get an axis of their own, along which the key is broadcast rather than copied.
#include "frontend/ops/attention.h"

#include "frontend/ops/common.h"

Value *split_heads(Builder *b, Value *x, int64_t heads, const char *what) {
    build_require(b, rank_of(x) == 3 && dim_of(x, 2) % heads == 0, "%s is %s, which does not hold %" PRId64 " heads",
                  what, type_text(&x->type).text, heads);
    return build_move_axis(b, build_reshape(b, x, DIMS(dim_of(x, 0), dim_of(x, 1), heads, dim_of(x, 2) / heads)), 2, 1);
}

Value *merge_heads(Builder *b, Value *x) {
    return build_reshape(b, build_move_axis(b, x, 1, 2), DIMS(dim_of(x, 0), dim_of(x, 2), dim_of(x, 1) * dim_of(x, 3)));
}

Value *after_past(Builder *b, Value *past, Value *fresh) {
    if (!past)
        return fresh;
    with_dims(b, past, DIMS(dim_of(fresh, 0), dim_of(fresh, 1), dim_of(past, 2), dim_of(fresh, 3)), "the past state");
    return build_concat(b, (Value *[]){build_cast(b, past, dtype_of(fresh)), fresh}, 2, 2);
}

Value *visible_keys(Builder *b, int64_t queries, int64_t keys, Value *offset, int64_t left, int64_t right) {
    Value *position = build_add(b, build_iota(b, DT_I64, DIMS(queries, 1), 0), offset);
    Value *key = build_iota(b, DT_I64, DIMS(1, keys), 1);
    Value *from = left < 0 ? NULL : at_most(b, plus(b, position, (double)-MIN(left, MAX_ELEMENTS)), key);
    Value *to = right < 0 ? NULL : at_most(b, key, plus(b, position, (double)MIN(right, MAX_ELEMENTS)));
    return joined(b, OP_AND, from, to);
}

Value *mask_bias(Builder *b, Value *allowed, DType dtype, double blocked) {
    return allowed ? where_else(b, allowed, build_scalar(b, dtype, 0), blocked) : NULL;
}

double attention_scale(OnnxCall *c, const Value *query) {
    double scale = attr_float(c, "scale", 0);
    return scale != 0 ? scale : 1 / sqrt((double)MAX(dim_of(query, -1), 1));
}

// How many of the query's heads share each of the key's.
static int64_t heads_per_key(Builder *b, const Attention *a) {
    Value *q = a->query, *k = a->key, *v = a->value;
    build_require(b, rank_of(q) == 4 && dim_of(q, 1) > 0 && dim_of(k, 1) > 0 && dim_of(q, 1) % dim_of(k, 1) == 0,
                  "the query is %s and the key %s, but the query's heads must be a multiple of the key's",
                  type_text(&q->type).text, type_text(&k->type).text);
    with_dims(b, k, DIMS(dim_of(q, 0), dim_of(k, 1), dim_of(k, 2), dim_of(q, 3)), "the key");
    with_dims(b, v, DIMS(dim_of(k, 0), dim_of(k, 1), dim_of(k, 2), dim_of(v, 3)), "the value");
    return dim_of(q, 1) / dim_of(k, 1);
}

// [batch, heads, ...] as [batch, heads / group, group, ...]. A single head stays single, and so broadcasts.
static Value *grouped(Builder *b, Value *x, int64_t group) {
    if (group == 1)
        return x;
    int64_t heads = dim_of(x, -3), inner = heads == 1 ? 1 : group;
    return build_reshape(b, x, DIMS(dim_of(x, -4), heads / inner, inner, dim_of(x, -2), dim_of(x, -1)));
}

static Value *ungrouped(Builder *b, Value *x) {
    if (rank_of(x) == 4)
        return x;
    return build_reshape(b, x, DIMS(dim_of(x, 0), dim_of(x, 1) * dim_of(x, 2), dim_of(x, 3), dim_of(x, 4)));
}

// Multiplies each head of x, which is grouped, by the head of `shared` that serves it.
static Value *product_by_head(Builder *b, Value *x, Value *shared) {
    return build_matmul(b, x, rank_of(x) == 4 ? shared : build_unsqueeze(b, shared, 2));
}

static Value *softmax_with_sink(Builder *b, Value *scores, Value *sink) {
    int last = rank_of(scores) - 1;
    if (!sink)
        return build_softmax(b, scores, last, false);
    Dims column = dims_of(scores);
    column.at[last] = 1;
    Value *extended = build_concat(b, (Value *[]){scores, build_broadcast(b, sink, column)}, 2, last);
    return build_slice_axis(b, build_softmax(b, extended, last, false), last, 0, dim_of(scores, last));
}

AttentionStages attend(Builder *b, const Attention *a) {
    int64_t group = heads_per_key(b, a);
    Value *scores = product_by_head(b, grouped(b, a->query, group), last_axes_swapped(b, a->key));
    scores = times(b, scores, a->scale);
    AttentionStages stages = {.scaled = ungrouped(b, scores)};
    if (a->softcap > 0)
        scores = times(b, build_unary(b, OP_TANH, times(b, scores, 1 / a->softcap)), a->softcap);
    stages.capped = ungrouped(b, scores);
    if (a->bias) {
        broadcast_named(b, a->bias, dims_of(stages.scaled), "the attention mask");
        scores = build_add(b, scores, grouped(b, a->bias, group));
    }
    stages.biased = ungrouped(b, scores);
    scores = softmax_with_sink(b, scores, a->sink ? grouped(b, along_axis(b, a->sink, 1, 4), group) : NULL);
    stages.probabilities = ungrouped(b, scores);
    stages.output = ungrouped(b, product_by_head(b, scores, a->value));
    return stages;
}

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, VALID_KEYS };

// The type to compute in: at least 32 bits, and 64 if the softmax is asked for in them.
static DType working_type(OnnxCall *c) {
    bool wide = dtype_of(c->in[QUERY]) == DT_F64 || attr_dtype(c, "softmax_precision", DT_F32) == DT_F64;
    return wide ? DT_F64 : DT_F32;
}

static Value *input_by_head(OnnxCall *c, int input, const char *heads, const char *what) {
    Value *x = c->in[input];
    return rank_of(x) == 4 ? x : split_heads(c->b, x, attr_positive(c, heads), what);
}

// The mask input as a bias. From opset 24, keys beyond its last axis are blocked, even if that has one element.
static Value *given_bias(OnnxCall *c, int64_t keys, DType dtype) {
    Builder *b = c->b;
    Value *mask = c->in[MASK];
    if (!mask)
        return NULL;
    Value *bias = dtype_of(mask) == DT_BOOL ? mask_bias(b, mask, dtype, -INFINITY) : build_cast(b, mask, dtype);
    bool broadcasts = rank_of(bias) == 0 || (c->opset < 24 && dim_of(bias, -1) == 1);
    bool is_short = !broadcasts && dim_of(bias, -1) < keys;
    return is_short ? fitted(b, bias, -1, keys, build_number(b, bias, -INFINITY)) : bias;
}

static int64_t window_reach(OnnxCall *c, const char *name) {
    return attr_int_within(c, name, -1, -1, INT64_MAX);
}

// Queries follow the past keys, or else end where the valid keys do.
static Value *allowed_keys(OnnxCall *c, const Attention *a) {
    Builder *b = c->b;
    int64_t queries = dim_of(a->query, 2), keys = dim_of(a->key, 2);
    Value *offset = build_scalar(b, DT_I64, c->in[PAST_KEY] ? (double)dim_of(c->in[PAST_KEY], 2) : 0), *valid = NULL;
    if (c->in[VALID_KEYS]) {
        onnx_require(c, !c->in[PAST_KEY], "nonpad_kv_seqlen cannot be given with past_key");
        Value *counts = with_dims(b, c->in[VALID_KEYS], DIMS(dim_of(a->query, 0)), "nonpad_kv_seqlen");
        counts = along_axis(b, build_cast(b, counts, DT_I64), 0, 4);
        valid = below(b, build_iota(b, DT_I64, DIMS(keys), 0), counts);
        offset = plus(b, counts, (double)-queries);
    }
    int64_t right = attr_int(c, "is_causal", 0) ? 0 : window_reach(c, "right_window_size");
    return joined(b, OP_AND, valid, visible_keys(b, queries, keys, offset, window_reach(c, "left_window_size"), right));
}

// Whether each query has no key left to see, or NULL where that cannot happen.
static Value *blind_queries(OnnxCall *c, Value *bias) {
    if (!bias || !count_of(bias) || (!c->in[MASK] && !c->in[VALID_KEYS] && window_reach(c, "left_window_size") < 0))
        return NULL;
    Value *highest = rank_of(bias) ? build_reduce(c->b, OP_MAX, bias, DIMS(-1)) : bias;
    return build_binary_number(c->b, OP_EQUAL, highest, -INFINITY);
}

static Value *zero_where(Builder *b, Value *condition, Value *x) {
    return condition ? replaced_where(b, condition, x, 0) : x;
}

static void import_attention(OnnxCall *c) {
    Builder *b = c->b;
    DType dtype = dtype_of(c->in[QUERY]), working = working_type(c);
    onnx_require(c, !c->in[PAST_KEY] == !c->in[PAST_VALUE], "past_key and past_value must be given together");
    Value *query = input_by_head(c, QUERY, "q_num_heads", "the query");
    c->out[1] = after_past(b, c->in[PAST_KEY], input_by_head(c, KEY, "kv_num_heads", "the key"));
    c->out[2] = after_past(b, c->in[PAST_VALUE], input_by_head(c, VALUE, "kv_num_heads", "the value"));
    Attention a = {.query = build_cast(b, query, working),
                   .scale = attr_float(c, "scale", attention_scale(c, query)),
                   .softcap = attr_float(c, "softcap", 0)};
    a.key = build_cast(b, c->out[1], working);
    a.value = build_cast(b, c->out[2], working);
    Value *bias = given_bias(c, dim_of(a.key, 2), working);
    bias = joined(b, OP_ADD, bias, mask_bias(b, allowed_keys(c, &a), working, -INFINITY));

    // A blind query gives zeros. Its mask is lifted first, or its softmax would put NaN in the gradients.
    Value *blind = blind_queries(c, bias);
    a.bias = zero_where(b, blind, bias);
    AttentionStages stages = attend(b, &a);
    Value *y = build_cast(b, zero_where(b, blind, stages.output), dtype);
    c->out[0] = rank_of(c->in[QUERY]) == 4 ? y : merge_heads(b, y);
    if (output_wanted(c, 3)) {
        Value *shown[] = {stages.scaled, stages.capped, joined(b, OP_ADD, stages.capped, bias),
                          zero_where(b, blind, stages.probabilities)};
        c->out[3] = build_cast(b, shown[attr_int_within(c, "qk_matmul_output_mode", 0, 0, 3)], dtype);
    }
}

// Applies the subgraph in attribute `name`, if there is one.
static Value *modified(OnnxCall *c, const char *name, Value *x) {
    Value *y = NULL;
    if (!attr_graph_call(c, name, &x, 1, &y, 1))
        return x;
    onnx_require(c, type_equal(&x->type, &y->type), "%s turns %s into %s, but must keep the type", name,
                 type_text(&x->type).text, type_text(&y->type).text);
    return y;
}

static void import_flex_attention(OnnxCall *c) {
    Builder *b = c->b;
    DType working = working_type(c), seen = attr_dtype(c, "softmax_precision", working);
    Attention a = {0};
    a.query = build_cast(b, c->in[QUERY], working);
    a.key = build_cast(b, c->in[KEY], working);
    a.value = build_cast(b, c->in[VALUE], working);
    a.scale = attr_float(c, "scale", attention_scale(c, a.query));
    AttentionStages stages = attend(b, &a);
    if (attr_given(c, "score_mod") || attr_given(c, "prob_mod")) {
        Value *scores = modified(c, "score_mod", build_cast(b, stages.scaled, seen));
        Value *weights = build_cast(b, modified(c, "prob_mod", build_softmax(b, scores, 3, false)), working);
        stages.output = ungrouped(b, product_by_head(b, grouped(b, weights, heads_per_key(b, &a)), a.value));
    }
    c->out[0] = build_cast(b, stages.output, dtype_of(c->in[QUERY]));
}

ONNX_OPS({"Attention", 23, ONNX_LATEST,
          "Q:F3+ K:F3+ V:f3+ attn_mask:a4-? past_key:F4? past_value:f4? nonpad_kv_seqlen:i1?", import_attention},
         {"ai.onnx.preview::FlexAttention", 1, ONNX_LATEST, "Q:F4 K:F4 V:F4", import_flex_attention})
