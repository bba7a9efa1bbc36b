// An output that is its input with more joined on shares one memory with it, which has room to spare along that axis.
// The concatenation then finds its first part in place, and copies nothing old.
#include "backend/host/host.h"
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

void place_appends(Graph *graph, const GArray *states, Operand *inputs, Operand *outputs) {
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

void declare_appends(const Graph *graph, const GArray *states, Program *program) {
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
