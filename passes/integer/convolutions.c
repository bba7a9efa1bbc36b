// Makes an integer_conv of each convolution, matmul and average pool of bytes, and then takes into its epilogue what
// follows it, one node at a time.
#include "passes/integer/integer.h"

#include <math.h>
#include <string.h>

// An integer_conv that is being extended. `shown` is its result as the graph has it, which may be reshaped.
typedef struct {
    const Node *node;
    const Value *shown;
    IntegerConvAttrs attrs;
    Value *inputs[INTEGER_INPUT_COUNT];
} Draft;

// False unless `value` is the result of an integer_conv that nothing else reads.
static bool open_draft(Value *value, Draft *d) {
    const Value *result = made_by(value, &reshape_primitive) ? value->node->inputs[0] : value;
    if (!made_by(result, &integer_conv_primitive) || !has_one_reader(value) || !has_one_reader(result) ||
        (result != value && (rank_of(result) != 2 || rank_of(value) == 0 || dim_of(value, -1) != dim_of(result, 1))))
        return false;
    *d = (Draft){result->node, value, *(const IntegerConvAttrs *)result->node->op.attrs};
    memcpy(d->inputs, d->node->inputs, d->node->op.input_count * sizeof(Value *));
    return true;
}

static Value *build_draft(Builder *b, const Draft *d) {
    const char *origin = b->origin;
    b->origin = d->node->origin;
    int count = d->inputs[INTEGER_RESIDUAL] ? INTEGER_INPUT_COUNT : INTEGER_RESIDUAL;
    Value *result = build_named(build_one(b, &integer_conv_primitive, &d->attrs, count, d->inputs), d->node->display);
    b->origin = origin;
    return build_reshape(b, result, dims_of(d->shown));
}

// Of two results that are to be added, the later takes the sum, so that neither waits for the other.
static bool open_later_draft(Value *const *values, Draft *d, int *which) {
    *which = view_root(values[1])->node->position > view_root(values[0])->node->position;
    return open_draft(values[*which], d);
}

// A value that is shaped like the result, as a vector over its columns; NULL if it varies in any other way.
static Value *column_vector(Builder *b, const Draft *d, Value *value) {
    return build_axis_vector(b, value, rank_of(d->node->outputs) == 2 ? rank_of(d->shown) - 1 : 1);
}

static bool has_activation(const Draft *d) {
    const Requantization *r = &d->attrs.ending;
    return r->activation != OP_COPY || r->low > -INFINITY || r->high < INFINITY;
}

static void scale_draft(Builder *b, Draft *d, ScalarOp op, Value *factors) {
    Value **scale = &d->inputs[INTEGER_SCALE], **bias = &d->inputs[INTEGER_BIAS];
    *scale = build_binary(b, op, *scale, factors);
    if (!is_number(*bias, 0))
        *bias = build_binary(b, op, *bias, factors);
}

static void shift_draft(Builder *b, Draft *d, Value *shifts) {
    Value **term = &d->inputs[d->attrs.ending.result == DT_I32 ? INTEGER_START : INTEGER_BIAS];
    *term = is_number(*term, 0) ? shifts : build_add(b, *term, shifts);
}

static void set_residual(Builder *b, Draft *d, Value *residual, double zero_point, double scale) {
    d->inputs[INTEGER_RESIDUAL] = build_reshape(b, residual, dims_of(d->node->outputs));
    d->attrs.ending.residual_zero = zero_point;
    d->attrs.ending.residual_scale = scale;
}

// ---- Making one

static Value *as_vector(Builder *b, Value *parameter) {
    return parameter ? build_reshape(b, parameter, DIMS(count_of(parameter))) : build_scalar(b, DT_F32, 1);
}

Value *scaled_sums(Builder *b, Value *sums, Value *scale, Value *bias) {
    Draft d;
    if (!open_draft(sums, &d))
        return NULL;
    d.attrs.ending.result = DT_F32;
    scale_draft(b, &d, OP_MUL, scale);
    if (bias)
        shift_draft(b, &d, bias);
    return build_draft(b, &d);
}

