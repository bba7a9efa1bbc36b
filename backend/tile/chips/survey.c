// The forward sweep is what the loss, or the model's own outputs, depend on. A gradient's node has the origin of the
// node that it differentiates, and so finds its layer. Any other node goes with its largest operand or its reader.
#include "backend/tile/chips/survey.h"

#include "backend/tile/cost/cycles.h"
#include "ir/ops.h"
#include "ir/ops/collectives.h"

#include <math.h>

#define FOR_EACH_NODE_BACKWARDS(node, graph)                                                              \
    for (Node *node = (graph)->nodes->len ? graph_node(graph, (int)(graph)->nodes->len - 1) : NULL; node; \
         node = node->position ? graph_node(graph, node->position - 1) : NULL)

static NodeFacts *facts_at(const Survey *s, const Node *node) {
    return &s->nodes[node->position];
}

static bool ends_batches(const Node *node) {
    return node->op.primitive == &after_batches_primitive;
}

static void find_sweeps(const Survey *s) {
    const Graph *graph = s->graph;
    g_autofree bool *waits = g_new0(bool, graph->nodes->len + 1); // for the last batch
    FOR_EACH_NODE (node, graph) {
        *facts_at(s, node) = (NodeFacts){SWEEP_UPDATE, NO_LAYER, .state = NO_STATE};
        waits[node->position] = ends_batches(node);
        for (int i = 0; i < node->op.input_count; i++)
            waits[node->position] |= waits[node->inputs[i]->node->position];
    }
    for (int i = (int)graph->outputs->len - 1; i >= 0; i--) {
        const Value *value = graph_output(graph, i)->value;
        if (!waits[value->node->position])
            facts_of(s, value)->sweep =
                i < (int)graph->outputs->len - s->options->backward_outputs ? SWEEP_FORWARD : SWEEP_BACKWARD;
    }
    FOR_EACH_NODE_BACKWARDS(node, graph)
    for (int i = 0; i < node->op.input_count; i++) {
        NodeFacts *operand = facts_of(s, node->inputs[i]);
        operand->sweep = MIN(operand->sweep, facts_at(s, node)->sweep);
    }
}

// State that is only ever taken apart for the replicas, and joined again, stays apart.
static void find_shards(const Survey *s, State *state, Node *reader) {
    const Node *joiner = state->next->node;
    if (state->old->readers != 1 || !reader || reader->op.primitive != &own_part_primitive ||
        joiner->op.primitive != &all_gather_primitive || state->next->readers != 1 ||
        node_collective(reader)->axis != node_collective(joiner)->axis)
        return;
    state->shard_axis = (int)node_collective(reader)->axis;
    state->old = reader->outputs;
    state->next = joiner->inputs[0];
    facts_at(s, reader)->elided = facts_at(s, joiner)->elided = true;
}

static void find_states(const Survey *s) {
    const Graph *graph = s->graph;
    g_autofree Node **readers = g_new0(Node *, graph->value_count + 1);
    FOR_EACH_NODE (node, graph)
        for (int i = 0; i < node->op.input_count; i++)
            readers[node->inputs[i]->id] = node;
    for (int i = 0; i < (int)graph->outputs->len; i++) {
        const GraphOutput *output = graph_output(graph, i);
        if (output->updates < 0)
            continue;
        State state = {i, graph_input(graph, output->updates), output->value, NOT_SHARDED, .kin = (int)s->states->len};
        state.every_batch = facts_of(s, state.next)->sweep != SWEEP_UPDATE;
        state.is_weight = facts_of(s, state.old)->sweep == SWEEP_FORWARD;
        facts_of(s, state.old)->floats = true;
        find_shards(s, &state, readers[state.old->id]);
        facts_of(s, state.old)->state = (int)s->states->len;
        g_array_append_val(s->states, state);
    }
}

static bool find_sum(const Survey *s, const Node *node, GError **error) {
    for (int i = 0; i < (int)s->states->len; i++)
        if (survey_state(s, i)->next == node->inputs[0] && survey_state(s, i)->every_batch) {
            facts_at(s, node)->state = i;
            return survey_state(s, i)->is_sum = true;
        }
    return fail(error, "after_batches takes the new value of state that each batch updates");
}

static void note_alias(const Survey *s, Value *value) {
    int state = facts_of(s, view_root(value))->state;
    if (state != NO_STATE)
        survey_state(s, state)->aliased = true;
}

static bool check_node(Survey *s, const Node *node, GError **error) {
    const CollectiveAttrs *collective = node_collective(node);
    s->repeats |= node->op.primitive == &rank_sum_primitive;
    if (collective && collective->replicas != s->replicas)
        return fail(error, "node %s joins %d replicas, and this program runs on %d; validation runs on one",
                    node->origin ? node->origin : node->op.primitive->name, (int)collective->replicas, s->replicas);
    return !ends_batches(node) || find_sum(s, node, error);
}

