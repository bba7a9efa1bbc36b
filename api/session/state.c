// Pairs inputs with outputs, and keeps their contents between runs. state_run.c has what a run does with them.
#include "api/session/state.h"

#include "ir/support/error.h"

#include <inttypes.h>
#include <string.h>

static void state_forget(State *state) {
    g_clear_pointer(&state->storage, tensor_unref);
    g_clear_pointer(&state->value.tensor, tensor_unref);
    state->held = NULL;
    state->lost = false;
}

static void state_clear(void *state) {
    state_forget(state);
    tensor_unref(((State *)state)->initial);
    g_free((char *)((State *)state)->output_name);
}

void state_set_free(StateSet *set) {
    g_array_unref(set->states);
    g_array_unref(set->model_inputs);
    g_array_unref(set->inputs);
    g_array_unref(set->outputs);
    g_array_unref(set->results);
    g_clear_pointer(&set->refusals, g_array_unref);
    g_free(set->input_at);
    g_free(set->output_at);
    g_free((void *)set->arguments);
    g_free(set);
}

// ---- pairing

// The output's name for an input that matches `from`: `to`, with the same text for each *. Otherwise NULL.
static char *partner_name(const char *input, const char *from, const char *to) {
    const char *star = strchr(from, '*'), *other_star = strchr(to, '*');
    if (!star)
        return g_str_equal(input, from) ? g_strdup(to) : NULL;
    if (!g_pattern_match_simple(from, input))
        return NULL;
    const char *text = input + (star - from), *end = text;
    while (!g_pattern_match_simple(star + 1, end))
        end++;
    g_autofree char *rest = partner_name(end, star + 1, other_star + 1);
    return g_strdup_printf("%.*s%.*s%s", (int)(other_star - to), to, (int)(end - text), text, rest);
}

static int count_stars(const char *text) {
    int count = 0;
    for (; *text; text++)
        count += *text == '*';
    return count;
}

static bool could_follow(const ValueInfo *input, const ValueInfo *output) {
    bool fits = output->type.dtype == DT_NONE || output->type.dtype == input->type.dtype;
    if (!input->ranked || !output->ranked)
        return fits;
    fits &= input->type.rank == output->type.rank;
    for (int axis = 0; fits && axis < input->type.rank; axis++)
        fits = input->type.dims[axis] < 0 || output->type.dims[axis] < 0 ||
               input->type.dims[axis] == output->type.dims[axis];
    return fits;
}

static bool keeps_size(const ValueInfo *input, const ValueInfo *output, int axis) {
    return input->type.dims[axis] >= 0 || (input->symbols[axis] && input->symbols[axis] == output->symbols[axis]);
}

// The open axis that is named for the past; or the last that the output does not declare alike; or the last.
static int likely_axis(const ValueInfo *input, const ValueInfo *output) {
    for (int axis = 0; axis < input->type.rank; axis++)
        if (input->symbols[axis] && strstr(input->symbols[axis], "past"))
            return axis;
    int axis = input->type.rank - 1;
    while (axis >= 0 && input->type.dims[axis] >= 0)
        axis--;
    for (int earlier = axis; earlier > 0; earlier--)
        if (!keeps_size(input, output, earlier))
            return earlier;
    return axis;
}

static bool add_pair(StateSet *set, int input, const GArray *outputs, const char *name, GError **error) {
    int output = value_info_find(outputs, name, "output", error);
    if (output < 0)
        return false;
    const ValueInfo *from = &g_array_index(set->model_inputs, ValueInfo, input),
                    *to = &g_array_index(outputs, ValueInfo, output);
    for (guint i = 0; i < set->states->len; i++)
        if (state_at(set, i)->input == input || state_at(set, i)->output == output)
            return fail(error, "\"%s\" is paired twice", state_at(set, i)->input == input ? from->name : name);
    g_autofree char *expected = value_info_text(from), *given = value_info_text(to);
    if (from->sequence || to->sequence || from->type.dtype == DT_STRING || from->type.dtype == DT_NONE)
        return fail(error, "\"%s\" is %s, and only a tensor of numbers can be state", to->sequence ? name : from->name,
                    to->sequence ? given : expected);
    if (!could_follow(from, to))
        return fail(error, "the output \"%s\" is %s, which the input \"%s\", %s, cannot take", name, given, from->name,
                    expected);
    State state = {input, output, from, g_strdup(name), .axis = likely_axis(from, to)};
    state.may_grow = state.axis >= 0 && !keeps_size(from, to, state.axis);
    g_array_append_val(set->states, state);
    return true;
}

