// The forward sweep goes through the parts in rising order and the backward sweep in falling order. A node that needs
// what a later part has made waits for another round, which a pipeline never needs. Views, floating nodes and
// recomputed ones are copied into each section that reads them, and any other value is handed over.
#include "backend/tile/chips/sections.h"

#include "ir/annotations.h"
#include "ir/constant.h"

typedef struct {
    Sweep sweep;
    int round, part;
} Place;

typedef struct {
    ChipPlan *plan;
    const Survey *survey;
    Place *places;         // by position
    GPtrArray *copies;     // for each section, a table from the graph's values to its own
    GHashTable *handovers; // a section's value -> GSList of the numbers of its handovers
    int *input_numbers;    // by value id
    int *last_readers;     // by state: the last section to read its old contents
    int *first_readers;
    GError *error;
} Cutter;

static Place *place_of(const Cutter *c, const Value *value) {
    return &c->places[value->node->position];
}

static int compare_places(const void *left, const void *right) {
    const Place *a = left, *b = right;
    if (a->sweep != b->sweep || a->round != b->round)
        return a->sweep != b->sweep ? (int)a->sweep - (int)b->sweep : a->round - b->round;
    return a->sweep == SWEEP_BACKWARD ? b->part - a->part : a->part - b->part;
}

// The place of an operand that another node of the same sweep makes, or NULL.
static Place *maker_in_sweep(const Cutter *c, const Node *node, int input) {
    const Value *root = view_root(node->inputs[input]);
    return is_placed(c->survey, node) && is_placed(c->survey, root->node) &&
                   place_of(c, root)->sweep == c->places[node->position].sweep
               ? place_of(c, root)
               : NULL;
}

// In a pipeline, gradients flow one way, so a node moves to the part of any reader that would come before it.
static void move_before_readers(const Cutter *c) {
    for (int position = (int)c->survey->graph->nodes->len - 1; position >= 0; position--) {
        const Node *node = graph_node(c->survey->graph, position);
        for (int i = 0; c->places[position].sweep == SWEEP_BACKWARD && i < node->op.input_count; i++) {
            Place *maker = maker_in_sweep(c, node, i);
            if (maker)
                maker->part = MAX(maker->part, c->places[position].part);
        }
    }
}

// What only its own part reads waits for its first reader's round, and so can be fused with it.
static void delay_until_read(const Cutter *c, const bool *awaited) {
    const Graph *graph = c->survey->graph;
    g_autofree int *latest = g_new0(int, graph->nodes->len + 1); // the round, plus one; 0 if nothing reads it
    for (int position = (int)graph->nodes->len - 1; position >= 0; position--) {
        Place *own = &c->places[position];
        own->round = MAX(own->round, latest[position] - 1);
        for (int i = 0; i < graph_node(graph, position)->op.input_count; i++) {
            const Place *maker = maker_in_sweep(c, graph_node(graph, position), i);
            if (!maker)
                continue;
            int *bound = &latest[maker - c->places];
            int round = maker->part == own->part && !awaited[maker - c->places] ? own->round : maker->round;
            *bound = *bound ? MIN(*bound, round + 1) : round + 1;
        }
    }
}

// In the update, a round ends with whatever other chips wait for, so that they all work side by side.
static void find_rounds(const Cutter *c) {
    const Graph *graph = c->survey->graph;
    g_autofree bool *awaited = g_new0(bool, graph->nodes->len + 1);
    FOR_EACH_NODE (node, graph)
        for (int i = 0; i < node->op.input_count; i++) {
            const Place *maker = maker_in_sweep(c, node, i);
            if (maker && maker->sweep == SWEEP_UPDATE && maker->part != c->places[node->position].part)
                awaited[maker - c->places] = true;
        }
    FOR_EACH_NODE (node, graph)
        for (int i = 0; i < node->op.input_count; i++) {
            Place *own = &c->places[node->position], *maker = maker_in_sweep(c, node, i);
            if (!maker)
                continue;
            own->round = MAX(own->round, maker->round + awaited[maker - c->places]);
            own->round += compare_places(maker, own) > 0;
        }
    delay_until_read(c, awaited);
}

static void add_section(const Cutter *c, const Place *place) {
    const Division *d = &c->plan->division;
    Section section = {graph_new(),
                       g_array_new(false, false, sizeof(End)),
                       g_array_new(false, false, sizeof(End)),
                       .sweep = place->sweep,
                       .part = place->part,
                       .chip = d->chips[place->part]};

    if (c->survey->options->chips.pipeline && place->sweep != SWEEP_UPDATE)
        section.delay = place->sweep == SWEEP_FORWARD ? place->part : 2 * (d->count - 1) - place->part;
    g_array_append_val(c->plan->sections, section);
    g_ptr_array_add(c->copies, g_hash_table_new(NULL, NULL));
}

