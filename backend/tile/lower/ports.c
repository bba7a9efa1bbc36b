// A port of a program that repeats holds a tensor for each lap, each of its batches and each replica, in that order.
// Each is streamed through a buffer of its own, so that one batch's transfers go on while another is computed.
#include "backend/tile/lower/ends.h"

enum { SMALL_OUTPUT_BYTES = 256 }; // such outputs leave together, and wait for the host once

static const Survey *survey_of(const Mapper *m) {
    return m->ends->plan->survey;
}

static bool streams(const Mapper *m) {
    return survey_of(m)->batches > 1 || survey_of(m)->laps > 1;
}

static int64_t runs_in_lap(const Survey *s, Sweep sweep) {
    return sweep == SWEEP_UPDATE ? 1 : s->batches;
}

// How many of each lap's tensors an input's port holds for one replica; 0 if all share one.
static int64_t inputs_in_lap(const Survey *s, int input) {
    const Value *value = graph_input(s->graph, input);
    const char *const *shared = (const char *const *)s->options->shared_inputs;
    bool is_shared = facts_of(s, value)->floats || (shared && value->name && g_strv_contains(shared, value->name));
    return is_shared ? 0 : runs_in_lap(s, value->readers ? facts_of(s, value)->sweep : SWEEP_FORWARD);
}

static void stack_port(Mapper *m, Port *port, int64_t count, bool joins) {
    Type *type = &port->type;
    if (count <= 1 || m->error)
        return;
    if (type_count(type) > MAX_ELEMENTS / count || (!joins && type->rank == MAX_RANK)) {
        fail(&m->error, "%" G_GINT64_FORMAT " times '%s', which is %s, is too large for one run", count, port->name,
             type_text(type).text);
        return;
    }
    for (int axis = joins ? 0 : type->rank++; axis > 0; axis--)
        type->dims[axis] = type->dims[axis - 1];
    type->dims[0] = joins ? type->dims[0] * count : count;
}

void stack_ports(Mapper *m) {
    const Survey *s = survey_of(m);
    Program *program = assembler_program(m->assembler);
    for (int i = 0; i < (int)program->inputs->len; i++) {
        Port *port = &g_array_index(program->inputs, Port, i);
        stack_port(m, port, inputs_in_lap(s, i) * s->laps * s->replicas, port->type.rank > 0);
    }
    for (int i = 0; i < (int)program->outputs->len; i++) {
        Port *port = &g_array_index(program->outputs, Port, i);
        int64_t count = runs_in_lap(s, facts_of(s, view_root(graph_output(s->graph, i)->value))->sweep);
        stack_port(m, port, port->updates < 0 ? count * s->laps * s->replicas : 0,
                   port->type.rank > 0 && port->type.dims[0] == s->options->examples);
    }
}

void copy_with_port(Mapper *m, Mapping *tiles, BufferId port, int64_t stride, Dims order, bool inwards) {
    for (int replica = 0; replica < (stride ? survey_of(m)->replicas : 1); replica++) {
        Operand operand = {view_ordered(&tiles->type, order, NULL), port, replica * stride};
        g_autoptr(Mapping) outside = off_chip_mapping(&operand, tiles->name);
        assembler_route(m->assembler, inwards && !stride ? WITHIN_EACH : (Route){replica, replica});
        copy_mapping(m, inwards ? outside : tiles, inwards ? tiles : outside);
    }
    assembler_route(m->assembler, WITHIN_EACH);
}

static void fetch(Mapper *m, Mapping *tiles, int input, Cadence cadence) {
    const Survey *s = survey_of(m);
    int64_t held = inputs_in_lap(s, input), read = runs_in_lap(s, m->ends->section->sweep);
    int64_t bytes = held ? type_bytes(&tiles->type) : 0;
    begin_exchange(m, "Input", tiles->name, cadence, held ? read * s->laps : 0, held / read * s->replicas * bytes, 0);
    copy_with_port(m, tiles, assembler_input(m->assembler, input), bytes, NO_DIMS, true);
}

