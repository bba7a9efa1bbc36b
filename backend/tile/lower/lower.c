// Lowers a graph for a tiled device. The first attempt plans for speed. If a tile overflows, later ones give up speed
// for memory: smaller tasks in serial phases, another order of the groups, and weights streamed from the host.
#include "backend/target.h"

#include "backend/tile/cost/memory.h"
#include "backend/tile/lower/mapper.h"
#include "backend/tile/lower/order.h"
#include "ir/ops.h"
#include "ir/ops/control.h"
#include "ir/ops/recurrence.h"

enum { MAX_TASKS = 1 << 17 }; // of one op, over all its phases

// Shares of a tile's memory: for resident weights, and of what those leave, for one task.
typedef struct {
    double resident, working;
    bool depth_first;
} Attempt;

// Small tasks have much vertex state, so the third is only for models whose weights leave room for that.
static const Attempt attempts[] = {
    {0.9, 0.7, false}, {0.9, 0.45, false}, {0.5, 0.2, true}, {0.65, 0.55, true}, {0, 0.25, true}, {0, 0.04, true},
};

// A refusal gives the figures of the last attempt but one. In the last, the state of so many vertices hides the cause.
enum { FIRST_STREAMING_ATTEMPT = 3, REPORTED_ATTEMPT = 4 };

// Pinned weights and a task take at most this share of a tile, which leaves room for activations and for levelling.
#define PINNED_AND_WORKING 0.85

typedef struct {
    Graph *graph;
    const Device *device;
    WeightStore *store;
    bool fuse, keeps_state;
    GroupOrder schedules[2]; // in the graph's order, and depth first
} Problem;

static void mapper_init(Mapper *m, const Problem *problem, const Strategy *strategy) {
    const Graph *graph = problem->graph;
    *m = (Mapper){problem->device, strategy, assembler_new(problem->device, graph), problem->store};
    m->fuse = problem->fuse;
    m->graph = graph;
    m->keeps_state = problem->keeps_state;
    m->states = g_new0(ResidentState, graph->outputs->len + 1);
    m->input_numbers = g_new0(int, graph->value_count + 1);
    for (int i = 0; i < (int)graph->inputs->len; i++)
        m->input_numbers[graph_input(graph, i)->id] = i;
    m->weight_bytes = g_new0(int64_t, device_tile_count(m->device));
    m->tile_tasks = g_new0(int64_t, device_tile_count(m->device));
    m->chip_tasks = g_new0(int64_t, m->device->chips);
    m->resident = g_new0(int64_t, m->device->chips);
    m->homes = g_hash_table_new_full(key_hash, key_equal, g_free, NULL);
    m->plans = g_hash_table_new_full(key_hash, key_equal, g_free, g_free);
}

static void mapper_clear(Mapper *m) {
    assembler_free(m->assembler);
    for (guint i = 0; i < m->graph->outputs->len; i++) {
        mapping_free(m->states[i].home);
        mapping_free(m->states[i].next);
    }
    g_free(m->states);
    g_free(m->input_numbers);
    g_free(m->weight_bytes);
    g_free(m->tile_tasks);
    g_free(m->chip_tasks);
    g_free(m->resident);
    g_hash_table_unref(m->homes);
    g_hash_table_unref(m->plans);
}

static void lower_group(Mapper *m, const Group *group) {
    if (group_is_lazy(group))
        return;
    if (group->head->op.primitive == &concat_primitive)
        lower_concat(m, group->head);
    else if (node_control(group->head))
        lower_control_flow(m, group->head);
    else if (is_planned_contraction(group->head))
        lower_contraction(m, group);
    else
        lower_by_regions(m, group);
}

// `expired` marks the values that nothing will read again.
static void take_turn(Mapper *m, const Graph *graph, const Turn *turn, bool *expired) {
    m->chip = m->results ? m->chip : turn->chip;
    lower_group(m, &turn->group);
    for (guint i = 0; turn->outputs && i < turn->outputs->len; i++) {
        int output = GPOINTER_TO_INT(turn->outputs->pdata[i]), updates = graph_output(graph, output)->updates;
        if (defer_state(m, graph, output))
            continue;
        // The host has one memory for both, so the old contents must be on the tiles before the new ones leave.
        if (updates >= 0 && !expired[graph_input(graph, updates)->id] && graph_input(graph, updates)->readers > 0)
            mapping_of(m, graph_input(graph, updates));
        store_output(m, graph, output);
    }
    for (guint i = 0; turn->dying && i < turn->dying->len; i++) {
        expired[((Value *)turn->dying->pdata[i])->id] = true;
        mapper_release(m, turn->dying->pdata[i]);
    }
    g_ptr_array_set_size(m->scratch, 0);
}

