// Mixtures of experts. A router picks a few feed-forward networks for each token, and their results are mixed.
#include "frontend/ops/common.h"
#include "frontend/ops/shared.h"
#include "ir/ops/composites.h"
#include "ir/ops/dequantize.h"

enum { TOKENS, ROUTER, FIRST_LAYER };
enum { FIRST_ZERO_POINTS = 11, MIXING_WEIGHTS = 14 }; // QMoE's further inputs
enum { UP, DOWN, LINEAR };                            // fc1, fc2 and fc3

static bool is_quantized(const OnnxCall *c) {
    return c->op->variant;
}

// A layer's inputs are its weights, their scales if they are quantised, and its bias.
static Value *const *layer_inputs(const OnnxCall *c, int layer) {
    return c->in + FIRST_LAYER + layer * (2 + is_quantized(c));
}

// Zero points are packed along the blocks or, where a row is one block, along the rows.
static Value *zero_points_of(OnnxCall *c, int layer, int64_t bits, Dims dims) {
    Value *packed = c->in[FIRST_ZERO_POINTS + layer];
    if (!packed)
        return middle_of_range(c->b, bits);
    return build_reshape(c->b, unpacked_fields(c->b, packed, bits, dims.at[rank_of(packed) - 1]),
                         DIMS(dims.at[0] * dims.at[1], dims.at[2]));
}

static Value *dequantized_weights(OnnxCall *c, int layer, int64_t depth) {
    enum { INT8_ACCURACY = 4 };
    Builder *b = c->b;
    Value *codes = layer_inputs(c, layer)[0], *scales = layer_inputs(c, layer)[1];
    const char *own_bits = graph_printf(b->graph, "fc%d_expert_weight_bits", layer + 1);
    int64_t bits = attr_int(c, own_bits, attr_int(c, "expert_weight_bits", 4));
    onnx_require(c, bits == 2 || bits == 4 || bits == 8, "weights of %" PRId64 " bits are not supported", bits);
    onnx_require(c, scales, "fc%d has no scales", layer + 1);
    int64_t experts = dim_of(codes, 0), rows = dim_of(codes, 1), blocks = rank_of(scales) == 3 ? dim_of(scales, 2) : 1;
    with_dims(b, codes, DIMS(experts, rows, ceil_div(depth * bits, 8)), "an expert's weights");
    int64_t block = attr_int_within(c, "block_size", 0, 0, INT32_MAX);
    DequantizeAttrs attrs = {bits, block && blocks > 1 ? block : MAX(ceil_div(depth, MAX(blocks, 1)), 1), depth,
                             .byte_activations = attr_int(c, "accuracy_level", 0) == INT8_ACCURACY};
    Value *weights = build_dequantize(b, &attrs, build_reshape(b, codes, DIMS(experts * rows, dim_of(codes, 2))),
                                      build_reshape(b, scales, DIMS(experts * rows, blocks)),
                                      zero_points_of(c, layer, bits, DIMS(experts, rows, blocks)), 1);
    return build_reshape(b, weights, DIMS(experts, rows, depth));
}

// x is [tokens, k, features], and `experts` [tokens, k].
static Value *apply_layer(OnnxCall *c, int layer, Value *x, Value *experts) {
    Builder *b = c->b;
    Value *weights = is_quantized(c) ? dequantized_weights(c, layer, dim_of(x, 2)) : layer_inputs(c, layer)[0];
    Value *bias = layer_inputs(c, layer)[1 + is_quantized(c)];
    Dims dims = DIMS(dim_of(c->in[ROUTER], 1), dim_of(weights, 1), dim_of(x, 2));
    weights = last_axes_swapped(b, build_cast(b, with_dims(b, weights, dims, "an expert's weights"), dtype_of(x)));
    Value *y = build_named(BUILD(b, &routed_matmul_primitive, NULL, x, weights, experts), "Experts");
    if (!with_dims(b, bias, dims_range(dims, 0, 2), "an expert's bias"))
        return y;
    return build_add(b, y, build_cast(b, build_take(b, bias, experts, 0), dtype_of(x)));
}

