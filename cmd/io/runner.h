// A model as the command line opens it: with the compiler's flags applied, and the inputs that -i gives.
#pragma once

#include "api/library.h"
#include "cmd/cli/command.h"

#include <jansson.h>

extern const FlagGroup input_flags, compiler_flags, run_time_flags;

typedef struct {
    char **arguments; // each -i
    char *normalize;
    int64_t sample_rate; // or 0
} InputFlags;
extern InputFlags given_inputs;

typedef struct {
    const char *path;
    TesseraOptions *options;
    TesseraSession *handle;
    Session *session; // the handle's
    bool has_picture;
    int64_t sample_rate;  // of the sounds that have been read, or 0
    bool shares_progress; // the caller shows the progress of many runs
    bool projects;        // its runs are timed as if each thread had a core
    GHashTable *given;    // input name -> RunValue *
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
// Lines the given values up with the session's inputs, and sets any state that is given. Fails if one is missing that
// the model needs.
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
static inline const ValueInfo *runner_input(const Runner *runner, int index) {
    return &g_array_index(session_inputs(runner->session), ValueInfo, index);
}
static inline const ValueInfo *runner_output(const Runner *runner, int index) {
    return &g_array_index(session_outputs(runner->session), ValueInfo, index);
}
// ValueInfo: the inputs, and those that are state.
const GArray *runner_assignable(const Runner *runner);
static inline const RunValue *runner_result(const Runner *runner, int index) {
    return library_result(runner->handle, index);
}
// The program of an executable that holds one, or NULL. Borrowed.
const Program *runner_stored_program(const Runner *runner);
int runner_threads(const Runner *runner);
// Whether the programs that have been compiled are for a simulated device.
bool runner_is_simulated(const Runner *runner);
// Refuses an output that would take the place of another file, whose path may be NULL.
bool check_separate(const char *output, const char *other, GError **error);
// Refuses, before any work is done, to write over an input or the trace.
bool runner_check_output_path(const Runner *runner, const char *path, GError **error);

// ---- The forms that -i takes.

// Reads every -i into runner->given.
bool inputs_read_all(Runner *runner, GError **error);
// Reads one argument in any form that -i takes. A later value for an input replaces an earlier one.
bool inputs_read(Runner *runner, const char *argument, GError **error);
// Whether a path is a folder with an input_0.pb.
bool holds_numbered_inputs(const char *folder);
// Invents the inputs that are not given: floats from -1 to 1, and zeros of other types. An open dimension is 1.
bool inputs_make_up(Runner *runner, GError **error);

// ---- The forms that `run -o` takes.

// Whether `path` is "DIR/", or a folder that exists.
bool names_folder(const char *path);
bool make_folder(const char *path, GError **error);
// FOLDER/output_N.pb
char *numbered_output_path(const char *folder, int index);

// Refuses, before any work is done, a path that cannot take the model's outputs.
bool outputs_check_path(const Runner *runner, const char *path, GError **error);
bool outputs_write(const Runner *runner, const char *path, GError **error);

// ---- Where a warm run's time goes, step by step.

extern const FlagGroup profile_flags;

// Does what --profile and --trace ask, if anything, by running a model again that has already run. It takes each
// step's median over the runs that fit in `seconds`, one at least. If `json` is not NULL, the steps go into that
// object and are not printed.
bool profile_steps(Runner *runner, double seconds, json_t *json, GError **error);

// The two halves of that, for times (StepTime) that were measured some other way.
bool profile_requested(void);
const char *profile_trace_path(void); // or NULL
// Refuses, before any work is done, a trace that would replace an input.
bool profile_check_path(GError **error);
bool profile_report(const Runner *runner, const GArray *times, json_t *json, GError **error);

// For qsort: the smaller first.
int compare_doubles(const void *a, const void *b);
