// The compiler from end to end: import, passes, lower. Sessions and trainers both come through here.
#pragma once

#include "backend/target.h"
#include "passes/passes.h"

// ---- What is fixed when a model is compiled, and stored in an executable.

typedef struct {
    Device device;
    GHashTable *shapes;    // input name -> Dims *; these three may be NULL
    GHashTable *dims;      // name of an open dimension -> int64_t *
    GHashTable *constants; // input name -> Tensor *
    char **outputs;        // values to compute in place of the model's outputs, or NULL
    char **state;          // "IN=OUT", with * for any text; or NULL
    bool half_state;       // --state-precision fp16
    char **last_positions; // outputs to cut to their last position, or NULL
    char **prepare;        // shapes whose programs an executable holds: "DIMENSION=16,INPUT=1x16"; or NULL
    int64_t batch;         // the size of the inputs' first axis, or 0 for the model's own
    bool static_only;
    PassOptions passes;
    LowerOptions lowering;
} CompileOptions;

// The defaults: mk2, optimised.
void compile_options_init(CompileOptions *options);
// The options own their tables, which have destroy functions, and their lists.
void compile_options_clear(CompileOptions *options);
CompileOptions compile_options_copy(const CompileOptions *options);

// ---- The driver

// Packed weights. Sessions that are clones of each other share the store, and the lock on it.
typedef struct {
    WeightStore *store;
    GMutex lock;
} SharedWeights;

SharedWeights *shared_weights_new(void);
void shared_weights_unref(SharedWeights *weights);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SharedWeights, shared_weights_unref)

typedef struct Compilation Compilation;
struct Compilation {
    // The front end: a stage of an ONNX model, a model to train, or the IR's text. It sets `graph`, which stays the
    // source's, or leaves it NULL if there is nothing to compile. It may also change the options.
    bool (*import)(Compilation *compilation, GError **error);
    void *source;

    CompileOptions options; // a shallow copy
    SharedWeights *weights; // or NULL, to stop before lowering
    ThreadPool *pool;
    PassObserver observe; // or NULL: it sees the graph as imported, and after each pass
    void *observer_data;

    Graph *graph;
    Program *program; // the result, which the caller takes
};

bool compile_model(Compilation *compilation, GError **error);
// Adds to the error of a model that does not fit the flags that could help.
void add_remedies(const CompileOptions *options, const Graph *graph, const Shortfall *shortfall, GError **error);
