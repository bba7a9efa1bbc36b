// A lap's first beat only fetches inputs. Then each section comes to the first batch after its delay, and to another in
// every beat, and the update follows in the last.
#include "backend/tile/lower/ends.h"

Cadence section_cadence(const Mapper *m, const Section *section) {
    const Repetition *repetition = &assembler_program(m->assembler)->repetition;
    if (!repetition->period)
        return (Cadence){0};
    if (section->sweep == SWEEP_UPDATE)
        return (Cadence){repetition->period, 1};
    return (Cadence){1 + section->delay, repetition->batches, .stage = 1 + section->delay};
}

void begin_exchange(Mapper *m, const char *name, const char *origin, Cadence cadence, int64_t slots,
                    int64_t from_stride, int64_t to_stride) {
    if (slots > 1) {
        cadence.slots = (int32_t)slots;
        cadence.from_stride = from_stride;
        cadence.to_stride = to_stride;
    }
    assembler_cadence(m->assembler, &cadence);
    assembler_step(m->assembler, STEP_EXCHANGE, name, origin, 0);
    cadence = m->ends->section ? section_cadence(m, m->ends->section) : cadence;
    assembler_cadence(m->assembler, &cadence);
}

void hold(GArray *list, Pending pending, const Mapping *mapping) {
    pending.mapping = mapping_copy(mapping);
    g_array_append_val(list, pending);
}

static void clear_pending(void *pending) {
    mapping_free(((Pending *)pending)->mapping);
}

static GArray *pending_list_new(void) {
    GArray *list = g_array_new(false, false, sizeof(Pending));
    g_array_set_clear_func(list, clear_pending);
    return list;
}

static bool set_repetition(const Mapper *m, const ChipPlan *plan, GError **error) {
    const Survey *s = plan->survey;
    int period = s->batches;
    for (int i = 0; i < (int)plan->sections->len; i++)
        period = MAX(period, s->batches + plan_section(plan, i)->delay);
    if (s->repeats)
        assembler_program(m->assembler)->repetition = (Repetition){period, s->laps, s->batches, s->replicas};
    return (int64_t)period * s->laps <= MAX_BEATS ||
           fail(error, "%d times %d batches are too many for one run; the limit is %d", s->laps, period, MAX_BEATS);
}

void begin_program(Mapper *m, const ChipPlan *plan) {
    m->ends = g_new(Ends, 1);
    *m->ends = (Ends){plan,
                      .outputs = pending_list_new(),
                      .homes = g_new0(Mapping *, plan->survey->states->len + 1),
                      .mirrors = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)mapping_free),
                      .states = pending_list_new(),
                      .stashes = g_new0(Mapping *, plan->handovers->len + 1),
                      .ports = g_new0(BufferId, plan->handovers->len + 1),
                      .sends = pending_list_new(),
                      .rank_ports = g_hash_table_new(NULL, NULL)};
    if (!set_repetition(m, plan, &m->error))
        return;
    stack_ports(m);
    add_stash_ports(m);
    add_rank_ports(m);
    make_homes(m);
}

void begin_section(Mapper *m, int index) {
    Ends *ends = m->ends;
    const Section *section = plan_section(ends->plan, index);
    if (section->sweep == SWEEP_UPDATE)
        send_handovers(m, true);
    ends->section = section;
    ends->arrived = g_new0(Mapping *, section->sources->len + 1);
    m->chip = section->chip;
    Cadence cadence = section_cadence(m, section);
    assembler_cadence(m->assembler, &cadence);
    stream_inputs(m);
}

Mapping *load_source(Mapper *m, const Value *value) {
    int input = m->input_numbers[value->id];
    End source = end_at(m->ends->section->sources, input);
    switch (source.kind) {
    case END_STATE: return load_state(m, value, source.index);
    case END_HANDOVER: return load_handover(m, source.index);
    case END_PORT: break;
    }
    return m->ends->arrived[input] ? g_steal_pointer(&m->ends->arrived[input]) : load_port(m, value, source.index);
}

void store_sink(Mapper *m, int output) {
    Value *value = graph_output(m->ends->section->graph, output)->value;
    Mapping *mapping = on_chip(m, value);
    End sink = end_at(m->ends->section->sinks, output);
    switch (sink.kind) {
    case END_PORT: store_port(m, mapping, sink.index); break;
    case END_STATE: store_state(m, value, mapping, sink.index); break;
    case END_HANDOVER: store_handover(m, mapping, sink.index); break;
    }
}

void end_turn(Mapper *m, const bool *expired) {
    settle_states(m, expired);
}

void end_section(Mapper *m) {
    if (!m->error) {
        send_outputs(m);
        send_handovers(m, false);
        settle_states(m, NULL);
    }
    for (guint i = 0; i < m->ends->section->sources->len; i++)
        mapping_free(m->ends->arrived[i]);
    g_clear_pointer(&m->ends->arrived, g_free);
}

void end_program(Mapper *m) {
    send_handovers(m, true);
    const Pending *go_on = &m->ends->go_on;
    if (!go_on->mapping)
        return;
    const Piece *piece = mapping_piece(go_on->mapping, 0);
    Operand condition = piece_operand(piece, DT_BOOL, &piece->box);
    Cadence cadence = section_cadence(m, go_on->section);
    assembler_cadence(m->assembler, &cadence);
    assembler_leave(m->assembler, JUMP_ENDS_RUN, &condition, 0);
}

void ends_free(Ends *ends) {
    for (guint i = 0; i < ends->plan->survey->states->len; i++)
        mapping_free(ends->homes[i]);
    for (guint i = 0; i < ends->plan->handovers->len; i++)
        mapping_free(ends->stashes[i]);
    mapping_free(ends->go_on.mapping);
    g_array_unref(ends->outputs);
    g_array_unref(ends->states);
    g_array_unref(ends->sends);
    g_hash_table_unref(ends->mirrors);
    g_hash_table_unref(ends->rank_ports);
    g_free(ends->homes);
    g_free(ends->stashes);
    g_free(ends->ports);
    g_free(ends);
}
