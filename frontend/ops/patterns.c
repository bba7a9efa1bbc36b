// Ops whose results follow from positions: fills, ranges, diagonals and one-hot rows. They are built from counters
// and broadcasts, so nothing of the result's size is stored in the program.
#include "frontend/ops/common.h"

#include <math.h>

static void import_constant_of_shape(OnnxCall *c) {
    Value *value = attr_tensor(c, "value");
    Value *fill = value ? as_scalar(c->b, value, "the value") : build_scalar(c->b, DT_F32, 0);
    c->out[0] = build_broadcast(c->b, fill, input_dims(c, 0, NO_DIMS));
}

// Integers are counted exactly, even where limit - start overflows.
static double integer_range_length(OnnxCall *c) {
    int64_t start = input_int(c, 0, 0), limit = input_int(c, 1, 0), delta = input_int(c, 2, 0);
    if (delta > 0 ? limit <= start : limit >= start)
        return 0;
    uint64_t distance = (uint64_t)MAX(start, limit) - (uint64_t)MIN(start, limit);
    uint64_t length = (distance - 1) / (delta > 0 ? (uint64_t)delta : -(uint64_t)delta) + 1;
    return (double)length;
}

// In float64, as in NumPy and ONNX Runtime: a float32 quotient may round up past a whole number.
static double real_range_length(OnnxCall *c) {
    double length = ceil((input_float(c, 1, 0) - input_float(c, 0, 0)) / input_float(c, 2, 0));
    onnx_require(c, !isnan(length), "start, limit and delta do not give a length");
    return MAX(length, 0);
}

static void import_range(OnnxCall *c) {
    Builder *b = c->b;
    DType dtype = dtype_of(c->in[0]);
    onnx_require(c, input_float(c, 2, 0) != 0, "delta must not be 0");
    double length = dtype_is_float(dtype) ? real_range_length(c) : integer_range_length(c);
    onnx_require(c, length <= (double)MAX_ELEMENTS, "a range of %g elements is too large", length);
    Value *start = build_widened(b, as_scalar(b, c->in[0], "start")),
          *delta = build_widened(b, as_scalar(b, c->in[2], "delta"));
    Value *steps = build_iota(b, dtype_of(start), DIMS((int64_t)length), 0);
    c->out[0] = build_cast(b, build_add(b, start, build_mul(b, steps, delta)), dtype);
}

static void import_eye_like(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *diagonal = build_exact_scalar(b, DT_I64, (Scalar){.i = attr_int(c, "k", 0)});
    Value *ones = build_binary(b, OP_EQUAL, diagonal_numbers(b, dim_of(x, 0), dim_of(x, 1)), diagonal);
    c->out[0] = build_cast(b, ones, attr_dtype(c, "dtype", dtype_of(x)));
}

static void import_trilu(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    int64_t rows = dim_of(x, -2), columns = dim_of(x, -1);
    Value *edge = c->in[1] ? build_cast(b, as_scalar(b, c->in[1], "k"), DT_I64) : build_scalar(b, DT_I64, 0);
    edge = build_clamp(b, edge, build_scalar(b, DT_I64, (double)-rows), build_scalar(b, DT_I64, (double)columns));
    // Two lines of numbers are compared, so no square of them is ever stored.
    Value *limit = build_add(b, build_iota(b, DT_I64, DIMS(rows, 1), 0), edge);
    Value *column = build_iota(b, DT_I64, DIMS(columns), 0);
    Value *kept = attr_int(c, "upper", 1) ? build_binary(b, OP_LESS_EQUAL, limit, column)
                                          : build_binary(b, OP_LESS_EQUAL, column, limit);
    c->out[0] = build_select(b, kept, x, build_number(b, x, 0));
}

// An index that is out of range gives a row with nothing on. Before opset 11 so does a negative one.
static void import_one_hot(OnnxCall *c) {
    Builder *b = c->b;
    Value *indices = build_cast(b, c->in[0], DT_I64), *values = c->in[2];
    int axis = attr_axis(c, "axis", -1, rank_of(indices) + 1);
    double depth = trunc(input_float(c, 1, 0));
    onnx_require(c, depth >= 0 && depth <= (double)MAX_ELEMENTS, "depth is %g, which is negative or too large", depth);
    onnx_require(c, count_of(values) == 2, "values is %s, but must hold an off and an on value",
                 type_text(&values->type).text);
    if (c->opset >= 11)
        indices = build_select(b, build_binary_number(b, OP_LESS, indices, 0),
                               build_binary_number(b, OP_ADD, indices, depth), indices);
    Value *classes = build_iota(b, DT_I64, dims_insert(b, dims_of(indices), axis, (int64_t)depth), axis);
    Value *hot = build_binary(b, OP_EQUAL, build_unsqueeze(b, indices, axis), classes);
    c->out[0] = build_select(b, hot, build_slice_axis(b, values, 0, 1, 2), build_slice_axis(b, values, 0, 0, 1));
}

ONNX_OPS({"ConstantOfShape", 9, ONNX_LATEST, "shape:i1-!", import_constant_of_shape, 0, ONNX_NO_GRADIENT},
         {"Range", 11, ONNX_LATEST, "start:N! limit:N! delta:N!", import_range, 0, ONNX_NO_GRADIENT},
         {"EyeLike", 9, ONNX_LATEST, "input:a2", import_eye_like, 0, ONNX_NO_GRADIENT},
         {"Trilu", 14, ONNX_LATEST, "input:a2+ k:i?", import_trilu},
         {"OneHot", 9, ONNX_LATEST, "indices:n= depth:n! values:a1=", import_one_hot})
