// Sets up the epilogue of the convolution of bytes, and applies it to sums that wait in memory.
#include "backend/codelets/integer/requantize.h"

#include "backend/codelets/taps.h"

#include <math.h>

Requantizer requantizer_for(const Kernel *kernel) {
    const Requantization *e = &((const ByteConvAttrs *)kernel->op.attrs)->ending;
    DType residual =
        kernel->op.input_count > INTEGER_RESIDUAL ? kernel->operands[INTEGER_RESIDUAL].type.dtype : DT_NONE;
    Requantizer r = {
        .form = FORM_ANY,
        .result = e->result,
        .residual_type = residual,
        .rounds_first = e->rounds_first,
        .first_low = (float)e->first_low,
        .first_high = (float)e->first_high,
        .first_scale = (float)e->first_scale,
        .residual_zero = (float)e->residual_zero,
        .residual_scale = (float)e->residual_scale,
        .last_scale = (float)e->last_scale,
        .low = (float)e->low,
        .high = (float)e->high,
        .zero_point = (int16_t)e->zero_point,
        .activation = e->activation == OP_COPY ? NULL : find_scalar_loop(e->activation, DT_F32, DT_F32),
    };
    if (e->result == DT_U8) {
        float lowest = (float)-e->zero_point;
        r.low = CLAMP(nearbyintf(r.low), lowest, lowest + UINT8_MAX);
        r.high = CLAMP(nearbyintf(r.high), lowest, lowest + UINT8_MAX);
        r.lowest_byte += (uint8_t)(r.low - lowest);
    }
    if (r.result == DT_U8 && !r.activation && r.last_scale == 1 && residual == (r.rounds_first ? DT_U8 : DT_NONE))
        r.form = r.rounds_first ? FORM_SUM_OF_BYTES : FORM_BYTES;
    bool adds_plainly = residual == DT_NONE || (residual == DT_F32 && r.residual_zero == 0 && r.residual_scale == 1);
    if (r.result == DT_F32 && !r.activation && r.last_scale == 1 && !r.rounds_first && adds_plainly)
        r.form = FORM_FLOATS;
    return r;
}

// Some columns' entries of a vector that may repeat one number.
INLINE Vec load_terms(const Call *call, IntegerConvInput input, int64_t first, int64_t count) {
    int64_t stride = call->kernel->operands[input].strides[0];
    const float *terms = (const float *)call->operands[input] + first * stride;
    if (stride == 1)
        return load_some(terms, count);
    if (stride == 0)
        return splat_bits(terms);
    float gathered[LANES] = {0};
    for (int lane = 0; lane < MIN(count, LANES); lane++)
        memcpy(&gathered[lane], terms + lane * stride, sizeof(float));
    return load(gathered);
}

bool begin_strip(const Call *call, const Columns *columns, int x_offset, Requantizer *r, IVec *start, IVec *w_zero) {
    const ByteConvAttrs *attrs = call->kernel->op.attrs;
    const Type *x = &call->kernel->operands[INTEGER_X].type, *w = &call->kernel->operands[INTEGER_W].type;
    uint32_t x_zero = *(const uint8_t *)call->operands[INTEGER_X_ZERO] - x_offset;
    const int64_t *kernel = attrs->window.kernel.at;
    uint32_t depth = (uint32_t)(kernel[0] * kernel[1] * kernel[2]) * ((uint32_t)x->dims[4] / (uint32_t)attrs->groups);
    IVec any = {0};
    r->columns = columns->count;
    for (int v = 0; v * LANES < columns->count; v++) {
        int64_t first = columns->first + v * LANES, count = columns->count - v * LANES;
        const char *last_row = columns->packed + ((v / PANEL_VECTORS + 1) * w->dims[2] - 1) * PANEL_ROW_BYTES;
        UVec w_sums = (UVec)((IVec)load_bytes(last_row + v % PANEL_VECTORS * VECTOR_BYTES) >> 1);
        UVec zero = (UVec)load_terms(call, INTEGER_W_ZERO, first, count) - (attrs->unsigned_weights ? 128 : 0);
        w_zero[v] = (IVec)zero & (lane_numbers() < (int32_t)count);
        any |= w_zero[v];
        start[v] = (IVec)((UVec)load_terms(call, INTEGER_START, first, count) - x_zero * (w_sums - depth * zero));
        r->scale[v] = load_terms(call, INTEGER_SCALE, first, count);
        r->bias[v] = load_terms(call, INTEGER_BIAS, first, count);
    }
    int32_t all = 0;
    for (int lane = 0; lane < LANES; lane++)
        all |= any[lane];
    return all != 0;
}

