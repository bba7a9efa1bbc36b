// Control flow on tiles. Results get fixed memory, into which the bodies copy their outputs, and jumps do the rest. All
// tiles take a jump together, on a condition that one of them holds.
#include "backend/fused/control.h"
#include "backend/tile/lower/mapper.h"
#include "ir/ops/control.h"

#include <string.h>

typedef struct {
    Mapper *m;
    const Node *node;
    Mapping *const *inputs, *const *results;
} BodyPorts;

static void lower_branch(void *data, Graph *body) {
    const BodyPorts *ports = data;
    lower_body(ports->m, body, ports->inputs, ports->results);
}

static void carry(Mapper *m, const Node *loop, Mapping *const *from, Mapping *const *to) {
    assembler_step(m->assembler, STEP_EXCHANGE, "Carry", loop->origin, 0);
    for (int i = 0; i < loop->op.output_count; i++)
        copy_mapping(m, from[i], to[i]);
}

// The body writes a second set of results, since it may still read one carried value after another's next is ready.
static void lower_round(void *data, Graph *body) {
    const BodyPorts *ports = data;
    const Node *loop = ports->node;
    g_autofree Mapping **next = g_new(Mapping *, loop->op.output_count);
    for (int i = 0; i < loop->op.output_count; i++)
        next[i] = mapper_keep(ports->m, blank_mapping(ports->m, &loop->outputs[i]));
    lower_body(ports->m, body, ports->inputs, next);
    carry(ports->m, loop, next, ports->results);
}

void lower_control_flow(Mapper *m, Node *node) {
    g_autofree Mapping **operands = g_new(Mapping *, node->op.input_count + node->op.output_count);
    Mapping **results = operands + node->op.input_count;
    for (int i = 0; i < node->op.input_count; i++)
        operands[i] = on_chip(m, node->inputs[i]);
    for (int i = 0; i < node->op.output_count; i++)
        mapper_define(m, &node->outputs[i], results[i] = blank_mapping(m, &node->outputs[i]));
    bool is_loop = node->op.primitive == &loop_primitive;
    if (is_loop) {
        carry(m, node, operands, results);
        memcpy(operands, results, node->op.output_count * sizeof(Mapping *));
    }
    const Piece *piece = mapping_piece(operands[0], 0);
    Operand condition = piece_operand(piece, DT_BOOL, &piece->box);
    lower_to_jumps(m->assembler, node, &condition, is_loop ? lower_round : lower_branch,
                   &(BodyPorts){m, node, operands + !is_loop, results});
}
