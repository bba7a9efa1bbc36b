// Control flow on the host. Results get dense buffers, which are the output ports of the bodies, and jumps do the rest.
// A loop's body updates its carried values where they lie, as a training step does its weights.
#include "backend/fused/control.h"
#include "backend/host/lowering.h"
#include "ir/ops.h"
#include "ir/ops/control.h"

typedef struct {
    Lowering *l;
    const Operand *inputs, *results;
} BodyPorts;

static void lower_between_ports(void *data, Graph *body) {
    const BodyPorts *ports = data;
    lower_graph(ports->l, body, ports->inputs, ports->results);
}

// Memory that a body writes one of its outputs to.
static Operand new_port(Lowering *l, const Type *type) {
    Operand port = new_operand(l, type, NO_DIMS);
    buffer_state(l, port.buffer)->overwritable = false;
    return port;
}

static void release_port(Lowering *l, const Value *result, Operand port) {
    *buffer_state(l, port.buffer) = (BufferState){.overwritable = true};
    set_operand(l, l->operands, result, port);
}

// ---- counted loop

typedef struct {
    Lowering *l;
    const Node *node;
    Operand *inputs, *outputs;   // of the body
    Operand *sequences, *stacks; // as tables, by the number of the operand or result
} Round;

// Turns [rounds, row...] into a table [B, rounds, C] with C contiguous, if its strides allow.
static bool view_as_table(View *view) {
    Dims dims = type_dims(&view->type), order = dims_iota(dims.count);
    for (int split = 1; split < MAX(dims.count, 2); split++) {
        for (int axis = 0; axis < split; axis++)
            order.at[axis] = (axis + 1) % split;
        View table = view_transposed(view, order);
        Dims shape = DIMS(dims_product(dims_range(dims, 1, split)), dims.at[0],
                          dims_product(dims_range(dims, split, dims.count)));
        if (view_reshape(&table, shape) && (table.strides[2] == 1 || shape.at[2] <= 1)) {
            *view = table;
            return true;
        }
    }
    return false;
}

static Operand sequence_table(Lowering *l, Operand sequence) {
    if (view_as_table(&sequence.view))
        return sequence;
    Operand copy = new_operand(l, &sequence.view.type, NO_DIMS);
    begin_helper_step(l, "copy");
    add_conversion(l, sequence, copy);
    view_as_table(&copy.view);
    return copy;
}

// A stack is written where it belongs, if that can be a table.
static Operand stack_table(Lowering *l, const Value *stack) {
    Operand place = place_value(l, stack, NO_DIMS), table = place;
    if (!view_as_table(&table.view)) {
        table = place = new_operand(l, &stack->type, NO_DIMS);
        view_as_table(&table.view);
    }
    set_operand(l, l->operands, stack, place);
    return table;
}

static Operand as_row_of(Operand row, const Operand *table) {
    view_reshape(&row.view, DIMS(table->view.type.dims[0], 1, table->view.type.dims[2]));
    return row;
}

static void lower_round(void *data, Graph *body) {
    const Round *round = data;
    Lowering *l = round->l;
    const ControlAttrs *loop = node_control(round->node);
    // The body moves the index on before its rows are stored.
    Operand index = repeated_to(round->inputs[0], DIMS(1, 1)), kept_index = new_port(l, &index.view.type);
    begin_helper_step(l, "rows");
    add_conversion(l, index, kept_index);
    for (int64_t i = loop->carried; i < loop->carried + loop->sequences; i++) {
        const Operand *table = &round->sequences[i];
        add_vertex(l, &gather_primitive, &(GatherAttrs){0}, 2,
                   (Operand[]){*table, repeated_to(index, DIMS(table->view.type.dims[0], 1)),
                               as_row_of(round->inputs[i], table)});
    }
    lower_graph(l, body, round->inputs, round->outputs);
    for (int64_t i = loop->carried; i < round->node->op.output_count; i++) {
        if (round->node->outputs[i].readers == 0)
            continue;
        begin_helper_step(l, "stack");
        add_vertex(l, &put_row_primitive, &(PutRowAttrs){0, loop->rounds}, 2,
                   (Operand[]){kept_index, as_row_of(round->outputs[i], &round->stacks[i]), round->stacks[i]});
    }
}

// A matmul would transpose such weights in every round.
static bool is_right_factor(const Graph *body, int input) {
    FOR_EACH_NODE (node, body)
        if (node->op.primitive == &matmul_primitive && node->inputs[1] == graph_input(body, input))
            return true;
    return false;
}

static void lower_counted_loop(Lowering *l, const Node *node) {
    const ControlAttrs *loop = node_control(node);
    const Graph *body = loop->bodies[0];
    int inputs = node->op.input_count, outputs = node->op.output_count;
    g_autofree Operand *operands = g_new(Operand, 2 * (size_t)(inputs + outputs));
    Round round = {l, node, operands, operands + inputs, operands + inputs + outputs};
    round.stacks = round.sequences + inputs;
    for (int i = 0; i < inputs; i++) {
        round.inputs[i] = operand_for(l, node->inputs[i]);
        if (i >= loop->carried + loop->sequences && is_right_factor(body, i)) {
            round.inputs[i] = contiguous_along(l, round.inputs[i], -1);
        } else if (i >= loop->carried && i < loop->carried + loop->sequences) {
            round.sequences[i] = sequence_table(l, round.inputs[i]);
            round.inputs[i] = new_port(l, &graph_input(body, i)->type);
        }
    }
    begin_step(l, 0);
    for (int i = 0; i < outputs; i++) {
        round.outputs[i] = new_port(l, &graph_output(body, i)->value->type);
        if (i < loop->carried) {
            add_conversion(l, round.inputs[i], round.outputs[i]);
            round.inputs[i] = round.outputs[i];
        } else if (node->outputs[i].readers > 0) {
            round.stacks[i] = stack_table(l, &node->outputs[i]);
        }
    }
    lower_to_jumps(l->assembler, node, NULL, lower_round, &round);
    for (int i = 0; i < loop->carried; i++)
        release_port(l, &node->outputs[i], round.outputs[i]);
}

// ---- if and loop

void lower_control(Lowering *l, const Node *node) {
    if (node->op.primitive == &counted_loop_primitive) {
        lower_counted_loop(l, node);
        return;
    }
    g_autofree Operand *operands = g_new(Operand, node->op.input_count + node->op.output_count);
    Operand *results = operands + node->op.input_count;
    for (int i = 0; i < node->op.input_count; i++)
        operands[i] = operand_for(l, node->inputs[i]);
    for (int i = 0; i < node->op.output_count; i++)
        results[i] = new_port(l, &node->outputs[i].type);
    bool is_loop = node->op.primitive == &loop_primitive;
    begin_step(l, 0);
    for (int i = 0; is_loop && i < node->op.output_count; i++)
        add_conversion(l, operands[i], results[i]);
    lower_to_jumps(l->assembler, node, is_loop ? results : operands, lower_between_ports,
                   &(BodyPorts){l, operands + !is_loop, results});
    for (int i = 0; i < node->op.output_count; i++)
        release_port(l, &node->outputs[i], results[i]);
}
