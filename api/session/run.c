// Runs a model. Most models are one stage, and then a warm run only compares types and starts the machine. Any other
// is run through its environment: find the stage that fits the values at hand, run it, store its results, run the
// nodes that it left to the session, and go on from there. An interpreted subgraph is run in the same way.
#include "api/session/internal.h"
#include "frontend/model/limits.h"
#include "ir/constant.h"
#include "ir/graph.h"

#include <string.h>

static bool run_profiled(Session *session, Specialisation *specialisation, GError **error) {
    const GArray *steps = specialisation->program->steps;
    g_autofree double *seconds = g_new0(double, steps->len + 1);
    if (!machine_run(specialisation->machine, specialisation->addresses,
                     specialisation->addresses + specialisation->feed_count, seconds, error))
        return false;
    g_ptr_array_add(session->profiled, program_ref(specialisation->program));
    for (guint i = 0; i < steps->len; i++) {
        StepTime time = {&g_array_index(steps, Step, i), seconds[i], specialisation->program};
        g_array_append_val(session->times, time);
    }
    return true;
}

static bool load_machine(Session *session, Specialisation *specialisation, GError **error) {
    if (!specialisation->machine)
        specialisation->machine = machine_new(specialisation->program, session->pool, &session->machine_options, error);
    return specialisation->machine != NULL;
}

static bool run_machine(Session *session, Specialisation *specialisation, GError **error) {
    if (!load_machine(session, specialisation, error))
        return false;
    if (session->times)
        return run_profiled(session, specialisation, error);
    return machine_run(specialisation->machine, specialisation->addresses,
                       specialisation->addresses + specialisation->feed_count, NULL, error);
}

// Each run of a stage draws anew, so the iterations of an interpreted loop differ too.
static void draw_random_keys(Session *session, uint64_t keys[2]) {
    uint64_t draw = session->random_draws++;
    keys[0] = key_of_bytes((uint64_t[]){draw, session->seed}, 2 * sizeof(uint64_t)).low;
    keys[1] = key_of_bytes(&draw, sizeof draw).low;
}

static bool check_feed(const StageInput *feed, const Tensor *tensor, GError **error) {
    if (!tensor)
        return fail(error, "the input \"%s\" is not given", feed->name);
    return type_equal(&tensor->type, &feed->type) || fail(error, "the input \"%s\" is %s, expected %s", feed->name,
                                                          type_text(&tensor->type).text, type_text(&feed->type).text);
}

static const Tensor *whole_input(const StageInput *feed, const RunValue *const *inputs) {
    return inputs[feed->input] ? inputs[feed->input]->tensor : feed->fallback;
}

bool session_bind_whole(const Session *session, Specialisation *specialisation, const RunValue *const *inputs) {
    int unread = 0; // given inputs that the stage has as constants
    for (guint i = 0; i < session->inputs->len; i++)
        unread += inputs[i] != NULL;
    for (int i = 0; i < specialisation->feed_count; i++) {
        const StageInput *feed = &specialisation->feeds[i];
        if (feed->input < 0)
            continue;
        const Tensor *tensor = whole_input(feed, inputs);
        if (!tensor || !type_equal(&tensor->type, &feed->type) ||
            (feed->contents && !tensor_equal(tensor, feed->contents)))
            return false;
        specialisation->addresses[i] = tensor->data;
        unread -= inputs[feed->input] != NULL;
    }
    return unread == 0;
}

static bool explain_misfit(const Specialisation *specialisation, const RunValue *const *inputs, GError **error) {
    for (int i = 0; i < specialisation->feed_count; i++)
        if (specialisation->feeds[i].input >= 0 &&
            !check_feed(&specialisation->feeds[i], whole_input(&specialisation->feeds[i], inputs), error))
            return false;
    return fail(error, "a seed is given for an output that is not floating-point");
}

// Strings are never written over, since a tensor holds the texts that it was first filled with.
static bool can_take(const Tensor *tensor, const Type *type) {
    return tensor && type_equal(&tensor->type, type) && type->dtype != DT_STRING;
}

