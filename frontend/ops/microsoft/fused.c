// The fusions that ONNX Runtime's optimiser writes, taken apart again. Lowering makes its own.
#include "frontend/ops/common.h"
#include "frontend/ops/shared.h"

static void import_gelu(OnnxCall *c) {
    c->out[0] = build_unary(c->b, c->op->variant, joined(c->b, OP_ADD, c->in[0], c->in[1]));
}

static void import_quick_gelu(OnnxCall *c) {
    double alpha = attr_float(c, "alpha", 1.702F);
    c->out[0] = activated(c->b, activation_named(c->b, "Swish"), c->in[0], &alpha);
}

static double read_epsilon(OnnxCall *c) {
    return attr_float(c, "epsilon", 1e-12F);
}

// 1 / sqrt(variance + epsilon) over the axes from `axis` on, where the mean counts as zero if `rms`.
static Value *normalizing_factor(Builder *b, Value *x, int axis, double epsilon, bool rms) {
    Dims axes = dims_range(dims_iota(rank_of(x)), axis, rank_of(x));
    x = build_widened(b, x);
    Value *variance = rms ? build_mean(b, build_mul(b, x, x), axes) : moments_over(b, x, axes).variance;
    return inverse_deviation(b, variance, epsilon);
}

static void import_simplified_norm(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *scale = c->in[1];
    int axis = attr_axis(c, "axis", -1, rank_of(x));
    double epsilon = attr_float(c, "epsilon", 1e-5F);
    Value *y =
        layer_normalized(b, dtype_of(x) == dtype_of(scale) ? x : build_widened(b, x), scale, NULL, axis, epsilon, true);
    c->out[0] = build_cast(b, y, dtype_of(scale));
    if (output_wanted(c, 1))
        c->out[1] = normalizing_factor(b, x, axis, epsilon, true);
}

// The simplified form has no beta among its inputs.
static void import_skip_norm(OnnxCall *c) {
    Builder *b = c->b;
    bool rms = c->op->variant;
    Value *sum = joined(b, OP_ADD, c->in[0], c->in[rms ? 3 : 4]);
    sum = build_add(b, sum, broadcast_named(b, c->in[1], dims_of(sum), "skip"));
    int last = rank_of(sum) - 1;
    c->out[0] = layer_normalized(b, sum, c->in[2], rms ? NULL : c->in[3], last, read_epsilon(c), rms);
    if (output_wanted(c, 1) || output_wanted(c, 2)) {
        c->out[2] = normalizing_factor(b, sum, last, read_epsilon(c), rms);
        c->out[1] = rms ? build_zeros(b, dtype_of(c->out[2]), dims_of(c->out[2]))
                        : build_mean(b, build_widened(b, sum), DIMS(last));
    }
    c->out[3] = sum;
}

static Value *embedded(Builder *b, Value *table, Value *ids) {
    return build_take(b, table, checked_positions(b, ids, dim_of(table, 0)), 0);
}

// The second output counts each example's unmasked tokens, which is the form of mask that Attention takes.
static void import_embed_norm(OnnxCall *c) {
    enum { TOKENS, SEGMENTS, TOKEN_TABLE, POSITION_TABLE, SEGMENT_TABLE, GAMMA, BETA, MASK, POSITIONS };
    Builder *b = c->b;
    Dims dims = dims_of(c->in[TOKENS]);
    onnx_require(c, !c->in[SEGMENTS] == !c->in[SEGMENT_TABLE], "segment_ids and segment_embedding go together");
    Value *positions = c->in[POSITIONS] ? c->in[POSITIONS] : build_iota(b, DT_I64, DIMS(dims.at[1]), 0);
    Value *sum = embedded(b, c->in[TOKEN_TABLE], c->in[TOKENS]);
    sum = build_add(b, sum, embedded(b, c->in[POSITION_TABLE], positions));
    if (c->in[SEGMENTS])
        sum = build_add(b, sum, embedded(b, c->in[SEGMENT_TABLE], c->in[SEGMENTS]));
    c->out[0] = layer_normalized(b, sum, c->in[GAMMA], c->in[BETA], 2, read_epsilon(c), false);
    c->out[1] = build_zeros(b, DT_I32, DIMS(dims.at[0]));
    if (with_dims(b, c->in[MASK], dims, "the mask")) {
        Value *unmasked = build_cast(b, build_binary_number(b, OP_EQUAL, c->in[MASK], 1), DT_I32);
        c->out[1] = build_squeeze(b, build_reduce(b, OP_ADD, unmasked, DIMS(1)), 1);
    }
    c->out[2] = sum;
}

