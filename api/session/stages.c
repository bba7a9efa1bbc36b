// Compiles a session's model, a stage at a time and when a run first needs that stage. session_compile only does the
// first one early, from the declared types.
#include "api/session/internal.h"

#include "frontend/model/annotations.h"

static bool has_node_like(const OnnxModel *model, const char *pattern) {
    for (guint i = 0; i < model->graphs->len; i++) {
        const ModelGraph *graph = model->graphs->pdata[i];
        for (int position = 0; position < (int)graph->nodes->len; position++)
            if (g_pattern_match_simple(pattern, model_node(graph, position)->name))
                return true;
    }
    return false;
}

static bool check_kept_nodes(const OnnxModel *model, char *const *patterns, GError **error) {
    for (; patterns && *patterns; patterns++)
        if (!has_node_like(model, *patterns))
            return fail(error, "--keep-fp32: the model has no node \"%s\"", *patterns);
    return true;
}

static bool check_model(Session *session, GError **error) {
    session->ops_checked =
        session->ops_checked || (model_check_ops(session->model, session->signature->output_slots, error) &&
                                 check_kept_nodes(session->model, session->options.passes.keep_fp32, error));
    return session->ops_checked;
}

static ImportedStage *import_at(Session *session, const StageStart *stage_start, bool types_only, GError **error) {
    const ModelSignature *signature = session->signature;
    if (!check_model(session, error))
        return NULL;
    bool is_main = stage_start->graph == session->model->graph;
    ImportRequest request = {.env = signature->env,
                             .graph = stage_start->graph,
                             .outputs = is_main ? signature->output_slots : stage_start->graph->outputs,
                             .done = stage_start->done,
                             .inputs = is_main && !stage_start->done ? signature->variables : NULL,
                             .types_only = types_only,
                             .one_stage = session->options.static_only || session->options.passes.grad};
    g_autoptr(ImportedStage) imported = signature_import(signature, &request, &session->options.passes, error);
    if (imported && !imported->last && !imported->needs_values && session->options.passes.grad) {
        fail(error, "--grad needs the model to be one stage, but %s", imported->stage_break);
        return NULL;
    }
    return g_steal_pointer(&imported);
}

StageStart *session_first_stage(Session *session) {
    return specialisation_cache_stage(session->cache, session->model->graph, NULL);
}

// Imports the first stage from the declared types, and sets the stage break. `imported` stays NULL if a type is open.
static bool import_declared(Session *session, ImportedStage **imported, GError **error) {
    g_clear_pointer(&session->stage_break, g_free);
    bool sound =
        check_model(session, error) && signature_bind_declared(session->signature, &session->stage_break, error);
    if (sound && !session->stage_break)
        sound = (*imported = import_at(session, session_first_stage(session), true, error));
    signature_unbind(session->signature);
    if (*imported)
        session->stage_break = g_strdup((*imported)->stage_break);
    return sound && (!session->stage_break || !session->options.static_only ||
                     fail(error, "--static refuses a model of more than one stage: %s", session->stage_break));
}

// ---- The three ways in which a stage is a compilation's front end.

typedef struct {
    Session *session;
    StageStart *stage_start;
    ImportedStage *imported;
    bool whole;
    int imported_inputs;
    GArray *state_ports;
} StageSource;