// A caller may pass the last run's output back as an input, and then it cannot be written into.
static bool is_reusable(const Specialisation *specialisation, const Tensor *tensor, const Type *type) {
    if (!can_take(tensor, type))
        return false;
    for (int i = 0; i < specialisation->feed_count; i++)
        if (tensor_overlaps(tensor, specialisation->addresses[i], type_bytes(&specialisation->feeds[i].type)))
            return false;
    return true;
}

bool session_run_whole(Session *session, Specialisation *specialisation, RunValue *outputs, GError **error) {
    uint64_t pair[2];
    g_autofree uint64_t *pairs = NULL; // for a run of several batches
    if (specialisation->imported && specialisation->imported->random_input >= 0) {
        int64_t count = type_count(&specialisation->feeds[specialisation->imported->random_input].type);
        uint64_t *keys = count > 2 ? (pairs = g_new(uint64_t, count)) : pair;
        for (int64_t i = 0; i < count; i += 2)
            draw_random_keys(session, keys + i);
        specialisation->addresses[specialisation->imported->random_input] = keys;
    }
    if (specialisation->imported && specialisation->imported->most_slack)
        specialisation->addresses[specialisation->imported->slack_input] = &session->signature->env->slack;
    g_autoptr(GArray) replaced = NULL; // they may be inputs too, so they must outlive the run
    for (int i = 0; i < specialisation->output_count; i++) {
        if (session->states && g_array_index(specialisation->program->outputs, Port, i).updates >= 0)
            continue;
        if (!is_reusable(specialisation, outputs[i].tensor, &specialisation->output_types[i])) {
            Tensor *tensor = recycler_tensor(session->results, &specialisation->output_types[i], error);
            if (!tensor)
                return false;
            if (!replaced) {
                replaced = g_array_new(false, false, sizeof(RunValue));
                g_array_set_clear_func(replaced, (GDestroyNotify)run_value_clear);
            }
            g_array_append_val(replaced, outputs[i]);
            outputs[i] = run_value_of_tensor(tensor);
        }
        specialisation->addresses[specialisation->feed_count + i] = outputs[i].tensor->data;
    }
    if (!session->states)
        return run_machine(session, specialisation, error);
    if (!load_machine(session, specialisation, error) || !states_bind(session->states, specialisation, error))
        return false;
    bool ran = run_machine(session, specialisation, error);
    if (!ran)
        states_abandon(session->states, specialisation);
    return ran;
}

// A new array of the tensors for a stage's inputs.
static GPtrArray *gather_inputs(Session *session, const Specialisation *specialisation, GError **error) {
    g_autoptr(GPtrArray) inputs = g_ptr_array_new_full(specialisation->feed_count, (GDestroyNotify)tensor_unref);
    for (int i = 0; i < specialisation->feed_count; i++) {
        const StageInput *feed = &specialisation->feeds[i];
        Tensor *tensor;
        if (feed->slot == NO_SLOT) {
            if (!(tensor = tensor_new(&feed->type, error)))
                return NULL;
            draw_random_keys(session, tensor->data);
        } else {
            tensor = run_value_tensor(&session->signature->env->at[feed->slot].run_value, feed->item);
            if (!check_feed(feed, tensor = tensor ? tensor : feed->fallback, error))
                return NULL;
            tensor_ref(tensor);
        }
        g_ptr_array_add(inputs, tensor);
    }
    return g_steal_pointer(&inputs);
}

