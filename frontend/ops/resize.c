// Upsample, Resize and UpsampleBilinear2d. Each reads its own way of giving the new size and the grid, and leaves
// the rest to interpolation.c.
#include "frontend/ops/common.h"
#include "frontend/ops/interpolation.h"

#include <inttypes.h>
#include <math.h>

static void start_unscaled(const Value *x, AxisScale *scales) {
    for (int axis = 0; axis < rank_of(x); axis++)
        scales[axis] = (AxisScale){dim_of(x, axis), dim_of(x, axis), 1, 0, 1};
}

static void require_one_each(OnnxCall *c, const char *name, int64_t count, Dims axes) {
    onnx_require(c, count == axes.count, "%s has %" PRId64 " entries, but there are %d axes", name, count, axes.count);
}

static void set_size(OnnxCall *c, AxisScale *axis, double scale, double size) {
    onnx_require(c, size <= (double)MAX_ELEMENTS,
                 "a scale of %g makes the result too large: the limit is %" PRId64 " elements", scale, MAX_ELEMENTS);
    axis->scale = scale;
    axis->size = (int64_t)size;
}

static void apply_scales(OnnxCall *c, FloatList factors, Dims axes, AxisScale *scales) {
    require_one_each(c, "scales", factors.count, axes);
    for (int i = 0; i < axes.count; i++) {
        AxisScale *axis = &scales[axes.at[i]];
        double scale = factors.at[i];
        onnx_require(c, scale > 0, "scales must be positive, but one is %g", scale);
        // The product is an f32, so that 10 * 0.7 is 7.
        if (scale != 1)
            set_size(c, axis, scale, floorf((float)axis->length * (float)scale));
    }
}

static void apply_sizes(OnnxCall *c, IntList sizes, Dims axes, AxisScale *scales) {
    enum { STRETCH, NOT_LARGER, NOT_SMALLER };
    int policy = attr_choice(c, "keep_aspect_ratio_policy", "stretch|not_larger|not_smaller");
    require_one_each(c, "sizes", sizes.count, axes);
    double common = policy == NOT_LARGER ? INFINITY : 0;
    for (int i = 0; i < axes.count; i++) {
        AxisScale *axis = &scales[axes.at[i]];
        onnx_require(c, sizes.at[i] >= 0, "sizes must not be negative, but one is %" PRId64, sizes.at[i]);
        axis->size = sizes.at[i];
        axis->scale = axis->length ? (double)axis->size / (double)axis->length : 1;
        common = policy == NOT_LARGER ? fmin(common, axis->scale) : fmax(common, axis->scale);
    }
    for (int i = 0; i < axes.count && policy != STRETCH; i++)
        set_size(c, &scales[axes.at[i]], common, round(common * (double)scales[axes.at[i]].length));
}

static void apply_crop(OnnxCall *c, Dims axes, AxisScale *scales) {
    FloatList roi = input_floats(c, 1);
    if (!roi.count)
        return;
    onnx_require(c, roi.count == 2 * (int64_t)axes.count, "roi has %" PRId64 " entries, but %d axes take %d", roi.count,
                 axes.count, 2 * axes.count);
    for (int i = 0; i < axes.count; i++) {
        scales[axes.at[i]].crop_begin = roi.at[i];
        scales[axes.at[i]].crop_end = roi.at[axes.count + i];
    }
}

static Interpolation read_interpolation(OnnxCall *c) {
    Interpolation how = {
        .filter = attr_choice(c, "mode", "nearest|linear|cubic"),
        .grid = attr_choice(c, "coordinate_transformation_mode",
                            "half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|"
                            "tf_half_pixel_for_nn|tf_crop_and_resize"),
        .nearest = attr_choice(c, "nearest_mode", "round_prefer_floor|round_prefer_ceil|floor|ceil"),
        .cubic_a = attr_float(c, "cubic_coeff_a", -0.75),
        .antialias = attr_int(c, "antialias", 0),
        .exclude_outside = attr_int(c, "exclude_outside", 0),
        .outside_value = attr_float(c, "extrapolation_value", 0),
    };
    return how;
}

static void import_resize(OnnxCall *c) {
    Value *x = c->in[0];
    Interpolation how = read_interpolation(c);
    Dims axes = attr_given(c, "axes") ? distinct_axes(c->b, attr_ints(c, "axes"), rank_of(x)) : dims_iota(rank_of(x));
    AxisScale scales[MAX_RANK];
    start_unscaled(x, scales);
    FloatList factors = input_floats(c, 2);
    IntList sizes = input_ints(c, 3);
    onnx_require(c, !factors.count != !sizes.count, "exactly one of scales and sizes must be given");
    if (sizes.count)
        apply_sizes(c, sizes, axes, scales);
    else
        apply_scales(c, factors, axes, scales);
    if (how.grid == GRID_CROP)
        apply_crop(c, axes, scales);
    // Opset 19 says that a length worked out from a scale may be a fraction, and its examples put the corner there.
    if (how.grid == GRID_CORNERS && factors.count && c->opset >= 19)
        how.grid = GRID_SCALED_CORNERS;
    c->out[0] = interpolated(c->b, x, &how, scales, "Resize");
}

static Value *scaled_by(OnnxCall *c, const Interpolation *how, FloatList factors, const char *name) {
    AxisScale scales[MAX_RANK];
    start_unscaled(c->in[0], scales);
    apply_scales(c, factors, dims_iota(rank_of(c->in[0])), scales);
    return interpolated(c->b, c->in[0], how, scales, name);
}

static Value *upsampled(OnnxCall *c, FloatList factors) {
    Interpolation how = {.grid = GRID_ASYMMETRIC, .nearest = c->op->variant};
    how.filter = attr_choice(c, "mode", "nearest|linear|bilinear") ? FILTER_LINEAR : FILTER_NEAREST;
    return scaled_by(c, &how, factors, "Upsample");
}

static void import_upsample_image(OnnxCall *c) {
    attr_require(c, "height_scale");
    attr_require(c, "width_scale");
    double factors[] = {1, 1, attr_float(c, "height_scale", 1), attr_float(c, "width_scale", 1)};
    c->out[0] = upsampled(c, (FloatList){4, factors});
}

static void import_upsample(OnnxCall *c) {
    c->out[0] = upsampled(c, c->opset < 9 ? attr_floats(c, "scales") : input_floats(c, 1));
}

static void import_upsample_bilinear(OnnxCall *c) {
    double factor = attr_float(c, "scaling_factor", 2), factors[] = {1, 1, factor, factor};
    onnx_require(c, factor > 0, "scaling_factor is %g, but a scale must be positive", factor);
    Interpolation how = {FILTER_LINEAR, attr_int(c, "align_corners", 0) ? GRID_SCALED_CORNERS : GRID_HALF_PIXEL};
    c->out[0] = scaled_by(c, &how, (FloatList){4, factors}, "UpsampleBilinear2d");
}

ONNX_OPS({"Upsample", 1, 6, "X:a4", import_upsample_image, NEAREST_FLOOR},
         {"Upsample", 7, 8, "X:a1+", import_upsample, NEAREST_FLOOR},
         {"Upsample", 9, ONNX_LATEST, "X:a1+ scales:f1!", import_upsample, NEAREST_FLOOR},
         {"Resize", 10, 10, "X:a1+ scales:f1!", import_upsample, NEAREST_BY_SCALE},
         {"Resize", 11, ONNX_LATEST, "X:a1+ roi:f=? scales:f1!? sizes:i1!?", import_resize},
         {"poptorch.custom_ops::UpsampleBilinear2d", 1, ONNX_LATEST, "X:f4", import_upsample_bilinear})