static bool add_pairs(StateSet *set, const char *pair, const GArray *outputs, GError **error) {
    const char *equals = strrchr(pair, '=');
    g_autofree char *from = g_strndup(pair, equals ? equals - pair : 0);
    if (!equals || count_stars(from) != count_stars(equals))
        return fail(error, "expected IN=OUT, with as many * on each side");
    guint before = set->states->len;
    for (guint i = 0; i < set->model_inputs->len; i++) {
        g_autofree char *name = partner_name(g_array_index(set->model_inputs, ValueInfo, i).name, from, equals + 1);
        if (name && !add_pair(set, (int)i, outputs, name, error))
            return false;
    }
    return set->states->len > before || value_info_find(set->model_inputs, from, "input", error) >= 0;
}

// Copies those of `all` that are not state, and returns their positions.
static int *list_others(const StateSet *set, const GArray *all, GArray *others) {
    int *positions = g_new(int, all->len + 1);
    for (int at = 0; at < (int)all->len; at++) {
        bool is_state = false;
        for (guint i = 0; i < set->states->len; i++)
            is_state |= (others == set->inputs ? state_at(set, i)->input : state_at(set, i)->output) == at;
        if (is_state)
            continue;
        ValueInfo copy = g_array_index(all, ValueInfo, at);
        copy.name = g_strdup(copy.name);
        positions[others->len] = at;
        g_array_append_val(others, copy);
    }
    return positions;
}

StateSet *state_set_new(char *const *pairs, GArray *inputs, const GArray *outputs, GError **error) {
    g_autoptr(StateSet) set = g_new(StateSet, 1);
    *set = (StateSet){.states = g_array_new(false, false, sizeof(State)),
                      .model_inputs = g_array_ref(inputs),
                      .inputs = value_info_array_new(),
                      .outputs = value_info_array_new(),
                      .arguments = g_new0(const RunValue *, inputs->len + 1),
                      .results = run_value_array_new(outputs->len)};
    g_array_set_clear_func(set->states, state_clear);
    for (; *pairs; pairs++)
        if (!add_pairs(set, *pairs, outputs, error)) {
            g_prefix_error(error, "--state %s: ", *pairs);
            return NULL;
        }
    for (guint i = 0; i < set->states->len; i++)
        set->arguments[state_at(set, i)->input] = &state_at(set, i)->value;
    set->input_at = list_others(set, inputs, set->inputs);
    set->output_at = list_others(set, outputs, set->outputs);
    return g_steal_pointer(&set);
}

// ---- contents

static View view_of(const State *state) {
    View view = tensor_view(state->storage);
    view.type = state->value.tensor->type;
    return view;
}

bool state_set_type(State *state, const Type *type, GError **error) {
    g_autoptr(GBytes) front = g_bytes_new_with_free_func(state->storage->data, type_bytes(type),
                                                         (GDestroyNotify)tensor_unref, tensor_ref(state->storage));
    Tensor *tensor = tensor_from_bytes(type, front, error);
    if (!tensor)
        return false;
    run_value_clear(&state->value);
    state->value = run_value_of_tensor(tensor);
    return true;
}

void state_adopt(State *state, Tensor *tensor) {
    state_forget(state);
    state->storage = tensor;
    state->value = run_value_of_tensor(tensor_ref(tensor));
}