// Runs a stage on the environment's values, and returns a new array of its outputs.
static GPtrArray *run_stage(Session *session, Specialisation *specialisation, GError **error) {
    g_autoptr(GPtrArray) outputs = g_ptr_array_new_full(specialisation->output_count, (GDestroyNotify)tensor_unref);
    if (specialisation->output_count == 0)
        return g_steal_pointer(&outputs);
    g_autoptr(GPtrArray) inputs = gather_inputs(session, specialisation, error);
    if (!inputs)
        return NULL;
    if (!specialisation->program)
        return graph_evaluate(specialisation->imported->graph, (Tensor *const *)inputs->pdata, error);
    for (int i = 0; i < specialisation->feed_count; i++)
        specialisation->addresses[i] = ((Tensor *)g_ptr_array_index(inputs, i))->data;
    for (int i = 0; i < specialisation->output_count; i++) {
        Tensor *tensor = recycler_tensor(session->results, &specialisation->output_types[i], error);
        if (!tensor)
            return NULL;
        g_ptr_array_add(outputs, tensor);
        specialisation->addresses[specialisation->feed_count + i] = tensor->data;
    }
    if (specialisation->last_run != session->runs)
        g_ptr_array_add(session->programs, program_ref(specialisation->program));
    specialisation->last_run = session->runs;
    return run_machine(session, specialisation, error) ? g_steal_pointer(&outputs) : NULL;
}

static Tensor *source_tensor(const Environment *env, const ImportedStage *imported, const Source *source,
                             const GPtrArray *outputs) {
    if (source->constant || source->output >= 0)
        return tensor_ref(source->constant ? source->constant : g_ptr_array_index(outputs, source->output));
    const Assumption *assumption = &g_array_index(imported->assumptions, Assumption, source->assumption);
    return tensor_ref(run_value_tensor(&env->at[assumption->slot].run_value, assumption->item));
}

// Stores a stage's results: in `finals` if it is the last, and otherwise in the environment.
static void store_results(Environment *env, const ImportedStage *imported, const GPtrArray *outputs, RunValue *finals) {
    for (guint index = 0; index < imported->results->len; index++) {
        const Result *result = &g_array_index(imported->results, Result, index);
        RunValue run_value =
            result->unchanged ? run_value_copy(&env->at[result->slot].run_value) : run_value_new(result->kind);
        bool folded = false;
        for (int i = 0; i < result->source_count; i++) {
            const Source *source = &g_array_index(imported->sources, Source, result->first_source + i);
            if (run_value.items) {
                g_ptr_array_add(run_value.items, source_tensor(env, imported, source, outputs));
            } else {
                run_value.tensor = source_tensor(env, imported, source, outputs);
                folded = source->constant != NULL;
            }
        }
        if (imported->last) {
            run_value_clear(&finals[index]);
            finals[index] = run_value;
        } else {
            environment_set(env, result->slot, run_value, folded);
        }
    }
    for (int i = 0; i < (int)imported->dead->len; i++)
        environment_set(env, slot_at(imported->dead, i), (RunValue){0}, false);
}

static bool run_subgraph(void *data, const ModelGraph *graph, const RunValue *arguments, RunValue *results,
                         GError **error);

// Runs a graph from `specialisation` on. `results` has room for the outputs that the passes may have added.
static bool run_stages(Session *session, Specialisation *specialisation, RunValue *results, int result_count,
                       GError **error) {
    Environment *env = session->signature->env;
    for (; specialisation; specialisation = session_specialise(session, specialisation->next, error)) {
        const ImportedStage *imported = specialisation->imported;
        if (!check_not_cancelled(session->machine_options.cancellation, error))
            return false;
        g_autoptr(GPtrArray) outputs = run_stage(session, specialisation, error);
        if (!outputs)
            return false;
        store_results(env, imported, outputs, results);
        if (imported->last) {
            for (int i = (int)imported->results->len; i < result_count; i++)
                results[i] =
                    run_value_of_tensor(tensor_ref(g_ptr_array_index(outputs, outputs->len - result_count + i)));
            return true;
        }
        for (guint i = 0; i < imported->interpreted->len; i++) {
            const ModelNode *node = g_ptr_array_index(imported->interpreted, i);
            session->interpreted_ops += !node->has_subgraph;
            if (!import_and_run(env, node, run_subgraph, session, error))
                return false;
        }
    }
    return false;
}

