// GroupQueryAttention: rotary embedding, an append to the key-value cache, and attention over what that then holds.
//
// The cache may be longer than the tokens in it. Their number is an operand, so one program serves every length.
#include "frontend/ops/attention.h"
#include "frontend/ops/common.h"

enum {
    QUERY,
    KEY,
    VALUE,
    CACHED_KEY,
    CACHED_VALUE,
    LAST_POSITIONS,
    TOTAL_LENGTH,
    COSINES,
    SINES,
    POSITIONS,
    ADDED_SCORES,
    HEAD_SINK,
    KEY_SCALE,
    VALUE_SCALE,
    QUERY_NORM,
    KEY_NORM,
};

// The values are i64[batch, 1].
typedef struct {
    int64_t total;         // at least that of the longest example, once the new tokens are in
    int64_t capacity;      // of the cache
    Value *before, *after; // of each example: the position of its first query, and its keys
} CacheLengths;

// A layer that shares another's cache has an empty key and value: its tokens are in the past already.
static bool shares_cache(const OnnxCall *c) {
    return c->in[KEY] && c->in[CACHED_KEY] && dim_of(c->in[KEY], 1) == 0;
}

// With sliding_window_cache, the buffer holds only the latest tokens. A cache that is too short for that, or that is
// state and has every token so far, grows as any other does, and so can be rewound.
static bool evicts(OnnxCall *c) {
    if (!attr_int(c, "sliding_window_cache", 0) || !c->in[CACHED_KEY])
        return false;
    int64_t cached = dim_of(c->in[CACHED_KEY], 2), total = input_int(c, TOTAL_LENGTH, 0);
    bool grows = input_state(c, CACHED_KEY) && cached + dim_of(c->in[QUERY], 1) == total;
    return cached >= attr_positive(c, "local_window_size") && total > cached && !grows;
}

// A prompt, which is as long as the total, starts the cache whatever its padding. Other tokens end it.
static CacheLengths cache_lengths(OnnxCall *c) {
    Builder *b = c->b;
    int64_t batch = dim_of(c->in[QUERY], 0), fresh = dim_of(c->in[QUERY], 1), total = input_int(c, TOTAL_LENGTH, 0);
    int64_t cached = c->in[CACHED_KEY] ? dim_of(c->in[CACHED_KEY], 2) : 0;
    onnx_require(c, total >= fresh && (evicts(c) || total <= cached + (shares_cache(c) ? 0 : fresh)),
                 "total_sequence_length is %" PRId64 ", with %" PRId64 " new tokens and room for %" PRId64 " past ones",
                 total, fresh, cached);
    Value *last = checked_positions(b, build_reshape(b, c->in[LAST_POSITIONS], DIMS(batch, 1)), total);
    CacheLengths lengths = {total, MAX(total, cached), .after = plus(b, last, 1)};
    lengths.before = total == fresh ? build_zeros(b, DT_I64, dims_of(last))
                                    : build_binary_number(b, OP_MAX, plus(b, lengths.after, (double)-fresh), 0);
    return lengths;
}

// i64[batch, tokens]
static Value *token_positions(const OnnxCall *c, const CacheLengths *lengths) {
    return build_add(c->b, lengths->before, build_iota(c->b, DT_I64, DIMS(dim_of(c->in[QUERY], 1)), 0));
}

static Value *zeros_from(Builder *b, Value *cache, Value *length) {
    Value *rows = build_iota(b, DT_I64, DIMS(dim_of(cache, 2), 1), 0);
    return where_else(b, below(b, rows, build_reshape(b, length, DIMS(dim_of(length, 0), 1, 1, 1))), cache, 0);
}

// Each example's past entries, then its fresh ones, then zeros. A cache that is state keeps whatever it has in place of
// those zeros, as ONNX Runtime's shared buffer does.
static Value *updated_cache(OnnxCall *c, int input, Value *fresh, const CacheLengths *lengths) {
    Builder *b = c->b;
    Value *state = input_state(c, input), *past = state ? state : c->in[input];
    int64_t batch = dim_of(fresh, 0), heads = dim_of(fresh, 1), count = dim_of(fresh, 2), size = dim_of(fresh, 3);
    bool in_place = state && dim_of(past, 2) == lengths->capacity;
    fresh = past ? build_cast(b, fresh, dtype_of(past)) : fresh;
    if (lengths->total == count && !in_place)
        return fitted(b, fresh, 2, lengths->capacity, NULL);
    onnx_require(c, past, "past_key and past_value must be given together");
    with_dims(b, past, DIMS(batch, heads, dim_of(past, 2), size), "the past state");
    if (count == 0)
        return in_place ? past : zeros_from(b, past, lengths->after);
    Value *cache = in_place ? past : fitted(b, zeros_from(b, past, lengths->before), 2, lengths->capacity, NULL);
    return written_after(b, cache, fresh, lengths->before);
}