void state_fetch(State *state) {
    if (state->held)
        machine_move_state(g_steal_pointer(&state->held), state->output, state->storage->data, false);
}

bool state_move(State *state, const Type *storage_type, GError **error) {
    if (type_equal(&state->storage->type, storage_type))
        return true;
    state_fetch(state);
    g_autoptr(GBytes) bytes = bytes_allocate(type_bytes(storage_type), error); // room costs nothing until it is used
    State moved = {.storage = bytes ? tensor_from_bytes(storage_type, bytes, error) : NULL};
    if (!moved.storage || !state_set_type(&moved, &state->value.tensor->type, error)) {
        state_forget(&moved);
        return false;
    }
    View from = view_of(state), to = view_of(&moved);
    view_copy(&to, &from);
    state_forget(state);
    state->storage = moved.storage;
    state->value = moved.value;
    return true;
}

// The size that a given input has for a named dimension, or -1.
static int64_t size_of_symbol(const StateSet *set, const char *symbol) {
    for (guint i = 0; symbol && i < set->inputs->len; i++) {
        const ValueInfo *input = &g_array_index(set->inputs, ValueInfo, i);
        const RunValue *given = set->arguments[set->input_at[i]];
        for (int axis = 0; given && given->tensor && axis < MIN(input->type.rank, given->tensor->type.rank); axis++)
            if (input->symbols[axis] == symbol)
                return given->tensor->type.dims[axis];
    }
    return -1;
}

static int64_t batch_size(const StateSet *set) {
    for (guint i = 0; i < set->inputs->len; i++) {
        const RunValue *given = set->arguments[set->input_at[i]];
        if (given && given->tensor && given->tensor->type.rank > 0)
            return given->tensor->type.dims[0];
    }
    return 1;
}

// Of the open axes that no input settles, any before the one that grows count the batch, and the rest are empty.
static Type first_type(const StateSet *set, const State *state, bool batch_axes) {
    Type type = state->declared->type;
    for (int axis = type.rank - 1; axis >= 0; axis--) {
        if (type.dims[axis] < 0)
            type.dims[axis] = size_of_symbol(set, state->declared->symbols[axis]);
        if (type.dims[axis] < 0) {
            type.dims[axis] = batch_axes ? batch_size(set) : 0;
            batch_axes |= axis <= state->axis || !state->may_grow;
        }
    }
    return type;
}

static Tensor *first_contents(const StateSet *set, const State *state, bool batch_axes, GError **error) {
    if (state->initial) {
        View view = tensor_view(state->initial);
        return tensor_from_view(&view, error);
    }
    if (!state->declared->ranked) {
        fail(error, "the model gives the state \"%s\" no shape; --shape would, or set its first contents",
             state->declared->name);
        return NULL;
    }
    Type type = first_type(set, state, batch_axes);
    return tensor_new(&type, error);
}

static bool check_not_lost(const State *state, GError **error) {
    return !state->lost ||
           fail(error, "the state \"%s\" was lost in a run that failed; reset it, or set it", state->declared->name);
}

bool states_start(StateSet *set, bool batch_axes, GError **error) {
    set->batch_axes = batch_axes;
    for (guint i = 0; i < set->states->len; i++) {
        State *state = state_at(set, i);
        if (!check_not_lost(state, error))
            return false;
        if (state->storage)
            continue;
        Tensor *tensor = first_contents(set, state, batch_axes, error);
        if (!tensor)
            return false;
        state_adopt(state, tensor);
        state->fresh = true;
    }
    return true;
}

bool states_unstart(StateSet *set) {
    bool all_fresh = true, some_empty = false;
    for (guint i = 0; i < set->states->len; i++) {
        State *state = state_at(set, i);
        all_fresh &= state->fresh;
        some_empty |= state->storage && type_count(&state->storage->type) == 0;
        if (state->fresh)
            state_forget(state);
        state->fresh = false;
    }
    return all_fresh && some_empty;
}

// ---- between runs

