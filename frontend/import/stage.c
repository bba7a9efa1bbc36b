// Imports a stage in one sweep over the nodes that are still needed. A node that defers is skipped, and so is all that
// depends on it, but the sweep goes on, which keeps stages few. Whatever the skipped nodes read becomes a result.
#include "frontend/import/padding/padding.h"
#include "frontend/model/model.h"

// A known result of at most so many elements (a shape, an index, a scale) stays known in later stages.
enum { FOLDED_RESULT_LIMIT = 64 };

typedef struct {
    Importer importer;
    const ModelNode *node; // the one to import next
    uint8_t *needed;
    GHashTable *output_of; // Value * -> its index among the graph's outputs
} Sweep;

static void assumption_clear(void *data) {
    tensor_unref(((Assumption *)data)->contents);
}

static void source_clear(void *data) {
    tensor_unref(((Source *)data)->constant);
}

static ImportedStage *imported_stage_new(const ImportRequest *request) {
    ImportedStage *stage = g_new(ImportedStage, 1);
    size_t size = node_set_bytes(request->graph);
    *stage = (ImportedStage){
        .graph = graph_new(),
        .assumptions = g_array_new(false, false, sizeof(Assumption)),
        .random_input = -1,
        .last = true,
        .results = g_array_new(false, false, sizeof(Result)),
        .sources = g_array_new(false, false, sizeof(Source)),
        .interpreted = g_ptr_array_new(),
        .dead = g_array_new(false, false, sizeof(Slot)),
        .done = request->done ? g_memdup2(request->done, size) : g_malloc0(size),
    };
    stage->graph->awaits_precision = true;
    g_array_set_clear_func(stage->assumptions, assumption_clear);
    g_array_set_clear_func(stage->sources, source_clear);
    return stage;
}

ImportedStage *imported_stage_like(const ImportedStage *stage, Graph *graph) {
    ImportedStage *like = g_new(ImportedStage, 1);
    *like = (ImportedStage){.graph = graph,
                            .assumptions = g_array_copy(stage->assumptions),
                            .random_input = -1,
                            .last = true,
                            .results = g_array_copy(stage->results),
                            .sources = g_array_copy(stage->sources),
                            .interpreted = g_ptr_array_new(),
                            .dead = g_array_copy(stage->dead)};
    for (guint i = 0; i < like->assumptions->len; i++) {
        Assumption *assumption = &g_array_index(like->assumptions, Assumption, i);
        if (assumption->input >= 0)
            assumption->type = graph_input(graph, assumption->input)->type;
    }
    return like;
}

void imported_stage_free(ImportedStage *stage) {
    g_clear_pointer(&stage->graph, graph_free);
    g_array_unref(stage->assumptions);
    g_array_unref(stage->results);
    g_array_unref(stage->sources);
    g_ptr_array_unref(stage->interpreted);
    g_array_unref(stage->dead);
    g_free(stage->done);
    g_free(stage->stage_break);
    g_free(stage);
}

static bool assumption_holds(const Assumption *assumption, const RunValue *run_value) {
    if (run_value->kind != assumption->kind)
        return false;
    if (assumption->item < 0)
        return run_value_count(run_value) == assumption->length;
    const Tensor *tensor = run_value_tensor(run_value, assumption->item);
    return tensor && (assumption->contents ? tensor_equal(tensor, assumption->contents)
                                           : type_equal(&tensor->type, &assumption->type));
}

bool assumptions_hold(const ImportedStage *stage, const Environment *env) {
    if (env->most_slack ? stage->most_slack < MAX(env->slack, 1) : stage->most_slack)
        return false;
    for (guint i = 0; i < stage->assumptions->len; i++) {
        const Assumption *assumption = &g_array_index(stage->assumptions, Assumption, i);
        if (!assumption_holds(assumption, &env->at[assumption->slot].run_value))
            return false;
    }
    return true;
}

static void bind_inputs(Builder *b, void *data) {
    Importer *importer = data;
    const GArray *inputs = importer->request->inputs;
    for (int i = 0; inputs && i < (int)inputs->len; i++)
        operand_of(importer, slot_at(inputs, i));
    if (!(importer->stage->most_slack = importer->env->most_slack))
        return;
    importer->stage->slack_input = (int)b->graph->inputs->len;
    importer->slack = build_input(b, SLACK_INPUT, &(Type){DT_I64});
}

