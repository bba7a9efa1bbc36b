// Packs 8-bit weights in panels of quads.
#include "backend/codelets/integer/bytes.h"
#include "backend/fused/byte_conv.h"

// One tap of a panel's columns: `channels` bytes of each, to byte `at` of its weights onwards.
static void pack_tap(uint8_t *restrict panel, int64_t at, const uint8_t *restrict from, const View *w,
                     int64_t columns) {
    int64_t channels = w->type.dims[5], column_step = w->strides[1], step = w->strides[5], c = 0;
    for (; at % QUAD == 0 && c + QUAD <= channels; c += QUAD) {
        uint8_t *row = panel + (at + c) * PANEL;
        const uint8_t *first = from + c * step;
        if (step == 1)
            for (int64_t column = 0; column < columns; column++)
                memcpy(row + column * QUAD, first + column * column_step, QUAD);
        else if (column_step == 1 && columns == PANEL)
            for (int column = 0; column < PANEL; column++)
                UNROLL for (int i = 0; i < QUAD; i++) row[column * QUAD + i] = first[column + i * step];
        else
            for (int64_t column = 0; column < columns; column++)
                UNROLL for (int i = 0; i < QUAD; i++) row[column * QUAD + i] = first[column * column_step + i * step];
    }
    for (; c < channels; c++)
        for (int64_t column = 0; column < columns; column++)
            panel[(at + c) / QUAD * PANEL_ROW_BYTES + column * QUAD + (at + c) % QUAD] =
                from[column * column_step + c * step];
}

// Makes the bytes signed, and writes the last row.
static void finish_panel(uint8_t *panel, int64_t quads, uint8_t offset) {
    Vec sums[PANEL / LANES] = {0}, ones = (Vec)((Shorts){0} + 1);
    Shorts large[PANEL / LANES] = {0};
    for (; quads > 0; quads--, panel += PANEL_ROW_BYTES)
        UNROLL for (int v = 0; v < PANEL / LANES; v++) {
            Bytes w = load_bytes(panel + v * VECTOR_BYTES) - offset;
            store_bytes(panel + v * VECTOR_BYTES, w);
            Shorts pair = ((Shorts)((UVec)w << 8) >> 8) + ((Shorts)w >> 8);
            sums[v] = mul_add_pairs((Vec)pair, ones, sums[v]);
            large[v] |= (pair > INT16_MAX / UINT8_MAX) | (pair < INT16_MIN / UINT8_MAX); // never if their signs differ
        }
    for (int v = 0; v < PANEL / LANES; v++)
        store_bytes(panel + v * VECTOR_BYTES, (Bytes)(((UVec)sums[v] << 1) - (UVec)((IVec)large[v] != 0)));
}

static void run_pack_quads(const PreparedKernel *prepared, char *const *operands, int part,
                           G_GNUC_UNUSED Worker *worker) {
    const View *w = &prepared->kernel->operands[0], *packed = w + 1;
    const int64_t *dims = w->type.dims, *strides = w->strides;
    int64_t panels = packed->type.dims[1], quads = packed->type.dims[2] - 1;
    const PackQuadsAttrs *attrs = prepared->kernel->op.attrs;
    int64_t run_taps = attrs->whole_rows ? dims[4] : 1, parts = attrs->cuts + 1, width = dims[1] / parts;
    int64_t run_bytes = round_up(run_taps * dims[5], QUAD);
    uint8_t offset = w->type.dtype == DT_U8 ? 128 : 0;
    Range range = range_of_part(dims[0] * parts * panels, prepared->parts, part);
    for (int64_t i = range.begin; i < range.end; i++) {
        int64_t first = i % panels * PANEL, columns = MIN(PANEL, width - first), group = i / panels, taps = 0;
        uint8_t *panel = (uint8_t *)operands[1] + i * (quads + 1) * PANEL_ROW_BYTES;
        const uint8_t *from =
            (const uint8_t *)operands[0] + group / parts * strides[0] + (group % parts * width + first) * strides[1];
        if (columns < PANEL || run_bytes != run_taps * dims[5])
            memset(panel, offset, quads * PANEL_ROW_BYTES);
        FOR_EACH_INDEX (tap, dims + 2, 3) {
            pack_tap(panel, taps / run_taps * run_bytes + taps % run_taps * dims[5],
                     from + tap[0] * strides[2] + tap[1] * strides[3] + tap[2] * strides[4], w, columns);
            taps++;
        }
        finish_panel(panel, quads, offset);
    }
}

static bool prepare_pack_quads(const Kernel *kernel, int threads, PreparedKernel *prepared) {
    const View *packed = kernel_result(kernel);
    prepared->run = run_pack_quads;
    prepared->parts =
        parts_for(packed->type.dims[0] * packed->type.dims[1], (double)type_count(&packed->type) / 2, threads);
    return view_is_dense(packed);
}

const Codelet ISA(pack_quads_codelet) = {"pack_quads", &pack_quads_primitive, prepare_pack_quads};
