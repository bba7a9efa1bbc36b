// Control flow on tiles. Results get fixed memory, into which the bodies copy their outputs, and jumps do the rest. All
// tiles take a jump together, on a condition that one of them holds.
#include "ir/control.h"
#include "backend/tile/mapper.h"

static int jump_unless(Mapper *m, const Mapping *condition) {
    const Piece *piece = mapping_piece(condition, 0);
    Operand operand = piece_operand(piece, DT_BOOL, &piece->box);
    return assembler_jump(m->assembler, &operand, 0);
}

static void lower_if(Mapper *m, const Node *node, Mapping *const *operands, Mapping *const *results) {
    int to_else = jump_unless(m, operands[0]);
    lower_body(m, node_control(node)->bodies[0], operands + 1, results);
    int to_end = assembler_jump(m->assembler, NULL, 0);
    assembler_retarget(m->assembler, to_else, assembler_label(m->assembler));
    lower_body(m, node_control(node)->bodies[1], operands + 1, results);
    assembler_retarget(m->assembler, to_end, assembler_label(m->assembler));
}

static void carry(Mapper *m, const Node *loop, Mapping *const *from, Mapping *const *to) {
    assembler_step(m->assembler, STEP_EXCHANGE, "Carry", loop->origin, 0);
    for (int i = 0; i < loop->op.output_count; i++)
        copy_mapping(m, from[i], to[i]);
}

// The body writes a second set of results, since it may still read one carried value after another's next is ready.
static void lower_loop(Mapper *m, const Node *node, Mapping **operands, Mapping *const *carried) {
    carry(m, node, operands, carried);
    g_autofree Mapping **next = g_new(Mapping *, node->op.output_count);
    for (int i = 0; i < node->op.output_count; i++) {
        operands[i] = carried[i];
        next[i] = mapper_keep(m, blank_mapping(m, &node->outputs[i]));
    }
    int top = assembler_label(m->assembler), to_end = jump_unless(m, carried[0]);
    lower_body(m, node_control(node)->bodies[0], operands, next);
    carry(m, node, next, carried);
    assembler_jump(m->assembler, NULL, top);
    assembler_retarget(m->assembler, to_end, assembler_label(m->assembler));
}

void lower_control_flow(Mapper *m, Node *node) {
    g_autofree Mapping **operands = g_new(Mapping *, node->op.input_count + node->op.output_count);
    Mapping **results = operands + node->op.input_count;
    for (int i = 0; i < node->op.input_count; i++)
        operands[i] = on_chip(m, node->inputs[i]);
    for (int i = 0; i < node->op.output_count; i++)
        mapper_define(m, &node->outputs[i], results[i] = blank_mapping(m, &node->outputs[i]));
    if (node->op.primitive == &if_primitive)
        lower_if(m, node, operands, results);
    else
        lower_loop(m, node, operands, results);
}
