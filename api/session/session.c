// Opens, configures and compiles. A model is compiled a stage at a time, when a run first needs that stage;
// session_compile only does the first one early.
#include "api/plugin/plugin.h"
#include "api/session/state.h"
#include "frontend/model/limits.h"
#include "ir/support/files.h"

#include <inttypes.h>

static void shared_weights_clear(void *data) {
    SharedWeights *weights = data;
    weight_store_free(weights->store);
    g_mutex_clear(&weights->lock);
}

static Session *session_new(const char *path, const RunOptions *options, GError **error) {
    ThreadPool *pool = thread_pool_new(options->threads, error);
    if (!pool)
        return NULL;
    Session *session = g_new(Session, 1);
    *session = (Session){.path = g_strdup(path),
                         .pool = pool,
                         .seed = options->seed,
                         .machine_options = options->machine,
                         .results = recycler_new(),
                         .notes = g_ptr_array_new_with_free_func(g_free),
                         .noted = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                         .programs = g_ptr_array_new_with_free_func((GDestroyNotify)program_unref),
                         .profiled = g_ptr_array_new_with_free_func((GDestroyNotify)program_unref)};
    session->machine_options.memory = &session->memory;
    return session;
}

void session_free(Session *session) {
    if (!session)
        return;
    if (!session->cache)
        g_clear_pointer(&session->whole, specialisation_free);
    g_clear_pointer(&session->cache, specialisation_cache_free);
    g_clear_pointer(&session->signature, signature_free);
    g_clear_pointer(&session->inputs, g_array_unref);
    g_clear_pointer(&session->outputs, g_array_unref);
    g_clear_pointer(&session->model, model_unref);
    if (session->weights)
        g_atomic_rc_box_release_full(session->weights, shared_weights_clear);
    compile_options_clear(&session->options);
    model_summary_clear(&session->summary);
    g_ptr_array_unref(session->profiled);
    g_ptr_array_unref(session->programs);
    g_hash_table_unref(session->noted);
    g_ptr_array_unref(session->notes);
    working_memory_clear(&session->memory);
    recycler_unref(session->results);
    thread_pool_free(session->pool);
    g_clear_pointer(&session->graph_with_strings, graph_free);
    g_free(session->text);
    g_strfreev(session->files);
    g_strfreev(session->record);
    g_free(session->stage_break);
    g_free(session->path);
    g_free(session);
}

bool session_blame(const Session *session, GError **error) {
    g_prefix_error(error, "%s: ", session->path);
    return false;
}

void session_forget_specialisations(Session *session) {
    g_clear_pointer(&session->cache, specialisation_cache_free);
    g_clear_pointer(&session->stage_break, g_free);
    g_ptr_array_set_size(session->programs, 0);
    session->cache = specialisation_cache_new(session->weights);
    session->whole = NULL;
    session->compiled = false;
}

static bool configure(Session *session, const CompileOptions *options, GError **error) {
    CompileOptions copy = compile_options_copy(options);
    ModelSignature *signature = signature_new(session->model, &copy, error);
    if (!signature) {
        compile_options_clear(&copy);
        return false;
    }
    session_forget_specialisations(session);
    compile_options_clear(&session->options);
    g_clear_pointer(&session->signature, signature_free);
    g_clear_pointer(&session->inputs, g_array_unref);
    g_clear_pointer(&session->outputs, g_array_unref);
    session->options = copy;
    session->options.passes.notes = session->notes;
    session->signature = signature;
    session->inputs = g_array_ref(signature->inputs);
    session->outputs = g_array_ref(signature->outputs);
    session->ops_checked = false;
    return true;
}

bool session_configure(Session *session, const CompileOptions *options, GError **error) {
    if (session->is_executable) {
        g_set_error(error, TESSERA_ERROR, ERROR_USAGE, "it is compiled already, and takes no compiler options");
        return session_blame(session, error);
    }
    return pass_options_check(&options->passes, error) &&
           ((session->text ? text_configure : configure)(session, options, error) || session_blame(session, error));
}

bool session_adopt_model(Session *session, OnnxModel *model, const CompileOptions *options, GError **error) {
    session->model = model;
    session->summary = model_summarise(model);
    session->files = model_external_paths(model);
    if (!session->weights) {
        session->weights = g_atomic_rc_box_new0(SharedWeights);
        session->weights->store = weight_store_new();
        g_mutex_init(&session->weights->lock);
    }
    if (model_opset(model) > NEWEST_OPSET)
        g_ptr_array_add(session->notes, g_strdup_printf("the model uses opset %" PRId64
                                                        "; its ops are given their meanings in opset %d",
                                                        model_opset(model), NEWEST_OPSET));
    model_note_unknown_attributes(model, session->notes);
    model_note_blocked_channels(model, session->notes);
    return !options || configure(session, options, error);
}