// How many of so many tokens such a buffer holds. When it is full, it drops all but the window's at once.
static Value *resident_rows(OnnxCall *c, Value *tokens) {
    Builder *b = c->b;
    double window = (double)attr_positive(c, "local_window_size"), capacity = (double)dim_of(c->in[CACHED_KEY], 2);
    Value *past_window = build_binary_number(b, OP_MAX, plus(b, tokens, -window), 0);
    return build_binary(b, OP_MIN, tokens,
                        plus(b, build_binary_number(b, OP_MOD, past_window, capacity - window + 1), window));
}

// Sets the presents, and gives the keys and values to attend to: the resident ones and then the fresh ones. The lengths
// are left counting from the first of those.
static void slide_caches(OnnxCall *c, Value **parts, CacheLengths *lengths) {
    Builder *b = c->b;
    refuse_input(c, ADDED_SCORES, "attention_bias, with sliding_window_cache,");
    onnx_require(c, c->in[CACHED_VALUE] && !shares_cache(c), "sliding_window_cache needs past and new keys and values");
    int64_t batch = dim_of(c->in[QUERY], 0), capacity = dim_of(c->in[CACHED_KEY], 2);
    Value *before = resident_rows(c, lengths->before), *kept = resident_rows(c, lengths->after);
    Value *after = build_add(b, before, build_sub(b, lengths->after, lengths->before));
    Value *rows = build_add(b, build_sub(b, after, kept), build_iota(b, DT_I64, DIMS(capacity), 0));
    for (int i = KEY; i <= VALUE; i++) {
        Value *past = c->in[CACHED_KEY + i - KEY], *fresh = build_cast(b, parts[i], dtype_of(past));
        int64_t heads = dim_of(fresh, 1), size = dim_of(fresh, 3);
        with_dims(b, past, DIMS(batch, heads, capacity, size), "the past state");
        parts[i] = written_after(b, after_past(b, past, fresh), fresh, before);
        Value *slots = build_broadcast(b, build_unsqueeze(b, rows, 1), DIMS(batch, heads, capacity));
        Value *latest = BUILD(b, &gather_primitive, &(GatherAttrs){0},
                              build_reshape(b, parts[i], DIMS(batch * heads, dim_of(parts[i], 2), size)),
                              build_reshape(b, slots, DIMS(batch * heads, capacity)));
        c->out[i] = zeros_from(b, build_reshape(b, latest, dims_of(past)), kept);
    }
    *lengths = (CacheLengths){.total = dim_of(parts[KEY], 2), .before = before, .after = after};
}

static Value *normalized_heads(OnnxCall *c, Value *x, int weight, const char *own_epsilon) {
    Builder *b = c->b;
    Value *scale = with_dims(b, c->in[weight], DIMS(dim_of(x, 3)), "the weight of a head's norm"),
          *wide = build_widened(b, x);
    double epsilon = attr_float(c, own_epsilon, attr_float(c, "qk_norm_epsilon", 1e-6F));
    return build_cast(b, build_normalize(b, wide, build_cast(b, scale, dtype_of(wide)), NULL, epsilon, true),
                      dtype_of(x));
}

static Value *rotated_heads(OnnxCall *c, Value *x, const CacheLengths *lengths) {
    Builder *b = c->b;
    if (!attr_int(c, "do_rotary", 0) || dim_of(x, 2) == 0)
        return x;
    onnx_require(c, c->in[COSINES] && c->in[SINES], "do_rotary needs cos_cache and sin_cache");
    Value *positions = c->in[POSITIONS] ? c->in[POSITIONS] : token_positions(c, lengths);
    Value *cosines = angles_at(b, c->in[COSINES], positions);
    return rotated(b, x, cosines, angles_at(b, c->in[SINES], positions), attr_int(c, "rotary_interleaved", 0));
}

