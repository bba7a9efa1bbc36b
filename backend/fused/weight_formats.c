// The table of weight formats, and the packing of one panel in each. codelets/weights/ reads them.
#include "backend/fused/weight_formats.h"

#include "ir/support/error.h"

#include <math.h>
#include <string.h>

static uint32_t bits_of(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

// Times this, a number that f16 holds has f16's exponent and fraction in the low end of its own exponent and the high
// end of its fraction.
#define TO_HALF_EXPONENT 0x1p-112F

static bool fits_f16(float x) {
    float moved = x * TO_HALF_EXPONENT;
    return fabsf(x) <= 65504 && (bits_of(moved) & 0x1fff) == 0 && moved * (1 / TO_HALF_EXPONENT) == x;
}

// The type holds the number exactly.
static void store_parameter(DType dtype, char *parameters, int column, float x) {
    if (dtype == DT_F32) {
        memcpy(parameters + column * sizeof x, &x, sizeof x);
    } else if (dtype == DT_U8) {
        ((uint8_t *)parameters)[column] = (uint8_t)x;
    } else {
        uint32_t top = bits_of(x) >> 16;
        uint16_t half = dtype == DT_BF16 ? top : (top & 0x8000) | (bits_of(x * TO_HALF_EXPONENT) >> 13 & 0x7fff);
        memcpy(parameters + column * sizeof half, &half, sizeof half);
    }
}

static bool are_adjacent(const WeightOffset *offsets, int64_t count) {
    for (int64_t i = 1; i < count; i++)
        if (offsets[i].first != offsets[0].first + i)
            return false;
    return true;
}

static void pack_halves(G_GNUC_UNUSED const WeightLayout *layout, const WeightSource *source,
                        const WeightOffset *columns, int count, char *panel) {
    enum { SIZE = sizeof(uint16_t), ROW_BYTES = PANEL * SIZE };
    bool whole_rows = count == PANEL && are_adjacent(columns, count);
    for (int64_t k = 0; k < source->depth; k++, panel += ROW_BYTES) {
        const uint8_t *row = source->numbers + source->rows[k].first * SIZE;
        if (whole_rows)
            memcpy(panel, row + columns[0].first * SIZE, ROW_BYTES);
        else
            for (int64_t j = 0; j < count; j++)
                memcpy(panel + j * SIZE, row + columns[j].first * SIZE, SIZE);
    }
}

// One line of words, from `length` rows. Where the source has them packed in the same way, each is a single move.
static void pack_words(const WeightSource *source, int bits, const WeightOffset *rows, int length,
                       const WeightOffset *columns, int count, uint32_t *words) {
    const uint8_t *numbers = source->numbers;
    uint32_t mask = (1U << bits) - 1, signs = source->is_signed ? UINT32_MAX / mask << (bits - 1) : 0;
    int64_t spacing = source->spacing;
    bool packed_alike = spacing == bits && length * bits == 32 && are_adjacent(rows, length);
    for (int j = 0; j < count; j++) {
        uint32_t word = 0;
        int64_t first = (columns[j].first + rows[0].first) * spacing;
        if (packed_alike && first % 8 == 0)
            memcpy(&word, numbers + first / 8, sizeof word);
        else
            for (int i = 0; i < length; i++) {
                int64_t at = (columns[j].first + rows[i].first) * spacing;
                word |= (numbers[at >> 3] >> (at & 7) & mask) << i * bits;
            }
        words[j] = word ^ signs;
    }
}

static void pack_codes(const WeightLayout *layout, const WeightSource *source, const WeightOffset *columns, int count,
                       char *panel) {
    int bits = weight_formats[layout->format].bits, per_word = 32 / bits;
    BlockBytes bytes = block_bytes(layout);
    for (int64_t first = 0; first < source->depth; first += layout->block, panel += bytes.size) {
        uint32_t *words = (uint32_t *)panel;
        for (int64_t k = first, end = MIN(first + layout->block, source->depth); k < end; k += per_word, words += PANEL)
            pack_words(source, bits, source->rows + k, (int)MIN(per_word, end - k), columns, count, words);
        for (int j = 0; j < count; j++) {
            int64_t at = columns[j].parameters + source->rows[first].parameters;
            store_parameter(layout->scales, panel + bytes.scales_at, j, source->scales[at]);
            if (layout->zero_points)
                store_parameter(layout->zero_points, panel + bytes.zero_points_at, j, source->zero_points[at]);
        }
    }
}

const WeightFormatRow weight_formats[WEIGHT_FORMATS] = {
    [WEIGHTS_F32] = {.name = "none", .bits = 32, .dtype = DT_F32}, // "none" is left out of a kernel's text
    [WEIGHTS_F16] = {.name = "f16", .bits = 16, .dtype = DT_F16, .pack = pack_halves},
    [WEIGHTS_BF16] = {.name = "bf16", .bits = 16, .dtype = DT_BF16, .pack = pack_halves},
    [WEIGHTS_Q8] = {.name = "q8", .bits = 8, .pack = pack_codes},
    [WEIGHTS_Q4] = {.name = "q4", .bits = 4, .pack = pack_codes},
    [WEIGHTS_Q2] = {.name = "q2", .bits = 2, .pack = pack_codes},
};

const char *weight_format_name(int format) {
    return format >= 0 && format < WEIGHT_FORMATS ? weight_formats[format].name : NULL;
}

WeightFormat weight_format_for(DType dtype, int64_t bits) {
    for (WeightFormat format = 0; format < WEIGHT_FORMATS; format++)
        if (weight_formats[format].dtype == dtype && weight_formats[format].bits == bits)
            return format;
    return WEIGHTS_F32;
}

// Weights that were trained in bfloat16 mostly have scales that it holds, since a symmetric quantiser divides the
// largest by a power of two.
static DType type_for_floats(const float *numbers, int64_t count) {
    int64_t i = 0;
    while (i < count && (bits_of(numbers[i]) & 0xffff) == 0)
        i++;
    if (i == count)
        return DT_BF16;
    for (i = 0; i < count; i++)
        if (!fits_f16(numbers[i]))
            return DT_F32;
    return DT_F16;
}

static DType type_for_zero_points(const float *zero_points, int64_t count, float middle) {
    DType dtype = DT_NONE;
    for (int64_t i = 0; zero_points && i < count; i++) {
        float x = zero_points[i];
        if (x == middle)
            continue;
        if (!(x >= 0 && x <= UINT8_MAX && x == (float)(int)x))
            return type_for_floats(zero_points, count);
        dtype = DT_U8;
    }
    return dtype;
}

WeightLayout layout_for_codes(int64_t bits, int64_t block, const float *scales, const float *zero_points,
                              int64_t count) {
    return (WeightLayout){weight_format_for(DT_NONE, bits), block, type_for_floats(scales, count),
                          type_for_zero_points(zero_points, count, (float)(1 << (bits - 1)))};
}

static bool is_parameter_float(DType dtype) {
    return dtype == DT_F32 || dtype == DT_F16 || dtype == DT_BF16;
}

bool weight_layout_check(const WeightLayout *layout, GError **error) {
    if (!weight_format_name((int)layout->format))
        return fail(error, "there is no such weight format");
    if (!has_codes(layout))
        return (!layout->block && !layout->scales && !layout->zero_points) ||
               fail(error, "floating weights have no blocks");
    if (layout->block < 1 || layout->block > MAX_ELEMENTS || layout->block % BLOCK_GRAIN != 0)
        return fail(error, "a block of weights must be a multiple of %d", BLOCK_GRAIN);
    return (is_parameter_float(layout->scales) &&
            (!layout->zero_points || layout->zero_points == DT_U8 || is_parameter_float(layout->zero_points))) ||
           fail(error, "scales are f32, f16 or bf16, and zero points one of those or u8");
}

BlockBytes block_bytes(const WeightLayout *layout) {
    BlockBytes bytes = {.scales_at = PANEL * layout->block * weight_formats[layout->format].bits / 8};
    bytes.zero_points_at = bytes.scales_at + (int64_t)PANEL * dtype_size(layout->scales);
    bytes.size = bytes.zero_points_at + (layout->zero_points ? PANEL * dtype_size(layout->zero_points) : 0);
    return bytes;
}

int64_t panel_bytes(const WeightLayout *layout, int64_t depth) {
    return has_codes(layout) ? ceil_div(depth, layout->block) * block_bytes(layout).size
                             : depth * PANEL * weight_formats[layout->format].bits / 8;
}