Session *session_open_bytes(GBytes *file, const char *path, const RunOptions *options, GError **error) {
    g_autoptr(Session) session = plugins_load(options->plugins, error) ? session_new(path, options, error) : NULL;
    if (!session)
        return NULL;
    if (!session_load(session, file, error)) {
        session_blame(session, error);
        return NULL;
    }
    return g_steal_pointer(&session);
}

Session *session_open(const char *path, const RunOptions *options, GError **error) {
    bool mapped = false;
    g_autoptr(GBytes) file = read_file_mapped(path, &mapped, error);
    Session *session = file ? session_open_bytes(file, path, options, error) : NULL;
    if (session && session->model && mapped)
        session->model->mapping = g_bytes_ref(file);
    return session;
}

Session *session_clone(Session *session, const RunOptions *options, GError **error) {
    g_autoptr(Session) clone = session_new(session->path, options, error);
    if (!clone)
        return NULL;
    clone->is_executable = session->is_executable;
    clone->record = g_strdupv(session->record);
    if (session->text) {
        clone->text = g_strdup(session->text);
        return !session->inputs || text_configure(clone, &session->options, error) ? g_steal_pointer(&clone) : NULL;
    }
    if (session->model) {
        clone->weights = g_atomic_rc_box_acquire(session->weights);
        return session_adopt_model(clone, model_ref(session->model), session->signature ? &session->options : NULL,
                                   error)
                   ? g_steal_pointer(&clone)
                   : NULL;
    }
    g_autoptr(GPtrArray) defaults = g_ptr_array_new();
    for (int i = 0; i < session->whole->feed_count; i++)
        g_ptr_array_add(defaults, session->whole->feeds[i].fallback);
    clone->summary = model_summary_copy(&session->summary);
    clone->inputs = g_array_ref(session->inputs);
    clone->outputs = g_array_ref(session->outputs);
    clone->whole = specialisation_from_program(session->whole->program, clone->inputs, defaults);
    return g_steal_pointer(&clone);
}

static ImportedStage *import_at(Session *session, const StageStart *stage_start, bool types_only, GError **error) {
    const ModelSignature *signature = session->signature;
    if (!session->ops_checked && !model_check_ops(session->model, signature->output_slots, error))
        return NULL;
    session->ops_checked = true;
    bool is_main = stage_start->graph == session->model->graph;
    ImportRequest request = {.env = signature->env,
                             .graph = stage_start->graph,
                             .outputs = is_main ? signature->output_slots : stage_start->graph->outputs,
                             .done = stage_start->done,
                             .inputs = is_main && !stage_start->done ? signature->variables : NULL,
                             .types_only = types_only,
                             .one_stage = session->options.static_only || session->options.passes.grad};
    g_autoptr(ImportedStage) imported = import_stage(&request, error);
    if (imported && !imported->last && !imported->needs_values && session->options.passes.grad) {
        fail(error, "--grad needs the model to be one stage, but %s", imported->stage_break);
        return NULL;
    }
    return g_steal_pointer(&imported);
}

static Specialisation *compile_at(Session *session, StageStart *stage_start, ImportedStage *imported, GError **error) {
    StageCompiler compiler = {&session->options, session->signature, session->weights, session->pool,
                              session->reference};
    guint old_notes = session->notes->len;
    Specialisation *specialisation = specialisation_compile(
        &compiler, imported, stage_start->graph == session->model->graph && !stage_start->done, error);
    for (guint i = session->notes->len; i-- > old_notes;)
        if (!g_hash_table_add(session->noted, g_strdup(g_ptr_array_index(session->notes, i))))
            g_ptr_array_remove_index(session->notes, i);
    // A stage's later specialisations find their weights packed, and read only what the running programs read too.
    if (stage_start->specialisations.length == 0)
        model_release_pages(session->model);
    if (specialisation)
        specialisation_cache_add(session->cache, stage_start, specialisation);
    return specialisation;
}

Specialisation *session_specialise(Session *session, StageStart *stage_start, GError **error) {
    Specialisation *specialisation = specialisation_cache_find(session->cache, stage_start, session->signature->env);
    ImportedStage *imported = specialisation ? NULL : import_at(session, stage_start, false, error);
    return imported ? compile_at(session, stage_start, imported, error) : specialisation;
}

static StageStart *model_start(Session *session) {
    return specialisation_cache_stage(session->cache, session->model->graph, NULL);
}

