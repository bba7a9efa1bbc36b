// The attention ops that ONNX Runtime's optimiser and model builder write. They differ from the standard op in how
// their operands are packed and their masks are given.
#include "frontend/ops/attention.h"
#include "frontend/ops/common.h"
#include "frontend/ops/shared.h"

// Whether each key is real, from any form of padding mask: each example's length, its end and then its start, or a
// flag for each key or for each pair of a query and a key.
static Value *unpadded_keys(Builder *b, Value *mask, int64_t batch, int64_t keys) {
    if (!mask)
        return NULL;
    if (rank_of(mask) == 1) {
        build_require(b, count_of(mask) == batch || count_of(mask) == 2 * batch,
                      "a mask of %s is not supported for a batch of %" PRId64, type_text(&mask->type).text, batch);
        Value *key = build_iota(b, dtype_of(mask), DIMS(keys), 0);
        Value *real = below(b, key, along_axis(b, build_slice_axis(b, mask, 0, 0, batch), 0, 4));
        if (count_of(mask) == batch)
            return real;
        return build_binary(b, OP_AND, real, at_most(b, along_axis(b, part_of(b, mask, 0, 1, 2), 0, 4), key));
    }
    build_require(b, rank_of(mask) == 2 || rank_of(mask) == 3, "a mask of %s is not supported",
                  type_text(&mask->type).text);
    Dims dims = DIMS(dim_of(mask, 0), 1, rank_of(mask) == 3 ? dim_of(mask, 1) : 1, dim_of(mask, -1));
    return below(b, build_number(b, mask, 0), build_reshape(b, mask, dims));
}

// Attention over operands that are split by head. `past` is how many keys came before the first query.
static AttentionStages attend_masked(OnnxCall *c, Attention a, int64_t past, Value *mask) {
    Builder *b = c->b;
    a = (Attention){build_widened(b, a.query), build_widened(b, a.key), build_widened(b, a.value),
                    attention_scale(c, a.query), .bias = build_widened(b, a.bias)};
    DType dtype = dtype_of(a.query);
    int64_t queries = dim_of(a.query, 2), keys = dim_of(a.key, 2);
    Value *real = unpadded_keys(b, mask, dim_of(a.query, 0), keys);
    a.bias = joined(b, OP_ADD, a.bias, mask_bias(b, real, dtype, attr_float(c, "mask_filter_value", -10000)));
    if (attr_int(c, "unidirectional", 0) && queries > 1) {
        Value *earlier = visible_keys(b, queries, keys, build_scalar(b, DT_I64, (double)past), -1, 0);
        a.bias = joined(b, OP_ADD, a.bias, mask_bias(b, earlier, dtype, -INFINITY));
    }
    return attend(b, &a);
}

// Cuts the last axis into a query, a key and a value of the given widths.
static void unpack_widths(Builder *b, Value *packed, Dims widths, Value **parts) {
    int64_t begin = 0;
    for (int i = 0; i < 3; i++) {
        build_require(b,
                      widths.count == 3 && widths.at[i] >= 0 && widths.at[i] <= dim_of(packed, -1) - begin &&
                          (i < 2 || begin + widths.at[i] == dim_of(packed, -1)),
                      "%s does not hold a query, a key and a value of widths %s", type_text(&packed->type).text,
                      dims_text(widths).text);
        parts[i] = build_slice_axis(b, packed, -1, begin, begin + widths.at[i]);
        begin += widths.at[i];
    }
}

// Self-attention from the projected [batch, length, query + key + value]. The past stacks keys on values.
static void attend_projected(OnnxCall *c, Value *projected, Value *mask, Value *past, Value *bias) {
    Builder *b = c->b;
    refuse_attribute(c, "do_rotary");
    refuse_attribute(c, "past_present_share_buffer");
    int64_t heads = attr_positive(c, "num_heads");
    Value *parts[3];
    unpack_widths(b, projected, attr_dims(c, "qkv_hidden_sizes", dims_filled(3, dim_of(projected, -1) / 3)), parts);
    onnx_require(c, !past || dim_of(past, 0) == 2, "past is %s, but must stack keys and values",
                 type_text(&past->type).text);
    for (int i = 0; i < 3; i++) {
        parts[i] = split_heads(b, parts[i], heads, "the projection");
        if (past && i > 0)
            parts[i] = after_past(b, entry_at(b, past, 0, i - 1), parts[i]);
    }
    Attention a = {parts[0], parts[1], parts[2], .bias = bias};
    Value *y = attend_masked(c, a, past ? dim_of(past, 3) : 0, mask).output;
    c->out[0] = merge_heads(b, build_cast(b, y, dtype_of(projected)));
    if (output_wanted(c, 1))
        c->out[1] = stacked(b, parts + 1, 2, 0);
}

