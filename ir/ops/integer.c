// The convolution of bytes, with its requantisation, and the lookup table.
#include "ir/ops/integer.h"

#include "ir/ops/common.h"
#include "ir/ops/map.h"
#include "ir/ops/views.h"

#include <math.h>
#include <string.h>

static bool expect_bytes(const Type *type, const char *what, GError **error) {
    return type->dtype == DT_U8 || type->dtype == DT_I8 ||
           fail(error, "%s must be u8 or i8, but is %s", what, type_text(type).text);
}

// ---- integer_conv

bool requantization_applies(ScalarOp activation) {
    return activation == OP_TANH || activation == OP_SIGMOID || activation == OP_GELU || activation == OP_GELU_TANH ||
           activation == OP_SILU || activation == OP_HARD_SWISH;
}

bool expect_integer_terms(const Op *op, const Requantization *ending, const Type *inputs, const Type *y,
                          int64_t columns, GError **error) {
    if (ending->result != DT_I32 && ending->result != DT_F32 && ending->result != DT_U8)
        return fail(error, "the result must be i32, f32 or u8");
    if (ending->activation != OP_COPY && !requantization_applies(ending->activation))
        return fail(error, "a requantisation cannot apply %s", scalar_op_name(ending->activation));
    if (ending->zero_point < 0 || ending->zero_point > UINT8_MAX || !(ending->low <= ending->high) ||
        !(ending->first_low <= ending->first_high))
        return fail(error, "a requantisation's zero point or bounds are out of range");
    const Type *residual = op->input_count > INTEGER_RESIDUAL ? &inputs[INTEGER_RESIDUAL] : NULL;
    return expect_type(&inputs[INTEGER_X_ZERO], DT_U8, NO_DIMS, "the input's zero point", error) &&
           expect_type(&inputs[INTEGER_W_ZERO], DT_I32, DIMS(columns), "the weights' zero points", error) &&
           expect_type(&inputs[INTEGER_START], DT_I32, DIMS(columns), "the start", error) &&
           expect_type(&inputs[INTEGER_SCALE], DT_F32, DIMS(columns), "the scale", error) &&
           expect_type(&inputs[INTEGER_BIAS], DT_F32, DIMS(columns), "the bias", error) &&
           (!residual ||
            expect_type(residual, residual->dtype == DT_U8 ? DT_U8 : DT_F32, type_dims(y), "the residual", error));
}

static bool integer_conv_infer(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const IntegerConvAttrs *conv = op->attrs;
    const Type *x = &inputs[INTEGER_X], *w = &inputs[INTEGER_W];
    if (!expect_type(x, DT_U8, type_dims(x), "the input", error) || !expect_bytes(w, "the weights", error) ||
        !expect_rank(x, 2, MAX_RANK, "the input", error) || !expect_rank(w, x->rank, x->rank, "the weights", error) ||
        !window_check(&conv->window, x->rank - 2, error))
        return false;
    if (conv->groups < 1 || x->dims[1] % conv->groups != 0 || w->dims[0] % conv->groups != 0 ||
        w->dims[1] != x->dims[1] / conv->groups || !dims_equal(type_spatial_dims(w), conv->window.kernel))
        return fail(error, "weights %s do not match the input %s and the kernel shape in %" G_GINT64_FORMAT " group(s)",
                    type_text(w).text, type_text(x).text, conv->groups);
    outputs[0] = image_type(conv->ending.result, x->dims[0], w->dims[0], conv->window.size);
    return expect_integer_terms(op, &conv->ending, inputs, outputs, w->dims[0], error);
}

static int byte_at(const View *view, int64_t offset) {
    return view->type.dtype == DT_U8 ? ((const uint8_t *)view->data)[offset] : ((const int8_t *)view->data)[offset];
}

