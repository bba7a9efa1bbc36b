// Attention and FlexAttention. A node that shows or changes its scores is written in pieces.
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

Value *written_after(Builder *b, Value *cache, Value *fresh, Value *before) {
    int64_t batch = dim_of(fresh, 0), heads = dim_of(fresh, 1), count = dim_of(fresh, 2), size = dim_of(fresh, 3);
    Value *positions = build_add(b, before, build_iota(b, DT_I64, DIMS(count), 0));
    Value *slots = build_broadcast(b, build_unsqueeze(b, positions, 1), DIMS(batch, heads, count));
    Value *rows = BUILD(b, &scatter_primitive, &(ScatterAttrs){OP_COPY},
                        build_reshape(b, cache, DIMS(batch * heads, dim_of(cache, 2), size)),
                        build_reshape(b, slots, DIMS(batch * heads, count)),
                        build_reshape(b, fresh, DIMS(batch * heads, count, size)));
    return build_reshape(b, build_named(rows, "Append"), dims_of(cache));
}

Value *key_spans(Builder *b, int64_t queries, Value *offset, int64_t left, int64_t right, Value *limit) {
    offset = build_reshape(b, offset, DIMS(count_of(offset), 1, 1));
    limit = build_reshape(b, limit, DIMS(count_of(limit), 1, 1));
    Value *position = build_add(b, offset, build_iota(b, DT_I64, DIMS(queries, 1), 0));
    Dims dims = broadcast_dims(b, dims_of(position), dims_of(limit));
    Value *begin = left < 0 ? build_scalar(b, DT_I64, 0) : plus(b, position, (double)-MIN(left, MAX_ELEMENTS));
    Value *end = right < 0 ? NULL : plus(b, position, (double)MIN(right, MAX_ELEMENTS) + 1);
    Value *bounds[] = {build_broadcast(b, begin, dims), build_broadcast(b, joined(b, OP_MIN, end, limit), dims)};
    return build_concat(b, bounds, 2, 2);
}

Value *mask_bias(Builder *b, Value *allowed, DType dtype, double blocked) {
    return allowed ? where_else(b, allowed, build_scalar(b, dtype, 0), blocked) : NULL;
}

double attention_scale(OnnxCall *c, const Value *query) {
    double scale = attr_float(c, "scale", 0);
    return scale != 0 ? scale : 1 / sqrt((double)MAX(dim_of(query, -1), 1));
}

const Attention *checked_attention(Builder *b, const Attention *a) {
    Value *q = a->query, *k = a->key, *v = a->value;
    build_require(b, rank_of(q) == 4 && dim_of(q, 1) > 0 && dim_of(k, 1) > 0 && dim_of(q, 1) % dim_of(k, 1) == 0,
                  "the query is %s and the key %s, but the query's heads must be a multiple of the key's",
                  type_text(&q->type).text, type_text(&k->type).text);
    with_dims(b, k, DIMS(dim_of(q, 0), dim_of(k, 1), dim_of(k, 2), dim_of(q, 3)), "the key");
    with_dims(b, v, DIMS(dim_of(k, 0), dim_of(k, 1), dim_of(k, 2), dim_of(v, 3)), "the value");
    if (a->mask)
        broadcast_named(b, a->mask, DIMS(dim_of(q, 0), dim_of(q, 1), dim_of(q, 2), dim_of(k, 2)), "the attention mask");
    return a;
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

// Queries follow the past keys, or else end where the valid keys do. NULL if all keys are visible.
static Value *allowed_spans(OnnxCall *c, const Attention *a) {
    Builder *b = c->b;
    int64_t queries = dim_of(a->query, 2), left = window_reach(c, "left_window_size");
    int64_t right = attr_int(c, "is_causal", 0) ? 0 : window_reach(c, "right_window_size");
    if (c->in[VALID_KEYS]) {
        onnx_require(c, !c->in[PAST_KEY], "nonpad_kv_seqlen cannot be given with past_key");
        Value *counts = with_dims(b, c->in[VALID_KEYS], DIMS(dim_of(a->query, 0)), "nonpad_kv_seqlen");
        counts = build_cast(b, counts, DT_I64);
        return key_spans(b, queries, plus(b, counts, (double)-queries), left, right, counts);
    }
    Value *offset = build_scalar(b, DT_I64, c->in[PAST_KEY] ? (double)dim_of(c->in[PAST_KEY], 2) : 0);
    Value *keys = build_scalar(b, DT_I64, (double)dim_of(a->key, 2));
    return left < 0 && right < 0 ? NULL : key_spans(b, queries, offset, left, right, keys);
}

// Whether each query has no key left to see.
static Value *blind_queries(Builder *b, Value *bias) {
    if (!bias || !count_of(bias))
        return NULL;
    Value *highest = rank_of(bias) ? build_reduce(b, OP_MAX, bias, DIMS(-1)) : bias;
    return build_binary_number(b, OP_EQUAL, highest, -INFINITY);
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
    a.spans = allowed_spans(c, checked_attention(b, &a));
    Value *bias = given_bias(c, dim_of(a.key, 2), working);
    if (a.spans && (bias || output_wanted(c, 3))) {
        Value *within = build_within_spans(b, a.spans, dim_of(a.key, 2));
        a.mask = bias;
        checked_attention(b, &a);
        bias = joined(b, OP_ADD, bias, mask_bias(b, within, working, -INFINITY));
    }

    // A blind query gives zeros. Its mask is lifted first, or its softmax would put NaN in the gradients.
    Value *blind = blind_queries(b, bias);
    a.mask = zero_where(b, blind, bias);
    Value *y = build_attention(b, checked_attention(b, &a));
    if (output_wanted(c, 3)) {
        AttentionStages stages = build_attention_stages(b, &a);
        y = stages.output; // so that the scores are computed once
        Value *shown[] = {stages.scaled, stages.capped, joined(b, OP_ADD, stages.capped, bias),
                          zero_where(b, blind, stages.weights)};
        c->out[3] = build_cast(b, shown[attr_int_within(c, "qk_matmul_output_mode", 0, 0, 3)], dtype);
    }
    y = build_cast(b, zero_where(b, blind, y), dtype);
    c->out[0] = rank_of(c->in[QUERY]) == 4 ? y : merge_heads(b, y);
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
    Value *y = build_attention(b, checked_attention(b, &a));
    if (attr_given(c, "score_mod") || attr_given(c, "prob_mod")) {
        Value *scores = modified(c, "score_mod", build_cast(b, build_attention_stages(b, &a).scaled, seen));
        Value *weights = build_cast(b, modified(c, "prob_mod", build_softmax(b, scores, 3, false)), working);
        y = build_matmul_by_head(b, weights, a.value);
    }
    c->out[0] = build_cast(b, y, dtype_of(c->in[QUERY]));
}

ONNX_OPS({"Attention", 23, ONNX_LATEST,
          "Q:F3+ K:F3+ V:f3+ attn_mask:a4-? past_key:F4? past_value:f4? nonpad_kv_seqlen:i1?", import_attention},
         {"ai.onnx.preview::FlexAttention", 1, ONNX_LATEST, "Q:F4 K:F4 V:F4", import_flex_attention})
