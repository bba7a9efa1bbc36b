// The two ops of decoders that carry a state of fixed size from token to token: LinearAttention and
// CausalConvWithState.
#include "ir/ops/linear_attention.h"
#include "frontend/ops/attention.h"
#include "frontend/ops/common.h"

enum { QUERY, KEY, VALUE, PAST_STATE, DECAY, BETA };
// The bits of an update rule's number.
enum { RULE_GATED = 1, RULE_DELTA = 2 };

// As [batch, tokens, heads, size].
static Value *by_head(OnnxCall *c, int input, const char *name, int64_t heads, int64_t size) {
    Dims leading = dims_range(dims_of(c->in[QUERY]), 0, 2), vectors = DIMS(heads, size);
    Value *x = with_dims(c->b, c->in[input], dims_append(c->b, leading, dims_product(vectors)), name);
    x = build_cast(c->b, x, dtype_of(c->in[QUERY]) == DT_F64 ? DT_F64 : DT_F32);
    return build_reshape(c->b, x, dims_join(c->b, leading, vectors));
}

// Fills in the primitive's operands, and returns how many there are.
static int read_operands(OnnxCall *c, Value **operands) {
    Builder *b = c->b;
    int64_t query_heads = attr_positive(c, "q_num_heads"), heads = attr_positive(c, "kv_num_heads");
    onnx_require(c, query_heads % heads == 0, "q_num_heads must be a multiple of kv_num_heads");
    int rule = attr_given(c, "update_rule") ? attr_choice(c, "update_rule", "linear|gated|delta|gated_delta")
                                            : RULE_GATED | RULE_DELTA;
    onnx_require(c, !(rule & RULE_GATED) == !c->in[DECAY], "decay goes with the gated update rules, and only those");
    onnx_require(c, !(rule & RULE_DELTA) == !c->in[BETA], "beta goes with the delta update rules, and only those");

    int64_t key_size = dim_of(c->in[QUERY], 2) / query_heads, value_size = dim_of(c->in[VALUE], 2) / heads;
    Value *queries = operands[LINEAR_QUERIES] = by_head(c, QUERY, "query", query_heads, key_size);
    operands[LINEAR_KEYS] = by_head(c, KEY, "key", heads, key_size);
    operands[LINEAR_VALUES] = by_head(c, VALUE, "value", heads, value_size);
    int count = LINEAR_DECAYS;
    if (c->in[DECAY])
        operands[count++] =
            build_unary(b, OP_EXP, by_head(c, DECAY, "decay", heads, dim_of(c->in[DECAY], 2) == heads ? 1 : key_size));
    if (c->in[BETA])
        operands[count++] = build_broadcast(b, by_head(c, BETA, "beta", dim_of(c->in[BETA], 2) == 1 ? 1 : heads, 1),
                                            DIMS(dim_of(queries, 0), dim_of(queries, 1), heads, 1));
    Dims state = DIMS(dim_of(queries, 0), heads, key_size, value_size);
    Value *past = with_dims(b, c->in[PAST_STATE], state, "past_state");
    operands[LINEAR_STATE] = past ? build_cast(b, past, dtype_of(queries)) : build_zeros(b, dtype_of(queries), state);
    return count;
}

static void import_linear_attention(OnnxCall *c) {
    Builder *b = c->b;
    Value *operands[LINEAR_OPERANDS];
    LinearAttentionAttrs attrs = {.gated = c->in[DECAY] != NULL, .delta = c->in[BETA] != NULL};
    Op op = {&linear_attention_primitive, &attrs, read_operands(c, operands), LINEAR_RESULTS};
    Value *queries = operands[LINEAR_QUERIES], *state = operands[LINEAR_STATE], *past = c->in[PAST_STATE];
    Dims dims = DIMS(dim_of(queries, 0), dim_of(queries, 1), dims_product(DIMS(dim_of(queries, 2), dim_of(state, 3))));
    Value *results[] = {build_zeros(b, dtype_of(queries), dims), state};
    if (count_of(queries) > 0 && count_of(state) > 0)
        (dtype_of(queries) == DT_F32 ? build_op : expand_linear_attention)(b, &op, operands, results);
    Value *y = times(b, build_reshape(b, results[LINEAR_OUTPUT], dims), attention_scale(c, queries));
    c->out[0] = build_cast(b, y, dtype_of(c->in[QUERY]));
    c->out[1] = build_cast(b, results[LINEAR_LAST_STATE], dtype_of(past ? past : c->in[QUERY]));
}

// A depthwise convolution over the state and the input laid end to end. The last positions are the next state.
static void import_causal_conv(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *bias = c->in[2], *past = c->in[3];
    int64_t channels = dim_of(x, 1), length = dim_of(x, 2), taps = MAX(dim_of(c->in[1], 2), 1);
    Value *weights = build_widened(b, with_dims(b, c->in[1], DIMS(channels, 1, taps), "weight"));
    Dims state_dims = DIMS(dim_of(x, 0), channels, taps - 1);
    past = past ? with_dims(b, past, state_dims, "past_state") : build_zeros(b, dtype_of(x), state_dims);
    Value *whole = build_concat(b, (Value *[]){past, x}, 2, 2);

    ConvAttrs attrs = {{DIMS(taps), DIMS(1), DIMS(1), DIMS(0), DIMS(0), DIMS(length)}, MAX(channels, 1)};
    Value *y = BUILD(b, &conv_primitive, &attrs, build_widened(b, whole), weights);
    if (bias)
        y = build_add_bias(b, y, build_widened(b, bias));
    if (attr_choice(c, "activation", "none|silu|swish"))
        y = build_unary(b, OP_SILU, y);
    c->out[0] = build_cast(b, y, dtype_of(x));
    c->out[1] = build_slice_axis(b, whole, 2, length, length + taps - 1);
}

// ONNX Runtime's forms, which came first, have further attributes.
static void import_microsoft_form(OnnxCall *c) {
    static const char *const unsupported[] = {"state_window",   "channels_last",        "state_length",
                                              "input_channels", "input_channel_offset", "state_update_capacity"};
    for (size_t i = 0; i < G_N_ELEMENTS(unsupported); i++)
        refuse_attribute(c, unsupported[i]);
    attr_int_within(c, "ndim", 1, 1, 1);
    attr_int_within(c, "dilation", 1, 1, 1);
    attr_int_within(c, "state_channels_last", -1, -1, 0);
    (c->op->variant ? import_causal_conv : import_linear_attention)(c);
}

ONNX_OPS({"LinearAttention", 27, ONNX_LATEST, "query:F3 key:F3 value:F3 past_state:f4? decay:F3? beta:F3?",
          import_linear_attention},
         {"CausalConvWithState", 27, ONNX_LATEST, "input:F3 weight:F3 bias:F1? past_state:F3?", import_causal_conv},
         {"com.microsoft::LinearAttention", 1, ONNX_LATEST,
          "query:F3 key:F3 value:F3 past_state:f4? decay:F3? beta:F3?", import_microsoft_form},
         {"com.microsoft::CausalConvWithState", 1, ONNX_LATEST, "input:F3 weight:F3 bias:F1? past_state:F3?",
          import_microsoft_form, true})
