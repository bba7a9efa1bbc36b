// The pieces of the convolution of bytes. A part takes a block of pixels at a time:
//
//     blocks.c         chooses the blocks, and stages the input that one reads
//     microkernels.c   sums a few pixels by a strip of columns in registers
//     requantize.c     turns the sums into the result
//     byte_conv.c      is the loop nest around those
//
// byte_winograd.c and byte_depthwise.c are faster ways for the commonest windows, from the same weights.
#pragma once

#include "backend/codelets/integer/bytes.h"
#include "backend/fused/byte_conv.h"

enum {
    PANEL_VECTORS = PANEL / LANES,
    STRIP_PANELS = LANES == PANEL ? 4 : 1,
    STRIP_VECTORS = STRIP_PANELS * PANEL_VECTORS,
    MOST_SUM_ROWS = 8,
    MOST_BLOCK_PIXELS = 512,
};

// ---- blocks.c

// How a block's input lies along one of the axes N, D, H and W, once it is staged. Either it is the stretch that the
// windows span, or, where that would be longer, each window's taps in turn.
typedef struct {
    int64_t image, kernel, stride, dilation, pad;
    int64_t windows; // in a full block
    bool by_window;
    int64_t step; // in pixels, from one staged position to the next
} StagedAxis;

// A block is whole along the axes inside `cut_axis`, and has one window along those outside it. So the pixels of a
// short block are the first of a full one, and the same tables serve all.
typedef struct {
    int64_t size[4]; // of the result
    int cut_axis;
    int64_t cuts, count;
    int64_t pixels, staged_pixels; // of a full block
    StagedAxis axes[4];
} Blocks;

typedef struct {
    int64_t first[4], windows[4];
    int64_t pixels, staged_pixels;
} Block;

// What a staged byte becomes.
typedef enum { STAGE_BYTES, STAGE_OFFSET_BYTES, STAGE_SHORTS } Staging;

#define choose_blocks ISA(choose_blocks)
#define block_at ISA(block_at)
#define stage_block ISA(stage_block)

// At least `fewest` blocks if there are that many pixels, each staging at most `most_staged` pixels if it can.
Blocks choose_blocks(const Window *window, const View *x, int64_t fewest, int64_t most_staged);
Block block_at(const Blocks *blocks, int64_t index);
// Copies the block's input with its channels dense, and `padding` wherever that lies outside the image.
void stage_block(const Blocks *blocks, const Block *block, const View *x, uint8_t padding, Staging staging, char *to);

static inline int64_t window_step(const StagedAxis *axis) {
    return axis->step * (axis->by_window ? axis->kernel : axis->stride);
}
static inline int64_t tap_step(const StagedAxis *axis) {
    return axis->step * (axis->by_window ? 1 : axis->dilation);
}

// ---- requantize.c

// The forms that fill a quantised image model have loops that decide nothing.
typedef enum {
    FORM_BYTES,        // scale, bias and clamp
    FORM_SUM_OF_BYTES, // the same, with a first rounding and a residual of bytes
    FORM_ANY,
    FORM_COUNT,
} Form;

// A Requantization, ready for one strip of columns.
typedef struct {
    Vec scale[STRIP_VECTORS], bias[STRIP_VECTORS];
    Bytes lowest_byte;
    Form form;
    char *y;
    const char *residual;                  // or NULL
    const int64_t *y_rows, *residual_rows; // offsets in bytes
    int64_t columns;
    DType result, residual_type;
    bool rounds_first;
    float first_low, first_high, first_scale, residual_zero, residual_scale, last_scale, low, high;
    int16_t zero_point;
    ScalarLoop *activation; // or NULL
} Requantizer;

// Takes sums[row][vector] for `rows` rows from `first`. It may overwrite them.
typedef void RequantizeRows(const Requantizer *r, int64_t first, int64_t rows, IVec *sums);

typedef struct {
    const Kernel *kernel;
    char *const *operands;
} Call;

typedef struct {
    int64_t first, count;
    const char *packed; // the panel of the first
} Columns;

#define requantizer_for ISA(requantizer_for)
#define begin_strip ISA(begin_strip)
#define aim_requantizer ISA(aim_requantizer)
#define requantize_rows_for ISA(requantize_rows_for)

Requantizer requantizer_for(const Kernel *kernel);
// Sets how the columns' sums end, and where they start if `x_offset` is taken from each x. Gives the zero points of the
// packed weights, and returns whether any is not zero.
bool begin_strip(const Call *call, const Columns *columns, int x_offset, Requantizer *r, IVec *start, IVec *w_zero);
// Makes the rows' offsets count from this pixel and column.
void aim_requantizer(const Call *call, const int64_t *pixel, int64_t column, Requantizer *r);
RequantizeRows *requantize_rows_for(const Requantizer *r, int panels);

// ---- microkernels.c

// A step of a sum takes four bytes of each row, which are four u8 or two i16, and a row of each panel.
typedef struct {
    const char *x;
    const int64_t *rows, *steps; // offsets in x: a row's step lies at their sum
    int64_t step_count;
    const char *w;
    int64_t panel_stride;
    const char *prefetch; // moves on by prefetch_step at each step
    int64_t prefetch_step;
    IVec start[STRIP_VECTORS];
    const Requantizer *requantizer;
} ByteStrip;

// Sums `count` register blocks of rows, from row `first`, into sums[row][vector]. Where ends_in_registers, `sums` may
// be NULL, and they are then requantised instead.
typedef void ByteMicrokernel(ByteStrip *strip, int64_t first, int64_t count, IVec *sums);

INLINE bool ends_in_registers(Form form, bool quads, int panels) {
    return (quads || LANES < PANEL) && (form == FORM_BYTES || (form == FORM_SUM_OF_BYTES && panels == STRIP_PANELS));
}

#define byte_microkernels ISA(byte_microkernels)
// By whether it takes quads; by panels, where 0 is one panel whose columns each have their own four bytes of x, as in
// a depthwise convolution; and by rows less one.
extern ByteMicrokernel *const byte_microkernels[2][STRIP_PANELS + 1][MOST_SUM_ROWS];

// With AVX2, quads need one more register than pairs.
INLINE int most_sum_rows(bool quads, int panels) {
    return MIN(REGISTERS * 3 / 4 / (MAX(panels, 1) * PANEL_VECTORS), MOST_SUM_ROWS) - (quads && LANES == 8);
}

// ---- byte_winograd.c and byte_depthwise.c

#define prepare_byte_winograd ISA(prepare_byte_winograd)
#define prepare_byte_depthwise ISA(prepare_byte_depthwise)

// Each is false, unless its method applies and is the faster.
bool prepare_byte_winograd(const Kernel *kernel, int threads, PreparedKernel *prepared);
bool prepare_byte_depthwise(const Kernel *kernel, int threads, PreparedKernel *prepared);

// Free it with g_aligned_free.
static inline void *copy_with_vectors(const void *state, size_t size) {
    return memcpy(g_aligned_alloc(1, size, sizeof(Vec)), state, size);
}