Mapping *load_port(Mapper *m, const Value *value, int input) {
    Mapping *mapping = blank_mapping(m, value);
    fetch(m, mapping, input, section_cadence(m, m->ends->section));
    return mapping;
}

static Mapping *stream_buffer(Mapper *m, const Type *type, const char *name, int inner) {
    return lay_out(m, type, &(Layout){name, BUFFER_EXCHANGE, m->chip, inner, .slots = 1});
}

void stream_inputs(Mapper *m) {
    const Section *section = m->ends->section;
    if (!streams(m))
        return;
    g_autoptr(GPtrArray) buffers = g_ptr_array_new_with_free_func((GDestroyNotify)mapping_free);
    g_ptr_array_set_size(buffers, (int)section->sources->len);
    Cadence cadence = section_cadence(m, section);
    cadence.stream = m->ends->stream_count + 1;
    begin_exchange(m, "Input", "", cadence, 0, 0, 0);
    for (int i = 0; i < (int)section->sources->len; i++) {
        const Value *value = graph_input(section->graph, i);
        if (end_at(section->sources, i).kind != END_PORT || count_of(value) == 0)
            continue;
        m->ends->stream_count = cadence.stream;
        buffers->pdata[i] = stream_buffer(m, &value->type, tensor_name(value), last_axis(&value->type));
        m->ends->arrived[i] = lay_out_like(m, buffers->pdata[i]);
        copy_mapping(m, buffers->pdata[i], m->ends->arrived[i]);
    }
    cadence.first_beat--;
    for (int i = 0; i < (int)section->sources->len; i++)
        if (buffers->pdata[i])
            fetch(m, buffers->pdata[i], end_at(section->sources, i).index, cadence);
}

static void send_output(Mapper *m, Mapping *tiles, int output, Cadence cadence) {
    const Survey *s = survey_of(m);
    int64_t bytes = type_bytes(&tiles->type);
    begin_exchange(m, "Output", graph_output(s->graph, output)->name, cadence,
                   runs_in_lap(s, m->ends->section->sweep) * s->laps, 0, s->replicas * bytes);
    copy_with_port(m, tiles, assembler_output(m->assembler, output), bytes, NO_DIMS, false);
}

void store_port(Mapper *m, const Mapping *mapping, int output) {
    const Survey *s = survey_of(m);
    Ends *ends = m->ends;
    if (s->laps > 1 && g_strcmp0(graph_output(s->graph, output)->name, s->options->training->go_on) == 0)
        ends->go_on = (Pending){output, mapping_copy(mapping), ends->section};
    if (type_count(&mapping->type) > 0 && (streams(m) || type_bytes(&mapping->type) <= SMALL_OUTPUT_BYTES))
        hold(ends->outputs, (Pending){output}, mapping);
    else
        send_output(m, mapper_keep(m, mapping_copy(mapping)), output, section_cadence(m, ends->section));
}

void send_outputs(Mapper *m) {
    GArray *held = m->ends->outputs;
    Cadence cadence = section_cadence(m, m->ends->section);
    cadence.stream = streams(m) && held->len ? ++m->ends->stream_count : 0;
    begin_exchange(m, "Output", "", cadence, 0, 0, 0);
    for (guint i = 0; cadence.stream && i < held->len; i++) {
        Mapping **mapping = &g_array_index(held, Pending, i).mapping;
        g_autoptr(Mapping) result = *mapping;
        *mapping = stream_buffer(m, &result->type, result->name, last_axis(&result->type));
        copy_mapping(m, result, *mapping);
    }
    for (guint i = 0; i < held->len; i++)
        send_output(m, g_array_index(held, Pending, i).mapping, g_array_index(held, Pending, i).index, cadence);
    g_array_set_size(held, 0);
}