static bool run_subgraph(void *data, const ModelGraph *graph, const RunValue *arguments, RunValue *results,
                         GError **error) {
    Session *session = data;
    Environment *env = session->signature->env;
    if (++session->body_runs > MAX_BODY_RUNS)
        return fail(error, "the model's loops have passed the limit of %d iterations in one run", MAX_BODY_RUNS);
    for (int i = 0; i < (int)graph->inputs->len; i++)
        environment_set(env, slot_at(graph->inputs, i), run_value_copy(&arguments[i]), false);
    Specialisation *first = session_specialise(session, specialisation_cache_stage(session->cache, graph, NULL), error);
    bool ran = run_stages(session, first, results, (int)graph->outputs->len, error);
    environment_forget(env, graph);
    return ran;
}

static Tensor *copy_of(Session *session, const Tensor *tensor, GError **error) {
    Tensor *copy = recycler_tensor(session->results, &tensor->type, error);
    if (copy)
        memcpy(copy->data, tensor->data, type_bytes(&tensor->type));
    return copy;
}

// A result may be a weight or an input, so the caller, who may write to it, gets a copy.
static bool deliver(Session *session, const RunValue *result, RunValue *output, GError **error) {
    g_auto(RunValue) copy = run_value_new(result->kind);
    if (result->tensor && can_take(output->tensor, &result->tensor->type)) {
        memmove(output->tensor->data, result->tensor->data, type_bytes(&result->tensor->type));
        return true;
    }
    for (int i = 0; i < run_value_count(result); i++) {
        Tensor *tensor = copy_of(session, run_value_tensor(result, i), error);
        if (!tensor)
            return false;
        if (copy.items)
            g_ptr_array_add(copy.items, tensor);
        else
            copy.tensor = tensor;
    }
    run_value_clear(output);
    *output = run_value_copy(&copy);
    return true;
}

// Lets go of outputs that are also inputs, since a result may still be read from one.
static void detach_from_inputs(const Session *session, const RunValue *const *inputs, RunValue *outputs) {
    for (guint i = 0; i < session->outputs->len; i++)
        for (guint j = 0; outputs[i].tensor && j < session->inputs->len; j++)
            if (inputs[j] && inputs[j]->tensor &&
                tensor_overlaps(outputs[i].tensor, inputs[j]->tensor->data, type_bytes(&inputs[j]->tensor->type)))
                run_value_clear(&outputs[i]);
}

static bool run_in_stages(Session *session, Specialisation *first, const RunValue *const *inputs, RunValue *outputs,
                          GError **error) {
    int count = (int)session->outputs->len;
    g_autofree RunValue *results = g_new0(RunValue, count);
    bool ran = run_stages(session, first, results, count, error);
    environment_forget(session->signature->env, session->model->graph);
    if (ran)
        detach_from_inputs(session, inputs, outputs);
    for (int i = 0; i < count; i++) {
        ran = ran && deliver(session, &results[i], &outputs[i], error);
        run_value_clear(&results[i]);
    }
    return ran;
}

static Specialisation *specialise_first(Session *session, const RunValue *const *inputs, GError **error) {
    if (!signature_bind(session->signature, inputs, error))
        return NULL;
    StageStart *start = session_first_stage(session);
    Specialisation *first = specialisation_cache_find(session->cache, start, session->signature->env);
    first = first ? first : session_instantiate(session);
    return first ? first : session_specialise(session, start, error);
}

// State is left where it lies in the hope that only its type matters, and that the program has room for it.
static Specialisation *specialise_for_state(Session *session, const RunValue *const *inputs, GError **error) {
    states_fetch(session->states);
    Specialisation *first = specialise_first(session, inputs, error);
    if (states_are_hidden_from(session->states, first)) {
        g_clear_error(error);
        first = states_make_dense(session->states, error) ? specialise_first(session, inputs, error) : NULL;
    }
    if (!first || !first->whole || !states_outgrow(session->states, first))
        return first;
    first->obsolete = true;
    return specialise_first(session, inputs, error);
}

