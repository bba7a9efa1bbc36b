// Softmax and the normalisations. Those that work on rows become the `softmax` and `normalize` primitives; the rest
// are formulas, computed in at least 32 bits.
#include "frontend/ops/shared.h"

#include "frontend/ops/common.h"

#include <inttypes.h>

static const double DEFAULT_EPSILON = 1e-5F;

static Dims axes_from(int axis, int rank) {
    return dims_range(dims_iota(rank), axis, rank);
}

// x * scale + bias, where either may be NULL.
static Value *scaled_and_shifted(Builder *b, Value *x, Value *scale, Value *bias) {
    if (scale)
        x = build_mul(b, x, build_cast(b, scale, dtype_of(x)));
    return bias ? build_add(b, x, build_cast(b, bias, dtype_of(x))) : x;
}

Moments moments_over(Builder *b, Value *x, Dims axes) {
    x = build_widened(b, x);
    Value *mean = build_mean(b, x, axes), *centred = build_sub(b, x, mean);
    return (Moments){mean, build_mean(b, build_mul(b, centred, centred), axes)};
}

Value *inverse_deviation(Builder *b, Value *variance, double epsilon) {
    Value *deviation = build_unary(b, OP_SQRT, build_binary_number(b, OP_ADD, variance, epsilon));
    return build_div(b, build_number(b, variance, 1), deviation);
}

// A scale or a bias as one value for each element of a row; NULL if it is absent, or differs between rows.
static Value *row_parameter(Builder *b, const Value *x, Value *parameter, int axis, const char *what) {
    if (!parameter)
        return NULL;
    broadcast_named(b, parameter, dims_of(x), what);
    Dims row = dims_range(dims_of(x), axis, rank_of(x));
    while (rank_of(parameter) > row.count && dim_of(parameter, 0) == 1)
        parameter = build_squeeze(b, parameter, 0);
    if (rank_of(parameter) > row.count)
        return NULL;
    return build_reshape(b, build_broadcast(b, build_cast(b, parameter, dtype_of(x)), row), DIMS(dims_product(row)));
}

Value *layer_normalized(Builder *b, Value *x, Value *scale, Value *bias, int axis, double epsilon, bool rms) {
    Dims dims = dims_of(x);
    Value *row_scale = row_parameter(b, x, scale, axis, "the scale");
    Value *row_bias = row_parameter(b, x, bias, axis, "the bias");
    if (scale && !row_scale)
        row_bias = NULL; // it has to wait for the scale
    Dims rows = dims_append(b, dims_range(dims, 0, axis), dims_product(dims_range(dims, axis, dims.count)));
    Value *y = build_normalize(b, build_reshape(b, x, rows), row_scale, row_bias, epsilon, rms);
    return scaled_and_shifted(b, build_reshape(b, y, dims), row_scale ? NULL : scale, row_bias ? NULL : bias);
}

static double read_epsilon(OnnxCall *c) {
    return attr_float(c, "epsilon", DEFAULT_EPSILON);
}

static void import_layer_norm(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    int axis = attr_axis(c, "axis", -1, rank_of(x));
    c->out[0] = layer_normalized(b, x, c->in[1], c->in[2], axis, read_epsilon(c), false);
    if (output_wanted(c, 1) || output_wanted(c, 2)) {
        DType stash = attr_dtype(c, "stash_type", DT_F32);
        Moments moments = moments_over(b, x, axes_from(axis, rank_of(x)));
        c->out[1] = build_cast(b, moments.mean, stash);
        c->out[2] = build_cast(b, inverse_deviation(b, moments.variance, read_epsilon(c)), stash);
    }
}

static void import_rms_norm(OnnxCall *c) {
    Value *x = c->in[0], *scale = c->in[1];
    int axis = attr_axis(c, "axis", -1, rank_of(x));
    if (dtype_of(x) != dtype_of(scale))
        x = build_widened(c->b, x);
    c->out[0] = build_cast(c->b, layer_normalized(c->b, x, scale, NULL, axis, read_epsilon(c), true), dtype_of(scale));
}

// Input `input`, which must have `count` elements, shaped to broadcast along axis 1 of a tensor of `rank` axes.
static Value *channel_parameter(OnnxCall *c, int input, const char *name, int64_t count, int rank) {
    Value *parameter = c->in[input];
    onnx_require(c, count_of(parameter) == count, "%s is %s, but must have %" PRId64 " elements", name,
                 type_text(&parameter->type).text, count);
    return along_axis(c->b, parameter, 1, rank);
}

