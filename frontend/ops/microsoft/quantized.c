// The quantised ops that ONNX Runtime's tools write. Products stay in integers; each of the others is the standard op
// between a dequantisation and a quantisation.
#include "frontend/ops/common.h"
#include "frontend/ops/shared.h"
#include "ir/ops/dequantize.h"

#include <string.h>

// The scales broadcast to the result, so a vector runs along its columns whichever operand it comes with: the
// optimiser takes the factors of a Mul in either order.
static void output_real_product(OnnxCall *c, Quantized left, Quantized right, Value *bias) {
    Value *scale = build_mul(c->b, build_widened(c->b, left.scale), build_widened(c->b, right.scale));
    left.scale = NULL;
    Quantized product = quantized_product(c->b, left, right);
    product.scale = count_of(scale) == 1 ? as_scalar(c->b, scale, "the scale") : scale;
    Value *y = dequantized(c->b, product);
    c->out[0] = build_cast(c->b, joined(c->b, OP_ADD, y, build_widened(c->b, bias)), dtype_of(right.scale));
}

static void import_dynamic_matmul(OnnxCall *c) {
    output_real_product(c, dynamically_quantized(c->b, c->in[0]), (Quantized){c->in[1], c->in[2], c->in[3]}, c->in[4]);
}

static void import_matmul_to_float(OnnxCall *c) {
    output_real_product(c, (Quantized){c->in[0], c->in[2], c->in[4]}, (Quantized){c->in[1], c->in[3], c->in[5]},
                        c->in[6]);
}

// The bias is i32, in steps of the product's scale. With no y_scale the result is real.
static void import_gemm(OnnxCall *c) {
    enum { BIAS = 6, OUTPUT_SCALE };
    Builder *b = c->b;
    Quantized left = quantized_input(c, 0), right = {c->in[3], c->in[4], c->in[5]};
    left.values = attr_int(c, "transA", 0) ? last_axes_swapped(b, left.values) : left.values;
    right.values = attr_int(c, "transB", 0) ? last_axes_swapped(b, right.values) : right.values;
    Quantized product = quantized_product(b, left, right);
    if (c->in[BIAS])
        product.values = build_add(b, product.values, broadcast_named(b, c->in[BIAS], dims_of(product.values), "C"));
    product.scale = times(b, product.scale, attr_float(c, "alpha", 1));
    c->out[0] = c->in[OUTPUT_SCALE] ? requantized(c, product, OUTPUT_SCALE, DT_U8) : dequantized(b, product);
}

static Value *real_input(OnnxCall *c, int first) {
    return dequantized(c->b, quantized_input(c, first));
}

// Quantises y to the type of input `like`, with the scale and the zero point that are inputs `scale` and `scale + 1`.
static void output_quantized(OnnxCall *c, Value *y, int scale, int like) {
    Builder *b = c->b;
    Value *zero_point = c->in[scale + 1] ? as_scalar(b, c->in[scale + 1], "the output's zero point") : NULL;
    Value *steps = build_div(b, y, build_widened(b, as_scalar(b, c->in[scale], "the output's scale")));
    c->out[0] = rounded_steps(b, steps, zero_point, dtype_of(c->in[like]));
}

static void import_binary(OnnxCall *c) {
    Value *left = real_input(c, 0);
    output_quantized(c, build_binary(c->b, c->op->variant, left, real_input(c, 3)), 6, 0);
}

static void import_where(OnnxCall *c) {
    Value *if_true = real_input(c, 1);
    output_quantized(c, build_select(c->b, c->in[0], if_true, real_input(c, 4)), 7, 1);
}

static void import_concat(OnnxCall *c) {
    int count = (c->input_count - 2) / 3;
    onnx_require(c, c->input_count == 2 + 3 * count, "each input needs a scale and a zero point");
    Value **parts = build_alloc(c->b, count, sizeof(Value *));
    for (int i = 0; i < count; i++)
        parts[i] = real_input(c, 2 + 3 * i);
    attr_require(c, "axis");
    output_quantized(c, build_concat(c->b, parts, count, attr_axis(c, "axis", 0, rank_of(parts[0]))), 0, 2);
}