static void import_self_attention(OnnxCall *c) {
    Value *projected = joined(c->b, OP_ADD, build_matmul(c->b, c->in[0], c->in[1]), c->in[2]);
    attend_projected(c, projected, c->in[3], c->in[4], c->in[5]);
}

static void import_quantized_attention(OnnxCall *c) {
    Builder *b = c->b;
    Quantized x = {c->in[0], c->in[3], c->in[6]}, weights = {c->in[1], c->in[4], c->in[7]};
    Value *projected = build_cast(b, dequantized(b, quantized_product(b, x, weights)), dtype_of(c->in[2]));
    attend_projected(c, build_add(b, projected, c->in[2]), c->in[5], c->in[8], NULL);
}

// The query, the key or the value, by head. They may be packed along axis 3 of the query or of the key.
static Value *multi_head_operand(OnnxCall *c, int which, int64_t heads) {
    Builder *b = c->b;
    int holder = rank_of(c->in[0]) == 5 ? 0 : MIN(which, c->in[1] && rank_of(c->in[1]) == 5 ? 1 : 2);
    Value *x = c->in[holder];
    const char *name = (const char *[]){"the query", "the key", "the value"}[holder];
    onnx_require(c, x, "%s is missing", name);
    if (rank_of(x) == 5) {
        with_dims(b, x, DIMS(dim_of(x, 0), dim_of(x, 1), heads, 3 - holder, dim_of(x, 4)), name);
        return build_move_axis(b, entry_at(b, x, 3, which - holder), 2, 1);
    }
    return rank_of(x) == 4 ? x : split_heads(b, x, heads, name);
}

static void import_multi_head_attention(OnnxCall *c) {
    enum { BIAS = 3, MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH, CACHE_INDIRECTION };
    Builder *b = c->b;
    refuse_input(c, PAST_LENGTH, "past_sequence_length");
    refuse_input(c, CACHE_INDIRECTION, "cache_indirection");
    int64_t heads = attr_positive(c, "num_heads");
    Value *parts[3], *biases[3];
    Dims widths = dims_filled(3, 0);
    for (int i = 0; i < 3; i++) {
        parts[i] = multi_head_operand(c, i, heads);
        widths.at[i] = dim_of(parts[i], 1) * dim_of(parts[i], 3);
    }
    if (c->in[BIAS])
        unpack_widths(b, c->in[BIAS], widths, biases);
    // A key or a value that comes split by head is a cache, which has had its bias.
    for (int i = 0; c->in[BIAS] && i < 3; i++)
        if (!c->in[i] || rank_of(c->in[i]) != 4)
            parts[i] = build_add(b, parts[i], build_reshape(b, biases[i], DIMS(heads, 1, dim_of(parts[i], 3))));
    c->out[1] = after_past(b, c->in[PAST_KEY], parts[1]);
    c->out[2] = after_past(b, c->in[PAST_VALUE], parts[2]);
    Attention a = {parts[0], c->out[1], c->out[2], .bias = c->in[SCORE_BIAS]};
    AttentionStages stages = attend_masked(c, a, dim_of(a.key, 2) - dim_of(parts[1], 2), c->in[MASK]);
    c->out[0] = merge_heads(b, build_cast(b, stages.output, dtype_of(c->in[0])));
    c->out[3] = build_cast(b, stages.biased, dtype_of(c->in[0]));
}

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
    FIRST_UNSUPPORTED,
};

// The lengths in a GroupQueryAttention node. The values are i64[batch, 1, 1, 1].
typedef struct {
    int64_t total;         // of the longest example, once the new tokens are in
    int64_t capacity;      // of the cache
    Value *before, *after; // of each example: the position of its first query, and its keys
} CacheLengths;

// A layer that shares another's cache has an empty key and value: its tokens are in the past already.
static bool shares_cache(const OnnxCall *c) {
    return c->in[KEY] && c->in[CACHED_KEY] && dim_of(c->in[KEY], 1) == 0;
}