static bool run_model(Session *session, const RunValue *const *inputs, RunValue *outputs, GError **error) {
    session->whole = NULL;
    session->interpreted_ops = 0;
    session->body_runs = 0;
    g_ptr_array_set_size(session->programs, 0);
    Specialisation *first = (session->states ? specialise_for_state : specialise_first)(session, inputs, error);
    if (!first)
        return false;
    if (!first->whole)
        return run_in_stages(session, first, inputs, outputs, error);
    session->whole = first;
    return session_bind_whole(session, first, inputs) ? session_run_whole(session, first, outputs, error)
                                                      : explain_misfit(first, inputs, error);
}

static bool suits_state(const Session *session, const Specialisation *whole) {
    return !session->states || !session->model ||
           !(whole->imported->most_slack || states_are_hidden_from(session->states, whole) ||
             states_outgrow(session->states, whole));
}

// The arrays are for all of the model's inputs and outputs.
static bool run_all(Session *session, const RunValue *const *inputs, RunValue *outputs, GError **error) {
    if (session->whole && session_bind_whole(session, session->whole, inputs) && suits_state(session, session->whole))
        return session_run_whole(session, session->whole, outputs, error) || session_blame(session, error);
    for (guint i = 0; !session->states && i < session->prepared->len; i++)
        if (session_bind_whole(session, session->prepared->pdata[i], inputs))
            return session_run_whole(session, session->whole = session->prepared->pdata[i], outputs, error) ||
                   session_blame(session, error);
    if (!inputs_check(session->inputs, inputs, error) ||
        (!session->model && !explain_misfit(session->whole, inputs, error)))
        return session_blame(session, error);
    if (signature_override(session->signature, inputs))
        session_forget_specialisations(session);
    if (session->options.static_only && !session_compile(session, error))
        return false;
    bool ran = run_model(session, inputs, outputs, error);
    signature_unbind(session->signature);
    return ran || session_blame(session, error);
}

static bool run_exactly(Session *session, GError **error) {
    StateSet *set = session->states;
    return run_all(session, set->arguments, (RunValue *)set->results->data, error) &&
           (states_advance(set, session->whole, session->notes, error) || session_blame(session, error));
}

static bool advance_state(Session *session, bool batch_axes, GError **error) {
    session->refused = false;
    if (!states_start(session->states, batch_axes, error))
        return session_blame(session, error);
    return session_run_growing(session, run_exactly, error);
}

static bool run_with_state(Session *session, const RunValue *const *inputs, RunValue *outputs, GError **error) {
    StateSet *set = session->states;
    RunValue *results = (RunValue *)set->results->data;
    for (guint i = 0; i < set->inputs->len; i++)
        set->arguments[set->input_at[i]] = inputs[i];
    for (guint i = 0; i < set->outputs->len; i++)
        results[set->output_at[i]] = outputs[i];
    bool ran = advance_state(session, false, error);
    // A model that refuses empty state may have left its batch open under no name.
    if (!ran && states_unstart(set) && session->refused) {
        if ((ran = advance_state(session, true, NULL)))
            g_clear_error(error);
        else
            states_unstart(set);
    }
    for (guint i = 0; i < set->inputs->len; i++)
        set->arguments[set->input_at[i]] = NULL;
    for (guint i = 0; i < set->outputs->len; i++) {
        outputs[i] = results[set->output_at[i]];
        results[set->output_at[i]] = (RunValue){0};
    }
    return ran;
}

// What a huge request needed goes back to the system after the next one that is not, or at once if the one before was
// not.
static void trim_memory(Session *session) {
    enum { KEPT_BYTES = 16 << 20 };
    int64_t needed = session->memory.needed;
    if (session->runs > 1)
        session->memory.needed = MIN(needed, session->last_needed);
    session->last_needed = needed;
    working_memory_trim(&session->memory, KEPT_BYTES);
    recycler_trim(session->results, KEPT_BYTES);
}

bool session_run(Session *session, const RunValue *const *inputs, RunValue *outputs, GError **error) {
    if (session->text && !session_compile(session, error))
        return false;
    session->runs++;
    bool ran = (session->states ? run_with_state : run_all)(session, inputs, outputs, error);
    if (session->cache)
        trim_memory(session);
    return ran;
}
