// Interpolation on a regular grid. Each axis is independent: an output position maps to a coordinate in the input,
// and a filter centred there gives the taps and their weights.
#include "frontend/ops/interpolation.h"

#include "frontend/ops/common.h"

#include <math.h>

// A scale is an f32, so 11 / 1.1 is 10 only if the quotient is one too. Rounding to a pixel depends on that.
static double unscaled(const Interpolation *how, const AxisScale *axis, double position) {
    return how->filter == FILTER_NEAREST ? (float)(position / axis->scale) : position / axis->scale;
}

// Spreads positions 0 to `last` over `extent`.
static double spread(double position, double last, double extent) {
    return last > 0 ? position * extent / last : 0;
}

static double source_coordinate(const Interpolation *how, const AxisScale *axis, int64_t index) {
    double position = (double)index, size = (double)axis->size, length = (double)axis->length;
    double centre = unscaled(how, axis, position + 0.5), crop = (axis->crop_end - axis->crop_begin) * (length - 1);
    switch (how->grid) {
    case GRID_HALF_PIXEL: return centre - 0.5;
    case GRID_HALF_PIXEL_SYMMETRIC: return centre - 0.5 + (length - unscaled(how, axis, size)) / 2;
    case GRID_PYTORCH_HALF_PIXEL: return size > 1 ? centre - 0.5 : 0;
    case GRID_CORNERS: return spread(position, size - 1, length - 1);
    case GRID_SCALED_CORNERS: return spread(position, (float)(axis->scale * length) - 1, length - 1);
    case GRID_ASYMMETRIC: return unscaled(how, axis, position);
    case GRID_TF_HALF_PIXEL: return centre;
    case GRID_CROP: return axis->crop_begin * (length - 1) + (size > 1 ? spread(position, size - 1, crop) : crop / 2);
    }
    g_assert_not_reached();
}

static int32_t clamped_index(const AxisScale *axis, double index) {
    return (int32_t)fmin(fmax(index, 0), (double)axis->length - 1);
}

static double nearest_index(NearestMode mode, double scale, double coordinate) {
    switch (mode) {
    case NEAREST_HALF_DOWN: return ceil(coordinate - 0.5);
    case NEAREST_HALF_UP: return floor(coordinate + 0.5);
    case NEAREST_FLOOR: return floor(coordinate);
    case NEAREST_CEIL: return ceil(coordinate);
    case NEAREST_BY_SCALE: return scale < 1 ? ceil(coordinate) : floor(coordinate);
    }
    g_assert_not_reached();
}

static ResampleTable nearest_table(Builder *b, const Interpolation *how, const AxisScale *axis) {
    int32_t *indices = table_indices(b, axis->length, axis->size, 1);
    for (int64_t i = 0; i < axis->size; i++)
        indices[i] = clamped_index(axis, nearest_index(how->nearest, axis->scale, source_coordinate(how, axis, i)));
    return (ResampleTable){.size = axis->size, .taps = 1, .indices = indices};
}

// A triangle, or Keys' cubic.
static double filter_weight(const Interpolation *how, double distance) {
    double x = fabs(distance), a = how->cubic_a;
    if (how->filter == FILTER_LINEAR)
        return fmax(1 - x, 0);
    if (x <= 1)
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? ((x - 5) * x + 8) * x * a - 4 * a : 0;
}

