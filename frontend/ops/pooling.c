// The pools. They are the `pool` primitive, except that a sum over whole images is a reduction.
#include "frontend/ops/common.h"
#include "frontend/ops/shared.h"

static Window pool_window(OnnxCall *c) {
    attr_require(c, "kernel_shape");
    return read_window(c, spatial_dims(c->in[0]), attr_dims(c, "kernel_shape", NO_DIMS));
}

static Value *pooled(Builder *b, PoolKind kind, const Window *window, Value *x) {
    PoolAttrs attrs = {kind, *window};
    return BUILD(b, &pool_primitive, &attrs, x);
}

// The flat position in `x` of each window's maximum: where the window starts, plus its tap's offset from a table.
// Column-major order applies within an image only.
static Value *maximum_indices(Builder *b, const Window *window, Value *x, bool column_major) {
    Value *taps = build_cast(b, pooled(b, POOL_ARGMAX, window, x), DT_I64);
    Dims image = spatial_dims(x), dims = dims_of(taps);
    Value *planes = build_iota(b, DT_I64, DIMS(dims.at[0] * dims.at[1]), 0), *starts = NULL, *offsets = NULL;
    planes = build_reshape(b, times(b, planes, (double)dims_product(image)),
                           image_dims(b, dims.at[0], dims.at[1], dims_filled(image.count, 1)));
    for (int axis = 0; axis < image.count; axis++) {
        double pitch =
            (double)dims_product(column_major ? dims_range(image, 0, axis) : dims_range(image, axis + 1, image.count));
        Value *start = times(b, build_iota(b, DT_I64, window->size, axis), (double)window->strides.at[axis]);
        Value *offset = times(b, build_iota(b, DT_I64, window->kernel, axis), (double)window->dilations.at[axis]);
        starts = joined(b, OP_ADD, starts, times(b, plus(b, start, -(double)window->pads_begin.at[axis]), pitch));
        offsets = joined(b, OP_ADD, offsets, times(b, offset, pitch));
    }
    offsets = build_take(b, build_reshape(b, offsets, DIMS(count_of(offsets))), taps, 0);
    return build_add(b, build_add(b, offsets, starts), planes);
}

static void import_max_pool(OnnxCall *c) {
    Window window = pool_window(c);
    // The vector codelets take floats, which hold 8-bit integers exactly. A window that lies wholly in the padding
    // gives minus infinity, which the way back saturates.
    Value *x = c->in[0];
    bool through_floats = dtype_of(x) == DT_I8 || dtype_of(x) == DT_U8;
    Value *numbers = through_floats ? build_cast(c->b, x, DT_F32) : x;
    Value *y = build_named(pooled(c->b, POOL_MAX, &window, numbers), "MaxPool");
    c->out[0] = through_floats ? build_convert(c->b, OP_CAST_SATURATE, y, dtype_of(x)) : y;
    if (output_wanted(c, 1)) {
        bool column_major = attr_int_within(c, "storage_order", 0, 0, 1);
        c->out[1] = build_named(maximum_indices(c->b, &window, numbers, column_major), "MaxPoolIndices");
    }
}

static void import_average_pool(OnnxCall *c) {
    Window window = pool_window(c);
    PoolKind kind = attr_int(c, "count_include_pad", 0) ? POOL_AVERAGE_PADDED : POOL_AVERAGE;
    c->out[0] = build_named(pooled(c->b, kind, &window, c->in[0]), "AveragePool");
}

// Built directly, so that the node is there to be named even where an image has one pixel.
static Value *image_sums(Builder *b, Value *x) {
    ReduceAttrs attrs = {OP_ADD, dims_range(dims_iota(rank_of(x)), 2, rank_of(x))};
    return BUILD(b, &reduce_primitive, &attrs, x);
}

