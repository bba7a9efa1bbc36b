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

static Value *present_of(OnnxCall *c, Value *past, Value *fresh) {
    Builder *b = c->b;
    if (!c->in[REAL_PAST_LENGTH])
        return after_past(b, past, fresh);
    with_dims(b, past, DIMS(dim_of(fresh, 0), dim_of(fresh, 1), dim_of(past, 2), dim_of(fresh, 3)), "the past state");
    return written_after(b, past, build_cast(b, fresh, dtype_of(past)),
                         build_reshape(b, c->in[REAL_PAST_LENGTH], DIMS(1, 1)));
}

// Completes an attention whose operands are split by head. `fresh` is how many of the keys are not past ones.
static Attention masked_attention(OnnxCall *c, Attention a, int64_t fresh, Value *padding) {
    Builder *b = c->b;
    a = (Attention){build_widened(b, a.query), build_widened(b, a.key), build_widened(b, a.value),
                    build_widened(b, a.mask), .scale = attention_scale(c, a.query)};
    int64_t queries = dim_of(a.query, 2), keys = dim_of(a.key, 2);
    Value *real = unpadded_keys(b, padding, dim_of(a.query, 0), keys);
    Value *bias = mask_bias(b, real, dtype_of(a.query), attr_float(c, "mask_filter_value", -10000));
    a.mask = joined(b, OP_ADD, a.mask, bias);
    bool causal = attr_int(c, "unidirectional", 0) && queries > 1;
    Value *past = c->in[REAL_PAST_LENGTH] ? c->in[REAL_PAST_LENGTH] : build_scalar(b, DT_I64, (double)(keys - fresh));
    if (causal || c->in[REAL_PAST_LENGTH])
        a.spans = key_spans(b, queries, past, -1, causal ? 0 : -1, plus(b, past, (double)fresh));
    return *checked_attention(b, &a);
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
    for (int i = 0; i < 3; i++)
        parts[i] = split_heads(b, parts[i], heads, "the projection");
    if (c->in[REAL_PAST_LENGTH]) { // one write serves both, as if for twice the batch
        Dims dims = DIMS(2 * dim_of(past, 1), dim_of(past, 2), dim_of(past, 3), dim_of(past, 4));
        Value *both = present_of(c, build_reshape(b, past, dims), build_concat(b, parts + 1, 2, 0));
        c->out[1] = build_reshape(b, both, dims_of(past));
    }
    for (int i = 1; past && i < 3; i++)
        parts[i] = c->out[1] ? entry_at(b, c->out[1], 0, i - 1) : after_past(b, entry_at(b, past, 0, i - 1), parts[i]);
    Attention a = {parts[0], parts[1], parts[2], .mask = bias};
    a = masked_attention(c, a, dim_of(projected, 1), mask);
    c->out[0] = merge_heads(b, build_cast(b, build_attention(b, &a), dtype_of(projected)));
    if (output_wanted(c, 1) && !c->out[1])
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
    c->out[1] = present_of(c, c->in[PAST_KEY], parts[1]);
    c->out[2] = present_of(c, c->in[PAST_VALUE], parts[2]);
    Attention a = {parts[0], c->out[1], c->out[2], .mask = c->in[SCORE_BIAS]};
    a = masked_attention(c, a, dim_of(parts[1], 2), c->in[MASK]);
    c->out[0] = merge_heads(b, build_cast(b, build_attention(b, &a), dtype_of(c->in[0])));
    if (output_wanted(c, 3))
        c->out[3] = build_cast(b, build_attention_stages(b, &a).masked, dtype_of(c->in[0]));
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
          import_multi_head_attention})
