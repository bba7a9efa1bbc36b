// The geometry that convolution and pooling share, over tensors shaped [batch, channel, spatial...].
#pragma once

#include "ir/builder.h"

// Each list has an entry for each spatial axis. Tap t of window o reads position o * stride - pad_begin + t * dilation,
// and nothing where that is outside the image. Pads may be negative, and a region's window has such pads.
typedef struct {
    Dims kernel, strides, dilations, pads_begin;
    Dims pads_end; // matters only to an average that counts padding
    Dims size;     // the spatial size of the op's result: windows for a forward op, the image for a transposed one
} Window;

#define WINDOW_FIELD(Struct, member) \
    { #member, FIELD_DIMS, offsetof(Struct, window.member), NULL }
#define WINDOW_FIELDS(Struct)                                                                     \
    WINDOW_FIELD(Struct, kernel), WINDOW_FIELD(Struct, strides), WINDOW_FIELD(Struct, dilations), \
        WINDOW_FIELD(Struct, pads_begin), WINDOW_FIELD(Struct, pads_end), WINDOW_FIELD(Struct, size)

// Checks the lists' lengths, and ranges that keep all position arithmetic from overflowing.
bool window_check(const Window *window, int spatial_rank, GError **error);

// Along one spatial axis, the (window, tap, position) triples that meet once one of the three is fixed. They form an
// arithmetic progression. An empty one is all zeros, and a single triple has no steps.
typedef struct {
    int64_t count;
    int64_t window, tap, position;
    int64_t window_step, tap_step, position_step;
} Meetings;

Meetings meetings_of_window(const Window *window, int axis, int64_t index, int64_t image_size);
Meetings meetings_of_position(const Window *window, int axis, int64_t position, int64_t window_count);
Meetings meetings_of_tap(const Window *window, int axis, int64_t tap, int64_t image_size, int64_t window_count);

// Region maps, which narrow the spatial axes of the box that they are given first: to the part of the image that
// some windows cover, and to the windows that cover some of a part of the image.
void window_narrow_image(const Window *window, Box *image, const Box *windows);
void window_narrow_windows(const Window *window, Box *windows, const Box *image);
// Moves the origins to those of a part of the image and some of the windows. `result` is whichever the op computes.
void window_localize(Window *window, const Box *image, const Box *windows, const Box *result);

static inline Dims type_spatial_dims(const Type *type) {
    return dims_range(type_dims(type), 2, type->rank);
}
// [batch, channels, spatial...]
Type image_type(DType dtype, int64_t batch, int64_t channels, Dims spatial);

// ---- Convolution, its two gradients, and the bias that import splits off it.

// With x [N, C, image...], w [M, C / groups, kernel...] and y [N, M, windows...]:
//   conv             (x, w) -> y
//   conv_transpose   (y, w) -> x, the gradient of the data, and ONNX's ConvTranspose
//   conv_weight_grad (x, y) -> w; `size` is unused and empty
typedef struct {
    Window window;
    int64_t groups;
    bool widen; // f16 operands give an f32 result: a form that only tiles take, and that has no gradient
} ConvAttrs;

// add_bias is (data [N, C, ...], bias [C]), with no attributes.
extern const Primitive conv_primitive, conv_transpose_primitive, conv_weight_grad_primitive, add_bias_primitive;

Value *build_add_bias(Builder *b, Value *data, Value *bias);

// ---- Pooling over any number of spatial axes, and its transpose.

typedef enum {
    POOL_MAX,
    POOL_AVERAGE,        // over the taps inside the image
    POOL_AVERAGE_PADDED, // over the taps inside the image or its pads, but not those that overhang the pads
    POOL_SUM,
    POOL_ARGMAX, // i32: the row-major number, within the kernel, of the first tap that holds the maximum
} PoolKind;

typedef struct {
    PoolKind kind;
    Window window;
} PoolAttrs;

// (y [, taps]) -> image. Each position sums the windows that cover it; with `taps` from POOL_ARGMAX, only those
// that chose it. Written as a gather, so that no two tiles write one element.
typedef struct {
    Window window;
} UnpoolAttrs;

extern const Primitive pool_primitive, unpool_primitive;

// One spatial axis's share of an average's divisor.
int64_t pool_counted_taps(const PoolAttrs *pool, int axis, int64_t index, int64_t image_size);
// Whether it is the maximum of each whole image of x, which is a reduction and suits any layout.
bool pool_is_global_maximum(const PoolAttrs *pool, const Type *x);

// Forms of a pool that need no whole window in one place: an average or a sum as a sum in f32 or wider, whose terms can
// be cut; and any but an average as the pools of two halves of its window, which must have several taps.
Value *pool_as_wide_sum(Builder *b, const Node *node);
Value *pool_in_halves(Builder *b, const Node *node);