// For each node, the section that it is in, or that gives it if it is an output; otherwise -1.
static int *find_sections(const Cutter *c) {
    const Survey *s = c->survey;
    const Graph *graph = s->graph;
    FOR_EACH_NODE (node, graph)
        c->places[node->position] =
            (Place){s->nodes[node->position].sweep, 0, c->plan->division.parts[s->nodes[node->position].layer]};
    if (s->options->chips.pipeline)
        move_before_readers(c);
    find_rounds(c);
    g_autofree bool *listed = g_new0(bool, graph->nodes->len + 1);
    for (int i = 0; i < (int)graph->outputs->len; i++)
        listed[view_root(graph_output(graph, i)->value)->node->position] = true;
    for (int i = 0; i < (int)s->states->len; i++) {
        listed[graph_output(graph, survey_state(s, i)->output)->value->node->position] = false;
        listed[view_root(survey_state(s, i)->next)->node->position] = true;
    }
    g_autoptr(GArray) order = g_array_new(false, false, sizeof(Place));
    FOR_EACH_NODE (node, graph)
        if ((listed[node->position] |= is_placed(s, node)))
            g_array_append_val(order, c->places[node->position]);
    g_array_sort(order, compare_places);
    Place *distinct = (Place *)order->data;
    guint count = 0;
    for (guint i = 0; i < order->len; i++)
        if (count == 0 || compare_places(&distinct[count - 1], &distinct[i]) != 0) {
            distinct[count] = distinct[i];
            add_section(c, &distinct[count++]);
        }
    int *sections = g_new(int, graph->nodes->len + 1);
    FOR_EACH_NODE (node, graph) {
        const Place *found = listed[node->position]
                                 ? bsearch(&c->places[node->position], distinct, count, sizeof(Place), compare_places)
                                 : NULL;
        sections[node->position] = found ? (int)(found - distinct) : -1;
    }
    return sections;
}

static Value *add_source(const Cutter *c, int index, const Value *like, End source) {
    const Section *section = plan_section(c->plan, index);
    Node *node = graph_new_node(section->graph, &(Op){&input_primitive, NULL, 0, 1}, NULL, &like->type);
    node->outputs->name = like->name ? like->name : like->node->origin;
    graph_append(section->graph, node);
    g_ptr_array_add(section->graph->inputs, node->outputs);
    g_array_append_val(section->sources, source);
    return node->outputs;
}

static void add_sink(const Cutter *c, int index, const char *name, Value *value, End sink) {
    graph_add_output(plan_section(c->plan, index)->graph, name ? name : "", value);
    g_array_append_val(plan_section(c->plan, index)->sinks, sink);
}

// The readers on one chip share a handover, unless some wait and others do not.
static int find_handover(const Cutter *c, Value *value, int from, int chip, bool waits) {
    GSList *known = g_hash_table_lookup(c->handovers, value);
    for (const GSList *link = known; link; link = link->next) {
        const Handover *handover = plan_handover(c->plan, GPOINTER_TO_INT(link->data));
        if (handover->chip == chip && (handover->slots > 0) == waits)
            return GPOINTER_TO_INT(link->data);
    }
    int index = (int)c->plan->handovers->len;
    g_array_append_vals(c->plan->handovers, &(Handover){value, from, chip}, 1);
    g_hash_table_steal(c->handovers, value);
    g_hash_table_insert(c->handovers, value, g_slist_prepend(known, GINT_TO_POINTER(index)));
    add_sink(c, from, value->name ? value->name : value->node->origin, value, (End){END_HANDOVER, index});
    return index;
}

// Within a chip, a slot is filled before the beat's reader has emptied its own. Across a link, the beat ends with that.
static Value *hand_over(Cutter *c, Value *value, int from, int to) {
    const Section *maker = plan_section(c->plan, from), *reader = plan_section(c->plan, to);
    if (reader->sweep == SWEEP_UPDATE && maker->sweep != SWEEP_UPDATE && c->survey->batches > 1 && !c->error)
        fail(&c->error, "the update reads a value of each batch, other than by after_batches");
    int wait = MAX(reader->delay - maker->delay, 0), index = find_handover(c, value, from, reader->chip, wait > 0);
    Handover *handover = plan_handover(c->plan, index);
    handover->slots = MAX(handover->slots, wait + (wait > 0 && maker->chip == reader->chip));
    handover->saved |= maker->sweep == SWEEP_FORWARD && reader->sweep == SWEEP_BACKWARD;
    return add_source(c, to, value, (End){END_HANDOVER, index});
}

