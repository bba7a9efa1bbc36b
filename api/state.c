// The public calls that list, read, set, reset and rewind a session's state.
#include "api/session/state.h"
#include "api/library.h"

int tessera_state_count(const TesseraSession *session) {
    const StateSet *set = session_states(session->session);
    return set ? (int)set->states->len : 0;
}

const char *tessera_state_name(const TesseraSession *session, int index) {
    return index >= 0 && index < tessera_state_count(session)
               ? state_at(session_states(session->session), index)->declared->name
               : NULL;
}

TesseraValue *tessera_state_get(TesseraSession *session, const char *name) {
    ENTER_LIBRARY;
    GError *error = NULL;
    StateSet *set = session_states(session->session);
    State *state = state_named(set, name, &error);
    Tensor *tensor = state ? state_read(set, state, &error) : NULL;
    if (tensor)
        return g_memdup2(&(TesseraValue){run_value_of_tensor(tensor)}, sizeof(TesseraValue));
    library_set_error(error);
    return NULL;
}

bool tessera_state_set(TesseraSession *session, const char *name, const TesseraValue *value) {
    ENTER_LIBRARY;
    GError *error = NULL;
    State *state = state_named(session_states(session->session), name, &error);
    if (state && value->run_value.kind != RUN_VALUE_TENSOR)
        usage_error(&error, "state is a tensor, and the value is %s", run_value_kind_text(value->run_value.kind));
    return (!error && state_write(state, value->run_value.tensor, &error)) || library_set_error(error);
}

bool tessera_state_reset(TesseraSession *session, const char *pattern) {
    ENTER_LIBRARY;
    GError *error = NULL;
    return states_reset(session_states(session->session), pattern, &error) || library_set_error(error);
}

int64_t tessera_state_length(const TesseraSession *session, const char *name) {
    ENTER_LIBRARY;
    GError *error = NULL;
    const State *state = state_named(session_states(session->session), name, &error);
    if (state)
        return state->storage && state->axis >= 0 ? state->value.tensor->type.dims[state->axis] : 0;
    library_set_error(error);
    return -1;
}

bool tessera_state_rewind(TesseraSession *session, const char *pattern, int64_t count) {
    ENTER_LIBRARY;
    GError *error = NULL;
    return states_rewind(session_states(session->session), pattern, count, &error) || library_set_error(error);
}