// A body is given the mappings of its `inputs`. The model's own graph has NULL, and loads them from the host.
static void take_turns(Mapper *m, const Graph *graph, const GArray *turns, Mapping *const *inputs) {
    g_autofree Mapping **mappings = m->mappings = g_new0(Mapping *, graph->value_count + 1);
    g_autofree GPtrArray **views = m->views = g_new0(GPtrArray *, graph->value_count + 1);
    g_autofree bool *expired = g_new0(bool, graph->value_count + 1);
    m->scratch = g_ptr_array_new_with_free_func((GDestroyNotify)mapping_free);
    for (int i = 0; inputs && i < (int)graph->inputs->len; i++)
        mapper_define(m, graph_input(graph, i), mapping_copy(inputs[i]));
    for (guint i = 0; i < turns->len && !m->error; i++)
        take_turn(m, graph, &g_array_index(turns, Turn, i), expired);
    for (int id = 0; id < graph->value_count; id++) {
        mapping_free(mappings[id]);
        g_clear_pointer(&views[id], g_ptr_array_unref);
    }
    g_ptr_array_unref(m->scratch);
}

// `overflowed` tells a failure that another strategy might avoid from one that none can.
static Program *try_strategy(const Problem *problem, const Strategy *strategy, bool *overflowed, GError **error) {
    Mapper m;
    mapper_init(&m, problem, strategy);
    take_turns(&m, problem->graph, problem->schedules[strategy->depth_first].turns, NULL);
    if (!m.error)
        store_states(&m);
    *overflowed = !m.error;
    Program *program = m.error ? NULL : assembler_finish(m.assembler, error);
    if (m.error)
        g_propagate_error(error, m.error);
    mapper_clear(&m);
    return program;
}

static Strategy make_strategy(const Problem *problem, const Attempt *attempt) {
    const Device *device = problem->device;
    double usable = (double)(device->bytes_per_tile - device_code_bytes(device));
    double weights = (double)problem->schedules[attempt->depth_first].weight_bytes / device->tiles;
    double resident = attempt->resident * usable, working = attempt->working * (usable - MIN(weights, resident));
    return (Strategy){.working_bytes = (int64_t)working,
                      .resident_bytes = (int64_t)resident,
                      .pinned_bytes = (int64_t)(PINNED_AND_WORKING * usable - working),
                      .max_phases = MAX(MAX_TASKS / device->tiles, 1),
                      .streams = weights > resident,
                      .depth_first = attempt->depth_first};
}

static bool is_hopeless(const GroupOrder *schedule, const Device *device) {
    return MAX(schedule->peak_bytes, largest_tensor_bytes(schedule)) > device->tiles * device->bytes_per_tile;
}

static void refuse_at_once(const GroupOrder *schedule, const Device *device, GError **error) {
    int64_t chip_bytes = device->tiles * device->bytes_per_tile;
    const Value *largest = schedule->largest_tensor;
    g_autofree char *need = NULL;
    if (type_bytes(&largest->type) > chip_bytes) {
        need = g_strdup_printf("the tensor %s, %s, takes %.1f MB", tensor_name(largest), type_text(&largest->type).text,
                               (double)type_bytes(&largest->type) / 1e6);
    } else {
        const Node *node = g_array_index(schedule->turns, Turn, schedule->peak_turn).group.head;
        need =
            g_strdup_printf("at least %.1f MB of tensors are live at once, after node %s",
                            (double)schedule->peak_bytes / 1e6, node->origin ? node->origin : node->op.primitive->name);
    }
    fail(error, "out of tile memory on %s: %s, and a whole chip has %.1f MB", device->name, need,
         (double)chip_bytes / 1e6);
}

