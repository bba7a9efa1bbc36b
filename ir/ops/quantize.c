// The lazy forms that turn a constant into the operands of a dequantize. They are always folded, so they never stand in
// a graph or a program.
#include "ir/ops/dequantize.h"

#include "ir/ops/map.h"
#include "ir/ops/views.h"
#include "ir/ops/walk.h"

#include <math.h>

typedef struct {
    int64_t bits, block, zero_point;
} QuantizeAttrs;

static const Field fields[] = {
    FIELD(QuantizeAttrs, bits, INT), FIELD(QuantizeAttrs, block, INT), FIELD(QuantizeAttrs, zero_point, INT), {0}};

// One block of one row.
typedef struct {
    Row numbers;
    int64_t first, count, index[2];
} Block;

static float number_at(Row row, int64_t i) {
    const char *element = row.data + i * row.step;
    return row.dtype == DT_F32 ? load_f32(element) : (float)element_to_double(row.dtype, element);
}

// Blocks are numbered so that consecutive ones lie near each other in memory.
static Block block_number(const View *x, int64_t length, int64_t number) {
    int64_t rows = x->type.dims[0], blocks = ceil_div(x->type.dims[1], length);
    bool across = ABS(x->strides[0]) < ABS(x->strides[1]);
    int64_t row = across ? number % rows : number / blocks, block = across ? number / rows : number % blocks;
    Row numbers = {x->type.dtype, view_at(x, (int64_t[]){row, block * length}),
                   x->strides[1] * dtype_size(x->type.dtype)};
    return (Block){numbers, block * length, MIN(length, x->type.dims[1] - block * length), {row, block}};
}

static bool infer_scales(const Op *op, const Type *inputs, Type *outputs, G_GNUC_UNUSED GError **error) {
    const QuantizeAttrs *attrs = op->attrs;
    outputs[0] = type_make(DT_BF16, DIMS(inputs->dims[0], ceil_div(inputs->dims[1], attrs->block)));
    return true;
}

// Codes reach one step further below their zero point than above it, so the scale's sign puts the largest number there.
// That clips the other side, so with eight bits, where a step more gains little, it is not used.
// bfloat16 holds a scale of any size, and its coarseness costs nothing, since the codes are chosen afterwards.
static bool evaluate_scales(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    const QuantizeAttrs *attrs = op->attrs;
    for (int64_t number = 0, count = type_count(&outputs->type); number < count; number++) {
        Block block = block_number(inputs, attrs->block, number);
        float least = 0, greatest = 0;
        for (int64_t i = 0; i < block.count; i++) {
            float x = number_at(block.numbers, i);
            least = MIN(least, x);
            greatest = MAX(greatest, x);
        }
        double largest = -least > greatest ? least : greatest;
        view_store(outputs, block.index, (Scalar){.f = largest / (double)((attrs->bits == 8) - attrs->zero_point)});
    }
    return true;
}

static bool infer_codes(const Op *op, const Type *inputs, Type *outputs, G_GNUC_UNUSED GError **error) {
    const QuantizeAttrs *attrs = op->attrs;
    outputs[0] = type_make(DT_U8, DIMS(inputs->dims[0], ceil_div(inputs->dims[1] * attrs->bits, 8)));
    return true;
}

// The output is a new tensor, so it is dense and holds zeros.
static bool evaluate_codes(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    const QuantizeAttrs *attrs = op->attrs;
    int64_t bits = attrs->bits;
    float highest = (float)((1 << bits) - 1), rounding = (float)attrs->zero_point + 0.5F;
    for (int64_t number = 0, count = type_count(&inputs[1].type); number < count; number++) {
        Block block = block_number(inputs, attrs->block, number);
        float scale = (float)view_load(&inputs[1], block.index).f, inverse = isnormal(scale) ? 1 / scale : 0;
        uint8_t *codes = (uint8_t *)outputs->data + block.index[0] * outputs->strides[0];
        for (int64_t i = 0, at = block.first * bits; i < block.count; i++, at += bits) {
            float code = number_at(block.numbers, i) * inverse + rounding;
            codes[at >> 3] |= (int)(code > 0 ? MIN(code, highest) : 0) << (at & 7);
        }
    }
    return true;
}

static bool infer_reordered(G_GNUC_UNUSED const Op *op, const Type *inputs, Type *outputs,
                            G_GNUC_UNUSED GError **error) {
    outputs[0] = inputs[0];
    return true;
}

static bool evaluate_reordered(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    int64_t bits = ((const QuantizeAttrs *)op->attrs)->bits, length = inputs[1].type.dims[0];
    int64_t step = inputs->strides[1];
    g_autofree int64_t *sources = g_new(int64_t, length); // in bits
    for (int64_t i = 0; i < length; i++)
        sources[i] = view_load(&inputs[1], &i).i * bits;
    for (int64_t row = 0; row < inputs->type.dims[0]; row++) {
        const uint8_t *from = (const uint8_t *)inputs->data + row * inputs->strides[0];
        uint8_t *to = (uint8_t *)outputs->data + row * outputs->strides[0];
        for (int64_t i = 0, at = 0; i < length; i++, at += bits)
            to[at >> 3] |= (from[(sources[i] >> 3) * step] >> (sources[i] & 7) & ((1 << bits) - 1)) << (at & 7);
    }
    return true;
}

static const Primitive reordered_primitive = {"reordered_codes",        sizeof(QuantizeAttrs),         fields, 2, 2,
                                              .infer = infer_reordered, .evaluate = evaluate_reordered};

// x [R, L] -> bf16 [R, blocks], and (x, scales) -> u8 codes, packed as dequantize takes them.
static const Primitive scales_primitive = {"block_scales",        sizeof(QuantizeAttrs),      fields, 1, 1,
                                           .infer = infer_scales, .evaluate = evaluate_scales};
static const Primitive codes_primitive = {"block_codes",        sizeof(QuantizeAttrs),     fields, 2, 2,
                                          .infer = infer_codes, .evaluate = evaluate_codes};

Value *build_quantized(Builder *b, Value *matrix, const DequantizeAttrs *attrs) {
    QuantizeAttrs quantize = {attrs->bits, attrs->block, 1 << (attrs->bits - 1)};
    Value *scales = BUILD(b, &scales_primitive, &quantize, matrix);
    Value *codes = BUILD(b, &codes_primitive, &quantize, matrix, scales);
    return build_dequantize(b, attrs, codes, scales, build_scalar(b, DT_U8, (double)quantize.zero_point), 1);
}

Value *build_packed_codes(Builder *b, Value *codes, int64_t shift) {
    QuantizeAttrs quantize = {dtype_bits(dtype_of(codes)), MAX(dim_of(codes, 1), 1), shift};
    Value *ones = build_filled(b, &(Type){DT_F32, 2, {dim_of(codes, 0), 1}}, 1);
    return BUILD(b, &codes_primitive, &quantize, codes, ones);
}

Value *build_reordered_codes(Builder *b, Value *codes, int64_t bits, Value *order) {
    return BUILD(b, &reordered_primitive, &(QuantizeAttrs){.bits = bits}, codes, order);
}