// A prompt, which is as long as the total, starts the cache whatever its padding. Other tokens end it.
static CacheLengths cache_lengths(OnnxCall *c) {
    Builder *b = c->b;
    int64_t batch = dim_of(c->in[QUERY], 0), fresh = dim_of(c->in[QUERY], 1), total = input_int(c, TOTAL_LENGTH, 0);
    int64_t cached = c->in[CACHED_KEY] ? dim_of(c->in[CACHED_KEY], 2) : 0;
    onnx_require(c, total >= fresh && total <= cached + (shares_cache(c) ? 0 : fresh),
                 "total_sequence_length is %" PRId64 ", with %" PRId64 " new tokens and room for %" PRId64 " past ones",
                 total, fresh, cached);
    Value *last = checked_positions(b, build_reshape(b, c->in[LAST_POSITIONS], DIMS(batch, 1, 1, 1)), total);
    CacheLengths lengths = {total, MAX(total, cached), .after = plus(b, last, 1)};
    lengths.before = total == fresh ? build_zeros(b, DT_I64, dims_of(last))
                                    : build_binary_number(b, OP_MAX, plus(b, lengths.after, (double)-fresh), 0);
    return lengths;
}

// Each example's past entries, then its fresh ones, then zeros.
static Value *updated_cache(Builder *b, Value *past, Value *fresh, const CacheLengths *lengths) {
    int64_t batch = dim_of(fresh, 0), heads = dim_of(fresh, 1), count = dim_of(fresh, 2), size = dim_of(fresh, 3);
    if (lengths->total == count)
        return fitted(b, fresh, 2, lengths->capacity, NULL);
    build_require(b, past, "past_key and past_value must be given together");
    with_dims(b, past, DIMS(batch, heads, dim_of(past, 2), size), "the past state");
    if (count == 0)
        return where_else(b, below(b, build_iota(b, DT_I64, DIMS(dim_of(past, 2), 1), 0), lengths->after), past, 0);
    Value *is_past = below(b, build_iota(b, DT_I64, DIMS(dim_of(past, 2), 1), 0), lengths->before);
    Value *cache = fitted(b, where_else(b, is_past, past, 0), 2, lengths->capacity, NULL);
    Value *slots = build_add(b, lengths->before, build_iota(b, DT_I64, DIMS(heads, count, 1), 1));
    Value *rows = build_reshape(b, cache, DIMS(batch * heads, lengths->capacity, size));
    slots = build_reshape(b, slots, DIMS(batch * heads, count));
    rows = BUILD(b, &scatter_primitive, &(ScatterAttrs){OP_COPY}, rows, slots,
                 build_reshape(b, fresh, DIMS(batch * heads, count, size)));
    return build_reshape(b, rows, dims_of(cache));
}

static void read_grouped_operands(OnnxCall *c, const CacheLengths *lengths, Value **parts) {
    Builder *b = c->b;
    int64_t heads = attr_positive(c, "num_heads"), shared = attr_positive(c, "kv_num_heads");
    onnx_require(c, !c->in[KEY] == !c->in[VALUE], "the key and the value must be given together");
    if (!c->in[KEY]) {
        int64_t size = dim_of(c->in[QUERY], 2) / (heads + 2 * shared);
        unpack_widths(b, c->in[QUERY], DIMS(heads * size, shared * size, shared * size), parts);
    }
    for (int i = 0; i < 3; i++) {
        parts[i] = split_heads(b, c->in[KEY] ? c->in[i] : parts[i], i == QUERY ? heads : shared, "an operand");
        onnx_require(c, dim_of(parts[i], 2) == (i != QUERY && shares_cache(c) ? 0 : dim_of(c->in[QUERY], 1)),
                     "the query and the key differ in length");
    }
    if (!attr_int(c, "do_rotary", 0))
        return;
    onnx_require(c, c->in[COSINES] && c->in[SINES], "do_rotary needs cos_cache and sin_cache");
    Value *positions = build_reshape(b, lengths->before, DIMS(dim_of(parts[QUERY], 0), 1));
    positions = build_add(b, positions, build_iota(b, DT_I64, DIMS(dim_of(parts[QUERY], 2)), 0));
    positions = c->in[POSITIONS] ? c->in[POSITIONS] : positions;
    Value *cosines = angles_at(b, c->in[COSINES], positions), *sines = angles_at(b, c->in[SINES], positions);
    for (int i = QUERY; i <= (shares_cache(c) ? QUERY : KEY); i++)
        parts[i] = rotated(b, parts[i], cosines, sines, attr_int(c, "rotary_interleaved", 0));
}

