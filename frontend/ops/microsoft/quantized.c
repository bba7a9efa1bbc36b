// The quantised ops that ONNX Runtime's tools write. Products stay in integers; each of the others is the standard op
// between a dequantisation and a quantisation.
#include "frontend/ops/common.h"
#include "frontend/ops/shared.h"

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

// Splits each byte into fields of `bits` bits, lowest first, and keeps `count` of them along the last axis.
static Value *unpacked_fields(Builder *b, Value *bytes, int64_t bits, int64_t count) {
    build_require(b, dtype_of(bytes) == DT_U8 && dim_of(bytes, -1) * (8 / bits) >= count,
                  "%s does not hold rows of %" PRId64 " numbers of %" PRId64 " bits", type_text(&bytes->type).text,
                  count, bits);
    Dims dims = dims_of(bytes);
    dims.at[dims.count - 1] *= 8 / bits;
    Value *shifts = times(b, build_iota(b, DT_U8, DIMS(8 / bits), 0), (double)bits);
    Value *fields = build_binary(b, OP_SHIFT_RIGHT, build_unsqueeze(b, bytes, rank_of(bytes)), shifts);
    fields = build_binary_number(b, OP_AND, fields, (1 << bits) - 1);
    return build_slice_axis(b, build_reshape(b, fields, dims), -1, 0, count);
}

static int64_t read_bits(OnnxCall *c) {
    int64_t bits = attr_int(c, "bits", 4);
    onnx_require(c, bits == 2 || bits == 4 || bits == 8, "bits is %" PRId64 ", but must be 2, 4 or 8", bits);
    return bits;
}

// Unsigned fields without a zero point are centred on the middle of their range.
static Value *middle_of_range(Builder *b, int64_t bits) {
    return build_scalar(b, DT_U8, 1 << (bits - 1));
}

// The weights are N rows of K numbers, in blocks that each have a scale. They are known, so the dequantisation folds.
static void import_matmul_bits(OnnxCall *c) {
    enum { INPUT, WEIGHTS, SCALES, ZERO_POINTS, GROUPS, BIAS };
    Builder *b = c->b;
    refuse_attribute(c, "weight_prepacked");
    int64_t depth = attr_positive(c, "K"), rows = attr_positive(c, "N"), block = attr_positive(c, "block_size");
    int64_t bits = read_bits(c), blocks = ceil_div(depth, block);
    Value *zero_points = c->in[ZERO_POINTS] ? build_reshape(b, c->in[ZERO_POINTS], DIMS(rows, -1)) : NULL;
    if (zero_points && !dtype_is_float(dtype_of(zero_points)))
        zero_points = unpacked_fields(b, zero_points, bits, blocks);
    Value *parameters[] = {build_reshape(b, c->in[SCALES], DIMS(rows, blocks)),
                           with_dims(b, zero_points, DIMS(rows, blocks), "zero_points")};
    Value *values = unpacked_fields(b, build_reshape(b, c->in[WEIGHTS], DIMS(rows, blocks, -1)), bits, block);
    Value *groups = c->in[GROUPS];
    if (groups && count_of(groups) == blocks * block) // padded, as the weights are
        groups = build_slice_axis(b, groups, 0, 0, depth);
    with_dims(b, groups, DIMS(depth), "g_idx");
    if (groups)
        values = fitted(b, flattened(b, values, 1), 1, depth, NULL);
    for (int i = 0; i < 2 && parameters[i]; i++)
        parameters[i] = groups ? build_take(b, parameters[i], checked_positions(b, groups, blocks), 1)
                               : build_unsqueeze(b, parameters[i], 2);
    Value *weights =
        dequantized(b, (Quantized){values, parameters[0], zero_points ? parameters[1] : middle_of_range(b, bits)});
    weights = build_cast(b, fitted(b, flattened(b, weights, 1), 1, depth, NULL), dtype_of(c->in[INPUT]));
    c->out[0] = joined(b, OP_ADD, build_matmul(b, c->in[INPUT], last_axes_swapped(b, weights)), c->in[BIAS]);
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

// Only the gathered entries are dequantised. A u8 table packs its fields along the last axis, as MatMulNBits does.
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
    Value *parameters[] = {with_dims(b, c->in[2], blocks, "scales"), with_dims(b, zero_points, blocks, "zero_points")};

    Value *indices = build_checked_indices(b, c->in[1], dim_of(table, axis));
    int moved = blocked > axis ? blocked + rank_of(indices) - 1 : blocked;
    for (int i = 0; i < 2 && parameters[i]; i++)
        parameters[i] = spread_over_blocks(b, build_take(b, parameters[i], indices, axis), moved, block, length);
    Quantized entries = {build_take(b, table, indices, axis), parameters[0], parameters[1]};
    if (packed) {
        entries.values = unpacked_fields(b, entries.values, bits, length);
        entries.zero_point = zero_points ? entries.zero_point : middle_of_range(b, bits);
    }
    c->out[0] = build_cast(b, dequantized(b, entries), dtype_of(c->in[2]));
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