static int32_t sum_at(const IntegerConvAttrs *conv, const View *inputs, const int64_t *index) {
    const View *x = &inputs[INTEGER_X], *w = &inputs[INTEGER_W];
    const Window *window = &conv->window;
    int64_t channels = w->type.dims[1], group = index[1] / (w->type.dims[0] / conv->groups);
    uint32_t x_zero = byte_at(&inputs[INTEGER_X_ZERO], 0), w_zero = view_load(&inputs[INTEGER_W_ZERO], index + 1).i;
    uint32_t sum = view_load(&inputs[INTEGER_START], index + 1).i;
    Meetings meetings[MAX_RANK];
    int64_t counts[MAX_RANK];
    for (int axis = 0; axis < window->kernel.count; axis++) {
        meetings[axis] = meetings_of_window(window, axis, index[2 + axis], x->type.dims[2 + axis]);
        counts[axis] = meetings[axis].count;
    }
    FOR_EACH_INDEX (step, counts, window->kernel.count) {
        int64_t in_x = index[0] * x->strides[0] + group * channels * x->strides[1], in_w = index[1] * w->strides[0];
        for (int axis = 0; axis < window->kernel.count; axis++) {
            in_x += (meetings[axis].position + step[axis] * meetings[axis].position_step) * x->strides[2 + axis];
            in_w += (meetings[axis].tap + step[axis] * meetings[axis].tap_step) * w->strides[2 + axis];
        }
        for (int64_t c = 0; c < channels; c++)
            sum += (byte_at(x, in_x + c * x->strides[1]) - x_zero) * (byte_at(w, in_w + c * w->strides[1]) - w_zero);
    }
    return (int32_t)sum;
}

// A NaN survives.
static float bounded(float v, double low, double high) {
    return v < (float)low ? (float)low : MIN((float)high, v);
}

static Scalar requantized(const Op *op, const View *inputs, const int64_t *index, int32_t sum) {
    const Requantization *r = &((const IntegerConvAttrs *)op->attrs)->ending;
    if (r->result == DT_I32)
        return (Scalar){.i = sum};
    float v = fmaf((float)sum, (float)view_load(&inputs[INTEGER_SCALE], index + 1).f,
                   (float)view_load(&inputs[INTEGER_BIAS], index + 1).f);
    if (r->rounds_first)
        v = bounded(nearbyintf(v), r->first_low, r->first_high) * (float)r->first_scale;
    if (op->input_count > INTEGER_RESIDUAL) {
        const View *residual = &inputs[INTEGER_RESIDUAL];
        double added = scalar_convert(residual->type.dtype, DT_F32, view_load(residual, index)).f;
        v = fmaf((float)added - (float)r->residual_zero, (float)r->residual_scale, v);
    }
    Scalar activated;
    scalar_op_apply(r->activation, DT_F32, DT_F32, &(Scalar){.f = v}, &activated, NULL);
    v = bounded((float)activated.f * (float)r->last_scale, r->low, r->high);
    if (r->result == DT_F32)
        return (Scalar){.f = v};
    return (Scalar){.i = isnan(v) ? 0 : (int64_t)bounded(nearbyintf(v) + (float)r->zero_point, 0, UINT8_MAX)};
}

static bool integer_conv_evaluate(const Op *op, const View *inputs, const View *outputs, G_GNUC_UNUSED GError **error) {
    FOR_EACH_INDEX (index, outputs->type.dims, outputs->type.rank)
        view_store(outputs, index, requantized(op, inputs, index, sum_at(op->attrs, inputs, index)));
    return true;
}

static OpWork integer_conv_work(G_GNUC_UNUSED const Op *op, const View *inputs, const View *outputs) {
    const Type *w = &inputs[INTEGER_W].type;
    double terms = (double)dims_product(dims_range(type_dims(w), 1, w->rank));
    return (OpWork){.multiply_adds = terms * (double)type_count(&outputs->type), .terms = terms};
}

const Primitive integer_conv_primitive = {
    .name = "integer_conv",
    .attrs_size = sizeof(IntegerConvAttrs),
    .fields = (const Field[]){WINDOW_FIELDS(IntegerConvAttrs),
                              FIELD(IntegerConvAttrs, groups, INT),
                              REQUANTIZATION_FIELDS(IntegerConvAttrs),
                              {0}},
    .min_inputs = INTEGER_RESIDUAL,
    .max_inputs = INTEGER_INPUT_COUNT,
    .infer = integer_conv_infer,
    .evaluate = integer_conv_evaluate,
    .order = ORDER_CHANNELS_LAST,
    .row_axis = integer_conv_row_axis,
    .decompose = integer_conv_decompose,
    .work = integer_conv_work,
};

