// A model as the command line opens it: with the compiler's flags applied, and the inputs that -i gives.
#pragma once

#include "api/library.h"
#include "cmd/command.h"

extern const FlagGroup input_flags, compiler_flags, run_time_flags;

typedef struct {
    char **arguments; // each -i
    char *normalize;
} InputFlags;
extern InputFlags given_inputs;

typedef struct {
    const char *path;
    TesseraOptions *options;
    TesseraSession *handle;
    Session *session; // the handle's
    bool has_picture;
    GHashTable *given; // input name -> Datum *
} Runner;

// Opens a model with the command line's flags, reads every -i, and fixes open dimensions from their shapes.
Runner *runner_open(const char *path, GError **error);
// The first of those steps alone. It takes the options, and gives NULL if they are NULL.
Runner *runner_open_with(const char *path, TesseraOptions *options, GError **error);
// The last of them.
bool runner_fix_shapes(Runner *runner, GError **error);
void runner_free(Runner *runner);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Runner, runner_free)

bool runner_compile(Runner *runner, GError **error);
// Lines the given values up with the session's inputs. Fails if one is missing that the model needs.
bool runner_bind(Runner *runner, GError **error);
// Binds, and runs.
bool runner_run(Runner *runner, GError **error);
// Only runs, with nothing added that would show in a timing.
bool runner_run_again(const Runner *runner, GError **error);
// A new array of every Program that the model runs. A model of several stages is run once to find them.
GPtrArray *runner_programs(Runner *runner, GError **error);

// Prints the notes so far. If `succeeded` is false, makes sure that the error names the model's file.
bool runner_finish_step(Runner *runner, bool succeeded, GError **error);

static inline int runner_input_count(const Runner *runner) {
    return tessera_input_count(runner->handle);
}
static inline int runner_output_count(const Runner *runner) {
    return tessera_output_count(runner->handle);
}
static inline const Declared *runner_input(const Runner *runner, int index) {
    return &g_array_index(session_inputs(runner->session), Declared, index);
}
static inline const Declared *runner_output(const Runner *runner, int index) {
    return &g_array_index(session_outputs(runner->session), Declared, index);
}
static inline const Datum *runner_result(const Runner *runner, int index) {
    return library_result(runner->handle, index);
}
// The program of an executable that holds one, or NULL. Borrowed.
const Program *runner_stored_program(const Runner *runner);
int runner_threads(const Runner *runner);
// Whether the programs that have been compiled are for a simulated device.
bool runner_is_simulated(const Runner *runner);
// Refuses to write over the model, or over a file that it keeps its weights in.
bool runner_check_output_path(const Runner *runner, const char *path, GError **error);
