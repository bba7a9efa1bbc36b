// Lowers a graph for a tiled device. The first attempt plans for speed. If a tile overflows, later ones give up speed
// for memory: smaller tasks in serial phases, a tighter budget for sharing the graph among the chips (and so more that
// is recomputed or spilled), another order of the groups, and weights streamed from the host.
#include "backend/target.h"

#include "backend/tile/cost/memory.h"
#include "backend/tile/lower/mapper.h"
#include "backend/tile/lower/order.h"
#include "ir/constant.h"
#include "ir/ops.h"
#include "ir/ops/control.h"
#include "ir/ops/expansion.h"
#include "ir/ops/linear_attention.h"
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

// The shares of a chip that tensors are given in turn. Code, exchange buffers and uneven shares take the rest.
static const double budgets[] = {0.72, 0.55, 0.35, 0};
enum { BUDGETS_BEFORE_SHRINKING = 2, ATTEMPTS_FOR_EACH_BUDGET = 2 };

// The sections in one order of their groups.
typedef struct {
    GroupOrder *sections;
    int64_t weight_bytes;      // on the chip that has the most
    const GroupOrder *fullest; // the one with the highest peak
    const Value *largest_tensor;
} Schedule;

typedef struct {
    const ChipPlan *plan;
    const Device *device; // of one replica
    const LowerOptions *options;
    WeightStore *store;
    int64_t staying_bytes; // of state, stashes and saved activations, on the chip that has the most
    Schedule schedules[2]; // in the graph's order, and depth first
} Problem;

static void mapper_init(Mapper *m, const Problem *problem, const Strategy *strategy) {
    const Survey *survey = problem->plan->survey;
    Device all = *problem->device;
    all.chips *= survey->replicas;
    *m = (Mapper){problem->device, strategy, assembler_new(&all, survey->graph), problem->store};
    m->fuse = problem->options->fuse;
    m->annotations = problem->options->annotations;
    m->weight_bytes = g_new0(int64_t, device_tile_count(m->device));
    m->tile_tasks = g_new0(int64_t, device_tile_count(m->device));
    m->chip_tasks = g_new0(int64_t, m->device->chips);
    m->resident = g_new0(int64_t, m->device->chips);
    m->homes = g_hash_table_new_full(key_hash, key_equal, g_free, NULL);
    m->plans = g_hash_table_new_full(key_hash, key_equal, g_free, g_free);
    begin_program(m, problem->plan);
}

static void mapper_clear(Mapper *m) {
    ends_free(m->ends);
    assembler_free(m->assembler);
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
    else if (is_collective(group->head))
        lower_collective(m, group->head);
    else if (is_planned_contraction(group->head))
        lower_contraction(m, group);
    else
        lower_by_regions(m, group);
}

// `expired` marks the values that nothing will read again.
static void take_turn(Mapper *m, const Graph *graph, const Turn *turn, bool *expired) {
    lower_group(m, &turn->group);
    for (guint i = 0; turn->outputs && i < turn->outputs->len && !m->error; i++)
        if (m->results)
            store_result(m, graph, GPOINTER_TO_INT(turn->outputs->pdata[i]));
        else
            store_sink(m, GPOINTER_TO_INT(turn->outputs->pdata[i]));
    for (guint i = 0; turn->dying && i < turn->dying->len; i++) {
        expired[((Value *)turn->dying->pdata[i])->id] = true;
        mapper_release(m, turn->dying->pdata[i]);
    }
    if (!m->results)
        end_turn(m, expired);
    g_ptr_array_set_size(m->scratch, 0);
}

// A body is given the mappings of its `inputs`. A section has NULL, and loads them as they are needed.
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

static void lower_section(Mapper *m, const Problem *problem, int index) {
    const Graph *graph = plan_section(problem->plan, index)->graph;
    g_autofree int *input_numbers = m->input_numbers = g_new0(int, graph->value_count + 1);
    for (int i = 0; i < (int)graph->inputs->len; i++)
        input_numbers[graph_input(graph, i)->id] = i;
    begin_section(m, index);
    take_turns(m, graph, problem->schedules[m->strategy->depth_first].sections[index].turns, NULL);
    end_section(m);
}