static Value *zero_points_of(Builder *b, Centred x) {
    return x.zero_point ? build_reshape(b, build_cast(b, x.zero_point, DT_I32), DIMS(count_of(x.zero_point)))
                        : build_scalar(b, DT_I32, 0);
}

Value *build_integer_conv(Builder *b, Centred x, Centred w, const ConvAttrs *conv) {
    Value *x_zero = x.zero_point && dtype_of(x.bytes) == DT_U8 ? x.zero_point : zero_points_of(b, x);
    if (dtype_of(x.bytes) == DT_I8) {
        x.bytes = build_other_sign(b, x.bytes);
        x_zero = build_binary_number(b, OP_SUB, x_zero, INT8_MIN);
    }
    Dims columns = DIMS(dim_of(w.bytes, 0));
    IntegerConvAttrs attrs = {conv->window, conv->groups,
                              .ending = {.result = DT_I32, .last_scale = 1, .low = -INFINITY, .high = INFINITY}};
    return BUILD(b, &integer_conv_primitive, &attrs, x.bytes, w.bytes,
                 build_reshape(b, build_cast(b, x_zero, DT_U8), NO_DIMS),
                 build_broadcast(b, zero_points_of(b, w), columns), build_zeros(b, DT_I32, columns),
                 build_broadcast(b, build_scalar(b, DT_F32, 1), columns), build_zeros(b, DT_F32, columns));
}

// ---- lookup

static bool lookup_infer(G_GNUC_UNUSED const Op *op, const Type *inputs, Type *outputs, GError **error) {
    outputs[0] = type_make(inputs[1].dtype, type_dims(&inputs[0]));
    return expect_bytes(&inputs[0], "the input", error) && expect_bytes(&inputs[1], "the table", error) &&
           expect_type(&inputs[1], inputs[1].dtype, DIMS(TABLE_SIZE), "the table", error);
}

static bool lookup_evaluate(G_GNUC_UNUSED const Op *op, const View *inputs, const View *outputs,
                            G_GNUC_UNUSED GError **error) {
    FOR_EACH_INDEX (index, outputs->type.dims, outputs->type.rank)
        *view_at(outputs, index) = inputs[1].data[(uint8_t)*view_at(&inputs[0], index) * inputs[1].strides[0]];
    return true;
}

static Box lookup_reads(const Node *node, int input, const Box *output) {
    return input == 0 ? *output : whole_input(node, input);
}

static Box lookup_affects(const Node *node, int input, const Box *region) {
    return input == 0 ? *region : whole_output(node);
}

const Primitive lookup_primitive = {
    .name = "lookup",
    .min_inputs = 2,
    .max_inputs = 2,
    .infer = lookup_infer,
    .evaluate = lookup_evaluate,
    .reads = lookup_reads,
    .affects = lookup_affects,
};

Value *build_lookup(Builder *b, Value *x, const uint8_t *table, DType result) {
    const Tensor *first = made_by(x, &lookup_primitive) ? x->node->inputs[1]->node->tensor : NULL;
    Value *source = first ? x->node->inputs[0] : x;
    Tensor *whole = build_tensor(b, result, DIMS(TABLE_SIZE));
    uint8_t *entries = whole->data;
    bool changes = result != dtype_of(source);
    for (int i = 0; i < TABLE_SIZE; i++) {
        entries[i] = table[first ? ((const uint8_t *)first->data)[i] : i];
        changes |= entries[i] != i;
    }
    return changes ? BUILD(b, &lookup_primitive, NULL, source, build_constant(b, whole)) : source;
}

Value *build_other_sign(Builder *b, Value *x) {
    uint8_t table[TABLE_SIZE];
    for (int i = 0; i < TABLE_SIZE; i++)
        table[i] = i ^ 0x80;
    return build_lookup(b, x, table, dtype_of(x) == DT_I8 ? DT_U8 : DT_I8);
}
