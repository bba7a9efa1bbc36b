// Lowering works out for itself when a tensor may be overwritten, because it aliases more than the inplace pass knows
// of (a concat shares its parts' memory) and may run the groups in another order.
#include "backend/tile/schedule.h"

#include "ir/ops.h"

typedef struct {
    Schedule *schedule;
    const Graph *graph;
    Group *const *groups;
    Value **roots;    // by value id: what a chain of views starts from
    bool *repeats;    // by value id: there is a broadcast in that chain
    bool *shared;     // by the id of a root: it is, or is part of, a concat
    int *last_turn;   // by the id of a root
    GPtrArray *reads; // Value *: what list_reads found
} Planner;

static Turn *turn_at(const Planner *p, int index) {
    return &g_array_index(p->schedule->turns, Turn, index);
}

static const GPtrArray *list_reads(const Planner *p, const Group *group) {
    g_ptr_array_set_size(p->reads, 0);
    for (int i = 0; group->kind == GROUP_CHAIN && i < group->input_count; i++)
        g_ptr_array_add(p->reads, group->inputs[i].value);
    for (int i = 0; group->kind != GROUP_CHAIN && i < group->head->op.input_count; i++)
        g_ptr_array_add(p->reads, group->head->inputs[i]);
    if (group->bias)
        g_ptr_array_add(p->reads, group->bias);
    if (group->residual)
        g_ptr_array_add(p->reads, group->residual);
    return p->reads;
}

static void find_roots(Planner *p) {
    FOR_EACH_NODE (node, p->graph) {
        const Group *group = p->groups[node->position];
        bool is_view = op_is_view(&node->op) && group->kind == GROUP_SINGLE;
        for (Value *value = node->outputs; value < node->outputs + node->op.output_count; value++) {
            p->roots[value->id] = is_view ? p->roots[node->inputs[0]->id] : value;
            p->repeats[value->id] =
                is_view && (p->repeats[node->inputs[0]->id] || made_by(value, &broadcast_primitive));
            if (!is_view && !value->known && node->op.primitive != &concat_primitive)
                p->schedule->largest_tensor = MAX(p->schedule->largest_tensor, type_bytes(&value->type));
        }
        if (node->op.primitive != &concat_primitive)
            continue;
        p->shared[node->outputs->id] = true;
        for (int i = 0; i < node->op.input_count; i++)
            p->shared[p->roots[node->inputs[i]->id]->id] = true;
    }
}

// The groups, by the positions of their last nodes, each as late as the outputs allow.
static GArray *depth_first_order(const Planner *p) {
    enum { UNSEEN, OPENED, LISTED };
    GArray *order = g_array_new(false, false, sizeof(int));
    g_autofree char *states = g_new0(char, p->graph->nodes->len + 1);
    g_autoptr(GArray) stack = g_array_new(false, false, sizeof(int));
    for (int i = (int)p->graph->outputs->len - 1; i >= 0; i--)
        g_array_append_val(stack, graph_output(p->graph, i)->value->node->position);
    while (stack->len) {
        int position = g_array_index(stack, int, stack->len - 1);
        if (states[position] == UNSEEN) {
            states[position] = OPENED;
            const GPtrArray *reads = list_reads(p, p->groups[position]);
            for (guint i = reads->len; i-- > 0;)
                g_array_append_val(stack, ((Value *)reads->pdata[i])->node->position);
            continue;
        }
        if (states[position] == OPENED)
            g_array_append_val(order, position);
        states[position] = LISTED;
        g_array_set_size(stack, stack->len - 1);
    }
    return order;
}

static GArray *graph_order(const Planner *p) {
    GArray *order = g_array_new(false, false, sizeof(int));
    FOR_EACH_NODE (node, p->graph)
        if (p->groups[node->position]->last == node)
            g_array_append_val(order, node->position);
    return order;
}

static void append(GPtrArray **list, void *item) {
    *list = *list ? *list : g_ptr_array_new();
    g_ptr_array_add(*list, item);
}

static void list_turns(Planner *p, bool depth_first) {
    g_autofree GPtrArray **outputs = g_new0(GPtrArray *, p->graph->nodes->len + 1);
    for (int i = 0; i < (int)p->graph->outputs->len; i++)
        append(&outputs[graph_output(p->graph, i)->value->node->position], GINT_TO_POINTER(i));
    g_autoptr(GArray) order = depth_first ? depth_first_order(p) : graph_order(p);
    for (guint i = 0; i < order->len; i++) {
        int position = g_array_index(order, int, i);
        Turn turn = {*p->groups[position], .outputs = outputs[position]};
        const Op *op = &turn.group.head->op;
        bool is_lazy = op_is_view(op) || op->primitive == &input_primitive || op->primitive == &constant_primitive;
        if (!is_lazy || turn.outputs)
            g_array_append_val(p->schedule->turns, turn);
    }
}

static void find_last_turns(Planner *p) {
    for (int i = 0; i < (int)p->schedule->turns->len; i++) {
        const Group *group = &turn_at(p, i)->group;
        const GPtrArray *reads = list_reads(p, group);
        for (guint k = 0; k < reads->len; k++)
            p->last_turn[p->roots[((Value *)reads->pdata[k])->id]->id] = i + 1;
        for (int k = 0; k < group->last->op.output_count; k++)
            p->last_turn[p->roots[group->last->outputs[k].id]->id] = i + 1;
    }
    FOR_EACH_NODE (node, p->graph)
        for (Value *value = node->outputs; value < node->outputs + node->op.output_count; value++)
            if (p->last_turn[value->id])
                append(&turn_at(p, p->last_turn[value->id] - 1)->dying, value);
}