static Value *convolved(Builder *b, const Node *node, Value *weights, const ConvAttrs *conv) {
    Dequantized x, w;
    if (!match_dequantized(b, node->inputs[0], &x) || !match_dequantized(b, weights, &w) ||
        !varies_only_along(x.centred.zero_point, -1) || !varies_only_along(x.scale, -1) ||
        !varies_only_along(w.centred.zero_point, 0) || !varies_only_along(w.scale, 0))
        return NULL;
    bool is_real = dtype_of(node->outputs) == DT_F32;
    if (is_real && count_of(weights) / dim_of(weights, 0) > MOST_EXACT_TERMS)
        return NULL;
    Value *sums = build_named(build_integer_conv(b, x.centred, w.centred, conv),
                              node->op.primitive == &matmul_primitive ? "IntegerMatMul" : "IntegerConv");
    return is_real ? scaled_sums(b, sums, build_mul(b, as_vector(b, x.scale), as_vector(b, w.scale)), NULL) : sums;
}

// Whether every window's average has the same divisor.
static bool counts_all_taps(const PoolAttrs *pool, const Value *x) {
    const Window *w = &pool->window;
    bool padded = pool->kind == POOL_AVERAGE_PADDED;
    for (int axis = 0; axis < w->kernel.count; axis++) {
        int64_t last = (w->size.at[axis] - 1) * w->strides.at[axis] - w->pads_begin.at[axis] +
                       (w->kernel.at[axis] - 1) * w->dilations.at[axis];
        if ((!padded && w->pads_begin.at[axis] > 0) || last >= dim_of(x, 2 + axis) + padded * w->pads_end.at[axis])
            return false;
    }
    return padded || pool->kind == POOL_AVERAGE;
}

// An average is a depthwise convolution by ones.
static Value *averaged(Builder *b, const Node *node) {
    enum { MOST_TAPS = 81 };
    const PoolAttrs *pool = node->op.attrs;
    int64_t taps = dims_product(pool->window.kernel), channels = dim_of(node->outputs, 1);
    Uniform x;
    if (taps > MOST_TAPS || pool->window.kernel.count > 3 || !counts_all_taps(pool, node->inputs[0]) ||
        !match_uniform(b, node->inputs[0], &x))
        return NULL;
    Type ones = image_type(DT_I8, channels, 1, pool->window.kernel);
    Value *sums = build_integer_conv(b, (Centred){x.bytes, build_scalar(b, DT_U8, x.zero_point)},
                                     (Centred){build_filled(b, &ones, 1)}, &(ConvAttrs){pool->window, channels});
    return scaled_sums(b, build_named(sums, "IntegerAveragePool"), build_scalar(b, DT_F32, x.scale / (double)taps),
                       NULL);
}

Value *contraction_of_bytes(Builder *b, const Node *node) {
    const Primitive *primitive = node->op.primitive;
    if (primitive == &pool_primitive)
        return averaged(b, node);
    if (primitive == &conv_primitive && dtype_of(node->outputs) == DT_F32 && rank_of(node->outputs) <= 5)
        return convolved(b, node, node->inputs[1], node->op.attrs);
    if (primitive == &matmul_primitive && ((const MatmulAttrs *)node->op.attrs)->widen && rank_of(node->outputs) == 2)
        return convolved(b, node, build_transpose(b, node->inputs[1], DIMS(1, 0)), &(ConvAttrs){.groups = 1});
    return NULL;
}

// ---- Extending one

// Whether `value` is a ReLU, or a clamp between known numbers.
static bool match_clamp(const Value *value, double *low, double *high) {
    Value *const *in = value->node->inputs;
    *low = 0;
    *high = INFINITY;
    return is_map(value, OP_RELU) ||
           (is_map(value, OP_CLAMP) && uniform_number(in[1], low) && uniform_number(in[2], high) && *low <= *high);
}

static bool take_arithmetic(Builder *b, Draft *d, ScalarOp op, Value *other) {
    bool is_real = d->attrs.ending.result == DT_F32, has_residual = d->inputs[INTEGER_RESIDUAL];
    Value *vector = column_vector(b, d, other);
    if (vector && (op == OP_ADD || op == OP_SUB))
        shift_draft(b, d, op == OP_ADD ? vector : build_unary(b, OP_NEG, vector));
    else if (vector && is_real && !has_residual)
        scale_draft(b, d, op, vector);
    else if (op == OP_ADD && is_real && !has_residual && other == unbroadcast(other))
        set_residual(b, d, other, 0, 1);
    else
        return false;
    return true;
}

