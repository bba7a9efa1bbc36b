// The dequantize primitive, and the questions that find it, or a widening cast, behind a lazy constant.
#include "ir/ops/dequantize.h"

#include "ir/ops.h"
#include "ir/ops/common.h"
#include "ir/ops/walk.h"

#include <inttypes.h>

static bool dequantize_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const DequantizeAttrs *attrs = op->attrs;
    const Type *codes = &inputs[DEQUANTIZE_CODES], *scales = &inputs[DEQUANTIZE_SCALES],
               *zero_points = &inputs[DEQUANTIZE_ZERO_POINTS];
    if (!expect_kind(codes, KIND_INTEGER, "the codes", error) || !expect_rank(codes, 2, 2, "the codes", error) ||
        !expect_kind(scales, KIND_FLOAT, "the scales", error) ||
        !expect_kind(zero_points, KIND_NUMBER, "the zero points", error))
        return false;
    if ((attrs->bits != 2 && attrs->bits != 4 && attrs->bits != 8) || attrs->block < 1 || attrs->block > MAX_ELEMENTS)
        return fail(error, "codes have 2, 4 or 8 bits, and a block has at least one");
    if ((codes->dtype != DT_U8 && dtype_bits(codes->dtype) != attrs->bits) || attrs->length < 0 ||
        attrs->length > codes->dims[1] * codes_per_element(codes->dtype, attrs->bits))
        return fail(error, "%s does not hold rows of %" PRId64 " numbers of %" PRId64 " bits", type_text(codes).text,
                    attrs->length, attrs->bits);
    Dims blocks = DIMS(codes->dims[0], ceil_div(attrs->length, attrs->block));
    outputs[0] = type_make(DT_F32, DIMS(codes->dims[0], attrs->length));
    return expect_type(scales, scales->dtype, blocks, "the scales", error) &&
           expect_type(zero_points, zero_points->dtype, blocks, "the zero points", error);
}

static bool dequantize_evaluate(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    const DequantizeAttrs *attrs = op->attrs;
    const View *codes = &inputs[DEQUANTIZE_CODES], *scales = &inputs[DEQUANTIZE_SCALES],
               *zero_points = &inputs[DEQUANTIZE_ZERO_POINTS];
    int64_t bits = attrs->bits, step = codes->strides[1], y_step = 4 * outputs->strides[1];
    int64_t spacing = 8 / codes_per_element(codes->type.dtype, bits); // in bits, from one code to the next
    int mask = (1 << bits) - 1, sign = dtype_kind(codes->type.dtype) == KIND_SIGNED ? 1 << (bits - 1) : 0;
    FOR_EACH_INDEX (block, scales->type.dims, 2) {
        const uint8_t *row = (const uint8_t *)codes->data + block[0] * codes->strides[0];
        char *y = outputs->data + 4 * block[0] * outputs->strides[0];
        float scale = (float)element_to_double(scales->type.dtype, view_at(scales, block));
        float zero_point = (float)element_to_double(zero_points->type.dtype, view_at(zero_points, block));
        for (int64_t i = block[1] * attrs->block, end = MIN(i + attrs->block, attrs->length); i < end; i++) {
            int field = row[(i * spacing >> 3) * step] >> (i * spacing & 7) & mask;
            store_f32(y + i * y_step, ((float)((field ^ sign) - sign) - zero_point) * scale);
        }
    }
    return true;
}

// In codes: a region starts where both a block and an element of the codes do. In a row of one block, any element will
// do.
static int64_t codes_in_grain(const Node *node) {
    const DequantizeAttrs *attrs = node->op.attrs;
    int64_t together = codes_per_element(dtype_of(node->inputs[DEQUANTIZE_CODES]), attrs->bits);
    if (attrs->block >= attrs->length)
        return together;
    return attrs->block / greatest_common_divisor(attrs->block, together) * together;
}

// How many results an element of an operand stands for.
static int64_t results_per_element(const Node *node, int input) {
    const DequantizeAttrs *attrs = node->op.attrs;
    return input == DEQUANTIZE_CODES ? codes_per_element(dtype_of(node->inputs[input]), attrs->bits) : attrs->block;
}

static Box dequantize_reads(const Node *node, int input, const Box *output) {
    Box box = *output;
    box.begin[1] /= results_per_element(node, input);
    box.end[1] = ceil_div(box.end[1], results_per_element(node, input));
    return box;
}

static Box dequantize_affects(const Node *node, int input, const Box *region) {
    int64_t results = results_per_element(node, input);
    Box box = box_across(whole_output(node), region, DIMS(1));
    box_narrow(&box, 1, (Span){region->begin[1] * results, region->end[1] * results});
    return box;
}

static void dequantize_localize(G_GNUC_UNUSED const Node *node, const Box *output, void *attrs) {
    ((DequantizeAttrs *)attrs)->length = output->end[1] - output->begin[1];
}

static Dims dequantize_grain(const Node *node) {
    return DIMS(1, CLAMP(dim_of(node->outputs, 1), 1, codes_in_grain(node)));
}

static Value *sum_blocks(Builder *b, Value *x, int64_t block) {
    int64_t rows = dim_of(x, 0), length = dim_of(x, 1), blocks = ceil_div(length, block);
    block = MIN(block, length);
    x = build_reshape(b, build_pad(b, x, DIMS(0, 0), DIMS(0, blocks * block - length), NULL),
                      DIMS(rows, blocks, block));
    return build_reshape(b, build_reduce(b, OP_ADD, x, DIMS(2)), DIMS(rows, blocks));
}

