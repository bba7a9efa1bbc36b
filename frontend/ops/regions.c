// RoiAlign and MaxRoiPool, which cut each region of interest into bins and pool samples from each bin. All bins take
// their samples in step: as many rounds as the largest bin needs, in which smaller ones repeat or discard a sample.
#include "frontend/ops/common.h"
#include "frontend/ops/sampling.h"

enum { ROWS, COLUMNS };

// `bins` is [regions, rows, columns], and x broadcasts to it. The result is [1, samples].
static Value *for_each_bin(Builder *b, Value *x, Dims bins) {
    return build_reshape(b, build_broadcast(b, x, bins), DIMS(1, dims_product(bins)));
}

// The examples of a batch become a third axis to sample along, since each region names its own.
static Value *sampled_bins(OnnxCall *c, Value *examples, Dims bins, const AxisTaps *plane, ScalarOp combine) {
    Builder *b = c->b;
    Value *x = build_widened(b, c->in[0]);
    Value *numbers =
        build_cast(b, checked_positions(b, examples, dim_of(x, 0)), dim_of(x, 0) > 1 << 24 ? DT_F64 : DT_F32);
    SampleTaps example = {1, {for_each_bin(b, along_axis(b, numbers, 0, 3), bins)}};
    return sampled(b, build_unsqueeze(b, build_move_axis(b, x, 0, 1), 0),
                   (AxisTaps[]){{&example, 1}, plane[ROWS], plane[COLUMNS]}, combine);
}

static void output_bins(OnnxCall *c, Value *pooled, Dims bins) {
    Value *y = build_reshape(c->b, pooled, dims_append(c->b, bins, dim_of(c->in[0], 1)));
    c->out[0] = build_cast(c->b, build_move_axis(c->b, y, 3, 1), dtype_of(c->in[0]));
}

// The largest of some known counts, and at least 1.
static int64_t most_of(Builder *b, Value *counts) {
    const Tensor *known = build_contents(b, counts);
    int64_t most = 1;
    for (int64_t i = 0; i < count_of(counts); i++)
        most = MAX(most, tensor_int(known, i));
    require_unrollable(b, most, "samples along a bin");
    return most;
}

// [regions, 1, 1]: one coordinate of a corner of each region, in pixels. Corners are given as x1, y1, x2, y2.
static Value *corner(OnnxCall *c, Value *boxes, int axis, bool far) {
    Value *given = entry_at(c->b, build_widened(c->b, boxes), 1, (axis == ROWS) + 2 * far);
    return along_axis(c->b, times(c->b, given, attr_float(c, "spatial_scale", 1)), 0, 3);
}

// Each bin's number along `axis`, shaped to broadcast over [regions, rows, columns].
static Value *bin_numbers(Builder *b, DType dtype, Dims bins, int axis) {
    return along_axis(b, build_iota(b, dtype, DIMS(bins.at[1 + axis]), 0), 1 + axis, 3);
}

// The bins along one axis. The values broadcast over [regions, rows, columns].
typedef struct {
    Value *starts, *size;
    Value *samples; // in each bin
    int64_t rounds;
} AlignedBins;

static AlignedBins aligned_bins(OnnxCall *c, Value *boxes, Dims bins, int axis) {
    Builder *b = c->b;
    bool half_pixel =
        c->opset >= 16 && !attr_choice(c, "coordinate_transformation_mode", "half_pixel|output_half_pixel");
    Value *start = corner(c, boxes, axis, false), *extent = build_sub(b, corner(c, boxes, axis, true), start);
    if (!half_pixel)
        extent = build_binary_number(b, OP_MAX, extent, 1);
    AlignedBins aligned = {.size = build_binary_number(b, OP_DIV, extent, (double)bins.at[1 + axis])};
    Value *offsets = build_mul(b, bin_numbers(b, dtype_of(start), bins, axis), aligned.size);
    aligned.starts = build_add(b, plus(b, start, half_pixel ? -0.5 : 0), offsets);
    int64_t ratio = attr_int(c, "sampling_ratio", 0);
    aligned.samples = ratio > 0 ? build_number(b, start, (double)ratio) : build_unary(b, OP_CEIL, aligned.size);
    aligned.rounds = most_of(b, aligned.samples);
    return aligned;
}

// Samples within a pixel of the image read its edge; those further out read zero. A bin that has run out of samples
// repeats its last one under a maximum, and otherwise reads zero.
static SampleTaps aligned_taps(Builder *b, const AlignedBins *aligned, int64_t round, Dims bins, double size,
                               bool repeats) {
    Value *number = build_number(b, aligned->samples, (double)round);
    if (repeats)
        number = build_binary(b, OP_MIN, number, build_binary_number(b, OP_MAX, plus(b, aligned->samples, -1), 0));
    Value *offset = build_mul(b, plus(b, number, 0.5), aligned->size);
    Value *at =
        build_add(b, aligned->starts, build_div(b, offset, build_binary_number(b, OP_MAX, aligned->samples, 1)));
    Value *counts = below(b, number, aligned->samples);
    counts = build_binary(b, OP_AND, counts, at_most(b, build_number(b, at, -1), at));
    counts = build_binary(b, OP_AND, counts, at_most(b, at, build_number(b, at, size)));
    return linear_taps(b, for_each_bin(b, where_else(b, counts, clamped(b, at, 0, size - 1), -2), bins));
}

