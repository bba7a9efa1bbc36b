// PopART's norms and layers. Most are standard ops, with operands in other layouts or with more results.
#include "frontend/ops/graphcore/graphcore.h"

#include "frontend/ops/shared.h"
#include "ir/ops/recurrence.h"

// Also gives the mean and the inverse standard deviation of each group of each example, as flat lists.
static void import_group_norm(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    import_as_standard(c, 21, c->in);
    int64_t groups = dim_of(x, 0) * attr_positive(c, "num_groups");
    Moments moments = moments_over(b, build_reshape(b, x, DIMS(groups, count_of(x) / MAX(groups, 1))), DIMS(1));
    Value *inverse = inverse_deviation(b, moments.variance, attr_float(c, "epsilon", 1e-5F));
    c->out[1] = build_cast(b, build_squeeze(b, moments.mean, 1), dtype_of(x));
    c->out[2] = build_cast(b, build_squeeze(b, inverse, 1), dtype_of(x));
}

// As in PyTorch, the running variance takes in the batch's unbiased variance. PopART's builder marks that with
// unbiased_variance=0, so the attribute's value says nothing.
static void import_batch_norm(OnnxCall *c) {
    Builder *b = c->b;
    import_as_standard(c, 9, c->in);
    int64_t count = count_of(c->in[0]) / MAX(dim_of(c->in[0], 1), 1);
    if (!c->out[2] || count < 2)
        return;
    double share = (1 - attr_float(c, "momentum", 0.9F)) / (double)(count - 1);
    Value *correction = times(b, build_widened(b, c->out[4]), share);
    c->out[2] = build_cast(b, build_add(b, build_widened(b, c->out[2]), correction), dtype_of(c->out[2]));
}

// From [4, units, ...], in Poplibs' order of forget, input, candidate and output, to [1, 4 * units, ...] in ONNX's.
static Value *joined_gates(Builder *b, Value *x) {
    static const int sources[] = {[LSTM_FORGET] = 0, [LSTM_INPUT] = 1, [LSTM_CANDIDATE] = 2, [LSTM_OUTPUT] = 3};
    Value *gates[LSTM_GATES];
    for (int gate = 0; gate < LSTM_GATES; gate++)
        gates[gate] = part_of(b, x, 0, sources[gate], LSTM_GATES);
    return build_concat(b, gates, LSTM_GATES, 1);
}

// The weights' rows are the input's and then the hidden state's. The initial state is the hidden one, then the cell's.
static void import_lstm(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    int64_t features = dim_of(x, 2), units = dim_of(c->in[1], 2);
    Value *weights = with_dims(b, c->in[1], DIMS(LSTM_GATES, features + units, units), "weights");
    weights = joined_gates(b, last_axes_swapped(b, weights));
    Value *bias = with_dims(b, c->in[2], DIMS(LSTM_GATES, units), "bias");
    Value *state = with_dims(b, c->in[3], DIMS(2, dim_of(x, 1), units), "initial_state");
    Value *inputs[ONNX_OPERAND_SLOTS] = {
        x,
        build_slice_axis(b, weights, 2, 0, features),
        build_slice_axis(b, weights, 2, features, features + units),
        bias ? fitted(b, joined_gates(b, bias), 1, units * 2 * LSTM_GATES, NULL) : NULL,
        c->in[4],
        state ? part_of(b, state, 0, 0, 2) : NULL,
        state ? part_of(b, state, 0, 1, 2) : NULL,
    };
    import_as_standard(c, 14, inputs);
    c->out[0] =
        attr_int(c, "output_full_sequence", 1) ? build_squeeze(b, c->out[0], 1) : build_squeeze(b, c->out[1], 0);
    c->out[1] = build_squeeze(b, c->out[2], 0);
    c->out[2] = NULL;
}

// Which entries of MultiConv's lists are one convolution's: the lists run over the spatial axes of all in turn.
typedef struct {
    int64_t first, total;
    int count;
} SpatialAxes;

enum { LARGEST_ENTRY = 1 << 24 }; // so that no size overflows

