// Lowers a recurrence to one step, whose codelet runs the whole sequence.
#include "backend/fused/recurrence.h"

#include "backend/host/lowering.h"

// `w` is [directions, units, gates * units].
static Operand gate_panels(Lowering *l, Value *w, int gates) {
    int64_t directions = dim_of(w, 0), units = dim_of(w, 1);
    bool quantised = !dtype_is_float(dtype_of(w));
    Weights weights = weights_of(l, w);
    weights.operand.view = view_transposed(&weights.operand.view, DIMS(0, 2, 1));
    if (!quantised)
        return packed_in_panels(l, reshaped_weights(l, weights, DIMS(directions * gates, units, units)));
    return packed_in_quads(l, reshaped_weights(l, weights, DIMS(directions, gates * units, 1, 1, 1, units)),
                           (PackQuadsAttrs){.cuts = gates - 1});
}

bool recurrence_has_codelet(const Node *node) {
    return node->op.primitive == &recurrence_primitive && dtype_of(node->outputs) == DT_F32;
}

void lower_recurrence(Lowering *l, const Node *node) {
    int count = node->op.input_count, gates = cell_gates(((const RecurrenceAttrs *)node->op.attrs)->cell);
    Operand operands[RECURRENCE_OPERANDS + RECURRENCE_RESULTS];
    for (int i = 0; i < count; i++)
        if (i != RECURRENCE_WEIGHTS)
            operands[i] = operand_for(l, node->inputs[i]);
    operands[RECURRENCE_SHARES] = contiguous_along(l, operands[RECURRENCE_SHARES], -1);
    operands[RECURRENCE_WEIGHTS] = gate_panels(l, node->inputs[RECURRENCE_WEIGHTS], gates);
    for (int i = 0; i < RECURRENCE_RESULTS; i++) {
        operands[count + i] = place_value(l, &node->outputs[i], NO_DIMS);
        set_operand(l, l->operands, &node->outputs[i], operands[count + i]);
    }
    begin_step(l, node_flops(node));
    assembler_vertex(l->assembler, 0, &(Op){&packed_recurrence_primitive, node->op.attrs, count, RECURRENCE_RESULTS},
                     operands);
}