static bool find_floating(Survey *s, GError **error) {
    FOR_EACH_NODE (node, s->graph) {
        if (!check_node(s, node, error))
            return false;
        bool floats =
            node->op.primitive != &input_primitive && node->op.primitive != &rank_sum_primitive && !ends_batches(node);
        for (int i = 0; i < node->op.input_count; i++) {
            floats &= facts_of(s, node->inputs[i])->floats;
            if (node->op.primitive == &concat_primitive)
                note_alias(s, node->inputs[i]);
        }
        facts_at(s, node)->floats |= floats;
    }
    for (int i = 0; i < (int)s->graph->outputs->len; i++)
        note_alias(s, graph_output(s->graph, i)->value);
    return true;
}

// Gives what has no layer that of its first reader.
static void follow_readers(const Survey *s, bool floating_only) {
    g_autofree bool *follows = g_new0(bool, s->graph->nodes->len + 1);
    FOR_EACH_NODE_BACKWARDS(node, s->graph)
    for (int i = 0; facts_at(s, node)->layer != NO_LAYER && i < node->op.input_count; i++) {
        const Node *operand = node->inputs[i]->node;
        NodeFacts *facts = facts_at(s, operand);
        follows[operand->position] |= facts->layer == NO_LAYER && (facts->floats || !floating_only);
        if (follows[operand->position])
            facts->layer =
                facts->layer == NO_LAYER ? facts_at(s, node)->layer : MIN(facts->layer, facts_at(s, node)->layer);
    }
}

static int layer_of_largest_operand(const Survey *s, const Node *node) {
    int layer = NO_LAYER;
    int64_t most = -1;
    for (int i = 0; i < node->op.input_count; i++) {
        int found = facts_of(s, node->inputs[i])->layer;
        int64_t count = count_of(view_root(node->inputs[i]));
        if (found != NO_LAYER && (count > most || (count == most && found < layer))) {
            layer = found;
            most = count;
        }
    }
    return layer;
}

static void find_layers(const Survey *s) {
    g_autoptr(GHashTable) by_origin = g_hash_table_new(NULL, NULL); // -> its last layer, plus one
    FOR_EACH_NODE (node, s->graph)
        if (facts_at(s, node)->sweep == SWEEP_FORWARD && is_placed(s, node)) {
            facts_at(s, node)->layer = (int)s->layers->len;
            g_array_append_vals(s->layers, &(Layer){node}, 1);
            if (node->origin)
                g_hash_table_insert(by_origin, (void *)node->origin, GUINT_TO_POINTER(s->layers->len));
        }
    g_array_set_size(s->layers, MAX(s->layers->len, 1));
    follow_readers(s, true);
    FOR_EACH_NODE (node, s->graph) {
        NodeFacts *facts = facts_at(s, node);
        if (facts->layer == NO_LAYER && is_placed(s, node))
            facts->layer = GPOINTER_TO_INT(g_hash_table_lookup(by_origin, node->origin)) - 1;
        if (facts->layer == NO_LAYER)
            facts->layer = layer_of_largest_operand(s, node);
    }
    follow_readers(s, false);
    FOR_EACH_NODE (node, s->graph)
        facts_at(s, node)->layer = MAX(facts_at(s, node)->layer, 0);
    for (int i = 0; i < (int)s->states->len; i++) {
        State *state = survey_state(s, i);
        state->layer = facts_of(s, state->old->readers ? state->old : state->next)->layer;
    }
}

static int first_kin(const Survey *s, int state) {
    while (survey_state(s, state)->kin != state)
        state = survey_state(s, state)->kin;
    return state;
}

static void find_kin(const Survey *s) {
    g_autofree int *states = g_new(int, s->graph->nodes->len + 1); // some state that a node follows element by element
    FOR_EACH_NODE (node, s->graph) {
        int *own = &states[node->position];
        *own = facts_at(s, node)->state;
        for (int i = 0; node->op.primitive == &map_primitive && i < node->op.input_count; i++) {
            int other = states[node->inputs[i]->node->position];
            if (other == NO_STATE || facts_at(s, node)->sweep == SWEEP_FORWARD)
                continue;
            int a = first_kin(s, other), b = *own == NO_STATE ? a : first_kin(s, *own);
            *own = survey_state(s, MAX(a, b))->kin = MIN(a, b);
        }
    }
    for (int i = 0; i < (int)s->states->len; i++)
        survey_state(s, i)->kin = first_kin(s, i);
}