// Gives the query, the key and the value by head. Packed queries and keys are rotated in one step.
static void read_operands(OnnxCall *c, const CacheLengths *lengths, Value **parts) {
    Builder *b = c->b;
    int64_t heads = attr_positive(c, "num_heads"), shared = attr_positive(c, "kv_num_heads");
    onnx_require(c, !c->in[KEY] == !c->in[VALUE], "the key and the value must be given together");
    onnx_require(c, !c->in[QUERY_NORM] == !c->in[KEY_NORM], "q_norm_weight and k_norm_weight must be given together");
    bool rotates_both = !c->in[KEY] && !c->in[QUERY_NORM];
    if (c->in[KEY]) {
        for (int i = QUERY; i <= VALUE; i++) {
            parts[i] = split_heads(b, c->in[i], i == QUERY ? heads : shared, "an operand");
            onnx_require(c, dim_of(parts[i], 2) == (i != QUERY && shares_cache(c) ? 0 : dim_of(c->in[QUERY], 1)),
                         "the query and the key differ in length");
        }
    } else {
        Value *all = split_heads(b, c->in[QUERY], heads + 2 * shared, "the packed query");
        Value *front = build_slice_axis(b, all, 1, 0, heads + shared);
        front = rotates_both ? rotated_heads(c, front, lengths) : front;
        parts[QUERY] = build_slice_axis(b, front, 1, 0, heads);
        parts[KEY] = build_slice_axis(b, front, 1, heads, heads + shared);
        parts[VALUE] = build_slice_axis(b, all, 1, heads + shared, heads + 2 * shared);
    }
    for (int i = QUERY; i <= KEY && !rotates_both; i++) {
        if (c->in[QUERY_NORM])
            parts[i] = normalized_heads(c, parts[i], QUERY_NORM + i, i == QUERY ? "q_norm_epsilon" : "k_norm_epsilon");
        parts[i] = rotated_heads(c, parts[i], lengths);
    }
}

// Attention reads a cache of f16 as it is.
static Value *filled_part(Builder *b, Value *cache, const CacheLengths *lengths, DType working) {
    Value *part = build_slice_axis(b, cache, 2, 0, lengths->total);
    return dtype_of(part) == DT_F16 && working == DT_F32 ? part : build_cast(b, part, working);
}

static void import_group_query_attention(OnnxCall *c) {
    Builder *b = c->b;
    refuse_attribute(c, "kv_cache_bit_width");
    refuse_input(c, KEY_SCALE, "k_scale");
    refuse_input(c, VALUE_SCALE, "v_scale");
    onnx_require(c, !output_wanted(c, 3), "the output output_qk is not supported");
    CacheLengths lengths = cache_lengths(c);
    Value *parts[3];
    read_operands(c, &lengths, parts);
    if (evicts(c)) {
        slide_caches(c, parts, &lengths);
    } else {
        parts[KEY] = c->out[1] = updated_cache(c, CACHED_KEY, parts[KEY], &lengths);
        parts[VALUE] = c->out[2] = updated_cache(c, CACHED_VALUE, parts[VALUE], &lengths);
    }

    Attention a = {build_widened(b, parts[QUERY]), .scale = attention_scale(c, parts[QUERY]),
                   .softcap = attr_float(c, "softcap", 0)};
    a.key = filled_part(b, parts[KEY], &lengths, dtype_of(a.query));
    a.value = filled_part(b, parts[VALUE], &lengths, dtype_of(a.query));
    bool causal = attr_int(c, "causal", 1);
    int64_t window = attr_int_within(c, "local_window_size", -1, -1, INT64_MAX);
    a.spans =
        key_spans(b, dim_of(a.query, 2), lengths.before, causal ? window - 1 : -1, causal ? 0 : -1, lengths.after);
    a.mask = c->in[ADDED_SCORES] ? fitted(b, build_widened(b, c->in[ADDED_SCORES]), 3, lengths.total, NULL) : NULL;
    a.sinks = build_widened(b, with_dims(b, c->in[HEAD_SINK], DIMS(dim_of(a.query, 1)), "head_sink"));
    if (!a.sinks && attr_int(c, "smooth_softmax", 0) == 1)
        a.sinks = build_zeros(b, dtype_of(a.query), DIMS(dim_of(a.query, 1)));
    c->out[0] = merge_heads(b, build_cast(b, build_attention(b, checked_attention(b, &a)), dtype_of(c->in[QUERY])));
}

ONNX_OPS({"com.microsoft::GroupQueryAttention", 1, ONNX_LATEST,
          "query:F3 key:F3? value:F3? past_key:f4? past_value:f4? seqlens_k:i total_sequence_length:i! cos_cache:F2=? "
          "sin_cache:F2=? position_ids:i2? attention_bias:F4? head_sink:F1? k_scale:a=? v_scale:a=? q_norm_weight:f1~? "
          "k_norm_weight:f1~?",
          import_group_query_attention})
