// integer_conv as its codelet wants it: channels innermost, and weights in panels, one byte each.
#pragma once

#include "backend/fused/contractions.h"
#include "ir/ops/integer.h"

enum { QUAD = 4, PANEL_ROW_BYTES = QUAD * PANEL };

// byte_conv: (x u8 [N, D, H, W, C], packed w, then integer_conv's other inputs) -> y [N, D', H', W', M]
// The window has three spatial axes. The last axes of y and the residual have stride 1.
typedef struct {
    Window window;
    int64_t groups, columns;
    bool unsigned_weights; // they were u8, and have had 128 taken from them; their zero points have not
    Requantization ending;
} ByteConvAttrs;

// A column's weights lie in runs, each of which meets bytes that are adjacent in an image, and is filled with zeros to
// a whole number of quads. A depthwise convolution is packed as one group with one channel.
typedef struct {
    bool depthwise;
    int64_t groups, columns, channels; // the last two of a group
    int64_t run_taps;                  // the kernel's width, or 1
    int64_t runs, run_quads;
} QuadLayout;

QuadLayout quad_layout(const ByteConvAttrs *attrs, int64_t channels);

// pack_quads: w u8 or i8 [groups, columns, KD, KH, KW, channels] -> i8 [groups, panels, quads + 1, PANEL_ROW_BYTES].
// A row of a panel holds a quad of each of its columns, and the last row an i32 for each: twice its sum, plus one if
// the products of some pair of its weights by bytes could together pass 16 bits.
typedef struct {
    bool whole_rows; // a run is a row of the kernel, and not one tap
    int64_t cuts;    // of each group's columns, into equal parts that are then groups of their own
} PackQuadsAttrs;

extern const Primitive byte_conv_primitive, pack_quads_primitive;

// Whether the codelet's tables and scratch can hold one window.
bool byte_conv_fits(const Window *window, int64_t channels);