// Normalises each group of channels in each example. The scale and the bias have `parameters` elements.
static Value *group_normalized(OnnxCall *c, int64_t groups, int64_t parameters) {
    Builder *b = c->b;
    Value *x = build_widened(b, c->in[0]);
    int64_t batch = dim_of(x, 0), plane = dims_product(dims_range(dims_of(x), 2, rank_of(x)));
    int64_t channels_each = dim_of(x, 1) / MAX(groups, 1);
    Value *rows = build_reshape(b, x, DIMS(batch, groups, channels_each * plane));
    Value *y = build_normalize(b, rows, NULL, NULL, read_epsilon(c), false);
    if (parameters != groups || channels_each == 1)
        y = build_reshape(b, y, dims_of(x));
    Value *scale = channel_parameter(c, 1, "the scale", parameters, rank_of(y));
    Value *bias = channel_parameter(c, 2, "the bias", parameters, rank_of(y));
    return build_cast(b, build_reshape(b, scaled_and_shifted(b, y, scale, bias), dims_of(x)), dtype_of(c->in[0]));
}

static void import_instance_norm(OnnxCall *c) {
    int64_t channels = dim_of(c->in[0], 1);
    c->out[0] = group_normalized(c, channels, channels);
}

static void import_group_norm(OnnxCall *c) {
    attr_require(c, "num_groups");
    int64_t channels = dim_of(c->in[0], 1), groups = attr_int_within(c, "num_groups", 1, 1, MAX_ELEMENTS);
    onnx_require(c, channels % groups == 0, "num_groups is %" PRId64 ", which does not divide the %" PRId64 " channels",
                 groups, channels);
    // Opset 18 has a scale for each group, though its exporters often gave one for each channel, as opset 21 does.
    bool by_group = c->opset < 21 && count_of(c->in[1]) != channels;
    c->out[0] = group_normalized(c, groups, by_group ? groups : channels);
}

static bool batch_norm_trains(OnnxCall *c) {
    if (c->opset >= 14)
        return attr_int(c, "training_mode", 0);
    if (c->opset < 7 && attr_int(c, "is_test", 0))
        return false;
    // Otherwise the outputs tell: only training gives statistics.
    return output_wanted(c, 1) || output_wanted(c, 2) || output_wanted(c, 3) || output_wanted(c, 4);
}

static Value *batch_parameter(OnnxCall *c, int input, const char *name, Dims dims, DType dtype) {
    Value *parameter = c->in[input];
    onnx_require(c, count_of(parameter) == dims_product(dims), "%s is %s, but must have %" PRId64 " elements", name,
                 type_text(&parameter->type).text, dims_product(dims));
    return build_reshape(c->b, build_cast(c->b, parameter, dtype), dims);
}

// Sets the running statistic that goes with input `input`, and the batch's own, which old versions give too.
static void output_statistic(OnnxCall *c, int input, Value *running, Value *batch) {
    Builder *b = c->b;
    const Value *like = c->in[input];
    double momentum = attr_float(c, "momentum", 0.9F);
    running = build_add(b, build_binary_number(b, OP_MUL, running, momentum),
                        build_binary_number(b, OP_MUL, batch, 1 - momentum));
    c->out[input - 2] = build_reshape(b, build_cast(b, running, dtype_of(like)), dims_of(like));
    c->out[input] = build_reshape(b, build_cast(b, batch, dtype_of(like)), dims_of(like));
}

static void import_batch_norm(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = build_widened(b, c->in[0]);
    bool spatial = c->opset >= 9 || attr_int(c, "spatial", 1);
    Dims axes = NO_DIMS, dims = dims_of(x);
    for (int axis = 0; axis < rank_of(x); axis++)
        if (axis == 0 || (spatial && axis > 1)) {
            axes = dims_append(b, axes, axis);
            dims.at[axis] = 1;
        }
    Value *scale = batch_parameter(c, 1, "the scale", dims, dtype_of(x));
    Value *bias = batch_parameter(c, 2, "the bias", dims, dtype_of(x));
    Moments moments = {batch_parameter(c, 3, "the mean", dims, dtype_of(x)), NULL};
    moments.variance = batch_parameter(c, 4, "the variance", dims, dtype_of(x));
    bool trains = batch_norm_trains(c);
    if (trains) {
        Moments batch = moments_over(b, x, axes);
        output_statistic(c, 3, moments.mean, batch.mean);
        output_statistic(c, 4, moments.variance, batch.variance);
        moments = batch;
    }
    scale = build_mul(b, scale, inverse_deviation(b, moments.variance, read_epsilon(c)));
    // Stored statistics fold into one scale and one shift, which a Conv in front can absorb.
    Value *y = trains ? scaled_and_shifted(b, build_sub(b, x, moments.mean), scale, bias)
                      : scaled_and_shifted(b, x, scale, build_sub(b, bias, build_mul(b, moments.mean, scale)));
    c->out[0] = build_cast(b, y, dtype_of(c->in[0]));
}