static char *pixel_in(const Call *call, int operand, const int64_t *pixel, int64_t column) {
    const View *view = &call->kernel->operands[operand];
    return call->operands[operand] + (pixel_offset(view, pixel) + column) * dtype_size(view->type.dtype);
}

void aim_requantizer(const Call *call, const int64_t *pixel, int64_t column, Requantizer *r) {
    int inputs = call->kernel->op.input_count;
    r->y = pixel_in(call, inputs, pixel, column);
    r->residual = inputs > INTEGER_RESIDUAL ? pixel_in(call, INTEGER_RESIDUAL, pixel, column) : NULL;
}

INLINE void requantize_rows(const Requantizer *shared, Form form, bool whole, int panels, int64_t first, int64_t rows,
                            IVec *sums) {
    const Requantizer own = *shared, *r = &own; // a copy, which the stores cannot change, stays in registers
    int vectors = panels * PANEL_VECTORS;
    if (form == FORM_ANY && r->activation && r->result != DT_I32) {
        for (int64_t i = 0; i < rows; i++)
            EACH_VECTOR sums[i * vectors + v] = (IVec)real_sum(r, form, whole, sums[i * vectors + v], first + i, v);
        r->activation(sums, (const void *[]){sums}, rows * vectors * LANES);
    }
    if (form == FORM_ANY ? r->result == DT_U8 : form != FORM_FLOATS)
        for (int64_t i = 0; i < rows; i += rows_together(vectors))
            write_bytes(r, form, whole, vectors, first + i, rows - i, sums + i * vectors);
    else
        for (int64_t i = 0; i < rows; i++)
            write_words(r, form, whole, vectors, first + i, sums + i * vectors);
}

// clang-format off
#define DEFINE(form, whole, panels) \
    static void form##_##whole##_##panels(const Requantizer *r, int64_t first, int64_t rows, IVec *sums) { \
        requantize_rows(r, form, whole, panels, first, rows, sums); \
    }
#define LIST(form, whole, panels) [form][whole][(panels) - 1] = form##_##whole##_##panels,
#define FOR_EACH_FORM(X, p) \
    X(FORM_BYTES, 0, p) X(FORM_BYTES, 1, p) X(FORM_SUM_OF_BYTES, 0, p) X(FORM_SUM_OF_BYTES, 1, p) \
    X(FORM_FLOATS, 0, p) X(FORM_FLOATS, 1, p) X(FORM_ANY, 0, p) X(FORM_ANY, 1, p)
#if LANES == 16
#define FOR_EACH_LOOP(X) FOR_EACH_FORM(X, 1) FOR_EACH_FORM(X, 2) FOR_EACH_FORM(X, 3) FOR_EACH_FORM(X, 4)
#else
#define FOR_EACH_LOOP(X) FOR_EACH_FORM(X, 1)
#endif
// clang-format on

FOR_EACH_LOOP(DEFINE)

RequantizeRows *requantize_rows_for(const Requantizer *r, int panels) {
    static RequantizeRows *const loops[FORM_COUNT][2][STRIP_PANELS] = {FOR_EACH_LOOP(LIST)};
    return loops[r->form][r->columns == panels * PANEL][panels - 1];
}
