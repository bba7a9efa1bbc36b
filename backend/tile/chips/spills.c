// A chip that passes its budget gives up, in this order and only as far as it must: the optimiser's state, which moves
// once a step; stashed activations; and last the weights and the sums of their gradients. Large tensors go first,
// apart from the largest of all, which would have to come back just when the chip is fullest.
#include "backend/tile/chips/sections.h"

#include "ir/ops.h"

typedef enum { KEEP_OPTIMIZER, KEEP_STASH, KEEP_WEIGHT, KEEP_ALWAYS } Keenness;

typedef struct {
    Keenness keenness;
    int chip;
    int64_t bytes;
    bool *spilled;
    int64_t *total; // that it counts towards while it stays
    bool is_largest;
} Tenant;

static int compare_tenants(const void *left, const void *right) {
    const Tenant *a = left, *b = right;
    if (a->keenness != b->keenness || a->is_largest != b->is_largest)
        return a->keenness != b->keenness ? (int)a->keenness - (int)b->keenness : a->is_largest - b->is_largest;
    return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

// A port has room for one copy of the state, and each replica has its own sums.
static Keenness state_keenness(const Survey *s, const State *state) {
    bool is_hot = state->is_weight || state->is_sum;
    if (!s->options->training || (state->is_sum && s->replicas > 1) ||
        (is_hot && s->options->training->may_shrink && s->options->chips.pipeline))
        return KEEP_ALWAYS;
    return is_hot ? KEEP_WEIGHT : KEEP_OPTIMIZER;
}

static GArray *list_tenants(ChipPlan *plan) {
    const Survey *s = plan->survey;
    const TrainingStep *training = s->options->training;
    GArray *tenants = g_array_new(false, false, sizeof(Tenant));
    for (int i = 0; i < (int)s->states->len; i++) {
        const State *state = survey_state(s, i);
        int chip = state_chip(plan, i);
        Tenant tenant = {state_keenness(s, state), chip, type_bytes(&state->old->type), &plan->spilled[i],
                         &plan->lasting_bytes[chip]};
        plan->spilled[i] = !training && !s->options->states; // the caller holds it
        if (!plan->spilled[i])
            g_array_append_val(tenants, tenant);
    }
    for (int i = 0; i < (int)plan->handovers->len; i++) {
        Handover *h = plan_handover(plan, i);
        bool may_leave = h->saved && training && !training->may_shrink;
        Tenant tenant = {may_leave ? KEEP_STASH : KEEP_ALWAYS, h->chip, MAX(h->slots, 1) * type_bytes(&h->value->type),
                         &h->spilled, h->slots ? &plan->lasting_bytes[h->chip] : &plan->saved_bytes[h->chip]};
        // A concat is no more than its parts, which may be counted too.
        if (h->slots || (h->saved && h->value->node->op.primitive != &concat_primitive))
            g_array_append_val(tenants, tenant);
    }

    return tenants;
}

void choose_spills(ChipPlan *plan, int64_t budget) {
    const Survey *s = plan->survey;
    g_autoptr(GArray) tenants = list_tenants(plan);
    int64_t fixed[MAX_CHIPS] = {0}, largest[MAX_CHIPS] = {0}, activations[MAX_CHIPS] = {0}, excess[MAX_CHIPS];
    for (int i = 0; i < (int)s->layers->len; i++) {
        int chip = plan->division.chips[plan->division.parts[i]];
        fixed[chip] += survey_layer(s, i)->load.fixed_bytes;
        largest[chip] = MAX(largest[chip], survey_layer(s, i)->largest_bytes);
    }
    for (int i = 0; i < (int)plan->handovers->len; i++) {
        const Handover *h = plan_handover(plan, i);
        activations[h->chip] += MAX(h->slots, h->saved) * type_bytes(&h->value->type);
    }
    for (int chip = 0; chip < s->device->chips; chip++) {
        int64_t bytes = activations[chip] + transient_bytes(largest[chip]);
        // A smaller batch is a better answer to large activations, unless they are a pipeline's, whose cuts allow for
        // them.
        bool shrinks = s->options->training && s->options->training->may_shrink && !s->options->chips.pipeline;
        excess[chip] = fixed[chip] - budget + (shrinks ? MIN(bytes, budget / 3) : bytes);
    }
    for (guint at = 0; at < tenants->len; at++) {
        Tenant *t = &g_array_index(tenants, Tenant, at);
        t->is_largest = t->keenness != KEEP_STASH && t->bytes >= largest[t->chip];
    }
    g_array_sort(tenants, compare_tenants);
    for (guint at = 0; at < tenants->len; at++) {
        const Tenant *t = &g_array_index(tenants, Tenant, at);
        *t->spilled = excess[t->chip] > 0 && t->keenness != KEEP_ALWAYS && t->bytes > 0;
        excess[t->chip] -= *t->spilled ? t->bytes : 0;
        *t->total += *t->spilled ? 0 : t->bytes;
    }
}
