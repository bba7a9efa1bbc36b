// Runs a model whose state grows with every run, as a decoder's cache does, without compiling for every length.
//
// The state's storage has a capacity. For the run it is shown whole, as state of a fixed size that is updated in place,
// to a program that is told how much of it is slack: see frontend/import/padding/padding.h. An attention mask is
// padded to match. A model that such a program cannot serve is compiled for each length after all.
#include "api/session/internal.h"

#include <string.h>

enum {
    FIRST_CAPACITY = 1024,
    FIRST_BYTES = 16 << 20, // of one state, for which a smaller capacity may be chosen
    GROWTH = 4,
};

// What decides whether a model can be padded, as far as is known.
typedef struct {
    int64_t tokens, capacity, is_empty, masks;
} Attempt;

typedef struct {
    Session *session;
    StateSet *set;
    int64_t length, tokens; // of the states that grow, and how many positions the run adds
    int64_t capacity;
    const RunValue **inputs; // all of the model's, as the padded program takes them
    GArray *masks;           // RunValue: padded copies, by input
} Growth;

#define FOR_EACH_GROWING(state, set)                                                              \
    for (State *state = state_at(set, 0); state < state_at(set, 0) + (set)->states->len; state++) \
        if (state->may_grow && state->axis > 0)

static bool has_in_name(const StateSet *set, int input, const char *word) {
    return strstr(g_array_index(set->model_inputs, ValueInfo, input).name, word) != NULL;
}

// They lie along the second axis of an input. Here and for masks, a wrong guess only costs time.
static int64_t count_tokens(const StateSet *set) {
    for (guint i = 0; i < set->inputs->len; i++) {
        int input = set->input_at[i];
        const Tensor *tensor = set->arguments[input] ? set->arguments[input]->tensor : NULL;
        if (tensor && tensor->type.rank >= 2 && !has_in_name(set, input, "mask") && !has_in_name(set, input, "encoder"))
            return tensor->type.dims[1];
    }
    return 0;
}

static bool measure(Growth *g) {
    g->tokens = count_tokens(g->set);
    g->length = -1;
    FOR_EACH_GROWING(state, g->set) {
        Type position = state->value.tensor->type;
        if (g->length >= 0 && position.dims[state->axis] != g->length)
            return false;
        g->length = position.dims[state->axis];
        position.dims[state->axis] = 1;
        if (type_count(&position) == 0) // the first run will show its other sizes
            return false;
    }
    return g->tokens > 0 && g->length >= 0;
}

// The size of the open last axis of an input that is named like a mask; otherwise -1.
static int64_t mask_width(const Growth *g, int input) {
    const ValueInfo *declared = &g_array_index(g->set->model_inputs, ValueInfo, input);
    const RunValue *given = g->set->arguments[input];
    int last = declared->type.rank - 1;
    if (!given || !given->tensor || last < 1 || given->tensor->type.rank != last + 1 ||
        declared->type.dims[last] >= 0 || given->tensor->type.dtype == DT_STRING ||
        !has_in_name(g->set, input, "mask") || has_in_name(g->set, input, "encoder"))
        return -1;
    return given->tensor->type.dims[last];
}

static int64_t count_masks(const Growth *g, int64_t width) {
    int64_t count = 0;
    for (guint i = 0; i < g->set->inputs->len; i++)
        count += mask_width(g, g->set->input_at[i]) == width;
    return count;
}

// The storage that the states have, if it will do; otherwise one that leaves them room to double.
static int64_t choose_capacity(const Growth *g) {
    int64_t needed = g->length + g->tokens, capacity = FIRST_CAPACITY, widest = 0;
    if (g->set->capacity >= MAX(needed, g->tokens + 2))
        return g->set->capacity;
    FOR_EACH_GROWING(state, g->set) {
        Type position = state->value.tensor->type;
        position.dims[state->axis] = 1;
        widest = MAX(widest, type_bytes(&position));
    }
    while (capacity * widest > FIRST_BYTES && capacity >= GROWTH * GROWTH)
        capacity /= GROWTH;
    while (capacity < MAX(needed, g->tokens + 2) || (g->length > 0 && capacity < 2 * needed))
        capacity *= GROWTH;
    return capacity;
}

