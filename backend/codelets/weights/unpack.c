// Narrow panels back to floats, and the gather that reads an embedding out of them.
#include "backend/codelets/weights/narrow.h"

enum { VECTORS = PANEL / LANES };
#define EACH_VECTOR UNROLL for (int64_t v = 0; v < VECTORS; v++)

INLINE void unpack_floats(DType dtype, int size, const char *panel, Range rows, float *to) {
    for (int64_t k = rows.begin; k < rows.end; k++, to += PANEL)
        EACH_VECTOR store(to + v * LANES, load_numbers(dtype, panel + k * PANEL * size, v * LANES));
}

// `rows` count from the block's start.
INLINE void unpack_block(int bits, const char *words, const Vec *scales, const Vec *shifts, Range rows, float *to) {
    int per_word = 32 / bits;
    for (int64_t k = rows.begin; k < rows.end;) {
        UVec line[VECTORS];
        EACH_VECTOR line[v] = load_words(words + 4 * (k / per_word * PANEL + v * LANES));
        if (k % per_word == 0 && k + per_word <= rows.end) {
            UNROLL for (int i = 0; i < per_word; i++, to += PANEL)
                EACH_VECTOR store(to + v * LANES, (centred_code(line[v], bits, i) + shifts[v]) * scales[v]);
            k += per_word;
        } else {
            EACH_VECTOR store(to + v * LANES, (centred_code(line[v], bits, k % per_word) + shifts[v]) * scales[v]);
            k++, to += PANEL;
        }
    }
}

INLINE void unpack_codes(int bits, const WeightLayout *layout, const char *panel, Range rows, float *to) {
    BlockBytes bytes = block_bytes(layout);
    int64_t length = layout->block, index = rows.begin / length;
    for (const char *block = panel + index * bytes.size; index * length < rows.end; index++, block += bytes.size) {
        Vec scales[VECTORS], shifts[VECTORS];
        EACH_VECTOR {
            scales[v] = load_numbers(layout->scales, block + bytes.scales_at, v * LANES);
            shifts[v] =
                layout->zero_points ? load_shifts(layout, bits, block + bytes.zero_points_at, v * LANES) : splat(0);
        }
        Range inside = {MAX(rows.begin - index * length, 0), MIN(rows.end - index * length, length)};
        unpack_block(bits, block, scales, shifts, inside, to);
        to += (inside.end - inside.begin) * PANEL;
    }
}

const float *unpack_panels(const NarrowPanels *w, int64_t first, int64_t count, int64_t rows) {
    Range range = {w->first_row, w->first_row + rows};
    for (int64_t i = 0; i < count; i++) {
        const char *panel = w->panels + (first + i) * w->panel_bytes;
        float *to = w->room + i * rows * PANEL;
        switch (w->layout->format) {
        case WEIGHTS_F16: unpack_floats(DT_F16, 2, panel, range, to); break;
        case WEIGHTS_BF16: unpack_floats(DT_BF16, 2, panel, range, to); break;
        case WEIGHTS_Q8: unpack_codes(8, w->layout, panel, range, to); break;
        case WEIGHTS_Q4: unpack_codes(4, w->layout, panel, range, to); break;
        case WEIGHTS_Q2: unpack_codes(2, w->layout, panel, range, to); break;
        default: unpack_floats(DT_F32, 4, panel, range, to); break;
        }
    }
    return w->room;
}

static void run_unpack(const PreparedKernel *prepared, char *const *operands, G_GNUC_UNUSED int part,
                       G_GNUC_UNUSED Worker *worker) {
    const PackedMatrixAttrs *attrs = prepared->kernel->op.attrs;
    const View *matrix = prepared->kernel->operands;
    unpack_panels(&(NarrowPanels){&attrs->layout, operands[0], matrix->strides[1], .room = (float *)operands[1]}, 0,
                  matrix->type.dims[1], attrs->depth);
}

static bool prepare_unpack(const Kernel *kernel, G_GNUC_UNUSED int threads, PreparedKernel *prepared) {
    prepared->run = run_unpack;
    return is_contiguous(kernel->operands, -1) && view_is_dense(kernel_result(kernel));
}

