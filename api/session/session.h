// A session drives the stages below it: it holds a model, compiles what a run needs, and runs it.
#pragma once

#include "api/session/compile.h"
#include "api/session/state.h"
#include "frontend/files/run_value.h"
#include "frontend/model/model.h"

typedef struct Session Session;

typedef struct {
    int threads; // 0 for the cores that the process may use
    uint64_t seed;
    char **plugins; // paths, or NULL
    MachineOptions machine;
    int64_t cache_bytes; // for the programs of earlier shapes; 0 for the device's default
} RunOptions;

// Reads an .onnx file, a .tsx file or the IR's text form, told apart by content. Nothing is compiled yet.
Session *session_open(const char *path, const RunOptions *options, GError **error);
// The same for a file's contents. `path` names them in messages, and says where external data lies.
Session *session_open_bytes(GBytes *file, const char *path, const RunOptions *options, GError **error);
void session_free(Session *session);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Session, session_free)
// A session for another thread, with the same compile options. The two share the model and the packed weights.
Session *session_clone(Session *session, const RunOptions *options, GError **error);

bool session_is_executable(const Session *session);
// Checks the spare weights of an executable, which opening it does not.
bool session_check_file(const Session *session, GError **error);
bool session_is_text(const Session *session);
// Fails for a configured text that leaves out the numbers of a constant.
bool session_check_weights(const Session *session, GError **error);
const ModelSummary *session_summary(const Session *session);
// A new array of UsedOp, unsupported ones included. It is empty for an executable that holds only a program.
GArray *session_used_ops(const Session *session);
char *const *session_files(const Session *session); // the paths of the model's external data
ThreadPool *session_thread_pool(const Session *session);

// An .onnx file needs this before all that follows. It takes a copy of the options, checks the names in them, and
// settles the inputs and outputs. It is cheap, and may be called again (say, once the input files have shown their
// shapes), which drops whatever was compiled.
bool session_configure(Session *session, const CompileOptions *options, GError **error);
// An executable that holds its model takes the flags on state and last positions that it was compiled without: they
// say how it is run, and change no weights.
bool session_add_state(Session *session, const CompileOptions *given, GError **error);
// ValueInfo, without those that are state.
const GArray *session_inputs(const Session *session);
const GArray *session_outputs(const Session *session);
StateSet *session_states(const Session *session); // NULL if there is no state: see api/session/state.h
// The initializer behind one of the inputs, borrowed. NULL, with no error, if it has none.
Tensor *session_default(const Session *session, int input, GError **error);

// Compiles as much as the known shapes allow. A run does this itself if need be.
bool session_compile(Session *session, GError **error);
// Where compiling stopped, why, and the flag that would avoid it; NULL if the model is one static stage.
const char *session_stage_break(const Session *session);
// Writes a .tsx file, atomically.
bool session_save(Session *session, const char *path, GError **error);

// Imports the first stage, and shows its graph to `observe`: first with a pass named "import", then after each pass.
bool session_observe(Session *session, PassObserver observe, void *data, GError **error);
// A new array of the last run's programs in order or, before any run, of those compiled so far.
GPtrArray *session_programs(const Session *session);
int session_interpreted_ops(const Session *session);
// A new array of the notes for the user since the last call: char *.
GPtrArray *session_take_notes(Session *session);

// The arrays follow session_inputs and session_outputs; an input that is left out is NULL. An output that already
// holds a tensor of the right type is written into, so a warm run allocates nothing. Any other is replaced.
bool session_run(Session *session, const RunValue *const *inputs, RunValue *outputs, GError **error);

typedef struct {
    const Step *step;
    double seconds;
    const Program *program; // that the step is of
} StepTime;
// While `times` is not NULL, each run appends a StepTime for each of its steps.
void session_profile(Session *session, GArray *times);
