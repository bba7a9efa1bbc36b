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
        c->out[1] = build_cast(b, normalizing_factor(b, x, axis, epsilon, true), attr_dtype(c, "stash_type", DT_F32));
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

// The two forms of EmbedLayerNormalization have the same inputs as far as the mask.
enum { TOKENS, SEGMENTS, TOKEN_TABLE, POSITION_TABLE, SEGMENT_TABLE, GAMMA, BETA, MASK, POSITIONS };

// `values` come from the input `table`, whose scale and zero point the quantised form lists after the mask.
static Value *real_entries(OnnxCall *c, int table, Value *values) {
    enum { TABLES = BETA + 1 - TOKEN_TABLE };
    if (dtype_is_float(dtype_of(values)))
        return values;
    Value *scale = c->in[MASK + 1 + table - TOKEN_TABLE], *zero_point = c->in[MASK + 1 + TABLES + table - TOKEN_TABLE];
    onnx_require(c, scale, "a quantised table has no scale");
    return dequantized(c->b, (Quantized){values, as_scalar(c->b, scale, "a scale"), zero_point});
}

static Value *embedded(OnnxCall *c, int table, Value *ids) {
    Value *rows = build_take(c->b, c->in[table], checked_positions(c->b, ids, dim_of(c->in[table], 0)), 0);
    return real_entries(c, table, rows);
}

// The second output counts each example's unmasked tokens, which is the form of mask that Attention takes.
static void import_embed_norm(OnnxCall *c) {
    Builder *b = c->b;
    bool quantized = c->op->variant;
    Dims dims = dims_of(c->in[TOKENS]);
    onnx_require(c, !c->in[SEGMENTS] == !c->in[SEGMENT_TABLE], "segment_ids and segment_embedding go together");
    Value *positions = c->in[POSITIONS] && !quantized ? c->in[POSITIONS] : build_iota(b, DT_I64, DIMS(dims.at[1]), 0);
    Value *sum = embedded(c, TOKEN_TABLE, c->in[TOKENS]);
    sum = build_add(b, sum, embedded(c, POSITION_TABLE, positions));
    if (c->in[SEGMENTS])
        sum = build_add(b, sum, embedded(c, SEGMENT_TABLE, c->in[SEGMENTS]));
    Value *gamma = real_entries(c, GAMMA, c->in[GAMMA]), *beta = real_entries(c, BETA, c->in[BETA]);
    c->out[0] = layer_normalized(b, sum, gamma, beta, 2, read_epsilon(c), false);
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

static Value *with_fused_activation(OnnxCall *c, Value *x) {
    const char *name = attr_text(c, "activation", "");
    if (g_str_equal(name, "Softmax"))
        return build_softmax(c->b, x, attr_axis(c, "activation_axis", -1, rank_of(x)), false);
    return *name ? activated_by_attributes(c, name, "activation_", x) : x;
}

static void import_fused_matmul(OnnxCall *c) {
    Value *left = matmul_operand(c, 0, "transA", "transBatchA"), *right = matmul_operand(c, 1, "transB", "transBatchB");
    c->out[0] = with_fused_activation(c, times(c->b, build_matmul(c->b, left, right), attr_float(c, "alpha", 1)));
}

static void import_fused_gemm(OnnxCall *c) {
    c->out[0] = with_fused_activation(c, onnx_gemm(c));
}

static void import_gemm_gelu(OnnxCall *c) {
    c->out[0] = build_unary(c->b, OP_GELU_TANH, joined(c->b, OP_ADD, build_matmul(c->b, c->in[0], c->in[1]), c->in[2]));
}

static void import_bias_add(OnnxCall *c) {
    c->out[0] = build_add(c->b, build_add(c->b, c->in[0], c->in[1]), c->in[2]);
}

// As Softmax did before opset 13, it takes all the axes from `axis` on.
static void import_bias_softmax(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = build_add(b, c->in[0], broadcast_named(b, c->in[1], dims_of(c->in[0]), "the bias"));
    Value *rows = flattened(b, x, attr_axis(c, "axis", 1, rank_of(x)));
    c->out[0] = build_reshape(b, build_softmax(b, rows, 1, false), dims_of(x));
}

// GEGLU: the second half of the last axis gates the first.
static void import_split_gelu(OnnxCall *c) {
    Builder *b = c->b;
    onnx_require(c, dim_of(c->in[0], 2) % 2 == 0, "%s has no halves", type_text(&c->in[0]->type).text);
    Value *x = build_add(b, c->in[0], c->in[1]);
    c->out[0] = build_mul(b, part_of(b, x, 2, 0, 2), build_unary(b, OP_GELU, part_of(b, x, 2, 1, 2)));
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
          import_embed_norm, false},
         {"com.microsoft::QEmbedLayerNormalization", 1, ONNX_LATEST,
          "input_ids:i2 segment_ids:i2? word_embedding:I2 position_embedding:I2 segment_embedding:I2? gamma:I1 beta:I1 "
          "mask:i2? word_scale:F= position_scale:F= segment_scale:F=? gamma_scale:F= beta_scale:F= word_zero_point:I "
          "position_zero_point:I segment_zero_point:I? gamma_zero_point:I beta_zero_point:I",
          import_embed_norm, true, ONNX_NO_GRADIENT},
         {"com.microsoft::BiasSoftmax", 1, ONNX_LATEST, "data:F1+ bias:F", import_bias_softmax},
         {"com.microsoft::FusedMatMul", 1, ONNX_LATEST, "A:F1+~ B:F1+~", import_fused_matmul},
         {"com.microsoft::TransposeMatMul", 1, ONNX_LATEST, "A:F1+~ B:F1+~", import_fused_matmul},
         {"com.microsoft::FusedMatMulActivation", 1, ONNX_LATEST, "A:F1+~ B:F1+~", import_fused_matmul},
         {"com.microsoft::GemmFastGelu", 1, ONNX_LATEST, "X:F2+ W:F2~ bias:F1~?", import_gemm_gelu},
         {"com.microsoft::BiasAdd", 1, ONNX_LATEST, "X:F3 bias:F1~ skip:F3", import_bias_add},
         {"com.microsoft::BiasSplitGelu", 1, ONNX_LATEST, "X:F3 bias:F1~", import_split_gelu},
         {"com.microsoft::FusedGemm", 1, ONNX_LATEST, "A:F2~ B:F2~ C:F~?", import_fused_gemm},
         {"com.microsoft::FusedConv", 1, ONNX_LATEST, "X:F3+ W:F3+~ B:F1~? Z:F?", import_fused_conv})