static bool take_map(Builder *b, const Node *node, Draft *d, int which) {
    const MapAttrs *map = node->op.attrs;
    Requantization *r = &d->attrs.ending;
    if (map->op == OP_ADD || map->op == OP_SUB || map->op == OP_MUL || map->op == OP_DIV)
        return take_arithmetic(b, d, map->op, node->inputs[!which]);
    if (r->result == DT_I32) {
        r->result = DT_F32;
        return map->op == OP_CAST && map->to == DT_F32;
    }
    if (!requantization_applies(map->op))
        return match_clamp(node->outputs, &r->low, &r->high);
    r->activation = map->op;
    return true;
}

Value *absorbed_by_integer_conv(Builder *b, const Node *node) {
    Draft d;
    int which = 0;
    bool is_bias = node->op.primitive == &add_bias_primitive;
    bool commutes = is_map(node->outputs, OP_ADD) || is_map(node->outputs, OP_MUL);
    if (!is_bias && node->op.primitive != &map_primitive)
        return NULL;
    if (!(commutes && open_later_draft(node->inputs, &d, &which)) &&
        !open_draft(node->inputs[which = commutes && !which], &d))
        return NULL;
    if (d.attrs.ending.result == DT_U8 || has_activation(&d) || (is_bias && d.shown != d.node->outputs))
        return NULL;
    if (is_bias)
        shift_draft(b, &d, node->inputs[1]);
    return is_bias || take_map(b, node, &d, which) ? build_draft(b, &d) : NULL;
}

// ---- Quantising its result

static double in_steps(const Quantizer *q, double real) {
    return q->op == OP_DIV ? real / q->step : real * q->step;
}

static void end_in_bytes(Draft *d, const Quantizer *q, double low, double high) {
    Requantization *r = &d->attrs.ending;
    r->result = DT_U8;
    r->zero_point = (int64_t)q->zero_point;
    r->low = in_steps(q, low);
    r->high = in_steps(q, high);
}

// The sum of two dequantised values, of which one has just been quantised by an integer_conv.
static Value *requantized_sum(Builder *b, Value *real, const Quantizer *q) {
    double low, high;
    bool clamps = match_clamp(real, &low, &high);
    const Value *sum = clamps ? real->node->inputs[0] : real;
    Uniform terms[2];
    Draft d;
    int own;
    if (!is_map(sum, OP_ADD) || !has_one_reader(sum) || !has_one_reader(real) ||
        !match_uniform(b, sum->node->inputs[0], &terms[0]) || !match_uniform(b, sum->node->inputs[1], &terms[1]) ||
        !open_later_draft((Value *[]){terms[0].bytes, terms[1].bytes}, &d, &own) || !terms[own].exclusive)
        return NULL;
    Requantization *r = &d.attrs.ending;
    double zero_point = (double)r->zero_point;
    if (d.inputs[INTEGER_RESIDUAL] || r->activation != OP_COPY || zero_point != terms[own].zero_point)
        return NULL;
    r->rounds_first = true;
    r->first_low = CLAMP(nearbyint((float)r->low), -zero_point, UINT8_MAX - zero_point);
    r->first_high = CLAMP(nearbyint((float)r->high), -zero_point, UINT8_MAX - zero_point);
    r->first_scale = in_steps(q, terms[own].scale);
    set_residual(b, &d, terms[!own].bytes, terms[!own].zero_point, in_steps(q, terms[!own].scale));
    end_in_bytes(&d, q, clamps ? low : -INFINITY, clamps ? high : INFINITY);
    return build_draft(b, &d);
}

Value *requantized_by_integer_conv(Builder *b, Value *real, const Quantizer *q) {
    Draft d;
    if (!open_draft(real, &d))
        return requantized_sum(b, real, q);
    Requantization *r = &d.attrs.ending;
    if (d.inputs[INTEGER_RESIDUAL] || r->activation != OP_COPY)
        r->last_scale = in_steps(q, 1);
    else
        scale_draft(b, &d, q->op, build_scalar(b, DT_F32, q->step));
    Uniform added;
    if (d.inputs[INTEGER_RESIDUAL] && match_uniform(b, d.inputs[INTEGER_RESIDUAL], &added))
        set_residual(b, &d, added.bytes, added.zero_point, added.scale);
    end_in_bytes(&d, q, r->low, r->high);
    return build_draft(b, &d);
}