// `overflowed` tells a failure that another strategy might avoid from one that none can.
static Program *try_strategy(const Problem *problem, const Strategy *strategy, bool *overflowed, GError **error) {
    Mapper m;
    mapper_init(&m, problem, strategy);
    for (int i = 0; i < (int)problem->plan->sections->len && !m.error; i++)
        lower_section(&m, problem, i);
    if (!m.error)
        end_program(&m);
    *overflowed = !m.error;
    Program *program = m.error ? NULL : assembler_finish(m.assembler, error);
    if (m.error)
        g_propagate_error(error, m.error);
    mapper_clear(&m);
    return program;
}

static Strategy make_strategy(const Problem *problem, const Attempt *attempt) {
    const Device *device = problem->device;
    double whole = (double)(device->bytes_per_tile - device_code_bytes(device));
    double usable = MAX(whole - (double)problem->staying_bytes / device->tiles, whole / 10);
    double weights = (double)problem->schedules[attempt->depth_first].weight_bytes / device->tiles;
    double resident = attempt->resident * usable, working = attempt->working * (usable - MIN(weights, resident));
    return (Strategy){.working_bytes = (int64_t)working,
                      .resident_bytes = (int64_t)resident,
                      .pinned_bytes = (int64_t)(PINNED_AND_WORKING * whole - working),
                      .max_phases = MAX(MAX_TASKS / device->tiles, 1),
                      .streams = weights > resident,
                      .depth_first = attempt->depth_first};
}

static Shortfall least_need(const Problem *problem, const Schedule *schedule) {
    return (Shortfall){true, MAX(schedule->fullest->peak_bytes, problem->staying_bytes),
                       schedule->largest_tensor ? type_bytes(&schedule->largest_tensor->type) : 0};
}

static bool is_hopeless(const Problem *problem, const Schedule *schedule) {
    Shortfall need = least_need(problem, schedule);
    return MAX(need.live_bytes, need.largest_tensor) > problem->device->tiles * problem->device->bytes_per_tile;
}

static void refuse_at_once(const Problem *problem, const Schedule *schedule, GError **error) {
    const Device *device = problem->device;
    int64_t chip_bytes = device->tiles * device->bytes_per_tile;
    const Value *largest = schedule->largest_tensor;
    const GroupOrder *fullest = schedule->fullest;
    g_autofree char *need = NULL;
    int places = chip_bytes < 100000 ? 4 : 1;
    if (largest && type_bytes(&largest->type) > chip_bytes) {
        need = g_strdup_printf("the tensor %s, %s, takes %.*f MB", tensor_name(largest), type_text(&largest->type).text,
                               places, (double)type_bytes(&largest->type) / 1e6);
    } else if (problem->staying_bytes > fullest->peak_bytes) {
        need =
            g_strdup_printf("state and saved activations take %.*f MB", places, (double)problem->staying_bytes / 1e6);
    } else {
        const Node *node = g_array_index(fullest->turns, Turn, fullest->peak_turn).group.head;
        need =
            g_strdup_printf("at least %.*f MB of tensors are live at once, after node %s", places,
                            (double)fullest->peak_bytes / 1e6, node->origin ? node->origin : node->op.primitive->name);
    }
    fail(error, "out of tile memory on %s: %s, and a whole chip has %.*f MB", device->name, need, places,
         (double)chip_bytes / 1e6);
}

static void announce(const LowerOptions *options, size_t attempt, const Strategy *strategy) {
    g_autofree char *status =
        g_strdup_printf("a tile overflowed; trying plan %zu of %zu, with smaller tasks%s", attempt + 1,
                        G_N_ELEMENTS(attempts), strategy->streams ? " and streamed weights" : "");
    if (options->progress)
        options->progress(status);
}