static Binding *binding_of(const Growth *g, int input) {
    const ModelSignature *signature = g->session->signature;
    return &signature->env->at[slot_at(signature->input_slots, input)];
}

static bool pad_mask(Growth *g, int input, GError **error) {
    const Tensor *mask = g->set->arguments[input]->tensor;
    Type type = mask->type;
    type.dims[type.rank - 1] = g->capacity;
    RunValue *padded = &g_array_index(g->masks, RunValue, input);
    run_value_clear(padded);
    *padded = run_value_of_tensor(tensor_new(&type, error));
    if (!padded->tensor)
        return false;
    View from = tensor_view(mask), to = tensor_view(padded->tensor);
    to.type = from.type;
    view_copy(&to, &from);
    g->inputs[input] = padded;
    binding_of(g, input)->padded_axis = type.rank - 1;
    return true;
}

static bool pad(Growth *g, GError **error) {
    FOR_EACH_GROWING(state, g->set) {
        Type type = state->value.tensor->type;
        type.dims[state->axis] = g->capacity;
        if (!type_check(&type, error) || !state_move(state, &type, error))
            return false;
        run_value_clear(&state->value);
        state->value = run_value_of_tensor(tensor_ref(state->storage));
        state->padded = true;
        binding_of(g, state->input)->padded_axis = state->axis;
        binding_of(g, state->input)->room = g->tokens;
    }
    for (guint i = 0; i < g->set->inputs->len; i++)
        if (mask_width(g, g->set->input_at[i]) == g->length + g->tokens && !pad_mask(g, g->set->input_at[i], error))
            return false;
    g->session->signature->env->slack = g->capacity - g->tokens - g->length;
    return true;
}

// Gives the states their real length again.
static bool unpad(const Growth *g, int64_t length, GError **error) {
    bool kept = true;
    FOR_EACH_GROWING(state, g->set) {
        if (state->padded && state->storage) {
            Type type = state->storage->type;
            type.dims[state->axis] = length;
            kept = kept && state_set_type(state, &type, error);
        }
        state->padded = false;
    }
    for (int i = 0; i < (int)g->set->model_inputs->len; i++)
        binding_of(g, i)->room = binding_of(g, i)->padded_axis = 0;
    g->session->signature->env->most_slack = 0;
    if (!kept)
        states_lose(g->set);
    return kept;
}

// A model may choose its way by the length. Then a program serves the lengths from this one on, if any.
static Specialisation *specialise(const Growth *g, GError **error) {
    Session *session = g->session;
    Environment *env = session->signature->env;
    Specialisation *last = session->whole;
    if (last && last->imported->most_slack >= MAX(env->slack, 1) && session_bind_whole(session, last, g->inputs))
        return last;
    if (!inputs_check(session->inputs, g->inputs, error) || !signature_bind(session->signature, g->inputs, error))
        return NULL;
    env->most_slack = env->slack + g->length;
    Specialisation *found = session_specialise(session, session_first_stage(session), error);
    if (!found && g->length > 0 && env->slack > 0) {
        env->most_slack = env->slack;
        if ((found = session_specialise(session, session_first_stage(session), NULL)))
            g_clear_error(error);
    }
    signature_unbind(session->signature);
    session->whole = found && found->whole ? found : NULL;
    if (found && !(found->whole && session_bind_whole(session, found, g->inputs)))
        fail(error, "it has inputs or outputs that are not tensors");
    return *error ? NULL : found;
}

static bool is_listed(const GArray *attempts, const Attempt *attempt) {
    for (guint i = 0; i < attempts->len; i++)
        if (memcmp(&g_array_index(attempts, Attempt, i), attempt, sizeof *attempt) == 0)
            return true;
    return false;
}

static Attempt attempt_of(const Growth *g) {
    return (Attempt){g->tokens, g->capacity, g->length == 0, count_masks(g, g->length + g->tokens)};
}

