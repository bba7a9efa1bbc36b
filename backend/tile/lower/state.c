// State has a home on the tiles, as weights do, which the setup fills from the output's port. New contents go there as
// soon as nothing reads the old ones, and nothing of it crosses to the host in a run. Spilled state stays in its port.
#include "backend/tile/lower/ends.h"

static const State *state_at(const Mapper *m, int index) {
    return survey_state(m->ends->plan->survey, index);
}

static const GraphOutput *output_of(const Mapper *m, const State *state) {
    return graph_output(m->ends->plan->survey->graph, state->output);
}

static const char *state_name(const Mapper *m, const State *state) {
    return tensor_name(graph_input(m->ends->plan->survey->graph, output_of(m, state)->updates));
}

// Each replica has its own part of sharded state. Of any other, all read the whole, and the first writes it.
static void move_state(Mapper *m, const State *state, Mapping *tiles, BufferId port, bool inwards, CopyFunction copy) {
    const Type *type = &output_of(m, state)->value->type;
    g_autoptr(Mapping) whole = off_chip_mapping(&(Operand){view_dense(type, NULL), port}, tiles->name);
    bool sharded = state->shard_axis != NOT_SHARDED;
    for (int replica = 0; replica < (sharded ? m->ends->plan->survey->replicas : 1); replica++) {
        g_autoptr(Mapping) part = sharded
                                      ? mapping_part(whole, state->shard_axis, replica, m->ends->plan->survey->replicas)
                                      : mapping_copy(whole);
        assembler_route(m->assembler, inwards && !sharded ? WITHIN_EACH : (Route){replica, replica});
        copy_mapping_by(m, inwards ? part : tiles, inwards ? tiles : part, copy);
    }
    assembler_route(m->assembler, WITHIN_EACH);
}

// Kin lie alike, so that an update moves none of them.
static const Mapping *home_of_kin(const Mapper *m, const State *state, int chip) {
    const Ends *ends = m->ends;
    for (int i = state->kin; i < (int)ends->plan->survey->states->len; i++)
        if (ends->homes[i] && state_at(m, i)->kin == state->kin && state_chip(ends->plan, i) == chip &&
            type_same_shape(&state->old->type, &ends->homes[i]->type))
            return ends->homes[i];
    return NULL;
}

static void make_home(Mapper *m, int index) {
    Ends *ends = m->ends;
    const State *state = state_at(m, index);
    const Type *type = &state->old->type;
    int chip = state_chip(ends->plan, index);
    Layout layout = {
        state_name(m, state), BUFFER_WEIGHT, chip, last_axis(type), 1, .like = home_of_kin(m, state, chip)};
    Mapping *home = ends->homes[index] = lay_out(m, type, &layout);
    move_state(m, state, home, assembler_output(m->assembler, state->output), true, assembler_preload);
    for (guint i = 0; i < home->pieces->len; i++) {
        ends->first_home = ends->end_home ? ends->first_home : mapping_piece(home, i)->buffer;
        ends->end_home = mapping_piece(home, i)->buffer + 1;
    }
}

static void *mirror_key(int state, int chip) {
    return GINT_TO_POINTER(state * MAX_CHIPS + chip);
}

// A weight that is tied across chips is sent to the others once a lap, so that they need not wait for its own.
static void make_mirrors(Mapper *m, const Section *section) {
    Ends *ends = m->ends;
    for (int i = 0; section->sweep != SWEEP_UPDATE && i < (int)section->sources->len; i++) {
        End source = end_at(section->sources, i);
        Mapping *home = source.kind == END_STATE ? ends->homes[source.index] : NULL;
        if (!home || state_at(m, source.index)->every_batch || state_chip(ends->plan, source.index) == section->chip ||
            g_hash_table_contains(ends->mirrors, mirror_key(source.index, section->chip)))
            continue;
        Mapping *mirror = lay_out(m, &home->type, &(Layout){home->name, BUFFER_WEIGHT, section->chip, home->inner, 1});
        g_hash_table_insert(ends->mirrors, mirror_key(source.index, section->chip), mirror);
        begin_exchange(m, "Mirror", home->name, (Cadence){1, 1}, 0, 0, 0);
        copy_mapping(m, home, mirror);
    }
}

void make_homes(Mapper *m) {
    const ChipPlan *plan = m->ends->plan;
    Program *program = assembler_program(m->assembler);
    for (int i = 0; i < (int)plan->survey->states->len; i++) {
        const State *state = state_at(m, i);
        if (!plan->spilled[i])
            make_home(m, i);
        else if (plan->survey->options->training)
            g_array_index(program->outputs, Port, state->output).spill = state->is_weight ? SPILL_WEIGHT : SPILL_STATE;
    }
    for (int i = 0; plan->survey->batches > 1 && i < (int)plan->sections->len; i++)
        make_mirrors(m, plan_section(plan, i));
}