// Its maximum is over the weighted taps and not the interpolated samples, as in ONNX's reference and ONNX Runtime.
static void import_roi_align(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *boxes = with_dims(b, c->in[1], DIMS(count_of(c->in[2]), 4), "rois");
    Dims bins = DIMS(dim_of(boxes, 0), attr_int_within(c, "output_height", 1, 1, INT32_MAX),
                     attr_int_within(c, "output_width", 1, 1, INT32_MAX));
    if (attr_int(c, "sampling_ratio", 0) <= 0) // the number of samples then depends on the regions
        boxes = build_constant(b, input_contents(c, 1));
    AlignedBins rows = aligned_bins(c, boxes, bins, ROWS), columns = aligned_bins(c, boxes, bins, COLUMNS);
    bool takes_max = attr_choice(c, "mode", "avg|max");
    AxisTaps plane[2];
    for (int axis = ROWS; axis <= COLUMNS; axis++) {
        const AlignedBins *aligned = axis == ROWS ? &rows : &columns;
        SampleTaps *rounds = build_alloc(b, aligned->rounds, sizeof *rounds);
        for (int64_t round = 0; round < aligned->rounds; round++)
            rounds[round] = aligned_taps(b, aligned, round, bins, (double)dim_of(x, 2 + axis), takes_max);
        plane[axis] = (AxisTaps){rounds, aligned->rounds};
    }
    Value *pooled = sampled_bins(c, c->in[2], bins, plane, takes_max ? OP_MAX : OP_ADD);
    if (!takes_max) {
        Value *count = build_binary_number(b, OP_MAX, build_mul(b, rows.samples, columns.samples), 1);
        pooled = build_div(b, pooled, build_unsqueeze(b, for_each_bin(b, count, bins), 2));
    }
    output_bins(c, pooled, bins);
}

// The whole pixels of each bin along one axis: `first` to `last`, which is -1, outside the image, for an empty bin.
typedef struct {
    Value *first, *last;
    int64_t rounds;
} WholeBins;

static Value *rounded_half_away(Builder *b, Value *x) {
    Value *magnitude = build_unary(b, OP_FLOOR, plus(b, build_unary(b, OP_ABS, x), 0.5));
    return build_mul(b, magnitude, build_unary(b, OP_SIGN, x));
}

static WholeBins whole_bins(OnnxCall *c, Value *boxes, Dims bins, int axis) {
    Builder *b = c->b;
    double pixels = (double)dim_of(c->in[0], 2 + axis);
    Value *start = rounded_half_away(b, corner(c, boxes, axis, false));
    Value *extent = plus(b, build_sub(b, rounded_half_away(b, corner(c, boxes, axis, true)), start), 1);
    Value *size = build_binary_number(b, OP_DIV, build_binary_number(b, OP_MAX, extent, 1), (double)bins.at[1 + axis]);
    Value *number = bin_numbers(b, dtype_of(start), bins, axis);
    Value *first = build_add(b, start, build_unary(b, OP_FLOOR, build_mul(b, number, size)));
    Value *end = build_add(b, start, build_unary(b, OP_CEIL, build_mul(b, plus(b, number, 1), size)));
    first = clamped(b, first, 0, pixels);
    end = clamped(b, end, 0, pixels);
    Value *last = where_else(b, below(b, first, end), plus(b, end, -1), -1);
    return (WholeBins){first, last, most_of(b, build_sub(b, end, first))};
}

static SampleTaps whole_taps(Builder *b, const WholeBins *whole, int64_t round, Dims bins) {
    return (SampleTaps){
        1, {for_each_bin(b, build_binary(b, OP_MIN, plus(b, whole->first, (double)round), whole->last), bins)}};
}

static void import_max_roi_pool(OnnxCall *c) {
    Builder *b = c->b;
    Dims shape = attr_dims(c, "pooled_shape", NO_DIMS);
    onnx_require(c, shape.count == 2 && shape.at[0] > 0 && shape.at[1] > 0,
                 "pooled_shape is %s, but must be two positive numbers", dims_text(shape).text);
    Dims bins = dims_insert(b, shape, 0, dim_of(c->in[1], 0));
    Value *regions = with_dims(b, build_constant(b, input_contents(c, 1)), DIMS(bins.at[0], 5), "rois");
    Value *boxes = build_slice_axis(b, regions, 1, 1, 5);
    AxisTaps plane[2];
    for (int axis = ROWS; axis <= COLUMNS; axis++) {
        WholeBins whole = whole_bins(c, boxes, bins, axis);
        SampleTaps *rounds = build_alloc(b, whole.rounds, sizeof *rounds);
        for (int64_t round = 0; round < whole.rounds; round++)
            rounds[round] = whole_taps(b, &whole, round, bins);
        plane[axis] = (AxisTaps){rounds, whole.rounds};
    }
    output_bins(c, sampled_bins(c, build_cast(b, entry_at(b, regions, 1, 0), DT_I64), bins, plane, OP_MAX), bins);
}

ONNX_OPS({"RoiAlign", 10, ONNX_LATEST, "X:F4 rois:F2= batch_indices:i1", import_roi_align},
         {"MaxRoiPool", 1, ONNX_LATEST, "X:F4 rois:F2!", import_max_roi_pool})
