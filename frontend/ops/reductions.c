// Ops that run along whole axes: the Reduce family, the positions of extremes, running totals and TopK.
#include "frontend/ops/common.h"
#include "ir/ops/extreme_position.h"

#include <inttypes.h>

typedef enum {
    REDUCE_SUM,
    REDUCE_PRODUCT,
    REDUCE_MAX,
    REDUCE_MIN,
    REDUCE_MEAN,
    REDUCE_L1,
    REDUCE_L2,
    REDUCE_SUM_SQUARE,
    REDUCE_LOG_SUM,
    REDUCE_LOG_SUM_EXP,
} Reduction;

static Value *sum_of_squares(Builder *b, Value *x, Dims axes) {
    return build_reduce(b, OP_ADD, build_mul(b, x, x), axes);
}

// The maximum is taken out so that exp cannot overflow, unless it is infinite itself.
static Value *log_sum_exp(Builder *b, Value *x, Dims axes) {
    Value *peak = build_reduce(b, OP_MAX, x, axes);
    peak = build_select(b, build_unary(b, OP_IS_INF, peak), build_number(b, x, 0), peak);
    Value *sum = build_reduce(b, OP_ADD, build_unary(b, OP_EXP, build_sub(b, x, peak)), axes);
    return build_add(b, build_unary(b, OP_LOG, sum), peak);
}

// The reduced axes stay, and the result may be of a wider type.
static Value *reduced(Builder *b, Reduction reduction, Value *x, Dims axes) {
    bool logical = dtype_of(x) == DT_BOOL;
    switch (reduction) {
    case REDUCE_SUM: return build_reduce(b, OP_ADD, x, axes);
    case REDUCE_PRODUCT: return build_reduce(b, OP_MUL, build_widened(b, x), axes);
    case REDUCE_MAX: return build_reduce(b, logical ? OP_OR : OP_MAX, x, axes);
    case REDUCE_MIN: return build_reduce(b, logical ? OP_AND : OP_MIN, x, axes);
    case REDUCE_MEAN: return build_mean(b, x, axes);
    case REDUCE_L1: return build_reduce(b, OP_ADD, build_unary(b, OP_ABS, x), axes);
    case REDUCE_L2: return build_unary(b, OP_SQRT, sum_of_squares(b, as_real(b, x), axes));
    case REDUCE_SUM_SQUARE: return sum_of_squares(b, build_widened(b, x), axes);
    case REDUCE_LOG_SUM: return build_unary(b, OP_LOG, build_reduce(b, OP_ADD, as_real(b, x), axes));
    case REDUCE_LOG_SUM_EXP: return log_sum_exp(b, as_real(b, x), axes);
    }
    g_assert_not_reached();
}

static Value *apply_keepdims(OnnxCall *c, Value *y, Dims axes) {
    if (attr_int(c, "keepdims", 1))
        return y;
    Dims dims = dims_of(y);
    for (int axis = dims.count - 1; axis >= 0; axis--)
        if (dims_contain(axes, axis))
            dims = dims_remove(dims, axis);
    return build_reshape(c->b, y, dims);
}

// The axes moved from an attribute to an input in opset 13 or 18, depending on the op. With no axes to reduce, the
// steps before and after the reduction still apply.
static void import_reduce(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    Dims axes = distinct_axes(b, c->in[1] ? input_ints(c, 1) : attr_ints(c, "axes"), rank_of(x));
    if (!axes.count && !attr_int(c, "noop_with_empty_axes", 0))
        axes = dims_iota(rank_of(x));
    c->out[0] = apply_keepdims(c, build_cast(b, reduced(b, c->op->variant, x, axes), dtype_of(x)), axes);
}

// The host finds the head of a descending sort in one pass. Negation leaves a NaN as the extreme.
Value *extreme_position(Builder *b, ScalarOp extreme, Value *x, int axis, bool last) {
    if (last || (dtype_of(x) != DT_F32 && dtype_of(x) != DT_F16) || dim_of(x, axis) == 0)
        return build_extreme_position(b, extreme, x, axis, last);
    return build_argsort(b, extreme == OP_MAX ? x : build_unary(b, OP_NEG, x), axis, 1, true);
}

static void import_arg_extreme(OnnxCall *c) {
    Value *x = c->in[0];
    int axis = attr_axis(c, "axis", 0, rank_of(x));
    onnx_require(c, dim_of(x, axis) > 0, "axis %d of %s is empty, so it has no extreme", axis,
                 type_text(&x->type).text);
    Value *position = extreme_position(c->b, c->op->variant, x, axis, attr_int(c, "select_last_index", 0));
    c->out[0] = apply_keepdims(c, build_cast(c->b, position, DT_I64), DIMS(axis));
}