Mapping *load_state(Mapper *m, const Value *value, int index) {
    const Ends *ends = m->ends;
    const State *state = state_at(m, index);
    const Mapping *mirror =
        ends->section->sweep == SWEEP_UPDATE ? NULL : g_hash_table_lookup(ends->mirrors, mirror_key(index, m->chip));
    if (ends->homes[index]) {
        Mapping *mapping = mapping_copy(mirror ? mirror : ends->homes[index]);
        mapping->at_home = !mirror;
        return mapping;
    }
    Layout layout = {tensor_name(value), BUFFER_ACTIVATION, m->chip, last_axis(&value->type),
                     .like = home_of_kin(m, state, m->chip)};
    Mapping *mapping = lay_out(m, &value->type, &layout);
    mapping->at_home = layout.like != NULL;
    BufferId port = ends->plan->survey->options->training ? assembler_output(m->assembler, state->output)
                                                          : assembler_input(m->assembler, output_of(m, state)->updates);
    assembler_step(m->assembler, STEP_EXCHANGE, "Load state", state_name(m, state), 0);
    move_state(m, state, mapping, port, true, assembler_copy);
    return mapping;
}

void store_state(Mapper *m, Value *value, const Mapping *mapping, int index) {
    const Section *section = m->ends->section;
    Pending pending = {index, .root = view_root(value)};
    for (int i = 0; i < (int)section->sources->len; i++)
        if (end_at(section->sources, i).kind == END_STATE && end_at(section->sources, i).index == index)
            pending.old = graph_input(section->graph, i);
    hold(m->ends->states, pending, mapping);
}

// A home's buffers are numbered in a row, one for each piece.
static bool is_at_home(const Piece *piece, const Mapping *home) {
    guint index = (guint)(piece->buffer - mapping_piece(home, 0)->buffer);
    const Piece *place = index < home->pieces->len ? mapping_piece(home, index) : NULL;
    if (!place || !box_contains(&place->box, &piece->box))
        return false;
    Operand a = piece_operand(piece, home->type.dtype, &piece->box),
            b = piece_operand(place, home->type.dtype, &piece->box);
    return a.offset == b.offset && view_same_layout(&a.view, &b.view);
}

// Leaves only what has to move. If any of that lies in a home, as in a shift or a swap, all goes aside first.
static void prepare_move(Mapper *m, Pending *pending) {
    const Mapping *home = m->ends->homes[pending->index];
    g_autoptr(Mapping) all = pending->mapping;
    bool in_a_home = false;
    pending->mapping = mapping_new(&all->type, all->name, all->inner);
    for (guint i = 0; i < all->pieces->len; i++) {
        const Piece *piece = mapping_piece(all, i);
        if (home && is_at_home(piece, home))
            continue;
        g_array_append_vals(pending->mapping->pieces, piece, 1);
        in_a_home |= piece->buffer >= m->ends->first_home && piece->buffer < m->ends->end_home;
    }
    if (!in_a_home)
        return;
    mapping_free(pending->mapping);
    pending->mapping = lay_out(m, &all->type, &(Layout){all->name, BUFFER_ACTIVATION, m->chip, all->inner});
    copy_mapping(m, all, pending->mapping);
}

static bool may_settle(const Mapper *m, const Pending *pending, const bool *expired) {
    return !expired || (!state_at(m, pending->index)->aliased && expired[pending->root->id] &&
                        (!pending->old || expired[pending->old->id]));
}

void settle_states(Mapper *m, const bool *expired) {
    GArray *list = m->ends->states;
    assembler_step(m->assembler, STEP_EXCHANGE, "Set state aside", "", 0);
    for (guint i = 0; i < list->len; i++)
        if (may_settle(m, &g_array_index(list, Pending, i), expired))
            prepare_move(m, &g_array_index(list, Pending, i));
    assembler_step(m->assembler, STEP_EXCHANGE, "State", "", 0);
    for (guint i = list->len; i-- > 0;) {
        Pending *pending = &g_array_index(list, Pending, i);
        const State *state = state_at(m, pending->index);
        if (!may_settle(m, pending, expired))
            continue;
        if (!m->ends->homes[pending->index])
            move_state(m, state, pending->mapping, assembler_output(m->assembler, state->output), false,
                       assembler_copy);
        else if (pending->mapping->pieces->len > 0)
            copy_mapping(m, pending->mapping, m->ends->homes[pending->index]);
        g_array_remove_index(list, i);
    }
}
