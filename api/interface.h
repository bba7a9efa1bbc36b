// A model's inputs and outputs, as the compile options leave them.
#pragma once

#include "api/session.h"
#include "frontend/environment.h"

typedef struct {
    Environment *env;
    // The inputs are the model's, then the other initializers that --grad names, then the gradients' seeds.
    GArray *inputs;      // Declared
    GArray *input_slots; // Slot, for each input; a seed's is beyond the model's
    int first_seed;
    GArray *variables; // Slot: the inputs that are neither constants nor seeds
    // The outputs are values of the model, then gradients.
    GArray *outputs;      // Declared
    GArray *output_slots; // Slot, for each value
} Interface;

Interface *interface_new(OnnxModel *model, const CompileOptions *options, GError **error);
void interface_free(Interface *interface);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Interface, interface_free)

// An input with an initializer is a constant until someone gives it. This makes variables of those that are given, and
// returns whether there were any, in which case all that was compiled before is void.
bool interface_override(Interface *interface, const Datum *const *inputs);
// Puts the inputs, or their defaults, into the environment.
bool interface_bind(Interface *interface, const Datum *const *inputs, GError **error);
// Binds stand-ins of the declared types. If an input's type is open, sets `open` to a message that says so instead.
bool interface_bind_declared(Interface *interface, char **open, GError **error);
void interface_unbind(Interface *interface);
// Makes any values of the main graph the only outputs, with nothing declared of them. For before anything is compiled.
void interface_expose(Interface *interface, const GArray *slots);

// These arrays own their elements' contents. The second starts with `count` empty ones.
GArray *declared_array_new(void);
GArray *datum_array_new(guint count);

// Checks a run's inputs against their declarations.
bool inputs_check(const GArray *declared, const Datum *const *inputs, GError **error);