// One window over the whole image. A reduction would share the gradient among equal maxima; a pool picks the first.
static void import_global_max_pool(OnnxCall *c) {
    Value *x = c->in[0];
    Dims image = spatial_dims(x), ones = dims_filled(image.count, 1), zeros = dims_filled(image.count, 0);
    onnx_require(c, dims_product(image) > 0, "the images of %s are empty", type_text(&x->type).text);
    Window window = {image, ones, ones, zeros, zeros, ones};
    c->out[0] = build_named(pooled(c->b, POOL_MAX, &window, x), "GlobalMaxPool");
}

static void import_global_average_pool(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *sum = build_named(image_sums(b, build_widened(b, x)), "GlobalAveragePool");
    c->out[0] = build_cast(b, build_binary_number(b, OP_DIV, sum, (double)dims_product(spatial_dims(x))), dtype_of(x));
}

static Value *power(Builder *b, Value *x, double exponent) {
    if (exponent == 0.5)
        return build_unary(b, OP_SQRT, x);
    if (exponent == 2)
        return build_mul(b, x, x);
    return exponent == 1 ? x : build_binary_number(b, OP_POW, x, exponent);
}

static void import_lp_pool(OnnxCall *c) {
    Builder *b = c->b;
    bool global = c->op->variant;
    double p = c->opset < 2 ? attr_float(c, "p", 2) : (double)attr_int(c, "p", 2);
    onnx_require(c, p > 0, "p is %g, but must be positive", p);
    Value *sums = power(b, build_unary(b, OP_ABS, build_widened(b, c->in[0])), p);
    if (global) {
        sums = image_sums(b, sums);
    } else {
        Window window = pool_window(c);
        sums = pooled(b, POOL_SUM, &window, sums);
    }
    c->out[0] = build_cast(b, power(b, sums, 1 / p), dtype_of(c->in[0]));
}

// Zeros of shape `dims`, with the values of `x` at their flat `indices`.
static Value *placed(Builder *b, Value *x, Value *indices, Dims dims) {
    Type type = checked_type(b, dtype_of(x), dims);
    Value *zeros = build_broadcast(b, build_number(b, x, 0), DIMS(type_count(&type)));
    indices = checked_positions(b, build_reshape(b, indices, DIMS(count_of(x))), type_count(&type));
    return build_reshape(b, build_put_along(b, zeros, indices, build_reshape(b, x, DIMS(count_of(x))), 0, OP_COPY),
                         dims);
}

// A MaxPool's indices count within its input, and output_shape is there to say what that input's shape was.
static void import_max_unpool(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *indices = c->in[1];
    onnx_require(c, type_same_shape(&x->type, &indices->type), "the values are %s, but the indices are %s",
                 dims_text(dims_of(x)).text, dims_text(dims_of(indices)).text);
    attr_require(c, "kernel_shape");
    Window window = read_transposed_window(c, spatial_dims(x), attr_dims(c, "kernel_shape", NO_DIMS));
    Dims implied = image_dims(b, dim_of(x, 0), dim_of(x, 1), window.size), dims = input_dims(c, 2, implied);
    onnx_require(c, dims.count == implied.count, "output_shape has %d entries, but the input has %d axes", dims.count,
                 implied.count);
    c->out[0] = placed(b, x, indices, dims);
}

ONNX_OPS({"MaxPool", 1, ONNX_LATEST, "X:n3+", import_max_pool},
         {"AveragePool", 1, ONNX_LATEST, "X:f3+", import_average_pool},
         {"GlobalMaxPool", 1, ONNX_LATEST, "X:f3+", import_global_max_pool},
         {"GlobalAveragePool", 1, ONNX_LATEST, "X:f3+", import_global_average_pool},
         {"LpPool", 1, ONNX_LATEST, "X:f3+", import_lp_pool, false},
         {"GlobalLpPool", 1, ONNX_LATEST, "X:f3+", import_lp_pool, true},
         {"MaxUnpool", 9, ONNX_LATEST, "X:f3+ I:i3+ output_shape:i1!?", import_max_unpool})
