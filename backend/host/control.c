// Control flow on the host. Results get dense buffers, which are the output ports of the bodies, and jumps do the rest.
// A loop's body updates its carried values where they lie, as a training step does its weights.
#include "backend/fused/control.h"
#include "backend/host/lowering.h"
#include "ir/ops/control.h"

typedef struct {
    Lowering *l;
    const Operand *inputs, *results;
} BodyPorts;

static void lower_between_ports(void *data, Graph *body) {
    const BodyPorts *ports = data;
    lower_graph(ports->l, body, ports->inputs, ports->results);
}

void lower_control(Lowering *l, const Node *node) {
    g_autofree Operand *operands = g_new(Operand, node->op.input_count + node->op.output_count);
    Operand *results = operands + node->op.input_count;
    for (int i = 0; i < node->op.input_count; i++)
        operands[i] = operand_for(l, node->inputs[i]);
    for (int i = 0; i < node->op.output_count; i++) {
        results[i] = new_operand(l, &node->outputs[i].type, NO_DIMS);
        buffer_state(l, results[i].buffer)->overwritable = false;
    }
    bool is_loop = node->op.primitive == &loop_primitive;
    begin_step(l, 0);
    for (int i = 0; is_loop && i < node->op.output_count; i++)
        add_conversion(l, operands[i], results[i]);
    lower_to_jumps(l->assembler, node, is_loop ? results : operands, lower_between_ports,
                   &(BodyPorts){l, operands + !is_loop, results});
    for (int i = 0; i < node->op.output_count; i++) {
        *buffer_state(l, results[i].buffer) = (BufferState){.overwritable = true};
        set_operand(l, l->operands, &node->outputs[i], results[i]);
    }
}