// Makes the attempts before `end`. `shortfall` says whether a failure was for want of room.
static Program *try_attempts(const Problem *problem, size_t end, Shortfall *shortfall, GError **error) {
    g_autoptr(GError) failure = NULL;
    bool overflowed = true;
    for (size_t i = 0; i < end && overflowed; i++) {
        Strategy strategy = make_strategy(problem, &attempts[i]);
        if (is_hopeless(problem, &problem->schedules[strategy.depth_first]) ||
            (strategy.streams && i < FIRST_STREAMING_ATTEMPT))
            continue;
        if (failure)
            announce(problem->options, i, &strategy);
        g_autoptr(GError) found = NULL;
        Program *program = try_strategy(problem, &strategy, &overflowed, &found);
        if (program)
            return program;
        if (i <= REPORTED_ATTEMPT || !overflowed) {
            g_clear_error(&failure);
            failure = g_steal_pointer(&found);
        }
    }
    const Schedule *both = problem->schedules,
                   *leaner = &both[both[1].fullest->peak_bytes < both[0].fullest->peak_bytes];
    *shortfall = least_need(problem, leaner);
    shortfall->no_room = overflowed;
    if (failure)
        g_propagate_error(error, g_steal_pointer(&failure));
    else if (is_hopeless(problem, &both[0]) || is_hopeless(problem, &both[1]))
        refuse_at_once(problem, is_hopeless(problem, leaner) ? leaner : &both[leaner == both], error);
    else
        fail(error, "the weights do not fit");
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

static Expansion *expansion_of(const Node *node) {
    if (node->op.primitive == &recurrence_primitive)
        return expand_recurrence;
    return node->op.primitive == &linear_attention_primitive ? expand_linear_attention : NULL;
}

static Value *expand_node(Builder *b, Node *node, G_GNUC_UNUSED void *data) {
    Expansion *expand = expansion_of(node);
    if (!expand)
        return NULL;
    Value **results = build_alloc(b, node->op.output_count, sizeof(Value *));
    expand(b, &node->op, node->inputs, results);
    for (int i = 1; i < node->op.output_count; i++)
        node->outputs[i].replacement = results[i];
    return results[0];
}

// Replaces each recurrence and linear attention by its counted loops.
static bool expand_recurrences(Graph *graph, GError **error) {
    FOR_EACH_NODE (node, graph)
        if (expansion_of(node))
            return graph_rewrite(graph, expand_node, NULL, 0, error);
    return true;
}

void lower_body(Mapper *outer, Graph *body, Mapping *const *inputs, Mapping *const *results) {
    g_auto(GroupOrder) schedule = {0};
    if (outer->error || !expand_recurrences(body, &outer->error) ||
        !split_long_rows(body, outer->device, &outer->error))
        return;
    group_order_init(&schedule, body, fuse_for_tiles(body, outer->fuse), NULL, outer->strategy->depth_first);
    Mapper m = *outer;
    m.results = results;
    take_turns(&m, body, schedule.turns, inputs);
    outer->error = m.error;
}

static void schedule_init(Schedule *schedule, const ChipPlan *plan, Group ***groups, bool depth_first) {
    int64_t weights[MAX_CHIPS] = {0};
    *schedule = (Schedule){g_new0(GroupOrder, plan->sections->len + 1)};
    schedule->fullest = schedule->sections;
    for (int i = 0; i < (int)plan->sections->len; i++) {
        const Section *section = plan_section(plan, i);
        GroupOrder *order = &schedule->sections[i];
        group_order_init(order, section->graph, groups[i], section->pinned, depth_first);
        weights[section->chip] += order->weight_bytes;
        schedule->weight_bytes = MAX(schedule->weight_bytes, weights[section->chip]);
        schedule->fullest = order->peak_bytes > schedule->fullest->peak_bytes ? order : schedule->fullest;
        if (!schedule->largest_tensor || largest_tensor_bytes(order) > type_bytes(&schedule->largest_tensor->type))
            schedule->largest_tensor = order->largest_tensor;
    }
}

static Program *map_plan(const ChipPlan *plan, WeightStore *store, size_t end, Shortfall *shortfall, GError **error) {
    Problem problem = {plan, plan->survey->device, plan->survey->options, store};
    for (int chip = 0; chip < problem.device->chips; chip++)
        problem.staying_bytes = MAX(problem.staying_bytes, plan->lasting_bytes[chip] + plan->saved_bytes[chip]);
    g_autofree Group ***groups = g_new(Group **, plan->sections->len + 1);
    for (int i = 0; i < (int)plan->sections->len; i++)
        groups[i] = fuse_for_tiles(plan_section(plan, i)->graph, problem.options->fuse);
    for (int order = 0; order < 2; order++)
        schedule_init(&problem.schedules[order], plan, groups, order);
    Program *program = try_attempts(&problem, end, shortfall, error);
    for (int order = 0; order < 2; order++) {
        for (guint i = 0; i < plan->sections->len; i++)
            group_order_clear(&problem.schedules[order].sections[i]);
        g_free(problem.schedules[order].sections);
    }
    return program;
}

// A new array of the different plans that the budgets give.
static GPtrArray *list_plans(const Survey *survey, GError **error) {
    const TrainingStep *training = survey->options->training;
    size_t count = training && training->may_shrink        ? BUDGETS_BEFORE_SHRINKING
                   : training || survey->device->chips > 1 ? G_N_ELEMENTS(budgets)
                                                           : 1;
    g_autoptr(GPtrArray) plans = g_ptr_array_new_with_free_func((GDestroyNotify)chip_plan_free);
    for (size_t i = 0; i < count; i++) {
        double budget = budgets[i] * survey->device->tiles * (double)survey->device->bytes_per_tile;
        g_autoptr(ChipPlan) plan = chip_plan_new(survey, (int64_t)budget, error);
        if (!plan)
            return NULL;
        if (i == 0 || !key_equal(&plan->key, &((ChipPlan *)plans->pdata[plans->len - 1])->key))
            g_ptr_array_add(plans, g_steal_pointer(&plan));
    }
    return g_steal_pointer(&plans);
}

static Program *schedule_and_map(Graph *graph, const Device *device, const LowerOptions *options, WeightStore *store,
                                 GError **error) {
    g_auto(Survey) survey = {0};
    graph_count_readers(graph);
    g_autoptr(GPtrArray) plans =
        survey_init(&survey, graph, device, options, error) ? list_plans(&survey, error) : NULL;
    for (guint i = 0; plans && i < plans->len; i++) {
        bool is_last = i + 1 == plans->len;
        Shortfall shortfall;
        g_autoptr(GError) failure = NULL;
        Program *program = map_plan(plans->pdata[i], store, is_last ? G_N_ELEMENTS(attempts) : ATTEMPTS_FOR_EACH_BUDGET,
                                    &shortfall, &failure);
        if (program)
            return program;
        if (!is_last && shortfall.no_room)
            continue;
        if (options->shortfall)
            *options->shortfall = shortfall;
        g_propagate_error(error, g_steal_pointer(&failure));
        break;
    }
    return NULL;
}

Program *lower_for_tiles(Graph *graph, const Device *device, const LowerOptions *options, WeightStore *store,
                         GError **error) {
    bool narrow;
    Device all = *device;
    all.chips *= MAX(options->chips.replicas, 1);
    if (!device_check(&all, error) || !expand_recurrences(graph, error) || !split_long_rows(graph, device, error) ||
        !keep_weights_narrow(graph, &narrow, error))
        return NULL;
    Program *program = schedule_and_map(graph, device, options, store, narrow ? NULL : error);
    // A widened matrix must fit the chip whole, where one that is stored as floats can be streamed in pieces.
    if (!program && narrow && graph_rewrite(graph, NULL, NULL, REWRITE_FOLD, error))
        program = schedule_and_map(graph, device, options, store, error);
    return program;
}