static bool is_recomputed(const Cutter *c, const Node *node, const Section *section) {
    const Place *place = &c->places[node->position];
    const Annotation *annotation = node_annotation(c->survey->options->annotations, node);
    Recomputation wish = annotation ? annotation->recomputation : RECOMPUTE_IF_NEEDED;
    return section->sweep == SWEEP_BACKWARD && place->sweep == SWEEP_FORWARD && place->part == section->part &&
           (wish == RECOMPUTE_IF_NEEDED ? c->plan->division.recomputes[place->part] : wish == RECOMPUTE_ALWAYS);
}

// A section's input for a value, or NULL if the section computes it.
static Value *try_source(Cutter *c, const int *sections, int index, Value *value) {
    const Node *node = value->node;
    int state = facts_of(c->survey, value)->state, maker = sections[node->position];
    if (state != NO_STATE) {
        if (value == survey_state(c->survey, state)->old) {
            c->first_readers[state] = MIN(c->first_readers[state], index);
            c->last_readers[state] = MAX(c->last_readers[state], index);
        }
        return add_source(c, index, value, (End){END_STATE, state});
    }
    if (node->op.primitive == &input_primitive)
        return add_source(c, index, value, (End){END_PORT, c->input_numbers[value->id]});
    if (!is_placed(c->survey, node) || maker == index || is_recomputed(c, node, plan_section(c->plan, index)))
        return NULL;
    return hand_over(c, g_hash_table_lookup(c->copies->pdata[maker], value), maker, index);
}

static void copy_node(const Cutter *c, int index, const Node *node) {
    Graph *graph = plan_section(c->plan, index)->graph;
    Node *copy = graph_copy_node(graph, node);
    copy->inplace = node->inplace;
    for (int i = 0; i < node->op.input_count; i++)
        copy->inputs[i] = g_hash_table_lookup(c->copies->pdata[index], node->inputs[i]);
    for (int i = 0; i < node->op.output_count; i++) {
        copy->outputs[i].name = node->outputs[i].name;
        copy->outputs[i].order = node->outputs[i].order;
        g_hash_table_insert(c->copies->pdata[index], &node->outputs[i], &copy->outputs[i]);
    }
    graph_append(graph, copy);
}

// Gives a section a value, and first all that it needs for that.
static Value *provide(Cutter *c, const int *sections, int index, Value *wanted) {
    GHashTable *copies = c->copies->pdata[index];
    g_autoptr(GPtrArray) stack = g_ptr_array_new();
    for (g_ptr_array_add(stack, wanted); stack->len > 0;) {
        guint height = stack->len;
        Value *value = stack->pdata[height - 1];
        Value *known = g_hash_table_lookup(copies, value);
        if (!known && (known = try_source(c, sections, index, value)))
            g_hash_table_insert(copies, value, known);
        for (int i = known ? 0 : value->node->op.input_count; i-- > 0;)
            if (!g_hash_table_contains(copies, value->node->inputs[i]))
                g_ptr_array_add(stack, value->node->inputs[i]);
        if (stack->len > height)
            continue;
        if (!known)
            copy_node(c, index, value->node);
        g_ptr_array_set_size(stack, (int)height - 1);
    }
    return g_hash_table_lookup(copies, wanted);
}

static int last_section_like(const ChipPlan *plan, int index) {
    bool updates = plan_section(plan, index)->sweep == SWEEP_UPDATE;
    while (index + 1 < (int)plan->sections->len && (plan_section(plan, index + 1)->sweep == SWEEP_UPDATE) == updates)
        index++;
    return index;
}

// State is written by the last section that reads it, if that comes after the one that makes its new contents.
static void add_state_sink(Cutter *c, int index, int maker, Value *value) {
    const State *state = survey_state(c->survey, index);
    const GraphOutput *output = graph_output(c->survey->graph, state->output);
    int writer = state->aliased ? last_section_like(c->plan, maker) : MAX(maker, c->last_readers[index]);
    int reader = MIN(c->first_readers[index], writer);
    if (state->every_batch && plan_section(c->plan, reader)->delay != plan_section(c->plan, writer)->delay && !c->error)
        fail(&c->error, "--pipeline: each batch updates '%s', which stage %d reads and stage %d writes",
             graph_input(c->survey->graph, output->updates)->name, plan_section(c->plan, reader)->delay,
             plan_section(c->plan, writer)->delay);
    add_sink(c, writer, output->name, writer == maker ? value : hand_over(c, value, maker, writer),
             (End){END_STATE, index});
}