// Imports the first stage from the declared types, and sets the deferral. `imported` stays NULL if a type is open.
static bool import_declared(Session *session, ImportedStage **imported, GError **error) {
    g_clear_pointer(&session->stage_break, g_free);
    bool sound = model_check_ops(session->model, session->signature->output_slots, error) &&
                 signature_bind_declared(session->signature, &session->stage_break, error);
    session->ops_checked = sound;
    if (sound && !session->stage_break)
        sound = (*imported = import_at(session, model_start(session), true, error));
    signature_unbind(session->signature);
    if (*imported)
        session->stage_break = g_strdup((*imported)->stage_break);
    return sound && (!session->stage_break || !session->options.static_only ||
                     fail(error, "--static refuses a model of more than one stage: %s", session->stage_break));
}

bool session_compile(Session *session, GError **error) {
    if (session->text && !session->whole)
        return text_compile(session, error) || session_blame(session, error);
    if (!session->model || session->compiled)
        return true;
    g_autoptr(ImportedStage) imported = NULL;
    if (!import_declared(session, &imported, error))
        return session_blame(session, error);
    if (imported && !imported->needs_values) {
        Specialisation *specialisation = compile_at(session, model_start(session), g_steal_pointer(&imported), error);
        if (!specialisation)
            return session_blame(session, error);
        session->whole = specialisation->whole ? specialisation : NULL;
        if (specialisation->program && session->runs == 0)
            g_ptr_array_add(session->programs, program_ref(specialisation->program));
    }
    session->compiled = true;
    return true;
}

bool session_observe(Session *session, PassObserver observe, void *data, GError **error) {
    static const Pass import = {"import", "read the ONNX graph", true};
    if (session->text)
        return text_observe(session, observe, data, error) || session_blame(session, error);
    if (!session->model) {
        g_set_error(error, TESSERA_ERROR, ERROR_USAGE, "it holds a compiled program, and no longer the IR");
        return session_blame(session, error);
    }
    g_autoptr(ImportedStage) imported = NULL;
    if (!import_declared(session, &imported, error))
        return session_blame(session, error);
    PassOptions passes = session->options.passes;
    if (!imported || (passes.grad && !imported->last)) {
        fail(error, "it has no IR until it runs: %s", session->stage_break);
        return session_blame(session, error);
    }
    return !observe(&import, imported->graph, data) || run_passes(imported->graph, &passes, observe, data, error) ||
           session_blame(session, error);
}

bool session_is_executable(const Session *session) {
    return session->is_executable;
}

bool session_is_text(const Session *session) {
    return session->text != NULL;
}

const ModelSummary *session_summary(const Session *session) {
    return &session->summary;
}

GArray *session_used_ops(const Session *session) {
    return session->model ? model_used_ops(session->model, NULL) : g_array_new(false, false, sizeof(UsedOp));
}

char *const *session_files(const Session *session) {
    return session->files;
}

ThreadPool *session_thread_pool(const Session *session) {
    return session->pool;
}

const GArray *session_inputs(const Session *session) {
    return session->inputs;
}

const GArray *session_outputs(const Session *session) {
    return session->outputs;
}

Tensor *session_default(const Session *session, int input, GError **error) {
    if (!session->model)
        return session->whole ? session->whole->feeds[input].fallback : NULL;
    bool has_initializer =
        input < session->signature->first_seed && g_array_index(session->inputs, ValueInfo, input).has_default;
    return has_initializer ? model_initializer(session->model, slot_at(session->signature->input_slots, input), error)
                           : NULL;
}

const char *session_stage_break(const Session *session) {
    return session->stage_break;
}

GPtrArray *session_programs(const Session *session) {
    GPtrArray *programs = g_ptr_array_new_with_free_func((GDestroyNotify)program_unref);
    if (session->whole)
        g_ptr_array_add(programs, program_ref(session->whole->program));
    for (guint i = 0; !session->whole && i < session->programs->len; i++)
        g_ptr_array_add(programs, program_ref(g_ptr_array_index(session->programs, i)));
    return programs;
}

int session_interpreted_ops(const Session *session) {
    return session->whole ? 0 : session->interpreted_ops;
}

GPtrArray *session_take_notes(Session *session) {
    GPtrArray *notes = g_ptr_array_new_with_free_func(g_free);
    while (session->notes->len > 0)
        g_ptr_array_add(notes, g_ptr_array_steal_index(session->notes, 0));
    return notes;
}

void session_profile(Session *session, GArray *times) {
    if (times)
        g_ptr_array_set_size(session->profiled, 0);
    session->times = times;
}
