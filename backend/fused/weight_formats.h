// The formats in which the host keeps a matrix of constant weights. Each is a row of one table.
//
// Every format cuts the matrix into panels of PANEL columns. Apart from plain f32, the packed weights are an operand of
// bytes, [matrices, panels, panel_bytes], so that verifying one takes a single formula.
//
// A panel of 16-bit floats is [depth][PANEL]. A panel of codes is a series of blocks along the depth, each of which is
//
//     u32 words[block * bits / 32][PANEL]    consecutive codes of one column, unsigned, lowest first
//     scales[PANEL]
//     zero points[PANEL]                     absent if all are the middle of the codes' range
#pragma once

#include "ir/ops/fields.h"

// The columns that fill up the last panel are read, but affect nothing.
enum { PANEL = 16 };
// A block's length is a multiple of this.
enum { BLOCK_GRAIN = 16 };

typedef enum {
    WEIGHTS_F32,
    WEIGHTS_F16,
    WEIGHTS_BF16,
    WEIGHTS_Q8,
    WEIGHTS_Q4,
    WEIGHTS_Q2,
    WEIGHT_FORMATS
} WeightFormat;

// A format with its parameters, which only codes have.
typedef struct {
    WeightFormat format;
    int64_t block;
    DType scales;      // f32, f16 or bf16
    DType zero_points; // one of those, u8, or DT_NONE
} WeightLayout;

// Where the packer finds a matrix. A weight's place among the numbers, and that of its scale and zero point among the
// parameters, are the sums of its row's and its column's offsets.
typedef struct {
    int64_t first, parameters;
} WeightOffset;

typedef struct {
    int64_t depth;
    const WeightOffset *rows;
    const uint8_t *numbers;
    int spacing;    // in bits, from one code to the next
    bool is_signed; // codes, which packing moves up by half their range; the zero points have been moved already
    const float *scales, *zero_points; // the latter NULL if all are the middle of the range
} WeightSource;

typedef struct {
    const char *name;
    int bits;
    DType dtype; // DT_NONE for codes
    // Fills a zeroed panel from `count` columns of the source. NULL for f32, which pack_panels packs, as it must at run
    // time too.
    void (*pack)(const WeightLayout *layout, const WeightSource *source, const WeightOffset *columns, int count,
                 char *panel);
} WeightFormatRow;

extern const WeightFormatRow weight_formats[WEIGHT_FORMATS];

const char *weight_format_name(int format); // NULL past the last
// The row for a floating type, or with DT_NONE for codes of so many bits. WEIGHTS_F32 if there is none.
WeightFormat weight_format_for(DType dtype, int64_t bits);
// The narrowest layout that holds these parameters exactly.
WeightLayout layout_for_codes(int64_t bits, int64_t block, const float *scales, const float *zero_points,
                              int64_t count);
bool weight_layout_check(const WeightLayout *layout, GError **error);

#define WEIGHT_LAYOUT_FIELDS(Struct)                                                     \
    {"format", FIELD_ENUM, offsetof(Struct, layout.format), weight_format_name},         \
        {"block", FIELD_INT, offsetof(Struct, layout.block), NULL},                      \
        {"scales", FIELD_ENUM, offsetof(Struct, layout.scales), dtype_enum_name}, {      \
        "zero_points", FIELD_ENUM, offsetof(Struct, layout.zero_points), dtype_enum_name \
    }

static inline bool has_codes(const WeightLayout *layout) {
    return layout->format >= WEIGHTS_Q8;
}

// Sizes and places in a block of codes, in bytes.
typedef struct {
    int64_t scales_at, zero_points_at, size;
} BlockBytes;

BlockBytes block_bytes(const WeightLayout *layout);
int64_t panel_bytes(const WeightLayout *layout, int64_t depth);
