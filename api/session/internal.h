// What a session holds, for the files that make it up: session.c opens and configures, stages.c compiles, run.c runs,
// and file.c reads and writes executables.
#pragma once

#include "api/session/session.h"

// ---- Gives a result the memory of an earlier one that nobody holds any more. Results that grow with every run, as a
// decoder's key-value cache does, would otherwise each get fresh pages, and a fault for every one.

typedef struct Recycler Recycler;

Recycler *recycler_new(void);
// Its tensors stay valid, and may be released on any thread.
void recycler_unref(Recycler *recycler);
// Frees the idle memory if it is more than `kept` bytes, and far more than was asked for since the last call.
void recycler_trim(Recycler *recycler, int64_t kept);
// As tensor_new, but the elements are unspecified.
Tensor *recycler_tensor(Recycler *recycler, const Type *type, GError **error);

// ---- Graphs for any size of the axes that vary: see templates.c.

// Adds to the cache a whole specialisation for the environment's inputs, if a template gives one. Otherwise NULL.
Specialisation *session_instantiate(Session *session);
// The driver's last step alone.
bool compile_lower(Compilation *compilation, GError **error);

// ---- What an executable with open shapes holds besides its model: see prepare.c.

typedef struct {
    GPtrArray *programs; // Program *: for the shapes that --prepare names
    GArray *weights;     // StoredWeight
    GPtrArray *tensors;  // Tensor *: the model's data
    GArray *checksums;   // uint64_t: see Executable
} Preparation;

bool session_prepare(Session *session, Preparation *preparation, GError **error);
void preparation_clear(Preparation *preparation);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Preparation, preparation_clear)
// Has the session run a stored program for the inputs that it fits.
bool session_add_prepared(Session *session, Program *program, GError **error);

// ---- Session

struct Session {
    char *path;
    ThreadPool *pool;
    uint64_t seed;
    MachineOptions machine_options;
    int64_t cache_bytes;
    WorkingMemory memory;
    int64_t last_needed; // of that, by the run before
    Recycler *results;
    ModelSummary summary;
    bool is_executable;
    char **record;            // of the options that made a stored program, or NULL
    GArray *inputs, *outputs; // ValueInfo, state included
    StateSet *states;         // or NULL

    char *text;                // the IR's text form, if that is the model; otherwise NULL
    int elided_line;           // of its first constant without numbers, or 0
    Graph *graph_with_strings; // holds the texts of such a model's string constants

    // These are NULL for the text form, and for an executable that holds only a program.
    OnnxModel *model;
    SharedWeights *weights; // counted
    ModelSignature *signature;
    SpecialisationCache *cache;
    int64_t instances;   // the specialisations that templates have given
    GPtrArray *prepared; // Specialisation *: an executable's programs for some of its shapes
    GBytes *executable;  // the file, if it holds a model
    char **files;

    CompileOptions options;
    bool reference; // stop before lowering, and leave each stage's graph for the reference evaluation
    bool ops_checked, compiled;
    bool refused; // the last run failed in compiling a stage
    char *stage_break;
    GPtrArray *notes;
    GHashTable *noted; // every note so far, so that none is given twice

    // The whole stage that was used last, to be tried first. The cache owns it, if there is one.
    Specialisation *whole;
    GPtrArray *programs; // of the last run, if there is no whole stage
    uint64_t runs, random_draws;
    int interpreted_ops;
    int64_t body_runs;
    GArray *times;
    GPtrArray *profiled; // the programs that `times` points into
};

StageStart *session_first_stage(Session *session);
// Finds or compiles the specialisation of a stage that serves the environment's values.
Specialisation *session_specialise(Session *session, StageStart *stage_start, GError **error);
// Points a whole stage at all of the model's inputs, if it was compiled for them; and runs it.
bool session_bind_whole(const Session *session, Specialisation *specialisation, const RunValue *const *inputs);
bool session_run_whole(Session *session, Specialisation *specialisation, RunValue *outputs, GError **error);
// Runs the model on its states' arguments, and advances them: padded if it can, and otherwise by `run_exactly`.
bool session_run_growing(Session *session, bool (*run_exactly)(Session *, GError **), GError **error);
// Drops all that has been compiled.
void session_forget_specialisations(Session *session);
// Puts the file's name before the error, and returns false.
bool session_blame(const Session *session, GError **error);

// The options apart from the device, as sorted lines such as "dim batch=8".
char **compile_options_record(const CompileOptions *options);
// How those lines give a constant, a Tensor: "TYPE#HASH".
char *constant_record(const void *value);

// Pairs the inputs and outputs as the options say. All state starts afresh.
bool session_pair_states(Session *session, GError **error);
// Takes the model.
bool session_adopt_model(Session *session, OnnxModel *model, const CompileOptions *options, GError **error);
// Another session on the same model, with other options and these packed weights.
Session *session_sibling(const Session *session, const CompileOptions *options, SharedWeights *weights, GError **error);
// Reads a model of any form into a new session.
bool session_load(Session *session, GBytes *file, GError **error);

// ---- What session_configure, session_observe and session_compile do for the IR's text form.

bool text_configure(Session *session, const CompileOptions *options, GError **error);
bool text_observe(Session *session, PassObserver observe, void *data, GError **error);
bool text_compile(Session *session, GError **error);