static bool matches(const State *state, const char *pattern) {
    return !pattern || g_pattern_match_simple(pattern, state->declared->name) ||
           g_pattern_match_simple(pattern, state->output_name);
}

static bool refuse_name(const StateSet *set, const char *name, GError **error) {
    g_autofree const char **names = g_new0(const char *, set ? set->states->len + 1 : 1);
    for (guint i = 0; set && i < set->states->len; i++)
        names[i] = state_at(set, i)->declared->name;
    g_set_error(error, TESSERA_ERROR, ERROR_USAGE, "the session has no state \"%s\"%s", name,
                did_you_mean(name, names));
    return false;
}

State *state_named(const StateSet *set, const char *name, GError **error) {
    for (guint i = 0; set && i < set->states->len; i++)
        if (g_str_equal(name, state_at(set, i)->declared->name) || g_str_equal(name, state_at(set, i)->output_name))
            return state_at(set, i);
    refuse_name(set, name, error);
    return NULL;
}

Tensor *state_read(const StateSet *set, State *state, GError **error) {
    if (!check_not_lost(state, error))
        return NULL;
    if (!state->storage)
        return first_contents(set, state, false, error);
    if (state->held)
        machine_move_state(state->held, state->output, state->storage->data, false);
    View view = view_of(state);
    return tensor_from_view(&view, error);
}

bool state_can_take(const State *state, const Type *type, const char *what, GError **error) {
    if (type->dtype == state->declared->type.dtype && value_info_check_shape(state->declared, type, NULL))
        return true;
    g_autofree char *expected = value_info_text(state->declared);
    return fail(error, "the state \"%s\" is %s, and cannot take %s, which is %s", state->declared->name, expected, what,
                type_text(type).text);
}

bool state_write(State *state, const Tensor *tensor, GError **error) {
    View view = tensor_view(tensor);
    Tensor *copy = state_can_take(state, &tensor->type, "the value", error) ? tensor_from_view(&view, error) : NULL;
    if (copy)
        state_adopt(state, copy);
    return copy != NULL;
}

bool states_reset(StateSet *set, const char *pattern, GError **error) {
    bool found = !pattern;
    for (guint i = 0; set && i < set->states->len; i++) {
        State *state = state_at(set, i);
        if (!matches(state, pattern))
            continue;
        found = true;
        set->capacity = 0;
        state_forget(state);
        run_value_clear(&g_array_index(set->results, RunValue, state->output));
    }
    return found || refuse_name(set, pattern, error);
}

static bool is_rewound(const State *state, const char *pattern) {
    return state->axis >= 0 && matches(state, pattern);
}

bool states_rewind(StateSet *set, const char *pattern, int64_t count, GError **error) {
    bool found = false;
    for (guint i = 0; set && i < set->states->len; i++) {
        const State *state = state_at(set, i);
        if (!is_rewound(state, pattern))
            continue;
        found = true;
        int64_t length = state->storage ? state->value.tensor->type.dims[state->axis] : 0;
        if (!check_not_lost(state, error))
            return false;
        if (count < 0 || count > length) {
            g_set_error(error, TESSERA_ERROR, ERROR_USAGE,
                        "the state \"%s\" has a length of %" PRId64 ", and cannot go back by %" PRId64,
                        state->declared->name, length, count);
            return false;
        }
    }
    if (!found) {
        g_set_error(error, TESSERA_ERROR, ERROR_USAGE, "the session has no state%s%s that grows",
                    pattern ? " like " : "", pattern ? pattern : "");
        return false;
    }
    for (guint i = 0; count > 0 && i < set->states->len; i++) {
        State *state = state_at(set, i);
        if (!is_rewound(state, pattern))
            continue;
        Type type = state->value.tensor->type;
        type.dims[state->axis] -= count;
        if (!state_set_type(state, &type, error))
            return false;
    }
    return true;
}

void states_lose(StateSet *set) {
    for (guint i = 0; set && i < set->states->len; i++) {
        state_forget(state_at(set, i));
        state_at(set, i)->lost = true;
    }
}
