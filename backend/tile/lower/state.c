// State that stays on the tiles. It has a home there, as weights do, which the setup fills from the output's port, and
// to which each run sends the new contents at its end. Nothing of it crosses to the host in a run.
#include "backend/tile/lower/mapper.h"

static bool keeps(const Mapper *m, const Graph *graph, int output) {
    return m->keeps_state && !m->results && graph_output(graph, output)->updates >= 0;
}

static ResidentState *resident_state(Mapper *m, const Graph *graph, int output) {
    ResidentState *state = &m->states[output];
    if (state->home)
        return state;
    const Value *input = graph_input(graph, graph_output(graph, output)->updates);
    state->home = compact_mapping(m, input, BUFFER_WEIGHT);
    Box whole = box_whole(&input->type);
    Piece port = piece_make(&whole, TILE_OFF_CHIP,
                            &(Operand){view_dense(&input->type, NULL), assembler_output(m->assembler, output)});
    for (guint i = 0; i < state->home->pieces->len; i++) {
        const Piece *piece = mapping_piece(state->home, i);
        Operand from = piece_operand(&port, dtype_of(input), &piece->box),
                to = piece_operand(piece, dtype_of(input), &piece->box);
        assembler_preload(m->assembler, &from, &to);
        m->weight_bytes[piece->tile] += type_bytes(&to.view.type);
    }
    m->resident[m->chip] += type_bytes(&input->type);
    return state;
}

Mapping *load_state(Mapper *m, int input) {
    for (int i = 0; m->keeps_state && i < (int)m->graph->outputs->len; i++)
        if (keeps(m, m->graph, i) && graph_output(m->graph, i)->updates == input)
            return mapping_copy(resident_state(m, m->graph, i)->home);
    return NULL;
}

bool defer_state(Mapper *m, const Graph *graph, int output) {
    if (!keeps(m, graph, output))
        return false;
    resident_state(m, graph, output)->next = mapping_copy(on_chip(m, graph_output(graph, output)->value));
    return true;
}

// A home's buffers are numbered in a row, one for each piece.
static const Piece *home_piece(const Mapping *home, BufferId buffer) {
    guint index = home && home->pieces->len ? (guint)(buffer - mapping_piece(home, 0)->buffer) : G_MAXUINT;
    return home && index < home->pieces->len ? mapping_piece(home, index) : NULL;
}

static bool is_at_home(const Piece *piece, const Mapping *home) {
    const Piece *place = home_piece(home, piece->buffer);
    if (!place || !box_contains(&place->box, &piece->box))
        return false;
    Operand a = piece_operand(piece, home->type.dtype, &piece->box),
            b = piece_operand(place, home->type.dtype, &piece->box);
    return a.offset == b.offset && view_same_layout(&a.view, &b.view);
}

static bool lies_in_any_home(const Mapper *m, const Mapping *mapping) {
    for (guint i = 0; i < mapping->pieces->len; i++)
        for (guint output = 0; output < m->graph->outputs->len; output++)
            if (home_piece(m->states[output].home, mapping_piece(mapping, i)->buffer))
                return true;
    return false;
}

// Leaves in `next` only what has to move. If any of that lies in a home, as in a shift or a swap, all goes aside first.
static void prepare_move(Mapper *m, ResidentState *state, const Value *value) {
    g_autoptr(Mapping) all = state->next;
    state->next = mapping_new(&all->type, all->name, all->inner);
    for (guint i = 0; i < all->pieces->len; i++)
        if (!is_at_home(mapping_piece(all, i), state->home))
            g_array_append_vals(state->next->pieces, mapping_piece(all, i), 1);
    if (!lies_in_any_home(m, state->next))
        return;
    mapping_free(state->next);
    state->next = blank_mapping(m, value);
    copy_mapping(m, all, state->next);
}

void store_states(Mapper *m) {
    int count = (int)m->graph->outputs->len;
    assembler_step(m->assembler, STEP_EXCHANGE, "Set state aside", "", 0);
    for (int i = 0; i < count; i++)
        if (m->states[i].next)
            prepare_move(m, &m->states[i], graph_output(m->graph, i)->value);
    assembler_step(m->assembler, STEP_EXCHANGE, "State", "", 0);
    for (int i = 0; i < count; i++)
        if (m->states[i].next && m->states[i].next->pieces->len > 0)
            copy_mapping(m, m->states[i].next, m->states[i].home);
}
