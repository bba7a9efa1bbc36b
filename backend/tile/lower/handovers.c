// Within a chip and a beat, a value stays where it is. Otherwise it is copied into a stash, whose nth slot serves the
// nth batch; and each reader takes its slot out again, unless there is only one.
#include "backend/tile/lower/ends.h"

#include "ir/ops.h"

// Slots off the chip are filled at once, while a reader of this beat may still need its own.
static int slot_count(const Handover *handover) {
    return handover->spilled ? handover->slots + 1 : handover->slots;
}

void add_stash_ports(Mapper *m) {
    const ChipPlan *plan = m->ends->plan;
    for (int i = 0; i < (int)plan->handovers->len; i++) {
        const Handover *handover = plan_handover(plan, i);
        if (!handover->spilled)
            continue;
        g_autofree char *name = g_strdup_printf("$stash%d", i);
        Dims dims = DIMS(slot_count(handover), plan->survey->replicas, count_of(handover->value));
        Port port = {name, type_make(dtype_of(handover->value), dims), -1, SPILL_STATE};
        m->ends->ports[i] = assembler_add_output(m->assembler, &port);
    }
}

static void move_spilled(Mapper *m, Mapping *tiles, int index, bool inwards) {
    int64_t bytes = type_bytes(&tiles->type), stride = bytes * m->ends->plan->survey->replicas;
    begin_exchange(m, inwards ? "Restore" : "Stash", tiles->name, section_cadence(m, m->ends->section),
                   slot_count(plan_handover(m->ends->plan, index)), inwards ? stride : 0, inwards ? 0 : stride);
    copy_with_port(m, tiles, m->ends->ports[index], bytes, order_with_inner(tiles->type.rank, tiles->inner), inwards);
}

static void fill_stash(Mapper *m, const Pending *pending, bool begins) {
    const Handover *handover = plan_handover(m->ends->plan, pending->index);
    Mapping *from = pending->mapping;
    const Mapping *stash = m->ends->stashes[pending->index];
    if (begins)
        begin_exchange(m, handover->chip == pending->section->chip ? "Stash" : "Send", from->name,
                       section_cadence(m, pending->section), handover->slots, 0, slot_stride(stash));
    copy_mapping(m, from, stash);
}

// A concat may share the memory of a stash, which is filled again while this is waiting to be sent.
static Mapping *set_aside(Mapper *m, const Handover *handover, Mapping *mapping) {
    if (handover->slots == 0 || !made_by(view_root((Value *)handover->value), &concat_primitive))
        return mapping;
    Mapping *copy = mapper_keep(
        m, lay_out(m, &mapping->type, &(Layout){mapping->name, BUFFER_ACTIVATION, m->chip, mapping->inner}));
    assembler_step(m->assembler, STEP_EXCHANGE, "Rearrange", mapping->name, 0);
    copy_mapping(m, mapping, copy);
    return copy;
}

void store_handover(Mapper *m, Mapping *mapping, int index) {
    Ends *ends = m->ends;
    const Handover *handover = plan_handover(ends->plan, index);
    if (handover->spilled)
        move_spilled(m, mapping, index, false);
    if (handover->spilled || (handover->chip == m->chip && handover->slots == 0)) {
        ends->stashes[index] = mapping_copy(mapping);
        return;
    }
    Layout layout = {mapping->name, BUFFER_ACTIVATION, handover->chip, mapping->inner, handover->slots};
    ends->stashes[index] = lay_out(m, &mapping->type, &layout);
    if (handover->chip == m->chip)
        fill_stash(m, &(Pending){index, mapping, ends->section}, true);
    else
        hold(ends->sends, (Pending){index, .section = ends->section}, set_aside(m, handover, mapping));
}

// A chip takes part in one exchange at a time, so every other stage sends at once, and then the rest.
void send_handovers(Mapper *m, bool beat_ends) {
    GArray *sends = m->ends->sends;
    for (int parity = 0; parity < 2; parity++) {
        const Section *open = NULL; // whose exchange, of one slot, is current
        for (guint at = 0; at < sends->len; at++) {
            Pending *send = &g_array_index(sends, Pending, at);
            int slots = plan_handover(m->ends->plan, send->index)->slots;
            if ((slots > 0) != beat_ends ||
                (send->section->part + (send->section->sweep != SWEEP_FORWARD)) % 2 != parity)
                continue;
            fill_stash(m, send, slots > 1 || open != send->section);
            open = slots > 1 ? NULL : send->section;
        }
    }
    for (guint i = sends->len; i-- > 0;)
        if ((plan_handover(m->ends->plan, g_array_index(sends, Pending, i).index)->slots > 0) == beat_ends)
            g_array_remove_index(sends, i);
}

Mapping *load_handover(Mapper *m, int index) {
    const Handover *handover = plan_handover(m->ends->plan, index);
    Mapping *stash = m->ends->stashes[index];
    if (!handover->spilled && handover->slots <= 1)
        return mapping_copy(stash);
    if (handover->spilled) {
        Mapping *mapping = lay_out(m, &stash->type, &(Layout){stash->name, BUFFER_ACTIVATION, m->chip, stash->inner});
        move_spilled(m, mapping, index, true);
        return mapping;
    }
    Mapping *mapping = lay_out_like(m, stash);
    begin_exchange(m, "Restore", stash->name, section_cadence(m, m->ends->section), handover->slots, slot_stride(stash),
                   0);
    copy_mapping(m, stash, mapping);
    return mapping;
}
