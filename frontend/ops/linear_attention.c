// The two ops of decoders that carry a state of fixed size from token to token: LinearAttention, whose recurrence is a
// counted loop, and CausalConvWithState.
#include "frontend/ops/attention.h"
#include "frontend/ops/common.h"
#include "ir/ops/control.h"

enum { QUERY, KEY, VALUE, PAST_STATE, DECAY, BETA };
// The bits of an update rule's number.
enum { RULE_GATED = 1, RULE_DELTA = 2 };

// Each is [batch, tokens, heads, rows, columns], so that one token's entry is a matrix for each head of the state.
typedef struct {
    Value *queries; // [queries that share the head, key size]
    Value *keys;    // [1, key size]
    Value *values;  // [1, value size]
    Value *decays;  // [key size or 1, 1], or NULL
    Value *rates;   // [1, 1], or NULL
} Tokens;

static Value *by_token(OnnxCall *c, int input, const char *name, int64_t heads, int64_t rows, int64_t columns) {
    Dims leading = dims_range(dims_of(c->in[QUERY]), 0, 2), matrices = DIMS(heads, rows, columns);
    Value *x = with_dims(c->b, c->in[input], dims_append(c->b, leading, dims_product(matrices)), name);
    x = build_cast(c->b, x, dtype_of(c->in[QUERY]) == DT_F64 ? DT_F64 : DT_F32);
    return build_reshape(c->b, x, dims_join(c->b, leading, matrices));
}

static Tokens read_tokens(OnnxCall *c) {
    int64_t query_heads = attr_positive(c, "q_num_heads"), heads = attr_positive(c, "kv_num_heads");
    onnx_require(c, query_heads % heads == 0, "q_num_heads must be a multiple of kv_num_heads");
    int rule = attr_given(c, "update_rule") ? attr_choice(c, "update_rule", "linear|gated|delta|gated_delta")
                                            : RULE_GATED | RULE_DELTA;
    onnx_require(c, !(rule & RULE_GATED) == !c->in[DECAY], "decay goes with the gated update rules, and only those");
    onnx_require(c, !(rule & RULE_DELTA) == !c->in[BETA], "beta goes with the delta update rules, and only those");

    int64_t key_size = dim_of(c->in[QUERY], 2) / query_heads;
    Tokens tokens = {.queries = by_token(c, QUERY, "query", heads, query_heads / heads, key_size)};
    tokens.keys = by_token(c, KEY, "key", heads, 1, key_size);
    tokens.values = by_token(c, VALUE, "value", heads, 1, dim_of(c->in[VALUE], 2) / heads);
    if (c->in[DECAY]) {
        int64_t rows = dim_of(c->in[DECAY], 2) == heads ? 1 : key_size;
        tokens.decays = build_unary(c->b, OP_EXP, by_token(c, DECAY, "decay", heads, rows, 1));
    }
    if (c->in[BETA])
        tokens.rates = by_token(c, BETA, "beta", dim_of(c->in[BETA], 2) == 1 ? 1 : heads, 1, 1);
    return tokens;
}

// One token's entry: that of the counted loop's round or, without a counted loop, the only one. NULL passes through.
static Value *for_token(Builder *b, CountedLoop *loop, Value *x) {
    if (!x)
        return NULL;
    return loop ? loop_row(loop, build_move_axis(b, x, 1, 0)) : build_squeeze(b, x, 1);
}

// Moves the state [batch, heads, key size, value size] on, and returns the token's output. The delta rule writes only
// what the state does not yet recall.
static Value *take_token(Builder *b, CountedLoop *loop, const Tokens *tokens, Value **state) {
    Value *key = for_token(b, loop, tokens->keys), *value = for_token(b, loop, tokens->values);
    *state = joined(b, OP_MUL, *state, for_token(b, loop, tokens->decays));
    if (tokens->rates) {
        value = build_sub(b, value, build_matmul(b, key, *state));
        value = build_mul(b, value, for_token(b, loop, tokens->rates));
    }
    *state = build_add(b, *state, build_mul(b, last_axes_swapped(b, key), value));
    return build_matmul(b, for_token(b, loop, tokens->queries), *state);
}

// The outputs, with an axis for the tokens after the batch's.
static Value *take_tokens(Builder *b, const Tokens *tokens, Value **state) {
    CountedLoop *loop = loop_begin(b, dim_of(tokens->queries, 1), false);
    Value *carried = loop_carry(loop, *state), *next = carried, *outputs;
    loop_stack(loop, take_token(b, loop, tokens, &next), &outputs);
    loop_next(loop, carried, next, state);
    loop_end(loop);
    return build_move_axis(b, outputs, 0, 1);
}

static void import_linear_attention(OnnxCall *c) {
    Builder *b = c->b;
    Tokens tokens = read_tokens(c);
    Value *queries = tokens.queries, *past = c->in[PAST_STATE];
    int64_t batch = dim_of(queries, 0), count = dim_of(queries, 1), value_size = dim_of(tokens.values, 4);
    Dims state_dims = DIMS(batch, dim_of(queries, 2), dim_of(queries, 4), value_size);
    Value *state = past ? build_cast(b, with_dims(b, past, state_dims, "past_state"), dtype_of(queries))
                        : build_zeros(b, dtype_of(queries), state_dims);
    Dims dims = DIMS(batch, count, dims_product(DIMS(dim_of(queries, 2), dim_of(queries, 3), value_size)));
    Value *y = build_zeros(b, dtype_of(queries), dims);
    if (count > 0 && count_of(state) > 0)
        y = build_reshape(b, count == 1 ? take_token(b, NULL, &tokens, &state) : take_tokens(b, &tokens, &state), dims);
    c->out[0] = build_cast(b, times(b, y, attention_scale(c, queries)), dtype_of(c->in[QUERY]));
    c->out[1] = build_cast(b, state, dtype_of(past ? past : c->in[QUERY]));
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