// Half, if that is enough; otherwise an eighth less, as from 512 to a context of 448. If the half was refused too, no
// table is to blame, and the result is 0.
static int64_t smaller_capacity(const Growth *g, int64_t least) {
    int64_t power = (int64_t)1 << g_bit_storage(g->capacity - 1);
    if (g->capacity == power && power / 2 >= least)
        return power / 2;
    Attempt half = attempt_of(g);
    half.capacity = power / 2;
    return power < 8 || is_listed(g->set->refusals, &half) ? 0 : g->capacity - power / 8;
}

// Pads the state, and returns the program for that. Smaller capacities are tried too, since a model may have tables
// that end at its context.
static Specialisation *pad_and_specialise(Growth *g, GArray *failed, GError **error) {
    int64_t total = g->length + g->tokens, least = MAX(total, g->tokens + 2);
    for (g->capacity = choose_capacity(g); g->capacity >= least; g->capacity = smaller_capacity(g, least)) {
        Attempt attempt = attempt_of(g);
        // Programs are found by their inputs' types, so a mask that is not padded must not look as if it were.
        if (is_listed(g->set->refusals, &attempt) || (g->capacity != total && count_masks(g, g->capacity) > 0))
            continue;
        g_clear_error(error);
        Specialisation *whole = pad(g, error) ? specialise(g, error) : NULL;
        if (whole)
            return whole;
        g_array_append_val(failed, attempt);
        if (!unpad(g, g->length, NULL))
            break;
    }
    return NULL;
}

static bool run_padded(const Growth *g, Specialisation *whole, GError **error) {
    Session *session = g->session;
    bool ran = session_run_whole(session, whole, (RunValue *)g->set->results->data, error) &&
               states_advance(g->set, whole, session->notes, error);
    g->set->capacity = g->capacity;
    if (!ran)
        unpad(g, g->length, NULL);
    return ran && unpad(g, g->length + g->tokens, error);
}

// The padding may be what made a run fail, as by a division by its zeros. If not, the exact run names the real sizes.
static bool may_run_again(const Growth *g, const GError *failure) {
    g_autoptr(GError) cancelled = NULL;
    check_not_cancelled(&(Cancellation){.requested = true}, &cancelled);
    return !g_str_has_suffix(failure->message, cancelled->message) && states_start(g->set, false, NULL);
}

static bool may_pad(const Session *session) {
    return session->model && !session->options.device.target->tiled && !session->options.static_only &&
           !session->reference && session->signature->copies == 1 && !session->states->batch_axes;
}

// A failure counts against an attempt only if the model then runs in another way: otherwise the inputs were at fault.
bool session_run_growing(Session *session, bool (*run_exactly)(Session *, GError **), GError **error) {
    enum { MOST_REFUSALS = 1024 };
    StateSet *set = session->states;
    Growth g = {session, set};
    if (!may_pad(session) || !measure(&g))
        return run_exactly(session, error);
    if (signature_override(session->signature, set->arguments))
        session_forget_specialisations(session);
    g_autofree const RunValue **inputs = g_memdup2(set->arguments, set->model_inputs->len * sizeof(void *));
    g_autoptr(GArray) masks = run_value_array_new(set->model_inputs->len);
    g.inputs = inputs;
    g.masks = masks;
    g_autoptr(GArray) failed = g_array_new(false, false, sizeof(Attempt));
    g_autoptr(GError) reason = NULL;
    if (!set->refusals || set->refusals->len > MOST_REFUSALS) {
        g_clear_pointer(&set->refusals, g_array_unref);
        set->refusals = g_array_new(false, false, sizeof(Attempt));
    }
    Specialisation *whole = pad_and_specialise(&g, failed, &reason);
    session->refused = false;
    if (whole && !run_padded(&g, whole, &reason)) {
        if (!may_run_again(&g, reason)) {
            g_propagate_error(error, g_steal_pointer(&reason));
            return session_blame(session, error);
        }
        g_array_append_vals(failed, (Attempt[]){attempt_of(&g)}, 1);
        whole = NULL;
    }
    if (!whole && (!states_start(set, false, error) || !run_exactly(session, error)))
        return false;
    g_array_append_vals(set->refusals, failed->data, failed->len);
    if (reason && g.length > 0 && !set->noted) {
        g_ptr_array_add(session->notes,
                        g_strdup_printf("the model is compiled for each length of its state: %s", reason->message));
        set->noted = true;
    }
    return true;
}