static void pin_memory(const ChipPlan *plan, Section *section) {
    section->pinned = graph_alloc(section->graph, section->graph->value_count + 1);
    g_autofree bool *written = g_new0(bool, plan->survey->states->len + 1);
    for (int i = 0; i < (int)section->sinks->len; i++) {
        End sink = end_at(section->sinks, i);
        section->pinned[view_root(graph_output(section->graph, i)->value)->id] = true;
        if (sink.kind == END_STATE)
            written[sink.index] = !survey_state(plan->survey, sink.index)->aliased;
    }
    for (int i = 0; i < (int)section->sources->len; i++) {
        End source = end_at(section->sources, i);
        section->pinned[graph_input(section->graph, i)->id] |= source.kind != END_STATE || !written[source.index];
    }
    graph_remove_dead(section->graph);
}

static void cut(Cutter *c) {
    const Survey *s = c->survey;
    const Graph *graph = s->graph;
    g_autofree int *sections = find_sections(c);
    g_autofree Value **next = g_new(Value *, s->states->len + 1);
    FOR_EACH_NODE (node, graph)
        if (is_placed(s, node))
            provide(c, sections, sections[node->position], node->outputs);
    for (int i = 0; i < (int)graph->outputs->len; i++) {
        const GraphOutput *output = graph_output(graph, i);
        int index = sections[view_root(output->value)->node->position];
        if (output->updates < 0)
            add_sink(c, index, output->name, provide(c, sections, index, output->value), (End){END_PORT, i});
    }
    for (int i = 0; i < (int)s->states->len; i++)
        next[i] = provide(c, sections, sections[view_root(survey_state(s, i)->next)->node->position],
                          survey_state(s, i)->next);
    for (int i = 0; i < (int)s->states->len; i++)
        add_state_sink(c, i, sections[view_root(survey_state(s, i)->next)->node->position], next[i]);
    for (int i = 0; i < (int)c->plan->sections->len; i++)
        pin_memory(c->plan, plan_section(c->plan, i));
}

static bool cut_into_sections(ChipPlan *plan, GError **error) {
    const Survey *s = plan->survey;
    g_autofree Place *places = g_new0(Place, s->graph->nodes->len + 1);
    g_autoptr(GPtrArray) copies = g_ptr_array_new_with_free_func((GDestroyNotify)g_hash_table_unref);
    g_autoptr(GHashTable) handovers = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_slist_free);
    g_autofree int *numbers = g_new0(int, s->graph->value_count + 1);
    g_autofree int *last_readers = g_new0(int, s->states->len + 1), *first_readers = g_new(int, s->states->len + 1);
    for (int i = 0; i < (int)s->graph->inputs->len; i++)
        numbers[graph_input(s->graph, i)->id] = i;
    for (guint i = 0; i < s->states->len; i++)
        first_readers[i] = INT_MAX;
    Cutter c = {plan, s, places, copies, handovers, numbers, last_readers, first_readers};
    cut(&c);
    if (c.error)
        g_propagate_error(error, c.error);
    return !c.error;
}

static void clear_section(void *data) {
    Section *section = data;
    graph_free(section->graph);
    g_array_unref(section->sources);
    g_array_unref(section->sinks);
}

static Key plan_key(const ChipPlan *plan) {
    Key key = key_of_bytes(plan->division.parts, plan->survey->layers->len * sizeof(int));
    key = key_derive(key, plan->division.recomputes, sizeof plan->division.recomputes);
    key = key_derive(key, plan->spilled, plan->survey->states->len);
    for (int i = 0; i < (int)plan->handovers->len; i++)
        key = key_derive(key, &plan_handover(plan, i)->spilled, sizeof(bool));
    return key;
}

ChipPlan *chip_plan_new(const Survey *survey, int64_t budget, GError **error) {
    g_autoptr(ChipPlan) plan = g_new(ChipPlan, 1);
    *plan = (ChipPlan){survey, .sections = g_array_new(false, false, sizeof(Section)),
                       .handovers = g_array_new(false, false, sizeof(Handover)),
                       .spilled = g_new0(bool, survey->states->len + 1)};
    g_array_set_clear_func(plan->sections, clear_section);
    if (!division_init(&plan->division, survey, budget, error) || !cut_into_sections(plan, error))
        return NULL;
    choose_spills(plan, budget);
    plan->key = plan_key(plan);
    return g_steal_pointer(&plan);
}

void chip_plan_free(ChipPlan *plan) {
    division_clear(&plan->division);
    g_array_unref(plan->sections);
    g_array_unref(plan->handovers);
    g_free(plan->spilled);
    g_free(plan);
}