// com.microsoft::QLinearNAME has the attributes of the standard op NAME, so that op's function can import the node.
static void import_wrapped(OnnxCall *c) {
    enum { OPSET = 13 }; // Softmax alone names its own, since its axis changed meaning there
    Builder *b = c->b;
    int opset = (int)attr_int_within(c, "opset", OPSET, 1, INT32_MAX);
    bool channels_last = attr_int(c, "channels_last", 0);
    Value *x = real_input(c, 0);
    Value *in[ONNX_OPERAND_SLOTS] = {channels_last ? build_move_axis(b, x, -1, 1) : x}, *out[ONNX_OPERAND_SLOTS] = {0};
    const OnnxOp *standard = onnx_find_op(c->op->name + strlen("com.microsoft::QLinear"), opset);
    onnx_require(c, standard, "there is no such op in opset %d", opset);
    standard->import(&(OnnxCall){b, standard, opset, 1, 1, in, out, c->state});
    output_quantized(c, channels_last ? build_move_axis(b, out[0], 1, -1) : out[0], 3, 0);
}

Value *unpacked_fields(Builder *b, Value *bytes, int64_t bits, int64_t count) {
    build_require(b, dtype_of(bytes) == DT_U8, "packed numbers must be u8, but are %s", dtype_name(dtype_of(bytes)));
    return build_dequantize(b, &(DequantizeAttrs){bits, MAX(count, 1), count}, bytes, build_scalar(b, DT_F32, 1),
                            build_scalar(b, DT_U8, 0), rank_of(bytes) - 1);
}

static int64_t read_bits(OnnxCall *c) {
    int64_t bits = attr_int(c, "bits", 4);
    onnx_require(c, bits == 2 || bits == 4 || bits == 8, "bits is %" PRId64 ", but must be 2, 4 or 8", bits);
    return bits;
}

Value *middle_of_range(Builder *b, int64_t bits) {
    return build_scalar(b, DT_U8, 1 << (bits - 1));
}

// With g_idx, each place along a row names the block whose parameters it takes.
static Value *weights_in_groups(OnnxCall *c, DequantizeAttrs attrs, Value *codes, Value *scales, Value *zero_points) {
    enum { GROUPS = 4 };
    Builder *b = c->b;
    int64_t blocks = dim_of(scales, 1);
    Value *groups = c->in[GROUPS];
    if (count_of(groups) == blocks * attrs.block) // padded, as the weights are
        groups = build_slice_axis(b, groups, 0, 0, attrs.length);
    groups = checked_positions(b, with_dims(b, groups, DIMS(attrs.length), "g_idx"), blocks);
    attrs.block = 1;
    scales = build_take(b, scales, groups, 1);
    return build_dequantize(b, &attrs, codes, scales,
                            rank_of(zero_points) ? build_take(b, zero_points, groups, 1) : zero_points, 1);
}

// GPTQ's g_idx only shuffles whole blocks' worth of places. Gives the order of the places that makes each block a run
// again, or NULL if there is none.
static Value *order_by_group(Builder *b, Value *groups, const DequantizeAttrs *attrs) {
    int64_t blocks = ceil_div(attrs->length, attrs->block), count = count_of(groups);
    if (!groups->is_constant || (count != attrs->length && count != blocks * attrs->block))
        return NULL;
    int64_t *order = build_alloc(b, attrs->length, sizeof *order), *filled = build_alloc(b, blocks, sizeof *filled);
    const Tensor *numbers = build_contents(b, groups);
    for (int64_t i = 0; i < attrs->length; i++) {
        int64_t group = (int64_t)CLAMP(tensor_double(numbers, i), -1, (double)blocks);
        if (group < 0 || group >= blocks || filled[group] == MIN(attrs->block, attrs->length - group * attrs->block))
            return NULL;
        order[group * attrs->block + filled[group]++] = i;
    }
    return build_ints(b, order, attrs->length);
}

