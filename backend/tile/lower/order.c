// Lowering works out for itself when a tensor may be overwritten, because it aliases more than the inplace pass knows
// of (a concat shares its parts' memory) and may run the groups in another order.
#include "backend/tile/lower/order.h"

#include "ir/ops.h"

#include <string.h>

typedef struct {
    GroupOrder *schedule;
    const Graph *graph;
    Group *const *groups;
    Value **roots;    // by value id: what a chain of views starts from
    bool *repeats;    // by value id: there is a broadcast in that chain
    bool *partial;    // by value id: there is a slice in it
    bool *shared;     // by the id of a root: it is pinned, or is a concat or part of one
    int *last_turn;   // by the id of a root
    GPtrArray *reads; // Value *: what list_reads found
} Scheduler;

static Turn *turn_at(const Scheduler *s, int index) {
    return &g_array_index(s->schedule->turns, Turn, index);
}

static const GPtrArray *list_reads(const Scheduler *s, const Group *group) {
    g_ptr_array_set_size(s->reads, 0);
    for (int i = 0; group->kind == GROUP_CHAIN && i < group->input_count; i++)
        g_ptr_array_add(s->reads, group->inputs[i].value);
    for (int i = 0; group->kind != GROUP_CHAIN && i < group->head->op.input_count; i++)
        g_ptr_array_add(s->reads, group->head->inputs[i]);
    if (group->bias)
        g_ptr_array_add(s->reads, group->bias);
    if (group->residual)
        g_ptr_array_add(s->reads, group->residual);
    return s->reads;
}

// Constants can be streamed, and a concat shares its parts' memory.
static bool takes_memory(const Value *root) {
    return !root->is_constant && !made_by(root, &concat_primitive);
}

static void find_roots(Scheduler *s) {
    FOR_EACH_NODE (node, s->graph) {
        const Group *group = s->groups[node->position];
        bool is_view = op_is_view(&node->op) && group->kind == GROUP_SINGLE;
        for (Value *value = node->outputs; value < node->outputs + node->op.output_count; value++) {
            s->roots[value->id] = is_view ? s->roots[node->inputs[0]->id] : value;
            s->repeats[value->id] =
                is_view && (s->repeats[node->inputs[0]->id] || made_by(value, &broadcast_primitive));
            s->partial[value->id] = is_view && (s->partial[node->inputs[0]->id] || made_by(value, &slice_primitive));
            if (!is_view && takes_memory(value) && type_bytes(&value->type) > largest_tensor_bytes(s->schedule))
                s->schedule->largest_tensor = value;
        }
        if (node->op.primitive != &concat_primitive)
            continue;
        s->shared[node->outputs->id] = true;
        for (int i = 0; i < node->op.input_count; i++)
            s->shared[s->roots[node->inputs[i]->id]->id] = true;
    }
}

