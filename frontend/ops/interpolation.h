// Interpolation on a regular grid: every mode of ONNX's Resize, as tables for the `resample` primitive.
#pragma once

#include "frontend/op.h"

typedef enum { FILTER_NEAREST, FILTER_LINEAR, FILTER_CUBIC } Filter;
typedef enum {
    NEAREST_HALF_DOWN,
    NEAREST_HALF_UP,
    NEAREST_FLOOR,
    NEAREST_CEIL,
    NEAREST_BY_SCALE, // up on an axis that shrinks, and otherwise down
} NearestMode;

// Where in the input each output position lies.
typedef enum {
    GRID_HALF_PIXEL,
    GRID_HALF_PIXEL_SYMMETRIC,
    GRID_PYTORCH_HALF_PIXEL,
    GRID_CORNERS,
    GRID_ASYMMETRIC,
    GRID_TF_HALF_PIXEL,
    GRID_CROP,
    GRID_SCALED_CORNERS, // the last corner is at scale * length - 1, even where that is a fraction
} Grid;

typedef struct {
    Filter filter;
    Grid grid;
    NearestMode nearest;
    double cubic_a;
    bool antialias;       // widens the filter where the image shrinks
    bool exclude_outside; // taps beyond the edge are dropped, where otherwise they repeat it
    double outside_value; // for positions that a crop puts beyond the edge
} Interpolation;

typedef struct {
    int64_t length, size; // before and after
    double scale;
    double crop_begin, crop_end; // as fractions of the input
} AxisScale;

// `axes` has an entry for each axis of `x`. The resample node gets the display name `name`.
Value *interpolated(Builder *b, Value *x, const Interpolation *how, const AxisScale *axes, const char *name);