static Value *swiglu(OnnxCall *c, Value *gate, Value *linear) {
    Builder *b = c->b;
    if (!linear) {
        int axis = attr_int_within(c, "swiglu_fusion", 0, 0, 2) == 2 ? 2 : 3;
        onnx_require(c, dim_of(gate, 2) % 2 == 0, "SwiGLU needs fc3, or an fc1 of twice the width");
        Dims halves = dims_insert(b, DIMS(dim_of(gate, 0), dim_of(gate, 1), dim_of(gate, 2) / 2), axis, 2);
        linear = entry_at(b, build_reshape(b, gate, halves), axis, 1);
        gate = entry_at(b, build_reshape(b, gate, halves), axis, 0);
    }
    double limit = attr_float(c, "swiglu_limit", INFINITY);
    if (limit < INFINITY) {
        gate = build_binary_number(b, OP_MIN, gate, limit);
        linear = clamped(b, linear, -limit, limit);
    }
    gate = build_mul(b, gate, build_unary(b, OP_SIGMOID, times(b, gate, attr_float(c, "activation_alpha", 1))));
    return build_mul(b, gate, plus(b, linear, attr_float(c, "activation_beta", 0)));
}

static Value *apply_experts(OnnxCall *c, Value *x, Value *experts) {
    static const ScalarOp activations[] = {OP_RELU, OP_GELU_TANH, OP_SILU, OP_COPY};
    size_t choice = attr_choice(c, "activation_type", "relu|gelu|silu|identity|swiglu");
    Value *hidden = apply_layer(c, UP, x, experts);
    Value *linear = layer_inputs(c, LINEAR)[0] ? apply_layer(c, LINEAR, x, experts) : NULL;
    hidden = choice == G_N_ELEMENTS(activations)
                 ? swiglu(c, hidden, linear)
                 : joined(c->b, OP_MUL, build_unary(c->b, activations[choice], hidden), linear);
    return apply_layer(c, DOWN, hidden, experts);
}

// As in ONNX Runtime, QMoE's softmax is over the chosen experts alone, whatever the attribute says.
static Value *mixing_weights(OnnxCall *c, Value *logits, Value *experts) {
    Builder *b = c->b;
    bool normalizes = attr_int(c, "normalize_routing_weights", 0);
    Value *given = is_quantized(c) ? with_dims(b, c->in[MIXING_WEIGHTS], dims_of(logits), "router_weights") : NULL;
    if (given) {
        Value *weights = build_take_along(b, build_widened(b, given), experts, 1);
        return normalizes ? build_div(b, weights, build_reduce(b, OP_ADD, weights, DIMS(1))) : weights;
    }
    return normalizes || is_quantized(c) ? build_softmax(b, build_take_along(b, logits, experts, 1), 1, false)
                                         : build_take_along(b, build_softmax(b, logits, 1, false), experts, 1);
}

static void import_experts(OnnxCall *c) {
    Builder *b = c->b;
    refuse_attribute(c, "use_sparse_mixer");
    refuse_attribute(c, "swiglu_limit_after_activation");
    if (is_quantized(c)) {
        attr_choice(c, "quant_type", "int");
        attr_int_within(c, "weights_prepacked", -1, -1, 0);
    }
    Value *x = flattened(b, build_widened(b, c->in[TOKENS]), rank_of(c->in[TOKENS]) - 1);
    int64_t tokens = dim_of(x, 0), count = dim_of(c->in[ROUTER], 1), k = attr_int_within(c, "k", 1, 1, count);
    Value *logits = build_widened(b, with_dims(b, c->in[ROUTER], DIMS(tokens, count), "router_probs"));
    Value *experts = build_argsort(b, logits, 1, k, true);
    x = build_broadcast(b, build_unsqueeze(b, x, 1), DIMS(tokens, k, dim_of(x, 1)));
    Value *y = with_dims(b, apply_experts(c, x, experts), dims_of(x), "the experts' result");
    y = build_reduce(b, OP_ADD, build_mul(b, y, build_unsqueeze(b, mixing_weights(c, logits, experts), 2)), DIMS(1));
    c->out[0] = build_cast(b, build_reshape(b, y, dims_of(c->in[TOKENS])), dtype_of(c->in[TOKENS]));
}

ONNX_OPS({"com.microsoft::MoE", 1, ONNX_LATEST,
          "input:F2+ router_probs:F2 fc1_experts_weights:F3~ fc1_experts_bias:F2~? fc2_experts_weights:F3~ "
          "fc2_experts_bias:F2~? fc3_experts_weights:F3~? fc3_experts_bias:F2~?",
          import_experts},
         {"com.microsoft::QMoE", 1, ONNX_LATEST,
          "input:F2+ router_probs:F2 fc1_experts_weights:a3= fc1_scales:f2+=? fc1_experts_bias:F2? "
          "fc2_experts_weights:a3= fc2_scales:f2+=? fc2_experts_bias:F2? fc3_experts_weights:a3=? fc3_scales:f2+=? "
          "fc3_experts_bias:F2? fc1_zero_points:i2+=? fc2_zero_points:i2+=? fc3_zero_points:i2+=? router_weights:F2?",
          import_experts, true})