// A padding token of a prompt may have no key in its window, so blocked scores are very low rather than infinite.
static Value *grouped_bias(OnnxCall *c, const Attention *a, const CacheLengths *lengths) {
    Builder *b = c->b;
    int64_t window = attr_int_within(c, "local_window_size", -1, -1, INT64_MAX), keys = lengths->total;
    Value *allowed = below(b, build_iota(b, DT_I64, DIMS(keys), 0), lengths->after);
    if (attr_int(c, "causal", 1))
        allowed = build_binary(b, OP_AND, allowed,
                               visible_keys(b, dim_of(a->query, 2), keys, lengths->before, window - 1, 0));
    Value *added = c->in[ADDED_SCORES] ? fitted(b, build_widened(b, c->in[ADDED_SCORES]), 3, keys, NULL) : NULL;
    return joined(b, OP_ADD, added, mask_bias(b, allowed, dtype_of(a->query), dtype_lowest(DT_F32).f / 2));
}

static void import_group_query_attention(OnnxCall *c) {
    Builder *b = c->b;
    refuse_attribute(c, "sliding_window_cache");
    refuse_attribute(c, "kv_cache_bit_width");
    for (int i = FIRST_UNSUPPORTED; i < c->input_count; i++)
        refuse_input(c, i, "after head_sink");
    CacheLengths lengths = cache_lengths(c);
    Value *parts[3];
    read_grouped_operands(c, &lengths, parts);
    c->out[1] = updated_cache(b, c->in[CACHED_KEY], parts[KEY], &lengths);
    c->out[2] = updated_cache(b, c->in[CACHED_VALUE], parts[VALUE], &lengths);

    Attention a = {build_widened(b, parts[QUERY]), .scale = attention_scale(c, parts[QUERY]),
                   .softcap = attr_float(c, "softcap", 0)};
    a.key = build_widened(b, build_slice_axis(b, c->out[1], 2, 0, lengths.total));
    a.value = build_widened(b, build_slice_axis(b, c->out[2], 2, 0, lengths.total));
    a.bias = grouped_bias(c, &a, &lengths);
    a.sink = build_widened(b, with_dims(b, c->in[HEAD_SINK], DIMS(dim_of(a.query, 1)), "head_sink"));
    if (!a.sink && attr_int(c, "smooth_softmax", 0) == 1)
        a.sink = build_zeros(b, dtype_of(a.query), DIMS(dim_of(a.query, 1)));
    onnx_require(c, !output_wanted(c, 3), "the output output_qk is not supported");
    c->out[0] = merge_heads(b, build_cast(b, attend(b, &a).output, dtype_of(c->in[QUERY])));
}

ONNX_OPS({"com.microsoft::Attention", 1, ONNX_LATEST,
          "input:F3 weights:F2 bias:F1? mask_index:i? past:F5? attention_bias:F4? past_sequence_length:i?",
          import_self_attention},
         {"com.microsoft::QAttention", 1, ONNX_LATEST,
          "input:i3 weight:i2 bias:F1 input_scale:F= weight_scale:F= mask_index:i? input_zero_point:i? "
          "weight_zero_point:i? past:F5?",
          import_quantized_attention, 0, ONNX_NO_GRADIENT},
         {"com.microsoft::MultiHeadAttention", 1, ONNX_LATEST,
          "query:F3+ key:F3+? value:F3+? bias:F1? key_padding_mask:i? attention_bias:F4? past_key:F4? past_value:F4? "
          "past_sequence_length:i? cache_indirection:i?",
          import_multi_head_attention},
         {"com.microsoft::GroupQueryAttention", 1, ONNX_LATEST,
          "query:F3 key:F3? value:F3? past_key:F4? past_value:F4? seqlens_k:i total_sequence_length:i! cos_cache:F2=? "
          "sin_cache:F2=? position_ids:i2? attention_bias:F4? head_sink:F1? k_scale:a=? v_scale:a=? q_norm_weight:a? "
          "k_norm_weight:a?",
          import_group_query_attention})
