// Ops that cut tensors apart, join them, or change their borders: Slice, Split, Concat, Pad and CenterCropPad.
#include "frontend/ops/common.h"

#include <inttypes.h>

// The axes that a list of `count` entries applies to: those listed, or else the first `count`.
static Dims listed_axes(OnnxCall *c, IntList listed, int64_t count, const char *what) {
    int rank = rank_of(c->in[0]);
    Dims axes = listed.count ? distinct_axes(c->b, listed, rank) : dims_iota((int)MIN(count, rank));
    onnx_require(c, axes.count == count, "%s covers %" PRId64 " axes, but there are %d", what, count, axes.count);
    return axes;
}

// Python's slicing: negative positions count from the end, and those out of range are clamped.
static void slice_one_axis(SliceAttrs *slice, int axis, int64_t start, int64_t end, int64_t step) {
    int64_t length = slice->dims.at[axis], last = step > 0 ? length : length - 1;
    start = MIN(MAX(start < 0 ? start + length : start, 0), last);
    end = MIN(MAX(end < 0 ? end + length : end, step > 0 ? 0 : -1), last);
    step = CLAMP(step, -MAX_ELEMENTS, MAX_ELEMENTS);
    int64_t count = MAX(step > 0 ? ceil_div(end - start, step) : ceil_div(start - end, -step), 0);
    slice->begin.at[axis] = count > 0 ? start : 0;
    slice->step.at[axis] = count > 1 ? step : 1;
    slice->dims.at[axis] = count;
}

static void import_slice(OnnxCall *c) {
    Value *x = c->in[0];
    int since = c->op->variant; // the first opset in which the bounds are inputs
    if (c->opset < since)
        attr_require(c, "starts");
    IntList starts = attr_or_input_ints(c, "starts", 1, since), ends = attr_or_input_ints(c, "ends", 2, since);
    IntList steps = input_ints(c, 4);
    Dims axes = listed_axes(c, attr_or_input_ints(c, "axes", 3, since), starts.count, "starts");
    onnx_require(c, ends.count == starts.count && (!steps.count || steps.count == starts.count),
                 "starts, ends and steps differ in length");
    SliceAttrs slice = {dims_filled(rank_of(x), 0), dims_filled(rank_of(x), 1), dims_of(x)};
    for (int i = 0; i < axes.count; i++) {
        int64_t step = steps.count ? steps.at[i] : 1;
        onnx_require(c, step != 0, "a step must not be 0");
        slice_one_axis(&slice, (int)axes.at[i], starts.at[i], ends.at[i], step);
    }
    c->out[0] = build_slice(c->b, x, &slice);
}

// Equal parts. From opset 18 the last may be smaller.
static IntList even_sizes(OnnxCall *c, int64_t length) {
    int64_t parts = attr_int_within(c, "num_outputs", c->output_count, 1, INT32_MAX);
    onnx_require(c, parts == c->output_count && parts > 0, "num_outputs is %" PRId64 ", but the node has %d outputs",
                 parts, c->output_count);
    onnx_require(c, c->opset >= 18 || length % parts == 0,
                 "%" PRId64 " elements do not split into %" PRId64 " equal parts", length, parts);
    int64_t *sizes = build_alloc(c->b, parts, sizeof *sizes), each = ceil_div(length, parts);
    for (int64_t i = 0; i < parts; i++)
        sizes[i] = CLAMP(length - i * each, 0, each);
    return (IntList){parts, sizes};
}

static void import_split(OnnxCall *c) {
    Value *x = c->in[0];
    int axis = attr_axis(c, "axis", 0, rank_of(x));
    int64_t length = dim_of(x, axis), begin = 0;
    IntList sizes = c->in[1] ? input_ints(c, 1) : attr_ints(c, "split");
    if (!sizes.count)
        sizes = even_sizes(c, length);
    onnx_require(c, sizes.count == c->output_count, "split has %" PRId64 " entries, but the node has %d outputs",
                 sizes.count, c->output_count);
    for (int i = 0; i < c->output_count; i++) {
        onnx_require(c, sizes.at[i] >= 0 && sizes.at[i] <= length - begin,
                     "split has a part of %" PRId64 ", where %" PRId64 " elements are left", sizes.at[i],
                     length - begin);
        c->out[i] = build_slice_axis(c->b, x, axis, begin, begin + sizes.at[i]);
        begin += sizes.at[i];
    }
    onnx_require(c, begin == length, "split adds up to %" PRId64 ", but the axis has %" PRId64 " elements", begin,
                 length);
}

static void import_concat(OnnxCall *c) {
    if (c->opset >= 4)
        attr_require(c, "axis");
    c->out[0] = build_concat(c->b, c->in, c->input_count, attr_axis(c, "axis", 1, rank_of(c->in[0])));
}

typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } PadMode;

// The `count` elements that come before x along an axis, or `after` it. They repeat those from `shift` further in, or
// the nearest ones mirrored.
static Value *border(Builder *b, Value *x, int axis, PadMode mode, int64_t count, int64_t shift, bool after) {
    int64_t length = dim_of(x, axis);
    if (mode == PAD_EDGE) {
        Dims dims = dims_of(x);
        dims.at[axis] = count;
        return build_broadcast(b, build_slice_axis(b, x, axis, after ? length - 1 : 0, after ? length : 1), dims);
    }
    int64_t begin = mode == PAD_WRAP ? (after ? length - shift : shift - count) : after ? length - 1 - count : 1;
    Value *part = build_slice_axis(b, x, axis, begin, begin + count);
    return mode == PAD_WRAP ? part : build_flip(b, part, axis);
}