// The weights are N rows of K numbers, in blocks that each have a scale.
static void import_matmul_bits(OnnxCall *c) {
    enum { INPUT, WEIGHTS, SCALES, ZERO_POINTS, GROUPS, BIAS };
    enum { INT8_ACCURACY = 4 };
    Builder *b = c->b;
    refuse_attribute(c, "weight_prepacked");
    DequantizeAttrs attrs = {.bits = read_bits(c), .length = attr_positive(c, "K")};
    int64_t rows = attr_positive(c, "N");
    attrs.block = attr_positive(c, "block_size");
    attrs.byte_activations = attr_int(c, "accuracy_level", 0) == INT8_ACCURACY;
    int64_t blocks = ceil_div(attrs.length, attrs.block);
    Value *zero_points = c->in[ZERO_POINTS] ? build_reshape(b, c->in[ZERO_POINTS], DIMS(rows, -1)) : NULL;
    if (zero_points && !dtype_is_float(dtype_of(zero_points)))
        zero_points = unpacked_fields(b, zero_points, attrs.bits, blocks);
    zero_points =
        zero_points ? with_dims(b, zero_points, DIMS(rows, blocks), "zero_points") : middle_of_range(b, attrs.bits);
    Value *scales = build_reshape(b, c->in[SCALES], DIMS(rows, blocks));
    Value *codes = build_reshape(b, c->in[WEIGHTS], DIMS(rows, -1));
    onnx_require(c, dtype_of(codes) == DT_U8 && dim_of(codes, 1) * (8 / attrs.bits) / blocks == attrs.block,
                 "%s does not hold blocks of %" PRId64 " numbers of %" PRId64 " bits",
                 type_text(&c->in[WEIGHTS]->type).text, attrs.block, attrs.bits);
    Value *x = c->in[INPUT];
    bool can_reorder = c->in[GROUPS] && codes->is_constant && dim_of(x, -1) == attrs.length;
    Value *order = can_reorder ? order_by_group(b, c->in[GROUPS], &attrs) : NULL;
    if (order) {
        x = build_take(b, x, order, rank_of(x) - 1);
        codes = build_reordered_codes(b, codes, attrs.bits, order);
    }
    Value *weights = c->in[GROUPS] && !order ? weights_in_groups(c, attrs, codes, scales, zero_points)
                                             : build_dequantize(b, &attrs, codes, scales, zero_points, 1);
    weights = build_cast(b, weights, dtype_of(x));
    c->out[0] = joined(b, OP_ADD, build_matmul(b, x, last_axes_swapped(b, weights)), c->in[BIAS]);
}

// What bitsandbytes' codes stand for: a 4-bit float over its largest value, or a quantile of the normal distribution.
static const double FOUR_BIT_LEVELS[2][16] = {
    {0, 1.0 / 192, 2.0 / 3, 1, 1.0 / 3, 0.5, 1.0 / 6, 0.25, 0, -1.0 / 192, -2.0 / 3, -1, -1.0 / 3, -0.5, -1.0 / 6,
     -0.25},
    {-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0, 0.0795803, 0.1609302,
     0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1},
};

// The N rows of K codes are one run, two to a byte with the first in the high half. Blocks run on across the rows.
static void import_matmul_bnb4(OnnxCall *c) {
    Builder *b = c->b;
    Type matrix = checked_type(b, DT_F32, DIMS(attr_positive(c, "N"), attr_positive(c, "K")));
    int64_t count = type_count(&matrix);
    attr_require(c, "quant_type");
    Value *levels = float_vector(b, (FloatList){16, FOUR_BIT_LEVELS[attr_int_within(c, "quant_type", 0, 0, 1)]});
    Value *bytes = build_unsqueeze(b, with_dims(b, c->in[1], DIMS(ceil_div(count, 2)), "B"), 1);
    Value *codes = build_reshape(b, build_flip(b, unpacked_fields(b, bytes, 4, 2), 1), DIMS(-1));
    Value *values = build_take(b, levels, build_cast(b, fitted(b, codes, 0, count, NULL), DT_I64), 0);
    Value *scales = spread_over_blocks(b, build_cast(b, c->in[2], DT_F32), 0, attr_positive(c, "block_size"), count);
    Value *weights =
        build_cast(b, build_reshape(b, build_mul(b, values, scales), type_dims(&matrix)), dtype_of(c->in[0]));
    c->out[0] = build_matmul(b, c->in[0], attr_int(c, "transB", 1) ? last_axes_swapped(b, weights) : weights);
}

// A u8 table packs its fields along the last axis, as MatMulNBits does.
static void import_gather_blocks(OnnxCall *c) {
    Builder *b = c->b;
    Value *table = c->in[0];
    int rank = rank_of(table), axis = attr_axis(c, "gather_axis", 0, rank),
        blocked = attr_axis(c, "quantize_axis", 1, rank);
    onnx_require(c, axis != blocked, "gathering along the quantised axis is not supported");
    bool packed = dtype_of(table) == DT_U8;
    onnx_require(c, !packed || blocked == rank - 1, "a u8 table must be quantised along its last axis");
    int64_t bits = read_bits(c), block = attr_int_within(c, "block_size", 128, 1, INT32_MAX);
    int64_t length = dim_of(table, blocked) * (packed ? 8 / bits : 1);
    Dims blocks = dims_of(table);
    blocks.at[blocked] = ceil_div(length, block);
    Value *zero_points = c->in[3] && packed ? unpacked_fields(b, c->in[3], bits, blocks.at[blocked]) : c->in[3];
    Value *operands[] = {table, with_dims(b, c->in[2], blocks, "scales"),
                         with_dims(b, zero_points, blocks, "zero_points")};
    DequantizeAttrs attrs = {packed ? bits : dtype_bits(dtype_of(table)), block, length};

    // A constant table stays in its codes however it is read. Of any other, only the gathered entries are dequantised.
    Value *indices = build_checked_indices(b, c->in[1], dim_of(table, axis));
    bool is_constant =
        axis == 0 && table->is_constant && operands[1]->is_constant && (!zero_points || zero_points->is_constant);
    for (int i = 0; !is_constant && i < 3 && operands[i]; i++)
        operands[i] = build_take(b, operands[i], indices, axis);
    if (!zero_points)
        operands[2] = packed ? middle_of_range(b, bits) : build_scalar(b, DT_U8, 0);
    int moved = !is_constant && blocked > axis ? blocked + rank_of(indices) - 1 : blocked;
    Value *y = build_dequantize(b, &attrs, operands[0], operands[1], operands[2], moved);
    c->out[0] = build_cast(b, is_constant ? build_take(b, y, indices, axis) : y, dtype_of(c->in[2]));
}

