// The pieces of the convolution of bytes. A part takes a block of pixels at a time:
//
//     blocks.c         chooses the blocks, and stages the input that one reads
//     outliers.c       with AVX2, takes out of it the few bytes that keep the rest from being multiplied faster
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

// ---- outliers.c

enum { MOST_OUTLIERS = 4095 };

// One byte of a row that the staged input leaves out.
typedef struct {
    uint32_t pick;    // a quad with a one in its place
    int16_t value[2]; // less the offset, twice
    uint32_t w_at;    // in a panel
    uint32_t next;    // of the row, or 0
} Outlier;

typedef struct {
    uint32_t pixel, first_weight; // among the staged ones, from the window's first; and among a column's
} WindowTap;

// Leads from a staged byte to the rows and the weights that it meets.
typedef struct {
    uint32_t channels, group_channels;
    int64_t tap_count;
    int16_t *row_at; // the row whose window begins at each staged pixel, or -1
    WindowTap taps[];
} WindowMap;

typedef struct {
    const uint8_t *from;
    uint8_t *to;
    int64_t bytes, rows, affordable; // the last counts outliers
    bool octets;                     // whether sums of four bytes must be small, and not only those of two
    uint8_t offset;                  // is set to what was taken from every byte
    uint16_t *firsts;                // [group][row]: an index into `outliers`, or 0
    Outlier *outliers;
} Narrowing;

#define map_windows ISA(map_windows)
#define narrow_block ISA(narrow_block)

// `rows` and `steps` are a ByteStrip's, for staged quads. Free it with g_free.
WindowMap *map_windows(const QuadLayout *layout, const Blocks *blocks, const int64_t *rows, const int64_t *steps);
// False if the outliers are too many.
bool narrow_block(const WindowMap *map, uint8_t zero_point, Narrowing *n);

// ---- requantize.c

// The forms that fill a quantised model have loops of their own.
typedef enum {
    FORM_BYTES,        // scale, bias and clamp
    FORM_SUM_OF_BYTES, // the same, with a first rounding and a residual of bytes
    FORM_FLOATS,       // scale, bias, perhaps a residual of floats, and clamp, for a result of floats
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
    IVec start[STRIP_VECTORS], w_zero[STRIP_VECTORS];
    const UVec *x_sums; // [row][PANEL_VECTORS], if they are to be taken from quads' sums, w_zero times
    const Requantizer *requantizer;
    bool octets;            // two steps of quads can be added in 16 bits
    const uint16_t *firsts; // of each row's outliers, or NULL
    const Outlier *outliers;
} ByteStrip;

// Sums `count` register blocks of rows, from row `first`, into sums[row][vector]. Where ends_in_registers, `sums` may
// be NULL, and they are then requantised instead.
typedef void ByteMicrokernel(ByteStrip *strip, int64_t first, int64_t count, IVec *sums);

INLINE bool ends_in_registers(Form form, bool quads, int panels) {
    return (quads || LANES < PANEL) && (form == FORM_BYTES || (form != FORM_ANY && panels == STRIP_PANELS));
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
