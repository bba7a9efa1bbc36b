// Control flow on tiles. Results get fixed memory, into which the bodies copy their outputs, and jumps do the rest. All
// tiles take a jump together, on a condition that one of them holds.
#include "backend/fused/control.h"
#include "backend/tile/lower/mapper.h"
#include "backend/tile/lower/tables.h"
#include "ir/ops/control.h"

#include <string.h>

typedef struct {
    Mapper *m;
    const Node *node;
    int carried;
    Mapping **inputs, **results; // a counted loop's sequences and stacks are tables; a stack that nothing reads is NULL
    Mapping *index;              // a counted loop's, of which the body may overwrite its own copy
} BodyPorts;

static void lower_branch(void *data, Graph *body) {
    const BodyPorts *ports = data;
    lower_body(ports->m, body, ports->inputs, ports->results);
}

static void carry(const BodyPorts *ports, Mapping *const *from) {
    assembler_step(ports->m->assembler, STEP_EXCHANGE, "Carry", ports->node->origin, 0);
    for (int i = 0; i < ports->carried; i++)
        copy_mapping(ports->m, from[i], ports->results[i]);
    if (ports->index)
        copy_mapping(ports->m, from[0], ports->index);
}

// The body writes a second set of results, since it may still read one carried value after another's next is ready.
static void lower_round(void *data, Graph *body) {
    const BodyPorts *ports = data;
    Mapper *m = ports->m;
    const Node *node = ports->node;
    g_autofree Mapping **inputs = g_memdup2(ports->inputs, node->op.input_count * sizeof(Mapping *));
    g_autofree Mapping **next = g_new(Mapping *, node->op.output_count);
    for (int i = ports->carried; i < ports->carried + node_control(node)->sequences; i++)
        inputs[i] = table_row(m, inputs[i], ports->index, graph_input(body, i), node->origin);
    for (int i = 0; i < node->op.output_count; i++)
        next[i] = mapper_keep(m, blank_mapping(m, graph_output(body, i)->value));
    lower_body(m, body, inputs, next);
    for (int i = ports->carried; i < node->op.output_count; i++)
        if (ports->results[i])
            table_put_row(m, ports->results[i], ports->index, next[i], node->origin);
    carry(ports, next);
}

void lower_control_flow(Mapper *m, Node *node) {
    const ControlAttrs *control = node_control(node);
    bool is_if = node->op.primitive == &if_primitive, is_counted = node->op.primitive == &counted_loop_primitive;
    int fixed = is_counted ? (int)control->carried : node->op.output_count;
    g_autofree Mapping **operands = g_new0(Mapping *, node->op.input_count + node->op.output_count);
    Mapping **results = operands + node->op.input_count;
    for (int i = 0; i < node->op.input_count; i++) {
        operands[i] = on_chip(m, node->inputs[i]);
        if (i >= fixed && i < fixed + control->sequences)
            operands[i] = table_of(m, node->inputs[i], operands[i], node->origin);
    }
    for (int i = 0; i < node->op.output_count; i++)
        if (i < fixed)
            mapper_define(m, &node->outputs[i], results[i] = blank_mapping(m, &node->outputs[i]));
        else if (node->outputs[i].readers > 0)
            results[i] = table_of(m, &node->outputs[i], NULL, node->origin);

    BodyPorts ports = {m, node, is_if ? 0 : fixed, operands + is_if, results};
    ports.index = is_counted ? mapper_keep(m, blank_mapping(m, node->outputs)) : NULL;
    carry(&ports, operands);
    memcpy(operands, results, ports.carried * sizeof(Mapping *));
    const Piece *piece = mapping_piece(operands[0], 0);
    Operand condition = piece_operand(piece, DT_BOOL, &piece->box);
    lower_to_jumps(m->assembler, node, &condition, is_if ? lower_branch : lower_round, &ports);
    for (int i = fixed; i < node->op.output_count; i++)
        if (results[i])
            mapper_define(m, &node->outputs[i], mapping_copy(reshaped(m, results[i], dims_of(&node->outputs[i]))));
}
