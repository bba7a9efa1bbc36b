// GridSample, AffineGrid and DeformConv, and the sampling that they share with the ops on regions.
#include "frontend/ops/sampling.h"

#include "frontend/ops/common.h"
#include "frontend/ops/shared.h"
#include "ir/ops/sample.h"

SampleTaps linear_taps(Builder *b, Value *coordinates) {
    Value *low = build_unary(b, OP_FLOOR, coordinates), *high = plus(b, low, 1);
    Value *fraction = build_sub(b, coordinates, low);
    return (SampleTaps){2, {low, high}, {plus(b, build_unary(b, OP_NEG, fraction), 1), fraction}};
}

// Keys' cubic convolution with a = -0.75, at a distance up to 1 if `near`, and otherwise from 1 to 2.
static Value *cubic_weight(Builder *b, Value *distance, bool near) {
    const double a = -0.75, inner[] = {a + 2, -(a + 3), 0, 1}, outer[] = {a, -5 * a, 8 * a, -4 * a};
    const double *coefficients = near ? inner : outer;
    Value *weight = build_number(b, distance, coefficients[0]);
    for (int i = 1; i < 4; i++)
        weight = plus(b, build_mul(b, weight, distance), coefficients[i]);
    return weight;
}

static SampleTaps cubic_taps(Builder *b, Value *coordinates) {
    SampleTaps taps = {4};
    Value *low = build_unary(b, OP_FLOOR, coordinates), *fraction = build_sub(b, coordinates, low);
    for (int tap = 0; tap < taps.count; tap++) {
        taps.positions[tap] = plus(b, low, tap - 1);
        Value *distance = times(b, plus(b, fraction, 1 - tap), tap < 2 ? 1 : -1);
        taps.weights[tap] = cubic_weight(b, distance, tap == 1 || tap == 2);
    }
    return taps;
}

Value *sampled(Builder *b, Value *image, const AxisTaps *axes, ScalarOp combine) {
    Value *inputs[2 * MAX_RANK] = {build_move_axis(b, build_widened(b, image), 1, -1)}, **next = inputs + 1;
    int64_t combinations = 1;
    for (const AxisTaps *axis = axes; axis < axes + rank_of(image) - 2; axis++) {
        int64_t each = axis->rounds->count, count = axis->count * each;
        combinations *= count;
        build_require(b, combinations <= MAX_SAMPLE_TAPS, "%" PRId64 " taps for each sample are beyond the limit of %d",
                      combinations, MAX_SAMPLE_TAPS);
        Value **positions = build_alloc(b, 2 * count, sizeof(Value *)), **weights = positions + count;
        for (int64_t i = 0; i < count; i++) {
            Value *weight = axis->rounds[i / each].weights[i % each];
            positions[i] = axis->rounds[i / each].positions[i % each];
            weights[i] =
                build_broadcast(b, weight ? build_cast(b, weight, dtype_of(inputs[0])) : build_number(b, inputs[0], 1),
                                dims_of(positions[i]));
        }
        *next++ = stacked(b, positions, count, 1);
        *next++ = stacked(b, weights, count, 1);
    }
    return build_one(b, &sample_primitive, &(SampleAttrs){combine}, (int)(next - inputs), inputs);
}

enum { LINEAR, NEAREST, CUBIC };
enum { PAD_ZEROS, PAD_BORDER, PAD_REFLECTION };

// The pixel coordinates that -1 and 1 stand for: the centres of the outermost pixels, or else their outer edges.
typedef struct {
    double low, span;
    int64_t size;
} GridAxis;

static GridAxis grid_axis(OnnxCall *c, int64_t size) {
    bool centres = attr_int(c, "align_corners", 0);
    return (GridAxis){centres ? 0 : -0.5, (double)(centres ? size - 1 : size), size};
}

static Value *padded_position(Builder *b, Value *position, GridAxis axis, int padding) {
    if (padding == PAD_REFLECTION && axis.span > 0) {
        Value *phase = build_binary_number(b, OP_MOD, plus(b, position, -axis.low), 2 * axis.span);
        Value *from_far_end = build_unary(b, OP_ABS, plus(b, phase, -axis.span));
        position = plus(b, build_unary(b, OP_NEG, from_far_end), axis.low + axis.span);
    }
    return padding == PAD_ZEROS ? position : clamped(b, position, 0, (double)(axis.size - 1));
}

