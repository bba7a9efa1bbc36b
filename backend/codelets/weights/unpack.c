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

enum { GATHERED_ROWS = 128 }; // of a panel, at a time

static void run_gather_packed(const PreparedKernel *prepared, char *const *operands, int part, Worker *worker) {
    const PackedMatrixAttrs *attrs = prepared->kernel->op.attrs;
    const View *table = prepared->kernel->operands, *indices = table + 1, *y = table + 2;
    NarrowPanels w = {&attrs->layout, operands[0], table->strides[1], .room = worker->scratch};
    Range range = range_of_part(y->type.dims[1], prepared->parts, part);
    for (int64_t i = range.begin; i < range.end; i++) {
        int64_t column = ((const int64_t *)operands[1])[i * indices->strides[1]];
        float *row = (float *)operands[2] + i * y->strides[1];
        if (column < 0 || column >= attrs->columns) {
            memset(row, 0, attrs->depth * sizeof(float));
            continue;
        }
        for (w.first_row = 0; w.first_row < attrs->depth; w.first_row += GATHERED_ROWS) {
            int64_t count = MIN(GATHERED_ROWS, attrs->depth - w.first_row);
            const float *panel = unpack_panels(&w, column / PANEL, 1, count);
            for (int64_t k = 0; k < count; k++)
                row[w.first_row + k] = panel[k * PANEL + column % PANEL];
        }
    }
}

static bool prepare_gather_packed(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const Type *y = &kernel_result(kernel)->type;
    prepared->parts = parts_for(y->dims[1], 4 * (double)type_count(y), threads);
    prepared->scratch_bytes = sizeof(float) * GATHERED_ROWS * PANEL;
    prepared->run = run_gather_packed;
    return is_contiguous(kernel->operands, -1) && is_contiguous(kernel_result(kernel), -1);
}

const Codelet ISA(gather_packed_codelet) = {"gather_packed", &gather_packed_primitive, prepare_gather_packed};