static void import_next(G_GNUC_UNUSED Builder *b, void *data) {
    Sweep *sweep = data;
    (sweep->importer.request->shapes ? import_node_of_sample : import_node)(&sweep->importer, sweep->node);
}

// Whether the stage has a value, or can fetch it.
static bool is_available(const Importer *importer, Slot slot) {
    const ModelNode *producer = producer_in(importer->env->model, importer->request->graph, slot);
    return !producer || importer->env->at[slot].constant || node_set_has(importer->stage->done, producer);
}

static bool is_ready(const Importer *importer, const ModelNode *node) {
    for (int i = 0; i < node->read_count; i++)
        if (!is_available(importer, node->reads[i]))
            return false;
    return true;
}

// A node that waits for contents is imported again by the next stage, which has them as inputs. The session drives
// any other, and one with subgraphs too, since those may be what waits; but a Loop itself waits only for its trips.
static void defer_node(Importer *importer, const ModelNode *node) {
    ImportedStage *stage = importer->stage;
    if (stage->last)
        stage->stage_break = g_strdup_printf("node \"%s\" (%s) %s", importer->node->name, importer->node->op_name,
                                             importer->reason ? importer->reason : "needs its inputs' contents");
    stage->last = false;
    if (!importer->waits || importer->node != node || (node->has_subgraph && !g_str_equal(node->op_name, "Loop")))
        g_ptr_array_add(stage->interpreted, (ModelNode *)node);
}

static bool import_nodes(Sweep *sweep, GError **error) {
    Importer *importer = &sweep->importer;
    const ModelGraph *graph = importer->request->graph;
    for (int position = 0; position < (int)graph->nodes->len; position++) {
        const ModelNode *node = sweep->node = model_node(graph, position);
        if (!node_set_has_position(sweep->needed, position) || node_is_constant(importer->env, node) ||
            !is_ready(importer, node))
            continue;
        g_autoptr(GError) failure = NULL;
        if (importer_guard(importer, import_next, sweep, &failure)) {
            node_set_add(importer->stage->done, node);
        } else if (g_error_matches(failure, TESSERA_ERROR, ERROR_DEFERRED) && !importer->slack) {
            defer_node(importer, node);
        } else {
            g_propagate_error(error, g_steal_pointer(&failure));
            return false;
        }
    }
    return true;
}

static int add_output(Sweep *sweep, const char *name, Value *value) {
    Graph *graph = sweep->importer.b->graph;
    int index = (int)graph->outputs->len;
    graph_add_output(graph, name, value);
    g_hash_table_insert(sweep->output_of, value, GINT_TO_POINTER(index));
    return index;
}

static Source source_of(Sweep *sweep, const char *name, Value *value) {
    Importer *importer = &sweep->importer;
    Source source = {.output = -1, .assumption = assumption_behind(importer, value)};
    void *index;
    if (importer->request->inputs && importer->stage->last)
        return (Source){.output = add_output(sweep, name, value), .assumption = -1};
    if (value->is_constant && count_of(value) <= FOLDED_RESULT_LIMIT)
        source.constant = tensor_ref(build_contents(importer->b, value));
    else if (g_hash_table_lookup_extended(sweep->output_of, value, NULL, &index))
        source.output = GPOINTER_TO_INT(index);
    else if (source.assumption < 0)
        source.output = add_output(sweep, name, value);
    return source;
}

static void add_result(Sweep *sweep, Slot slot) {
    Importer *importer = &sweep->importer;
    ImportedStage *stage = importer->stage;
    const char *name = model_value(importer->env->model, slot)->name;
    if (holds_long_sequence(importer, slot)) {
        g_array_append_vals(stage->results, &(Result){slot, RUN_VALUE_SEQUENCE, .unchanged = true}, 1);
        return;
    }
    const OnnxValue *operand = operand_of(importer, slot);
    if (stage->last && importer->request->graph == importer->env->model->graph)
        operand = to_port(importer, slot, operand);
    Result result = {slot, operand->kind, (int)stage->sources->len, operand->count};
    g_array_append_val(stage->results, result);
    for (int i = 0; i < operand->count; i++) {
        const char *item_name =
            operand->kind == RUN_VALUE_TENSOR ? name : graph_printf(stage->graph, "%s[%d]", name, i);
        Source source = source_of(sweep, item_name, sequence_item(importer->b, operand, i));
        g_array_append_val(stage->sources, source);
    }
}