static SampleTaps grid_taps(OnnxCall *c, Value *normalized, GridAxis axis) {
    Builder *b = c->b;
    // Opset 20 dropped the "bi", but files have it either way.
    int mode = attr_choice(c, "mode", "linear|nearest|cubic|bilinear|nearest|bicubic") % 3;
    int padding = attr_choice(c, "padding_mode", "zeros|border|reflection");
    Value *coordinates = plus(b, times(b, plus(b, normalized, 1), axis.span / 2), axis.low);
    if (mode != CUBIC)
        coordinates = padded_position(b, coordinates, axis, padding);
    if (mode == NEAREST)
        return (SampleTaps){1, {build_unary(b, OP_ROUND, coordinates)}};
    if (mode == LINEAR)
        return linear_taps(b, coordinates);
    SampleTaps taps = cubic_taps(b, coordinates);
    for (int tap = 0; tap < taps.count; tap++)
        taps.positions[tap] = padded_position(b, taps.positions[tap], axis, padding);
    return taps;
}

// The grid lists each point's coordinates from the innermost axis outwards.
static void import_grid_sample(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *grid = c->in[1];
    int rank = rank_of(x) - 2;
    onnx_require(c, rank_of(grid) == rank_of(x) && dim_of(grid, -1) == rank && dim_of(grid, 0) == dim_of(x, 0),
                 "the grid is %s, which does not hold points in %s", type_text(&grid->type).text,
                 type_text(&x->type).text);
    Dims size = dims_range(dims_of(grid), 1, rank + 1);
    Value *points = build_reshape(b, build_widened(b, grid), DIMS(dim_of(x, 0), dims_product(size), rank));
    SampleTaps taps[MAX_RANK];
    AxisTaps axes[MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        taps[axis] = grid_taps(c, entry_at(b, points, 2, rank - 1 - axis), grid_axis(c, dim_of(x, axis + 2)));
        axes[axis] = (AxisTaps){&taps[axis], 1};
    }
    Value *image = dtype_is_float(dtype_of(x)) ? x : build_cast(b, x, DT_F64);
    Value *y = last_axes_swapped(b, sampled(b, image, axes, OP_ADD));
    c->out[0] = build_cast(b, build_reshape(b, y, image_dims(b, dim_of(x, 0), dim_of(x, 1), size)), dtype_of(x));
}

// Each pixel's normalised coordinates, followed by a 1, are multiplied by each matrix.
static void import_affine_grid(OnnxCall *c) {
    Builder *b = c->b;
    Dims size = input_dims(c, 1, NO_DIMS);
    onnx_require(c, size.count == 4 || size.count == 5, "size is %s, but must have 4 or 5 entries",
                 dims_text(size).text);
    Dims spatial = dims_range(size, 2, size.count);
    int rank = spatial.count;
    Value *theta = build_widened(b, with_dims(b, c->in[0], DIMS(size.at[0], rank, rank + 1), "theta"));
    Value *coordinates[4];
    coordinates[rank] = build_broadcast(b, build_number(b, theta, 1), spatial);
    for (int i = 0; i < rank; i++) {
        GridAxis axis = grid_axis(c, spatial.at[i]);
        Value *position = plus(b, build_iota(b, DT_F64, spatial, i), -axis.low);
        position = plus(b, times(b, position, 2 / MAX(axis.span, 1)), -1);
        coordinates[rank - 1 - i] = build_cast(b, position, dtype_of(theta));
    }
    Value *points = build_reshape(b, stacked(b, coordinates, rank + 1, rank), DIMS(dims_product(spatial), rank + 1));
    Value *grid = build_matmul(b, points, last_axes_swapped(b, theta));
    Dims dims = dims_append(b, dims_insert(b, spatial, 0, size.at[0]), rank);
    c->out[0] = build_cast(b, build_reshape(b, grid, dims), dtype_of(c->in[0]));
}

