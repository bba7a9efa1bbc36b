#include "backend/fused/recurrence.h"

#include "ir/ops/common.h"

#include <string.h>

Type packed_recurrence_weights(bool quantised, int64_t matrices, int64_t units) {
    int64_t panels = ceil_div(units, PANEL);
    return quantised ? type_make(DT_I8, DIMS(matrices, panels, ceil_div(units, 4) + 1, 4 * PANEL))
                     : type_make(DT_F32, DIMS(matrices, panels, units, PANEL));
}

static bool infer_packed_recurrence(const Op *op, const Type *inputs, Type *outputs, GError **error) {
    const Type *hidden = &inputs[RECURRENCE_HIDDEN];
    if (!expect_rank(hidden, 3, 3, "the hidden state", error))
        return false;
    bool quantised = op->input_count == RECURRENCE_OPERANDS;
    int64_t directions = hidden->dims[0], units = hidden->dims[2];
    int gates = cell_gates(((const RecurrenceAttrs *)op->attrs)->cell);
    Type plain[RECURRENCE_OPERANDS];
    memcpy(plain, inputs, op->input_count * sizeof *inputs);
    plain[RECURRENCE_WEIGHTS] = type_make(quantised ? inputs[RECURRENCE_ZERO_POINTS].dtype : DT_F32,
                                          DIMS(directions, units, gates * MIN(units, MAX_ELEMENTS)));
    if (!expect_type(hidden, DT_F32, type_dims(hidden), "the hidden state", error) ||
        !recurrence_primitive.infer(op, plain, outputs, error))
        return false;
    Type packed = packed_recurrence_weights(quantised, directions * gates, units);
    return expect_type(&inputs[RECURRENCE_WEIGHTS], packed.dtype, type_dims(&packed), "the weights", error);
}

const Primitive packed_recurrence_primitive = {
    .name = "packed_recurrence",
    .attrs_size = sizeof(RecurrenceAttrs),
    .fields = recurrence_fields,
    .min_inputs = RECURRENCE_SCALES,
    .max_inputs = RECURRENCE_OPERANDS,
    .several_outputs = true,
    .infer = infer_packed_recurrence,
};
