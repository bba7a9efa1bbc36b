// What lies behind tessera.h. The command line sets options, opens, compiles, runs and saves through the public calls,
// and comes here for what they do not reach, such as values from files, and profiles.
#pragma once

#include "api/options.h"
#include "ir/entry.h"

// The caller's memory for an output.
typedef struct {
    void *data; // NULL if the output is not bound
    size_t capacity;
} OutputBinding;

struct TesseraSession {
    Session *session;
    RunOptions run;
    GHashTable *constants;   // input name -> Tensor *, from the "const" option
    char **positional;       // the model's inputs that have no default, those made constant among them
    GPtrArray *notes;        // char *, besides the session's own
    char **sources;          // the absolute paths of the files that it was made from
    _Atomic uint64_t clones; // made from it so far
    Cancellation cancellation;
    bool compiled; // tessera_compile has succeeded, so cloning only reads what never changes

    // These follow the session's inputs and outputs, and are made by the first binding or run.
    RunValue *inputs, *outputs;
    const RunValue **bound_inputs;
    OutputBinding *bound_outputs;
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TesseraSession, tessera_close)

struct TesseraValue {
    RunValue run_value;
};

// Between the public description of an array and a type. Strings have no array.
TesseraArray array_of_type(const Type *type, const void *data);
bool type_of_array(const TesseraArray *array, Type *type, GError **error);
// Makes `run_value` a tensor over the caller's memory. If that is part of a tensor, the `owner`, it keeps that alive.
bool run_value_borrow(RunValue *run_value, const Type *type, const void *data, Tensor *owner, GError **error);

// What the options come to, borrowing from them and from the session.
bool library_compile_options(const TesseraSession *session, const TesseraOptions *options, CompileOptions *compile,
                             GError **error);
// Applies the options again, once they have gained shapes. Nothing may have been compiled or bound.
bool library_configure(TesseraSession *session, const TesseraOptions *options, GError **error);

// For an executable: refuses a compiler flag, unless it repeats what the executable was compiled with.
bool library_check_repeated_flags(TesseraSession *handle, const TesseraOptions *options, GError **error);
// Refuses to write over one of the session's sources.
bool library_check_output_path(const TesseraSession *session, const char *path, GError **error);

// As tessera_bind_input and tessera_result, for a value of any kind. `run_value` is borrowed, and NULL unbinds the
// input.
void library_bind_input(TesseraSession *session, int index, const RunValue *run_value);
const RunValue *library_result(const TesseraSession *session, int index);

// Between GError and the public calls' last error. Both return false.
bool library_set_error(GError *error); // takes the error
bool library_get_error(GError **error);

// The value in "NAME=FILE" or "NAME=1,2,3", for the input called NAME.
bool run_value_from_argument(const char *file_or_text, const ValueInfo *declared, RunValue *run_value, GError **error);
// The input that "NAME=..." begins with, the longest if there are several; NULL if there is none.
const ValueInfo *assigned_input(const GArray *inputs, const char *assignment);
// Fails, naming what comes before the equals sign and the inputs that there are.
bool unknown_assignment(const GArray *inputs, const char *assignment, GError **error);