const Codelet ISA(unpack_codelet) = {"unpack", &unpack_panels_primitive, prepare_unpack};

// ---- gather_packed

// `column` counts within the panel.
INLINE void gather_codes(int bits, const WeightLayout *layout, const char *block, int64_t column, int64_t depth,
                         float *row) {
    BlockBytes bytes = block_bytes(layout);
    int64_t lane = column % LANES, per_word = 32 / bits;
    for (int64_t first = 0; first < depth; first += layout->block, block += bytes.size) {
        float scale = load_numbers(layout->scales, block + bytes.scales_at, column - lane)[lane];
        float shift =
            layout->zero_points ? load_shifts(layout, bits, block + bytes.zero_points_at, column - lane)[lane] : 0;
        int64_t length = MIN(layout->block, depth - first);
        for (int64_t k = 0; k < length; k += LANES) {
            const char *word = block + 4 * (k / per_word * PANEL + column);
            Vec words = splat_bits(word);
            UNROLL for (int i = 1; i < LANES / per_word; i++) if (k + i * per_word < length) words =
                choose(lane_numbers() >= (int32_t)(i * per_word), splat_bits(word + 4 * i * PANEL), words);
            UVec places = (UVec)(lane_numbers() + (int32_t)(k % per_word)) * (uint32_t)bits % 32;
            store_some(row + first + k, (centred_code((UVec)words >> places, bits, 0) + shift) * scale, length - k);
        }
    }
}

INLINE void gather_floats(DType dtype, int size, const char *panel, int64_t column, int64_t depth, float *row) {
    char numbers[LANES * sizeof(float)] = {0};
    for (int64_t first = 0; first < depth; first += LANES) {
        for (int64_t k = first; k < MIN(first + LANES, depth); k++)
            memcpy(numbers + (k - first) * size, panel + (k * PANEL + column) * size, size);
        store_some(row + first, load_numbers(dtype, numbers, 0), depth - first);
    }
}

static void run_gather_packed(const PreparedKernel *prepared, char *const *operands, int part,
                              G_GNUC_UNUSED Worker *worker) {
    const PackedMatrixAttrs *attrs = prepared->kernel->op.attrs;
    const View *table = prepared->kernel->operands, *indices = table + 1, *y = table + 2;
    Range range = range_of_part(y->type.dims[1], prepared->parts, part);
    for (int64_t i = range.begin; i < range.end; i++) {
        int64_t index = ((const int64_t *)operands[1])[i * indices->strides[1]], depth = attrs->depth;
        float *row = (float *)operands[2] + i * y->strides[1];
        if (index < 0 || index >= attrs->columns) {
            memset(row, 0, depth * sizeof(float));
            continue;
        }
        const char *panel = operands[0] + index / PANEL * table->strides[1];
        int64_t column = index % PANEL;
        switch (attrs->layout.format) {
        case WEIGHTS_F16: gather_floats(DT_F16, 2, panel, column, depth, row); break;
        case WEIGHTS_BF16: gather_floats(DT_BF16, 2, panel, column, depth, row); break;
        case WEIGHTS_Q8: gather_codes(8, &attrs->layout, panel, column, depth, row); break;
        case WEIGHTS_Q4: gather_codes(4, &attrs->layout, panel, column, depth, row); break;
        case WEIGHTS_Q2: gather_codes(2, &attrs->layout, panel, column, depth, row); break;
        default: gather_floats(DT_F32, 4, panel, column, depth, row); break;
        }
    }
}

static bool prepare_gather_packed(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const Type *y = &kernel_result(kernel)->type;
    prepared->parts = parts_for(y->dims[1], (double)type_count(y), threads);
    prepared->run = run_gather_packed;
    return is_contiguous(kernel->operands, -1) && is_contiguous(kernel_result(kernel), -1);
}

const Codelet ISA(gather_packed_codelet) = {"gather_packed", &gather_packed_primitive, prepare_gather_packed};