// Pads have two sides, each convolution's beginnings before its ends. They default to 0, and the other lists to 1.
static Dims own_entries(OnnxCall *c, const char *name, SpatialAxes axes, int sides, int side) {
    IntList list = attr_ints(c, name);
    Dims entries = dims_filled(axes.count, sides == 1);
    onnx_require(c, !list.count || list.count == sides * axes.total, "%s has %" PRId64 " entries, expected %" PRId64,
                 name, list.count, sides * axes.total);
    for (int axis = 0; list.count && axis < axes.count; axis++) {
        int64_t entry = entries.at[axis] = list.at[sides * axes.first + (int64_t)side * axes.count + axis];
        onnx_require(c, entry <= LARGEST_ENTRY && entry >= (sides == 1 ? 1 : -LARGEST_ENTRY),
                     "%s holds %" PRId64 ", which is out of range", name, entry);
    }
    return entries;
}

static Value *with_zeros_between(Builder *b, Value *x, Dims dilations) {
    PadAttrs pad = {dims_filled(rank_of(x), 0), image_dims(b, 1, 1, dilations), dims_of(x)};
    for (int axis = 0; axis < rank_of(x); axis++)
        pad.dims.at[axis] = MAX((dim_of(x, axis) - 1) * pad.step.at[axis] + 1, 0);
    return dims_equal(pad.dims, dims_of(x)) ? x : BUILD(b, &pad_primitive, &pad, x, build_number(b, x, 0));
}

static Value *convolve_one(OnnxCall *c, Value *x, Value *weights, SpatialAxes axes) {
    Builder *b = c->b;
    x = with_zeros_between(b, x, own_entries(c, "inDilations", axes, 1, 0));
    Window w = {spatial_dims(weights),
                own_entries(c, "strides", axes, 1, 0),
                own_entries(c, "dilations", axes, 1, 0),
                own_entries(c, "pads", axes, 2, 0),
                own_entries(c, "pads", axes, 2, 1),
                spatial_dims(x)};
    for (int axis = 0; axis < axes.count; axis++) {
        int64_t padded = w.size.at[axis] + w.pads_begin.at[axis] + w.pads_end.at[axis];
        int64_t slack = padded - (w.kernel.at[axis] - 1) * w.dilations.at[axis] - 1;
        onnx_require(c, slack >= 0, "a kernel of %s does not fit the padded image", dims_text(w.kernel).text);
        w.size.at[axis] = slack / w.strides.at[axis] + 1;
    }
    ConvAttrs attrs = {w, MAX(dim_of(x, 1) / MAX(dim_of(weights, 1), 1), 1)};
    return build_pad(b, build_named(BUILD(b, &conv_primitive, &attrs, x, weights), "Conv"),
                     image_dims(b, 0, 0, own_entries(c, "outPads", axes, 2, 0)),
                     image_dims(b, 0, 0, own_entries(c, "outPads", axes, 2, 1)), NULL);
}

// Each output has three inputs: data, weights and an optional bias. The groups follow from the channels.
static void import_multi_conv(OnnxCall *c) {
    enum { INPUTS_EACH = 3 };
    onnx_require(c,
                 c->output_count > 0 && (c->input_count + 1) / INPUTS_EACH == c->output_count &&
                     c->input_count <= INPUTS_EACH * c->output_count,
                 "%d inputs are not data, weights and a bias for each of %d outputs", c->input_count, c->output_count);
    SpatialAxes axes = {0};
    for (int i = 0; i < c->input_count; i += INPUTS_EACH) {
        onnx_require(c, c->in[i] && c->in[i + 1] && rank_of(c->in[i]) > 2 && rank_of(c->in[i]) == rank_of(c->in[i + 1]),
                     "inputs %d and %d must be data and weights of one rank, of 3 or more", i, i + 1);
        axes.total += rank_of(c->in[i]) - 2;
    }
    for (int i = 0; i < c->input_count; i += INPUTS_EACH, axes.first += axes.count) {
        axes.count = rank_of(c->in[i]) - 2;
        Value *y = convolve_one(c, c->in[i], c->in[i + 1], axes), *bias = i + 2 < c->input_count ? c->in[i + 2] : NULL;
        c->out[i / INPUTS_EACH] = bias ? build_add_bias(c->b, y, bias) : y;
    }
}

ONNX_OPS({GRAPHCORE("GroupNormalization"), "X:F2+ scale:F1~ bias:F1~", import_group_norm},
         {GRAPHCORE("BatchNormalization"), "X:f2+ scale:f~ bias:f~ mean:f= var:f=", import_batch_norm},
         {GRAPHCORE("LSTM"), "X:F3 weights:F3 bias:F2? initial_state:F3? sequence_lens:i1?", import_lstm},
         {GRAPHCORE("MultiConv"), "inputs:f~?*", import_multi_conv})