// Before opset 13 a row is all the axes from `axis` on.
static void import_hardmax(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    int axis = attr_axis(c, "axis", c->opset < 13 ? 1 : -1, rank_of(x));
    if (c->opset < 13) {
        x = flattened(b, x, axis);
        axis = 1;
    }
    Value *positions = build_positions(b, x, axis), *first = extreme_position(b, OP_MAX, x, axis, false);
    Value *hot = build_binary(b, OP_EQUAL, positions, build_cast(b, first, dtype_of(positions)));
    c->out[0] = build_reshape(b, build_cast(b, hot, dtype_of(x)), dims_of(c->in[0]));
}

// Moves every element one place along `axis`, and puts `first` in front.
static Value *shifted(Builder *b, Value *x, int axis, double first) {
    Dims before = dims_filled(rank_of(x), 0), after = before;
    before.at[axis] = 1;
    after.at[axis] = -1;
    return count_of(x) ? build_pad(b, x, before, after, build_number(b, x, first)) : x;
}

static void import_cumulative(OnnxCall *c) {
    Builder *b = c->b;
    ScalarOp op = c->op->variant;
    int axis = checked_axis(b, input_int(c, 1, 0), rank_of(c->in[0]));
    bool reverse = attr_int_within(c, "reverse", 0, 0, 1);
    Value *x = reverse ? build_flip(b, c->in[0], axis) : c->in[0];
    if (attr_int_within(c, "exclusive", 0, 0, 1))
        x = shifted(b, x, axis, op == OP_MUL ? 1 : 0);
    x = build_scan(b, op, x, axis);
    c->out[0] = reverse ? build_flip(b, x, axis) : x;
}

static void import_top_k(OnnxCall *c) {
    Value *x = c->in[0];
    int axis = attr_axis(c, "axis", -1, rank_of(x));
    if (c->opset < 10)
        attr_require(c, "k");
    int64_t k = c->opset < 10 ? attr_int(c, "k", 0) : input_int(c, 1, 0);
    onnx_require(c, k >= 0 && k <= dim_of(x, axis), "k is %" PRId64 ", but the axis has %" PRId64 " elements", k,
                 dim_of(x, axis));
    c->out[1] = build_argsort(c->b, x, axis, k, attr_int(c, "largest", 1));
    c->out[0] = build_take_along(c->b, x, c->out[1], axis);
}

ONNX_OPS({"ReduceSum", 1, ONNX_LATEST, "data:n axes:i1-!?", import_reduce, REDUCE_SUM},
         {"ReduceProd", 1, ONNX_LATEST, "data:n axes:i1-!?", import_reduce, REDUCE_PRODUCT},
         {"ReduceMax", 1, ONNX_LATEST, "data:a axes:i1-!?", import_reduce, REDUCE_MAX},
         {"ReduceMin", 1, ONNX_LATEST, "data:a axes:i1-!?", import_reduce, REDUCE_MIN},
         {"ReduceMean", 1, ONNX_LATEST, "data:n axes:i1-!?", import_reduce, REDUCE_MEAN},
         {"ReduceL1", 1, ONNX_LATEST, "data:n axes:i1-!?", import_reduce, REDUCE_L1},
         {"ReduceL2", 1, ONNX_LATEST, "data:n axes:i1-!?", import_reduce, REDUCE_L2},
         {"ReduceSumSquare", 1, ONNX_LATEST, "data:n axes:i1-!?", import_reduce, REDUCE_SUM_SQUARE},
         {"ReduceLogSum", 1, ONNX_LATEST, "data:n axes:i1-!?", import_reduce, REDUCE_LOG_SUM},
         {"ReduceLogSumExp", 1, ONNX_LATEST, "data:n axes:i1-!?", import_reduce, REDUCE_LOG_SUM_EXP},
         {"ArgMax", 1, ONNX_LATEST, "data:n1+", import_arg_extreme, OP_MAX, ONNX_NO_GRADIENT},
         {"ArgMin", 1, ONNX_LATEST, "data:n1+", import_arg_extreme, OP_MIN, ONNX_NO_GRADIENT},
         {"Hardmax", 1, ONNX_LATEST, "input:f1+", import_hardmax, 0, ONNX_NO_GRADIENT},
         {"CumSum", 11, ONNX_LATEST, "x:n1+ axis:i!", import_cumulative, OP_ADD},
         {"CumProd", 26, ONNX_LATEST, "x:n1+ axis:i!", import_cumulative, OP_MUL},
         {"TopK", 1, 9, "X:n1+", import_top_k}, {"TopK", 10, ONNX_LATEST, "X:n1+ K:i!", import_top_k})
