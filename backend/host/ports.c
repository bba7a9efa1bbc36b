// Lays out a host program's inputs and outputs, and lowers the graph between them. They are dense, apart from appends.
//
// A state whose output is its input with more joined on shares one memory with it, which has room to spare along that
// axis. The concatenation then finds its first part in place, and copies nothing old.
#include "backend/host/lowering.h"
#include "ir/ops.h"

enum { LEAST_CAPACITY = 16 };

// The axis along which `longer` is made by appending to `past`, or -1.
static int appended_axis(const Value *past, const Value *longer) {
    int axis = -1;
    for (; longer != past; longer = longer->node->inputs[0]) {
        const ConcatAttrs *concat = longer->node->op.attrs;
        if (!made_by(longer, &concat_primitive) || (axis >= 0 && concat->axis != axis))
            return -1;
        axis = (int)concat->axis;
    }
    return axis;
}

// The type of the memory that the two share. Its capacity doubles, so growing costs a constant for each element.
static bool type_with_room(const Graph *graph, const StatePort *state, Type *roomy) {
    const Value *longer = graph_output(graph, state->output)->value;
    int axis = appended_axis(graph_input(graph, state->input), longer);
    if (axis < 0 || count_of(longer) == 0)
        return false;
    *roomy = longer->type;
    roomy->dims[axis] = LEAST_CAPACITY;
    while (roomy->dims[axis] < MAX(dim_of(longer, axis), state->capacity))
        roomy->dims[axis] *= 2;
    return type_check(roomy, NULL);
}

static void place_appends(Graph *graph, const GArray *states, Operand *inputs, Operand *outputs) {
    for (guint i = 0; states && i < states->len; i++) {
        const StatePort *state = &g_array_index(states, StatePort, i);
        Value *past = graph_input(graph, state->input), *longer = graph_output(graph, state->output)->value;
        Type roomy;
        if (!type_with_room(graph, state, &roomy))
            continue;
        Operand *output = &outputs[state->output], *input = &inputs[state->input];
        output->view = view_dense(&roomy, NULL);
        *input = *output;
        output->view.type = longer->type;
        input->view.type = past->type;
        for (; longer != past; longer = longer->node->inputs[0])
            longer->order = NO_DIMS;
    }
}

static void declare_appends(const Graph *graph, const GArray *states, Program *program) {
    for (guint i = 0; states && i < states->len; i++) {
        const StatePort *state = &g_array_index(states, StatePort, i);
        Port *output = &g_array_index(program->outputs, Port, state->output);
        Type roomy;
        if (!type_with_room(graph, state, &roomy))
            continue;
        output->type = g_array_index(program->inputs, Port, state->input).type = roomy;
        output->updates = state->input;
    }
}

Program *host_lower(Graph *graph, const Device *device, const LowerOptions *options, WeightStore *store,
                    GError **error) {
    g_autoptr(Assembler) assembler = assembler_new(device, graph);
    g_autoptr(GArray) buffers = g_array_new(false, true, sizeof(BufferState));
    g_autofree Operand *inputs = g_new(Operand, graph->inputs->len), *outputs = g_new(Operand, graph->outputs->len);
    for (int i = 0; i < (int)graph->inputs->len; i++)
        inputs[i] = (Operand){view_dense(&graph_input(graph, i)->type, NULL), assembler_input(assembler, i)};
    for (int i = 0; i < (int)graph->outputs->len; i++)
        outputs[i] = (Operand){view_dense(&graph_output(graph, i)->value->type, NULL), assembler_output(assembler, i)};
    place_appends(graph, options->states, inputs, outputs);
    Lowering l = {.options = options, .assembler = assembler, .store = store, .buffers = buffers};
    lower_graph(&l, graph, inputs, outputs);
    if (l.error) {
        g_propagate_error(error, l.error);
        return NULL;
    }
    Program *program = assembler_finish(assembler, error);
    if (program)
        declare_appends(graph, options->states, program);
    return program;
}