// The groups, by the positions of their last nodes, each as late as the outputs allow.
static GArray *depth_first_order(const Scheduler *s) {
    enum { UNSEEN, OPENED, LISTED };
    GArray *order = g_array_new(false, false, sizeof(int));
    g_autofree char *states = g_new0(char, s->graph->nodes->len + 1);
    g_autoptr(GArray) stack = g_array_new(false, false, sizeof(int));
    for (int i = (int)s->graph->outputs->len - 1; i >= 0; i--)
        g_array_append_val(stack, graph_output(s->graph, i)->value->node->position);
    while (stack->len) {
        int position = g_array_index(stack, int, stack->len - 1);
        if (states[position] == UNSEEN) {
            states[position] = OPENED;
            const GPtrArray *reads = list_reads(s, s->groups[position]);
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

static GArray *graph_order(const Scheduler *s) {
    GArray *order = g_array_new(false, false, sizeof(int));
    FOR_EACH_NODE (node, s->graph)
        if (s->groups[node->position]->last == node)
            g_array_append_val(order, node->position);
    return order;
}

static void append(GPtrArray **list, void *item) {
    *list = *list ? *list : g_ptr_array_new();
    g_ptr_array_add(*list, item);
}

bool group_is_lazy(const Group *group) {
    const Op *op = &group->head->op;
    return op_is_view(op) || op->primitive == &input_primitive || op->primitive == &constant_primitive;
}

static void list_turns(Scheduler *s, bool depth_first) {
    g_autofree GPtrArray **outputs = g_new0(GPtrArray *, s->graph->nodes->len + 1);
    for (int i = 0; i < (int)s->graph->outputs->len; i++)
        append(&outputs[graph_output(s->graph, i)->value->node->position], GINT_TO_POINTER(i));
    g_autoptr(GArray) order = depth_first ? depth_first_order(s) : graph_order(s);
    for (guint i = 0; i < order->len; i++) {
        int position = g_array_index(order, int, i);
        Turn turn = {.outputs = outputs[position]};
        memcpy(&turn.group, s->groups[position], group_bytes(s->groups[position]->kind));
        if (!group_is_lazy(&turn.group) || turn.outputs)
            g_array_append_val(s->schedule->turns, turn);
    }
}

static void find_last_turns(Scheduler *s) {
    for (int i = 0; i < (int)s->schedule->turns->len; i++) {
        const Group *group = &turn_at(s, i)->group;
        const GPtrArray *reads = list_reads(s, group);
        for (guint k = 0; k < reads->len; k++)
            s->last_turn[s->roots[((Value *)reads->pdata[k])->id]->id] = i + 1;
        for (int k = 0; k < group->last->op.output_count; k++)
            s->last_turn[s->roots[group->last->outputs[k].id]->id] = i + 1;
    }
    FOR_EACH_NODE (node, s->graph)
        for (Value *value = node->outputs; value < node->outputs + node->op.output_count; value++)
            if (s->last_turn[value->id])
                append(&turn_at(s, s->last_turn[value->id] - 1)->dying, value);
}

static bool may_overwrite(const Scheduler *s, int turn) {
    const Group *group = &turn_at(s, turn)->group;
    const Value *root = s->roots[group->overwrites->id];
    if (made_by(root, &constant_primitive) || s->shared[root->id] || s->repeats[group->overwrites->id] ||
        s->last_turn[root->id] != turn + 1)
        return false;
    const GPtrArray *reads = list_reads(s, group);
    int readings = 0;
    for (guint i = 0; i < reads->len; i++)
        readings += s->roots[((Value *)reads->pdata[i])->id] == root;
    return readings == 1;
}

static void weigh_constants(const Scheduler *s) {
    FOR_EACH_NODE (node, s->graph)
        if (node->op.primitive == &constant_primitive && s->last_turn[node->outputs->id])
            s->schedule->weight_bytes += type_bytes(&node->outputs->type);
}

typedef struct {
    int first, last; // turns, counted from 1
} Lifetime;

// A tensor counts from when it is made or loaded until it is last read whole, since parts of it may then be freed.
static Lifetime *find_lifetimes(const Scheduler *s) {
    Lifetime *lives = g_new0(Lifetime, s->graph->value_count + 1);
    for (int i = 0; i < (int)s->schedule->turns->len; i++) {
        const Turn *turn = turn_at(s, i);
        const GPtrArray *reads = list_reads(s, &turn->group);
        for (guint k = 0; !group_is_lazy(&turn->group) && k < reads->len; k++) {
            const Value *read = reads->pdata[k];
            Lifetime *life = &lives[s->roots[read->id]->id];
            if (!life->first)
                *life = (Lifetime){i + 1, i + 1};
            life->last = s->partial[read->id] ? life->last : i + 1;
        }
        for (int k = 0; !group_is_lazy(&turn->group) && k < turn->group.last->op.output_count; k++)
            lives[turn->group.last->outputs[k].id] = (Lifetime){i + 1, i + 1};
    }
    return lives;
}

static void find_peak(const Scheduler *s) {
    GroupOrder *schedule = s->schedule;
    size_t turns = schedule->turns->len + 1;
    g_autofree Lifetime *lives = find_lifetimes(s);
    g_autofree int64_t *changes = g_new0(int64_t, turns);
    FOR_EACH_NODE (node, s->graph)
        for (const Value *value = node->outputs; value < node->outputs + node->op.output_count; value++) {
            const Lifetime *life = &lives[value->id];
            int64_t bytes = takes_memory(value) ? type_bytes(&value->type) : 0;
            changes[life->first] += bytes;
            changes[life->last] -= bytes;
        }
    int64_t live = 0;
    for (size_t i = 0; i < turns; i++)
        if ((live += changes[i]) > schedule->peak_bytes) {
            schedule->peak_bytes = live;
            schedule->peak_turn = (int)i - 1;
        }
}

static void clear_turn(void *data) {
    Turn *turn = data;
    g_clear_pointer(&turn->outputs, g_ptr_array_unref);
    g_clear_pointer(&turn->dying, g_ptr_array_unref);
}

void group_order_init(GroupOrder *schedule, const Graph *graph, Group *const *groups, const bool *pinned,
                      bool depth_first) {
    *schedule = (GroupOrder){g_array_new(false, false, sizeof(Turn))};
    g_array_set_clear_func(schedule->turns, clear_turn);
    size_t values = graph->value_count + 1;
    g_autofree Value **roots = g_new0(Value *, values);
    g_autofree bool *repeats = g_new0(bool, values), *partial = g_new0(bool, values), *shared = g_new0(bool, values);
    g_autofree int *last_turn = g_new0(int, values); // counted from 1
    g_autoptr(GPtrArray) reads = g_ptr_array_new();
    Scheduler s = {schedule, graph, groups, roots, repeats, partial, shared, last_turn, reads};
    if (pinned)
        memcpy(shared, pinned, graph->value_count);
    find_roots(&s);
    list_turns(&s, depth_first);
    find_last_turns(&s);
    for (int i = 0; i < (int)schedule->turns->len; i++)
        if (turn_at(&s, i)->group.overwrites && !may_overwrite(&s, i))
            turn_at(&s, i)->group.overwrites = NULL;
    weigh_constants(&s);
    find_peak(&s);
}

void group_order_clear(GroupOrder *schedule) {
    g_clear_pointer(&schedule->turns, g_array_unref);
}
