// Opens, configures, clones and closes a session.
#include "api/plugin/plugin.h"
#include "api/session/internal.h"
#include "frontend/model/limits.h"
#include "ir/support/files.h"

#include <inttypes.h>

static Session *session_new(const char *path, const RunOptions *options, GError **error) {
    ThreadPool *pool = thread_pool_new(options->threads, error);
    if (!pool)
        return NULL;
    Session *session = g_new(Session, 1);
    *session = (Session){.path = g_strdup(path),
                         .pool = pool,
                         .seed = options->seed,
                         .cache_bytes = options->cache_bytes,
                         .machine_options = options->machine,
                         .results = recycler_new(),
                         .notes = g_ptr_array_new_with_free_func(g_free),
                         .noted = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                         .prepared = g_ptr_array_new_with_free_func((GDestroyNotify)specialisation_free),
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
    g_ptr_array_unref(session->prepared);
    g_bytes_unref(session->executable);
    g_clear_pointer(&session->signature, signature_free);
    g_clear_pointer(&session->inputs, g_array_unref);
    g_clear_pointer(&session->outputs, g_array_unref);
    g_clear_pointer(&session->model, model_unref);
    g_clear_pointer(&session->states, state_set_free);
    g_clear_pointer(&session->weights, shared_weights_unref);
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
    if (session->states)
        states_fetch(session->states);
    g_clear_pointer(&session->cache, specialisation_cache_free);
    g_clear_pointer(&session->stage_break, g_free);
    g_ptr_array_set_size(session->programs, 0);
    enum { HOST_CACHE_BYTES = 64 << 20, TILED_CACHE_BYTES = 256 << 20 }; // the latter counts tile memory too
    int64_t usual = session->options.device.target->tiled ? TILED_CACHE_BYTES : HOST_CACHE_BYTES;
    session->cache = specialisation_cache_new(session->weights, session->cache_bytes ? session->cache_bytes : usual);
    session->whole = NULL;
    session->compiled = false;
}

static Tensor *default_of(const Session *session, int input, GError **error) {
    if (!session->model)
        return session->whole ? session->whole->feeds[input].fallback : NULL;
    bool has_initializer =
        input < session->signature->first_seed && g_array_index(session->inputs, ValueInfo, input).has_default;
    return has_initializer ? model_initializer(session->model, slot_at(session->signature->input_slots, input), error)
                           : NULL;
}

// Tells the importer. State that has no initial value may be kept in f16, and is then declared so.
static void mark_state(Session *session, const State *state) {
    const ModelSignature *signature = session->signature;
    Slot slot = slot_at(signature->input_slots, state->input);
    Binding *input = &signature->env->at[slot],
            *output = &signature->env->at[slot_at(signature->output_slots, state->output)];
    input->is_state = output->gives_state = true;
    output->state = slot;
    if (!session->options.half_state || state->declared->type.dtype != DT_F32 || state->initial)
        return;
    input->halved = true;
    g_array_index(session->inputs, ValueInfo, state->input).type.dtype = DT_F16;
    g_array_index(session->outputs, ValueInfo, state->output).type.dtype = DT_F16;
}

static bool mark_last_positions(ModelSignature *signature, const CompileOptions *options, GError **error) {
    if (options->last_positions && options->passes.grad)
        return fail(error, "--last-position does not go with --grad");
    for (char **names = options->last_positions; names && *names; names++) {
        int index = value_info_find(signature->outputs, *names, "output", error);
        if (index < 0)
            return false;
        signature->env->at[slot_at(signature->output_slots, index)].last_position = true;
        ValueInfo *output = &g_array_index(signature->outputs, ValueInfo, index);
        if (output->type.rank >= 2) {
            output->type.dims[output->type.rank - 2] = 1;
            output->symbols[output->type.rank - 2] = NULL;
        }
    }
    return true;
}

bool session_pair_states(Session *session, GError **error) {
    g_clear_pointer(&session->states, state_set_free);
    if (!session->options.state)
        return true;
    if (session->options.passes.grad)
        return fail(error, "--state does not go with --grad");
    StateSet *set = session->states = state_set_new(session->options.state, session->inputs, session->outputs, error);
    for (guint i = 0; set && i < set->states->len; i++) {
        State *state = state_at(set, i);
        Tensor *initial = state->declared->has_default ? default_of(session, state->input, error) : NULL;
        if (state->declared->has_default && !initial)
            return false;
        state->initial = initial ? tensor_ref(initial) : NULL;
        if (session->signature)
            mark_state(session, state);
    }
    if (set && session->signature)
        signature_override(session->signature, set->arguments);
    return set != NULL;
}

static bool configure(Session *session, const CompileOptions *options, GError **error) {
    CompileOptions copy = compile_options_copy(options);
    g_autoptr(ModelSignature) signature = signature_new(session->model, &copy, error);
    if (!signature || !mark_last_positions(signature, &copy, error)) {
        compile_options_clear(&copy);
        return false;
    }
    compile_options_clear(&session->options);
    g_clear_pointer(&session->signature, signature_free);
    g_clear_pointer(&session->inputs, g_array_unref);
    g_clear_pointer(&session->outputs, g_array_unref);
    session->options = copy;
    session->options.passes.notes = session->notes;
    session_forget_specialisations(session);
    g_ptr_array_set_size(session->prepared, 0);
    session->inputs = g_array_ref(signature->inputs);
    session->outputs = g_array_ref(signature->outputs);
    session->signature = g_steal_pointer(&signature);
    session->ops_checked = false;
    return session_pair_states(session, error);
}

bool session_configure(Session *session, const CompileOptions *options, GError **error) {
    if (session->is_executable) {
        g_set_error(error, TESSERA_ERROR, ERROR_USAGE, "it is compiled already, and takes no compiler options");
        return session_blame(session, error);
    }
    return pass_options_check(&options->passes, error) &&
           ((session->text ? text_configure : configure)(session, options, error) || session_blame(session, error));
}

bool session_add_state(Session *session, const CompileOptions *given, GError **error) {
    CompileOptions options = session->options;
    if (!session->model || !((given->state && !options.state) || (given->last_positions && !options.last_positions) ||
                             (given->half_state && !options.half_state)))
        return true;
    options.state = options.state ? options.state : given->state;
    options.last_positions = options.last_positions ? options.last_positions : given->last_positions;
    options.half_state |= given->half_state;
    return configure(session, &options, error) || session_blame(session, error);
}

bool session_adopt_model(Session *session, OnnxModel *model, const CompileOptions *options, GError **error) {
    session->model = model;
    session->summary = model_summarise(model);
    session->files = model_external_paths(model);
    if (!session->weights) { // every session that shares them holds the model
        session->weights = shared_weights_new();
        weight_store_on_growth(session->weights->store, (void (*)(void *))model_release_pages, model);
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
    // Packed weights that lie in the mapping would only have to be faulted in again.
    if (session && session->model && mapped && !weight_store_has_adopted(session->weights->store))
        session->model->mapping = g_bytes_ref(file);
    return session;
}

static bool share_model(Session *clone, const Session *session, const CompileOptions *options, SharedWeights *weights,
                        GError **error) {
    clone->weights = g_atomic_rc_box_acquire(weights);
    return session_adopt_model(clone, model_ref(session->model), options, error);
}

Session *session_sibling(const Session *session, const CompileOptions *options, SharedWeights *weights,
                         GError **error) {
    RunOptions run = {thread_pool_size(session->pool), .machine.cancellation = session->machine_options.cancellation};
    g_autoptr(Session) sibling = session_new(session->path, &run, error);
    return sibling && share_model(sibling, session, options, weights, error) ? g_steal_pointer(&sibling) : NULL;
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
        bool shared =
            share_model(clone, session, session->signature ? &session->options : NULL, session->weights, error);
        clone->executable = session->executable ? g_bytes_ref(session->executable) : NULL;
        for (guint i = 0; shared && i < session->prepared->len; i++)
            shared = session_add_prepared(clone, ((Specialisation *)session->prepared->pdata[i])->program, error);
        return shared ? g_steal_pointer(&clone) : NULL;
    }
    g_autoptr(GPtrArray) defaults = g_ptr_array_new();
    for (int i = 0; i < session->whole->feed_count; i++)
        g_ptr_array_add(defaults, session->whole->feeds[i].fallback);
    clone->summary = model_summary_copy(&session->summary);
    clone->inputs = g_array_ref(session->inputs);
    clone->outputs = g_array_ref(session->outputs);
    clone->whole = specialisation_from_program(session->whole->program, clone->inputs, defaults);
    clone->options.state = g_strdupv(session->options.state);
    return session_pair_states(clone, error) ? g_steal_pointer(&clone) : NULL;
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
    return session->states ? session->states->inputs : session->inputs;
}

const GArray *session_outputs(const Session *session) {
    return session->states ? session->states->outputs : session->outputs;
}

StateSet *session_states(const Session *session) {
    return session->states;
}

Tensor *session_default(const Session *session, int input, GError **error) {
    return default_of(session, session->states ? session->states->input_at[input] : input, error);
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