static void stage_source_clear(StageSource *source) {
    g_clear_pointer(&source->imported, imported_stage_free);
    g_clear_pointer(&source->state_ports, g_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(StageSource, stage_source_clear)

static bool computes(const Graph *graph, const char *name) {
    FOR_EACH_NODE (node, graph)
        for (int i = 0; node->op.input_count > 0 && i < node->op.output_count; i++)
            if (g_strcmp0(node->outputs[i].name, name) == 0)
                return true;
    return false;
}

// Every program is cut at the same values, so a model of several stages can have only one.
static bool check_cuts(const StageSource *source, GError **error) {
    Session *session = source->session;
    const ImportedStage *imported = source->imported;
    bool is_only = source->stage_start == session_first_stage(session) && imported->last;
    if (is_only || imported->graph->outputs->len == 0 || !session->options.device.target->tiled || session->reference)
        return true;
    for (char **name = session->options.lowering.cuts; name && *name; name++)
        if (model_find(session->model, *name) != NO_SLOT && !computes(imported->graph, *name))
            return fail(
                error,
                "--cut-at: the model is compiled in several stages, and not all of them compute \"%s\"; without "
                "the flag, each is divided among the chips automatically, and --static says where the first ends",
                *name);
    return true;
}

static bool hand_over(Compilation *c, StageSource *source, GError **error) {
    const Session *session = source->session;
    const ImportedStage *imported = source->imported;
    source->whole = source->stage_start == session_first_stage(source->session) && imported->last &&
                    stage_has_only_tensors(imported) && !session->reference;
    source->imported_inputs = (int)imported->graph->inputs->len;
    c->options.passes.feeds_later_stage = !imported->last;
    if (session->reference)
        c->options.passes = (PassOptions){.grad = c->options.passes.grad};
    if (source->whole && session->states)
        c->options.lowering.states = source->state_ports = states_mark(session->states, imported->graph);
    if (session->signature->batches > 1 && !source->whole)
        return fail(error, "a run of several batches needs tensors as inputs, and a device");
    if (session->signature->batches > 1)
        signature_describe_stacking(session->signature, imported, &c->options.lowering);
    // A model that returns only empty sequences and optionals still owes its gradients.
    if (imported->graph->outputs->len > 0 || (c->options.passes.grad && imported->last) || c->observe)
        c->graph = imported->graph;
    return check_cuts(source, error) &&
           model_annotations(session->model, imported->graph, &c->options.passes.annotations, error);
}

static bool import_to_run(Compilation *c, GError **error) {
    StageSource *source = c->source;
    return (source->imported = import_at(source->session, source->stage_start, false, error)) &&
           hand_over(c, source, error);
}

static bool import_ahead_of_runs(Compilation *c, GError **error) {
    StageSource *source = c->source;
    if (!import_declared(source->session, &source->imported, error))
        return false;
    if (source->imported && source->imported->needs_values)
        g_clear_pointer(&source->imported, imported_stage_free);
    return !source->imported || hand_over(c, source, error);
}

static bool import_to_observe(Compilation *c, GError **error) {
    StageSource *source = c->source;
    if (!import_declared(source->session, &source->imported, error))
        return false;
    if (!source->imported || (c->options.passes.grad && !source->imported->last))
        return fail(error, "it has no IR until it runs: %s", source->session->stage_break);
    return hand_over(c, source, error);
}

// ---- Compiling

// Adds a specialisation to the cache, unless `import` finds nothing to compile yet.
static bool compile_stage(Session *session, StageStart *stage_start, bool (*import)(Compilation *, GError **),
                          Specialisation **specialisation, GError **error) {
    g_auto(StageSource) source = {session, stage_start};
    Compilation c = {import, &source, session->options, session->reference ? NULL : session->weights, session->pool};
    guint old_notes = session->notes->len;
    bool compiled = compile_model(&c, error);
    for (guint i = session->notes->len; i-- > old_notes;)
        if (!g_hash_table_add(session->noted, g_strdup(g_ptr_array_index(session->notes, i))))
            g_ptr_array_remove_index(session->notes, i);
    if (!compiled || !source.imported)
        return compiled;
    // A stage's later specialisations find their weights packed, and read only what the running programs read too.
    if (stage_start->specialisations.length == 0)
        model_release_pages(session->model);
    *specialisation = specialisation_new(g_steal_pointer(&source.imported), c.program, source.whole,
                                         source.imported_inputs, session->signature, error);
    if (*specialisation)
        specialisation_cache_add(session->cache, stage_start, *specialisation);
    return *specialisation != NULL;
}

Specialisation *session_specialise(Session *session, StageStart *stage_start, GError **error) {
    Specialisation *specialisation = specialisation_cache_find(session->cache, stage_start, session->signature->env);
    if (!specialisation && !compile_stage(session, stage_start, import_to_run, &specialisation, error))
        session->refused = true;
    return specialisation;
}

bool session_compile(Session *session, GError **error) {
    if (session->text && !session->whole)
        return text_compile(session, error) || session_blame(session, error);
    if (!session->model || session->compiled)
        return true;
    if (session->states)
        states_fetch(session->states);
    Specialisation *first = NULL;
    if (!compile_stage(session, session_first_stage(session), import_ahead_of_runs, &first, error))
        return session_blame(session, error);
    if (first)
        session->whole = first->whole ? first : NULL;
    if (first && first->program && session->runs == 0)
        g_ptr_array_add(session->programs, program_ref(first->program));
    session->compiled = true;
    return true;
}

bool session_observe(Session *session, PassObserver observe, void *data, GError **error) {
    if (session->text)
        return text_observe(session, observe, data, error) || session_blame(session, error);
    if (!session->model) {
        g_set_error(error, TESSERA_ERROR, ERROR_USAGE, "it holds a compiled program, and no longer the IR");
        return session_blame(session, error);
    }
    g_auto(StageSource) source = {session, session_first_stage(session)};
    Compilation c = {import_to_observe, &source, session->options, .observe = observe, .observer_data = data};
    return compile_model(&c, error) || session_blame(session, error);
}
