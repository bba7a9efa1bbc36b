// The ops that ONNX Runtime's optimisers write for images whose channels come last. Each is another op between two
// transpositions, which cost nothing where the layout pass keeps the channels innermost anyway.
#include "frontend/ops/common.h"

static Value *channels_first(Builder *b, Value *x) {
    return x ? build_move_axis(b, x, -1, 1) : NULL;
}

// Imports the node, whose inputs have been rearranged, as the op `name`, and moves the result's channels to the end.
static void import_then_move(OnnxCall *c, const char *name) {
    onnx_find_op(name, INT_MAX)->import(c);
    c->out[0] = build_move_axis(c->b, c->out[0], 1, -1);
}

static void import_max_pool(OnnxCall *c) {
    onnx_require(c, !output_wanted(c, 1), "it gives no indices");
    c->in[0] = channels_first(c->b, c->in[0]);
    import_then_move(c, "MaxPool");
}

// Only here do the weights have their channels last too.
static void import_conv(OnnxCall *c) {
    c->in[0] = channels_first(c->b, c->in[0]);
    c->in[1] = channels_first(c->b, c->in[1]);
    import_then_move(c, "Conv");
}

static void import_fused_conv(OnnxCall *c) {
    c->in[0] = channels_first(c->b, c->in[0]);
    c->in[3] = channels_first(c->b, c->in[3]);
    import_then_move(c, "com.microsoft::FusedConv");
}

static void import_qlinear_conv(OnnxCall *c) {
    if (attr_int(c, "channels_last", 0)) {
        c->in[0] = channels_first(c->b, c->in[0]);
        import_then_move(c, "QLinearConv");
    } else {
        onnx_find_op("QLinearConv", INT_MAX)->import(c);
    }
}

// x + skip + bias, with the channels second. A skip of rank 2 is [batch, channels].
static Value *group_norm_input(OnnxCall *c, bool channels_last) {
    enum { SKIP = 3, BIAS };
    Builder *b = c->b;
    Value *x = build_widened(b, channels_last ? channels_first(b, c->in[0]) : c->in[0]), *skip = c->in[SKIP];
    if (skip && rank_of(skip) == 2)
        skip = build_reshape(b, skip, dims_join(b, dims_of(skip), DIMS(1, 1)));
    else if (channels_last)
        skip = channels_first(b, skip);
    if (skip)
        x = build_add(b, x, broadcast_named(b, build_widened(b, skip), dims_of(x), "skip"));
    if (c->in[BIAS])
        x = build_add(b, x, broadcast_named(b, along_axis(b, build_widened(b, c->in[BIAS]), 1, 4), dims_of(x), "bias"));
    return x;
}

static void import_group_norm(OnnxCall *c) {
    Builder *b = c->b;
    bool channels_last = attr_int(c, "channels_last", 1);
    Value *x = group_norm_input(c, channels_last);
    int64_t groups = attr_positive(c, "groups"), channels = dim_of(x, 1);
    onnx_require(c, channels % groups == 0, "groups is %" PRId64 ", which does not divide the %" PRId64 " channels",
                 groups, channels);
    Value *rows = build_reshape(b, x, DIMS(dim_of(x, 0), groups, channels / groups * dim_of(x, 2) * dim_of(x, 3)));
    Value *y = build_normalize(b, rows, NULL, NULL, attr_float(c, "epsilon", 1e-5F), false);
    y = build_reshape(b, y, dims_of(x));
    for (int i = 1; i <= 2; i++) {
        Value *parameter = with_dims(b, c->in[i], DIMS(channels), i == 1 ? "gamma" : "beta");
        y = build_binary(b, i == 1 ? OP_MUL : OP_ADD, y, along_axis(b, build_cast(b, parameter, dtype_of(y)), 1, 4));
    }
    Value *results[] = {attr_int_within(c, "activation", 0, 0, 1) ? build_unary(b, OP_SILU, y) : y, x};
    for (int i = 0; i < 2; i++)
        c->out[i] =
            build_cast(b, channels_last ? build_move_axis(b, results[i], 1, -1) : results[i], dtype_of(c->in[0]));
}

ONNX_OPS({"com.microsoft::NhwcMaxPool", 1, ONNX_LATEST, "x:n3+", import_max_pool},
         {"com.microsoft::NhwcConv", 1, ONNX_LATEST, "X:F3+ W:F3+~ B:F1~?", import_conv},
         {"com.microsoft::NhwcFusedConv", 1, ONNX_LATEST, "X:F3+ W:F3+~ B:F1~? Z:F3+?", import_fused_conv},
         {"com.microsoft::QLinearConv", 1, ONNX_LATEST,
          "x:i3+ x_scale:F= x_zero_point:i w:i3+ w_scale:F1-= w_zero_point:i1- y_scale:F= y_zero_point:i B:i1?",
          import_qlinear_conv, 0, ONNX_NO_GRADIENT},
         {"com.microsoft::GroupNorm", 1, ONNX_LATEST, "X:f4 gamma:f1~ beta:f1~", import_group_norm},
         {"com.microsoft::SkipGroupNorm", 1, ONNX_LATEST, "X:F4 gamma:f1~ beta:f1~ skip:F2+ bias:F1~?",
          import_group_norm})
