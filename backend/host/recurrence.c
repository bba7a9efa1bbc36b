// Lowers a recurrence to one step, whose codelet runs the whole sequence.
#include "backend/fused/recurrence.h"

#include "backend/host/lowering.h"
#include "ir/constant.h"

// `w` is [directions, units, gates * units].
static void fill_byte_panels(Tensor *panels, const Tensor *w) {
    int64_t units = w->type.dims[1], gates = w->type.dims[2] / units, quads = panels->type.dims[2] - 1;
    const uint8_t *from = w->data, flip = w->type.dtype == DT_U8 ? 128 : 0;
    for (int64_t direction = 0; direction < w->type.dims[0]; direction++)
        for (int64_t k = 0; k < units; k++)
            for (int64_t gate = 0; gate < gates; gate++)
                for (int64_t unit = 0; unit < units; unit++) {
                    int64_t number = (direction * gates + gate) * panels->type.dims[1] + unit / PANEL;
                    int8_t *panel = (int8_t *)panels->data + number * (quads + 1) * 4 * PANEL;
                    int8_t weight = (int8_t)(*from++ ^ flip);
                    panel[(k / 4 * PANEL + unit % PANEL) * 4 + k % 4] = weight;
                    ((int32_t *)panels->data)[(number * (quads + 1) + quads) * PANEL + unit % PANEL] += weight;
                }
}

static Operand byte_weights(Lowering *l, const Value *w, int gates) {
    Type type = packed_recurrence_weights(true, dim_of(w, 0) * gates, dim_of(w, 1));
    Key key = key_derive(w->key, "gates", sizeof "gates");
    g_autoptr(Tensor) panels = weight_store_find(l->store, key);
    g_autoptr(Tensor) contents = panels || l->error ? NULL : constant_tensor(w, &l->error);
    if (contents && (panels = weight_store_allocate(l->store, &type, &l->error))) {
        fill_byte_panels(panels, contents);
        weight_store_add(l->store, key, panels);
    }
    return panels ? (Operand){view_dense(&type, NULL), assembler_weight(l->assembler, panels)}
                  : new_operand(l, &type, NO_DIMS);
}

static Operand float_weights(Lowering *l, Value *w, int gates) {
    Weights weights = weights_of(l, w);
    weights.operand.view = view_transposed(&weights.operand.view, DIMS(0, 2, 1));
    return packed_in_panels(l, reshaped_weights(l, weights, DIMS(dim_of(w, 0) * gates, dim_of(w, 1), dim_of(w, 1))));
}

bool recurrence_has_codelet(const Node *node) {
    return node->op.primitive == &recurrence_primitive && dtype_of(node->outputs) == DT_F32 &&
           (node->op.input_count < RECURRENCE_OPERANDS || node->inputs[RECURRENCE_WEIGHTS]->is_constant);
}

void lower_recurrence(Lowering *l, const Node *node) {
    int count = node->op.input_count, gates = cell_gates(((const RecurrenceAttrs *)node->op.attrs)->cell);
    Operand operands[RECURRENCE_OPERANDS + RECURRENCE_RESULTS];
    for (int i = 0; i < count; i++)
        if (i != RECURRENCE_WEIGHTS)
            operands[i] = operand_for(l, node->inputs[i]);
    operands[RECURRENCE_SHARES] = contiguous_along(l, operands[RECURRENCE_SHARES], -1);
    Value *w = node->inputs[RECURRENCE_WEIGHTS];
    operands[RECURRENCE_WEIGHTS] =
        count == RECURRENCE_OPERANDS ? byte_weights(l, w, gates) : float_weights(l, w, gates);
    for (int i = 0; i < RECURRENCE_RESULTS; i++) {
        operands[count + i] = place_value(l, &node->outputs[i], NO_DIMS);
        set_operand(l, l->operands, &node->outputs[i], operands[count + i]);
    }
    begin_step(l, node_flops(node));
    assembler_vertex(l->assembler, 0, &(Op){&packed_recurrence_primitive, node->op.attrs, count, RECURRENCE_RESULTS},
                     operands);
}