static void announce(const LowerOptions *options, size_t attempt, const Strategy *strategy) {
    g_autofree char *status =
        g_strdup_printf("a tile overflowed; trying plan %zu of %zu, with smaller tasks%s", attempt + 1,
                        G_N_ELEMENTS(attempts), strategy->streams ? " and streamed weights" : "");
    if (options->progress)
        options->progress(status);
}

static Program *try_attempts(const Problem *problem, const LowerOptions *options, GError **error) {
    const Device *device = problem->device;
    g_autoptr(GError) failure = NULL;
    bool overflowed = true;
    for (size_t i = 0; i < G_N_ELEMENTS(attempts) && overflowed; i++) {
        Strategy strategy = make_strategy(problem, &attempts[i]);
        if (is_hopeless(&problem->schedules[strategy.depth_first], device) ||
            (strategy.streams && i < FIRST_STREAMING_ATTEMPT))
            continue;
        if (failure)
            announce(options, i, &strategy);
        g_autoptr(GError) found = NULL;
        Program *program = try_strategy(problem, &strategy, &overflowed, &found);
        if (program)
            return program;
        if (i <= REPORTED_ATTEMPT || !overflowed) {
            g_clear_error(&failure);
            failure = g_steal_pointer(&found);
        }
    }
    const GroupOrder *leaner = &problem->schedules[problem->schedules[1].peak_bytes < problem->schedules[0].peak_bytes];
    if (options->shortfall)
        *options->shortfall = (Shortfall){overflowed, leaner->peak_bytes, largest_tensor_bytes(leaner)};
    if (failure)
        g_propagate_error(error, g_steal_pointer(&failure));
    else
        refuse_at_once(is_hopeless(leaner, device) ? leaner : &problem->schedules[1], device, error);
    return NULL;
}

// Products that the matrix unit cannot take get no epilogue.
static Group **fuse_for_tiles(Graph *graph, bool fuse) {
    g_autofree bool *alone = g_new0(bool, graph->nodes->len + 1);
    FOR_EACH_NODE (node, graph) {
        const Primitive *primitive = node->op.primitive;
        alone[node->position] =
            !is_planned_contraction(node) &&
            (primitive == &matmul_primitive || primitive == &conv_primitive || primitive == &conv_transpose_primitive);
    }
    return fuse_graph_except(graph, fuse, alone);
}

void lower_body(Mapper *outer, Graph *body, Mapping *const *inputs, Mapping *const *results) {
    g_auto(GroupOrder) schedule = {0};
    if (outer->error || !expand_recurrences(body, &outer->error) ||
        !split_long_rows(body, outer->device, &outer->error) ||
        !group_order_init(&schedule, body, fuse_for_tiles(body, outer->fuse), outer->device, NULL,
                          outer->strategy->depth_first, &outer->error))
        return;
    Mapper m = *outer;
    m.results = results;
    take_turns(&m, body, schedule.turns, inputs);
    outer->error = m.error;
}

static Program *schedule_and_map(Graph *graph, const Device *device, const LowerOptions *options, WeightStore *store,
                                 GError **error) {
    Group **groups = fuse_for_tiles(graph, options->fuse);
    Problem problem = {graph, device, store, options->fuse, options->states != NULL};
    bool scheduled = group_order_init(&problem.schedules[0], graph, groups, device, options->cuts, false, error) &&
                     group_order_init(&problem.schedules[1], graph, groups, device, options->cuts, true, error);
    Program *program = scheduled ? try_attempts(&problem, options, error) : NULL;
    group_order_clear(&problem.schedules[0]);
    group_order_clear(&problem.schedules[1]);
    return program;
}

Program *lower_for_tiles(Graph *graph, const Device *device, const LowerOptions *options, WeightStore *store,
                         GError **error) {
    bool narrow;
    if (!device_check(device, error) || !expand_recurrences(graph, error) || !split_long_rows(graph, device, error) ||
        !keep_weights_narrow(graph, &narrow, error))
        return NULL;
    Program *program = schedule_and_map(graph, device, options, store, narrow ? NULL : error);
    // A widened matrix must fit the chip whole, where one that is stored as floats can be streamed in pieces.
    if (!program && narrow && graph_rewrite(graph, NULL, NULL, REWRITE_FOLD, error))
        program = schedule_and_map(graph, device, options, store, error);
    return program;
}