#define UNARY(rank) "X:I" rank " X_scale:f= X_zero_point:I? Y_scale:f= Y_zero_point:I?"
#define BINARY "A:I A_scale:f= A_zero_point:I? B:I B_scale:f= B_zero_point:I? C_scale:f= C_zero_point:I?"

ONNX_OPS({"com.microsoft::DynamicQuantizeMatMul", 1, ONNX_LATEST, "A:F1+ B:i1+ b_scale:F= b_zero_point:i? bias:F?",
          import_dynamic_matmul, 0, ONNX_NO_GRADIENT},
         {"com.microsoft::MatMulIntegerToFloat", 1, ONNX_LATEST,
          "A:i1+ B:i1+ a_scale:F= b_scale:F= a_zero_point:i? b_zero_point:i? bias:F?", import_matmul_to_float, 0,
          ONNX_NO_GRADIENT},
         {"com.microsoft::QGemm", 1, ONNX_LATEST,
          "A:i2 a_scale:F= a_zero_point:i B:i2 b_scale:F= b_zero_point:i C:i? y_scale:F=? y_zero_point:i?", import_gemm,
          0, ONNX_NO_GRADIENT},
         {"com.microsoft::QLinearAdd", 1, ONNX_LATEST, BINARY, import_binary, OP_ADD, ONNX_NO_GRADIENT},
         {"com.microsoft::QLinearMul", 1, ONNX_LATEST, BINARY, import_binary, OP_MUL, ONNX_NO_GRADIENT},
         {"com.microsoft::QLinearWhere", 1, ONNX_LATEST,
          "condition:b X:I x_scale:f= x_zero_point:I Y:I y_scale:f= y_zero_point:I z_scale:f= z_zero_point:I",
          import_where, 0, ONNX_NO_GRADIENT},
         {"com.microsoft::QLinearConcat", 1, ONNX_LATEST, "Y_scale:f= Y_zero_point:i inputs:n=*", import_concat, 0,
          ONNX_NO_GRADIENT},
         {"com.microsoft::QLinearSigmoid", 1, ONNX_LATEST, UNARY(""), import_wrapped, 0, ONNX_NO_GRADIENT},
         {"com.microsoft::QLinearLeakyRelu", 1, ONNX_LATEST, UNARY(""), import_wrapped, 0, ONNX_NO_GRADIENT},
         {"com.microsoft::QLinearSoftmax", 1, ONNX_LATEST, UNARY("1+"), import_wrapped, 0, ONNX_NO_GRADIENT},
         {"com.microsoft::QLinearAveragePool", 1, ONNX_LATEST, UNARY("3+"), import_wrapped, 0, ONNX_NO_GRADIENT},
         {"com.microsoft::QLinearGlobalAveragePool", 1, ONNX_LATEST, UNARY("3+"), import_wrapped, 0, ONNX_NO_GRADIENT},
         {"com.microsoft::MatMulNBits", 1, ONNX_LATEST, "A:F1+ B:i scales:F= zero_points:n=? g_idx:i1? bias:F1?",
          import_matmul_bits},
         {"com.microsoft::MatMulBnb4", 1, ONNX_LATEST, "A:F1+ B:i1 absmax:F1=", import_matmul_bnb4},
         {"com.microsoft::GatherBlockQuantized", 1, ONNX_LATEST, "data:I1+ indices:i scales:f1+= zero_points:I1+=?",
          import_gather_blocks, 0, ONNX_NO_GRADIENT})
