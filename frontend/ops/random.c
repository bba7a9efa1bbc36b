// Random ops and Dropout. There is no generator state: an element's bits are a hash of the node's key and the
// element's number, so they are ordinary maps, and the same on any device and any number of tiles.
#include "frontend/ops/common.h"
#include "frontend/ops/shared.h"

#include <float.h>

static Value *with_bits(Builder *b, ScalarOp op, Value *x, uint64_t bits) {
    return build_binary(b, op, x, build_exact_scalar(b, DT_U64, (Scalar){.u = bits}));
}

static Value *folded_down(Builder *b, Value *x, int shift) {
    return build_binary(b, OP_XOR, x, with_bits(b, OP_SHIFT_RIGHT, x, shift));
}

// The output function of SplitMix64.
static Value *mixed(Builder *b, Value *x) {
    x = with_bits(b, OP_MUL, folded_down(b, x, 30), 0xBF58476D1CE4E5B9U);
    x = with_bits(b, OP_MUL, folded_down(b, x, 27), 0x94D049BB133111EBU);
    return folded_down(b, x, 31);
}

// Each axis's share of the counter is added in turn, so that no constant as large as the result is folded.
static Value *random_bits(OnnxCall *c, Dims dims) {
    Builder *b = c->b;
    checked_type(b, DT_U64, dims);
    Value *counter = mixed(b, onnx_random_key(c));
    uint64_t step = 0x9E3779B97F4A7C15U;
    for (int axis = dims.count - 1; axis >= 0; axis--) {
        Value *numbers = with_bits(b, OP_MUL, build_iota(b, DT_U64, DIMS(dims.at[axis]), 0), step);
        counter = build_add(b, counter, along_axis(b, numbers, axis, dims.count));
        step *= (uint64_t)dims.at[axis];
    }
    return mixed(b, counter);
}

// In [0, 1), from as many of the top bits as the type holds exactly. The type is f64 for f64, and otherwise f32.
static Value *unit_uniform(Builder *b, Value *bits, DType like) {
    int digits = like == DT_F64 ? DBL_MANT_DIG : FLT_MANT_DIG;
    Value *whole = build_cast(b, with_bits(b, OP_SHIFT_RIGHT, bits, 64 - digits), like == DT_F64 ? DT_F64 : DT_F32);
    return times(b, whole, ldexp(1, -digits));
}

Value *random_fractions(OnnxCall *c, Dims dims, DType like) {
    return unit_uniform(c->b, random_bits(c, dims), like);
}

// The type of the result: the input's for the ops that have one, and otherwise the attributes'.
static Type drawn_type(OnnxCall *c) {
    Value *like = c->in[0];
    if (!like)
        attr_require(c, "shape");
    DType dtype = attr_dtype(c, "dtype", like ? dtype_of(like) : DT_F32);
    onnx_require(c, dtype_is_float(dtype), "the result must be floating, but would be %s", dtype_name(dtype));
    return type_make(dtype, like ? dims_of(like) : attr_dims(c, "shape", NO_DIMS));
}

static void import_uniform(OnnxCall *c) {
    Builder *b = c->b;
    Type type = drawn_type(c);
    double low = attr_float(c, "low", 0), high = attr_float(c, "high", 1);
    Value *unit = random_fractions(c, type_dims(&type), type.dtype);
    c->out[0] = build_cast(b, plus(b, times(b, unit, high - low), low), type.dtype);
}

// The Box-Muller transform: sqrt(-2 log(1 - u)) cos(2 pi v).
static void import_normal(OnnxCall *c) {
    Builder *b = c->b;
    Type type = drawn_type(c);
    Value *bits = random_bits(c, type_dims(&type));
    Value *logarithm = build_unary(b, OP_LOG1P, build_unary(b, OP_NEG, unit_uniform(b, bits, type.dtype)));
    Value *radius = build_unary(b, OP_SQRT, times(b, logarithm, -2));
    Value *angle = times(b, unit_uniform(b, mixed(b, bits), type.dtype), 2 * G_PI);
    Value *y = times(b, build_mul(b, radius, build_unary(b, OP_COS, angle)), attr_float(c, "scale", 1));
    c->out[0] = build_cast(b, plus(b, y, attr_float(c, "mean", 0)), type.dtype);
}

