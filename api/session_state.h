// What a session holds, for the files that make it up: session.c opens and compiles, session_run.c runs, and
// session_file.c reads and writes executables.
#pragma once

#include "api/recycler.h"
#include "api/stage_cache.h"

struct Session {
    char *path;
    Pool *pool;
    uint64_t seed;
    MachineOptions machine_options;
    WorkingMemory memory;
    Recycler *results;
    ModelSummary summary;
    bool is_executable;
    GArray *inputs, *outputs; // Declared

    // These are NULL for an executable that holds only a program.
    OnnxModel *model;
    SharedWeights *weights; // counted
    Interface *interface;
    StageCache *cache;
    char **files;

    CompileOptions options;
    bool reference; // see StageCompiler
    bool ops_checked, compiled;
    char *deferral;
    GPtrArray *notes;
    GHashTable *noted; // every note so far, so that none is given twice

    // The whole stage that was used last, to be tried first. The cache owns it, if there is one.
    Stage *whole;
    GPtrArray *programs; // of the last run, if there is no whole stage
    uint64_t runs, random_draws;
    int host_steps;
    int64_t body_runs;
    GArray *times;
    GPtrArray *profiled; // the programs that `times` points into
};

// Finds or compiles the stage that serves the environment's values at a frontier.
Stage *session_stage_at(Session *session, Frontier *frontier, GError **error);
// Drops all that has been compiled.
void session_forget_stages(Session *session);
// Puts the file's name before the error, and returns false.
bool session_blame(const Session *session, GError **error);

// Takes the model.
bool session_adopt_model(Session *session, OnnxModel *model, const CompileOptions *options, GError **error);
// Reads an .onnx or a .tsx file into a new session.
bool session_load(Session *session, GBytes *file, GError **error);
