// State: outputs that stay in the session and become the next run's inputs. docs/dynamic-shapes.md has the rules.
//
// A state's elements are in one of three places, depending on the program that last wrote them:
//   - a dense tensor, which the program updates in place, or which its output replaces;
//   - the front of a tensor with room to spare along one axis, to which the program appends;
//   - the tiles of that program's machine.
#pragma once

#include "api/session/specialisation.h"

typedef struct {
    int input, output; // among all of the model's
    const ValueInfo *declared;
    const char *output_name;
    Tensor *initial; // what it starts as, or NULL for zeros

    Tensor *storage; // NULL until a run or the user gives it a shape
    // Its tensor has the state's type. The elements are the state's only if that is the storage's type too, and they
    // are not on tiles.
    RunValue value;
    int axis;      // along which it grows: before any run, the one that looks as if it will; or -1
    bool may_grow; // its output is not declared to be as long as it
    bool has_grown;
    bool padded;   // for the run in progress, its value is all of its storage: see capacity.c
    bool fresh;    // the run in progress has given it its first contents
    Machine *held; // on whose tiles it is, or NULL
    bool lost;     // a run failed after it had begun to overwrite it
    bool noted;    // the user has been told that it is copied
} State;

typedef struct {
    GArray *states;             // State
    bool batch_axes;            // see states_start
    GArray *model_inputs;       // ValueInfo: all of them
    GArray *inputs, *outputs;   // ValueInfo: those that are not state
    int *input_at, *output_at;  // their positions among all
    const RunValue **arguments; // for all inputs, during a run
    GArray *results;            // RunValue, for all outputs; a state's is memory to write its next contents to

    // For capacity.c.
    int64_t capacity; // of the last padded run since a reset, or 0
    GArray *refusals; // or NULL
    bool noted;       // the user has been told of one
} StateSet;

// Matches "IN=OUT" patterns against a model's inputs and outputs (ValueInfo).
StateSet *state_set_new(char *const *pairs, GArray *inputs, const GArray *outputs, GError **error);
void state_set_free(StateSet *set);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(StateSet, state_set_free)

static inline State *state_at(const StateSet *set, guint index) {
    return &g_array_index(set->states, State, index);
}

// ---- What the user may do between runs. A name is that of the input or of the output, and a pattern may have * in it.
// A NULL pattern matches all, and a NULL set has no state.

State *state_named(const StateSet *set, const char *name, GError **error);
// A new dense copy.
Tensor *state_read(const StateSet *set, State *state, GError **error);
bool state_write(State *state, const Tensor *tensor, GError **error);
bool states_reset(StateSet *set, const char *pattern, GError **error);
// Forgets the last `count` positions of each matching state that grows. It moves no elements.
bool states_rewind(StateSet *set, const char *pattern, int64_t count, GError **error);
// Marks them all as lost.
void states_lose(StateSet *set);

// ---- Compiling

// For a graph that is the whole model: has each output of its input's type update it. Returns a new array of StatePort.
GArray *states_mark(const StateSet *set, Graph *graph);

// ---- Running, in this order.

// Gives each state that has none its first contents. An open axis that no input settles is empty or, if
// `batch_axes`, has the size of the first input's first axis, which the run must then leave as it is.
bool states_start(StateSet *set, bool batch_axes, GError **error);
// Takes that back, after a run has failed. Returns whether all were fresh, and some of them empty.
bool states_unstart(StateSet *set);
// Brings the states back from the tiles, which must happen before their machine can be freed.
void states_fetch(StateSet *set);
// Whether a specialisation (or, for NULL, a failed import) goes by the elements of a value that lacks them; and the
// cure.
bool states_are_hidden_from(const StateSet *set, const Specialisation *specialisation);
bool states_make_dense(StateSet *set, GError **error);
// Whether a state has more room than a specialisation would leave it. Capacities only grow, until a reset.
bool states_outgrow(const StateSet *set, const Specialisation *whole);
// Gives a specialisation's machine the states' memory, laid out as its ports say.
bool states_bind(StateSet *set, Specialisation *whole, GError **error);
// After that machine has failed: if it has overwritten any state, all are lost.
void states_abandon(StateSet *set, const Specialisation *whole);
// Makes the results the states. `whole` is the specialisation that ran, or NULL if there were several.
bool states_advance(StateSet *set, const Specialisation *whole, GPtrArray *notes, GError **error);

// ---- One state's storage.

// Takes a dense tensor.
void state_adopt(State *state, Tensor *tensor);
// Gives the state another type, over the front of the same storage.
bool state_set_type(State *state, const Type *type, GError **error);
// Moves its elements into storage of this type, unless they are there.
bool state_move(State *state, const Type *storage_type, GError **error);
void state_fetch(State *state);
bool state_can_take(const State *state, const Type *type, const char *what, GError **error);
