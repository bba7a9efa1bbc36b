// Control flow on the host. Results get dense buffers, which are the output ports of the bodies, and jumps do the rest.
// A loop's body updates its carried values where they lie, as a training step does its weights.
#include "ir/control.h"
#include "backend/host/lowering.h"

static void lower_if(Lowering *l, Graph *const *branches, const Operand *operands, const Operand *results) {
    int to_else = assembler_jump(l->assembler, &operands[0], 0);
    lower_graph(l, branches[0], operands + 1, results);
    int to_end = assembler_jump(l->assembler, NULL, 0);
    assembler_retarget(l->assembler, to_else, assembler_label(l->assembler));
    lower_graph(l, branches[1], operands + 1, results);
    assembler_retarget(l->assembler, to_end, assembler_label(l->assembler));
}

static void lower_loop(Lowering *l, Graph *body, const Operand *operands, const Operand *carried) {
    begin_step(l, 0);
    for (guint i = 0; i < body->outputs->len; i++)
        add_conversion(l, operands[i], carried[i]);
    int top = assembler_label(l->assembler), to_end = assembler_jump(l->assembler, &carried[0], 0);
    lower_graph(l, body, operands, carried);
    assembler_jump(l->assembler, NULL, top);
    assembler_retarget(l->assembler, to_end, assembler_label(l->assembler));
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
    if (node->op.primitive == &if_primitive)
        lower_if(l, node_control(node)->bodies, operands, results);
    else
        lower_loop(l, node_control(node)->bodies[0], operands, results);
    for (int i = 0; i < node->op.output_count; i++) {
        *buffer_state(l, results[i].buffer) = (BufferState){.overwritable = true};
        set_operand(l, l->operands, &node->outputs[i], results[i]);
    }
}
