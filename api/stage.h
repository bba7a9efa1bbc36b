// A compiled stage: a program, and what feeds each of its inputs.
#pragma once

#include "api/interface.h"
#include "frontend/import.h"

typedef struct {
    const char *name;
    Type type;
    Slot slot;              // NO_SLOT for RANDOM_INPUT
    int item;               // within a sequence
    int input;              // the session's input that it is, or -1
    Tensor *fallback;       // for an input that need not be given
    const Tensor *contents; // what the stage is specialised on, or NULL
} Feed;

typedef struct Stage {
    ImportedStage *imported; // NULL for an executable's one program
    Program *program;        // NULL if there is nothing to compute, or if `imported` keeps its graph to be evaluated
    Machine *machine;        // made by the first run
    Feed *feeds;
    Type *output_types;
    int feed_count, output_count;
    void **addresses; // of the inputs and then the outputs, for one run
    // It is the whole model, over tensors alone: its feeds are the session's inputs and its outputs the session's.
    bool whole;
    bool storable; // it is whole, and means the same in another process

    // For the cache and the session.
    struct Frontier *frontier, *next;
    GList by_frontier, by_age;
    int64_t working_bytes;
    uint64_t last_run;
} Stage;

// What compiling needs. Sessions that are clones of each other share the store, and the lock on it.
typedef struct {
    WeightStore *store;
    GMutex lock;
} SharedWeights;

typedef struct {
    const CompileOptions *options;
    const Interface *interface;
    SharedWeights *weights;
    Pool *pool;
    bool reference; // stop before lowering, and leave the graph for the reference evaluation
} StageCompiler;

// Takes the imported stage. `opens_model` says that it is the first of the main graph.
Stage *stage_compile(const StageCompiler *compiler, ImportedStage *imported, bool opens_model, GError **error);
// `inputs` (Declared) follow the program's ports, as do `defaults`, which may be NULL or shorter.
Stage *stage_from_program(Program *program, const GArray *inputs, const GPtrArray *defaults);
void stage_free(Stage *stage);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Stage, stage_free)
