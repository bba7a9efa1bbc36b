// What compiling and running do with state. A program says by its ports how it wants each: an output that updates an
// input is written in place, and if that port is larger than the output, the rest is room for later appends.
#include "api/session/state.h"

#define FOR_EACH_STATE(state, set) \
    for (State *state = state_at(set, 0); state < state_at(set, 0) + (set)->states->len; state++)

static int input_named(const Graph *graph, const char *name) {
    for (int i = 0; i < (int)graph->inputs->len; i++)
        if (g_strcmp0(graph_input(graph, i)->name, name) == 0)
            return i;
    return -1;
}

static bool is_dense(const State *state) {
    return !state->held && type_equal(&state->storage->type, &state->value.tensor->type);
}

static int64_t capacity(const State *state) {
    return state->storage && state->axis >= 0 ? state->storage->type.dims[state->axis] : 0;
}

GArray *states_mark(const StateSet *set, Graph *graph) {
    GArray *ports = g_array_new(false, false, sizeof(StatePort));
    FOR_EACH_STATE(state, set) {
        StatePort port = {input_named(graph, state->declared->name), state->output, capacity(state)};
        if (port.input < 0)
            continue;
        GraphOutput *output = graph_output(graph, port.output);
        if (type_equal(&graph_input(graph, port.input)->type, &output->value->type))
            output->updates = port.input;
        g_array_append_val(ports, port);
    }
    return ports;
}

// The output's port if it shares memory with the input, and otherwise NULL.
static const Port *shared_port(const State *state, const Specialisation *whole) {
    const Port *port = whole ? &g_array_index(whole->program->outputs, Port, state->output) : NULL;
    return port && port->updates >= 0 ? port : NULL;
}

static int feed_of(const State *state, const Specialisation *whole) {
    int feed = 0;
    while (whole->feeds[feed].input != state->input)
        feed++;
    return feed;
}

static bool appends(const State *state, const Specialisation *whole) {
    const Port *port = shared_port(state, whole);
    return port && !type_equal(&whole->feeds[port->updates].type, &whole->output_types[state->output]);
}

bool states_outgrow(const StateSet *set, const Specialisation *whole) {
    FOR_EACH_STATE(state, set)
    if (appends(state, whole) && type_count(&shared_port(state, whole)->type) < type_count(&state->storage->type))
        return true;
    return false;
}

bool states_are_hidden_from(const StateSet *set, const Specialisation *specialisation) {
    FOR_EACH_STATE(state, set)
    if (!is_dense(state) &&
        (!specialisation || !specialisation->whole || specialisation->feeds[feed_of(state, specialisation)].contents))
        return true;
    return false;
}

void states_fetch(StateSet *set) {
    FOR_EACH_STATE(state, set)
    state_fetch(state);
}

bool states_make_dense(StateSet *set, GError **error) {
    states_fetch(set);
    FOR_EACH_STATE(state, set)
    if (!state_move(state, &state->value.tensor->type, error))
        return false;
    return true;
}

bool states_bind(StateSet *set, Specialisation *whole, GError **error) {
    FOR_EACH_STATE(state, set) {
        const Port *port = shared_port(state, whole);
        if (!state_move(state, port ? &port->type : &state->value.tensor->type, error))
            return false;
        whole->addresses[port ? port->updates : feed_of(state, whole)] = state->storage->data;
        if (!port)
            continue;
        whole->addresses[whole->feed_count + state->output] = state->storage->data;
        if (!state->held && machine_move_state(whole->machine, state->output, state->storage->data, true))
            state->held = whole->machine;
    }
    return true;
}

// Whether any step that a failed run came to writes the output's port.
static bool may_have_written(const Specialisation *whole, int output) {
    const Program *program = whole->program;
    for (uint32_t index = 0; index < whole->machine->steps_reached; index++) {
        const Step *step = program_step(program, index);
        for (uint32_t i = 0; step->kind == STEP_COMPUTE && i < step->count; i++) {
            const Vertex *vertex = program_vertex(program, step->first + i);
            const Kernel *kernel = program_kernel(program, vertex->kernel);
            for (int k = kernel->op.input_count; k < kernel_operand_count(kernel); k++)
                if (address_memory(vertex_addresses(program, vertex)[k]) == program_output_memory(program, output))
                    return true;
        }
    }
    return false;
}

void states_abandon(StateSet *set, const Specialisation *whole) {
    bool spoilt = false;
    FOR_EACH_STATE(state, set)
    spoilt |= !state->padded && shared_port(state, whole) && !appends(state, whole) &&
              (state->held || may_have_written(whole, state->output));
    if (spoilt)
        states_lose(set);
}

static RunValue *result_of(const StateSet *set, const State *state) {
    return &g_array_index(set->results, RunValue, state->output);
}

static bool check_result(const StateSet *set, const State *state, const Specialisation *whole, GError **error) {
    const RunValue *result = result_of(set, state);
    if (!whole && result->kind != RUN_VALUE_TENSOR)
        return fail(error, "the output \"%s\" is %s, which cannot be state", state->output_name,
                    run_value_kind_text(result->kind));
    const Type *type = whole ? &whole->output_types[state->output] : &result->tensor->type;
    if (set->batch_axes && !type_equal(type, &state->value.tensor->type))
        return fail(error, "the state \"%s\" changes its shape", state->declared->name);
    return state_can_take(state, type, state->output_name, error);
}

// An axis along which the second type is longer, the expected one or else the last; or -1.
static int grown_axis(const Type *before, const Type *after, int expected) {
    if (expected >= 0 && before->rank == after->rank && after->dims[expected] > before->dims[expected])
        return expected;
    int axis = before->rank == after->rank ? after->rank - 1 : -1;
    while (axis >= 0 && after->dims[axis] <= before->dims[axis])
        axis--;
    return axis;
}

// The result takes the state's place, and the old storage is where the next result can go.
static void swap_with_result(StateSet *set, State *state) {
    Tensor *old = tensor_ref(state->storage);
    state_adopt(state, result_of(set, state)->tensor);
    *result_of(set, state) = run_value_of_tensor(old);
}

static void note_copying(State *state, GPtrArray *notes) {
    if (!state->noted)
        g_ptr_array_add(notes, g_strdup_printf("the state \"%s\" is copied as it grows; appends are in place for a "
                                               "Concat in a model of one stage, on the host",
                                               state->declared->name));
    state->noted = true;
}

bool states_advance(StateSet *set, const Specialisation *whole, GPtrArray *notes, GError **error) {
    FOR_EACH_STATE(state, set) {
        if (check_result(set, state, whole, error))
            continue;
        if (whole)
            states_abandon(set, whole);
        return false;
    }
    FOR_EACH_STATE(state, set) {
        const Type *before = &state->value.tensor->type;
        const Type *after = whole ? &whole->output_types[state->output] : &result_of(set, state)->tensor->type;
        int axis = grown_axis(before, after, state->may_grow ? state->axis : -1);
        state->has_grown |= state->padded;
        if (axis >= 0 || before->rank != after->rank)
            state->axis = axis;
        else if (type_equal(before, after) && !state->has_grown)
            state->axis = -1;
        state->has_grown |= axis >= 0;
        state->fresh = false;
        if (!shared_port(state, whole)) {
            if (axis >= 0 && type_count(before) > 0)
                note_copying(state, notes);
            swap_with_result(set, state);
        } else if (axis >= 0 && !state_set_type(state, after, error)) {
            states_lose(set);
            return false;
        }
    }
    return true;
}