static void import_bernoulli(OnnxCall *c) {
    Builder *b = c->b;
    Value *chance = build_widened(b, c->in[0]);
    Value *hit = below(b, random_fractions(c, dims_of(chance), dtype_of(chance)), chance);
    c->out[0] = build_cast(b, hit, attr_dtype(c, "dtype", dtype_of(c->in[0])));
}

// A sample's class is the number of classes whose cumulative probability it has reached.
static void import_multinomial(OnnxCall *c) {
    Builder *b = c->b;
    Value *logits = build_widened(b, c->in[0]);
    int64_t classes = dim_of(logits, 1), samples = attr_int_within(c, "sample_size", 1, 0, INT32_MAX);
    DType dtype = attr_dtype(c, "dtype", DT_I32);
    onnx_require(c, dtype == DT_I32 || dtype == DT_I64, "dtype must be i32 or i64, but is %s", dtype_name(dtype));
    onnx_require(c, classes > 0, "there are no classes to draw from");
    Value *cumulative = build_unsqueeze(b, build_scan(b, OP_ADD, build_softmax(b, logits, 1, false), 1), 1);
    Value *draws = random_fractions(c, DIMS(dim_of(logits, 0), samples, 1), dtype_of(logits));
    draws = build_mul(b, draws, build_slice_axis(b, cumulative, 2, classes - 1, classes));
    Value *reached = at_most(b, build_slice_axis(b, cumulative, 2, 0, classes - 1), draws);
    c->out[0] = build_squeeze(b, build_reduce(b, OP_ADD, build_cast(b, reached, dtype), DIMS(2)), 2);
}

// The share of elements to drop, which is zero outside training; NULL where that is known to be so.
static Value *dropout_ratio(OnnxCall *c, DType dtype) {
    Builder *b = c->b;
    if (c->opset < 12) {
        bool trains = c->opset < 7 && !attr_int(c, "is_test", 0);
        return trains ? build_scalar(b, dtype, attr_float(c, "ratio", 0.5)) : NULL;
    }
    if (!c->in[2] || (c->in[2]->is_constant && !input_int(c, 2, 0)))
        return NULL;
    Value *ratio = c->in[1] ? build_cast(b, as_scalar(b, c->in[1], "ratio"), dtype) : build_scalar(b, dtype, 0.5);
    return where_else(b, as_scalar(b, c->in[2], "training_mode"), ratio, 0);
}

static void import_dropout(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *kept = build_broadcast(b, build_scalar(b, DT_BOOL, 1), dims_of(x));
    Value *ratio = dropout_ratio(c, dtype_of(x) == DT_F64 ? DT_F64 : DT_F32);
    c->out[0] = x;
    if (ratio) {
        double share = ratio->is_constant ? tensor_double(build_contents(b, ratio), 0) : 0;
        onnx_require(c, share >= 0 && share < 1, "ratio is %g, but must be in [0, 1)", share);
        kept = at_most(b, ratio, random_fractions(c, dims_of(x), dtype_of(x)));
        Value *one = build_number(b, ratio, 1), *gain = build_div(b, one, build_sub(b, one, ratio));
        c->out[0] = build_cast(b, where_else(b, kept, build_mul(b, build_widened(b, x), gain), 0), dtype_of(x));
    }
    c->out[1] = c->opset < 10 ? build_cast(b, kept, dtype_of(x)) : kept;
}

ONNX_OPS({"RandomUniform", 1, ONNX_LATEST, "", import_uniform, 0, ONNX_RANDOM | ONNX_NO_GRADIENT},
         {"RandomUniformLike", 1, ONNX_LATEST, "input:a", import_uniform, 0, ONNX_RANDOM | ONNX_NO_GRADIENT},
         {"RandomNormal", 1, ONNX_LATEST, "", import_normal, 0, ONNX_RANDOM | ONNX_NO_GRADIENT},
         {"RandomNormalLike", 1, ONNX_LATEST, "input:a", import_normal, 0, ONNX_RANDOM | ONNX_NO_GRADIENT},
         {"Bernoulli", 15, ONNX_LATEST, "input:f", import_bernoulli, 0, ONNX_RANDOM | ONNX_NO_GRADIENT},
         {"Multinomial", 7, ONNX_LATEST, "input:f2", import_multinomial, 0, ONNX_RANDOM | ONNX_NO_GRADIENT},
         {"Dropout", 1, 11, "data:f", import_dropout, 0, ONNX_RANDOM},
         {"Dropout", 12, ONNX_LATEST, "data:f ratio:f=? training_mode:b?", import_dropout, 0, ONNX_RANDOM})
