// Matmul and convolution as codelets want them: weights in panels, channels innermost, and an epilogue.
#pragma once

#include "backend/fused/weight_formats.h"
#include "ir/ops/scalar_ops.h"
#include "ir/ops/window.h"
#include "ir/primitive.h"

enum { MAX_TAPS = 1 << 20 }; // in a window that a codelet slides

// y = activation(product + bias + residual), applied while the result is in registers. The bias [columns] and the
// residual (shaped like y; it may be y's own memory) follow the other inputs, if present.
typedef struct {
    bool bias, residual;
    ScalarOp activation; // OP_COPY, OP_CLAMP between `low` and `high`, or one that epilogue_supports
    double low, high;    // `low` is also the slope of OP_LEAKY_RELU
    bool wide;           // y, the bias and the residual are f32 even where the product's operands are f16
    // An input between the bias and the residual holds what pairwise.h needs, for a codelet that goes pairwise. The
    // weights are then one matrix, in f32.
    bool corrections;
    bool rescales; // the activation's result is then multiplied by `scale`, and `shift` is added
    double scale, shift;
    bool float8; // both operands were widened from 8-bit floats, which only the cycle model cares about
} Epilogue;

#define EPILOGUE_FIELD(Struct, member, kind) \
    { #member, FIELD_##kind, offsetof(Struct, epilogue.member), NULL }
#define EPILOGUE_FIELDS(Struct)                                                                                      \
    EPILOGUE_FIELD(Struct, bias, BOOL), EPILOGUE_FIELD(Struct, residual, BOOL),                                      \
        {"activation", FIELD_ENUM, offsetof(Struct, epilogue.activation), scalar_op_name},                           \
        EPILOGUE_FIELD(Struct, low, FLOAT), EPILOGUE_FIELD(Struct, high, FLOAT), EPILOGUE_FIELD(Struct, wide, BOOL), \
        EPILOGUE_FIELD(Struct, corrections, BOOL), EPILOGUE_FIELD(Struct, float8, BOOL),                             \
        EPILOGUE_FIELD(Struct, rescales, BOOL), EPILOGUE_FIELD(Struct, scale, FLOAT),                                \
        EPILOGUE_FIELD(Struct, shift, FLOAT)

bool epilogue_supports(ScalarOp activation);
bool epilogue_check_activation(const Epilogue *epilogue, GError **error);
// The reference evaluation of all that follows the sum.
double epilogue_activate(const Epilogue *epilogue, double sum);

// gemm: (a [B, M, K], w [B, panels, K, PANEL]) -> y [B, M, N]
// The last axis of each has stride 1; all other strides are free, so a row-major matrix can stand for w.
// An integer gemm takes i16 with an even K, and w [B, panels, K / 2, 2 * PANEL] in which the two rows of a pair
// alternate. It gives i32, and has no epilogue. Where B is 1, K is a multiple of 4 and every weight is within +-64, w
// may instead be i8 [1, panels, K / 4 + 1, 4 * PANEL], in fours, with each panel's last row holding its i32 column
// sums.
typedef struct {
    int64_t columns; // N
    Epilogue epilogue;
    WeightLayout layout;   // of w, which in a narrow format is u8 [B, panels, panel_bytes]; a is then f32
    bool byte_activations; // w holds codes, and a is rounded to bytes in runs that each have a scale
} GemmAttrs;

// direct_conv: (x [N, D, H, W, C], w [groups, panels, KD * KH * KW * C / groups, PANEL]) -> y [N, D', H', W', M]
// The window has three spatial axes. The last axis of each operand has stride 1, and w's panels are dense.
// depthwise_conv has the same x and y, with M = C, and w [KD * KH * KW, C].
typedef struct {
    Window window;
    int64_t columns; // M
    bool winograd; // F(4x4, 3x3), where winograd_applies. The rows of w then run by channel first, and by tap within it
    Epilogue epilogue;
    WeightLayout layout; // of a direct_conv's w, as for gemm
    bool winograd_1d;    // a direct_conv may use the method of winograd_1d.h
} PackedConvAttrs;

// Whether the window is 3x3 with unit strides and dilations, over one group of a multiple of four channels.
bool winograd_applies(const Window *window, int64_t channels, int64_t groups);

// weight_grad: (x [N, D, H, W, C], y [M, N * D' * H' * W']) -> w [M, C / groups, KD, KH, KW], where the window's
// size is [D', H', W']. The last axes of x and y have stride 1. For a depthwise convolution y is instead
// [N, D', H', W', C], like x.
typedef struct {
    Window window;
    int64_t groups;
    bool winograd; // F(3x3, 2x2) may be used, where winograd_grad_applies
} WeightGradAttrs;

// As winograd_applies, for whole panels of channels and columns.
bool winograd_grad_applies(const WeightGradAttrs *attrs, int64_t channels, int64_t columns);

// pack_panels: w [B, N, rows...] -> [B, panels, product of rows, PANEL], with zeros after column N. No attributes.
// For i16, w is [B, N, K] with any K, and the result is in pairs, as an integer gemm takes it.
extern const Primitive gemm_primitive, direct_conv_primitive, depthwise_conv_primitive, weight_grad_primitive,
    pack_panels_primitive;

// unpacked_gemm: a gemm in f32 whose w is [B, K, N], with a stride of 1 along K or N.
extern const Primitive unpacked_gemm_primitive;

// One matrix in panels of any format, as u8 [1, panels, panel_bytes].
typedef struct {
    int64_t columns, depth;
    WeightLayout layout;
} PackedMatrixAttrs;

// unpack_panels: the matrix -> f32 [1, panels, depth, PANEL]
// gather_packed: (the matrix, i64 indices [1, M]) -> f32 [1, M, depth]. It gathers columns, which lets an embedding
// share its weights with a matmul. An index past them gathers zeros.
extern const Primitive unpack_panels_primitive, gather_packed_primitive;

// ---- The last stage of a product whose sum was split over tiles.

// sum_partials: (f32 or f16 partials [parts, rows, columns], then the epilogue's inputs) -> y [rows, columns] of
// `dtype`. Parts are added in order.
typedef struct {
    DType dtype; // f32 or f16
    Epilogue epilogue;
} SumPartialsAttrs;

extern const Primitive sum_partials_primitive;