static bool may_overwrite(const Planner *p, int turn) {
    const Group *group = &turn_at(p, turn)->group;
    const Value *root = p->roots[group->overwrites->id];
    if (made_by(root, &constant_primitive) || p->shared[root->id] || p->repeats[group->overwrites->id] ||
        p->last_turn[root->id] != turn + 1)
        return false;
    const GPtrArray *reads = list_reads(p, group);
    int readings = 0;
    for (guint i = 0; i < reads->len; i++)
        readings += p->roots[((Value *)reads->pdata[i])->id] == root;
    return readings == 1;
}

// For each turn, the bytes of the constants that it is the first to read.
static int64_t *weigh_turns(const Planner *p) {
    int64_t *weights = g_new0(int64_t, p->schedule->turns->len + 1);
    g_autofree bool *seen = g_new0(bool, p->graph->value_count + 1);
    for (int i = 0; i < (int)p->schedule->turns->len; i++) {
        const GPtrArray *reads = list_reads(p, &turn_at(p, i)->group);
        for (guint k = 0; k < reads->len; k++) {
            const Value *root = p->roots[((Value *)reads->pdata[k])->id];
            weights[i] += made_by(root, &constant_primitive) && !seen[root->id] ? type_bytes(&root->type) : 0;
            seen[root->id] = true;
        }
    }
    return weights;
}

// Gives each chip a run of turns with an equal share of the memory: weights, which stay, and a part of the results.
static void cut_evenly(const Planner *p, const int64_t *weights, int chips) {
    enum { RESULTS_PER_WEIGHT = 16 };
    int count = (int)p->schedule->turns->len;
    g_autofree double *loads = g_new(double, count + 1);
    double total = 0, before = 0;
    for (int i = 0; i < count; i++) {
        loads[i] =
            1 + (double)weights[i] + (double)type_bytes(&turn_at(p, i)->group.last->outputs->type) / RESULTS_PER_WEIGHT;
        total += loads[i];
    }
    for (int i = 0; i < count; i++) {
        turn_at(p, i)->chip = MIN((int)((before + loads[i] / 2) / total * chips), chips - 1);
        before += loads[i];
    }
}

// The turn after which the named value exists, or -1.
static int turn_of_name(const Planner *p, const char *name) {
    const Value *found = NULL;
    FOR_EACH_NODE (node, p->graph)
        for (const Value *value = node->outputs; value < node->outputs + node->op.output_count; value++)
            found = g_strcmp0(value->name, name) == 0 ? p->roots[value->id] : found;
    for (int i = 0; found && i < (int)p->schedule->turns->len; i++)
        if (turn_at(p, i)->group.last == p->groups[found->node->position]->last)
            return i;
    return -1;
}

static bool cut_at_names(const Planner *p, char **cuts, int chips, GError **error) {
    if ((int)g_strv_length(cuts) >= chips)
        return fail(error, "--cut-at names %u values, which needs --chips %u", g_strv_length(cuts),
                    g_strv_length(cuts) + 1);
    for (char **name = cuts; *name; name++) {
        int cut = turn_of_name(p, *name);
        if (cut < 0)
            return fail(error,
                        "--cut-at: no layer computes a value named \"%s\" (`tessera dump` lists those that remain "
                        "after optimising)",
                        *name);
        for (int i = cut + 1; i < (int)p->schedule->turns->len; i++)
            turn_at(p, i)->chip++;
    }
    return true;
}

static bool share_among_chips(const Planner *p, int chips, char **cuts, GError **error) {
    g_autofree int64_t *weights = weigh_turns(p);
    if (!cuts || !*cuts)
        cut_evenly(p, weights, chips);
    else if (!cut_at_names(p, cuts, chips, error))
        return false;
    int64_t on_chip[MAX_CHIPS] = {0};
    for (int i = 0; i < (int)p->schedule->turns->len; i++) {
        on_chip[turn_at(p, i)->chip] += weights[i];
        p->schedule->weight_bytes = MAX(p->schedule->weight_bytes, on_chip[turn_at(p, i)->chip]);
    }
    return true;
}

static void clear_turn(void *data) {
    Turn *turn = data;
    g_clear_pointer(&turn->outputs, g_ptr_array_unref);
    g_clear_pointer(&turn->dying, g_ptr_array_unref);
}

bool schedule_init(Schedule *schedule, const Graph *graph, Group *const *groups, const Device *device, char **cuts,
                   bool depth_first, GError **error) {
    *schedule = (Schedule){g_array_new(false, false, sizeof(Turn))};
    g_array_set_clear_func(schedule->turns, clear_turn);
    size_t values = graph->value_count + 1;
    g_autofree Value **roots = g_new0(Value *, values);
    g_autofree bool *repeats = g_new0(bool, values), *shared = g_new0(bool, values);
    g_autofree int *last_turn = g_new0(int, values); // counted from 1
    g_autoptr(GPtrArray) reads = g_ptr_array_new();
    Planner p = {schedule, graph, groups, roots, repeats, shared, last_turn, reads};
    find_roots(&p);
    list_turns(&p, depth_first);
    find_last_turns(&p);
    for (int i = 0; i < (int)schedule->turns->len; i++)
        if (turn_at(&p, i)->group.overwrites && !may_overwrite(&p, i))
            turn_at(&p, i)->group.overwrites = NULL;
    return share_among_chips(&p, device->chips, cuts, error);
}

void schedule_clear(Schedule *schedule) {
    g_clear_pointer(&schedule->turns, g_array_unref);
}