// With `moves_batch`, the operand's first axis is its rows, and moves past the batch axes.
static Value *matmul_operand(OnnxCall *c, int input, const char *transposes, const char *moves_batch) {
    Value *x = c->in[input];
    if (rank_of(x) > 2 && attr_int(c, moves_batch, 0))
        x = build_move_axis(c->b, x, 0, -2);
    return rank_of(x) > 1 && attr_int(c, transposes, 0) ? last_axes_swapped(c->b, x) : x;
}

static void import_fused_matmul(OnnxCall *c) {
    Value *left = matmul_operand(c, 0, "transA", "transBatchA"), *right = matmul_operand(c, 1, "transB", "transBatchB");
    c->out[0] = times(c->b, build_matmul(c->b, left, right), attr_float(c, "alpha", 1));
}

static void import_fused_gemm(OnnxCall *c) {
    const NamedActivation *activation = activation_named(c->b, attr_text(c, "activation", "Affine"));
    double parameters[] = {attr_float(c, "activation_alpha", activation->defaults[0]),
                           attr_float(c, "activation_beta", activation->defaults[1])};
    c->out[0] = activated(c->b, activation, onnx_gemm(c), parameters);
}

static void import_fused_conv(OnnxCall *c) {
    Builder *b = c->b;
    Value *y = joined(b, OP_ADD, onnx_convolve(c, c->in[0], c->in[1], c->in[2]), c->in[3]);
    const char *name = attr_text(c, "activation", "");
    FloatList given = attr_floats(c, "activation_params");
    const NamedActivation *activation = !*name || g_str_equal(name, "Clip") ? NULL : activation_named(b, name);
    int needed = activation ? activation->parameter_count : *name ? 2 : 0;
    onnx_require(c, given.count >= needed, "%s needs %d activation_params, but has %" PRId64, name, needed,
                 given.count);
    if (activation)
        c->out[0] = activated(b, activation, y, given.at);
    else
        c->out[0] = *name ? clamped(b, y, given.at[0], given.at[1]) : y;
}

ONNX_OPS({"com.microsoft::Gelu", 1, ONNX_LATEST, "X:f", import_gelu, OP_GELU},
         {"com.microsoft::BiasGelu", 1, ONNX_LATEST, "A:F B:F1", import_gelu, OP_GELU},
         {"com.microsoft::FastGelu", 1, ONNX_LATEST, "X:F bias:F1?", import_gelu, OP_GELU_TANH},
         {"com.microsoft::QuickGelu", 1, ONNX_LATEST, "X:f", import_quick_gelu},
         // ONNX Runtime puts this one in the default domain.
         {"SimplifiedLayerNormalization", 1, ONNX_LATEST, "X:f1+ scale:f", import_simplified_norm},
         {"com.microsoft::SkipLayerNormalization", 1, ONNX_LATEST, "input:F1+ skip:F gamma:F1 beta:F1? bias:F1?",
          import_skip_norm, false},
         {"com.microsoft::SkipSimplifiedLayerNormalization", 1, ONNX_LATEST, "input:F1+ skip:F gamma:F1 bias:F1?",
          import_skip_norm, true},
         {"com.microsoft::EmbedLayerNormalization", 1, ONNX_LATEST,
          "input_ids:i2 segment_ids:i2? word_embedding:F2 position_embedding:F2 segment_embedding:F2? gamma:F1 beta:F1 "
          "mask:i2? position_ids:i2?",
          import_embed_norm},
         {"com.microsoft::FusedMatMul", 1, ONNX_LATEST, "A:F1+~ B:F1+~", import_fused_matmul},
         {"com.microsoft::FusedGemm", 1, ONNX_LATEST, "A:F2~ B:F2~ C:F~?", import_fused_gemm},
         {"com.microsoft::FusedConv", 1, ONNX_LATEST, "X:F3+ W:F3+~ B:F1~? Z:F?", import_fused_conv})