// [taps, windows]: where along `axis` each tap of each window would read, were there no offsets.
static Value *plain_positions(Builder *b, const Window *window, int axis, DType dtype) {
    Value *tap = build_reshape(b, build_iota(b, dtype, window->kernel, axis), DIMS(dims_product(window->kernel), 1));
    tap = plus(b, times(b, tap, (double)window->dilations.at[axis]), (double)-window->pads_begin.at[axis]);
    Value *start = build_reshape(b, build_iota(b, dtype, window->size, axis), DIMS(1, dims_product(window->size)));
    return build_add(b, tap, times(b, start, (double)window->strides.at[axis]));
}

// [batch * offset groups, channels in a group, taps * windows]: what each tap of each window reads.
static Value *deformed_columns(OnnxCall *c, const Window *window) {
    Builder *b = c->b;
    Value *x = c->in[0];
    int rank = rank_of(x) - 2;
    int64_t batch = dim_of(x, 0), groups = attr_int_within(c, "offset_group", 1, 1, MAX(dim_of(x, 1), 1));
    onnx_require(c, dim_of(x, 1) % groups == 0, "offset_group does not divide the %" PRId64 " channels", dim_of(x, 1));
    int64_t taps = dims_product(window->kernel), windows = dims_product(window->size);
    Dims offset_dims = image_dims(b, batch, dims_product(DIMS(groups, taps, rank)), window->size);
    Value *offsets = build_widened(b, with_dims(b, c->in[2], offset_dims, "offset"));
    offsets = build_reshape(b, offsets, DIMS(batch * groups, taps, rank, windows));
    Dims samples = DIMS(batch * groups, taps * windows);

    SampleTaps along[MAX_RANK];
    AxisTaps axes[MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        Value *plain = plain_positions(b, window, axis, dtype_of(offsets));
        axes[axis] = (AxisTaps){&along[axis], 1};
        along[axis] = linear_taps(b, build_reshape(b, build_add(b, plain, entry_at(b, offsets, 2, axis)), samples));
    }
    Value *image = build_reshape(b, x, image_dims(b, batch * groups, dim_of(x, 1) / groups, spatial_dims(x)));
    Value *columns = last_axes_swapped(b, sampled(b, image, axes, OP_ADD));
    Value *mask = build_widened(b, with_dims(b, c->in[4], image_dims(b, batch, groups * taps, window->size), "mask"));
    return mask ? build_mul(b, columns, build_reshape(b, mask, dims_insert(b, samples, 1, 1))) : columns;
}

static void import_deform_conv(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *weights = build_widened(b, c->in[1]);
    int64_t batch = dim_of(x, 0), filters = dim_of(weights, 0), groups = attr_int_within(c, "group", 1, 1, 1 << 28);
    onnx_require(c,
                 rank_of(weights) == rank_of(x) && dim_of(weights, 1) * groups == dim_of(x, 1) && filters % groups == 0,
                 "weights of %s do not fit an input of %s in %" PRId64 " groups", type_text(&c->in[1]->type).text,
                 type_text(&x->type).text, groups);
    Window window = read_window(c, spatial_dims(x), spatial_dims(weights));
    int64_t depth = dim_of(weights, 1) * dims_product(window.kernel);
    Value *columns =
        build_reshape(b, deformed_columns(c, &window), DIMS(batch, groups, depth, dims_product(window.size)));
    Value *y = build_matmul(b, build_reshape(b, weights, DIMS(groups, filters / groups, depth)), columns);
    y = build_reshape(b, y, image_dims(b, batch, filters, window.size));
    c->out[0] = build_cast(b, c->in[3] ? build_add_bias(b, y, build_widened(b, c->in[3])) : y, dtype_of(x));
}

ONNX_OPS({"GridSample", 16, ONNX_LATEST, "X:a3+ grid:f3+", import_grid_sample},
         {"AffineGrid", 20, ONNX_LATEST, "theta:f3 size:i1!", import_affine_grid},
         {"DeformConv", 19, ONNX_LATEST, "X:F3+ W:F3+ offset:F3+ B:F1? mask:F3+?", import_deform_conv})