static ResampleTable filtered_table(Builder *b, const Interpolation *how, const AxisScale *axis) {
    double sharpness = how->antialias ? fmin(axis->scale, 1) : 1;
    int64_t reach = (int64_t)ceil((how->filter == FILTER_LINEAR ? 1 : 2) / sharpness), taps = 2 * reach;
    int32_t *indices = table_indices(b, axis->length, axis->size, taps);
    double *weights = build_alloc(b, axis->size * taps, sizeof *weights);
    for (int64_t i = 0; i < axis->size; i++) {
        double coordinate = source_coordinate(how, axis, i), total = 0, *row = weights + i * taps;
        for (int64_t tap = 0; tap < taps; tap++) {
            double index = floor(coordinate) + (double)(tap + 1 - reach);
            indices[i * taps + tap] = clamped_index(axis, index);
            bool dropped = how->exclude_outside && indices[i * taps + tap] != index;
            row[tap] = dropped ? 0 : filter_weight(how, (index - coordinate) * sharpness);
            total += row[tap];
        }
        for (int64_t tap = 0; tap < taps && total != 0; tap++)
            row[tap] /= total;
    }
    return (ResampleTable){.size = axis->size, .taps = taps, .indices = indices, .weights = weights};
}

static bool leaves_alone(const AxisScale *axis) {
    return axis->size == axis->length && axis->scale == 1 && axis->crop_begin == 0 && axis->crop_end == 1;
}

static Value *resampled(Builder *b, Value *x, const Interpolation *how, const AxisScale *axes) {
    ResampleTable tables[MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < rank_of(x); axis++) {
        if (leaves_alone(&axes[axis]))
            continue;
        tables[count] = (how->filter == FILTER_NEAREST ? nearest_table : filtered_table)(b, how, &axes[axis]);
        tables[count++].axis = axis;
    }
    if (!count) // A plain copy, so that the op still shows in a dump.
        tables[count++] = nearest_table(b, &(Interpolation){.grid = GRID_CORNERS}, &axes[0]);
    return build_resample(b, x, tables, count);
}

static Value *filled_outside_crop(Builder *b, Value *y, const Interpolation *how, const AxisScale *axes) {
    for (int axis = 0; axis < rank_of(y); axis++) {
        if (leaves_alone(&axes[axis]))
            continue;
        Tensor *inside = build_tensor(b, DT_BOOL, DIMS(axes[axis].size));
        for (int64_t i = 0; i < axes[axis].size; i++) {
            float coordinate = (float)source_coordinate(how, &axes[axis], i);
            tensor_set_int(inside, i, coordinate >= 0 && coordinate <= (float)(axes[axis].length - 1));
        }
        y = build_select(b, along_axis(b, build_constant(b, inside), axis, rank_of(y)), y,
                         build_number(b, y, how->outside_value));
    }
    return y;
}

// A cubic filter overshoots, so the result may be out of the integers' range.
static Value *rounded_to(Builder *b, Value *y, DType dtype) {
    Value *low = build_cast(b, build_exact_scalar(b, dtype, dtype_lowest(dtype)), dtype_of(y));
    Value *high = build_cast(b, build_exact_scalar(b, dtype, dtype_highest(dtype)), dtype_of(y));
    return build_cast(b, build_clamp(b, build_unary(b, OP_ROUND, y), low, high), dtype);
}

Value *interpolated(Builder *b, Value *x, const Interpolation *how, const AxisScale *axes, const char *name) {
    DType dtype = dtype_of(x);
    Dims dims = dims_of(x);
    for (int axis = 0; axis < dims.count; axis++)
        dims.at[axis] = axes[axis].size;
    Type type = checked_type(b, dtype, dims);
    if (type_count(&type) == 0)
        return build_filled(b, &type, 0);
    build_require(b, count_of(x) > 0, "%s is empty, and cannot be resized to %s", type_text(&x->type).text,
                  dims_text(dims).text);
    bool through_floats = how->filter != FILTER_NEAREST && !dtype_is_float(dtype);
    if (through_floats) {
        build_require(b, dtype_kind(dtype) & KIND_INTEGER, "%s can be resized in nearest mode only", dtype_name(dtype));
        x = build_cast(b, x, dtype_bits(dtype) < 32 ? DT_F32 : DT_F64);
    }
    Value *y = build_named(resampled(b, x, how, axes), name);
    if (how->grid == GRID_CROP)
        y = filled_outside_crop(b, y, how, axes);
    return through_floats ? rounded_to(b, y, dtype) : y;
}