static void import_mean_variance_norm(OnnxCall *c) {
    static const int64_t all_but_channels[] = {0, 2, 3};
    Builder *b = c->b;
    Value *x = build_widened(b, c->in[0]);
    IntList axes = attr_given(c, "axes") ? attr_ints(c, "axes") : (IntList){3, all_but_channels};
    bool takes_all = !axes.count || attr_int(c, "across_channels", 0);
    Moments moments = moments_over(b, x, takes_all ? dims_iota(rank_of(x)) : distinct_axes(b, axes, rank_of(x)));
    Value *y = build_sub(b, x, moments.mean);
    if (attr_int(c, "normalize_variance", 1))
        y = build_div(b, y, build_binary_number(b, OP_ADD, build_unary(b, OP_SQRT, moments.variance), 1e-9));
    c->out[0] = build_cast(b, y, dtype_of(c->in[0]));
}

// A vector of zeros stays zeros.
static void import_lp_norm(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = build_widened(b, c->in[0]);
    Dims axes = DIMS(attr_axis(c, "axis", -1, rank_of(x)));
    bool squares = attr_int_within(c, "p", 2, 1, 2) == 2;
    Value *sum = build_reduce(b, OP_ADD, squares ? build_mul(b, x, x) : build_unary(b, OP_ABS, x), axes);
    sum = build_select(b, build_binary_number(b, OP_EQUAL, sum, 0), build_number(b, sum, 1), sum);
    c->out[0] = build_cast(b, build_div(b, x, squares ? build_unary(b, OP_SQRT, sum) : sum), dtype_of(c->in[0]));
}

// The sum over neighbouring channels is a pool, with the channels seen as a spatial axis.
static void import_lrn(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = build_widened(b, c->in[0]);
    attr_require(c, "size");
    int64_t size = attr_int_within(c, "size", 1, 1, INT32_MAX), channels = dim_of(x, 1);
    int64_t before = MIN((size - 1) / 2, channels), after = MIN(size / 2, channels);
    int64_t plane = dims_product(dims_range(dims_of(x), 2, rank_of(x)));
    PoolAttrs attrs = {POOL_SUM,
                       {.kernel = DIMS(before + 1 + after, 1),
                        .strides = DIMS(1, 1),
                        .dilations = DIMS(1, 1),
                        .pads_begin = DIMS(before, 0),
                        .pads_end = DIMS(after, 0),
                        .size = DIMS(channels, plane)}};
    Value *squares = build_reshape(b, build_mul(b, x, x), DIMS(dim_of(x, 0), 1, channels, plane));
    Value *sums = build_reshape(b, BUILD(b, &pool_primitive, &attrs, squares), dims_of(x));
    Value *base = build_binary_number(b, OP_MUL, sums, attr_float(c, "alpha", 1e-4F) / (double)size);
    base = build_binary_number(b, OP_ADD, base, attr_float(c, "bias", 1));
    Value *y = build_mul(b, x, build_binary_number(b, OP_POW, base, -attr_float(c, "beta", 0.75)));
    c->out[0] = build_cast(b, y, dtype_of(c->in[0]));
}

// Before opset 13 a row is all the axes from `axis` on.
static void import_softmax(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    bool log = c->op->variant;
    int axis = attr_axis(c, "axis", c->opset < 13 ? 1 : -1, rank_of(x));
    if (c->opset >= 13 || axis == rank_of(x) - 1)
        c->out[0] = build_softmax(b, x, axis, log);
    else
        c->out[0] = build_reshape(b, build_softmax(b, flattened(b, x, axis), 1, log), dims_of(x));
}

ONNX_OPS({"Softmax", 1, ONNX_LATEST, "input:f1+", import_softmax, false},
         {"LogSoftmax", 1, ONNX_LATEST, "input:f1+", import_softmax, true},
         {"BatchNormalization", 1, ONNX_LATEST, "X:f1+ scale:f~ bias:f~ mean:f= var:f=", import_batch_norm},
         {"InstanceNormalization", 1, ONNX_LATEST, "input:F2+ scale:F1~ bias:F1~", import_instance_norm},
         {"GroupNormalization", 18, ONNX_LATEST, "X:F2+ scale:F1~ bias:F1~", import_group_norm},
         // Exporters wrote it into the default domain, with this meaning, before opset 17 defined it.
         {"LayerNormalization", 1, ONNX_LATEST, "X:f1+ scale:f bias:f?", import_layer_norm},
         {"RMSNormalization", 23, ONNX_LATEST, "X:f1+ scale:f", import_rms_norm},
         {"MeanVarianceNormalization", 1, ONNX_LATEST, "X:f", import_mean_variance_norm},
         {"LpNormalization", 1, ONNX_LATEST, "input:f1+", import_lp_norm}, {"LRN", 1, ONNX_LATEST, "X:f2+", import_lrn})