// Marks a value as read after this stage, and makes it a result if this stage computed it.
static void keep_for_later(Sweep *sweep, Slot slot, GHashTable *later) {
    const Importer *importer = &sweep->importer;
    const ModelNode *producer = producer_in(importer->env->model, importer->request->graph, slot);
    if (slot == NO_SLOT || !g_hash_table_add(later, GINT_TO_POINTER(slot)))
        return;
    if (producer && node_set_has(sweep->needed, producer) && node_set_has(importer->stage->done, producer))
        add_result(sweep, slot);
}

static void collect_results(G_GNUC_UNUSED Builder *b, void *data) {
    Sweep *sweep = data;
    const ImportRequest *request = sweep->importer.request;
    ImportedStage *stage = sweep->importer.stage;
    GHashTable *later = graph_own(stage->graph, g_hash_table_new(NULL, NULL), (GDestroyNotify)g_hash_table_unref);
    for (int i = 0; i < (int)request->outputs->len; i++)
        if (stage->last)
            add_result(sweep, slot_at(request->outputs, i));
        else
            keep_for_later(sweep, slot_at(request->outputs, i), later);
    for (int position = 0; !stage->last && position < (int)request->graph->nodes->len; position++) {
        const ModelNode *node = model_node(request->graph, position);
        for (int i = 0; node_set_has(sweep->needed, node) && !node_set_has(stage->done, node) && i < node->read_count;
             i++)
            keep_for_later(sweep, node->reads[i], later);
    }
    for (guint i = 0; !stage->last && i < stage->assumptions->len; i++) {
        Slot slot = g_array_index(stage->assumptions, Assumption, i).slot;
        if (model_value(request->env->model, slot)->graph == request->graph &&
            g_hash_table_add(later, GINT_TO_POINTER(slot)))
            g_array_append_val(stage->dead, slot);
    }
}

ImportedStage *import_stage(const ImportRequest *request, GError **error) {
    g_autoptr(ImportedStage) stage = imported_stage_new(request);
    g_autofree uint8_t *needed = nodes_needed(request->env->model, request->graph, request->outputs, request->done);
    g_autoptr(GHashTable) output_of = g_hash_table_new(NULL, NULL);
    Sweep sweep = {.needed = needed, .output_of = output_of};
    importer_init(&sweep.importer, request->env, stage->graph);
    sweep.importer.request = request;
    sweep.importer.stage = stage;
    bool imported = importer_guard(&sweep.importer, bind_inputs, &sweep.importer, error) &&
                    import_nodes(&sweep, error) && importer_guard(&sweep.importer, collect_results, &sweep, error);
    stage->graph->canonical = sweep.importer.b->canonical;
    importer_clear(&sweep.importer);
    if (!imported)
        return NULL;
    for (guint i = 0; i < stage->interpreted->len; i++)
        node_set_add(stage->done, g_ptr_array_index(stage->interpreted, i));
    graph_remove_dead(stage->graph);
    return g_steal_pointer(&stage);
}

typedef struct {
    Importer importer;
    Environment *env;
    const ModelNode *node;
} Interpret;

static void interpret_node(Builder *b, void *data) {
    Interpret *interpret = data;
    import_node(&interpret->importer, interpret->node);
    interpret->importer.node = interpret->node;
    for (int i = 0; i < interpret->node->output_count; i++) {
        Slot slot = interpret->node->outputs[i];
        if (slot == NO_SLOT)
            continue;
        interpret->env->at[slot].folded = false;
        run_value_from_onnx_value(b, operand_of(&interpret->importer, slot), &interpret->env->at[slot].run_value);
    }
}

bool import_and_run(Environment *env, const ModelNode *node, GraphRunner run_graph, void *data, GError **error) {
    g_autoptr(Graph) graph = graph_new();
    Interpret interpret = {.env = env, .node = node};
    importer_init(&interpret.importer, env, graph);
    interpret.importer.run_graph = run_graph;
    interpret.importer.runner_data = data;
    bool ran = importer_guard(&interpret.importer, interpret_node, &interpret, error);
    importer_clear(&interpret.importer);
    return ran;
}