// A rough model, from before anything is planned. A contraction's task is taken to be a cube, whose faces it receives.
static double estimate_cycles(const Device *device, const Node *node) {
    enum { STEP_CYCLES = 900, FUSED_CYCLES = 150, VECTOR_BYTES = 8 };
    const double packing = 1.5; // blocks of the matrix unit are seldom full
    double bytes = (double)type_bytes(&node->outputs->type), macs = node_flops(node) / 2 / device->tiles;
    if (node->op.primitive == &concat_primitive || node->op.input_count == 0 || op_is_view(&node->op))
        return 0;
    if (node->op.primitive == &map_primitive || node->op.primitive == &add_bias_primitive)
        return FUSED_CYCLES + 2 * bytes / device->tiles / VECTOR_BYTES;
    for (int i = 0; i < node->op.input_count; i++)
        bytes += node->op.primitive->is_lookup && i == 0 ? 0 : (double)type_bytes(&view_root(node->inputs[i])->type);
    double received = bytes / device->tiles + 2 * pow(macs, 2.0 / 3) * dtype_size(dtype_of(node->inputs[0]));
    int rate = matrix_macs(device, matrix_mode(device, dtype_of(node->inputs[0]), device->half_partials, false));
    return (macs > 0 ? 2 * STEP_CYCLES + packing * macs / rate : STEP_CYCLES) + received / device->exchange_bytes;
}

static void weigh_node(const Survey *s, const Node *node, int *last_readers, bool *saved) {
    const NodeFacts *facts = facts_at(s, node);
    Layer *layer = survey_layer(s, facts->layer);
    double cycles = facts->elided || facts->state != NO_STATE ? 0 : estimate_cycles(s->device, node);
    layer->load.cycles += facts->sweep == SWEEP_UPDATE ? cycles / s->batches : cycles;
    layer->load.forward_cycles += facts->sweep == SWEEP_FORWARD ? cycles : 0;
    if (node->op.primitive == &constant_primitive)
        layer->load.fixed_bytes += type_bytes(&node->outputs->type);
    if (!is_placed(s, node))
        return;
    layer->largest_bytes = MAX(layer->largest_bytes, type_bytes(&node->outputs->type));
    for (int i = 0; i < node->op.input_count; i++) {
        const Value *root = view_root(node->inputs[i]);
        if (!is_placed(s, root->node) || facts_of(s, root)->sweep != SWEEP_FORWARD)
            continue;
        if (facts->sweep == SWEEP_FORWARD)
            last_readers[root->id] = facts->layer;
        else if (!saved[root->id])
            survey_layer(s, facts_of(s, root)->layer)->load.saved_bytes += type_bytes(&root->type);
        saved[root->id] |= facts->sweep != SWEEP_FORWARD;
    }
}

static void weigh_layers(const Survey *s) {
    g_autofree int *last_readers = g_new0(int, s->graph->value_count + 1);
    g_autofree bool *saved = g_new0(bool, s->graph->value_count + 1);
    FOR_EACH_NODE (node, s->graph)
        weigh_node(s, node, last_readers, saved);
    for (int i = 0; i < (int)s->states->len; i++) {
        const State *state = survey_state(s, i);
        Load *load = &survey_layer(s, state->layer)->load;
        load->fixed_bytes += type_bytes(&state->old->type);
        load->optimizer_bytes += state->is_weight || state->is_sum ? 0 : type_bytes(&state->old->type);
    }
    g_autofree int64_t *ending = g_new0(int64_t, s->layers->len + 1);
    for (int i = 0; i + 1 < (int)s->layers->len; i++) {
        const Node *node = survey_layer(s, i)->node;
        int64_t bytes = survey_layer(s, i)->crossing_bytes - ending[i];
        for (const Value *value = node->outputs; value < node->outputs + node->op.output_count; value++)
            if (last_readers[value->id] > i) {
                bytes += type_bytes(&value->type);
                ending[last_readers[value->id]] += type_bytes(&value->type);
            }
        survey_layer(s, i + 1)->crossing_bytes = bytes;
    }
}

bool survey_init(Survey *s, const Graph *graph, const Device *device, const LowerOptions *options, GError **error) {
    int per_step = MAX(options->chips.batches_per_step, 1);
    *s = (Survey){graph,
                  device,
                  options,
                  .batches = options->training ? MAX(options->training->batches, 1) : per_step,
                  .laps = options->training ? per_step : 1,
                  .replicas = MAX(options->chips.replicas, 1),
                  .nodes = g_new0(NodeFacts, graph->nodes->len + 1),
                  .layers = g_array_new(false, true, sizeof(Layer)),
                  .states = g_array_new(false, true, sizeof(State))};
    s->repeats = s->batches > 1 || s->laps > 1 || s->replicas > 1;
    find_sweeps(s);
    find_states(s);
    if (!find_floating(s, error))
        return false;
    find_layers(s);
    find_kin(s);
    weigh_layers(s);
    return true;
}

void survey_clear(Survey *survey) {
    g_clear_pointer(&survey->nodes, g_free);
    g_clear_pointer(&survey->layers, g_array_unref);
    g_clear_pointer(&survey->states, g_array_unref);
}