static Value *dequantize_gradient(Builder *b, Node *node, Value *const *output_grads, int input) {
    const DequantizeAttrs *attrs = node->op.attrs;
    Value *const *in = node->inputs, *scales = in[DEQUANTIZE_SCALES], *g = output_grads[0], *gradient;
    if (input == DEQUANTIZE_SCALES) {
        Value *centred = BUILD(b, &dequantize_primitive, attrs, in[DEQUANTIZE_CODES], build_filled(b, &scales->type, 1),
                               in[DEQUANTIZE_ZERO_POINTS]);
        gradient = sum_blocks(b, build_mul(b, g, centred), attrs->block);
    } else {
        gradient = build_unary(b, OP_NEG, build_mul(b, sum_blocks(b, g, attrs->block), build_cast(b, scales, DT_F32)));
    }
    return build_cast(b, gradient, dtype_of(in[input]));
}

const Primitive dequantize_primitive = {
    .name = "dequantize",
    .attrs_size = sizeof(DequantizeAttrs),
    .fields = (const Field[]){FIELD(DequantizeAttrs, bits, INT),
                              FIELD(DequantizeAttrs, block, INT),
                              FIELD(DequantizeAttrs, length, INT),
                              FIELD(DequantizeAttrs, byte_activations, BOOL),
                              {0}},
    .min_inputs = 3,
    .max_inputs = 3,
    .infer = dequantize_infer,
    .evaluate = dequantize_evaluate,
    .gradient = dequantize_gradient,
    .reads = dequantize_reads,
    .affects = dequantize_affects,
    .localize = dequantize_localize,
    .grain = dequantize_grain,
};

// The axis becomes the columns, and all the others the rows.
static Value *as_rows(Builder *b, Value *x, int axis) {
    int64_t rows = dims_product(dims_remove(dims_of(x), axis));
    return build_reshape(b, build_move_axis(b, x, axis, -1), DIMS(rows, dim_of(x, axis)));
}

Value *build_dequantize(Builder *b, const DequantizeAttrs *attrs, Value *codes, Value *scales, Value *zero_points,
                        int axis) {
    Dims blocks = dims_of(codes);
    blocks.at[axis] = ceil_div(attrs->length, attrs->block);
    Value *rows = as_rows(b, codes, axis), *row_scales = as_rows(b, build_broadcast(b, scales, blocks), axis);
    Value *y = BUILD(b, &dequantize_primitive, attrs, rows, row_scales,
                     as_rows(b, build_broadcast(b, zero_points, blocks), axis));
    return build_move_axis(b, build_reshape(b, y, dims_append(b, dims_remove(blocks, axis), attrs->length)), -1, axis);
}

Value *build_dequantize_channels(Builder *b, Value *codes, Value *scales, Value *zero_points, int axis) {
    Value *moved = axis < 0 ? codes : build_move_axis(b, codes, axis, 0);
    Value *rows = build_reshape(b, moved, DIMS(axis < 0 ? 1 : dim_of(codes, axis), -1));
    DequantizeAttrs attrs = {dtype_bits(dtype_of(codes)), dim_of(rows, 1), dim_of(rows, 1)};
    scales = build_reshape(b, scales, DIMS(-1, 1));
    Value *y = build_dequantize(b, &attrs, rows, scales, build_reshape(b, zero_points, DIMS(-1, 1)), 1);
    y = build_reshape(b, y, dims_of(moved));
    return axis < 0 ? y : build_move_axis(b, y, 0, axis);
}

Value *build_over(Builder *b, const Value *value, const Node *source, Value *replacement) {
    int count = 0;
    for (const Node *node = unfolded_node(value); node != source; node = unfolded_node(node->inputs[0]))
        count++;
    const Op **ops = build_alloc(b, count, sizeof(Op *));
    for (int i = 0; i < count; i++, value = unfolded_node(value)->inputs[0])
        ops[i] = &unfolded_node(value)->op;
    while (count-- > 0)
        replacement = BUILD(b, ops[count]->primitive, ops[count]->attrs, replacement);
    return replacement;
}

static bool is_half(const Value *value) {
    return dtype_of(value) == DT_F16 || dtype_of(value) == DT_BF16;
}

// Between f32, f16 and bf16.
static bool is_float_cast(const Node *node) {
    return (is_map(node->outputs, OP_CAST) || is_map(node->outputs, OP_CAST_SATURATE)) &&
           (is_half(node->inputs[0]) || dtype_of(node->inputs[0]) == DT_F32) &&
           (is_half(node->outputs) || dtype_of(node->outputs) == DT_F32);
}

const Node *dequantize_behind(const Value *value) {
    if (!value->is_constant)
        return NULL;
    while (op_is_view(&unfolded_node(value)->op) || is_float_cast(unfolded_node(value)))
        value = unfolded_node(value)->inputs[0];
    const Node *lazy = value->node->lazy;
    return lazy && lazy->op.primitive == &dequantize_primitive ? lazy : NULL;
}

Value *narrow_cast_source(const Value *value) {
    const Node *lazy = value->node->lazy;
    if (!lazy || !is_float_cast(lazy))
        return NULL;
    return dtype_of(value) == DT_F32 || dequantize_behind(value) ? lazy->inputs[0] : NULL;
}

bool is_stored_narrow(const Value *value) {
    if (!value->is_constant)
        return false;
    while (op_is_view(&unfolded_node(value)->op))
        value = unfolded_node(value)->inputs[0];
    return is_half(value) || narrow_cast_source(value) || dequantize_behind(value);
}