// A concatenation, so that x can be computed where it belongs. A border that is longer than x grows by whole periods.
static Value *padded_along(Builder *b, Value *x, int axis, int64_t before, int64_t after, PadMode mode) {
    mode = dim_of(x, axis) == 1 ? PAD_EDGE : mode;
    int64_t unused = mode == PAD_REFLECT, period = dim_of(x, axis) - unused;
    while (before > 0 || after > 0) {
        int64_t most = mode == PAD_EDGE ? MAX(before, after) : (dim_of(x, axis) - unused) / period * period;
        Value *parts[3];
        int count = 0;
        if (before > 0)
            parts[count++] = border(b, x, axis, mode, MIN(before, most), most, false);
        parts[count++] = x;
        if (after > 0)
            parts[count++] = border(b, x, axis, mode, MIN(after, most), most, true);
        x = build_concat(b, parts, count, axis);
        before -= most;
        after -= most;
    }
    return x;
}

// Crops first, so that a border repeats only what is left.
static Value *padded_from_itself(Builder *b, Value *x, Dims before, Dims after, PadMode mode) {
    Dims dims = dims_of(x);
    for (int axis = 0; axis < dims.count; axis++)
        dims.at[axis] += before.at[axis] + after.at[axis];
    Type type = checked_type(b, dtype_of(x), dims);
    if (type_count(&type) == 0)
        return build_filled(b, &type, 0);
    for (int axis = dims.count - 1; axis >= 0; axis--) {
        int64_t begin = MAX(-before.at[axis], 0), end = dim_of(x, axis) + MIN(after.at[axis], 0);
        build_require(b, begin < end, "axis %d has no elements left to repeat in its padding", axis);
        x = padded_along(b, build_slice_axis(b, x, axis, begin, end), axis, before.at[axis], after.at[axis], mode);
    }
    return x;
}

static int64_t checked_amount(OnnxCall *c, int64_t amount) {
    onnx_require(c, amount >= -MAX_ELEMENTS && amount <= MAX_ELEMENTS, "a size of %" PRId64 " is too large", amount);
    return amount;
}

static Value *pad_fill(OnnxCall *c) {
    if (c->opset < 11)
        return build_number(c->b, c->in[0], attr_float(c, "value", 0));
    return c->in[2] && count_of(c->in[2]) ? as_scalar(c->b, c->in[2], "constant_value") : NULL;
}

static void import_pad(OnnxCall *c) {
    Value *x = c->in[0];
    IntList pads = attr_or_input_ints(c, c->opset < 2 ? "paddings" : "pads", 1, 11);
    Dims axes = c->in[3] ? distinct_axes(c->b, input_ints(c, 3), rank_of(x)) : dims_iota(rank_of(x));
    onnx_require(c, pads.count == 2 * (int64_t)axes.count, "pads has %" PRId64 " entries, but %d axes take %d",
                 pads.count, axes.count, 2 * axes.count);
    Dims before = dims_filled(rank_of(x), 0), after = before;
    for (int i = 0; i < axes.count; i++) {
        before.at[axes.at[i]] = checked_amount(c, pads.at[i]);
        after.at[axes.at[i]] = checked_amount(c, pads.at[axes.count + i]);
    }
    PadMode mode = attr_choice(c, "mode", "constant|reflect|edge|wrap");
    c->out[0] = mode == PAD_CONSTANT ? build_pad(c->b, x, before, after, pad_fill(c))
                                     : padded_from_itself(c->b, x, before, after, mode);
}

static void import_center_crop_pad(OnnxCall *c) {
    Value *x = c->in[0];
    IntList shape = input_ints(c, 1);
    Dims axes = listed_axes(c, attr_ints(c, "axes"), shape.count, "the shape");
    Dims before = dims_filled(rank_of(x), 0), after = before;
    for (int i = 0; i < axes.count; i++) {
        // The division truncates, so an odd element is added or cropped at the end.
        int64_t growth = checked_amount(c, shape.at[i]) - dim_of(x, axes.at[i]);
        before.at[axes.at[i]] = growth / 2;
        after.at[axes.at[i]] = growth - growth / 2;
    }
    c->out[0] = build_pad(c->b, x, before, after, NULL);
}

ONNX_OPS({"Slice", 1, 9, "data:a", import_slice, 10},
         {"Slice", 10, ONNX_LATEST, "data:a starts:i1! ends:i1! axes:i1!? steps:i1!?", import_slice, 10},
         {"DynamicSlice", 1, ONNX_LATEST, "data:a starts:i1! ends:i1! axes:i1!?", import_slice, 1},
         {"Split", 1, ONNX_LATEST, "input:a1+ split:n1!?", import_split},
         {"Concat", 1, ONNX_LATEST, "inputs:A1+*", import_concat}, {"Pad", 1, 10, "data:n", import_pad},
         {"Pad", 11, ONNX_LATEST, "data:A pads:i! constant_value:A=? axes:i1!?", import_pad},
         {"CenterCropPad", 18, ONNX_LATEST, "input_data:a shape:i1!", import_center_crop_pad})
